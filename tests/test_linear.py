import dask.array as da
import numpy as np
import pytest
import xarray as xr
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, TimeSeriesSplit

import dfda
from dfda import FunctionalLinearRegression as Linear


def problem(n, q=12, gaps=0.0):
    """Two curves on an uneven grid and a scalar, and a curve that depends on them."""
    rng = np.random.default_rng(0)
    coords, dims = {"case": np.arange(n), "t": np.linspace(1, 2, 20) ** 2}, ("case", "t")
    a, b = rng.normal(size=(2, n, 20)).cumsum(axis=2)
    X = xr.Dataset(
        {"a": (dims, a + 10, {"units": "m"}), "b": (dims, 100 * b), "c": ("case", rng.normal(size=n))}, coords
    )
    y = (a + b) @ rng.normal(size=(20, q)) / 9 + X.c.values[:, None] + rng.normal(size=(n, q))
    y[rng.random(y.shape) < gaps] = np.nan
    return X, xr.DataArray(y, {"case": X.case, "t": np.arange(q) ** 1.2}, name="y", attrs={"units": "K"})


def shares(grid):
    return np.gradient(grid.values) / np.gradient(grid.values).sum()


def features(X):
    w = shares(X.t)
    curves = [X[name].values * np.sqrt(w / (X[name].values.var(axis=0) @ w)) for name in "ab"]
    return np.column_stack([*curves, X.c / X.c.std()])


def ridge(x, y, new, alpha):
    fits = (Ridge(alpha).fit(x[~np.isnan(column)], column[~np.isnan(column)]) for column in y.T)
    return np.column_stack([fit.predict(new) for fit in fits])


@pytest.mark.parametrize(("n", "q", "solver"), [(150, 12, "covariance"), (25, 12, "gram"), (25, 30, "gram")])
@pytest.mark.parametrize("gaps", [0, 0.2, 0.6])
def test_it_is_ridge_regression_under_the_measure(n, q, solver, gaps, no_compute):
    X, y = problem(n, q, gaps)
    with no_compute():
        model = Linear(0.3, domain="t").fit(X, y)
        prediction = model.predict(X)
    assert model.report_.solver == solver
    assert (prediction.name, prediction.attrs) == ("y", {"units": "K"})
    np.testing.assert_allclose(prediction, ridge(features(X), y.values, features(X), 0.3), atol=1e-7)
    terms = model.coef_ * X.rename(t="input_t")
    by_hand = model.intercept_ + terms.c + dfda.average(terms.a + terms.b, "input_t")
    xr.testing.assert_allclose(by_hand.transpose(*y.dims), prediction)
    assert model.coef_.a.units == "K m-1"


@pytest.mark.parametrize("n", [150, 30])
@pytest.mark.parametrize("cv", [KFold(4), TimeSeriesSplit(3)])
def test_the_path_is_the_held_out_error(n, cv):
    X, y = problem(n, q=4, gaps=0.05)
    alphas, x, errors = [0.01, 1.0, 100.0], features(X), []
    for alpha in alphas:
        held = np.vstack([ridge(x[a], y.values[a], x[b], alpha) - y.values[b] for a, b in cv.split(x)])
        errors.append(np.sqrt(np.nansum(held**2 * shares(y.t)) / np.sum(~np.isnan(held) * shares(y.t))))
    model = Linear(alphas, domain="t", cv=cv).fit(X, y)
    np.testing.assert_allclose(model.path_, errors)
    assert model.alpha_ == alphas[np.argmin(errors)]
    assert Linear(domain="t", cv=cv).fit(X, y).path_.min() <= min(errors) * 1.001


