"""What every kernel ridge solver is given, and what it gives back."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dfda.curves.survey import Rows
from dfda.engine.blocks import Blocks, add, folded, take
from dfda.engine.calls import Call
from dfda.engine.resources import Resources
from dfda.errors import ConvergenceError
from dfda.kernels import Kernel
from dfda.models.ridge.binding import Columns
from dfda.numerics.arrays import Array, priority
from dfda.numerics.lattice import Lattice
from dfda.numerics.tiles import cross_product

DRAW_SEED = 5
GRAM_BYTES = 2**28


def ignore(*_: Any, **__: Any) -> None:
    pass


@dataclass
class Problem:
    """`rows` are blocks of `Rows` with centred targets, perhaps lazy. `report` takes what `Monitor.step` does."""

    rows: Blocks
    n_rows: int
    gaps: bool
    columns: Columns
    resources: Resources
    solver: str
    centers: int | None
    tol: float
    max_iter: int
    seed: int
    report: Callable[..., None] = ignore

    @property
    def gram_bytes(self) -> int:
        """The size of the normal equations that one pass over the curves may gather."""
        return min(GRAM_BYTES, self.resources.budget // (10 * self.resources.threads_per_worker))

    def draw(self, count: float) -> Blocks:
        """Lazy blocks of about `count` rows, the same ones whatever the layout."""
        return self.rows.map(draw_curves, count / self.n_rows, self.seed)

    def require_converged(self, residual: float, n_iter: int, alpha: float) -> None:
        if not residual <= self.tol:
            cause = (
                "Raise max_iter or alpha" if n_iter >= self.max_iter else "Rounding stops it there: raise alpha or tol"
            )
            raise ConvergenceError(
                f"The solve did not converge: its residual is {residual:.3g} after {n_iter} iterations, with "
                f"tol={self.tol:g}, max_iter={self.max_iter} and alpha={alpha:g}. {cause}."
            )


@dataclass
class Solution:
    """Either blocks of training features with (rows, penalties, outputs) coefficients, or a lattice."""

    solver: str
    residual: float
    n_iter: int
    features: Blocks = field(default_factory=lambda: Blocks([]))
    coefficients: Blocks = field(default_factory=lambda: Blocks([]))
    lattice: Lattice | None = None

    def predict(self, kernel: Kernel, columns: Columns, x: Blocks) -> Blocks:
        """Lazy (rows, penalties, outputs) blocks. There is a task for each new block and training block."""
        if self.lattice is not None:
            return x.map(predict_on_lattice, self.lattice)
        pieces = columns.pieces(kernel)
        training = list(zip(self.features.parts, self.coefficients.parts, strict=True))
        sums = (folded([Call(cross_product, pieces, block, *own) for own in training], add) for block in x.parts)
        return Blocks(sums, x.client or self.features.client)


def relative(squares: np.ndarray) -> float:
    """The relative residual, from the squared norms of the residual and of the right side."""
    return math.sqrt(squares[0] / (squares[1] or 1.0))


def draw_order(ids: np.ndarray, seed: int) -> np.ndarray:
    return priority(ids, DRAW_SEED + 16 * seed)


def draw_curves(rows: Rows, share: float, seed: int) -> Rows:
    return rows if share >= 1 else take(rows, np.flatnonzero(draw_order(rows.ids, seed) < share))


def predict_on_lattice(x: Array, lattice: Lattice) -> Array:
    return lattice.predict(x)
