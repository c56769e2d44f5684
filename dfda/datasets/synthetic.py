"""Made-up hourly weather of any size, generated block by block."""

from __future__ import annotations

from numbers import Integral

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from numpy.lib.stride_tricks import sliding_window_view

from dfda.datasets.variables import ATTRIBUTES, LATITUDE, LONGITUDE

CURVES_PER_BLOCK = 2**17  # 12 MB of one variable
DAYS_PER_BLOCK = 366
MEMORY_DAYS = 8  # how long a disturbance lasts
NOISE_CURVES = 2**12
HOURS = np.arange(24, dtype=np.float32)
SUN = np.cos(2 * np.pi * (HOURS - 15) / 24) + 0.25 * np.cos(4 * np.pi * (HOURS - 13) / 24)
WARMTH, PRESSURE, CLOUD, NOISE = range(4)  # independent random streams


def make_weather(
    n_stations: int = 100,
    n_days: int = 365,
    *,
    grid: tuple[int, int] | None = None,
    start: str = "2001-01-01",
    seed: int = 0,
) -> xr.Dataset:
    """Generate synthetic hourly weather, lazily. It resembles weather, and says nothing about the real thing.

    Seasons and a daily cycle carry disturbances that last for days. Today's pressure drives tomorrow's warmth,
    cloud and wind, not linearly, so models can beat persistence. Each value depends only on the seed, the place
    and the time, never on what else is computed.

    Parameters
    ----------
    n_stations, n_days
        The size: `n_stations` × `n_days` daily curves of each variable.
    grid
        Numbers of latitudes and longitudes, for global fields in place of stations.
    start
        The first day.
    seed
        Another seed gives other weather.

    Returns
    -------
    Dataset
        ``temperature``, ``dew_point``, ``pressure`` and ``wind_speed`` in float32, on ``(station, time)`` or
        ``(time, lat, lon)``. Time is local everywhere.
    """
    sizes = (n_stations,) if grid is None else tuple(grid)
    if not all(isinstance(size, Integral) and size > 0 for size in (*sizes, n_days)) or (grid and len(sizes) != 2):
        raise ValueError(f"n_stations, n_days and the two grid sizes must be positive integers; got {sizes}, {n_days}.")
    time = pd.date_range(pd.Timestamp(start).normalize(), periods=24 * n_days, freq="h")
    first_day = int(time.values[0].astype("M8[D]").astype(np.int64))
    if grid is None:
        days_per_block = min(n_days, DAYS_PER_BLOCK)
        numbers = np.arange(n_stations)
        lat, lon = 45 + 11 * _noise(seed, -1, numbers, 0), -95 + 15 * _noise(seed, -2, numbers, 0)
        coords = {"station": numbers, "lat": ("station", lat, LATITUDE), "lon": ("station", lon, LONGITUDE)}
        places_per_block = CURVES_PER_BLOCK // days_per_block
    else:
        lats, lons = (np.arange(grid[0]) + 0.5) * 180 / grid[0] - 90, np.arange(grid[1]) * 360 / grid[1]
        coords = {"lat": ("lat", lats, LATITUDE), "lon": ("lon", lons, LONGITUDE)}
        lat, lon = np.repeat(lats, grid[1]), np.tile(lons, grid[0])
        places_per_block = grid[1] * max(CURVES_PER_BLOCK // grid[1], 1)
        days_per_block = int(np.clip(CURVES_PER_BLOCK // lat.size, 1, DAYS_PER_BLOCK))
    places = da.from_array(np.column_stack([np.arange(lat.size), lat, lon]), chunks=(places_per_block, -1))
    # Data, not tasks: a task shared by many blocks makes the threaded scheduler start them all at once.
    days = da.from_array(np.arange(first_day, first_day + n_days), chunks=days_per_block)

    weather = xr.Dataset(coords={"time": time, **coords})
    for name in ("temperature", "dew_point", "pressure", "wind_speed"):
        series = da.blockwise(
            _block,
            "pd",
            *(places, "pc", days, "d"),
            variable=name,
            seed=seed,
            is_field=grid is not None,
            adjust_chunks={"d": lambda size: 24 * size},
            concatenate=True,
            token="dfda_generate",
            meta=np.empty((0, 0), np.float32),
        )
        dims, values = (
            (("station", "time"), series) if grid is None else (("time", "lat", "lon"), series.T.reshape(-1, *grid))
        )
        weather[name] = dims, values, {**ATTRIBUTES[name], "source": "synthetic"}
    return weather.assign_attrs(title="Synthetic weather", source=f"synthetic: dfda.datasets.make_weather, seed {seed}")


def _hash(seed: int, stream: int, places: np.ndarray, days: np.ndarray | int) -> np.ndarray:
    """Return 64 random bits for each place and day, by SplitMix64's finalizer."""
    key = np.random.SeedSequence([seed, stream % 2**32]).generate_state(1, np.uint64)
    bits = ((places.astype(np.int64) << 24) + days).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + key
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return bits ^ (bits >> np.uint64(31))


def _noise(seed: int, stream: int, places: np.ndarray, days: np.ndarray | int) -> np.ndarray:
    """Return uniform noise of mean 0 and variance 1."""
    uniform = (_hash(seed, stream, places, days) >> np.uint64(40)).astype(np.float32) / 2**24
    return (uniform - 0.5) * 12**0.5


def _disturbance(seed: int, stream: int, places: np.ndarray, days: np.ndarray, is_field: bool) -> np.ndarray:
    """Return (places, days) of unit variance that change over days and, in a field, drift east as waves."""

    def lasting(numbers: np.ndarray) -> np.ndarray:
        shocks = _noise(seed, stream, numbers[:, None], np.arange(days[0] - MEMORY_DAYS + 1, days[-1] + 1))
        ages = np.arange(MEMORY_DAYS, dtype=np.float32)[::-1]
        return np.einsum("pda,a->pd", sliding_window_view(shocks, MEMORY_DAYS, axis=1), 0.71 * 0.71**ages)

    local = lasting(places[:, 0])
    if not is_field:
        return local
    lat, lon = np.radians(places[:, 1:2]), np.radians(places[:, 2:3])
    result = 0.2 * local
    for wave, amplitude in enumerate(lasting(-1 - np.arange(8))):
        phase = (1 + wave % 4) * lon + (2 + wave) * lat - 0.3 * days % (2 * np.pi)
        result += 0.5 * amplitude * np.cos(phase.astype(np.float32))
    return result


def _block(places: np.ndarray, days: np.ndarray, variable: str, seed: int, is_field: bool) -> np.ndarray:
    """Return (places, 24 × days): a level that runs straight between midnights, a daily cycle, and noise."""
    midnights = np.arange(days[0] - 1, days[-1] + 2)
    pressure = _disturbance(seed, PRESSURE, places, midnights, is_field)
    before, pressure, midnights = pressure[:, :-1], pressure[:, 1:], midnights[1:]
    clear = 1 + np.tanh(before + 0.5 * _noise(seed, CLOUD, places[:, :1], midnights))[:, :-1]
    if variable == "pressure":
        level, cycle, roughness = 1013 + 8 * pressure, -0.4 * clear, 0.15
    elif variable == "wind_speed":
        level, cycle, roughness = 2.5 + 2 * np.abs(pressure - before), 0.6 * clear, 0.4
    else:
        lat = np.radians(places[:, 1:2]).astype(np.float32)
        season = -np.cos(2 * np.pi * (midnights - 15) / 365.2425).astype(np.float32)
        level = 27 - 34 * np.sin(lat) ** 2 + 16 * np.sin(lat) * season - 4 * np.tanh(1.5 * before)
        level += 2 * _disturbance(seed, WARMTH, places, midnights, is_field)
        level, cycle, roughness = (
            (level, 1 + 2.5 * clear, 0.3)
            if variable == "temperature"
            else (level - 8 - np.tanh(pressure), 0.3 * clear, 0.3)
        )
    stream = NOISE + list(ATTRIBUTES).index(variable)
    noise = roughness * np.random.default_rng([seed, stream]).standard_normal((NOISE_CURVES, 24), np.float32)
    curves = noise[_hash(seed, stream, places[:, :1], days) % np.uint64(NOISE_CURVES)]
    shapes = np.stack([1 - HOURS / 24, HOURS / 24, SUN])
    curves += (np.stack([level[:, :-1], level[:, 1:], cycle], axis=-1).reshape(-1, 3) @ shapes).reshape(curves.shape)
    return (np.abs(curves) if variable == "wind_speed" else curves).reshape(len(places), -1)
