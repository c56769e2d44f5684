"""One part of (C + α I) β = Y, ready for `cg.solve`: preconditioned for iterating."""

from typing import Any

import numpy as np

from dfda.engine.blocks import Blocks
from dfda.models.ridge.binding import Part
from dfda.models.ridge.costs import Size, rounding
from dfda.models.ridge.matrix import Deflated, KernelMatrix, tile_bytes
from dfda.numerics import cg
from dfda.numerics.arrays import Array, like
from dfda.numerics.lowrank import pivoted_cholesky
from dfda.numerics.preconditioners import Outer, Shifts, by_column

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
    """Preconditioned by a low-rank factor, with as many tiles kept as the rest of the budget holds."""

    name = "cg"
    _factors: list[Any]
    _outer: Outer | None
    _shifts: Shifts | None
    _inverse: Any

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
        self._factors, self._outer, self._shifts, self._inverse = [], None, None, None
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


def add_penalty(vectors: Array, products: Array, deltas: Any, alpha: float, seen: Any) -> Array:
    result = like(products, vectors, float)
    result = (
        result + alpha * vectors
        if deltas is None
        else result * like(deltas[: vectors.shape[1]], vectors) + alpha * vectors
    )
    return result if seen is None else result * seen
