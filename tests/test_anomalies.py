import warnings

import dask
import numpy as np
import pytest
import xarray as xr
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from test_cutting import never, series

from dfda.curves import climatology
from dfda.curves.cutting import cut
from dfda.curves.joining import uncut
from dfda.curves.lagging import lag, lead_of, stamp
from dfda.models import anomalies as module
from dfda.models.anomalies import Anomalies


def weather(calendar=None, year=365):
    """Three years with the same cycles, each a degree warmer than the last."""
    step = series("2001-01-01", 3 * 4 * year, "6h", calendar)
    values = step // 4 % year + 10 * (step % 4) + step // (4 * year)
    return (xr.DataArray([0, 100], {"station": ["a", "b"]}) + values).rename("t").assign_attrs(units="K")


@pytest.mark.parametrize(("calendar", "year"), [(None, 365), ("noleap", 365), ("360_day", 360)])
@pytest.mark.parametrize("into", [None, "day", "year"])
def test_only_the_training_years_make_the_climatology(calendar, year, into):
    data = weather(calendar, year)
    train, test = (cut(part, "time", into) if into else part for part in (data[:, : 8 * year], data[::-1, 8 * year :]))
    anomalies = Anomalies(window=1).fit(train)
    result = anomalies.transform(test)
    np.testing.assert_allclose(result, 1.5)
    assert result.units == "K"
    xr.testing.assert_identical(anomalies.inverse_transform(result), test)


@pytest.mark.parametrize("largest", [0, 2**30])
def test_dask_gives_the_same_and_stays_lazy(monkeypatch, largest):
    monkeypatch.setattr(module, "LARGEST_IN_MEMORY", largest)
    monkeypatch.setattr(climatology, "BLOCK_VALUES", 500)
    data = weather().where(np.random.default_rng(0).random((2, 4380)) > 0.3).T
    anomalies = Anomalies().fit(data.chunk(time=100, station=1))
    with dask.config.set(scheduler=never):
        result = anomalies.transform(data.chunk(time=700))
    xr.testing.assert_allclose(result, Anomalies().fit_transform(data))
    xr.testing.assert_equal(result.isnull(), data.isnull())


def test_the_window_skips_gaps_and_unseen_seasons_are_bridged():
    daily = series(periods=365, freq="D")
    means = Anomalies(window=3).fit(daily.where(daily != 11)).climatology_.t.squeeze()
    np.testing.assert_allclose(means[[0, 10, 11]], [365 / 3, 9.5, 11])
    means = Anomalies(window=1).fit(daily.where((daily < 100) | (daily > 200))).climatology_.t.squeeze()
    np.testing.assert_allclose(means, daily)


def test_monthly_means_and_leap_days():
    monthly = series(periods=24, freq="MS")
    assert Anomalies().fit_transform(monthly).values.tolist() == [-6] * 12 + [6] * 12
    anomalies = Anomalies(window=1).fit(series(periods=365, freq="D"))
    assert anomalies.inverse_transform(0 * series("2004-02-28", 3, "D")).values.tolist() == [58, 58, 59]


def test_targets_and_predictions_are_read_at_their_valid_time():
    days = cut(weather(), "time", "day")
    anomalies = Anomalies(window=1).fit(days.to_dataset())
    X, y = lag(days, days, "day", 10)
    np.testing.assert_allclose(anomalies.transform(y)[:, :300], -1)
    zero = stamp(0 * X, lead_of(y))
    assert anomalies.inverse_transform(zero.isel(day=0, station=1)).values.tolist() == [111, 121, 131, 141]
    stacked = anomalies.inverse_transform(zero.stack(sample=["day", "station"]))
    xr.testing.assert_equal(stacked.unstack().transpose(*y.dims).variable, anomalies.inverse_transform(zero).variable)


def test_curves_with_their_own_hours_scalars_and_static_variables():
    days = cut(weather(), "time", "day", utc_offset=[0, 1]).to_dataset()
    days = days.assign(high=days.t.max("point"), elevation=("station", [5, 6]))
    result = Anomalies(window=1).fit_transform(days)
    np.testing.assert_allclose(uncut(result.t)[:, :1460], -1)
    np.testing.assert_allclose(result.high[:, :365], -1)
    assert result.elevation.values.tolist() == [5, 6]
    xr.testing.assert_equal(Anomalies(window=1).fit(days).transform(days.isel(day=9)), result.isel(day=9))


def test_the_fitted_state_is_one_dataset(tmp_path):
    anomalies = Anomalies(window=5).fit(weather())
    anomalies.climatology_.drop_vars("station").to_zarr(tmp_path, consolidated=False)
    copy = clone(anomalies)
    with pytest.raises(NotFittedError):
        copy.transform(weather())
    copy.climatology_ = xr.open_zarr(tmp_path, consolidated=False)
    xr.testing.assert_identical(copy.transform(weather()), anomalies.transform(weather()))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (weather().assign_coords(station=["a", "z"]), r"'station' \['z'\]"),
        (weather().mean("station"), "varies along 'station'"),
        (weather().assign_attrs(units="degC"), "units"),
        (weather().rename("wind"), "no climatology of 'wind'"),
        (weather("360_day", 360), "calendar"),
        (cut(weather(), "time", "day", utc_offset=6), "utc_offset"),
        (weather().drop_vars("time"), "coordinate of dates"),
    ],
)
def test_data_that_the_climatology_does_not_describe_is_refused(data, message):
    with pytest.raises(ValueError, match=message):
        Anomalies().fit(weather()).transform(data)


def test_a_cluster_gets_the_climatology_outside_the_graph(client):
    data = weather() + xr.DataArray(np.arange(30.0), dims="member")
    anomalies = Anomalies().fit(data)
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "500kB"}), warnings.catch_warnings():
        source = data.copy(data=dask.array.zeros(data.shape, chunks=(1, -1, -1)))
        warnings.simplefilter("error", UserWarning)
        result = anomalies.transform(source).compute()
    np.testing.assert_allclose(result, anomalies.transform(xr.zeros_like(data)))
