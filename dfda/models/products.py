"""What PCA and linear regression share: one sum of products over the data, by rows or by strips, and its cost."""

from math import prod
from typing import Any

import dask.array as da
import numpy as np
import scipy.linalg
from scipy.sparse.linalg import eigsh

from dfda.curves.source import Column, Source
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
    """What the first pass holds: stored chunks, pointwise moments, and the examples for the gap models."""
    columns, threads = source.inputs + source.targets, source.resources.threads_per_worker
    n_samples, chunks = source.samples.size, source.chunks(tiled=True)
    tile = max(_stored_bytes(column, prod(map(max, chunks)), len(chunks)) for column in columns)
    sizes = [column.variable.grid.size for column in source.inputs]
    rows = [min(n_samples, EXAMPLE_ROWS, max(EXAMPLE_VALUES // size, 16) * 1.5) for size in sizes]
    examples = [
        8 * (count * (size + MAX_RANK**2 // 2) + MAX_RANK * size) for count, size in zip(rows, sizes, strict=True)
    ]
    return 3 * threads * tile + 2 * sum(examples) + 5 * max(examples) + 8 * 50 * width_of(columns) + 64 * n_samples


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
    chunks, threads = source.chunks(tiled=True), source.resources.threads_per_worker
    tile = max(_stored_bytes(column, prod(map(max, chunks)), len(chunks)) for column in source.inputs)
    n_samples = source.samples.size
    # Encoders and strips, the gap models' evidence, and each thread's share of the Gram matrix.
    fixed = 8 * (12 + 2 * MAX_RANK) * width_of(source.inputs) + 3 * threads * tile + other_memory
    fixed += 8 * n_samples * max(n_samples, MAX_RANK**2) * (2 * threads + 3)
    budget = source.resources.budget
    rounds = Rounds(source, chunks, max(0.5 * (budget - fixed), 0.05 * budget))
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


def _stored_bytes(column: Column, rows: int, n_dims: int) -> int:
    """A tile, or the stored chunk that it comes from."""
    data = column.data
    if not isinstance(data, da.Array):
        return 8 * rows * max(prod(data.shape[n_dims:]), column.variable.grid.size)
    return max(prod(data.chunksize), rows * prod(data.chunksize[n_dims:]), min(data.size // 8, 2**23)) * data.itemsize
