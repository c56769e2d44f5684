"""The functional MLP's model: what it learns, and what it refuses."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from mlp_problems import HOURS, curves, fields, own_points, with_gaps
from numpy.testing import assert_allclose
from sklearn.base import clone

import dfda
from dfda import FunctionalMLPClassifier, FunctionalMLPRegressor
from dfda.bases import BSpline, Fourier, Network
from dfda.models.mlp.full_batch import _walk

X, y = curves(300)
X_new, y_new = curves(300, seed=1)
SOLVERS = ["lbfgs", "stochastic"]


def model(**options):
    return FunctionalMLPRegressor(**{"hidden": 12, "domain": "hour", "alpha": 0.02, "max_epochs": 150} | options)


def first_layer(fitted, data):
    """The functional neurons' sums, less their biases, as the fitted network computes them."""
    design, source = fitted.design_, fitted._read(data)
    (raws,) = source.blocks(source.inputs, source.chunks()).compute()
    weights = design.architecture.split(fitted.parameters_)[0][0]
    return design.features.read(raws)[0] @ design.whitening @ weights[:-1]


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("family", [None, Fourier(9), Network(8), {"warmth": BSpline(5)}], ids=repr)
def test_it_learns_a_nonlinear_operator_and_is_saved(family, solver, tmp_path):
    fitted = model(weight_function=family, solver=solver).fit(X, y)
    assert fitted.score(X_new, y_new) > 0.96
    assert (fitted.report_.solver, fitted.report_.n_samples, fitted.alpha_) == (solver, 300, 0.02)
    fitted.save(tmp_path / "model")
    loaded = dfda.load(tmp_path / "model")
    xr.testing.assert_identical(loaded.predict(X_new), fitted.predict(X_new))
    xr.testing.assert_identical(loaded.weight_functions_, fitted.weight_functions_)


@pytest.mark.parametrize("family", [BSpline(7), Fourier(5), Network(6)], ids=repr)
def test_weight_functions_give_the_prediction_by_the_papers_formula(family):
    fitted = model(weight_function=family, gaps="skip", max_epochs=20).fit(X.warmth, y.isel(hour=0))
    gappy, weights = with_gaps(X_new.warmth, 0.3), np.gradient(HOURS) / np.gradient(HOURS).sum()
    centred = (gappy - X.warmth.mean("sample")).values / np.sqrt(X.warmth.var("sample").values @ weights)
    share = np.isfinite(centred) * weights
    sums = (np.nan_to_num(centred) * share / share.sum(axis=1, keepdims=True)) @ fitted.weight_functions_.values.T
    first, last = fitted.design_.architecture.split(fitted.parameters_)[0]
    expected = (np.tanh(sums + first[-1]) @ last[:-1] + last[-1])[:, 0] * y.values[:, 0].std() + y.values[:, 0].mean()
    assert_allclose(fitted.predict(gappy), expected, atol=1e-5)


@pytest.mark.parametrize("family", [BSpline(12), Network(12)], ids=repr)
def test_roughness_straightens_the_weight_functions(family):
    def bending(roughness):
        functions = model(weight_function=family, roughness=roughness).fit(X, y).weight_functions_.warmth
        return float((functions.differentiate("hour").differentiate("hour") ** 2).sum() / (functions**2).sum())

    assert bending(0.1) < 0.5 * bending(0)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("family", [BSpline(5), Network(5)], ids=repr)
def test_curves_with_their_own_points(family, solver):
    fitted = model(domain={"report": "hour"}, gaps="skip", weight_function=family, solver=solver, alpha=0.1)
    new, truth = own_points(200, seed=1)
    assert fitted.fit(*own_points(400)).score(new, truth) > 0.8
    assert_allclose(fitted.predict(new.pad(report=(3, 9))[:, ::-1]), fitted.predict(new), atol=1e-10)
    assert np.isnan(fitted.predict(new[0] * np.nan))


def test_an_integral_at_own_points_is_their_plain_mean():
    train, truth = own_points(100)
    fitted = model(domain={"report": "hour"}, gaps="skip", max_epochs=5).fit(train, truth)
    functions, scaler = fitted.weight_functions_, fitted.inputs_.scalers[0]
    seen = [3, 10, 11, 50]
    values, hours = np.array([[7.0, 2.0, 9.0, 4.0]]), functions.hour.values[None, seen]
    new = xr.DataArray(values, {"hour": (train.dims, hours)}, train.dims, name="warmth")
    expected = ((values - scaler.mean[seen]) / scaler.spread * functions.values[:, seen]).mean(axis=1)
    assert_allclose(first_layer(fitted, new)[0], expected, atol=1e-10)


