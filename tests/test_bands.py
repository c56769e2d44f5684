import numpy as np
import pytest
import xarray as xr
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge

import dfda
from dfda import ConformalBands
from dfda import FunctionalLinearRegression as Linear

SPREAD = np.linspace(0.2, 2, 12)


def curves(n, seed):
    """Noise that grows along the curve, and is three times as large in the north."""
    rng = np.random.default_rng(seed)
    region = rng.choice(["north", "south"], n)
    X = xr.DataArray(rng.normal(size=(n, 12)), {"hour": range(12), "region": ("case", region)}, ("case", "hour"))
    noise = rng.normal(size=(n, 12)) * SPREAD * np.where(region == "north", 3, 1)[:, None]
    return X, (2 * X + noise).rename("t").assign_attrs(units="K")


MODEL = Linear(1e-3, domain="hour").fit(*curves(2000, 0))
X, Y = curves(6000, 2)


def inside(band, y=Y):
    return (band.lower <= y) & (y <= band.upper)


def test_simultaneous_bands_hold_whole_curves_and_follow_the_spread():
    band = ConformalBands(MODEL).calibrate(*curves(4000, 1)).predict_interval(X)
    assert inside(band).all("hour").mean() == pytest.approx(0.9, abs=0.015)
    xr.testing.assert_identical(band.prediction, MODEL.predict(X).rename("prediction"))
    shape = (band.upper - band.lower)[0] / SPREAD
    assert shape.max() < 1.15 * shape.min()


def test_pointwise_bands_are_order_statistics():
    x, y = curves(99, 1)
    band = ConformalBands(MODEL, 0.8, "pointwise").calibrate(x.chunk(case=40), y).predict_interval(X[0])
    np.testing.assert_allclose(band.upper - band.prediction, np.sort(abs(y - MODEL.predict(x)), axis=0)[79])


def test_the_guarantee_holds_for_few_curves():
    model = Ridge().fit(np.zeros((2, 1)), np.zeros((2, 50)))
    noise = np.random.default_rng(0).normal(size=(40, 109, 50))
    widths = (ConformalBands(model).calibrate(np.zeros((9, 1)), y[:9]).half_width_["values"].values for y in noise)
    assert 0.87 < np.mean([(abs(y[9:]) <= width).all(axis=1) for y, width in zip(noise, widths, strict=True)]) < 0.98


@pytest.mark.parametrize("kind", ["simultaneous", "pointwise"])
def test_each_group_is_calibrated_and_saved(kind, tmp_path, no_compute):
    ConformalBands(MODEL, kind=kind, by="region").calibrate(*curves(4000, 1)).save(tmp_path / "bands")
    bands = dfda.load(tmp_path / "bands")
    with no_compute():
        lazy = bands.predict_interval(X.chunk(case=2500))
    covered = inside(lazy.compute())
    covered = covered.all("hour") if kind == "simultaneous" else covered.mean("hour")
    np.testing.assert_allclose(covered.groupby("region").mean(), 0.9, atol=0.025)
    xr.testing.assert_allclose(bands.predict_interval(X[5]), lazy.isel(case=5))
    with pytest.raises(ValueError, match="region = east"):
        bands.predict_interval(X[0].assign_coords(region="east"))


def test_fit_holds_out_its_own_calibration_curves_by_season():
    days = dfda.cut(dfda.datasets.make_weather(16, 365).temperature.compute(), "time", into="day")
    x, y = dfda.lag(days, xr.Dataset({"curve": days, "peak": days.max("hour")}), "day")
    bands = ConformalBands(Linear(1.0, domain="hour"), by="season", cv="station").fit(x[:12], y.isel(station=slice(12)))
    assert (bands.n_calibration_, bands.model_.report_.n_samples) == (3 * 364, 9 * 364)
    assert bands.half_width_.group.values.tolist() == ["DJF", "JJA", "MAM", "SON"]
    band, y = bands.predict_interval(x[12:]), y.isel(station=slice(12, None))
    covered = (abs(y.curve - band.curve_prediction) <= band.curve_upper - band.curve_prediction).all("hour")
    assert (covered & (band.peak_lower <= y.peak) & (y.peak <= band.peak_upper)).mean() == pytest.approx(0.9, abs=0.06)


def test_gaps_and_devices(cupy):
    x, y = curves(200, 1)
    y = y.where(x < 1.5)
    there = [item.copy(data=cupy.asarray(item.values)) for item in (x, y)]
    band = ConformalBands(MODEL).calibrate(*there).predict_interval(there[0])
    expected = ConformalBands(MODEL).calibrate(x, y).predict_interval(x)
    np.testing.assert_allclose(band.upper.data.get(), expected.upper)
    assert (inside(expected, y) | y.isnull()).all("hour").mean() == pytest.approx(0.91, abs=0.02)


def test_targets_at_their_own_positions():
    rng = np.random.default_rng(0)
    at, size = np.sort(rng.random((1500, 15))), rng.normal(size=(1500, 1))
    values = size + (0.1 + at) * rng.normal(size=at.shape)
    y = xr.DataArray(values, {"depth": (("cast", "level"), at)}, ("cast", "level"), "t")
    x = xr.DataArray(size[:, 0], dims="cast")
    model = Linear(1e-3, domain="depth").fit(x[:400], y[:400])
    bands = ConformalBands(model).calibrate(x[400:900], y[400:900])
    band = bands.predict_interval(x[900:], at=y.depth[900:])
    assert inside(band, y[900:]).all("level").mean() == pytest.approx(0.9, abs=0.04)
    width = bands.predict_interval(x[0], at=[0.1, 0.9]).pipe(lambda band: band.upper - band.lower)
    assert width[1] / width[0] == pytest.approx(5, rel=0.25)


def test_refusals():
    with pytest.raises(ValueError, match="at least 19, and there are 18"):
        ConformalBands(MODEL, 0.95).calibrate(*curves(18, 1))
    with pytest.raises(ValueError, match="with region = "):
        ConformalBands(MODEL, by="region").calibrate(*curves(12, 1))
    for options, message in [({"coverage": 90}, "coverage"), ({"kind": "wide"}, "kind"), ({"by": "county"}, "county")]:
        with pytest.raises(ValueError, match=message):
            ConformalBands(MODEL, **options).calibrate(X, Y)
    with pytest.raises(NotFittedError, match="fitted model"):
        ConformalBands(Linear(domain="hour")).calibrate(X, Y)
    with pytest.raises(NotFittedError, match="not calibrated"):
        ConformalBands(MODEL).predict_interval(X)
