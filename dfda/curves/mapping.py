"""Change each curve on its own, and keep the labels: what `smooth`, `derivative` and `average` share."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import xarray as xr

from dfda.curves.axes import Axis, as_numbers, is_longitude
from dfda.curves.grids import Domain, find_axis
from dfda.curves.layout import POINT, as_dataset, data_names, kind_of, read_domain
from dfda.engine.blocks import Blocks
from dfda.engine.calls import Call
from dfda.engine.threads import local_threads
from dfda.numerics.arrays import Array, like, namespace, pieces, to_host

BLOCK_VALUES = 2**20  # fewer are not worth a thread


@dataclass
class Curves:
    """One variable of `dataset`, with the part of the domain that it runs along."""

    data: xr.DataArray
    dataset: xr.Dataset
    domain: Domain

    @property
    def own_positions(self) -> list[xr.DataArray]:
        """The positions, if they differ from curve to curve."""
        positions = [self.dataset[name] for names in self.domain.values() for name in names]
        if all(item.ndim == 1 for item in positions):
            return []
        if len(self.domain) > 1:
            raise ValueError(f"{self.data.name!r} has its own positions, so its domain must be one dimension.")
        return positions

    def axes(self) -> list[Axis]:
        """The axes of a shared grid, which must hold numbers or times."""
        axes = [find_axis(self.dataset, dim, names) for dim, names in self.domain.items()]
        if labelled := [axis.dim for axis in axes if axis.labels is not None]:
            raise ValueError(f"The positions along {labelled[0]!r} must be numbers or times, not text.")
        return axes

    def circles_the_globe(self, axis: Axis) -> bool:
        if len(axis.names) != 1 or len(axis) < 3 or not is_longitude(self.dataset[axis.names[0]]):
            return False
        return bool(360 - np.ptp(axis.positions) < 1.01 * np.diff(np.sort(axis.positions[:, 0])).max())

    def apply(self, function: Callable[..., None], sizes: dict[str, int] | None = None) -> xr.Variable:
        """Run `function(out, values, *own positions)` on (rows, *points) blocks, lazily if the data is lazy.

        `out` runs along the dimensions in `sizes`, or else along the domain.
        """
        dims, values = list(self.domain), self.data.variable
        arrays = [values, *(as_numbers(item).variable.set_dims(values.sizes) for item in self.own_positions)]
        if values.chunks is not None:
            whole = {dim: -1 if dim in dims else "auto" for dim in values.dims}
            split = any(len(values.chunksizes[dim]) > 1 for dim in dims)
            arrays = [item.chunk((values.chunk(whole) if split else values).chunksizes) for item in arrays]
        else:
            arrays = [item.compute() for item in arrays]
        points = {dim: values.sizes[dim] for dim in dims} if sizes is None else sizes
        dtype = np.float32 if values.dtype == np.float32 else np.float64
        shares = local_threads() if values.chunks is None else 1
        result = xr.apply_ufunc(
            change_curves,
            *arrays,
            kwargs={"function": function, "rank": len(dims), "shape": (*points.values(),), "shares": shares},
            input_core_dims=[dims] * len(arrays),
            output_core_dims=[list(points)],
            dask="parallelized",
            dask_gufunc_kwargs={"output_sizes": points, "meta": _empty_like(values, dtype)},
        )
        result.attrs = dict(values.attrs)
        return result.transpose(*values.dims) if sizes is None else result


def map_variables(data: Any, domain: Any, change: Callable[[Curves], xr.DataArray], measure: Any = None) -> Any:
    """`data` with `change` applied to each variable that runs along the domain. The others pass through."""
    if kind_of(data) == "array" and np.ndim(data) == 1:  # a single curve
        return map_variables((data if hasattr(data, "reshape") else np.asarray(data))[None], domain, change)[0]
    dataset = as_dataset(data, "X")
    (found,) = read_domain(POINT if kind_of(data) == "array" else domain, [dataset])
    changed = {}
    for name in data_names(data, dataset, found, measure):
        item = dataset[name]
        if own := {dim: names for dim, names in found.items() if dim in item.dims}:
            if item.dtype.kind not in "fiub":
                raise ValueError(f"The variable {name!r} holds {item.dtype}, not real numbers. Drop or convert it.")
            changed[name] = change(Curves(item, dataset, own))
    if not changed:
        raise ValueError(f"No variable runs along the domain {domain!r}.")
    if kind_of(data) != "Dataset":
        (result,) = changed.values()
        return result.data if kind_of(data) == "array" else result.rename(data.name)
    gone = [dim for dim in found if not any(dim in item.dims for item in changed.values())]
    whole = dataset.drop_dims(gone).assign({name: item.variable for name, item in changed.items()})
    added = {name: item.variable for new in changed.values() for name, item in new.coords.items() if name not in whole}
    whole = whole.assign_coords(added)
    return whole[[name for name in dataset.data_vars if name in whole.data_vars]] if gone else whole


def change_curves(
    values: Array, *positions: Array, function: Callable[..., None], rank: int, shape: tuple[int, ...], shares: int
) -> Array:
    samples, points = values.shape[:-rank], values.shape[-rank:]
    arrays = [item.reshape(prod(samples), *points) for item in (values, *positions)]
    out = namespace(values).empty((prod(samples), *shape), np.float32 if values.dtype == np.float32 else np.float64)
    blocks = pieces(len(out), max(-(-len(out) // shares), BLOCK_VALUES // prod(points)))
    Blocks(Call(function, out[rows], *(item[rows] for item in arrays)) for rows in blocks).compute()
    return out.reshape(*samples, *shape)


def beside(small: xr.Variable, data: xr.Variable) -> xr.Variable:
    """A host variable on the device of `data`, so that the two can meet in arithmetic."""
    if data.chunks is None:
        return small.copy(data=like(small.compute().data, data.data))
    small = small.chunk({dim: data.chunksizes.get(dim, -1) for dim in small.dims})
    meta = _empty_like(data, small.dtype)
    if isinstance(meta, np.ndarray):
        return small
    return small.copy(data=small.data.map_blocks(like, meta, meta=meta.reshape((0,) * small.ndim), token="dfda_move"))


def only_where(values: xr.Variable, mask: xr.Variable, other: Any = np.nan) -> xr.Variable:
    """As `values.where`, which would put a number for `other` in main memory whatever the device."""
    if values.dtype.kind not in "fiub":
        return values.where(mask, other)
    result = xr.apply_ufunc(lambda kept, at, rest: np.where(at, kept, rest), values, mask, other, dask="allowed")
    result.attrs = values.attrs
    return result


def ratio(above: xr.Variable, below: xr.Variable) -> xr.Variable:
    """NaN, and no warning, unless `below` is positive."""
    return above / only_where(below, below > 0)


def on_host(data: xr.Variable) -> xr.Variable:
    """A variable in main memory, lazily if it is lazy."""
    if data.chunks is None:
        return data.copy(data=to_host(data.data))
    meta = np.empty((0,) * data.ndim, data.dtype)
    return data.copy(data=data.data.map_blocks(to_host, meta=meta, token="dfda_move"))


def units_per(above: Any, below: Any, power: int = 1) -> str:
    """Units in the notation of the CF conventions, such as "K h-1"."""
    return (
        str(above) if str(below) == "1" else f"{above} {below if str(below).isidentifier() else f'({below})'}-{power}"
    )


def other_dims(data: xr.Dataset | xr.DataArray | xr.Variable, dims: Sequence[Hashable]) -> list[Hashable]:
    return [dim for dim in data.dims if dim not in dims]


def _empty_like(variable: xr.Variable, dtype: Any) -> Array:
    return namespace(getattr(variable.data, "_meta", variable.data)).empty(0, dtype)
