import dask
import numpy as np
import pytest
import xarray as xr
from test_cutting import never

from dfda.curves.cutting import cut
from dfda.curves.lagging import lag
from dfda.datasets import load_airports, make_weather


def test_airports_are_hourly_metric_and_keep_their_gaps():
    weather = load_airports()
    assert weather.temperature.dims == ("station", "time")
    assert (weather.time.diff("time") == np.timedelta64(1, "h")).all()
    first = weather.sel(station="EWR", time="2013-01-01 06:00")  # 39.02 °F and 10.36 mph
    assert (first.temperature.item(), first.wind_speed.item()) == pytest.approx((3.9, 4.63))
    assert 0 < weather.temperature.isnull().mean() < 0.01
    assert weather.wind_speed.max() < 30
    assert "CC0" in weather.source


def test_ten_million_curves_are_lazy_and_marked_synthetic():
    with dask.config.set(scheduler=never):
        weather = make_weather(27_400, 365)
    assert weather.temperature.data.npartitions < 100
    assert "synthetic" in weather.source


def test_values_depend_only_on_seed_place_and_time():
    small = make_weather(3, 4, start="2002-01-01")
    xr.testing.assert_allclose(make_weather(5, 400).sel(station=small.station, time=small.time), small, atol=1e-4)
    assert abs(make_weather(3, 4, start="2002-01-01", seed=1) - small).temperature.mean() > 1


def test_fields_are_smooth_and_colder_at_the_poles():
    field = make_weather(n_days=2, grid=(18, 36)).compute()
    assert field.temperature.sizes == {"time": 48, "lat": 18, "lon": 36}
    assert field.temperature.sel(lat=5).mean() > field.temperature.sel(lat=85).mean() + 20
    assert field.pressure.diff("lon").std() < 0.7 * field.pressure.std()


def test_tomorrow_can_be_learned_from_today():
    days = cut(make_weather(20, 100).compute(), "time", "day")
    X, y = lag(days, days.temperature, "day")
    inputs = np.hstack([X.temperature.values.reshape(-1, 24), X.pressure.values.reshape(-1, 24) - 1013])
    targets = y.values.reshape(-1, 24)
    errors = targets - inputs @ np.linalg.lstsq(inputs, targets)[0]
    assert errors.std() < 0.6 * (y - X.temperature).std()
