"""One part of (C + α I) β = Y, ready for `cg.solve`: preconditioned for iterating, or factorized."""

import math
import operator
from itertools import pairwise
from typing import Any

import numpy as np

from dfda.engine.blocks import Blocks, concatenate
from dfda.engine.calls import Call
from dfda.engine.threads import blas_threads
from dfda.models.ridge.binding import Part
from dfda.models.ridge.costs import Size
from dfda.models.ridge.matrix import Deflated, KernelMatrix, tile_bytes
from dfda.numerics import cg, dense
from dfda.numerics.arrays import Array, like, namespace
from dfda.numerics.lowrank import pivoted_cholesky
from dfda.numerics.preconditioners import Outer, Shifts, by_column

LEAST_FLOAT32_ROWS = 3000  # below this, float64 corrections cost more than float32 saves
FLOAT32_NOISE = 2e-3  # of the penalty
FILL = 0.8  # of the free budget; the rest is for uneven shares, messages and the allocator
OUTER_RANK = 3000


class System:
    """Holds what all penalties and column panels of a part share. `focus` picks the one to solve."""

    inner: cg.Inner | None = None
    name: str
    working: KernelMatrix | Deflated
    _deflation = 1.0  # the size of the working entries beside those of the kernel

    def __init__(self, part: Part, matrix: KernelMatrix, size: Size, scale: float, dtype: Any) -> None:
        self.part, self.matrix, self.size, self.scale, self.dtype = part, matrix, size, scale, dtype
        self._prepare()

    @property
    def noise(self) -> float:
        return rounding(self.size.rows, self.scale * self._deflation, self.dtype)

    def focus(self, columns: slice, seen: Blocks | None, alpha: float) -> None:
        self.columns, self.seen, self.alpha = columns, seen, alpha
        self.deltas = None if self.part.deltas is None else self.part.deltas[columns]

    def apply(self, vectors: Blocks, exact: bool) -> Blocks:
        products = self.matrix(vectors, np.float64) if exact else self.working(vectors, self.dtype)
        return vectors.map(add_penalty, products, self.deltas, self.alpha, self.seen).persist()

    def promote(self) -> bool:
        if self.dtype == np.float64:
            return False
        self.dtype = np.float64
        self._prepare()
        self.focus(self.columns, self.seen, self.alpha)
        return True

    def precondition(self, residuals: Blocks) -> Blocks:
        raise NotImplementedError

    def _prepare(self) -> None:
        raise NotImplementedError

    @property
    def _free_bytes(self) -> float:
        return FILL * (self.size.resources.budget - self.size.base_bytes)


