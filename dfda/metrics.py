"""Errors and skill, labelled: reduce over some dimensions and keep the rest, for maps and lead-time curves.

All functions take these arguments, and are lazy if the data is.

y, prediction, reference
    DataArrays, Datasets or plain (samples, points) arrays. They are matched by label, and a prediction or a
    reference may lack dimensions of y. Only points that all of them have are counted.
dim
    The dimensions to reduce; by default all. Those of a plain array are "sample" and "point".
domain, measure
    As for the estimators: points of the domain weigh their cells. Without `domain`, only latitude is weighted.
"""

from collections.abc import Callable, Hashable
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr

from dfda.calculus import weights_of
from dfda.curves.axes import is_latitude
from dfda.curves.grids import require_same_units
from dfda.curves.layout import POINT, UNNAMED, as_dataset, data_names, kind_of, read_domain
from dfda.curves.mapping import Curves, beside, only_where, ratio
from dfda.curves.samples import Samples
from dfda.numerics.arrays import to_host

__all__ = ["mae", "r2", "rmse", "skill"]


def rmse(y: Any, prediction: Any, dim: Any = None, *, domain: Any = None, measure: Any = None) -> Any:
    """The root of the mean squared error, in y's units."""
    return _compare("rmse", lambda c: c.mean(c.errors[0] ** 2) ** 0.5, y, [prediction], dim, domain, measure)


def mae(y: Any, prediction: Any, dim: Any = None, *, domain: Any = None, measure: Any = None) -> Any:
    """The mean absolute error, in y's units."""
    return _compare("mae", lambda c: c.mean(abs(c.errors[0])), y, [prediction], dim, domain, measure)


def r2(y: Any, prediction: Any, dim: Any = None, *, domain: Any = None, measure: Any = None) -> Any:
    """One minus the mean squared error over y's variance; NaN where y is constant.

    With `domain`, the variance is around the mean curve, as in an estimator's `score`.
    """
    return _compare(
        "r2", lambda c: _gain(c.mean(c.errors[0] ** 2), c.variance()), y, [prediction], dim, domain, measure
    )


def skill(y: Any, prediction: Any, reference: Any, dim: Any = None, *, domain: Any = None, measure: Any = None) -> Any:
    """One minus the prediction's mean squared error over the reference's: 1 is perfect, and 0 no better."""
    forecasts = [prediction, reference]
    return _compare("skill", lambda c: _gain(*(c.mean(e**2) for e in c.errors)), y, forecasts, dim, domain, measure)


class _Comparison:
    """One variable's errors on the mask that all forecasts share, with the weights to average them by."""

    def __init__(self, y: xr.Variable, forecasts: list[Any], dims: list, weights: Any, domain: list) -> None:
        y = y.astype(float)
        errors = [y - forecast for forecast in forecasts]
        seen = sum(errors[1:], errors[0]).notnull()
        self.y, *self.errors = (only_where(item, seen, 0) for item in (y, *errors))
        self.weights = seen.astype(float) if weights is None else seen * beside(weights, seen)
        self.dims, self.domain = dims, domain

    def mean(self, values: xr.Variable) -> xr.Variable:
        return ratio(_total(values * self.weights, self.dims), _total(self.weights, self.dims))

    def variance(self) -> xr.Variable:
        """From sums, so that the data is read once."""
        across = [dim for dim in self.dims if dim not in self.domain] or self.dims
        weight, total = _total(self.weights, across), _total(self.y * self.weights, across)
        of_mean = _total(total**2 / (weight + 1e-300), [dim for dim in self.dims if dim not in across])
        squares = self.mean(self.y**2)
        variance = squares - ratio(of_mean, _total(self.weights, self.dims))
        return only_where(variance, variance > 1e-14 * squares)


def _compare(
    metric: str, formula: Callable[[_Comparison], Any], y: Any, forecasts: list, dim: Any, domain: Any, measure: Any
) -> Any:
    truth = as_dataset(y, "y")
    domain = POINT if kind_of(y) == "array" and (domain is not None or measure is not None) else domain
    cells = truth[measure] if isinstance(measure, str) and measure in truth.variables else measure
    weighted = domain or getattr(cells, "dims", None) or [name for name in truth.indexes if is_latitude(truth[name])]
    (found,) = read_domain(weighted, [truth])
    names = data_names(y, truth, found, measure)
    known = list(dict.fromkeys(name for variable in names for name in truth[variable].dims))
    dims = known if dim is None else list(dim) if isinstance(dim, list | tuple | set) else [dim]
    dims = [known[name] if isinstance(name, int) and kind_of(y) == "array" else name for name in dims]
    if unknown := [name for name in dims if name not in known]:
        raise ValueError(f"dim names {unknown[0]!r}, but y has the dimensions {known}.")
    results = {}
    for name in names:
        target = truth[name]
        curves = Curves(target, truth, {key: value for key, value in found.items() if key in target.dims})
        reduced = [key for key in dims if key in target.dims]
        plain = not set(curves.domain) & set(reduced) or curves.own_positions
        others = [
            matched(item, target, role) for item, role in zip(forecasts, ("prediction", "reference"), strict=False)
        ]
        weights = None if plain else weights_of(curves, measure)
        value = formula(_Comparison(target.variable, others, reduced, weights, list(found) if domain else []))
        units = {"units": target.attrs["units"]} if "units" in target.attrs and metric in ("rmse", "mae") else {}
        coords = target.coords.to_dataset().drop_dims(reduced, errors="ignore").coords
        results[name] = xr.DataArray(value.data, coords, value.dims, metric, units)
    if kind_of(y) == "Dataset":
        return xr.Dataset(results)
    (result,) = results.values()
    if kind_of(y) == "DataArray":
        return result
    return result.data if result.ndim or result.chunks is not None else float(to_host(result.data))


def matched(forecast: Any, y: xr.DataArray, role: str) -> Any:
    """A forecast of the variable y, with its labels in y's order."""
    if isinstance(forecast, Real):
        return float(forecast)
    if isinstance(forecast, xr.Dataset):
        name: Hashable = next(iter(forecast)) if y.name == UNNAMED and len(forecast) == 1 else y.name
        if name not in forecast:
            raise ValueError(f"The {role} lacks {name!r}; it has {list(forecast)}. Select the variable to score.")
        forecast = forecast[name]
    elif kind_of(forecast) == "array":
        if np.shape(forecast) != y.shape:
            raise ValueError(f"y has the shape {y.shape}, but the {role} has {np.shape(forecast)}.")
        forecast = xr.DataArray(forecast, dims=y.dims)
    if extra := [dim for dim in forecast.dims if dim not in y.dims]:
        raise ValueError(f"The {role} has the dimension {extra[0]!r}, which y lacks. Reduce it, or broadcast y.")
    require_same_units(f"The {role}", y.attrs.get("units"), forecast.attrs.get("units"))
    samples = Samples(as_dataset(y, "y"), y.dims)
    (matched,) = samples.match(as_dataset(forecast, role), f"the {role}", "y").data_vars.values()
    return matched.variable


def _total(values: xr.Variable, dims: list) -> xr.Variable:
    return values.sum(dims, skipna=False) if dims else values


def _gain(error: xr.Variable, baseline: xr.Variable) -> xr.Variable:
    return 1 - ratio(error, baseline)
