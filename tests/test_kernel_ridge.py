"""Every kernel and solver against the dense definition."""

from dataclasses import dataclass

import numpy as np
import pytest
import ridge_oracle as oracle
import xarray as xr
from numpy.testing import assert_allclose

import dfda
from dfda import FunctionalKernelRidge
from dfda.kernels import Concurrent, Gaussian, Identity, Integral, Linear, Matern, Multiplication, Polynomial, Scalar
from dfda.models.ridge import costs

RAMP = np.linspace(0, 2, 8)


@dataclass(frozen=True)
class Cauchy(Scalar):
    width: float = 1.0
    on: object = None

    def evaluate(self, a, b):
        squares = (a * a).sum(axis=1)[:, None] + (b * b).sum(axis=1) - 2 * a @ b.T
        return 1 / (1 + squares / self.width**2)


def matern(distance, nu):
    r = np.sqrt(2 * nu) * distance
    return {0.5: 1, 1.5: 1 + r, 2.5: 1 + r + r**2 / 3}[nu] * np.exp(-r)


KERNELS = {
    "gaussian": (Gaussian(1.5), lambda d: d.times(d.gaussian(1.5))),
    "identity": (Gaussian(1.5, on="heat") * Identity(), lambda d: d.times(d.gaussian(1.5, ["heat"]))),
    "integral": (Gaussian(1.5) * Integral(0.3), lambda d: d.times(d.gaussian(1.5), d.integral(0.3))),
    "multiplication": (Multiplication(RAMP) * Gaussian(2), lambda d: d.times(d.gaussian(2), np.diag(RAMP))),
    **{
        f"matern{nu}": (Matern(2.0, nu), lambda d, nu=nu: d.times(matern(d.distance() / 2, nu)))
        for nu in (0.5, 1.5, 2.5)
    },
    "linear": (Linear(on=["wind", "heat"]), lambda d: d.times(d.linear(["heat", "wind"]))),
    "polynomial": (Polynomial(3, 0.5), lambda d: d.times((d.linear() + 0.5) ** 3)),
    "own": (Cauchy(2.0), lambda d: d.times(1 / (1 + d.distance() ** 2 / 4))),
    "product": (
        Gaussian(1.0, on="wind") * Linear(on="heat") * 2 + np.float64(0.5) * Gaussian(3.0),
        lambda d: d.times(2 * d.gaussian(1, ["wind"]) * d.linear(["heat"]) + 0.5 * d.gaussian(3)),
    ),
    "concurrent": (3 * Concurrent(0.7, on="heat"), lambda d: 3 * d.concurrent(0.7, ["heat"])),
    "concurrent on all": (Concurrent(1.2), lambda d: d.concurrent(1.2)),
    "pointwise sum": (Gaussian(2.0) + Concurrent(1.0), lambda d: d.times(d.gaussian(2)) + d.concurrent(1)),
    "coupled sum": (
        Gaussian(2.0) * Integral(0.2) + 0.5 * Concurrent(1.0, on="heat"),
        lambda d: d.times(d.gaussian(2), d.integral(0.2)) + 0.5 * d.concurrent(1, ["heat"]),
    ),
    "two operators": (
        (Gaussian(2.0) + Linear()) * (Integral(0.5) + 0.1 * Identity()),
        lambda d: d.times(d.gaussian(2) + d.linear(), d.integral(0.5) + 0.1 * np.eye(8)),
    ),
}


def fit(X, y, kernel, alpha=0.1, **options):
    return FunctionalKernelRidge(kernel, alpha, domain="hour", **options).fit(X, y)


@pytest.fixture(scope="module")
def new():
    return oracle.weather(9, seed=1)[0]


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("solver", ["auto", "cg", "direct"])
@pytest.mark.parametrize("name", KERNELS)
def test_matches_the_dense_definition(name, solver, gaps, new):
    X, y = oracle.weather(90)
    y = oracle.with_gaps(y) if gaps else y
    kernel, blocks = KERNELS[name]
    model = fit(X, y, kernel, solver=solver)
    assert_allclose(model.predict(new), oracle.predict(blocks(oracle.Dense(X, new, y.hour)), y, 0.1), atol=2e-5)
    assert model.report_.residual <= 1e-6
    assert solver in ("auto", model.report_.solver)


