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
from dfda.engine.threads import map_on_threads
from dfda.numerics.arrays import Array, like, namespace
from dfda.numerics.tiles import CPU_TILE, Kept, Piece, keep_tiles, kernel_product, tiles

BLOCK_BYTES = 2**26
LEAST_ROWS = 300


class KernelMatrix:
    """Uses symmetry: a pair of blocks gives both K v and Kᵀ u from the same tiles."""

    def __init__(self, kernel: Sequence[Piece], features: Blocks, sizes: list[int], resources: Resources) -> None:
        self.kernel, self.features, self.sizes, self.resources = kernel, features, sizes, resources
        pairs = [(i, j) for i in range(len(sizes)) for j in range(i + 1)]
        self.pairs = sorted(pairs, key=self._entries, reverse=True)  # long tasks first, so that threads end together
        self._shares: dict[Any, float] = {}
        self._kept: dict[Any, list[Any]] = {}
        self._workers: list[str] | None = None
        self._places: list[str | None] = []

    def keep(self, budget: float, *dtypes: Any) -> None:
        """From the next product on, keep tiles in each of `dtypes` in turn, within `budget` bytes on each worker."""
        room = budget * self.resources.n_workers
        self._shares = {}
        for dtype in dtypes:
            needed = tile_bytes(sum(self.sizes), dtype) * len(self.kernel)
            if room > 0:
                self._shares[dtype] = min(room / needed, 1.0)
            room -= needed
        self._kept = {dtype: kept for dtype, kept in self._kept.items() if dtype in self._shares}

    def kept_share(self, dtype: Any) -> float:
        return self._shares.get(dtype, 0.0)

    def __call__(self, vectors: Blocks, dtype: Any) -> Blocks:
        """The product, in `dtype`, beside `vectors`."""
        kept, device = self._tiles(dtype), self.resources.device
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

    def dense(self, dtype: Any) -> Call:
        """A call that makes each piece's whole lower triangle, as (pieces, rows, rows), on one worker."""
        kept = self._tiles(np.float64)
        threads, device = self.resources.threads_per_worker, self.resources.device
        return Call(assemble_kernel, self.kernel, self.pairs, dtype, threads, device, *self.features.parts, *kept)

    def _tiles(self, dtype: Any) -> list[Any]:
        workers = self.resources.workers()
        if workers != self._workers:  # workers came or went: making tiles anew is cheaper than moving them
            self._workers, self._kept = workers, {}
            self._places = balance([self._entries(pair) for pair in self.pairs], workers)
        if dtype not in self._kept and dtype in self._shares:
            exact = self._tiles(np.float64) if dtype == np.float32 else [None] * len(self.pairs)
            calls = [
                Call(
                    store_tiles,
                    self.resources.device,
                    self.kernel,
                    *self._blocks(*pair),
                    dtype,
                    self._shares[dtype],
                    source,
                    worker=place,
                )
                for pair, source, place in zip(self.pairs, exact, self._places, strict=True)
            ]
            self._kept[dtype] = Blocks(calls, self.features.client).persist().parts
        return self._kept.get(dtype, [None] * len(self.pairs))

    def _blocks(self, i: int, j: int) -> tuple[Any, Any]:
        return self.features.parts[i], None if i == j else self.features.parts[j]

    def _entries(self, pair: tuple[int, int]) -> float:
        return self.sizes[pair[0]] * self.sizes[pair[1]] / (2 if pair[0] == pair[1] else 1)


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
    return keep_tiles(kernel, *_on_device(device, a, b), *options)


def multiply_kernel(
    device: str, kernel: Sequence[Piece], a: Array, b: Array | None, *options: Any
) -> tuple[Array, Array]:
    return kernel_product(kernel, *_on_device(device, a, b), *options)


def assemble_kernel(
    kernel: Sequence[Piece], pairs: list[tuple[int, int]], dtype: Any, threads: int, device: str, *held: Any
) -> Array:
    blocks, kept = _on_device(device, *held[: -len(pairs)]), held[-len(pairs) :]
    ends = np.cumsum([0, *map(len, blocks)]).tolist()
    matrix = namespace(blocks[0]).zeros((len(kernel), ends[-1], ends[-1]), dtype)

    def fill(pair: tuple[int, int], stored: Kept | None) -> None:
        i, j = pair
        window = matrix[:, ends[i] : ends[i + 1], ends[j] : ends[j + 1]]
        size = stored.size if stored else 4 * CPU_TILE
        for piece, rows, columns, tile in tiles(kernel, blocks[i], None if i == j else blocks[j], float, size, stored):
            window[piece, rows, columns] = tile

    map_on_threads(fill, threads, pairs, kept)
    return matrix


def _on_device(device: str, *blocks: Array | None) -> list[Any]:
    """Features too large for the device stay on the host, and stream through it."""
    return [None if block is None else to_device(block, device) for block in blocks]


def _cast(block: Array, dtype: Any) -> Array:
    return like(block, block, dtype)
