"""The kernel matrix as an operator: one task for each pair of row blocks, with as many tiles kept as fit."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from dfda.engine.blocks import Blocks, add, folded
from dfda.engine.calls import Call
from dfda.engine.devices import to_device
from dfda.engine.resources import Resources, balance
from dfda.kernels import Linear
from dfda.numerics.arrays import Array, like, namespace, to_host
from dfda.numerics.lowrank import LowRank
from dfda.numerics.tiles import CPU_TILE, Factor, Kept, Piece, ScalarKernel, keep_tiles, kernel_product

BLOCK_BYTES = 2**26
LEAST_ROWS = 300
HEAD_RANK = 48


class KernelMatrix:
    """Uses symmetry: a pair of blocks gives both K v and Kᵀ u from the same tiles."""

    def __init__(self, kernel: Sequence[Piece], features: Blocks, sizes: list[int], resources: Resources) -> None:
        self.kernel, self.features, self.sizes, self.resources = kernel, features, sizes, resources
        pairs = [(i, j) for i in range(len(sizes)) for j in range(i + 1)]
        self.pairs = sorted(pairs, key=self._entries, reverse=True)  # long tasks first, so that threads end together
        self.kept_dtype: Any = None
        self.kept_share = 0.0
        self._kept: list[Any] | None = None
        self._workers: list[str] | None = None
        self._places: list[str | None] = []

    def keep(self, budget: float, dtype: Any) -> None:
        """From the next product on, keep tiles in `dtype`, within `budget` bytes on each worker."""
        needed = tile_bytes(sum(self.sizes), dtype) * len(self.kernel)
        self.kept_dtype, self._kept = dtype, None
        self.kept_share = float(np.clip(budget * self.resources.n_workers / needed, 0, 1))

    def __call__(self, vectors: Blocks, dtype: Any) -> Blocks:
        """The product, in `dtype`, beside `vectors`."""
        kept, device = self.tiles(dtype), self.resources.device
        own = vectors.parts if vectors.client else vectors.map(_cast, dtype).persist().parts
        calls = [
            Call(multiply_kernel, device, self.kernel, *self._blocks(i, j), stored, own[i], own[j], dtype, worker=place)
            for (i, j), stored, place in zip(self.pairs, kept, self._places, strict=True)
        ]
        results = Blocks(calls, self.features.client).shared().parts
        summands: list[list[Call]] = [[] for _ in self.sizes]
        for pair, result in zip(self.pairs, results, strict=True):
            for side, block in enumerate(pair):
                summands[block].append(Call(operator.getitem, result, side))
        return Blocks((folded(terms, add) for terms in summands), self.features.client).beside(vectors)

    def tiles(self, dtype: Any) -> list[Any]:
        """For each pair, its kept tiles or None."""
        workers = self.resources.workers()
        if workers != self._workers:  # workers came or went: making tiles anew is cheaper than moving them
            self._workers, self._kept = workers, None
            self._places = balance([self._entries(pair) for pair in self.pairs], workers)
        if not self.kept_share or dtype != self.kept_dtype:
            return [None] * len(self.pairs)
        if self._kept is None:
            calls = [
                Call(
                    store_tiles,
                    self.resources.device,
                    self.kernel,
                    *self._blocks(*pair),
                    dtype,
                    self.kept_share,
                    worker=place,
                )
                for pair, place in zip(self.pairs, self._places, strict=True)
            ]
            self._kept = Blocks(calls, self.features.client).persist().parts
        return self._kept

    def _blocks(self, i: int, j: int) -> tuple[Any, Any]:
        return self.features.parts[i], None if i == j else self.features.parts[j]

    def _entries(self, pair: tuple[int, int]) -> float:
        return self.sizes[pair[0]] * self.sizes[pair[1]] / (2 if pair[0] == pair[1] else 1)


class Deflated:
    """The same product as A (Aᵀ v) + (K − A Aᵀ) v, with all tiles of the second term kept in float32.

    A is the head of the preconditioner's factor. What it leaves has entries, and so rounding errors, about a
    hundred times smaller than those of K, which saves float64 corrections.
    """

    def __init__(self, matrix: KernelMatrix, factor: Blocks, width: int) -> None:
        self.head = factor.map(_head).persist()
        extended = matrix.features.map(_with_head, self.head).persist()
        rest = ScalarKernel([*matrix.kernel[0].kernel.terms, (-1.0, [Factor(Linear(), slice(width, None))])])
        self.rest = KernelMatrix([Piece(rest)], extended, matrix.sizes, matrix.resources)
        self.rest.keep(np.inf, np.float32)
        self.entry = extended.map(sum_diagonal, self.rest.kernel).sum() / sum(matrix.sizes) / 12

    def __call__(self, vectors: Blocks, dtype: Any) -> Blocks:
        weights = to_host(self.head.map(_project, vectors).sum())
        return self.rest(vectors, dtype).map(_add_head, self.head, weights).beside(vectors)


def sum_diagonal(features: Array, kernel: Sequence[Piece]) -> float:
    """The trace of the largest of the first pieces, which tells the size of the kernel's entries."""
    return max(float(piece.kernel.diagonal(features).sum()) for piece in kernel[:8])


def block_count(n_rows: int, width: int, resources: Resources) -> int:
    """Enough blocks for two pairs a thread, and for each to be small beside the budget."""
    for_threads = min(max(2 * math.ceil(math.sqrt(resources.threads)), 4), n_rows // LEAST_ROWS)
    affordable = min(
        BLOCK_BYTES * (16 if resources.device == "gpu" else 1), resources.budget // (24 * resources.threads_per_worker)
    )
    return max(for_threads, math.ceil(8 * n_rows * width / affordable), 1)


def tile_bytes(n_rows: int, dtype: Any) -> float:
    return n_rows * (n_rows + min(n_rows, CPU_TILE)) / 2 * np.dtype(dtype).itemsize


def store_tiles(device: str, kernel: Sequence[Piece], a: Array, b: Array | None, *options: Any) -> Kept:
    return keep_tiles(kernel, *on_device(device, a, b), *options)


def multiply_kernel(
    device: str, kernel: Sequence[Piece], a: Array, b: Array | None, *options: Any
) -> tuple[Array, Array]:
    return kernel_product(kernel, *on_device(device, a, b), *options)


def on_device(device: str, *blocks: Array | None) -> list[Any]:
    """Features too large for the device stay on the host, and stream through it."""
    return [None if block is None else to_device(block, device) for block in blocks]


def _head(state: LowRank) -> Array:
    return state.factor[:, :HEAD_RANK].astype(np.float64)


def _with_head(features: Array, head: Array) -> Array:
    return namespace(features).hstack([features, head])


def _project(head: Array, vectors: Array) -> Array:
    return head.T @ like(vectors, head)


def _add_head(products: Array, head: Array, weights: np.ndarray) -> Array:
    return like(products, head) + head @ like(weights, head)


def _cast(block: Array, dtype: Any) -> Array:
    return like(block, block, dtype)
