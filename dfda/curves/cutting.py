"""Cut time series into daily, weekly or yearly curves."""

from __future__ import annotations

import json
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np
import xarray as xr

from dfda.curves.calendars import HOUR, NO_TIME, read_times
from dfda.curves.gathering import gather
from dfda.curves.periods import PERIOD_ATTRIBUTE, Periods
from dfda.curves.placing import POINT, Placement, place

Data = TypeVar("Data", xr.DataArray, xr.Dataset)

CUT_ATTRIBUTE = "dfda_cut"  # on the positions: what it takes to turn them back into stamps
OFFSET_COORDINATE = "applied_utc_offset"
UNNAMED = "unnamed_values"  # stands for the name of a DataArray inside a Dataset
LONG_NAMES = {"hour": "hours since midnight", "day_of_year": "day of the year", "month": "month of the year"}


def cut(
    data: Data, dim: str, into: str, *, start: str | None = None, utc_offset: Any = None, partial: str = "drop"
) -> Data:
    """Cut series into one curve per day, week or year. Nothing is computed.

    Parameters
    ----------
    data
        Series with any chunking. Stamps may be unsorted, and missing ones become gaps.
    dim
        The coordinate of dates, of any calendar, or of durations.
    into : {"day", "week", "year"}
        The new sample dimension, labelled by each period's start. Curves run along ``hour``, or for years along
        ``day_of_year`` (without 29 February) or ``month``.
    start
        Where a period begins: ``"06:00"``, ``"SUN"`` or ``"OCT"``. Positions count on past the usual end, so days
        from ``"06:00"`` have the hours 6 to 29.
    utc_offset
        Hours to add to the stamps: a number, an array along other dimensions, or the name of such a coordinate.
    partial : {"drop", "keep"}
        What to do with a first or last period that the record covers only in part. ``"keep"`` pads it with NaN.

    Returns
    -------
    DataArray or Dataset
        If the curves share no grid, they are padded along ``point`` and their positions are a coordinate.

    Examples
    --------
    >>> days = cut(weather, "time", into="day", utc_offset="utc_offset")  # doctest: +SKIP
    """
    if partial not in ("drop", "keep", "pad"):
        raise ValueError(f"partial must be 'drop' or 'keep'; got {partial!r}.")
    return on_dataset(data, lambda dataset: _cut(dataset, dim, into, start, utc_offset, partial != "drop"))


def on_dataset(data: Data, change: Callable[[xr.Dataset], xr.Dataset]) -> Data:
    """Apply a function of Datasets to a Dataset or a DataArray."""
    if isinstance(data, xr.Dataset):
        return change(data)
    if not isinstance(data, xr.DataArray):
        raise TypeError(f"Expected a DataArray or a Dataset; got {type(data).__name__}. Tables go through from_table.")
    return change(data.to_dataset(name=UNNAMED))[UNNAMED].rename(data.name)


def rebuilt(like: xr.Dataset, variables: dict[Hashable, xr.Variable], coords: dict[Any, Any]) -> xr.Dataset:
    """Return `variables` as a Dataset, each in the role that it has in `like`, with further coordinates."""
    kept = {name: variable for name, variable in variables.items() if name in like.coords}
    values = {name: variable for name, variable in variables.items() if name in like.data_vars}
    return xr.Dataset(values, {**kept, **coords}, like.attrs)


def bounds_of(dataset: xr.Dataset, dim: Hashable) -> set[Hashable]:
    """Return the names of the cell bounds of the coordinates along `dim`."""
    along = [coordinate for coordinate in dataset.coords.values() if dim in coordinate.dims]
    named = {coordinate.attrs.get("bounds", coordinate.encoding.get("bounds")) for coordinate in along}
    return (named | {f"{dim}_bnds", f"{dim}_bounds"}) & set(dataset.variables)


