import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from dfda.curves.cutting import cut
from dfda.curves.joining import uncut

CALENDARS = ["standard", "noleap", "360_day", "all_leap", "julian"]


def never(*args, **kwargs):
    raise AssertionError("computed too early")


def series(start="2001-01-01", periods=72, freq="h", calendar=None):
    """Each value is its stamp's number."""
    time = xr.date_range(start, periods=periods, freq=freq, calendar=calendar or "standard", use_cftime=bool(calendar))
    return xr.DataArray(np.arange(periods, dtype=float), {"time": time}, name="t", attrs={"units": "K"})


def stations(periods=96):
    return (xr.DataArray([0, 1000, 2000], {"station": ["a", "b", "c"]}) + series(periods=periods)).rename("t")


def test_regular_hours_are_a_view():
    hourly = series()
    days = cut(hourly, "time", "day")
    assert (days.dims, days.name, days.attrs) == (("day", "hour"), "t", {"units": "K"})
    assert days.sel(day="2001-01-02", hour=5) == 29
    assert np.shares_memory(days.values, hourly.values)


@pytest.mark.parametrize("calendar", [None, *CALENDARS])
@pytest.mark.parametrize(("into", "freq", "periods"), [("day", "10min", 432), ("week", "6h", 100), ("year", "MS", 36)])
def test_uncut_restores_the_series(calendar, into, freq, periods):
    original = series("2290-01-01" if calendar else "2001-01-01", periods, freq, calendar)
    xr.testing.assert_identical(uncut(cut(original, "time", into, partial="keep")).dropna("time"), original)


def test_start_moves_the_boundary_and_partial_periods_go():
    days = cut(series(), "time", "day", start="06:00")
    assert list(days.day.values) == list(pd.to_datetime(["2001-01-01 06:00", "2001-01-02 06:00"]))
    assert days.hour.values.tolist() == days[0].values.tolist() == list(range(6, 30))
    padded = cut(series(), "time", "day", start="06:00", partial="keep")
    assert padded.count("hour").values.tolist() == [6, 24, 24, 18]
    assert cut(series(periods=400), "time", "week", start="SUN").week.dt.day.values.tolist() == [7]


def test_leap_days_are_dropped_so_that_dates_line_up():
    daily = series("2003-01-01 12:00", 731 + 365, "D")
    years = cut(daily, "time", "year")
    assert years.day_of_year.values.tolist() == list(range(1, 366))
    assert years.sel(day_of_year=60).values.tolist() == [59, 365 + 60, 731 + 59]
    water = cut(daily, "time", "year", start="OCT")
    assert water.day_of_year.values.tolist() == list(range(274, 639))
    xr.testing.assert_identical(uncut(water), daily[273 : 273 + 731].drop_sel(time="2004-02-29 12:00"))


@pytest.mark.parametrize(("calendar", "days"), [("noleap", 365), ("360_day", 360), ("all_leap", 366)])
def test_model_calendars_keep_every_day(calendar, days):
    years = cut(series("2399-01-01 12:00", 2 * days, "D", calendar), "time", "year")
    assert years.values.tolist() == np.arange(2 * days).reshape(2, -1).tolist()
    assert (years.year.values[1].year, years.year.values[1].calendar) == (2400, calendar)


def test_mid_month_stamps():
    edges = pd.date_range("2003-12-01", periods=27, freq="MS")
    monthly = xr.DataArray(np.arange(26.0), {"time": edges[:-1] + (edges[1:] - edges[:-1]) / 2})
    years = cut(monthly, "time", "year")
    assert years.sel(month=2).values.tolist() == [2, 14]
    xr.testing.assert_equal(uncut(years), monthly[1:25])


@pytest.mark.parametrize("chunks", [None, {"time": 1}, {"time": 17, "station": 2}, {"station": 1}])
@pytest.mark.parametrize("utc_offset", [None, 5.75, [-5, 0, 9], [0, 5.5, 1]])
@pytest.mark.parametrize("shuffle", [False, True])
def test_any_chunking_with_missing_and_unsorted_stamps(chunks, utc_offset, shuffle):
    rows = np.setdiff1d(np.arange(144), [30, *range(48, 80)])
    source = stations(144).isel(time=np.random.default_rng(0).permutation(rows) if shuffle else rows).T
    with dask.config.set(scheduler=never):
        days = cut(source.chunk(chunks) if chunks else source, "time", "day", utc_offset=utc_offset, partial="keep")
        again = uncut(days)
    assert (days.chunks is None) == (again.chunks is None) == (chunks is None)
    shift = xr.DataArray(np.broadcast_to(utc_offset or 0, 3), dims="station")
    elapsed = (days.day - np.datetime64("2001-01-01")) / np.timedelta64(1, "h") + days.hour - shift
    expected = (elapsed + xr.DataArray([0, 1000, 2000], dims="station")).where(elapsed.isin(rows))
    np.testing.assert_array_equal(days, expected.transpose(*days.dims))
    xr.testing.assert_equal(again.dropna("time", how="all").transpose(*source.dims), source.sortby("time"))


