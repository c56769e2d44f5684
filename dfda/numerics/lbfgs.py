"""Limited-memory BFGS whose state is plain data, so that it can pause, travel and be stored."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from dfda.errors import ConvergenceError
from dfda.records import Record

MEMORY = 12
WINDOW, TOLERANCE = 20, 1e-3  # it stops when this many iterations gain less than this share of the value
BACKTRACKS = 25

Function = Callable[[np.ndarray], tuple[float, np.ndarray]]


@dataclass
class Search(Record):
    """`steps` and `changes` are rings of the latest moves and gradient changes. `values` are the latest too."""

    point: np.ndarray
    gradient: np.ndarray
    values: list[float]
    steps: np.ndarray
    changes: np.ndarray
    products: np.ndarray  # of each step with each change that is no older; triangular but for the ring's order
    scale: float = 1.0
    pairs: int = 0
    iteration: int = 0
    converged: bool = False

    @classmethod
    def at(cls, point: np.ndarray) -> Self:
        steps, changes = np.zeros((2, MEMORY, len(point)), point.dtype)
        return cls(point, np.zeros(0), [], steps, changes, np.eye(MEMORY, dtype=point.dtype))

    def direction(self) -> np.ndarray:
        """The two-loop recursion, as four matrix-vector products."""
        first = np.linalg.solve(self.products, self.steps @ self.gradient)
        inner = self.scale * (self.gradient - first @ self.changes)
        second = np.linalg.solve(self.products.T, self.products.diagonal() * first - self.changes @ inner)
        return -(inner + second @ self.steps)

    def move(self, step: np.ndarray, value: float, gradient: np.ndarray) -> None:
        change = gradient - self.gradient
        if (curvature := step @ change) > 1e-8 * abs(step @ self.gradient):
            slot = self.pairs % MEMORY
            self.steps[slot], self.changes[slot], self.products[slot] = step, change, 0
            self.products[:, slot] = self.steps @ change
            self.scale, self.pairs = float(curvature / (change @ change)), self.pairs + 1
        else:  # the function bends down here, so a longer step is due
            self.scale *= 2
        self.point, self.gradient, self.values = self.point + step, gradient, [*self.values[-WINDOW:], value]
        self.iteration += 1
        self.converged = len(self.values) > WINDOW and self.values[0] - value <= TOLERANCE * value


def minimize(function: Function, search: Search, until: int) -> Search:
    """Go on from `search`, which is left as it was, to iteration `until` or to convergence."""
    search = copy.deepcopy(search)
    with np.errstate(all="ignore"):
        if not search.values:
            value, search.gradient = function(search.point)
            if not np.isfinite(value + search.gradient.sum()):
                raise ConvergenceError("The loss is not finite at the start. Look for huge values in the data.")
            search.values, search.scale = [value], 1 / max(float(np.linalg.norm(search.gradient)), 1e-12)
        while search.iteration < until and not search.converged:
            _iterate(function, search)
    return search


def _iterate(function: Function, search: Search) -> None:
    """Backtrack until the value falls enough. A step to where it is not finite is just too long."""
    step = search.direction()
    for _ in range(BACKTRACKS):
        if not (slope := step @ search.gradient) < 0:
            break
        value, gradient = function(search.point + step)
        rise = value - search.values[-1]
        if rise <= 1e-4 * slope and np.isfinite(gradient.sum()):
            search.move(step, value, gradient)
            return
        step *= float(np.clip(slope / (2 * (slope - rise)), 0.1, 0.5)) if np.isfinite(rise) else 0.1
    search.converged = True
