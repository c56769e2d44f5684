"""Pair each sample with the one a number of calendar steps later, and stamp that offset on predictions."""

from __future__ import annotations

import datetime
import json
from collections.abc import Hashable
from numbers import Integral
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from dfda.curves.calendars import DAY, NO_TIME, Calendar, read_times
from dfda.curves.gathering import as_slice
from dfda.curves.periods import PERIOD_ATTRIBUTE

Inputs = TypeVar("Inputs", xr.DataArray, xr.Dataset)
Targets = TypeVar("Targets", xr.DataArray, xr.Dataset)
Duration = str | datetime.timedelta | np.timedelta64
Lead = dict[str, Any]

LEAD_ATTRIBUTE = "dfda_lead"
PERIOD_STEPS = {
    "day": ("microseconds", DAY),
    "week": ("microseconds", 7 * DAY),
    "month": ("months", 1),
    "year": ("months", 12),
}
RAREST_STEP = 0.1  # a step that separates fewer of the neighbouring stamps is an accident of irregular data


def lag(X: Inputs, y: Targets, dim: str, steps: int | Duration = 1) -> tuple[Inputs, Targets]:
    """Pair X at each label of `dim` with y `steps` calendar steps later.

    Labels without a partner are left out, so no pair spans a hole. Nothing is computed.

    Parameters
    ----------
    X, y
        Inputs and targets. They may cover different stretches of `dim`.
    dim
        A dimension labelled by dates, durations or whole numbers.
    steps
        A number of steps, which may be zero or negative, or a duration such as ``"36h"``. A step is the period
        that `cut` made, 1 for whole numbers, and otherwise the spacing of the stamps.

    Returns
    -------
    X, y
        Both with X's labels, in increasing order. y's own labels become its ``valid_<dim>`` coordinate.

    Examples
    --------
    >>> today, tomorrow = lag(days, days.temperature, "day")  # doctest: +SKIP
    """
    (calendar, x_keys), (y_calendar, y_keys) = _read_labels(X, dim, "X"), _read_labels(y, dim, "y")
    if _kind(calendar) != _kind(y_calendar):
        raise ValueError(f"X and y label {dim!r} differently: {_kind(calendar)} and {_kind(y_calendar)}.")
    if f"valid_{dim}" in y.coords and LEAD_ATTRIBUTE in y[f"valid_{dim}"].attrs:
        raise ValueError(f"y is already lagged along {dim!r}. Lag the original once, by the total number of steps.")
    lead = {"dim": dim, **_offset(steps, X[dim], calendar, x_keys, y_keys)}
    if calendar is not None and lead["unit"] == "months":
        x_keys, y_keys = calendar.months(x_keys), calendar.months(y_keys)
    _, x_rows, y_rows = np.intersect1d(x_keys + lead["amount"], y_keys, return_indices=True)
    if not x_rows.size:
        shown = f"{lead['amount']} {lead['unit']}"
        shown = str(pd.Timedelta(lead["amount"], "us")) if lead["unit"] == "microseconds" else shown
        raise ValueError(f"There are no pairs: no {dim!r} of y lies {shown} after one of X (steps={steps!r}).")
    X, y = X.isel({dim: as_slice(x_rows)}), y.isel({dim: as_slice(y_rows)})
    valid = xr.Variable(dim, y[dim].values, _valid_attributes(lead))
    return X, y.assign_coords({dim: X[dim].variable, f"valid_{dim}": valid})


def lead_of(y: Any) -> Lead | None:
    """Return the offset that `lag` put on y, as a JSON-able dict, or None if y was not lagged."""
    for coordinate in getattr(y, "coords", {}).values():
        if LEAD_ATTRIBUTE in coordinate.attrs:
            return json.loads(coordinate.attrs[LEAD_ATTRIBUTE])
    return None


def stamp(prediction: Targets, lead: Lead | None) -> Targets:
    """Add ``valid_<dim>`` to a prediction, from its own ``<dim>`` coordinate if it has one."""
    if lead is None or lead["dim"] not in prediction.coords:
        return prediction
    labels = prediction[lead["dim"]]
    if lead["unit"] == "units" or not labels.size:
        valid = labels.values + lead["amount"] if labels.size else labels.values
    else:
        calendar, ticks = read_times(labels, lead["dim"])
        known = ticks != NO_TIME
        later = _advance(np.where(known, ticks, 0), calendar, lead)
        valid = calendar.stamps(np.where(known, later, NO_TIME))
    return prediction.assign_coords({f"valid_{lead['dim']}": (labels.dims, valid, _valid_attributes(lead))})


