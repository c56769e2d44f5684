"""The date and time that each value describes, for plain series and cut curves alike."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr

from dfda.curves.calendars import NO_TIME, Calendar, holds_dates, read_times
from dfda.curves.joining import Cut
from dfda.curves.lagging import LEAD_ATTRIBUTE, valid_labels


@dataclass(frozen=True)
class Moments:
    """The ticks of each sample (`starts`) and of each point of each curve (`ticks`), on the curves' own clock."""

    calendar: Calendar
    starts: xr.Variable
    ticks: xr.Variable
    time_dims: tuple[Hashable, ...]
    utc_offsets: list[float]

    @classmethod
    def of(cls, dataset: xr.Dataset, dim: Hashable | None) -> Moments:
        """Read them from the coordinate `dim`, or from the one that was cut, or from the only one with dates."""
        cut = Cut.of(dataset)
        if cut is not None and dim in (None, cut.label, cut.time):
            starts, positions = cut.starts, cut.positions.variable.compute()
            ticks = xr.apply_ufunc(cut.periods.ticks_at, starts, positions)
            calendar, offsets = cut.calendar, np.unique(cut.utc_offset.values).tolist()
            time_dims = (*starts.dims, *positions.dims[-1:])
        else:
            dim = _only_dates(dataset) if dim is None else dim
            if dim not in dataset.coords:
                raise ValueError(f"There is no coordinate {dim!r}; the coordinates are {list(dataset.coords)}.")
            labels = valid_labels(dataset, dim)
            calendar, values = read_times(labels, dim)
            starts = ticks = xr.Variable(labels.dims, values)
            time_dims, offsets = labels.dims[-1:], [0.0]
        if calendar.is_duration or (ticks == NO_TIME).all():
            raise ValueError("A climatology needs dates. Name their coordinate with dim=.")
        return cls(calendar, starts, ticks, time_dims, offsets)

    def ticks_for(self, dims: Sequence[Hashable]) -> xr.Variable:
        """Return the ticks of a variable: each point's for a curve, and each sample's for a scalar."""
        return self.ticks if set(self.ticks.dims) <= set(dims) else self.starts


def _only_dates(dataset: xr.Dataset) -> Hashable:
    dated = [name for name, each in dataset.coords.items() if LEAD_ATTRIBUTE not in each.attrs and holds_dates(each)]
    candidates = [name for name in dated if name in dataset.indexes] or dated
    if len(candidates) != 1:
        raise ValueError(f"Expected one coordinate of dates; found {candidates}. Name it with dim=.")
    return candidates[0]
