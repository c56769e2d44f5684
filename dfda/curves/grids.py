"""The points that a variable's curves share, and the measure on them."""

import operator
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product
from typing import Any

import dask
import numpy as np
import xarray as xr

from dfda.curves.axes import Axis, as_numbers, is_latitude, is_longitude, make_axis
from dfda.records import Record

LEAST_WEIGHT = 1e-12  # of the largest: a pole or a masked cell counts for nothing, but can still be predicted

Domain = dict[Hashable, tuple[Hashable, ...]]  # each dimension, and the variables that hold its positions


@dataclass
class Grid(Record):
    """`weights` has one dimension an axis, and sums to 1. A scalar has a grid without axes."""

    axes: tuple[Axis, ...]
    weights: np.ndarray
    coords: dict[str, xr.Variable]
    landmarks: tuple[str, ...] = ()  # the latitude and longitude of a curvilinear grid

    @property
    def dims(self) -> tuple[str, ...]:
        return tuple(axis.dim for axis in self.axes)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.weights.shape

    @property
    def size(self) -> int:
        return self.weights.size

    def points(self) -> np.ndarray:
        """Every point's position as (points, coordinates), each coordinate running from 0 to 1."""
        index = np.indices(self.shape).reshape(len(self.shape), self.size)
        columns = [axis.scaled[along] for axis, along in zip(self.axes, index, strict=True)]
        return np.hstack(columns) if columns else np.empty((1, 0))

    def arrange(self, data: xr.DataArray, dataset: xr.Dataset) -> xr.DataArray:
        """`data` with its points in this grid's order. Other points are an error."""
        for axis in self.axes:
            other = find_axis(dataset, axis.dim, [name for name in axis.names if name in dataset.variables])
            order = axis.find_in(other)
            if order is None:
                raise ValueError(
                    f"{data.name!r} is on a different grid along {axis.dim!r}: expected {_summary(axis)}; "
                    f"got {_summary(other)}. Select or interpolate those points first."
                )
            for expected, found in zip(axis.units, other.units, strict=False):
                require_same_units(f"The coordinate {axis.dim!r}", expected, found)
            if (np.diff(order) != 1).any():
                data = data.isel({axis.dim: slice(None, None, -1) if (np.diff(order) == -1).all() else order})
        return self._turn_to_landmarks(data) if set(self.landmarks) & set(data.coords) else data

    def align(self, values: xr.DataArray) -> xr.Variable | None:
        """`values` along some of these axes, in their order; None if they belong to another grid."""
        if not values.dims or not set(values.dims) <= set(self.dims):
            return None
        for axis in (axis for axis in self.axes if axis.dim in values.dims):
            labelled = axis.names and set(axis.names) <= set(values.coords)
            other = find_axis(values.coords.to_dataset(), axis.dim, axis.names) if labelled else axis
            if values.sizes[axis.dim] != len(axis) or (order := axis.find_in(other)) is None:
                return None
            values = values.isel({axis.dim: order})
        return values.variable.compute()

    def points_under(self, other: "Grid") -> Any:
        """The number of this grid's point at each of `other`'s, or None if they differ.

        Axes are paired by name, or else in order. Values are taken as constant along axes that this grid lacks.
        """
        dims = self.dims if set(self.dims) <= set(other.dims) else other.dims
        if len(dims) != len(self.dims):
            return None
        orders: Any = [other.axes[other.dims.index(dim)].find_in(own) for dim, own in zip(dims, self.axes, strict=True)]
        if any(order is None for order in orders):
            return None
        numbers = xr.Variable(dims, np.arange(self.size).reshape(self.shape)[np.ix_(*orders)])
        return numbers.set_dims(dict(zip(other.dims, other.shape, strict=True))).values.ravel()

    def _turn_to_landmarks(self, data: xr.DataArray) -> xr.DataArray:
        """Curvilinear axes often have no coordinate, so only latitude and longitude tell that one was reversed."""
        for steps in product((1, -1), repeat=len(self.dims)):
            turned = data.isel({dim: slice(None, None, step) for dim, step in zip(self.dims, steps, strict=True)})
            offsets = (turned[name].variable - self.coords[name] for name in self.landmarks if name in data.coords)
            if not any((abs((offset + 180) % 360 - 180) > 1e-3).any() for offset in offsets):
                return turned
        raise ValueError(f"{data.name!r} is on a different grid: its {' and '.join(self.landmarks)} differ.")


def shared_grid(data: xr.DataArray, dataset: xr.Dataset, domain: Domain, measure: Any) -> tuple[Grid, bool]:
    """The grid of one variable of `dataset`, and whether `measure` applied to it."""
    axes = tuple(find_axis(dataset, dim, names) for dim, names in domain.items())
    along = {name: item for name, item in data.coords.items() if item.dims and set(item.dims) <= set(domain)}
    landmarks = tuple(
        str(name) for name, item in along.items() if item.ndim > 1 and (is_latitude(item) or is_longitude(item))
    )
    # A stacked index is kept as its levels.
    coords = {str(name): _bare(item) for name, item in along.items() if not _is_stacked(dataset, name)}
    grid = _product_grid(axes, coords, landmarks)
    given = _measure_on(grid, measure, dataset)
    cells = given if given is not None else _measure_on(grid, _cell_measure(data, dataset), dataset)
    if cells is None and landmarks:
        raise ValueError(
            f"{data.name!r} is on a curvilinear grid, whose cell areas dfda cannot guess. "
            "Include the variable that its cell_measures attribute names, or pass measure=."
        )
    if cells is not None:
        factors = [xr.Variable(axis.dim, axis.widths) for axis in axes if axis.dim not in cells.dims]
        grid.weights = _normalized(reduce(operator.mul, factors, cells).transpose(*grid.dims).values)
    return grid, given is not None


