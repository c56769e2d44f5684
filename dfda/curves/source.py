"""Cut the plain arrays behind X and y into lazy row blocks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import dask.array as da
import numpy as np

from dfda.curves.layout import Variable
from dfda.curves.samples import Cell, Chunks, Samples, cells, fit_chunks, join_ids, shape_of
from dfda.engine.blocks import Blocks
from dfda.engine.calls import Call, Chunk
from dfda.engine.devices import to_device
from dfda.engine.resources import Resources, active_client
from dfda.numerics.arrays import Array, namespace, on_gpu

BLOCK_BYTES = (2**21, 2**26)  # the smallest and largest block worth making, as float64
SMALL_SAMPLES, SMALL_BYTES = 2000, 2**25  # in-memory data up to this stays off a cluster


@dataclass
class Column:
    """A variable's data as (*samples, *points). A sample dimension that it lacks has length 1."""

    variable: Variable
    data: Any


class Source:
    """The inputs, and perhaps the targets, of one call, with the resources to read them."""

    def __init__(self, samples: Samples, inputs: list[Column], targets: list[Column], device: Any, memory: Any) -> None:
        self.samples, self.inputs, self.targets = samples, inputs, targets
        arrays = [column.data for column in inputs + targets]
        self.lazy = any(isinstance(array, da.Array) for array in arrays)
        self.nbytes = sum(array.nbytes for array in arrays)
        self.on_gpu = any(on_gpu(getattr(array, "_meta", array)) for array in arrays)
        if device not in (None, "cpu", "gpu"):
            raise ValueError(f'device must be None, "cpu" or "gpu"; got {device!r}.')
        small = samples.size <= SMALL_SAMPLES and self.nbytes <= SMALL_BYTES and device != "gpu"
        client = active_client() if self.lazy or not small else None
        self.resources = Resources.find(client, device or ("gpu" if self.on_gpu else "cpu"), memory)

    def chunks(self, extra_width: int = 0, tiled: bool = False) -> Chunks:
        """How to cut the samples into blocks, each of which also makes `extra_width` values a row.

        `tiled` keeps stored chunks that span many samples but few points, so that they need no rechunk.
        """
        columns, n_dims = self.inputs + self.targets, len(self.samples.dims)
        lazy = sorted((item.data for item in columns if isinstance(item.data, da.Array)), key=lambda data: -data.size)
        stored = tuple(
            next((data.chunks[axis] for data in lazy if data.shape[axis] == size), (size,))
            for axis, size in enumerate(self.samples.shape)
        )
        width = extra_width + sum(max(prod(item.data.shape[n_dims:]), item.variable.grid.size) for item in columns)
        values = self._block_bytes(8 * width * self.samples.size) // 8
        rows = -(-values // width)
        if tiled and lazy:
            tile_width = sum(prod(_stored_points(item, n_dims)) for item in columns)
            rows = max(rows, min(BLOCK_BYTES[1] // (8 * tile_width), prod(map(max, stored))))
        return fit_chunks(stored, max(rows, 1))

    def blocks(self, columns: Sequence[Column], chunks: Chunks) -> Blocks:
        """Whole curves: each block is a tuple with a raw (rows, *points) array for each column."""
        parts = [self._parts(column.data, chunks) for column in columns]
        rows = zip(cells(chunks), *parts, strict=True)
        return self._blocks(Call(read_curves, shape_of(cell), self.resources.device, *row) for cell, *row in rows)

    def tiles(self, column: Column, chunks: Chunks) -> Iterator[tuple[Cell, Blocks]]:
        """Each window of the domain in which `column` is stored, with its blocks as `blocks` gives them."""
        n_dims = len(chunks)
        if column.variable.own_dim or not isinstance(column.data, da.Array):
            yield tuple(slice(0, size) for size in column.variable.grid.shape), self.blocks([column], chunks)
            return
        stored = column.data.chunks[n_dims:]
        most = max(self._block_bytes(8 * column.data.size) // (8 * prod(map(max, chunks))), prod(map(max, stored)))
        windows = fit_chunks(stored, most)
        data = self._rechunked(column.data, chunks, windows)
        for window, index in zip(cells(windows), np.ndindex(*map(len, windows)), strict=True):
            rows = zip(cells(chunks), _chunks_of(data, chunks, index), strict=True)
            yield (
                window,
                self._blocks(Call(read_curves, shape_of(cell), self.resources.device, part) for cell, part in rows),
            )

    def meta(self, ndim: int, dtype: Any) -> Array:
        """An empty array of the kind that this source holds."""
        metas = (getattr(column.data, "_meta", column.data) for column in self.inputs)
        return namespace(next(filter(on_gpu, metas), None)).empty((0,) * ndim, dtype)

    def ids(self, chunks: Chunks) -> Blocks:
        return self._blocks(Call(join_ids, self.samples.id_parts(cell)) for cell in cells(chunks))

    def per_sample(self, table: Any, chunks: Chunks) -> Blocks:
        """Blocks of one host value a row, from an array that broadcasts against the samples; or of None."""
        if table is None:
            return self._blocks(None for _ in cells(chunks))
        rows = zip(cells(chunks), self._parts(table, chunks), strict=True)
        return self._blocks(Call(read_rows, shape_of(cell), "cpu", part) for cell, part in rows)

    def _blocks(self, parts: Any) -> Blocks:
        return Blocks(parts, self.resources.client)

    def _block_bytes(self, total: int) -> int:
        affordable = self.resources.budget // (12 * self.resources.threads_per_worker)
        return min(max(-(-total // 8), BLOCK_BYTES[0]), BLOCK_BYTES[1], affordable)

    def _parts(self, data: Any, chunks: Chunks) -> list[Any]:
        if isinstance(data, da.Array):
            n_point_dims = data.ndim - len(chunks)
            return _chunks_of(self._rechunked(data, chunks, (-1,) * n_point_dims), chunks, (0,) * n_point_dims)
        whole = slice(None)
        return [
            data[(*(rows if size > 1 else whole for rows, size in zip(cell, data.shape, strict=False)), ...)]
            for cell in cells(chunks)
        ]

    @staticmethod
    def _rechunked(data: da.Array, chunks: Chunks, points: tuple) -> da.Array:
        samples = (sizes if size > 1 else 1 for sizes, size in zip(chunks, data.shape, strict=False))
        # Plain tasks can be redone one by one after a worker dies; a peer-to-peer rechunk starts over.
        return data.rechunk((*samples, *points), method="tasks")


def read_rows(shape: tuple[int, ...], device: str, part: Array) -> Array:
    """A block (*samples, *points) as (rows, *points)."""
    part = to_device(part, device)
    points = part.shape[len(shape) :]
    return namespace(part).broadcast_to(part, (*shape, *points)).reshape(prod(shape), *points)


def read_curves(shape: tuple[int, ...], device: str, *parts: Array) -> tuple[Array, ...]:
    return tuple(read_rows(shape, device, part) for part in parts)


def _stored_points(column: Column, n_dims: int) -> tuple[int, ...]:
    tiled = isinstance(column.data, da.Array) and not column.variable.own_dim
    return (column.data.chunksize if tiled else column.data.shape)[n_dims:]


def _chunks_of(data: da.Array, chunks: Chunks, window: tuple[int, ...]) -> list[Chunk]:
    return [
        Chunk(data, (*(i if size > 1 else 0 for i, size in zip(index, data.shape, strict=False)), *window))
        for index in np.ndindex(*map(len, chunks))
    ]
