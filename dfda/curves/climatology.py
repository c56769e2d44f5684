"""Means by season and time of day."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from scipy.ndimage import uniform_filter1d

from dfda.curves.calendars import DAY, HOUR, NO_TIME, Calendar
from dfda.curves.gathering import gather, index_table, merge_dims, ranks
from dfda.curves.moments import Moments

SEASON, CLOCK = "season", "time_of_day"
MOST_CLOCKS = 288  # every five minutes; finer or irregular stamps are binned by the hour


@dataclass(frozen=True)
class Bins:
    """The seasons (days of a common year, or months) and the times of day, in ticks, that means are kept for."""

    n_seasons: int
    clocks: np.ndarray
    calendar: Calendar
    utc_offsets: list[float]

    @classmethod
    def fit(cls, moments: Moments) -> Bins:
        calendar, ticks = moments.calendar, np.unique(moments.ticks.values)
        ticks = ticks[ticks != NO_TIME]
        if calendar.month_anchor(ticks):
            return cls(12, np.zeros(1, np.int64), calendar, moments.utc_offsets)
        clocks, counts = np.unique(ticks % DAY, return_counts=True)
        if clocks.size > MOST_CLOCKS or 2 * counts.min() < counts.max() or (counts.max() == 1 and np.ptp(ticks) > DAY):
            clocks = np.unique((clocks + HOUR // 2) // HOUR % 24) * HOUR
        return cls(int(calendar.common_year[12] // DAY), clocks, calendar, moments.utc_offsets)

    @classmethod
    def of(cls, climatology: xr.Dataset) -> Bins:
        """Read back what `coords` and `attrs` wrote."""
        clocks = np.rint(climatology[CLOCK].values * HOUR).astype(np.int64)
        calendar = Calendar(np.dtype(object), climatology.attrs["calendar"])
        return cls(climatology.sizes[SEASON], clocks, calendar, climatology.attrs["utc_offsets"])

    @property
    def coords(self) -> dict[str, Any]:
        return {SEASON: np.arange(1, self.n_seasons + 1), CLOCK: self.clocks / HOUR}

    @property
    def attrs(self) -> dict[str, Any]:
        return {"calendar": self.calendar.name, "utc_offsets": self.utc_offsets}

    def check(self, moments: Moments) -> None:
        """Refuse data whose seasons or times of day mean something else."""
        if self.n_seasons != 12 and moments.calendar.common_year[12] != self.calendar.common_year[12]:
            raise ValueError(f"The data has the calendar {moments.calendar.name}, not {self.calendar.name}.")
        if self.clocks.size > 1 and not set(moments.utc_offsets) <= set(self.utc_offsets):
            raise ValueError("The data was cut with another utc_offset than the climatology's training data.")

    def index(self, ticks: xr.Variable, calendar: Calendar, by_clock: bool) -> xr.Variable:
        """Return each tick's bin, with the time of day changing fastest. NO_TIME gets an arbitrary bin."""
        values = np.where(ticks.values == NO_TIME, ticks.values.max(), ticks.values)
        months = calendar.months(values)
        seasons = months % 12
        if self.n_seasons != 12:
            firsts = calendar.common_year // DAY
            days = firsts[seasons] + (values - calendar.month_starts(months)) // DAY
            seasons = np.minimum(days, firsts[seasons + 1] - 1)  # 29 February counts as the 28th
        if not by_clock:
            return xr.Variable(ticks.dims, seasons)
        around = np.concatenate([self.clocks[-1:] - DAY, self.clocks, self.clocks[:1] + DAY])
        nearest = (np.searchsorted((around[1:] + around[:-1]) // 2, values % DAY, side="right") - 1) % self.clocks.size
        return xr.Variable(ticks.dims, seasons * self.clocks.size + nearest)


def fit_means(variable: xr.Variable, moments: Moments, bins: Bins, window: int) -> xr.Variable:
    """Return the mean of `variable` in each bin, over `window` days, lazily."""
    ticks = moments.ticks_for(variable.dims)
    by_clock = ticks is moments.ticks
    # Stations with their own stamps still get their own means.
    own = [dim for dim in ticks.dims if dim not in moments.time_dims]
    pooled = [dim for dim in moments.time_dims if dim in ticks.dims]
    if not pooled:
        raise ValueError("A climatology needs more than one date.")
    ticks = ticks.transpose(*own, *pooled)
    series = xr.Variable(own, np.arange(np.prod(ticks.shape[: len(own)], dtype=int)).reshape(ticks.shape[: len(own)]))
    known = (ticks.values != NO_TIME).reshape(series.size, -1)
    layers, sources = np.nonzero(known)
    index = bins.index(ticks, moments.calendar, by_clock).values.reshape(known.shape)[known]
    used, rows = np.unique(index, return_inverse=True)
    slots = ranks(layers * used.size + rows)
    table = index_table((layers, rows, slots), sources, (series.size, used.size, slots.max() + 1))

    grouped = gather(merge_dims(variable, pooled, "<time>"), "<time>", table, series, ("<bin>", "<repeat>"))
    dtype = np.promote_types(variable.dtype, np.float32)
    totals = xr.apply_ufunc(
        _sum_and_count,
        grouped,
        input_core_dims=[["<repeat>"]],
        output_core_dims=[["<total>"]],
        dask="parallelized",
        output_dtypes=[float],
        dask_gufunc_kwargs={"output_sizes": {"<total>": 2}},
    )
    shape = (bins.n_seasons, bins.clocks.size if by_clock else 1)
    if totals.chunks is not None:
        # Smoothing needs whole years, and holds about ten copies of a block. Splitting evenly keeps blocks independent.
        places, chunks = totals.dims[:-2], totals.data.chunksize[:-2]
        pieces = math.ceil(math.prod(chunks) * math.prod(shape) / 2**20)
        split = {places[0]: _split(totals.chunks[0], pieces)} if places else {}
        totals = totals.chunk({**split, "<bin>": -1})
    means = xr.apply_ufunc(
        _smooth,
        totals,
        kwargs={"used": used, "shape": shape, "window": 1 if bins.n_seasons == 12 else window, "dtype": dtype},
        input_core_dims=[["<bin>", "<total>"]],
        output_core_dims=[[SEASON, CLOCK]],
        dask="parallelized",
        output_dtypes=[dtype],
        dask_gufunc_kwargs={"output_sizes": dict(zip((SEASON, CLOCK), shape, strict=True))},
    )
    means.attrs = {key: variable.attrs[key] for key in ("units", "long_name") if key in variable.attrs}
    return means if by_clock else means.isel({CLOCK: 0})


def _split(chunks: tuple[int, ...], pieces: int) -> tuple[int, ...]:
    return tuple(part.size for size in chunks for part in np.array_split(np.arange(size), min(pieces, size)))


def _sum_and_count(repeats: np.ndarray) -> np.ndarray:
    seen = ~np.isnan(repeats)
    return np.stack([repeats.sum(axis=-1, where=seen, dtype=float), seen.sum(axis=-1)], axis=-1)


def _smooth(totals: np.ndarray, used: np.ndarray, shape: tuple[int, int], window: int, dtype: np.dtype) -> np.ndarray:
    """Divide running sums by running counts round the year, and bridge the seasons that remain empty."""
    if np.isinf(totals).any():
        raise ValueError("The data holds infinities. Replace them with NaN, which means not observed.")
    year = np.zeros((2, *totals.shape[:-2], math.prod(shape)))
    year[..., used] = np.moveaxis(totals, -1, 0)
    sums, counts = uniform_filter1d(year.reshape(*year.shape[:-1], *shape), window, axis=-2, mode="wrap")
    seen = counts * window > 0.5
    means = np.divide(sums, counts, out=np.full(sums.shape, np.nan), where=seen)
    lines, seen = np.moveaxis(means, -2, -1), np.moveaxis(seen, -2, -1)
    broken = seen.any(axis=-1) & ~seen.all(axis=-1)
    lines[broken] = _bridge(lines[broken], seen[broken])
    return means.astype(dtype)


def _bridge(lines: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Interpolate each periodic line linearly across the places not `seen`."""
    n = lines.shape[1]
    place = np.arange(n, dtype=np.int16)
    before = np.maximum.accumulate(np.where(seen, place, -1), axis=1)
    before = np.where(before < 0, before[:, -1:] - n, before)
    after = np.minimum.accumulate(np.where(seen, place, n)[:, ::-1], axis=1)[:, ::-1]
    after = np.where(after == n, after[:, :1] + n, after)
    left, right = (np.take_along_axis(lines, side % n, axis=1) for side in (before, after))
    return left + (right - left) * (place - before) / np.maximum(after - before, 1)
