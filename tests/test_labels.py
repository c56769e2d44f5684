"""The rules on dimensions and labels, which all estimators share."""

import dask.array as da
import numpy as np
import pytest
import ridge_oracle as oracle
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import dfda
from dfda.kernels import Gaussian, Integral


def ridge(**options):
    return dfda.FunctionalKernelRidge(
        **{"kernel": Gaussian(2.0) * Integral(0.3), "alpha": 0.1, "domain": "hour"} | options
    )


def by_station_and_day():
    coords = {"station": list("dbcae"), "day": xr.date_range("2000", periods=12)}
    index = xr.Dataset(coords=coords).stack(sample=["station", "day"]).coords
    X, y = (side.assign_coords(index).unstack().transpose("station", "day", "hour") for side in oracle.weather(60))
    X["height"] = X.height.isel(day=0, drop=True)
    return X, y


X, y = by_station_and_day()
ESTIMATORS = {
    "ridge": ridge(),
    "tuned ridge": ridge(kernel=None, alpha="auto"),
    "centers": ridge(centers=20),
    "network": dfda.FunctionalMLPRegressor(hidden=(6,), alpha=1e-3, solver="lbfgs", max_epochs=20, domain="hour"),
    "linear": dfda.FunctionalLinearRegression(alpha=0.1, domain="hour"),
}


@st.composite
def layouts(draw, data):
    data = data.isel({dim: draw(st.permutations(range(size))) for dim, size in data.sizes.items()})
    data = data.transpose(*draw(st.permutations(list(data.dims))))
    if isinstance(data, xr.Dataset):
        data = data[draw(st.permutations(list(data)))]
    chunks = {dim: draw(st.integers(2, size)) for dim, size in data.sizes.items()}
    return data.chunk(chunks) if draw(st.booleans()) else data


@pytest.mark.parametrize("name", ESTIMATORS)
@given(train=layouts(X), target=layouts(y), new=layouts(X), unit=st.sampled_from([1, 3600]))
def test_layout_never_changes_the_answer(name, train, target, new, unit):
    expected = ESTIMATORS[name].fit(X, y).predict(X)
    train, target, new = (data.assign_coords(hour=data.hour * unit) for data in (train, target, new))
    prediction = ESTIMATORS[name].fit(train, target).predict(new)
    prediction = prediction.assign_coords(hour=prediction.hour / unit).reindex_like(expected).transpose(*expected.dims)
    assert_allclose(prediction, expected, rtol=1e-5)


def test_a_prediction_has_the_samples_of_x_and_the_rest_of_y():
    days, later = dfda.lag(X.assign_coords(mast=10), y.assign_coords(gauge=1.5), "day")
    forecast = ridge().fit(days, later).predict(X.assign_coords(mast=10).isel(day=-1))
    assert (forecast.name, forecast.attrs, forecast.dims) == ("rain", {"units": "mm"}, ("station", "hour"))
    assert set(forecast.coords) == {"station", "hour", "day", "valid_day", "gauge"}
    assert forecast.valid_day == np.datetime64("2000-01-13")


def test_predict_takes_any_sample_dimensions_or_none():
    model = ridge().fit(X, y)
    whole = model.predict(X)
    xr.testing.assert_allclose(model.predict(X.isel(station=1, day=2)), whole.isel(station=1, day=2))
    xr.testing.assert_allclose(model.predict(X.expand_dims(member=2)).isel(member=1), whole)
    xr.testing.assert_allclose(model.predict(X.stack(case=["station", "day"])).unstack().transpose(*whole.dims), whole)
    assert ridge().fit(X.isel(station=0), y.isel(station=0)).predict(X.isel(station=1)).station == X.station[1]


def test_a_covariate_is_broadcast_and_metadata_is_no_input():
    noisy = X.assign(crs=((), 0, {"grid_mapping_name": "any"}), edges=(("hour", "two"), np.ones((8, 2))))
    noisy = noisy.assign_coords(hour=X.hour.assign_attrs(bounds="edges"), lat=("station", np.arange(5.0)))
    model = ridge().fit(noisy, y)
    assert model.report_.inputs == ["heat", "height", "wind"]
    assert_allclose(model.predict(X), ridge().fit(X.assign(height=X.height.broadcast_like(X.day)), y).predict(X))


