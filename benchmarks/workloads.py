"""The problems that rows are stated on. Each gives (X, y, X_test, y_test), in memory, along `sample` and `hour`.

Every tenth station is held out. This module needs only NumPy and xarray, so that peers can use it.
"""

import numpy as np
import xarray as xr
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.harness import data_file

INPUTS = ["temperature", "dew_point", "pressure", "wind_speed"]


def next_day(n=None, shuffle=True, weather=None):
    """Four curves of 24 hours, and the next day's temperature."""
    return _pairs(INPUTS, "temperature", 1, 1, n, shuffle, weather)


def next_week(n=None, shuffle=True, weather=None):
    """Four curves of 168 hours, and the next week's temperature."""
    return _pairs(INPUTS, "temperature", 7, 7, n, shuffle, weather)


def same_day(n=None, shuffle=True, weather=None):
    """A day's temperature, and its dew point."""
    return _pairs(["temperature"], "dew_point", 1, 0, n, shuffle, weather)


def stations():
    """A year of hourly weather at 900 stations, with each one's mean pressure removed."""
    path = data_file("hourly_stations.nc")
    weather = xr.load_dataset(path) if path else _generated()
    return weather.assign(pressure=weather.pressure - weather.pressure.mean("time"))


def flat_features(train, *others):
    """For peers: the variables side by side in float64, scaled so that distances are those that dfda uses."""
    scales = {name: np.sqrt(item.values.var(axis=0, dtype=float).sum()) for name, item in train.items()}
    means = {name: item.values.mean(axis=0, dtype=float) for name, item in train.items()}
    return [
        np.hstack([(data[name].values - means[name]) / scales[name] for name in train]) for data in (train, *others)
    ]


def _pairs(inputs, target, days, lead, n, shuffle, weather):
    weather = stations() if weather is None else weather
    # A typical year takes each month from another year, so a pair must not cross a month's end.
    months = sliding_window_view(weather.time.dt.month.values[::24], days + lead)
    first_days = np.flatnonzero(np.ptp(months, axis=1) == 0)
    count = weather.sizes["station"] * len(first_days)
    samples = np.random.default_rng(0).permutation(count) if shuffle else np.arange(count)
    held_out = samples // len(first_days) % 10 == 0
    result = []
    for chosen in (samples[~held_out][:n], samples[held_out]):
        station, start = np.divmod(chosen, len(first_days))
        coords = {"sample": chosen, "hour": np.arange(24 * days), "station": ("sample", station)}
        curves = []
        for name, offset in [*((name, 0) for name in inputs), (target, lead)]:
            windows = sliding_window_view(weather[name].values, 24 * days, axis=1)
            values = windows[station, 24 * (first_days[start] + offset)]
            curves.append(xr.DataArray(values, coords, ("sample", "hour"), name, weather[name].attrs))
        result += [xr.Dataset({curve.name: curve for curve in curves[:-1]}), curves[-1]]
    return tuple(result)


def _generated(n_stations=900, n_hours=8760):
    """Seasons, a daily cycle, and weather that lasts a few days."""
    rng = np.random.default_rng(0)
    hours = np.arange(n_hours)
    spectrum = 1 / np.hypot(np.fft.rfftfreq(n_hours), 1 / 400)
    noise = (np.fft.irfft(np.fft.rfft(rng.normal(size=(n_stations, n_hours))) * spectrum) for _ in INPUTS)
    front, moisture, system, gusts = (series / series.std() for series in noise)
    season = rng.uniform(0, 22, (n_stations, 1)) - rng.uniform(5, 15, (n_stations, 1)) * np.cos(
        2 * np.pi * hours / n_hours
    )
    cycle = (4 + 2 * np.tanh(system)) * np.cos(2 * np.pi * (hours - 15) / 24)
    temperature = season + cycle + 4 * front - 2 * np.roll(system, 18, axis=1)
    values = [temperature, season + 4 * front - 3 * np.exp(moisture / 2), 1000 + 6 * system, np.abs(4 + 2 * gusts)]
    time = np.datetime64("2001-01-01", "ns") + hours * np.timedelta64(1, "h")
    variables = {
        name: (("station", "time"), item.astype(np.float32)) for name, item in zip(INPUTS, values, strict=True)
    }
    return xr.Dataset(variables, {"station": np.arange(n_stations), "time": time})