def test_points_scattered_on_a_map():
    rng = np.random.default_rng(0)
    lat, lon = rng.uniform(30, 50, (2, 300, 250))
    slopes, dims = rng.normal(size=(2, 300, 1)), ("sample", "report")
    own = xr.DataArray(slopes[0] * (lat - 40) + slopes[1] * (lon - 40), {"lat": (dims, lat), "lon": (dims, lon)}, dims)
    shared = own.assign_coords(lat=("report", lat[0]), lon=("report", lon[0]))
    shared = shared.copy(data=slopes[0] * (lat[0] - 40) + slopes[1] * (lon[0] - 40))
    truth = np.abs(slopes[0, :, 0]) + slopes[1, :, 0]
    for data in own, shared:
        fitted = model(domain={"report": ("lat", "lon")}, gaps="skip", weight_function=BSpline(3))
        assert fitted.fit(data[:200], truth[:200]).score(data[200:], truth[200:]) > 0.9


@pytest.mark.parametrize("own_measure", [False, True])
def test_fields_are_integrated_by_area_and_land_is_left_out(own_measure):
    (maps, truth), (new, new_truth) = fields(200), fields(100, seed=1)
    area = np.cos(np.deg2rad(maps.lat)) * xr.ones_like(maps.lon)
    area = area * np.random.default_rng(0).uniform(1, 2, area.shape) if own_measure else area
    fitted = model(domain=("lat", "lon"), measure=area if own_measure else None).fit(maps, truth)
    assert fitted.score(new, new_truth) > 0.98
    assert (fitted.weight_functions_.isnull() == maps[0].isnull()).all()
    spread = np.sqrt(maps.var("sample").weighted(area).mean())
    integrals = ((new - maps.mean("sample")) / spread * fitted.weight_functions_).weighted(area).mean(["lat", "lon"])
    assert_allclose(first_layer(fitted, new), integrals, atol=1e-9)


@pytest.mark.parametrize("loss", ["squared", "quantile"])
def test_wide_outputs_go_through_a_basis(loss):
    maps, _ = fields(300)
    fitted = model(domain=("lat", "lon"), loss=loss).fit(
        maps[:200], with_gaps(2 * maps[:200], 0.1 * (loss != "squared"))
    )
    assert fitted.design_.architecture.widths[-1] < maps[0].count()
    assert fitted.score(maps[200:], 2 * maps[200:]) > 0.98
    assert (fitted.predict(maps[0]).isnull() == maps[0].isnull()).all()


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("gaps", ["fill", "skip"])
def test_gaps_in_x_and_y(gaps, solver):
    gappy, target = X.assign(warmth=with_gaps(X.warmth, 0.15)), with_gaps(y, 0.3)
    gappy.warmth[0], gappy.warmth[1, 4:], target[2] = np.nan, np.nan, np.nan
    fitted = model(gaps=gaps, solver=solver, min_observed=0.4).fit(gappy, target)
    assert fitted.report_.n_dropped == 3
    assert fitted.score(X_new, y_new) > 0.94
    assert list(np.flatnonzero(fitted.predict(gappy).isnull().any("hour"))) == [0, 1]


@pytest.mark.parametrize("solver", SOLVERS)
def test_quantiles_cover_their_share(solver):
    noisy, new = (item + np.random.default_rng(3).normal(size=y.shape) for item in (y, y_new))
    fitted = model(loss="quantile", quantile=0.9, solver=solver, alpha=0.3).fit(X, noisy)
    assert float((new < fitted.predict(X_new)).mean()) == pytest.approx(0.9, abs=0.03)


def test_outliers_yield_to_hubers_loss_and_to_weights():
    bad = y.sample % 20 == 0
    spoilt = y + 60 * bad
    assert model().fit(X, spoilt).score(X_new, y_new) < 0
    assert model(loss="huber", alpha=1e-3).fit(X, spoilt).score(X_new, y_new) > 0.9
    for weights in 1.0 * ~bad[::-1], np.where(bad, 1e-5, 1):
        assert model(alpha=1e-3).fit(X, spoilt, sample_weight=weights).score(X_new, y_new) > 0.9


@pytest.mark.parametrize("solver", SOLVERS)
def test_the_penalty_is_chosen_on_held_out_curves(solver):
    assert model(alpha=[1e3, 0.05], solver=solver, max_epochs=40).fit(X, y).alpha_ == 0.05
    noise = y.copy(data=np.random.default_rng(0).normal(size=y.shape))
    on_noise, on_signal = (model(alpha="auto", solver=solver, max_epochs=40).fit(X, item) for item in (noise, y))
    assert on_noise.alpha_ > 5 * on_signal.alpha_
    assert float(on_noise.predict(X_new).std("sample").max()) < 0.25


def test_a_diverging_step_is_recovered_from_or_raises(monkeypatch):
    options = {"solver": "stochastic", "activation": "relu", "hidden": (12, 12), "max_epochs": 60}
    assert model(learning_rate=30.0, **options).fit(X, y).score(X_new, y_new) > 0.8
    monkeypatch.setattr("dfda.numerics.soap.Stepper.step", lambda self, *_: self.parameters.fill(np.nan))
    with pytest.raises(dfda.ConvergenceError, match="still diverges"):
        model(**options).fit(X, y)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("n", [1, 3, 40])