def test_plain_arrays_in_give_plain_arrays_out(no_compute):
    curves, targets = X.heat.values.reshape(60, 8), y.values.reshape(60, 8)
    labelled = [xr.DataArray(side, dims=("sample", "hour")) for side in (curves, targets)]
    model = ridge(domain=None).fit(curves, targets)
    assert_allclose(model.predict(curves), ridge().fit(*labelled).predict(labelled[0]))
    with no_compute():
        assert isinstance(model.predict(da.from_array(curves, (7, 3))), da.Array)
        assert ridge(domain=None).fit(curves, targets[:, 0]).predict(curves).shape == (60,)


def test_nothing_computes_before_it_must(no_compute):
    model = ridge().fit(X, y)
    with no_compute():
        ridge().plan(X.chunk(day=5), y.chunk(day=3))
        prediction = model.predict(X.chunk(day=5, hour=3))
        ridge(kernel=None, alpha="auto").fit(X, y).predict(X)  # small data in memory needs no graph
    xr.testing.assert_allclose(prediction.compute(), model.predict(X))


def test_fit_and_predict_leave_their_inputs_alone():
    before = X.copy(deep=True), y.copy(deep=True)
    ridge().fit(X, y).predict(X)
    xr.testing.assert_identical(X, before[0])
    xr.testing.assert_identical(y, before[1])


def test_score_is_the_integrated_r2():
    model, gappy = ridge().fit(X, y), oracle.with_gaps(y.stack(sample=["station", "day"]).T).unstack()
    weights = xr.DataArray(oracle.measure(y.hour.values), dims="hour")
    error, variance = (
        ((gappy - guess) ** 2 * weights).sum() for guess in (model.predict(X), gappy.mean(["station", "day"]))
    )
    assert model.score(X.chunk(), gappy.isel(hour=slice(None, None, -1))) == pytest.approx(1 - error / variance)


def test_the_other_longitude_convention_is_the_same_grid():
    field = xr.DataArray(
        np.random.default_rng(0).normal(size=(9, 2, 4)), {"t": range(9), "lat": [5.1, 0], "lon": [0, 10.1, 340, 350]}
    )
    model = ridge(domain=("lat", "lon")).fit(field, field)
    other = field.assign_coords(lon=((field.lon + 180) % 360 - 180).astype("f4")).sortby(["lon", "lat"])
    xr.testing.assert_allclose(model.predict(other), model.predict(field))


@pytest.mark.parametrize(
    ("inputs", "targets", "options", "message"),
    [
        (X.where(X.day != X.day[3], np.inf), y, {}, "'heat' has infinite"),
        (X.chunk(), y.where(y.hour > 0, -np.inf), {}, "'rain' has infinite"),
        (X, y.assign_coords(station=list("abcdz")), {}, "'station' labels"),
        (X, y.isel(day=slice(1, None)), {}, "labels disagree"),
        (X, y, {"domain": "minute"}, "Unknown domain 'minute'"),
        (X, y, {"domain": None}, "Pass domain="),
        (X.isel(day=slice(0)), y.isel(day=slice(0)), {}, "no samples"),
        (X, y * np.nan, {}, "all NaN"),
        (X.expand_dims(member=2), y, {}, "'member', which y lacks. Reduce it.*add it to domain, or broadcast y"),
        (X, y.expand_dims(lead=2), {}, "'lead', which X lacks"),
        (X.assign(name=X.station), y, {}, "'name' holds"),
        (X.assign(heat=X.heat.assign_attrs(scale_factor=0.1)), y, {}, "decode_cf"),
        (X, y, {"device": "tpu"}, "device"),
    ],
)
def test_bad_training_data(inputs, targets, options, message):
    with pytest.raises(ValueError, match=message):
        ridge(**options).fit(inputs, targets)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (X.assign(heat=(X.heat - 273.15).assign_attrs(units="degC")), "units 'degC', but 'K'"),
        (X.isel(hour=slice(1, None)), "different grid"),
        (X.assign_coords(hour=X.hour + 0.5), "different grid"),
        (X.drop_vars("wind"), "'wind' is missing"),
        (X.isel(hour=0), "lacks the domain"),
        (X * np.inf, "infinite"),
        (X.heat.values[0], "fitted on a Dataset"),
    ],
)
def test_bad_new_data(inputs, message):
    with pytest.raises(ValueError, match=message):
        ridge().fit(X, y).predict(inputs)