class Iterative(System):
    name = "cg"

    def __init__(self, part: Part, matrix: KernelMatrix, size: Size, scale: float, dtype: Any, alpha: float) -> None:
        self.least_alpha = alpha
        super().__init__(part, matrix, size, scale, dtype)

    def focus(self, columns: slice, seen: Blocks | None, alpha: float) -> None:
        super().focus(columns, seen, alpha)
        try:
            if self.deltas is None:
                self._outer = self._outer or Outer(
                    self.part.pieces, self._factors, seen, self.size.outputs, self._outer_rank
                )
                self.inner, self._inverse = cg.coupled, self._outer(alpha)
            elif seen is not None:
                self.inner, self._inverse = cg.columnwise, by_column(self._factors[0], seen, self.deltas, alpha)
            elif self.size.shifts == 1:
                self.inner, self._inverse = cg.shared, by_column(self._factors[0], None, self.deltas, alpha)
            else:
                self._shifts = self._shifts or Shifts(self._factors[0])
                self.inner = cg.columnwise if np.ptp(self.deltas) else cg.shared
                self._inverse = self._shifts(self.deltas, alpha)
        except np.linalg.LinAlgError:
            if not self.promote():
                raise

    def precondition(self, residuals: Blocks) -> Blocks:
        return self._inverse(residuals, self.seen)

    def _prepare(self) -> None:
        size, pieces = self.size, self.part.pieces
        self._outer: Outer | None = None
        self._shifts: Shifts | None = None
        self._factors, self._inverse = [], None  # type: ignore[assignment]
        self.working, self._deflation = self.matrix, 1.0
        self.matrix.keep(0, None)
        # Woodbury's identity cancels down to α over the largest eigenvalue, which rounding must not reach.
        coarse = self.dtype == np.float32 and rounding(size.rows**2, self.scale, np.float32) < 0.15 * self.least_alpha
        dtype = np.float32 if coarse else np.float64
        most = max(size.largest_rank(dtype) // len(pieces), 8)
        alpha = self.least_alpha / (1.0 if self.part.deltas is None else self.part.deltas.max() or 1.0)
        batch = min(int(np.clip(size.rows / 100, 64, 512)), most)

        def enough(rank: int, trace: float, before: float) -> bool:
            if size.pieces:
                return rank + batch > min(most, self._outer_rank // 3) or trace < alpha
            return rank + batch > most or not size.worth_more_rank(rank, batch, trace, before, alpha, dtype)

        factors = [pivoted_cholesky(piece.kernel, self.matrix.features, dtype, batch, enough) for piece in pieces]
        self._factors = [factor for factor, _ in factors]
        held = sum(rank for _, rank in factors) * size.rows * np.dtype(dtype).itemsize * (2 if size.pieces else 1)
        free = self._free_bytes - held / size.resources.n_workers
        whole = tile_bytes(size.rows, np.float32) + 8 * size.rows * size.inputs <= free * size.resources.n_workers
        if self.dtype == np.float32 and whole and not size.pieces:
            self.working = Deflated(self.matrix, self._factors[0], size.inputs)
            self._deflation = self.working.entry * (self.least_alpha / alpha) / self.scale
        if self.noise > FLOAT32_NOISE * self.least_alpha:
            self.working, self._deflation, self.dtype = self.matrix, 1.0, np.float64
        if self.working is self.matrix:
            self.matrix.keep(free, self.dtype)

    @property
    def _outer_rank(self) -> int:
        return int(min(OUTER_RANK, 100 * (self.size.rows * self.size.outputs) ** 0.3, (self._free_bytes / 64) ** 0.5))


class Direct(System):
    name = "direct"

    def focus(self, columns: slice, seen: Blocks | None, alpha: float) -> None:
        super().focus(columns, seen, alpha)
        one_shift = self.size.shifts == 1 and seen is None and self.deltas is not None and self.deltas[0] > 0
        if self._held is None:
            self._solver = (
                solve_coupled if self.deltas is None else solve_factorized if seen is None else solve_with_gaps
            )
            shift = alpha / self.deltas[0] if one_shift else None  # type: ignore[index]
            factorize = self._solver is solve_factorized
            call = self.matrix.dense(self.dtype)
            # One task, so that the factor may overwrite the matrix.
            call = Call(factorize_kernel, shift, self._threads, call.function, *call.arguments) if factorize else call
            self._held = Blocks([call], self.matrix.features.client).persist()

    def precondition(self, residuals: Blocks) -> Blocks:
        assert self._held is not None
        seen = None if self.seen is None else Call(concatenate, *self.seen.parts)
        weights = self.part.pieces if self.deltas is None else self.deltas
        arguments = (self._held.parts[0], Call(concatenate, *residuals.parts), seen, weights, self.alpha)
        whole = Blocks([Call(solve_directly, self._solver, self._threads, *arguments)], self._held.client).shared()
        ends = np.cumsum([0, *self.matrix.sizes]).tolist()
        parts = [Call(operator.getitem, whole.parts[0], slice(*pair)) for pair in pairwise(ends)]
        return Blocks(parts, whole.client).beside(residuals)

    def _prepare(self) -> None:
        self._held: Blocks | None = None
        room = self._free_bytes - self.size.direct_bytes(self.dtype)
        self.matrix.keep(room / self.size.resources.n_workers, np.float64)  # all tiles go to the one that factorizes

    @property
    def _threads(self) -> int:
        large = self.size.rows * (self.size.outputs if self.size.pieces else 1) > 700
        return self.size.resources.threads_per_worker if large else 1


def choose_system(part: Part, matrix: KernelMatrix, size: Size, scale: float, alpha: float, solver: str) -> System:
    """`scale` is the size of the kernel's entries, and `alpha` the least penalty."""
    cg_dtype, direct_dtype = precisions(size, scale, alpha)
    if solver == "direct" or (solver == "auto" and size.prefers_direct(direct_dtype, cg_dtype, alpha / scale)):
        require_direct_fits(size, direct_dtype)
        return Direct(part, matrix, size, scale, direct_dtype)
    return Iterative(part, matrix, size, scale, cg_dtype, alpha)


def precisions(size: Size, scale: float, alpha: float) -> tuple[Any, Any]:
    """What CG tries first, and what a direct solve does: float32 wherever its rounding is small beside the penalty."""
    noise = rounding(size.rows, scale, np.float32) / alpha if size.rows >= LEAST_FLOAT32_ROWS else np.inf
    plain = size.shifts == 1 and not size.gaps and not size.pieces
    return np.float32 if noise < 1 else np.float64, np.float32 if plain and noise < 0.01 else np.float64


def require_direct_fits(size: Size, dtype: Any) -> None:
    needed = size.base_bytes + size.direct_bytes(dtype)
    size.resources.require(needed, f'solver="direct" on {size.rows:,} curves', 'or use solver="cg"')


def rounding(n_rows: int, scale: float, dtype: Any) -> float:
    return float(np.finfo(dtype).eps) * math.sqrt(n_rows) * scale


def add_penalty(vectors: Array, products: Array, deltas: Any, alpha: float, seen: Any) -> Array:
    result = like(products, vectors, float)
    result = (
        result + alpha * vectors
        if deltas is None
        else result * like(deltas[: vectors.shape[1]], vectors) + alpha * vectors
    )
    return result if seen is None else result * seen


def factorize_kernel(shift: float | None, threads: int, assemble: Any, *arguments: Any) -> Any:
    """None if float32 cannot hold the matrix as positive definite."""
    (matrix,) = assemble(*arguments)
    with blas_threads(threads):
        try:
            return dense.Spectral.of(matrix) if shift is None else dense.Cholesky.of(matrix, shift)
        except np.linalg.LinAlgError:
            return None


def solve_directly(solver: Any, threads: int, held: Any, residuals: Array, *arguments: Any) -> Array:
    """A factorization that fails gives no correction, so the solve stalls and goes on in float64, or raises."""
    with blas_threads(threads):
        try:
            return (
                0 * residuals if held is None else like(solver(held, like(residuals, held[0]), *arguments), residuals)
            )
        except np.linalg.LinAlgError:
            return 0 * residuals


def solve_factorized(factor: Any, residuals: Array, seen: None, deltas: np.ndarray, alpha: float) -> Array:
    return factor.solve(residuals, deltas, alpha)


def solve_with_gaps(matrices: Array, residuals: Array, seen: Array, deltas: np.ndarray, alpha: float) -> Array:
    return dense.solve_observed(matrices[0], residuals, seen, deltas, alpha)


def solve_coupled(matrices: Array, residuals: Array, seen: Any, pieces: list, alpha: float) -> Array:
    xp, (n_rows, width) = namespace(matrices), residuals.shape
    whole = xp.zeros((n_rows, width, n_rows, width))
    for matrix, piece in zip(matrices, pieces, strict=True):
        matrix = xp.tril(matrix) + xp.tril(matrix, -1).T
        if piece.operator is not None:
            whole += matrix[:, None, :, None] * piece.operator(xp.eye(width))[:, None]
        for point in range(width)[piece.columns] if piece.operator is None else ():
            whole[:, point, :, point] += matrix
    seen = np.ones((residuals.size, 1), bool) if seen is None else seen.reshape(-1, 1)
    solution = dense.solve_observed(
        whole.reshape(residuals.size, -1), residuals.reshape(-1, 1), seen, np.ones(1), alpha
    )
    return solution.reshape(residuals.shape)