def test_the_concurrent_model_is_a_regression_at_each_point():
    X, _ = problem(80)
    y = (X.a * np.sin(X.t) + X.b / 100 + X.c * X.t + np.random.default_rng(1).normal(size=X.a.shape)).rename("y")
    y = y.where(X.b < 400)
    model = Linear(2.0, concurrent=True, domain="t").fit(X, y.isel(t=slice(None, None, -1)))
    spreads = [np.sqrt(X[name].values.var(axis=0) @ shares(X.t)) for name in "ab"] + [X.c.values.std()]
    for t in X.t.values[::6]:
        x, target = np.column_stack([X.sel(t=t)[name] for name in "abc"]) / spreads, y.sel(t=t).values
        fit = Ridge(2.0).fit(x[~np.isnan(target)], target[~np.isnan(target)])
        np.testing.assert_allclose(model.predict(X).sel(t=t), fit.predict(x))
        np.testing.assert_allclose(model.coef_.sel(t=t).to_dataarray(), fit.coef_ / spreads)
        assert model.intercept_.sel(t=t) == pytest.approx(fit.intercept_)
    assert Linear(concurrent=True, domain="t").fit(X, y).score(X, y) > 0.8
    with pytest.raises(ValueError, match="same grid"):
        Linear(concurrent=True, domain="t").fit(*problem(80))


def test_plain_arrays_follow_scikit_learn():
    X, y = (item.values for item in (problem(60)[0].a, problem(60)[1]))
    for target in (y, y[:, 0]):
        model, expected = Linear(0.5, standardize=False).fit(X, target), Ridge(0.5 * 20).fit(X, target)
        np.testing.assert_allclose(model.coef_, expected.coef_)
        np.testing.assert_allclose(model.intercept_, expected.intercept_)


def awkward(n):
    """Gaps on both sides, a sample without y, and a scalar target beside the curve."""
    X, y = problem(n, q=3, gaps=0.1)
    y[2] = np.nan
    return X.assign(a=X.a.where(X.b < 500)), xr.Dataset({"y": y, "z": y.mean("t")})


@pytest.mark.parametrize("n", [120, 30])
def test_on_a_cluster_in_any_layout_and_after_saving(client, n, tmp_path):
    X, y = awkward(n)
    expected = Linear(domain="t").fit(X, y)
    other = (
        X.isel(case=np.random.default_rng(0).permutation(n), t=slice(None, None, -1)).transpose().chunk(case=50, t=8)
    )
    Linear(domain="t").fit(other, y.chunk(case=40)).save(tmp_path / "model")
    model = dfda.load(tmp_path / "model")
    assert (model.alpha_, model.report_.n_dropped) == (expected.alpha_, 1)
    xr.testing.assert_allclose(model.predict(other).sortby("case").compute(), expected.predict(X))
    assert model.coef_["z"].a.dims == ("t",)


@pytest.mark.parametrize(("n", "concurrent"), [(120, False), (30, False), (30, True)])
def test_on_a_device(cupy, n, concurrent):
    X, y = awkward(n)
    X, y = (X.b, X.a) if concurrent else (X.a, y.y)
    there = [item.copy(data=cupy.asarray(item.values)) for item in (X, y)]
    prediction = Linear(domain="t", concurrent=concurrent).fit(*there).predict(there[0])
    np.testing.assert_allclose(prediction.data.get(), Linear(domain="t", concurrent=concurrent).fit(X, y).predict(X))


def test_outputs_with_gaps_take_more_passes_when_memory_is_short():
    X, y = problem(150, q=40, gaps=0.2)
    tight, roomy = (Linear(domain="t", memory=memory).fit(X, y) for memory in ("20MB", None))
    assert len(tight.report_.history) > len(roomy.report_.history)
    xr.testing.assert_allclose(tight.predict(X), roomy.predict(X))


def test_refusals_come_before_any_work(no_compute):
    X = da.zeros((60_000, 50_000), chunks=(500, -1))
    with no_compute():
        with pytest.raises(MemoryError, match="FunctionalPCA"):
            Linear(memory="1GB").fit(X, X[:, 0])
        for alpha in (-1, [], "best", np.nan):
            with pytest.raises(ValueError, match="alpha must"):
                Linear(alpha).fit(X, X[:, 0])