def working_grid(positions: Sequence[xr.DataArray], dim: Hashable, grid: Any) -> Grid:
    """The grid for curves with their own `positions`: as `grid` says, or else even and as fine as the curves."""
    axes, coords = [], {}
    for position in positions:
        wanted = grid.get(position.name, grid.get(dim)) if isinstance(grid, Mapping) else grid
        values = np.asarray(wanted) if np.ndim(wanted) else _even_points(position, dim, wanted, len(positions))
        if values.ndim != 1 or values.size < 2:
            raise ValueError(f"grid must give {position.name!r} at least two points, in one dimension; got {wanted!r}.")
        attrs = position.attrs if position.dtype.kind in "fiu" else {}
        coordinate = xr.DataArray(values, dims=[position.name], name=position.name, attrs=attrs)
        coordinate = coordinate[np.argsort(make_axis(position.name, values.size, [coordinate]).positions[:, 0])]
        axes.append(make_axis(position.name, values.size, [coordinate]))
        coords[str(position.name)] = _bare(coordinate)
    return _product_grid(tuple(axes), coords, ())


def find_axis(dataset: xr.Dataset, dim: Hashable, names: Sequence[Hashable]) -> Axis:
    """The axis along `dim`: at the variables `names`, or else at the dimension's own coordinate."""
    if not names and _is_stacked(dataset, dim):
        names = dataset.indexes[dim].names
    elif not names and dim in dataset.coords:
        names = [dim]
    elif not names:
        along = (item for item in dataset.coords.values() if item.dims == (dim,))
        names = [item.name for item in along if is_latitude(item) or is_longitude(item)]
    return make_axis(dim, dataset.sizes[dim], [dataset[name] for name in names])


def require_same_units(subject: str, expected: Any, found: Any) -> None:
    if expected and found and str(expected).strip() != str(found).strip():
        raise ValueError(f"{subject} has units {found!r}, but {expected!r} are expected. Convert it first.")


def linked_names(variable: xr.DataArray | xr.Variable, *links: str) -> list[str]:
    """The variables that CF attributes such as `cell_measures = "area: cell_area"` point to."""
    text = " ".join(str(variable.attrs.get(link) or variable.encoding.get(link) or "") for link in links)
    return [word for word in text.split() if not word.endswith(":")]


def _product_grid(axes: tuple[Axis, ...], coords: dict[str, xr.Variable], landmarks: tuple[str, ...]) -> Grid:
    weights = reduce(np.multiply.outer, [_normalized(axis.widths) for axis in axes], np.ones(()))
    return Grid(axes, weights, coords, landmarks)


def _normalized(weights: np.ndarray) -> np.ndarray:
    weights = np.maximum(weights, LEAST_WEIGHT * weights.max())
    return weights / weights.sum()


def _cell_measure(data: xr.DataArray, dataset: xr.Dataset) -> str | None:
    return next((name for name in linked_names(data, "cell_measures") if name in dataset.variables), None)


def _measure_on(grid: Grid, measure: Any, dataset: xr.Dataset) -> xr.Variable | None:
    """`measure` in the order of the grid's points, or None if it belongs to another grid."""
    if isinstance(measure, str):
        measure = dataset[measure] if measure in dataset.variables else None
    if measure is None or not grid.axes:
        return None
    if not isinstance(measure, xr.DataArray):
        if np.shape(measure) != grid.shape:
            return None
        measure = xr.DataArray(np.asarray(measure), dims=grid.dims)
    if (aligned := grid.align(measure)) is None:
        return None
    cells = aligned.astype(float).fillna(0)  # cell areas are often missing over land
    if not (np.isfinite(cells).all() and cells.min() >= 0 and cells.max() > 0):
        raise ValueError("measure must be finite and not negative, and somewhere positive.")
    return cells


def _even_points(position: xr.DataArray, dim: Hashable, count: int | None, n_axes: int) -> np.ndarray:
    numbers = as_numbers(position)
    versions = [(numbers + 180) % 360 - 180, numbers % 360] if is_longitude(position) else [numbers]
    ends, usual = dask.compute(
        [(item.min().data, item.max().data) for item in versions], numbers.count([dim]).mean().data
    )
    low, high = min(ends, key=lambda pair: pair[1] - pair[0])
    if not (np.isfinite(high - low) and high > low):
        raise ValueError(f"The positions {position.name!r} must be finite, and not all missing or equal.")
    default = np.clip(2 * usual, 16, 256) if n_axes == 1 else np.clip(usual ** (1 / n_axes), 4, 32)
    return np.linspace(low, high, int(count or default))


def _is_stacked(dataset: xr.Dataset, name: Hashable) -> bool:
    return name in dataset.dims and name in dataset.xindexes and dataset.indexes[name].nlevels > 1


def _bare(coordinate: xr.DataArray) -> xr.Variable:
    attrs = {key: value for key, value in coordinate.attrs.items() if key != "bounds"}
    return xr.Variable(coordinate.dims, coordinate.values.copy(), attrs)


def _summary(axis: Axis) -> str:
    low, high = (axis.positions.min(), axis.positions.max()) if axis.labels is None else axis.labels[[0, -1]]
    return f"{len(axis)} points from {low} to {high}"