def valid_labels(data: xr.DataArray | xr.Dataset, dim: Hashable) -> xr.DataArray:
    """Return the times that the values of `data` describe: ``valid_<dim>`` if it was lagged, or else `dim`."""
    valid = data.coords.get(f"valid_{dim}")
    return valid if valid is not None and LEAD_ATTRIBUTE in valid.attrs else data.coords[dim]


def _valid_attributes(lead: Lead) -> dict[str, str]:
    return {"long_name": f"{lead['dim']} that the values describe", LEAD_ATTRIBUTE: json.dumps(lead)}


def _advance(ticks: np.ndarray, calendar: Calendar, lead: Lead) -> np.ndarray:
    if lead["unit"] == "microseconds":
        return ticks + lead["amount"]
    months = calendar.months(ticks)
    later = months + lead["amount"]
    moved = ticks + calendar.month_points(later, lead["anchor"]) - calendar.month_points(months, lead["anchor"])
    # The 31st has no twin in a shorter month.
    last_day = calendar.month_starts(later + 1) - DAY + moved % DAY
    return np.clip(moved, calendar.month_starts(later), last_day)


def _kind(calendar: Calendar | None) -> str:
    if calendar is None:
        return "numbers"
    name = calendar.name.replace("proleptic_gregorian", "standard")  # their ticks are the same instants
    return "durations" if calendar.is_duration else f"{name} dates"


def _read_labels(data: xr.DataArray | xr.Dataset, dim: str, role: str) -> tuple[Calendar | None, np.ndarray]:
    """Return the labels as integers, with their calendar unless they are plain numbers."""
    if not isinstance(data, xr.DataArray | xr.Dataset):
        raise TypeError(f"{role} must be a DataArray or a Dataset; got {type(data).__name__}.")
    if dim not in data.dims:
        raise ValueError(f"{role} has no dimension {dim!r}; it has {list(data.dims)}.")
    if dim not in data.coords or not data.sizes[dim]:
        raise ValueError(f"{role} has no labels along {dim!r}, and lag counts calendar steps, never rows.")
    labels = data[dim]
    if labels.isnull().any():
        raise ValueError(f"{role} has missing labels along {dim!r}. Drop those samples first.")
    if not data.get_index(dim).is_unique:
        raise ValueError(f"{role} has duplicate labels along {dim!r}. Remove them with drop_duplicates({dim!r}).")
    if labels.dtype.kind not in "iuf":
        return read_times(labels, dim)
    if (labels % 1).any():
        raise ValueError(f"{role}'s {dim!r} must hold dates, durations or whole numbers; got fractions.")
    return None, labels.values.astype(np.int64)


def _offset(steps: Any, labels: xr.DataArray, calendar: Calendar | None, x: np.ndarray, y: np.ndarray) -> Lead:
    if calendar is not None and isinstance(steps, Duration) and not str(steps).lstrip("-").isdigit():
        return {"unit": "microseconds", "amount": int(pd.Timedelta(steps) // pd.Timedelta(1, "us"))}
    if not isinstance(steps, Integral) or isinstance(steps, np.timedelta64):
        raise ValueError(f"steps must be a whole number or, along times, a duration such as '6h'; got {steps!r}.")
    if calendar is None:
        return {"unit": "units", "amount": int(steps)}
    anchors = [calendar.month_anchor(ticks) for ticks in (x, y) if ticks.size > 1]
    # The name stands in for the attribute, which some xarray operations drop.
    period = labels.attrs.get(PERIOD_ATTRIBUTE, labels.name)
    if period in PERIOD_STEPS:
        unit, size = PERIOD_STEPS[period]
    elif anchors and all(anchors):
        unit, size = "months", _spacing(calendar.months(x), calendar.months(y), labels.name)
    else:
        unit, size = "microseconds", _spacing(x, y, labels.name)
    anchor = {"anchor": anchors[0][0] if anchors and anchors[0] else 0.0} if unit == "months" else {}
    return {"unit": unit, "amount": size * int(steps), **anchor}


def _spacing(x: np.ndarray, y: np.ndarray, dim: Hashable) -> int:
    gaps = np.concatenate([np.diff(np.sort(x)), np.diff(np.sort(y))])
    step = int(np.gcd.reduce(gaps))
    if not gaps.size or np.mean(gaps == step) < RAREST_STEP:
        raise ValueError(f"The stamps along {dim!r} show no regular step. Give a duration, such as steps='1D'.")
    return step