def _cut(dataset: xr.Dataset, time: str, into: str, start: Any, utc_offset: Any, keep_partial: bool) -> xr.Dataset:
    if time not in dataset.variables or not dataset[time].ndim:
        raise ValueError(f"There is no coordinate {time!r} to cut along; the coordinates are {list(dataset.coords)}.")
    stamps, hours = dataset.variables[time], _read_offset(dataset, utc_offset, dataset[time].dims[-1])
    dim = stamps.dims[-1]
    calendar, ticks = read_times(stamps, time)
    ticks, series = _local_series(xr.Variable(stamps.dims, ticks), hours)
    periods = Periods.parse(calendar, into, start)
    placement = place(ticks, periods, time, keep_partial=keep_partial, one_record=stamps.ndim == 1)

    coords = _new_coordinates(placement, series, time, hours)
    along = coords[placement.periods.position_name].dims[-1]
    # Per-stamp coordinates with the new names, such as time.dt.hour, are superseded.
    superseded = {name for name in coords if name in dataset.coords and dim in dataset[name].dims}
    dataset = dataset.drop_vars({time, *superseded, *bounds_of(dataset, dim)})
    if taken := {*coords, along} & ({*dataset.variables, *dataset.dims} - {dim}):
        raise ValueError(f"cut needs the names {sorted(map(str, taken))}, which the data already uses. Rename them.")

    variables = {}
    for name, variable in dataset.variables.items():
        if dim not in variable.dims:
            variables[name] = variable
        # A coordinate shared by all stations would grow to the size of the data.
        elif name in dataset.data_vars or set(series.dims) <= set(variable.dims):
            curves = gather(variable, dim, placement.table, series, (into, along))
            before = variable.dims[: variable.dims.index(dim)]
            variables[name] = curves.transpose(*before, into, *([] if along == POINT else [along]), ...)
    return rebuilt(dataset, variables, coords)


def _read_offset(dataset: xr.Dataset, utc_offset: Any, dim: Hashable) -> xr.Variable:
    if isinstance(utc_offset, str):
        if utc_offset not in dataset.variables:
            raise ValueError(f"utc_offset must be hours, or the name of a coordinate in hours; got {utc_offset!r}.")
        utc_offset = dataset[utc_offset]
    if not isinstance(utc_offset, xr.DataArray):
        values = np.asarray(0 if utc_offset is None else utc_offset)
        fitting = [name for name, size in dataset.sizes.items() if name != dim and (size,) == values.shape]
        if values.ndim and len(fitting) != 1:
            raise ValueError("utc_offset does not fit exactly one dimension. Give it as a DataArray.")
        utc_offset = xr.DataArray(values, dims=fitting)
    if dim in utc_offset.dims or any(name not in dataset.dims for name in utc_offset.dims):
        raise ValueError(f"utc_offset may vary along the data's dimensions other than {dim!r}; got {utc_offset.dims}.")
    hours = utc_offset.reindex_like(dataset).variable.compute()
    hours = hours / np.timedelta64(1, "h") if hours.dtype.kind == "m" else hours
    if hours.dtype.kind not in "iuf" or not (abs(hours) <= 24).all():
        raise ValueError("utc_offset must be hours between -24 and 24, with a value for every label of the data.")
    return xr.Variable(hours.dims, hours.values.astype(float), {"long_name": "hours added to the stamps"})


def _local_series(ticks: xr.Variable, hours: xr.Variable) -> tuple[np.ndarray, xr.Variable]:
    """Return the distinct series of local ticks, (series, stamps), and which one applies along other dimensions."""
    shift = (hours * 3600).round().astype(np.int64) * (HOUR // 3600)
    if ticks.ndim == 1:
        shifts, series = np.unique(shift.values, return_inverse=True)
        local = np.where(ticks.values == NO_TIME, NO_TIME, ticks.values + shifts[:, None])
        return local, xr.Variable(shift.dims, series.reshape(shift.shape))
    own = (ticks + shift * (ticks != NO_TIME)).transpose(..., ticks.dims[-1])
    rows = own.values.reshape(-1, own.shape[-1])
    return rows, xr.Variable(own.dims[:-1], np.arange(len(rows)).reshape(own.shape[:-1]))


def _new_coordinates(placement: Placement, series: xr.Variable, time: str, hours: xr.Variable) -> dict[str, Any]:
    periods = placement.periods
    into, name = periods.into, periods.position_name
    positions = xr.Variable(("series", into, POINT), periods.positions(placement.offsets))
    shared_by_series, shared_by_periods = (size == 1 for size in positions.shape[:2])
    positions = positions[0] if shared_by_series else positions.isel(series=series)
    if shared_by_periods and (placement.offsets != NO_TIME).all():
        positions = positions.isel({into: 0})
    if positions.ndim == 1:
        positions = xr.Variable(name, positions.values if (positions % 1).any() else positions.values.astype(int))
    recipe = {key: getattr(periods, key) for key in ("into", "first", "clock", "anchor", "phase")}
    note = {"time": time, "periods": recipe, "utc_offset": None if hours.ndim else float(hours.values)}
    # No `units`: xarray would decode hours and days into timedeltas when a store is opened.
    positions.attrs = {"long_name": LONG_NAMES[name], CUT_ATTRIBUTE: json.dumps(note)}
    labels = periods.calendar.stamps(periods.starts(placement.numbers))
    coords = {into: xr.Variable(into, labels, {"long_name": f"start of the {into}", PERIOD_ATTRIBUTE: into})}
    return {**coords, name: positions, **({OFFSET_COORDINATE: hours} if hours.ndim else {})}
