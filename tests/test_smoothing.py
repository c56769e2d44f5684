import numpy as np
import pytest
import xarray as xr
from scipy.interpolate import BSpline as Spline

import dfda
from dfda.bases import BSpline, Fourier

rng = np.random.default_rng(0)
HOURS = np.linspace(0, 48, 97)
TRUTH = xr.DataArray(np.sin(HOURS / 5 + rng.uniform(0, 6, (30, 1))), {"hour": HOURS}, ("day", "hour"), "t", {"a": 1})
NOISY = TRUTH.copy(data=TRUTH.values + 0.3 * rng.normal(size=TRUTH.shape))
GAPPY = NOISY.where(rng.random(TRUTH.shape) > 0.3)


def spline_fit(at, values, n, penalty):
    """The fitted values, from the normal equations."""
    splines = Spline(np.pad(np.linspace(at.min(), at.max(), n - 2), 3, mode="edge"), np.eye(n), 3)
    fine = np.linspace(at.min(), at.max(), 4001)
    curvature = splines((fine[1:] + fine[:-1]) / 2, 2)
    design = splines(at[~np.isnan(values)])
    inverse = np.linalg.solve(design.T @ design + penalty * curvature.T @ curvature * np.diff(fine)[0], design.T)
    return splines(at) @ inverse @ values[~np.isnan(values)]


def rms(error):
    return float(np.sqrt((error**2).mean()))


@pytest.mark.parametrize("penalty", [0, 2.5])
@pytest.mark.parametrize("data", [NOISY[:4], GAPPY[:4]])
def test_a_fixed_penalty_solves_the_normal_equations(data, penalty):
    expected = [spline_fit(HOURS, row, 14, penalty) for row in data.values]
    np.testing.assert_allclose(dfda.smooth(data, "hour", BSpline(14), penalty=penalty), expected, atol=2e-5)


@pytest.mark.parametrize("data", [NOISY, GAPPY])
def test_the_chosen_penalty_is_nearly_the_best_one(data):
    best = min(rms(dfda.smooth(data, "hour", BSpline(30), penalty=p) - TRUTH) for p in np.logspace(-2, 3, 8))
    assert rms(dfda.smooth(data, "hour", BSpline(30)) - TRUTH) < 1.2 * best < 0.5 * rms(data - TRUTH)


def test_layout_does_not_matter_and_nothing_computes_early(no_compute):
    other = GAPPY.isel(hour=slice(None, None, -1)).T.chunk(day=7, hour=40)
    with no_compute():
        lazy, eager = dfda.smooth(other, "hour"), dfda.smooth(GAPPY, "hour")
    assert (lazy.dims, lazy.name, lazy.attrs) == (other.dims, "t", {"a": 1})
    xr.testing.assert_allclose(lazy.sortby("hour").T, eager, atol=1e-7)
    assert dfda.smooth(other.astype("f4"), "hour").dtype == dfda.smooth(NOISY.astype("f4"), "hour").dtype == "f4"


def test_curves_of_few_points():
    data = NOISY[:3].where(False)
    data[1, 5], data[2, [10, 20]] = 2.0, [1.0, 2.0]
    result = dfda.smooth(data, "hour")
    np.testing.assert_allclose(result, [HOURS * np.nan, HOURS * 0 + 2, HOURS.clip(4.5, 10.5) / 5], atol=1e-3)
    assert (dfda.smooth(GAPPY[:3], "hour", fill=False).isnull() == GAPPY[:3].isnull()).all()


@pytest.mark.parametrize("options", [{"basis": Fourier(9)}, {"basis": BSpline(12), "periodic": True}])
def test_a_periodic_fit_does_not_know_where_the_day_starts(options):
    day = xr.DataArray(rng.normal(size=24), {"hour": np.arange(24)})
    turned = dfda.smooth(day.roll(hour=6), "hour", penalty=1.0, **options)
    xr.testing.assert_allclose(turned, dfda.smooth(day, "hour", penalty=1.0, **options).roll(hour=6))


def test_fields_keep_their_land_and_lose_their_gaps(no_compute):
    coords = {"lat": np.linspace(-60, 60, 25), "lon": np.arange(36) * 10.0}
    truth = xr.DataArray(np.cos(coords["lat"] / 30)[:, None] * np.sin(np.deg2rad(2 * coords["lon"])), coords)
    noisy = truth + xr.DataArray(0.3 * rng.normal(size=(3, 25, 36)), dims=("time", "lat", "lon"))
    assert rms(dfda.smooth(noisy, ("lat", "lon"), BSpline(12)) - truth) < 0.12
    land = (truth.lat > 30) & (truth.lon < 90)
    noisy = noisy.where(~land & ((noisy.time == 0) | (rng.random(noisy.shape) > 0.2) * xr.ones_like(noisy, bool)))
    with no_compute():
        result = dfda.smooth(noisy.chunk(time=1), ("lat", "lon"), BSpline(12))
    result = result.compute()
    assert (result.isnull() == land).all()
    assert rms(result - truth) < 0.13


def test_curves_with_their_own_positions():
    depth = np.sort(rng.uniform(0, 20, (3, 40)))
    values = np.sin(depth / 3) + 0.1 * rng.normal(size=depth.shape)
    casts = xr.DataArray(values, {"depth": (("cast", "level"), depth)}, ("cast", "level"))
    expected = [spline_fit(at, row, 10, 0.5) for at, row in zip(depth, values, strict=True)]
    np.testing.assert_allclose(dfda.smooth(casts, "depth", BSpline(10), penalty=0.5), expected, atol=1e-5)
    shared = dfda.smooth(casts.chunk(cast=2), "depth", grid=[5, 10, 15, 25]).compute()
    np.testing.assert_allclose(shared, np.tile(np.sin(np.array([5, 10, 15, np.nan]) / 3), (3, 1)), atol=0.15)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (NOISY, {"penalty": -1}, "penalty must"),
        (NOISY, {"basis": 12}, "basis must"),
        (NOISY, {"periodic": {"lon": True}}, "periodic names"),
        (NOISY.where(NOISY < 1, np.inf), {}, "infinite"),
    ],
)
def test_bad_input_is_refused(data, options, message):
    with pytest.raises(ValueError, match=message):
        dfda.smooth(data, "hour", **options)
