"""Put labels back on blocks of results."""

from collections.abc import Hashable, Sequence
from typing import Any

import xarray as xr

from dfda.curves.lagging import stamp
from dfda.curves.layout import Layout
from dfda.curves.samples import Chunks, cells, shape_of
from dfda.curves.source import Source
from dfda.engine.blocks import Blocks
from dfda.engine.calls import Call, as_chunks, as_dask_array
from dfda.engine.devices import to_device
from dfda.numerics.arrays import Array, namespace


def restore(results: Blocks, source: Source, chunks: Chunks, layout: Layout, inputs: Layout, dtype: Any = float) -> Any:
    """Label blocks that each hold a tuple of (rows, grid points) arrays, one for each variable of `layout`.

    The result is lazy if `source` is, and on the device that its data was on. `inputs` is the training X.
    """
    device = "gpu" if source.on_gpu else "cpu"
    parts = as_chunks(results.parts, results.client) if source.lazy else results.compute()
    arrays = []
    for number, variable in enumerate(layout.variables):
        shape = variable.grid.shape
        shaped = [
            Call(shape_result, part, number, (*shape_of(cell), *shape), device)
            for part, cell in zip(parts, cells(chunks), strict=True)
        ]
        if source.lazy:
            meta = source.meta(len(chunks) + len(shape), dtype)
            arrays.append(as_dask_array(shaped, (*chunks, *((size,) for size in shape)), meta, results.client))
        else:
            arrays.append(_assemble(shaped, chunks, shape))
    if layout.kind == "array" == inputs.kind:
        return arrays[0]
    return stamp(label(arrays, layout, source.samples.dims, _coordinates(source, layout, inputs)), layout.lead)


def label(arrays: Sequence[Any], layout: Layout, dims: Sequence[Hashable], coords: xr.Dataset | None = None) -> Any:
    """Arrays shaped (*dims, *grid) as a DataArray or Dataset like the one that `layout` describes."""
    own = {name: item for variable in layout.variables for name, item in variable.grid.coords.items()}
    taken = {*own, *(dim for variable in layout.variables for dim in variable.grid.dims)}
    if clash := taken & set(dims):
        raise ValueError(f"X has a sample dimension {clash.pop()!r}, which is a domain dimension of the result.")
    names = [str(number) for number in range(len(arrays))] if layout.kind != "Dataset" else layout.names
    result = xr.Dataset() if coords is None else coords.drop_vars([*taken, *names], errors="ignore")
    variables = {
        name: xr.Variable((*dims, *variable.grid.dims), array, variable.attrs)
        for name, variable, array in zip(names, layout.variables, arrays, strict=True)
    }
    result = result.assign(variables).assign_coords({name: item.copy() for name, item in own.items()})
    if layout.kind == "Dataset":
        return result.drop_attrs(deep=False).assign_attrs(layout.attrs)
    array = result[names[0]]
    array.name = layout.names[0]
    return array


def shape_result(part: tuple[Array, ...], number: int, shape: tuple[int, ...], device: str) -> Array:
    return to_device(part[number].reshape(shape), device)


def _assemble(shaped: list[Call], chunks: Chunks, shape: tuple[int, ...]) -> Array:
    blocks = [call() for call in shaped]
    if len(blocks) == 1:
        return blocks[0]
    whole = namespace(blocks[0]).empty((*map(sum, chunks), *shape), blocks[0].dtype)
    for cell, block in zip(cells(chunks), blocks, strict=True):
        whole[cell] = block
    return whole


def _coordinates(source: Source, layout: Layout, inputs: Layout) -> xr.Dataset:
    """X's sample coordinates, and y's scalar ones. A scalar that both had alike, such as a station, follows X."""
    labels = source.samples.labels
    only_x = [
        name
        for name in inputs.scalars
        if name not in layout.scalars and name in labels.coords and not labels[name].ndim
    ]
    scalars = {
        name: item
        for name, item in layout.scalars.items()
        if name not in labels.dims
        and not (name in labels.coords and (labels[name].ndim or item.equals(inputs.scalars.get(name))))
    }
    return labels.drop_vars(only_x).assign_coords(scalars)
