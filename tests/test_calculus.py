import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import dfda

rng = np.random.default_rng(0)
DEPTH = np.cumsum(rng.uniform(0.5, 1.5, 30))
PROFILES = xr.DataArray(
    rng.normal(size=(7, 30)), {"depth": ("depth", DEPTH, {"units": "m"})}, ("cast", "depth"), "t", {"units": "K"}
)


def test_the_slope_is_numpys_gradient_in_any_layout(no_compute):
    expected = PROFILES.copy(data=np.gradient(PROFILES.values, DEPTH, axis=1, edge_order=2))
    shuffled = PROFILES.isel(depth=rng.permutation(30)).T
    with no_compute():
        lazy = dfda.derivative(shuffled.chunk(depth=7, cast=3), "depth")
        eager = dfda.derivative(shuffled, "depth")
    for result in (lazy, eager):
        assert result.dims == shuffled.dims
        assert result.attrs["units"] == "K m-1"
        xr.testing.assert_allclose(result.sortby("depth").T, expected)


@pytest.mark.parametrize("order", [1, 2, 3])
def test_polynomials_are_differentiated_exactly_around_gaps(order):
    polynomial = np.polynomial.Polynomial(np.arange(1.0, order + 3)[::-1])
    values = PROFILES.copy(data=np.tile(polynomial(DEPTH), (7, 1))).where(rng.random((7, 30)) > 0.2)
    values[0], values[1] = polynomial(DEPTH), np.nan
    expected = np.where(values.notnull(), polynomial.deriv(order)(DEPTH), np.nan)
    np.testing.assert_allclose(dfda.derivative(values, "depth", order), expected, rtol=1e-6)


def test_times_count_hours():
    time = pd.date_range("2020-01-01", periods=9, freq="6h")
    slope = dfda.derivative(xr.DataArray(np.arange(9) * 3, {"time": time}, attrs={"units": "mm"}), "time")
    np.testing.assert_allclose(slope, 0.5)
    assert slope.attrs["units"] == "mm h-1"


@pytest.mark.parametrize(("name", "periodic"), [("lon", None), ("angle", True), ("angle", 360)])
def test_periodic_axes_have_no_ends(name, periodic):
    wave = xr.DataArray(rng.normal(size=36), {name: np.arange(-180, 180, 10)})
    expected = (np.roll(wave, -1) - np.roll(wave, 1)) / 20
    np.testing.assert_allclose(dfda.derivative(wave, name, periodic=periodic), expected)


def test_curves_with_their_own_positions():
    depth = np.sort(rng.uniform(0, 10, (4, 12)))
    depth[0, 8:] = np.nan
    casts = xr.Dataset({"t": (("cast", "level"), depth**2), "depth": (("cast", "level"), depth)})
    np.testing.assert_allclose(dfda.derivative(casts, {"level": "depth"}).t, 2 * depth)
    seen = [row[~np.isnan(row)] for row in depth]
    means = [np.average(row**2, weights=np.gradient(row)) for row in seen]
    np.testing.assert_allclose(dfda.average(casts.chunk(cast=3), {"level": "depth"}).t, means)


def test_the_average_weighs_cells_and_skips_gaps(no_compute):
    lat = np.linspace(-80, 80, 9)
    field = xr.DataArray(rng.normal(size=(3, 9, 8)), {"lat": lat, "lon": np.arange(8) * 45}, ("time", "lat", "lon"))
    field = field.where(field > -1)
    field[0] = np.nan
    expected = field.weighted(np.cos(np.deg2rad(field.lat))).mean(("lat", "lon"))
    with no_compute():
        lazy = dfda.average(field.chunk(lat=4), ("lat", "lon"))
    xr.testing.assert_allclose(lazy, expected)
    areas = xr.DataArray(rng.random((9, 8)), field[0].coords)
    expected = field.weighted(areas).mean(("lat", "lon"))
    xr.testing.assert_allclose(dfda.average(field, ("lon", "lat"), measure=areas), expected)


def test_datasets_keep_their_other_variables_and_arrays_stay_plain():
    data = xr.Dataset({"t": PROFILES, "elevation": ("cast", np.arange(7))})
    for function in (dfda.average, dfda.derivative, dfda.smooth):
        xr.testing.assert_identical(function(data, "depth").elevation, data.elevation)
    np.testing.assert_allclose(dfda.average(PROFILES.values), PROFILES.values.mean(axis=1))
    assert isinstance(dfda.derivative(da.from_array(PROFILES.values)), da.Array)


@pytest.mark.parametrize("function", [dfda.average, dfda.derivative, dfda.smooth])
def test_device_data_stays_there(cupy, function):
    gappy = PROFILES.where(PROFILES < 2)
    result = function(gappy.copy(data=cupy.asarray(gappy.values)), "depth")
    np.testing.assert_allclose(result.data.get(), function(gappy, "depth"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"domain": "height"}, "Unknown domain"),
        ({"domain": ("cast", "depth")}, "one axis at a time"),
        ({"domain": "depth", "order": 0}, "order must"),
        ({"domain": "cast", "order": 7}, "at least 8 points"),
        ({"domain": "depth", "periodic": 3.0}, "longer than"),
    ],
)
def test_bad_derivatives_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        dfda.derivative(PROFILES, **options)