@pytest.mark.parametrize("name", ["gaussian", "integral", "concurrent", "coupled sum"])
@pytest.mark.parametrize("solver", ["auto", "cg"])
@pytest.mark.parametrize("alpha", [1e-8, 1e-4, 1e4])
def test_extreme_penalties(name, solver, alpha, new):
    X, y = oracle.weather(60)
    kernel, blocks = KERNELS[name]
    expected = oracle.predict(blocks(oracle.Dense(X, new, y.hour)), y, alpha)
    # At 1e-8 the dense solve itself keeps only about four digits.
    assert_allclose(
        fit(X, y, kernel, alpha, solver=solver).predict(new), expected, rtol=1e-4 if alpha < 1e-6 else 1e-6, atol=1e-4
    )


@pytest.mark.parametrize("solver", ["cg", "direct"])
@pytest.mark.parametrize("kernel", [Gaussian(1.5), Matern(1.5, 0.5)])
def test_duplicate_curves_and_degenerate_columns(solver, kernel, new):
    X, y = oracle.weather(150)
    X = X.isel(sample=np.arange(150) % 50).assign_coords(sample=np.arange(150))
    y[:, 1], y[:, 2], y[:, 3] = 7.0, y[:, 0].values, (y[:, 0] - 2 * y[:, 4]).values
    dense = oracle.Dense(X, new, y.hour)
    gram = dense.gaussian(1.5) if kernel == Gaussian(1.5) else matern(dense.distance() / 1.5, 0.5)
    assert_allclose(
        fit(X, y, kernel, 1e-3, solver=solver).predict(new), oracle.predict_columns(gram, y, 1e-3), atol=1e-5
    )


def test_constant_inputs_and_targets(new):
    X, y = oracle.weather(40)
    expected = fit(X.drop_vars("height"), y, Gaussian(2.0)).predict(new)
    assert_allclose(
        fit(X.assign(height=X.height * 0 + 0.1), y, Gaussian(2.0)).predict(new.assign(height=0.1)), expected
    )
    assert_allclose(fit(X, y * 0 + 3, Gaussian(), "auto").predict(new), 3)


@pytest.fixture(scope="module")
def large(new):
    """Enough curves for several blocks, many tiles and float32."""
    X, y = oracle.weather(3100, out_hours=np.array([0.0, 1.0, 3.0]))
    return X, y, oracle.Dense(X, new, y.hour).gaussian(0.8)


@pytest.mark.parametrize("options", [{"solver": "cg"}, {"solver": "cg", "memory": "30MB"}, {"solver": "direct"}])
def test_float32_iterations_reach_a_float64_residual(large, new, options):
    X, y, gram = large
    model = fit(X, y, Gaussian(0.8), 0.05, tol=1e-9, **options)
    assert_allclose(model.predict(new), oracle.predict_columns(gram, y, 0.05), atol=1e-7)
    assert model.report_.n_iter > 1


def test_gaps_cost_no_more_iterations(large, new):
    X, y, gram = large
    gappy = oracle.with_gaps(y)
    model = fit(X, gappy, Gaussian(0.8), solver="cg")
    assert_allclose(model.predict(new), oracle.predict_columns(gram, gappy, 0.1), atol=1e-4)
    assert model.report_.n_iter < 3 * fit(X, y, Gaussian(0.8), solver="cg").report_.n_iter


def test_a_solve_that_does_not_converge_raises_and_keeps_the_earlier_fit(large, new):
    X, y, _ = large
    model = fit(X.isel(sample=slice(50)), y[:50], Gaussian(0.3), 1e-3)
    before = model.predict(new)
    with pytest.raises(dfda.ConvergenceError, match="max_iter"):
        model.set_params(solver="cg", max_iter=2).fit(X, y)
    xr.testing.assert_identical(model.predict(new), before)


