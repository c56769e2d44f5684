"""To and from scikit-fda, which has registration, depth and much else for data that fits in memory."""

from typing import Any

import numpy as np
import xarray as xr

from dfda.curves.layout import POINT, UNNAMED, as_dataset, data_names, kind_of, read_domain
from dfda.curves.mapping import Curves, on_host, other_dims


def to_fdatagrid(data: Any, domain: Any = None) -> Any:
    """Load curves on a shared grid into a `skfda.FDataGrid`.

    The sample dimensions are flattened in their order, and each axis is sorted. The variables of a Dataset
    that run along the domain become the coordinates of a vector-valued function. Times count hours.
    """
    try:
        from skfda import FDataGrid
    except ImportError as error:
        raise ImportError("to_fdatagrid needs scikit-fda: pip install scikit-fda 'multimethod<2'.") from error
    curves, positions, _ = _in_grid_order(data, domain)
    arrays = [on_host(item.variable).values for item in curves.values()]
    sizes = [len(item) for item in positions.values()]
    return FDataGrid(
        np.stack(arrays, axis=-1).reshape(-1, *sizes, len(arrays)).astype(float),
        list(positions.values()),
        argument_names=tuple(positions),
        coordinate_names=tuple(None if name == UNNAMED else str(name) for name in curves),
    )


def from_fdatagrid(grid: Any, like: Any = None, domain: Any = None) -> Any:
    """A `skfda.FDataGrid` as a DataArray along ``sample``, or as a Dataset if its values are vectors.

    With `like`, the data that went into `to_fdatagrid`, the result has its labels, attributes and layout.
    Its `domain` is by default found from the grid's points.
    """
    if not hasattr(grid, "data_matrix"):
        raise TypeError(f"Expected an FDataGrid; got {type(grid).__name__}. Call its to_grid() first.")
    rank, arrays = len(grid.grid_points), np.moveaxis(grid.data_matrix, -1, 0)
    dims = [name or (POINT if rank == 1 else f"{POINT}_{i}") for i, name in enumerate(grid.argument_names)]
    if like is not None:
        curves, positions, orders = _in_grid_order(like, domain or _domain_like(grid, like))
        pairs = zip(positions.values(), grid.grid_points, strict=False)
        same = len(positions) == rank and all(len(a) == len(b) and np.allclose(a, b) for a, b in pairs)
        if not same or [item.size for item in curves.values()] != [array.size for array in arrays]:
            raise ValueError("like has other samples, points or variables than the FDataGrid. Leave it out.")
        back = {dim: np.argsort(order) for dim, order in orders.items()}
        result = as_dataset(like, "X").copy()
        for (name, item), array in zip(curves.items(), arrays, strict=True):
            variable = item.variable.copy(data=array.reshape(item.shape)).isel(back)
            result[name] = variable.transpose(*result[name].dims, ...)
        if kind_of(like) == "Dataset":
            return result
        (only,) = result.values()
        return only.values if kind_of(like) == "array" else only.rename(like.name)
    coords = dict(zip(dims, grid.grid_points, strict=True))
    if all(name is not None for name in grid.sample_names):
        coords["sample"] = list(grid.sample_names)
    items = [
        xr.DataArray(array, coords, ("sample", *dims), name)
        for array, name in zip(arrays, grid.coordinate_names, strict=True)
    ]
    return (
        items[0]
        if len(items) == 1
        else xr.Dataset({item.name or f"{UNNAMED}_{i}": item for i, item in enumerate(items)})
    )


def _domain_like(grid: Any, like: Any) -> list[Any]:
    """Many of scikit-fda's methods drop the argument names, and then only the points tell which dimension is which."""
    dataset, found = as_dataset(like, "X"), []
    for name, points in zip(grid.argument_names, grid.grid_points, strict=True):
        sized = [dim for dim, size in dataset.sizes.items() if size == len(points) and dim not in found]
        numeric = [dim for dim in sized if dataset[dim].dtype.kind in "fiu"]
        same = [dim for dim in numeric if np.allclose(np.sort(dataset[dim]), points)] or sized
        if name not in sized and len(same) != 1 and kind_of(like) != "array":
            raise ValueError(f"Pass domain=: the grid's {len(points)} points do not single out a dimension of like.")
        found.append(name if name in sized or not same else same[0])
    return found


def _in_grid_order(data: Any, domain: Any) -> tuple[dict[Any, xr.DataArray], dict[str, np.ndarray], dict[str, Any]]:
    """The variables as (*samples, *sorted axes), each axis's sorted positions, and the orders that sort them."""
    dataset = as_dataset(data, "X")
    (found,) = read_domain(POINT if kind_of(data) == "array" else domain, [dataset])
    names = [name for name in data_names(data, dataset, found) if set(found) <= set(dataset[name].dims)]
    if not names:
        raise ValueError(f"No variable runs along all of the domain {domain!r}.")
    arrays = xr.broadcast(*(dataset[name] for name in names))
    first = Curves(arrays[0], dataset, found)
    if first.own_positions or any(axis.positions.shape[1] > 1 for axis in first.axes()):
        raise ValueError("An FDataGrid needs one grid for all curves. Put them on one with dfda.smooth(grid=).")
    orders = {axis.dim: np.argsort(axis.positions[:, 0]) for axis in first.axes()}
    dims = [*other_dims(arrays[0], list(found)), *found]
    curves = {name: item.isel(orders).transpose(*dims) for name, item in zip(names, arrays, strict=True)}
    return curves, {axis.dim: np.sort(axis.positions[:, 0]) for axis in first.axes()}, orders
