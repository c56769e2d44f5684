"""Dates of any calendar as integers, so that all date arithmetic is array arithmetic.

A *tick* is a microsecond since 1970-01-01 in the dates' own calendar, and a *month number* is 12 × year + month − 1.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

import cftime
import numpy as np
import pandas as pd
import xarray as xr

SECOND = 1_000_000
HOUR = 3600 * SECOND
DAY = 24 * HOUR
NO_TIME = np.iinfo(np.int64).min  # what NaT becomes
EPOCH = "microseconds since 1970-01-01"
EPOCH_MONTH = 12 * 1970


@dataclass(frozen=True)
class Calendar:
    """Converts between ticks and one kind of stamp: NumPy dates, NumPy durations or a CF calendar's dates."""

    dtype: np.dtype
    name: str = "proleptic_gregorian"

    @property
    def is_duration(self) -> bool:
        return self.dtype.kind == "m"

    @property
    def first_weekday(self) -> int:
        """The weekday of tick 0, with Monday as 0."""
        return 0 if self.is_duration else cftime.datetime(1970, 1, 1, calendar=self.name).dayofwk

    @property
    def common_year(self) -> np.ndarray:
        """The ticks from 1 January to each month's start, and to the year's end, in a year that is not leap."""
        return self.month_starts(EPOCH_MONTH + np.arange(13))

    def stamps(self, ticks: np.ndarray) -> np.ndarray:
        """Return the dates or durations at `ticks`."""
        ticks = np.asarray(ticks)
        if self.dtype.kind == "O":
            return np.asarray(cftime.num2date(ticks, EPOCH, self.name), dtype=object)
        exact = ticks.astype(f"{self.dtype.kind}8[us]")
        usual = exact.astype(self.dtype)
        fits = np.array_equal(usual.astype(exact.dtype), exact, equal_nan=True)  # nanoseconds end in 2262
        return usual if fits else exact

    def month_starts(self, months: np.ndarray) -> np.ndarray:
        """Return the tick at which each numbered month starts."""
        months = np.asarray(months)
        if self.dtype.kind != "O":
            return (months - EPOCH_MONTH).astype("M8[M]").astype("M8[us]").astype(np.int64)
        span = range(months.min(), months.max() + 1)
        firsts = [cftime.datetime(month // 12, month % 12 + 1, 1, calendar=self.name) for month in span]
        return np.asarray(cftime.date2num(firsts, EPOCH, self.name), dtype=np.int64)[months - span.start]

    def months(self, ticks: np.ndarray) -> np.ndarray:
        """Return the number of the month that holds each tick."""
        if self.dtype.kind != "O":
            return np.asarray(ticks).astype("M8[us]").astype("M8[M]").astype(np.int64) + EPOCH_MONTH
        first, last = self.stamps(np.array([np.min(ticks), np.max(ticks)]))
        span = np.arange(12 * first.year, 12 * last.year + 12)
        return span[np.searchsorted(self.month_starts(span), ticks, side="right") - 1]

    def month_points(self, months: np.ndarray, anchor: float) -> np.ndarray:
        """Return the tick at the start (`anchor` 0), middle (0.5) or end (1) of each numbered month."""
        starts = self.month_starts(months)
        return starts + ((self.month_starts(months + 1) - starts) * anchor).astype(np.int64)

    def month_anchor(self, ticks: np.ndarray) -> tuple[float, int] | None:
        """Return the anchor that monthly stamps follow and their distance from it; None if they are not monthly."""
        ticks = np.unique(ticks)
        if self.is_duration or ticks.size < 2 or np.diff(ticks).min() < 27 * DAY:
            return None
        months = self.months(ticks)
        distances = {anchor: ticks - self.month_points(months, anchor) for anchor in (0.0, 0.5, 1.0)}
        anchor = min(distances, key=lambda anchor: np.ptp(distances[anchor]))
        if np.ptp(distances[anchor]) > 3 * DAY:
            return None
        return anchor, int(np.sort(distances[anchor])[ticks.size // 2])


def holds_dates(variable: xr.DataArray | xr.Variable) -> bool:
    """Whether `variable` holds dates, of any calendar."""
    if variable.dtype.kind == "O" and variable.size and variable.chunks is None:
        return isinstance(variable.values.flat[0], cftime.datetime)
    return variable.dtype.kind == "M"


def read_times(variable: xr.DataArray | xr.Variable, name: Hashable) -> tuple[Calendar, np.ndarray]:
    """Return the calendar and the ticks of a coordinate. Stamps with a time zone are read in UTC."""
    if isinstance(variable.dtype, pd.DatetimeTZDtype):
        values = (
            pd.to_datetime(np.ravel(variable.to_numpy()), utc=True).tz_convert(None).to_numpy().reshape(variable.shape)
        )
    else:
        values = np.asarray(variable.values)
    if values.dtype.kind in "mM":
        calendar, ticks = Calendar(values.dtype), values.astype(f"{values.dtype.kind}8[us]").astype(np.int64)
    elif values.size and isinstance(values.flat[0], cftime.datetime):
        calendar = Calendar(values.dtype, values.flat[0].calendar)
        ticks = np.asarray(cftime.date2num(values, EPOCH, calendar.name), dtype=np.int64)
    else:
        raise ValueError(
            f"{name!r} must hold dates or durations; got {values.dtype}. Decode it first, with xarray.decode_cf "
            "(and decode_timedelta=True for durations) or pandas.to_datetime."
        )
    # Times stored as floating-point days decode a hair off, as in 00:59:59.999997.
    rounded = np.where(ticks == NO_TIME, NO_TIME, (ticks + SECOND // 2) // SECOND * SECOND)
    return calendar, rounded if np.all(np.abs(rounded - ticks) < SECOND // 1000) else ticks
