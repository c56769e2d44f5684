"""Derivatives and averages of curves, in the real units of their axes."""

from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import xarray as xr

from dfda.bases import Fourier
from dfda.curves.calendars import holds_dates
from dfda.curves.grids import shared_grid
from dfda.curves.mapping import Curves, beside, map_variables, only_where, ratio, units_per
from dfda.numerics.calculus import differentiate, own_average

AXIS_UNITS = {"hour": "h", "day_of_year": "day", "month": "month"}  # what `cut` makes, without a units attribute
OF_THE_VALUES = ("standard_name", "valid_range", "valid_min", "valid_max", "actual_range")


def derivative(data: Any, domain: Any = None, order: int = 1, *, periodic: bool | float | None = None) -> Any:
    """Differentiate curves along one axis, by finite differences. Lazy if `data` is.

    Gaps stay gaps, and their neighbours use the nearest observed points. Smooth noisy curves first.

    Parameters
    ----------
    data
        A DataArray or Dataset, or a plain (samples, points) array, whose points are 1 apart.
    domain
        The dimension to differentiate along, or its positions. Dates and durations count hours.
    order
        1 for the slope, 2 for the curvature, and so on.
    periodic
        Whether the axis closes on itself one step after its last point; or its period.
        By default only a longitude that circles the globe does.
    """
    if isinstance(order, bool) or not isinstance(order, Integral) or order < 1:
        raise ValueError(f"order must be a whole number of at least 1; got {order!r}.")
    return map_variables(data, domain, partial(_derivative, order=int(order), periodic=periodic))


def average(data: Any, domain: Any = None, *, measure: Any = None) -> Any:
    """The mean of each curve over its observed points, each weighing its cell. Lazy if `data` is.

    Parameters
    ----------
    data
        A DataArray or Dataset, or a plain (samples, points) array.
    domain
        The dimensions to average over. Latitude adds its cosine.
    measure
        Cell areas or layer thicknesses, or their name in `data`, overriding the default.
    """
    return map_variables(data, domain, partial(_average, measure=measure), measure)


def weights_of(curves: Curves, measure: Any) -> xr.Variable:
    """The measure of a shared grid."""
    grid, measured = shared_grid(curves.data, curves.dataset, curves.domain, measure)
    cells = curves.dataset.get(measure) if isinstance(measure, str) else measure
    of_another = isinstance(cells, xr.DataArray) and set(cells.dims) <= set(curves.dataset.dims) - set(curves.data.dims)
    if measure is not None and not (measured or of_another):
        raise ValueError(f"measure does not match the grid of {curves.data.name!r}: it needs the domain's labels.")
    return xr.Variable(grid.dims, grid.weights)


def period_of(periodic: bool | float, positions: np.ndarray | None) -> float | None:
    """The period that `periodic` asks for, on an axis with these shared positions or with none."""
    if not isinstance(periodic, bool | np.bool_):
        if not periodic > (0 if positions is None else np.ptp(positions)):
            raise ValueError(f"A period must be longer than the extent of the positions; got {periodic!r}.")
        return float(periodic)
    if periodic and positions is None:
        raise ValueError("Curves with their own positions need the period itself, as in periodic=24.")
    return Fourier().span(positions)[1] if periodic and positions is not None else None


def _derivative(curves: Curves, order: int, periodic: bool | float | None) -> xr.DataArray:
    names = [name for names in curves.domain.values() for name in names] or list(curves.domain)
    if len(curves.domain) > 1 or len(names) > 1:
        raise ValueError(f"derivative goes along one axis at a time; got {names}. Call it for each.")
    if any(size <= order for dim, size in curves.data.sizes.items() if dim in curves.domain):
        raise ValueError(f"A derivative of order {order} needs at least {order + 1} points along {names[0]!r}.")
    if curves.own_positions:
        function = partial(differentiate, order=order, period=period_of(periodic or False, None))
    else:
        (axis,) = curves.axes()
        if axis.positions.shape[1] > 1:
            raise ValueError(f"The points along {axis.dim!r} are scattered, so they have no direction to follow.")
        positions = axis.positions[:, 0]
        period = period_of(curves.circles_the_globe(axis) if periodic is None else periodic, positions)
        function = partial(differentiate, positions=positions, order=order, period=period)
    result = curves.data.copy(data=curves.apply(function).data).drop_encoding()
    result.attrs = _derived_attributes(curves.data.attrs, curves.dataset[names[0]], order)
    return result


def _derived_attributes(attrs: dict[Any, Any], axis: xr.DataArray, order: int) -> dict[Any, Any]:
    derived = {key: value for key, value in attrs.items() if key not in (*OF_THE_VALUES, "units")}
    unit = axis.attrs.get("units", AXIS_UNITS.get(str(axis.name), axis.name))
    unit = "h" if axis.dtype.kind == "m" or holds_dates(axis) else str(unit)
    if "units" in attrs:
        derived["units"] = units_per(attrs["units"], unit, order)
    if "long_name" in attrs:
        derived["long_name"] = f"derivative{f' of order {order}' * (order > 1)} of {attrs['long_name']}"
    return derived


def _average(curves: Curves, measure: Any) -> xr.DataArray:
    values, dims = curves.data.variable, list(curves.domain)
    if curves.own_positions:
        mean = curves.apply(own_average, sizes={})
    else:  # sums over whatever chunks the data has, so that wide fields need no rechunk
        weights = beside(weights_of(curves, measure), values)
        observed = (values.notnull() * weights).sum(dims, skipna=False)
        mean = ratio((only_where(values, values.notnull(), 0) * weights).sum(dims, skipna=False), observed)
    attrs = {key: value for key, value in values.attrs.items() if key != "cell_measures"}
    coords = curves.data.coords.to_dataset().drop_dims(dims, errors="ignore").coords
    return xr.DataArray(mean.data, coords, mean.dims, attrs=attrs)