def test_integral_eigenvalues():
    """A constant kernel shrinks the mean-free part of y to nothing, so the operator is read off a linear one."""
    grid = np.linspace(0, 1, 1500)
    X = xr.DataArray([-1.0, 1.0], dims="sample")
    y = X * xr.DataArray(np.ones(1500), {"hour": grid})
    model = fit(X, y, Linear() * Integral(1.0))
    from dfda.models.ridge.binding import Columns

    (piece,) = Columns(model.inputs_, model.targets_, model.inputs_.columns).pieces(model.kernel_)
    assert_allclose(
        np.sort(piece.operator.diagonalized().values)[:-5:-1], [0.738811, 0.138004, 0.045088, 0.021329], atol=2e-4
    )


@pytest.mark.parametrize("scale", [0.002, 0.3, 1.0])
def test_concurrent_on_rain_with_ties_and_far_inputs(scale):
    rng = np.random.default_rng(0)
    rain = np.where(rng.random((400, 8)) < 0.7, 0, rng.pareto(1.3, (400, 8)).round(1))
    X = xr.Dataset({"rain": (("sample", "hour"), rain)}, {"hour": oracle.UNEVEN})
    y = np.log1p(X.rain) + rng.normal(0, 0.1, rain.shape)
    new = xr.concat(
        [X.isel(sample=slice(5)), X.max("sample") * 1.01, X.max("sample") * 1e6, -X.max("sample")], "sample"
    )
    dense = oracle.Dense(X, new, y.hour)
    x = dense.variables["rain"][0]
    grams = (np.exp(-((x[:, t, None] - x[:400, t]) ** 2) / (2 * scale**2)) for t in range(8))
    expected = np.hstack([oracle.predict_columns(gram, y[:, [t]], 0.01) for t, gram in enumerate(grams)])
    assert_allclose(fit(X, y, Concurrent(scale), 0.01).predict(new), expected, atol=1e-6)


def test_concurrent_matches_points_by_position(new):
    X, y = oracle.weather(50)
    expected = fit(X, y, Concurrent(1.0)).predict(new)
    shuffled = y.isel(hour=[3, 0, 7, 1, 2, 6, 5, 4])
    xr.testing.assert_allclose(fit(X, shuffled, Concurrent(1.0)).predict(new).sortby("hour"), expected)


def test_several_targets_on_their_own_grids(new):
    X, y = oracle.weather(70)
    levels = np.array([1000.0, 850, 500, 300])
    profile = oracle.weather(70, out_hours=levels[::-1])[1].rename(hour="level")
    targets = xr.Dataset({"rain": y, "profile": 100 * profile, "total": y.sum("hour")})
    model = FunctionalKernelRidge(Gaussian(2.0) * Integral(0.3), 0.1, domain=("hour", "level")).fit(X, targets)
    prediction = model.predict(new)
    for name, grid in (("rain", y.hour), ("profile", profile.level)):
        dense = oracle.Dense(X, new, grid)
        expected = oracle.predict(dense.times(dense.gaussian(2), dense.integral(0.3)), targets[name], 0.1)
        assert_allclose(prediction[name], expected, rtol=1e-7)
    assert_allclose(
        prediction.total, oracle.predict_columns(dense.gaussian(2), targets.total.values[:, None], 0.1)[:, 0]
    )


