"""Join the curves that `cut` made into time series again."""

from __future__ import annotations

import json
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import xarray as xr

from dfda.curves.calendars import NO_TIME, SECOND, Calendar, read_times
from dfda.curves.cutting import CUT_ATTRIBUTE, OFFSET_COORDINATE, Data, on_dataset, rebuilt
from dfda.curves.gathering import gather, index_table, merge_dims
from dfda.curves.lagging import valid_labels
from dfda.curves.periods import PERIOD_ATTRIBUTE, Periods
from dfda.curves.placing import POINT


@dataclass(frozen=True)
class Cut:
    """What `cut` did, read back from its result's coordinates. For lagged data, `starts` are the valid ones."""

    time: str
    label: Hashable
    periods: Periods
    starts: xr.Variable
    positions: xr.DataArray
    utc_offset: xr.Variable

    @classmethod
    def of(cls, dataset: xr.Dataset) -> Cut | None:
        """Return None for data that was not cut, or has lost the coordinates that say how."""
        for positions in dataset.coords.values():
            if CUT_ATTRIBUTE not in positions.attrs:
                continue
            note = json.loads(positions.attrs[CUT_ATTRIBUTE])
            into = note["periods"]["into"]
            names = [name for name, each in dataset.coords.items() if each.attrs.get(PERIOD_ATTRIBUTE, name) == into]
            if not names or (note["utc_offset"] is None and OFFSET_COORDINATE not in dataset.coords):
                continue
            labels = valid_labels(dataset, names[0])
            calendar, ticks = read_times(labels, names[0])
            hours = dataset.variables.get(OFFSET_COORDINATE, xr.Variable((), note["utc_offset"]))
            periods = Periods(calendar, **note["periods"])
            return cls(note["time"], names[0], periods, xr.Variable(labels.dims, ticks), positions, hours)
        return None

    @property
    def calendar(self) -> Calendar:
        return self.periods.calendar


def uncut(data: Data) -> Data:
    """Join curves into series along the original time coordinate. Nothing is computed.

    It undoes `start` and `utc_offset`. Lagged targets and predictions land at their valid times. What `cut`
    dropped stays out, and variables with one value a curve keep the period's dimension.

    Parameters
    ----------
    data
        The result of `cut`, a selection of it, or a prediction of such curves.
    """
    return on_dataset(data, _uncut)


def _uncut(dataset: xr.Dataset) -> xr.Dataset:
    cut = Cut.of(dataset)
    if cut is None:
        raise ValueError("uncut needs the period and position coordinates that cut made, with their attributes.")
    if not cut.starts.ndim:
        return _uncut(_as_dimension(dataset, cut.label))
    if not cut.positions.ndim:
        return _uncut(_as_dimension(dataset, cut.positions.name))
    period = cut.starts.dims[-1]
    point = POINT if POINT in cut.positions.dims else cut.positions.dims[-1]
    ticks, series = _distinct_series(cut, period, point)
    known = ticks != NO_TIME
    times, columns = np.unique(ticks[known], return_inverse=True)
    layers, sources = np.nonzero(known)
    table = index_table((layers, columns, 0), sources, (len(ticks), times.size, 1))
    if np.count_nonzero(table >= 0) < sources.size:
        raise ValueError(f"Several curves along {period!r} cover the same time. Unstack or select them first.")

    per_curve = any(period in each.dims and point not in each.dims for each in dataset.data_vars.values())
    variables = {}
    for name, variable in dataset.drop_vars([cut.positions.name, OFFSET_COORDINATE], errors="ignore").variables.items():
        if period in variable.dims and point in variable.dims:
            flat = merge_dims(variable, (period, point), cut.time)
            joined = gather(flat, cut.time, table, series, (cut.time, point)).isel({point: 0})
            before = [dim for dim in variable.dims[: variable.dims.index(period)] if dim != point]
            variables[name] = joined.transpose(*before, cut.time, ...)
        elif name in dataset.data_vars or (point not in variable.dims and (per_curve or period not in variable.dims)):
            variables[name] = variable
    return rebuilt(dataset, variables, {cut.time: cut.calendar.stamps(times)})


def _as_dimension(dataset: xr.Dataset, name: Hashable) -> xr.Dataset:
    """Make a scalar coordinate, and the valid time that goes with it, a dimension of length 1."""
    valid = valid_labels(dataset, name)
    return dataset.expand_dims(name).assign_coords({valid.name: valid.variable.set_dims([name])})


def _distinct_series(cut: Cut, period: Hashable, point: Hashable) -> tuple[np.ndarray, xr.Variable]:
    """Return the distinct series of ticks, (series, periods × points), and which one applies along other dimensions."""
    positions = cut.positions.variable.compute()
    sizes = {
        dim: size for dim, size in {**positions.sizes, **cut.utc_offset.sizes}.items() if dim not in (period, point)
    }
    rows = positions.set_dims({**sizes, period: positions.sizes.get(period, 1), point: positions.sizes[point]}).values
    rows = rows.reshape(-1, *rows.shape[-2:])
    hours = cut.utc_offset.set_dims(sizes).values.ravel()
    keys = np.column_stack([hours, np.nan_to_num(rows.reshape(len(rows), -1), nan=-1)])
    _, distinct, series = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    local = cut.periods.ticks_at(cut.starts.values[:, None], rows[distinct]).reshape(distinct.size, -1)
    shifts = np.rint(hours[distinct, None] * 3600).astype(np.int64) * SECOND
    ticks = np.where(local == NO_TIME, NO_TIME, local - shifts)
    return ticks, xr.Variable(tuple(sizes), series.reshape(tuple(sizes.values())))
