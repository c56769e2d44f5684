"""Means by season and time of day."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from scipy.ndimage import uniform_filter1d

from dfda.curves.calendars import DAY, HOUR, NO_TIME, Calendar
from dfda.curves.gathering import merge_dims
from dfda.curves.moments import Moments

SEASON, CLOCK = "season", "time_of_day"
BLOCK_VALUES = 2**20  # binning and smoothing hold about ten float64 copies of a block
MOST_STRETCHES = 365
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
    pooled = [dim for dim in moments.time_dims if dim in ticks.dims]
    if not pooled:
        raise ValueError("A climatology needs more than one date.")
    shape = (bins.n_seasons, bins.clocks.size if by_clock else 1)
    values = merge_dims(variable, pooled, "<time>")
    index = merge_dims(bins.index(ticks, moments.calendar, by_clock).where(ticks != NO_TIME, -1), pooled, "<time>")
    arguments = values.data, index.set_dims(values.dims).values, math.prod(shape)
    totals = _totals(*arguments).squeeze(-3) if values.chunks is None else _totals_lazily(*arguments)
    dtype = np.promote_types(variable.dtype, np.float32)
    means = xr.apply_ufunc(
        _smooth,
        xr.Variable((*values.dims[:-1], "<bin>", "<total>"), totals),
        kwargs={"shape": shape, "window": 1 if bins.n_seasons == 12 else window, "dtype": dtype},
        input_core_dims=[["<bin>", "<total>"]],
        output_core_dims=[[SEASON, CLOCK]],
        dask="parallelized",
        output_dtypes=[dtype],
        dask_gufunc_kwargs={"output_sizes": dict(zip((SEASON, CLOCK), shape, strict=True))},
    )
    means.attrs = {key: variable.attrs[key] for key in ("units", "long_name") if key in variable.attrs}
    return means if by_clock else means.isel({CLOCK: 0})


def _totals(block: np.ndarray, index: np.ndarray, n_bins: int) -> np.ndarray:
    """Return the sum and the count in each bin along the last axis, as (..., 1, bins, 2). Other indices are skipped."""
    places = block.shape[:-1]
    seen = ~np.isnan(block) & (index >= 0) & (index < n_bins)
    cells = (index + n_bins * np.arange(math.prod(places)).reshape(*places, 1))[seen]
    totals = [np.bincount(cells, weights, n_bins * math.prod(places)) for weights in (block[seen], None)]
    return np.stack(totals, axis=-1, dtype=np.promote_types(block.dtype, np.float32)).reshape(*places, 1, n_bins, 2)


def _totals_lazily(data: da.Array, index: np.ndarray, n_bins: int) -> da.Array:
    """Add up each stretch of the year from the blocks that touch it, so that a long record streams through."""
    wanted = max(n_bins // MOST_STRETCHES, min(n_bins, BLOCK_VALUES // int(math.prod(data.chunksize[:-1]))))
    merged, chunks = max(wanted // int(data.chunksize[-1]), 1), data.chunks[-1]
    data = data.rechunk({data.ndim - 1: tuple(sum(chunks[at : at + merged]) for at in range(0, len(chunks), merged))})
    indices = np.split(index, np.cumsum(data.chunks[-1])[:-1], axis=-1)
    stretches = np.array_split(range(n_bins), np.clip(n_bins // int(data.chunksize[-1]), 1, MOST_STRETCHES))
    firsts = [stretch[0] for stretch in stretches]
    touched = [set(np.searchsorted(firsts, np.unique(each), side="right") - 1) for each in indices]
    totals = []
    for number, stretch in enumerate(stretches):
        blocks = [block for block, numbers in enumerate(touched) if number in numbers] or [0]
        values, local = data.blocks[(slice(None),) * (data.ndim - 1) + (blocks,)], [indices[block] for block in blocks]
        totals.append(_stretch_totals(values, np.concatenate(local, axis=-1) - stretch[0], stretch.size))
    return da.concatenate(totals, axis=-2).rechunk((*_small_chunks(data.chunks[:-1], n_bins), -1, -1))


def _stretch_totals(data: da.Array, index: np.ndarray, n_bins: int) -> da.Array:
    index_chunks = tuple(sizes if n > 1 else 1 for sizes, n in zip(data.chunks, index.shape, strict=True))
    parts = da.map_blocks(
        _totals,
        data,
        da.from_array(index, chunks=index_chunks),
        n_bins,
        new_axis=(data.ndim, data.ndim + 1),
        chunks=(*data.chunks[:-1], (1,) * data.numblocks[-1], n_bins, 2),
        token="dfda_bin",
        meta=np.empty((0,) * (data.ndim + 2), np.promote_types(data.dtype, np.float32)),
    )
    return parts.sum(axis=-3, split_every=2)


def _small_chunks(chunks: Sequence[tuple[int, ...]], n_bins: int) -> list[tuple[int, ...]]:
    """Split chunks of places until a year of each is small. Joining any would tie places to each other."""
    result = list(chunks)
    for axis, sizes in enumerate(chunks):
        pieces = math.ceil(math.prod(map(max, result)) * n_bins / BLOCK_VALUES)
        result[axis] = tuple(len(part) for n in sizes for part in np.array_split(range(n), min(pieces, n)))
    return result


def _smooth(totals: np.ndarray, shape: tuple[int, int], window: int, dtype: np.dtype) -> np.ndarray:
    """Divide running sums by running counts round the year, and bridge the seasons that remain empty."""
    if np.isinf(totals).any():
        raise ValueError("The data holds infinities. Replace them with NaN, which means not observed.")
    year = np.moveaxis(totals, -1, 0).astype(float)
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