@pytest.mark.parametrize(("land", "dense_points"), [(False, 0), (True, 1000), (True, 0)])
def test_wide_fields_in_and_out(land, dense_points, monkeypatch):
    """More points than curves, several column panels, and with land an operator that is not a Kronecker product."""
    monkeypatch.setattr(costs, "PANEL_BYTES", 1)
    monkeypatch.setattr(dfda.models.ridge.binding, "DENSE_POINTS", dense_points)
    rng = np.random.default_rng(0)
    coords = {"sample": np.arange(24), "lat": np.linspace(80, 10, 8), "lon": np.arange(12) * 3.0}
    field = xr.DataArray(rng.normal(size=(24, 8, 12)).cumsum(axis=2), coords)
    sea = rng.random((8, 12)) > 0.3 * land
    field = field.where(sea)
    weights = (np.cos(np.deg2rad(coords["lat"]))[:, None] * sea)[sea]
    weights /= weights.sum()
    x = field.values[:, sea]
    squares = (x[:, None] - x[:20]) ** 2 @ weights / (x[:20].var(axis=0) @ weights)
    north, east = np.nonzero(sea)
    operator = np.exp(-(abs(north[:, None] - north) / 7 + abs(east[:, None] - east) / 11) / 0.3) * weights
    expected = oracle.predict(np.kron(np.exp(-squares / 2), operator), np.sin(x[:20]), 0.01)
    model = FunctionalKernelRidge(Gaussian(1.0) * Integral(0.3), 0.01, domain=("lat", "lon"), memory="20MB")
    prediction = model.fit(field[:20].chunk(lon=5), np.sin(field[:20])).predict(field[20:]).values
    assert_allclose(prediction[:, sea], expected, atol=1e-5)
    assert np.isnan(prediction[:, ~sea]).all()


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("name", ["gaussian", "integral", "multiplication", "concurrent on all", "coupled sum"])
def test_centers_minimize_the_objective_over_their_span(name, gaps, new):
    X, y = oracle.weather(120)
    y = oracle.with_gaps(y) if gaps else y
    kernel, blocks = KERNELS[name]
    model = fit(X, y, kernel, centers=25)
    (centers,) = model.features_.compute()
    heights = X.height.values - X.height.values.mean()
    chosen = np.abs(heights[:, None] / heights.std() - centers[:, 8]).argmin(axis=0)
    # In root-weighted coordinates the loss is a plain sum of squares, and the kernel is symmetric.
    roots = np.sqrt(oracle.measure(y.hour.values))
    matrix = blocks(oracle.Dense(X, new, y.hour)) * np.tile(roots, 129)[:, None] / np.tile(roots, 120)
    span = (chosen[:, None] * 8 + np.arange(8)).ravel()
    mean = y.mean("sample").values
    target = ((y.values - mean) * roots).ravel()
    seen = np.flatnonzero(~np.isnan(target))
    design = matrix[np.ix_(seen, span)]
    beta = np.linalg.lstsq(design.T @ design + 0.1 * matrix[np.ix_(span, span)], design.T @ target[seen])[0]
    assert_allclose(model.predict(new), (matrix[y.size :, span] @ beta).reshape(-1, 8) / roots + mean, atol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": -1.0}, "alpha"),
        ({"alpha": 0}, "alpha"),
        ({"alpha": [0.1, np.nan]}, "alpha"),
        ({"solver": "lu"}, "solver"),
        ({"centers": 0}, "centers"),
        ({"tol": -1}, "tol"),
        ({"gaps": "skip"}, "gaps"),
        ({"kernel": "rbf"}, "dfda.kernels"),
        ({"kernel": Concurrent(1.0)}, "same grid"),
        ({"kernel": Gaussian(1.0, on="snow")}, "snow"),
        ({"kernel": Integral(0.1)}, "needs a scalar kernel"),
        ({"kernel": Gaussian() * Integral(0.1) * Integral(0.2)}, "one operator"),
        ({"kernel": Concurrent() * Integral(0.1)}, "whole kernel"),
        ({"kernel": Gaussian() * Multiplication([1.0, 2.0])}, "each point"),
        ({"cv": "season"}, "season"),
        ({"memory": "lots"}, "memory"),
    ],
)
def test_bad_settings_are_refused_before_any_data_is_read(options, message, no_compute):
    X, y = oracle.weather(30, out_hours=np.arange(5.0))
    with no_compute(), pytest.raises(ValueError, match=message):
        FunctionalKernelRidge(domain="hour", **options).fit(X.chunk(), y.chunk())


@pytest.mark.parametrize(
    "make", [lambda: Gaussian(0), lambda: Integral(-1), lambda: Matern(nu=1), lambda: -1 * Linear()]
)
def test_bad_kernel_parameters(make):
    with pytest.raises(ValueError, match="must be"):
        make()


def test_a_fit_past_the_budget_is_refused_with_numbers(no_compute):
    X, y = oracle.weather(20_000)
    with no_compute(), pytest.raises(MemoryError, match=r'GiB.*budget.*solver="cg"'):
        fit(X.chunk(), y, Gaussian(1.0), solver="direct", memory="500MB")
