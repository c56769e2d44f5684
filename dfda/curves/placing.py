"""Decide where each stamp goes when series are cut: in which period, and in which slot of it."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np

from dfda.curves.calendars import DAY, NO_TIME
from dfda.curves.gathering import EMPTY, index_table, ranks
from dfda.curves.periods import Periods

POINT = "point"  # the dimension along which curves with their own positions are padded
SPARSEST_LATTICE = 4  # the median distance between stamps, in steps, beyond which a common step is an accident


@dataclass(frozen=True)
class Placement:
    """Where stamps go.

    Attributes
    ----------
    numbers : (periods,)
        Consecutive period numbers.
    table : (series, periods, slots)
        The index of the stamp in each place, or EMPTY.
    offsets : (series or 1, periods or 1, slots)
        The position of each place.
    """

    periods: Periods
    numbers: np.ndarray
    table: np.ndarray
    offsets: np.ndarray


def is_shared(codes: np.ndarray, n_curves: int, n_positions: int) -> bool:
    """Whether curves observed at the numbered positions share a grid: it is half full, and no position is rare."""
    common = np.bincount(codes).min() >= max(min(2, n_curves), n_curves / 10)
    return bool(common and 2 * codes.size >= n_curves * n_positions)


def place(ticks: np.ndarray, periods: Periods, dim: Hashable, *, keep_partial: bool, one_record: bool) -> Placement:
    """Place `ticks`, shaped (series, stamps). With `one_record`, the series are shifted copies of each other."""
    order = np.argsort(ticks, axis=1, kind="stable")
    ticks = np.take_along_axis(ticks, order, axis=1)
    known = ticks != NO_TIME
    n_series, series, sources, ticks = len(ticks), np.nonzero(known)[0], order[known], ticks[known]
    periods = _at_resolution(periods, ticks, series, dim)
    numbers, offsets = periods.locate(ticks)
    dated = offsets != NO_TIME
    series, sources, numbers, offsets = series[dated], sources[dated], numbers[dated], offsets[dated]

    gaps = np.diff(numbers * periods.length + offsets)[np.diff(series) == 0]
    curves = series * (np.ptp(numbers) + 1) + numbers - numbers.min()
    slots, grid = _slots(periods, series, curves, offsets, gaps, n_series)
    kept = np.ones(slots.size, bool)
    if not keep_partial:
        if grid is None:  # irregular: a record covers a period if its edge is no further away than reports often are
            reach = max(2 * np.median(gaps), np.quantile(gaps, 0.95))
            late, early = offsets - periods.begin > reach, periods.begin + periods.length - offsets > reach
        else:  # slots that stay empty through a long record, such as night hours, are not expected at its ends
            lowest, highest = (slots.min(), slots.max()) if np.ptp(numbers) > 1 else (0, grid.shape[1] - 1)
            late, early = slots > lowest, slots < highest
        kept = _in_whole_periods(series, numbers, late, early, one_record)
    if not kept.any():
        raise ValueError(f"{dim!r} covers no whole {periods.into}. Pass partial='keep' to pad what there is.")

    span = np.arange(numbers[kept].min(), numbers[kept].max() + 1)
    places = series[kept], numbers[kept] - span[0], slots[kept]
    shape = n_series, span.size, slots[kept].max() + 1 if grid is None else grid.shape[1]
    table = index_table(places, sources[kept], shape)
    if grid is not None:
        return Placement(periods, span, table, grid[:, None])
    return Placement(periods, span, table, np.where(table == EMPTY, NO_TIME, index_table(places, offsets[kept], shape)))


def _at_resolution(periods: Periods, ticks: np.ndarray, series: np.ndarray, dim: Hashable) -> Periods:
    """Check the sorted stamps, and adapt years to monthly or daily ones."""
    neighbours = np.diff(series) == 0
    gaps = np.diff(ticks)[neighbours]
    if not gaps.size:
        raise ValueError(f"{dim!r} needs at least two stamps to be cut into curves.")
    if not gaps.all():
        repeated = periods.calendar.stamps(ticks[1:][neighbours][gaps == 0][:1])[0]
        raise ValueError(
            f"{dim!r} has duplicate stamps ({np.sum(gaps == 0)}, first at {repeated}). "
            f"Choose among them first, for example with drop_duplicates({dim!r})."
        )
    if gaps.min() >= (360 * DAY if periods.into == "year" else periods.length):
        raise ValueError(f"{dim!r} has at most one stamp a {periods.into}, which makes no curve. Use a longer period.")
    if periods.into != "year":
        return periods
    if monthly := periods.calendar.month_anchor(ticks):
        return replace(periods, anchor=monthly[0], phase=monthly[1])
    return periods if np.ptp(ticks % DAY) else replace(periods, phase=int(ticks[0] % DAY))


def _slots(
    periods: Periods, series: np.ndarray, curves: np.ndarray, offsets: np.ndarray, gaps: np.ndarray, n_series: int
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return each stamp's slot, and the slots' offsets, (series or 1, slots), unless each curve has its own."""
    step = np.gcd.reduce(gaps)
    if step == gaps.min() and periods.length % step == 0 and np.median(gaps) <= SPARSEST_LATTICE * step:
        slots, phases = np.divmod(offsets - periods.begin, step)
        phase = np.full(n_series if np.ptp(phases) else 1, phases[0])
        phase[series % phase.size] = phases
        return slots, periods.begin + phase[:, None] + np.arange(0, periods.length, step)
    grid, slots = np.unique(offsets, return_inverse=True)
    if is_shared(slots, int(np.count_nonzero(np.diff(curves))) + 1, grid.size):
        return slots, grid[None]
    return ranks(curves), None


def _in_whole_periods(
    series: np.ndarray, numbers: np.ndarray, late: np.ndarray, early: np.ndarray, one_record: bool
) -> np.ndarray:
    """Mask the stamps of a first period that their series enters late, and of a last one that it leaves early."""
    firsts = np.flatnonzero(np.diff(series, prepend=-1))
    lasts = np.append(firsts[1:], series.size) - 1
    lowest, highest = numbers[firsts] + late[firsts], numbers[lasts] - early[lasts]
    if one_record:
        return (numbers >= lowest.max()) & (numbers <= highest.min())
    counts = lasts - firsts + 1
    return (numbers >= np.repeat(lowest, counts)) & (numbers <= np.repeat(highest, counts))