def test_constant_and_tiny_data_give_the_mean(n, solver):
    flat = np.full((n, 8), 1e5 + 0.1, np.float32)
    fitted = FunctionalMLPRegressor(4, solver=solver).fit(flat, np.arange(n) % 2)
    assert_allclose(fitted.predict(flat), np.mean(np.arange(n) % 2), atol=0.2)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("alpha", value) for value in (-1, [], "best", [1, np.nan])),
        *(("hidden", value) for value in ((), (8, 0), 2.5)),
        *(("weight_function", value) for value in ("spline", {"wind": BSpline(4)})),
        *((name, "other") for name in ("activation", "solver", "loss", "gaps", "batch_size")),
        *((name, -1) for name in ("max_epochs", "roughness", "learning_rate", "n_shards", "huber_delta")),
        ("quantile", 1),
    ],
)
def test_bad_parameters_are_named(name, value):
    with pytest.raises(ValueError, match=name):
        model(**{name: value}).fit(X, y)


@pytest.mark.parametrize("weights", [-np.ones(300), np.zeros(300), np.ones(7), y])
def test_bad_weights_are_refused(weights):
    with pytest.raises(ValueError, match="sample_weight"):
        model().fit(X, y, sample_weight=weights)


def test_the_papers_two_theorems():
    example = runpy.run_path(str(Path(__file__).parent.parent / "examples" / "mlp_theorems.py"))
    assert example["approximation_error"](16) < 0.2 * example["approximation_error"](2)
    few_points, few_curves, plenty = (example["estimation_error"](*size) for size in [(512, 8), (32, 128), (512, 128)])
    assert plenty < 0.5 * min(few_points, few_curves)


def labels(target, names=("cold", "mild", "warm")):
    return target.isel(hour=0, drop=True).pipe(lambda at: at.copy(data=np.array(names)[np.digitize(at, [0.5, 2.5])]))


CLASSIFIER = FunctionalMLPClassifier(12, domain="hour", alpha=0.1, max_epochs=100)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("names", [("cold", "mild", "warm"), (-7, 3, 40), (False, False, True)])
def test_classes_of_any_type(names, solver, tmp_path):
    clone(CLASSIFIER).set_params(solver=solver).fit(X, labels(y, names)).save(tmp_path / "model")
    fitted = dfda.load(tmp_path / "model")
    predicted, probabilities = fitted.predict(X_new), fitted.predict_proba(X_new)
    assert list(fitted.classes_) == list(probabilities["class"].values) == sorted(set(names))
    assert (predicted.name, predicted.dtype) == ("tomorrow", np.array(names).dtype)
    assert_allclose(probabilities.sum("class"), 1)
    assert (probabilities.idxmax("class") == predicted).all()
    assert fitted.score(X_new, labels(y_new, names)[::-1]) == float((predicted == labels(y_new, names)).mean()) > 0.85


def test_missing_labels_and_inputs(no_compute):
    known = labels(y).astype(object).where(y.sample > 4)
    fitted = clone(CLASSIFIER).fit(X, known)
    gappy = X_new.where(X_new.sample != 2)
    with no_compute():
        lazy = fitted.predict(gappy.chunk(sample=100))
    assert fitted.report_.n_dropped == 5
    assert list(np.flatnonzero(lazy.isnull())) == [2]
    xr.testing.assert_identical(lazy.compute(), fitted.predict(gappy))
    assert fitted.predict(X_new.isel(sample=0)).item() == lazy.values[0]


@pytest.mark.parametrize(("class_weight", "share"), [(None, 0.1), ("balanced", 0.5), ({1: 3.0}, 0.25)])
def test_class_weights_move_the_prior(class_weight, share):
    rare = (np.arange(300) % 10 == 0).astype(int)
    fitted = FunctionalMLPClassifier(4, alpha=1e3, class_weight=class_weight).fit(X.warmth.values, rare)
    assert_allclose(fitted.predict_proba(X_new.warmth.values)[:, 1], share, atol=0.01)


@pytest.mark.parametrize(
    ("target", "message"), [(y[:, 0], "continuous"), (y > 0, "one label a sample"), (y[:, 0] > 99, "two classes")]
)
def test_bad_labels_are_refused(target, message):
    with pytest.raises(ValueError, match=message):
        clone(CLASSIFIER).fit(X, target)


@pytest.mark.parametrize("solver", SOLVERS)
def test_the_automatic_penalty_does_not_flatten_a_deep_logistic_network(solver):
    network = model(hidden=(8, 8, 8), activation="logistic", alpha="auto", solver=solver, max_epochs=None)
    assert network.fit(X.isel(sample=slice(150)), y[:150]).score(X_new, y_new) > 0.7


def test_a_symmetric_valley_of_penalties_is_not_taken_for_a_plateau():
    assert _walk(lambda alpha: 1 + np.log10(alpha) ** 2) == 1
