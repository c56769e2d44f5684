"""Fitted linear maps between encoded curves, and their coefficients in the data's own units and labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from dfda.curves.encoding import Encoder
from dfda.curves.layout import Layout, Variable
from dfda.curves.mapping import units_per
from dfda.curves.results import label
from dfda.numerics.arrays import Array, like
from dfda.records import Record

LARGEST_SURFACE = 2**28  # values


class LinearMap(Record):
    """A subclass maps encoded inputs to encoded targets when called, and implements `_slopes`."""

    def __call__(self, x: Array) -> Array:
        raise NotImplementedError

    def _slopes(self, inputs: Encoder, number: int, targets: Encoder, target: int) -> xr.DataArray:
        raise NotImplementedError

    def coefficients(self, inputs: Encoder, targets: Encoder) -> Any:
        by_target = {}
        for target, outcome in enumerate(targets.layout.variables):
            slopes = {}
            for number, variable in enumerate(inputs.layout.variables):
                slopes[variable.name] = self._slopes(inputs, number, targets, target).rename(variable.name)
                slopes[variable.name].attrs = _attributes(variable, outcome)
            by_target[outcome.name] = xr.Dataset(slopes) if inputs.layout.kind == "Dataset" else slopes.popitem()[1]
        if targets.layout.kind == "Dataset":
            return by_target
        (result,) = by_target.values()
        return result.values if inputs.layout.kind == "array" else result

    def intercept(self, inputs: Encoder, targets: Encoder) -> Any:
        zero = np.concatenate([-scaler.mean * scaler.factor for scaler in inputs.scalers])
        pairs = zip(targets.decode(self(zero[None])), targets.layout.variables, strict=True)
        arrays = [values.reshape(variable.grid.shape) for values, variable in pairs]
        return arrays[0][()] if inputs.layout.kind == "array" else label(arrays, targets.layout, [])


@dataclass
class Surface(LinearMap):
    """x ↦ `offset + x @ left @ right`. There is a `right` only where the product would be too large to keep."""

    offset: np.ndarray
    left: np.ndarray
    right: np.ndarray | None = None

    def __call__(self, x: Array) -> Array:
        return self.finish(x @ like(self.left, x), self.offset, self.right)

    @staticmethod
    def finish(projected: Array, offset: np.ndarray, right: np.ndarray | None) -> Array:
        return (projected if right is None else projected @ like(right, projected)) + like(offset, projected)

    def _slopes(self, inputs: Encoder, number: int, targets: Encoder, target: int) -> xr.DataArray:
        scaler, outcome = inputs.scalers[number], targets.scalers[target]
        grid, output = inputs.layout.variables[number].grid, targets.layout.variables[target].grid
        if grid.size * output.size > LARGEST_SURFACE:
            raise MemoryError(f"A coefficient surface of {grid.size:,} by {output.size:,} points is too large to form.")
        left, columns = self.left[inputs.columns[number]], targets.columns[target]
        encoded = left[:, columns] if self.right is None else left @ self.right[:, columns]
        # An integral is a weighted mean, whereas scikit-learn's coefficients are summed.
        per_point = scaler.factor / (1 if inputs.layout.kind == "array" else scaler.weights)
        values = scaler.expand(outcome.expand(encoded * per_point[:, None] / outcome.factor).T)
        taken = {*output.dims, *output.coords}
        names = {name: f"input_{name}" if name in taken else name for name in (*grid.dims, *grid.coords)}
        coords = {
            names[name]: xr.Variable([names[str(dim)] for dim in item.dims], item.values, item.attrs)
            for name, item in grid.coords.items()
        }
        for name in (name for name in grid.coords if name in taken):
            coords[names[name]].attrs["long_name"] = f"input {grid.coords[name].attrs.get('long_name', name)}"
        dims = (*output.dims, *(names[dim] for dim in grid.dims))
        return xr.DataArray(values.reshape(output.shape + grid.shape), {**output.coords, **coords}, dims)


@dataclass
class Pointwise(LinearMap):
    """Output t is `offset[t] + x[index[t]] @ slopes[t]`, with one entry of `index[t]` for each input."""

    offset: np.ndarray
    index: np.ndarray
    slopes: np.ndarray

    def __call__(self, x: Array) -> Array:
        terms = zip(like(self.index.T, x), like(self.slopes.T, x), strict=True)
        return sum((x.take(columns, axis=1) * slopes for columns, slopes in terms), like(self.offset, x))

    def _slopes(self, inputs: Encoder, number: int, targets: Encoder, target: int) -> xr.DataArray:
        columns, outcome, grid = targets.columns[target], targets.scalers[target], targets.layout.variables[target].grid
        factor = inputs.scalers[number].factor[self.index[columns, number] - inputs.columns[number].start]
        values = outcome.expand((self.slopes[columns, number] * factor / outcome.factor)[None])
        return xr.DataArray(values.reshape(grid.shape), grid.coords, grid.dims)


def require_one_grid(inputs: Layout, targets: Any) -> None:
    for outcome in targets.variables:
        if not outcome.grid.axes:
            raise ValueError(f"concurrent=True needs curves as targets, but {outcome.name or 'y'!r} is a scalar.")
        for variable in inputs.variables:
            if variable.grid.points_under(outcome.grid) is None:
                raise ValueError(
                    f"concurrent=True needs X and y on the same grid, but {variable.name or 'X'!r} and "
                    f"{outcome.name or 'y'!r} differ. Interpolate one to the other, or pass concurrent=False."
                )


def _attributes(variable: Variable, outcome: Variable) -> dict[str, str]:
    units: Sequence[Any] = [item.attrs.get("units") for item in (outcome, variable)]
    attrs = {"long_name": f"coefficient of {variable.attrs.get('long_name', variable.name or 'X')}"}
    return attrs | ({"units": units_per(*units)} if all(units) else {})
