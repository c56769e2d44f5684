"""Rearrange one dimension into rows and slots by a table of indices, lazily and in a few tasks per block."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from itertools import pairwise
from typing import Any

import dask
import dask.array as da
import numpy as np
import xarray as xr
from dask.utils import parse_bytes

EMPTY = -1  # in a table: nothing goes here
LINKS = ("grid_mapping", "cell_measures", "bounds")  # the only encodings that outlive a change of shape


def links(variable: xr.Variable) -> dict[str, Any]:
    """Return the part of a variable's encoding that names other variables."""
    return {key: variable.encoding[key] for key in LINKS if key in variable.encoding}


def as_slice(rows: np.ndarray) -> slice | np.ndarray:
    """Return consecutive rows as a slice, which is a view in NumPy and cheap in Dask."""
    return slice(int(rows[0]), int(rows[-1]) + 1) if rows.size and (np.diff(rows) == 1).all() else rows


def ranks(groups: np.ndarray, within: np.ndarray | None = None) -> np.ndarray:
    """Number the members of each group from 0, in order of `within`, or else of appearance."""
    order = np.argsort(groups, kind="stable") if within is None else np.lexsort((within, groups))
    counts = np.bincount(groups)
    result = np.empty_like(order)
    result[order] = np.arange(order.size) - np.repeat(np.cumsum(counts) - counts, counts)
    return result


def index_table(places: Sequence[Any], sources: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Return a table of `shape` that holds `sources` at `places`, and EMPTY elsewhere."""
    table = np.full(shape, EMPTY, dtype=np.int64)
    table[tuple(places)] = sources
    return table


def take(values: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Index the last axis of `values`, with a missing value wherever the index is EMPTY."""
    return _blank(values[..., index], index == EMPTY)


def merge_dims(variable: xr.Variable, dims: Sequence[Hashable], name: Hashable) -> xr.Variable:
    """Flatten `dims` into one last dimension, block by block."""
    variable = variable.transpose(..., *dims)
    data, kept = variable.data, variable.ndim - len(dims)
    if isinstance(data, da.Array):
        data = data.rechunk(dict.fromkeys(range(kept + 1, data.ndim), -1))
    flat = data.reshape(*variable.shape[:kept], -1)
    return xr.Variable((*variable.dims[:kept], name), flat, variable.attrs, links(variable))


def gather(
    variable: xr.Variable, dim: Hashable, table: np.ndarray, series: xr.Variable, into: tuple[Hashable, Hashable]
) -> xr.Variable:
    """Replace `dim` by the two dimensions `into`, which come last.

    Parameters
    ----------
    table : (series, rows, slots)
        The index along `dim` that fills each place, or EMPTY.
    series
        Which layer of `table` applies, along other dimensions. A scalar 0 when there is one layer.
    """
    if lacking := {name: size for name, size in series.sizes.items() if name not in variable.dims}:
        variable = variable.set_dims({**lacking, **variable.sizes})
    variable = variable.transpose(..., dim)
    others = variable.dims[:-1]
    layers = series.set_dims(others).values
    data = variable.data
    result = _gather_lazily(data, table, layers) if isinstance(data, da.Array) else _gather_block(data, table, layers)
    return xr.Variable((*others, *into), result, variable.attrs, links(variable))


def _with_missing(dtype: np.dtype) -> tuple[np.dtype, Any]:
    """Return the narrowest type that holds `dtype` and a missing value, and that value."""
    if dtype.kind in "mM":
        return dtype, dtype.type("NaT")
    if dtype.kind in "biufc":
        return np.promote_types(dtype, np.float32), np.nan
    return dtype, dtype.type() if dtype.kind in "SU" else np.nan


def _blank(values: np.ndarray, where: np.ndarray) -> np.ndarray:
    if not where.any():
        return values
    dtype, missing = _with_missing(values.dtype)
    values = values.astype(dtype, copy=False)
    values[..., where] = missing
    return values


def _gather_block(block: np.ndarray, table: np.ndarray, layers: np.ndarray, dtype: Any = None) -> np.ndarray:
    shape = (*block.shape[:-1], *table.shape[1:])
    if len(table) == 1:
        rows = as_slice(table.ravel())
        is_regular = isinstance(rows, slice) and rows.start != EMPTY
        result = block[..., rows].reshape(shape) if is_regular else take(block, table[0])
    else:
        index = table.reshape(len(table), -1)[layers]
        picked = np.take_along_axis(block, index, axis=-1)
        result = _blank(picked, np.broadcast_to(index == EMPTY, picked.shape)).reshape(shape)
    return result if dtype is None else result.astype(dtype, copy=False)


def _row_blocks(table: np.ndarray, chunks: tuple[int, ...]) -> list[int]:
    """Return where blocks of rows begin and end, so that each holds about one source chunk."""
    used = table != EMPTY
    filled = used.sum(axis=2).mean(axis=0)
    first_source = np.cumsum(filled) - filled + (table[used].min() if used.any() else 0)
    chunk = np.searchsorted(np.cumsum(chunks)[:-1], first_source, side="right")
    return [0, *(np.flatnonzero(np.diff(chunk)) + 1).tolist(), table.shape[1]]


def _gather_lazily(data: da.Array, table: np.ndarray, layers: np.ndarray) -> da.Array:
    axis = data.ndim - 1
    edges = _row_blocks(table, data.chunks[axis])
    local, needed = np.empty(table.shape, np.int32), []
    for begin, end in pairwise(edges):
        part = table[:, begin:end]
        sources = np.unique(part[part != EMPTY])
        needed.append(sources if sources.size else np.zeros(1, int))
        local[:, begin:end] = np.where(part == EMPTY, EMPTY, np.searchsorted(sources, part))
    row_chunks = tuple(np.diff(edges).tolist())
    dtype = _with_missing(data.dtype)[0] if (table == EMPTY).any() else data.dtype

    # A year of global maps is too much for one block, so split the other dimensions if need be.
    longest = max(row_chunks) * table.shape[2]
    other_chunks = data.chunks[:axis]
    if np.prod(data.chunksize[:axis]) * longest * dtype.itemsize > 2 * parse_bytes(dask.config.get("array.chunk-size")):
        other_chunks = da.core.normalize_chunks(
            (*["auto"] * axis, -1), (*data.shape[:axis], longest), dtype=np.dtype(f"V{dtype.itemsize}")
        )[:axis]
    data = data[..., as_slice(np.concatenate(needed))].rechunk((*other_chunks, tuple(map(len, needed))))

    others = tuple(f"other{number}" for number in range(axis))
    layer_chunks = tuple(chunks if size > 1 else 1 for chunks, size in zip(other_chunks, layers.shape, strict=True))
    return da.blockwise(
        _gather_block,
        (*others, "row", "slot"),
        *(data, (*others, "row")),
        *(da.from_array(local, chunks=(-1, row_chunks, -1)), ("layer", "row", "slot")),
        *(da.from_array(layers, chunks=layer_chunks), others),
        *(dtype, None),
        adjust_chunks={"row": row_chunks, **dict(zip(others, other_chunks, strict=True))},
        align_arrays=False,
        concatenate=True,
        token="dfda_gather",
        meta=np.empty((0,) * (axis + 2), dtype),
    )
