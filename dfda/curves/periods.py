"""Days, weeks and years: which one holds a stamp, and where in it the stamp lies.

An *offset* is a position as an integer: ticks since the midnight or the 1 January at or before the period's start,
or, for monthly data, months since that January. So offsets always increase, wherever the period starts.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from dfda.curves.calendars import DAY, HOUR, NO_TIME, Calendar

PERIOD_ATTRIBUTE = "dfda_period"
WEEKDAYS = ("MONDAY", "TUESDAY", "WEDNESDAY", "THURSDAY", "FRIDAY", "SATURDAY", "SUNDAY")
MONTHS = (
    *("JANUARY", "FEBRUARY", "MARCH", "APRIL", "MAY", "JUNE"),
    *("JULY", "AUGUST", "SEPTEMBER", "OCTOBER", "NOVEMBER", "DECEMBER"),
)
STARTS = {"day": "a time such as '06:00'", "week": "a weekday such as 'SUN', or 'SUN 06:00'", "year": "a month, 'OCT'"}


@dataclass(frozen=True)
class Periods:
    """One way to divide a calendar.

    Attributes
    ----------
    into
        ``"day"``, ``"week"`` or ``"year"``.
    first, clock
        The weekday or month (from 0), and the time of day in ticks, at which a period starts.
    anchor, phase
        For monthly stamps, their place in the month, as `Calendar.month_anchor` gives it. For daily stamps in
        years, no anchor, and their time of day.
    """

    calendar: Calendar
    into: str
    first: int = 0
    clock: int = 0
    anchor: float | None = None
    phase: int = 0

    @classmethod
    def parse(cls, calendar: Calendar, into: str, start: Any) -> Periods:
        """Read `cut`'s arguments."""
        if into not in STARTS:
            raise ValueError(f"into must be 'day', 'week' or 'year'; got {into!r}.")
        if into == "year" and calendar.is_duration:
            raise ValueError("Durations have no years: cut them into 'day' or 'week'.")
        text = "" if start is None else str(start).strip().upper()
        found = re.fullmatch(r"([A-Z]{3,})? ?(?:([01]?\d|2[0-3]):([0-5]\d)(?::00)?)?", text)
        name, hours, minutes = found.groups() if found else (None, None, None)
        names = {"day": (), "week": WEEKDAYS, "year": MONTHS}[into]
        matches = [number for number, full in enumerate(names) if full.startswith(name or "")]
        if not found or (name and not matches) or (hours and into == "year"):
            raise ValueError(f"For into={into!r}, start must be {STARTS[into]}; got {start!r}.")
        return cls(calendar, into, matches[0] if name else 0, int(hours or 0) * HOUR + int(minutes or 0) * HOUR // 60)

    @property
    def position_name(self) -> str:
        if self.into != "year":
            return "hour"
        return "day_of_year" if self.anchor is None else "month"

    @property
    def begin(self) -> int:
        """The offset at which a period begins."""
        if self.into != "year":
            return self.clock
        return int(self.calendar.common_year[self.first]) if self.anchor is None else self.first

    @property
    def length(self) -> int:
        """The length of a period, as an offset."""
        if self.into != "year":
            return DAY if self.into == "day" else 7 * DAY
        return int(self.calendar.common_year[12]) if self.anchor is None else 12

    def locate(self, ticks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each tick's period number and offset. A leap day has the offset NO_TIME."""
        if self.into != "year":
            numbers, elapsed = np.divmod(ticks - self._origin, self.length)
            return numbers, elapsed + self.clock
        months = self.calendar.months(ticks)
        years = (months - self.first) // 12
        if self.anchor is not None:
            return years, months - 12 * years
        common, in_month = self.calendar.common_year, ticks - self.calendar.month_starts(months)
        offsets = common[months % 12] + (months // 12 - years) * common[12] + in_month - self.phase
        return years, np.where(in_month < np.diff(common)[months % 12], offsets, NO_TIME)

    def starts(self, numbers: np.ndarray) -> np.ndarray:
        """Return the tick at which each numbered period starts."""
        if self.into == "year":
            return self.calendar.month_starts(12 * numbers + self.first)
        return self._origin + numbers * self.length

    def positions(self, offsets: np.ndarray) -> np.ndarray:
        """Return offsets as hours, days of the year or months; NaN for NO_TIME."""
        unit, lowest = self._scale
        return np.where(offsets == NO_TIME, np.nan, offsets / unit + lowest)

    def ticks_at(self, starts: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Return the tick of each position in the period that begins at `starts`; NO_TIME for NaN."""
        unit, lowest = self._scale
        offsets = np.rint(np.nan_to_num(np.asarray(positions, float) - lowest) * unit).astype(np.int64)
        if self.into != "year":
            ticks = starts - self.clock + offsets
        elif self.anchor is not None:
            months = self.calendar.months(starts) - self.first + offsets
            ticks = self.calendar.month_points(months, self.anchor) + self.phase
        else:
            common = self.calendar.common_year
            years, in_year = np.divmod(offsets, common[12])
            month = np.searchsorted(common, in_year, side="right") - 1
            months = self.calendar.months(starts) - self.first + 12 * years + month
            ticks = self.calendar.month_starts(months) + in_year - common[month] + self.phase
        return np.where(np.isnan(positions), NO_TIME, ticks)

    @property
    def _origin(self) -> int:
        days = (self.first - self.calendar.first_weekday) % 7 if self.into == "week" else 0
        return days * DAY + self.clock

    @property
    def _scale(self) -> tuple[int, int]:
        return {"hour": (HOUR, 0), "day_of_year": (DAY, 1), "month": (1, 1)}[self.position_name]
