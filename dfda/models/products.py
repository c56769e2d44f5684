"""What PCA and linear regression share: one sum of products over the data, by rows or by strips, and its cost."""

from math import prod
from typing import Any

import dask.array as da
import numpy as np
import scipy.linalg
from scipy.sparse.linalg import eigsh

from dfda.curves.source import BLOCK_BYTES, Column, Source
from dfda.curves.strips import Rounds, Wide
from dfda.curves.survey import EXAMPLE_ROWS, EXAMPLE_VALUES, Survey
from dfda.engine.blocks import FAN_IN, Blocks, add
from dfda.engine.events import Monitor
from dfda.engine.threads import blas_threads, local_threads
from dfda.numerics.arrays import pieces, to_host
from dfda.numerics.gaps import MAX_RANK

LARGE_SUM = 2**24  # bytes; partial sums this large are made a few at a time
LARGE_MATRIX = 1000  # rows
REMEDY = "coarsen the curves, or store them in chunks of a few whole curves with dfda.write_curves"


def width_of(columns: list[Column]) -> int:
    return sum(column.variable.grid.size for column in columns)


def is_wide(source: Source) -> bool:
    """Whether products of curves are fewer than products of points."""
    return width_of(source.inputs) > source.samples.size


def sum_blocks(blocks: Blocks, size: float, survey: Survey, monitor: Monitor) -> Any:
    """The sum of blocks of `size` bytes each, on the host."""
    total, threads = None, survey.source.resources.threads
    for wave in pieces(len(blocks), threads if size > LARGE_SUM else len(blocks)):
        part = to_host(Blocks(blocks.parts[wave], blocks.client).sum())
        total = part if total is None else add(total, part)
        monitor.step(wave.stop / len(blocks), survey.n_samples * (wave.stop - wave.start) // len(blocks))
    return total


def sum_memory(source: Source, size: float) -> float:
    """What `sum_blocks` holds."""
    threads, n_blocks = source.resources.threads_per_worker, prod(map(len, source.chunks()))
    waiting = 0 if size > LARGE_SUM else FAN_IN * int(np.log2(n_blocks) / 2 + 1)
    return size * (3 * min(threads, n_blocks) + waiting + 2)


def survey_memory(source: Source) -> float:
    """What the first pass holds: tiles, pointwise moments, and the examples that the gap models are fitted to."""
    columns, n_samples = source.inputs + source.targets, source.samples.size
    examples = []
    for column in source.inputs:
        size = column.variable.grid.size
        rows = min(EXAMPLE_ROWS, max(EXAMPLE_VALUES // size, 16))
        examples.append(8 * min(n_samples, rows + 2 * rows**0.5) * (size + MAX_RANK**2))
    fitting = 2 * sum(examples) + 2.5 * max(examples) + 8 * 20 * width_of(columns)
    return _tile_memory(source, columns) + fitting + 64 * n_samples


def row_memory(source: Source, columns: list[Column]) -> float:
    """What reading whole curves holds. A curve that is stored in parts brings all of its chunks along."""
    resources, n_dims = source.resources, len(source.samples.dims)
    block = 8 * prod(map(max, source.chunks())) * width_of(columns)
    lazy = [column.data for column in columns if isinstance(column.data, da.Array)]
    slabs = sum(prod(data.chunksize[:n_dims]) * prod(data.shape[n_dims:]) * data.itemsize for data in lazy)
    stored = min(3 * resources.threads_per_worker * slabs, 2 * sum(data.nbytes for data in lazy))
    return 5 * block * min(resources.threads_per_worker, prod(map(len, source.chunks()))) + stored


def plan_rounds(source: Source, other_memory: float) -> tuple[Rounds, float]:
    """The rounds that fit beside `other_memory`, and all that they hold."""
    chunks, threads, n_samples = source.chunks(tiled=True), source.resources.threads_per_worker, source.samples.size
    # The encoders, the gap models' evidence, and each thread's share of the Gram matrix.
    fixed = 8 * (10 + MAX_RANK) * width_of(source.inputs) + _tile_memory(source, source.inputs) + other_memory
    fixed += 8 * n_samples * max(n_samples, MAX_RANK**2) * (2 * threads + 3)
    budget = source.resources.budget
    rounds = Rounds(source, chunks, max(0.7 * (budget - fixed) - Rounds.scratch(source), 0.05 * budget))
    return rounds, fixed + rounds.memory


def principal_weights(wide: Wide, count: int, seed: int) -> tuple[np.ndarray, np.ndarray, float]:
    """The largest sums of squares along orthogonal directions, the samples' unit scores on those, and the total."""
    gram = wide.gram()
    gram -= gram.mean(axis=0)
    gram -= gram.mean(axis=1, keepdims=True)
    return (*leading_eigenpairs(gram, count, seed), float(np.trace(gram)))


def leading_eigenpairs(matrix: np.ndarray, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Largest first. Eigenvalues that are only rounding errors are 0."""
    size = len(matrix)
    with blas_threads(local_threads() if size > LARGE_MATRIX else 1):
        if size > max(LARGE_MATRIX, 20 * count) and np.trace(matrix) > 0:
            values, vectors = eigsh(matrix, count, which="LA", v0=np.random.default_rng(seed).normal(size=size))
        else:
            subset = (size - count, size - 1) if 4 * count < size else None
            values, vectors = scipy.linalg.eigh(matrix, subset_by_index=subset, driver="evr" if subset else "evd")
    values, vectors = values[::-1][:count], vectors[:, ::-1][:, :count]
    return np.where(values > 1e-14 * max(values[0], 0), values, 0.0), np.ascontiguousarray(vectors)


def _tile_memory(source: Source, columns: list[Column]) -> float:
    """Each thread has a stored chunk or a tile in hand, and the next on its way."""
    resources, chunks = source.resources, source.chunks(tiled=True)
    rows, threads, tiles = prod(map(max, chunks)), resources.threads_per_worker, []
    for data in (column.data for column in columns):
        if isinstance(data, da.Array):
            joined = min(data.size / 8, BLOCK_BYTES[1] / 8, resources.budget / (96 * threads))
            tiles.append(data.itemsize * max(prod(data.chunksize), rows * prod(data.chunksize[len(chunks) :]), joined))
        else:
            tiles.append(8 * rows * prod(data.shape[len(chunks) :]))
    return 3 * threads * max(tiles)
