"""One part of (C + α I) β = Y, factorized whole on one worker."""

import operator
from contextlib import suppress
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from dfda.engine.blocks import Blocks, concatenate
from dfda.engine.calls import Call
from dfda.engine.threads import blas_threads, map_on_threads
from dfda.models.ridge.matrix import on_device
from dfda.models.ridge.systems import System
from dfda.numerics import dense
from dfda.numerics.arrays import Array, like, namespace
from dfda.numerics.tiles import CPU_TILE, Kept, Piece, tiles

HEAD_COLUMNS = 64


class Direct(System):
    """`precondition` is the factorization's solve, which `cg.solve` repeats on float64 residuals."""

    name = "direct"
    _held: Blocks | None

    def focus(self, columns: slice, seen: Blocks | None, alpha: float) -> None:
        super().focus(columns, seen, alpha)
        if self._held is None:
            matrix, resources = self.matrix, self.size.resources
            whole = Whole(self.part.pieces, matrix.pairs, self.dtype, self._threads, resources.device)
            held = (*matrix.features.parts, *matrix.tiles(np.float64))
            if self.deltas is None or seen is not None:
                call = Call(assemble_kernel, whole, None, *held)
            else:
                shift = alpha / self.deltas[0] if self.size.shifts == 1 and self.deltas[0] > 0 else None
                call = Call(factorize_kernel, whole, shift, *held)
            self._held = Blocks([call], matrix.features.client).persist()

    def precondition(self, residuals: Blocks) -> Blocks:
        assert self._held is not None
        seen = None if self.seen is None else Call(concatenate, *self.seen.parts)
        arguments = (Call(concatenate, *residuals.parts), seen, self.part.pieces, self.deltas, self.alpha)
        whole = Blocks(
            [Call(solve_directly, self._held.parts[0], self._threads, *arguments)], self._held.client
        ).shared()
        ends = np.cumsum([0, *self.matrix.sizes]).tolist()
        parts = [Call(operator.getitem, whole.parts[0], slice(*pair)) for pair in pairwise(ends)]
        return Blocks(parts, whole.client).beside(residuals)

    def _prepare(self) -> None:
        self._held = None
        room = self._free_bytes - self.size.direct_bytes(self.dtype)
        self.matrix.keep(room / self.size.resources.n_workers, np.float64)  # all tiles go to the one that factorizes

    @property
    def _threads(self) -> int:
        large = self.size.rows * (self.size.outputs if self.size.pieces else 1) > 700
        return self.size.resources.threads_per_worker if large else 1


class Whole(NamedTuple):
    """How to put a whole kernel matrix together from its blocks of features, and the kept tiles of their `pairs`."""

    kernel: list[Piece]
    pairs: list[tuple[int, int]]
    dtype: Any
    threads: int
    device: str

    def blocks(self, held: tuple) -> list[Array]:
        return on_device(self.device, *held[: -len(self.pairs)])


def assemble_kernel(whole: Whole, head: Array | None, *held: Any) -> Array:
    """Each piece's lower triangle as (pieces, rows, rows), less `head` times its transpose if there is one."""
    blocks = whole.blocks(held)
    spans = [slice(*pair) for pair in pairwise(np.cumsum([0, *map(len, blocks)]).tolist())]
    matrix = namespace(blocks[0]).zeros((len(whole.kernel), spans[-1].stop, spans[-1].stop), whole.dtype)

    def fill(pair: tuple[int, int], kept: Kept | None) -> None:
        i, j = pair
        own = tiles(
            whole.kernel, blocks[i], None if i == j else blocks[j], float, kept.size if kept else 2 * CPU_TILE, kept
        )
        for piece, rows, columns, tile in own:
            rest = tile if head is None else tile - head[spans[i]][rows] @ head[spans[j]][columns].T
            matrix[piece, spans[i], spans[j]][rows, columns] = rest

    map_on_threads(fill, whole.threads, whole.pairs, held[-len(whole.pairs) :])
    return matrix


def factorize_kernel(whole: Whole, shift: float | None, *held: Any) -> dense.Cholesky | dense.Spectral | None:
    """The Cholesky factor of K + `shift` I, or without a shift the spectrum of K. None if rounding prevents it."""
    try:
        head = None
        if shift is not None and whole.dtype == np.float32:
            blocks, kernel = whole.blocks(held), whole.kernel[0].kernel
            head = dense.cholesky_head(
                concatenate(*(kernel.matrix(own, blocks[0][:HEAD_COLUMNS]) for own in blocks)), shift
            )
        (matrix,) = assemble_kernel(whole, head, *held)
        with blas_threads(whole.threads):
            return dense.Spectral.of(matrix) if shift is None else dense.Cholesky.of(matrix, shift, head)
    except np.linalg.LinAlgError:
        return None


def solve_directly(
    held: Any, threads: int, residuals: Array, seen: Any, kernel: list[Piece], deltas: Any, alpha: float
) -> Array:
    """A factorization that fails gives no correction, so the solve stalls and goes on in float64, or raises."""
    with blas_threads(threads), suppress(np.linalg.LinAlgError):
        if held is not None:
            targets = like(residuals, held[0])
            if deltas is None:
                return like(dense.solve_coupled(held, kernel, targets, seen, alpha), residuals)
            if seen is None:
                return like(held.solve(targets, deltas, alpha), residuals)
            return like(dense.solve_observed(held[0], targets, seen, deltas, alpha), residuals)
    return 0 * residuals
