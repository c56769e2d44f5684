"""Bring arrays to chunks of whole curves within a memory budget, through scratch arrays on disk if need be."""

from __future__ import annotations

import math
import uuid
from collections.abc import Collection, Hashable
from dataclasses import dataclass

import dask.array as da
import numpy as np
import xarray as xr
import zarr
from dask.array.core import normalize_chunks
from dask.utils import format_bytes

STORED_CHUNK_BYTES = 32 * 2**20
LARGEST_TASK_BYTES = 256 * 2**20
COPIES_PER_TASK = 8  # a block, its pieces, its encoded form and what the scheduler has read ahead

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Budget:
    """The bytes that one worker may use, and the threads that share them."""

    memory: int
    threads: int

    @property
    def task_bytes(self) -> int:
        return min(self.memory // (COPIES_PER_TASK * self.threads), LARGEST_TASK_BYTES)


def to_whole_curves(
    name: Hashable, variable: xr.Variable, domain: Collection[Hashable], budget: Budget, scratch: zarr.Group
) -> tuple[xr.Variable, Shape]:
    """Return `variable` with tasks that each write whole stored chunks, and the shape of those chunks.

    If it has to pass through `scratch`, that pass is computed now.
    """
    shape, itemsize = variable.shape, max(variable.dtype.itemsize, 1)
    whole = [dim in domain for dim in variable.dims]
    curve_bytes = itemsize * math.prod(size for size, is_whole in zip(shape, whole, strict=True) if is_whole)
    if curve_bytes > budget.memory // 2:
        raise ValueError(
            f"One curve of {name!r} takes {format_bytes(curve_bytes)}, and writing it takes twice that, more than "
            f"memory={format_bytes(budget.memory)}. Raise memory, or cut the series into shorter curves."
        )
    limit = max(budget.task_bytes // itemsize, 1)
    data = _as_dask(variable, budget.task_bytes)
    source = tuple(map(int, data.chunksize))
    curves = tuple(size if is_whole else chunk for size, chunk, is_whole in zip(shape, source, whole, strict=True))
    stored = _resized(curves, shape, whole, min(limit, STORED_CHUNK_BYTES // itemsize))
    # A stored chunk needs every source chunk that it touches to be in memory at once.
    if math.prod(map(max, source, stored)) > max(2 * limit, 2 * math.prod(source)) and data.dtype.kind in "biufcmM":
        task = _grown(stored, shape, [not is_whole for is_whole in whole], limit)
        data = _through_disk(data, _grown(source, shape, whole, limit), task, scratch)
    else:
        data = data.rechunk(stored)
    return xr.Variable(variable.dims, data, variable.attrs, variable.encoding), stored


def _as_dask(variable: xr.Variable, task_bytes: int) -> da.Array:
    if variable.chunks is not None:
        return variable.data
    # An open file is read along its own chunks, since each read decompresses them whole.
    preferred = variable.encoding.get("preferred_chunks", {})
    smallest = tuple(min(preferred.get(dim, 1), size) for dim, size in variable.sizes.items())
    limit = task_bytes // max(variable.dtype.itemsize, 1)
    chunks = _grown(smallest, variable.shape, [True] * variable.ndim, limit)
    return variable.chunk(dict(zip(variable.dims, chunks, strict=True)), name=f"dfda_read-{uuid.uuid4().hex}").data


def _grown(chunk: Shape, shape: Shape, free: list[bool], limit: int) -> Shape:
    """Multiply a chunk along its `free` axes, the last first, up to `limit` elements."""
    result = list(chunk)
    for axis in np.flatnonzero(free)[::-1]:
        result[axis] = min(shape[axis], result[axis] * max(limit // math.prod(result), 1))
    return tuple(result)


def _resized(chunk: Shape, shape: Shape, whole: list[bool], limit: int) -> Shape:
    """Split or merge a chunk along its sample axes to at most `limit` elements, or to one curve."""
    result, free = list(chunk), [not is_whole for is_whole in whole]
    for axis in np.flatnonzero(free):
        fitting = max(limit // (math.prod(result) // result[axis]), 1)
        result[axis] = math.ceil(result[axis] / math.ceil(result[axis] / fitting))
    return _grown(tuple(result), shape, free, limit)


def _through_disk(data: da.Array, read: Shape, task: Shape, scratch: zarr.Group) -> da.Array:
    """Write `data` in pieces that both the `read` blocks and the `task` blocks are made of, and read it back."""
    pieces = tuple(map(min, read, task))
    # Two tasks must never write one piece.
    read = tuple(r if r == size else r // p * p for r, p, size in zip(read, pieces, data.shape, strict=True))
    staged = scratch.create_array(uuid.uuid4().hex, shape=data.shape, chunks=pieces, dtype=data.dtype, compressors=None)
    data.rechunk(read).store(staged, lock=False)
    return da.from_zarr(staged, chunks=normalize_chunks(task, data.shape), name=f"dfda_restage-{uuid.uuid4().hex}")
