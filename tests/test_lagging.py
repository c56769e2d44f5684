import json

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from test_cutting import never, series, stations

from dfda.curves.cutting import cut
from dfda.curves.joining import uncut
from dfda.curves.lagging import lag, lead_of, stamp

EDGES = pd.date_range("2003-11-01", periods=9, freq="MS")
LABELS = {
    "daily": pd.date_range("2004-02-25 12:00", periods=8),
    "six-hourly": pd.date_range("2004-02-28", periods=8, freq="6h"),
    "mid-month": EDGES[:-1] + (EDGES[1:] - EDGES[:-1]) / 2,
    "month ends": pd.date_range("2003-11-01", periods=8, freq="ME"),
    "years": pd.date_range("2001", periods=8, freq="YS"),
    "360-day months": xr.date_range("2299-11-16", periods=8, freq="30D", calendar="360_day"),
    "noleap days": xr.date_range("2400-02-25", periods=8, calendar="noleap"),
    "durations": pd.timedelta_range("0h", periods=8, freq="3h"),
    "integers": np.arange(1990, 1998),
}


@pytest.mark.parametrize("labels", LABELS.values(), ids=LABELS)
@pytest.mark.parametrize(("steps", "expected"), [(1, [0, 1, 4, 5, 6]), (2, [0, 2, 4, 5]), (-3, [4, 5, 7])])
def test_steps_follow_the_calendar_and_skip_holes(labels, steps, expected):
    data = xr.DataArray(np.arange(8), {"time": labels})[[7, 0, 1, 2, 4, 5, 6]]
    X, y = lag(data, data, "time", steps)
    assert X.values.tolist() == (y.values - steps).tolist() == expected
    assert X.indexes["time"].equals(y.indexes["time"])
    np.testing.assert_array_equal(y.valid_time, labels[y.values])
    lead = json.loads(json.dumps(lead_of(y)))
    np.testing.assert_array_equal(stamp(X, lead).valid_time, y.valid_time)
    assert stamp(X[-1], lead).valid_time == y.valid_time[-1]


def test_persistence_has_its_true_error_and_nothing_computes():
    with dask.config.set(scheduler=never):
        days = cut(stations().chunk(time=30).to_dataset(), "time", "day")
        X, y = lag(days, days.t, "day")
    assert (y - X.t == 24).all()
    assert lead_of(X) is None


def test_cut_days_stay_days_after_selection_and_storage(tmp_path):
    days = cut(series(periods=240), "time", "day").rename(day="date")
    days[::2].to_zarr(tmp_path / "days", consolidated=False)
    thinned = xr.open_zarr(tmp_path / "days", consolidated=False).t
    with pytest.raises(ValueError, match="no pairs"):
        lag(thinned, thinned, "date")
    X, y = lag(thinned, thinned, "date", 2)
    assert (y - X == 48).all()


def test_predictions_are_stamped_in_any_shape_and_join_at_their_valid_time():
    days = cut(stations(), "time", "day")
    lead = lead_of(lag(days, days, "day")[1])
    stacked = stamp(days.stack(sample=["station", "day"]), lead)
    assert (stacked.valid_day - stacked.day == np.timedelta64(1, "D")).all()
    assert "valid_day" not in stamp(days.drop_vars("day"), lead).coords
    assert uncut(stamp(days.isel(day=-1), lead)).time[0] == np.datetime64("2001-01-05")


def test_a_duration_pairs_irregular_stamps():
    data = series()[[0, 5, 12, 24, 36, 43]]
    with pytest.raises(ValueError, match="no regular step"):
        lag(data, data, "time")
    assert lag(data, data, "time", "1D")[1].values.tolist() == [24, 36]


@pytest.mark.parametrize(
    ("y", "steps", "message"),
    [
        (series().drop_vars("time"), 1, "never rows"),
        (series()[[0, 0, 1]], 1, "duplicate"),
        (series(calendar="noleap"), 1, "noleap"),
        (series()[0], 1, "no dimension"),
        (series(), 1.5, "whole number"),
        (lag(series(), series(), "time")[1], 1, "already lagged"),
    ],
)
def test_bad_input_is_named(y, steps, message):
    with pytest.raises(ValueError, match=message):
        lag(series(), y, "time", steps)