def test_offsets_are_matched_by_label_and_only_whole_days_stay():
    offset = xr.DataArray([9, 0, -5], {"station": ["c", "b", "a"]})
    days = cut(stations(), "time", "day", utc_offset=offset)
    assert days.day.dt.day.values.tolist() == [2, 3]
    assert days.isel(day=0, hour=0).values.tolist() == [29, 1024, 2015]
    with pytest.raises(ValueError, match="every label"):
        cut(stations(), "time", "day", utc_offset=offset[:2])


def test_stamps_with_a_time_zone_are_read_in_utc():
    zoned = series().assign_coords(time=pd.date_range("2000-12-31 18:00", periods=72, freq="h", tz="America/Chicago"))
    xr.testing.assert_equal(cut(zoned, "time", "day"), cut(series(), "time", "day"))


def test_other_variables():
    data = stations().to_dataset().assign(elevation=("station", [1, 2, 3]), flag=("time", np.ones(96, "i1")))
    data = data.assign(limits=data.time.expand_dims(bnds=2, axis=1)).assign_coords(run=data.time.dt.day, hour=data.time)
    data.time.attrs["bounds"] = "limits"
    days = cut(data.drop_isel(time=30).chunk(time=24), "time", "day")
    assert set(days.data_vars) == {"t", "elevation", "flag"}
    assert (days.elevation.dims, days.run.dims) == (("station",), ("day", "hour"))
    assert days.flag.dtype == days.flag.compute().dtype == np.float32
    assert days.flag.count() == 95


def test_lead_times_are_cut_into_days():
    lead = pd.timedelta_range("0h", periods=9, freq="6h")
    days = cut(xr.DataArray(np.arange(18).reshape(2, 9), {"member": [0, 1], "lead_time": lead}), "lead_time", "day")
    assert days.sel(member=1, day="1D", hour=6) == 14
    assert days.shape == (2, 2, 4)


def test_irregular_stamps_keep_their_own_positions():
    minutes = np.array([10, 505, 1400, 1447, 2800, 4340, 5000, 5701])
    reports = xr.DataArray(np.arange(8.0), {"time": np.datetime64("2020-01-01") + minutes.astype("m8[m]")})
    days = cut(reports, "time", "day")
    assert days.dims == days.hour.dims == ("day", "point")
    np.testing.assert_allclose(days.hour[1] * 60, [7, 1360, np.nan])
    assert days.count("point").values.tolist() == [3, 2, 0, 3]
    xr.testing.assert_equal(uncut(days), reports)


def test_uneven_observation_hours_and_rounding_noise_still_give_a_grid():
    hourly = series()
    assert cut(hourly[hourly.time.dt.hour.isin([7, 14, 21])], "time", "day").hour.values.tolist() == [7, 14, 21]
    noisy = hourly.assign_coords(time=hourly.time - (np.arange(72) % 3).astype("m8[us]"))
    xr.testing.assert_equal(cut(noisy, "time", "day"), cut(hourly, "time", "day"))


def test_the_graph_grows_with_the_chunks_and_blocks_stay_small():
    maps = xr.DataArray(dask.array.zeros((730, 700, 1400), chunks=(1, -1, -1)), dims=("time", "lat", "lon"))
    assert len(cut(maps.assign_coords(time=series(periods=730).time), "time", "day").data.dask) < 4 * 730
    years = cut(maps.assign_coords(time=series(periods=730, freq="D").time), "time", "year")
    assert 8 * np.prod(years.data.chunksize) < 300e6


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (series()[[0, 1, 1, 2]], {}, "duplicate stamps"),
        (series(freq="D"), {}, "one stamp a day"),
        (series(periods=5), {}, "no whole day"),
        (series().assign_coords(time=np.arange(72)), {}, "dates or durations"),
        (series().drop_vars("time"), {}, "no coordinate 'time'"),
        (series().expand_dims(hour=2), {}, "already uses"),
        (series(), {"start": "OCT"}, "start must be"),
        (series(), {"into": "decade"}, "into must be"),
        (series(), {"partial": "maybe"}, "partial must be"),
        (series(), {"utc_offset": 330}, "between -24 and 24"),
    ],
)
def test_bad_input_is_named(data, options, message):
    with pytest.raises(ValueError, match=message):
        cut(data, "time", **{"into": "day", **options})
