"""Preconditioned block conjugate gradient, with its residual recomputed in float64."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from dfda.numerics.arrays import Array, RowBlocks, like, namespace, to_host

Inner = Callable[[Array, Array], Array]
HISTORY = 40  # steps that a cluster remembers, and does again when a worker dies
PATIENCE = 25  # steps in float32 without progress before the true residual is looked at


def shared(a: Array, b: Array) -> Array:
    """The inner product for columns with the same matrix: they share one search space."""
    return a.T @ b


def columnwise(a: Array, b: Array) -> Array:
    """The inner product for columns with their own shifts or gaps, which a shared space would make diverge."""
    return namespace(a).einsum("ij,ij->j", a, b)


def coupled(a: Array, b: Array) -> Array:
    """The inner product for a matrix that mixes the columns."""
    return columnwise(a, b).sum()


class System(Protocol):
    """A positive definite matrix. With `inner` None, `precondition` is a direct solve, and is only repeated."""

    inner: Inner | None
    dtype: Any

    @property
    def noise(self) -> float:
        """The error of `apply` in the working precision, for a vector of norm 1."""

    def apply(self, vectors: Any, exact: bool) -> Any: ...
    def precondition(self, residuals: Any) -> Any: ...
    def promote(self) -> bool:
        """Go on in float64. False if it already does."""


class Solved(NamedTuple):
    solution: Any
    residual: float
    n_iter: int


class _Direction(NamedTuple):
    search: RowBlocks
    image: RowBlocks  # the matrix times `search`
    curvature: np.ndarray


def solve(
    system: System,
    targets: RowBlocks,
    start: RowBlocks | None,
    goal: float,
    max_iter: int,
    on_step: Callable[[RowBlocks, float], None],
) -> Solved:
    """Iterate until the true relative residual is under `goal`, stops falling, or `max_iter` is spent.

    Steps run in the system's working precision. Whenever their rounding could rival the residual, it is replaced
    by the true one. The caller judges the result.
    """
    scale = norm(targets)
    solution = targets.map(_zeros).persist()
    best, residuals = Solved(solution, float(scale > 0), 0), targets
    if start is not None and scale:
        solution, residuals = start, _true_residuals(system, targets, start)
        best = Solved(start, norm(residuals) / scale, 0)
    n_iter, stalls, direction = 0, 0, None
    while best.residual > goal and n_iter < max_iter and stalls < 2:
        if system.inner is None:
            solution, n_iter = solution.map(_moved, system.precondition(residuals), 1.0).persist(), n_iter + 1
        else:
            checked, lowest, waited = solution, math.inf, 0
            while True:
                if direction and n_iter % HISTORY == 0:
                    solution, residuals, checked = _cut_loose(targets, solution, residuals, checked)
                    search, image = _cut_loose(targets, direction.search, direction.image)
                    direction = _Direction(search, image, direction.curvature)
                    best = best._replace(solution=_cut_loose(targets, best.solution)[0])
                direction = _next_direction(system, system.inner, residuals, direction)
                step = _divide(_inner(system.inner, direction.search, residuals), direction.curvature)
                solution = solution.map(_moved, direction.search, step).persist()
                residuals = residuals.map(_moved, direction.image, -step).persist()
                estimate, travelled = np.sqrt(to_host(residuals.map(_squares, solution, checked).sum())) / scale
                lowest, waited = (estimate, 0) if estimate < lowest else (lowest, waited + 1)
                n_iter += 1
                stuck = waited >= PATIENCE and system.dtype == np.float32
                if stuck or n_iter >= max_iter or not estimate > max(0.5 * goal, system.noise * travelled):
                    break
                on_step(solution, estimate)
        residuals = _true_residuals(system, targets, solution)
        residual = norm(residuals) / scale
        if (not residual < 0.3 * best.residual and residual > goal) or math.isnan(residual):
            stalls, direction = stalls + (not system.promote()), None
        if residual < best.residual:
            best = Solved(solution, residual, 0)
        elif stalls < 2:
            solution, residuals = best.solution, _true_residuals(system, targets, best.solution)
        on_step(best.solution, best.residual)
    return best._replace(n_iter=n_iter)


def norm(vectors: RowBlocks) -> float:
    return math.sqrt(float(vectors.map(coupled, vectors).sum()))


def orthonormal(vectors: RowBlocks) -> RowBlocks:
    """A basis of the columns' span. Dependent directions are dropped; a later residual brings back what matters."""
    gram = _inner(shared, vectors, vectors)
    lengths = np.sqrt(gram.diagonal())
    lengths[lengths == 0] = 1
    values, directions = np.linalg.eigh(np.nan_to_num(gram / np.outer(lengths, lengths)))
    strong = values > 1e-12 * values[-1]
    return vectors.map(combine, directions[:, strong] / np.sqrt(values[strong]) / lengths[:, None]).persist()


def combine(vectors: Array, weights: Any) -> Array:
    """Columns mixed by a matrix, or scaled by a vector or a number."""
    weights = like(weights, vectors)
    return vectors @ weights if weights.ndim == 2 else vectors * weights


def _next_direction(system: System, inner: Inner, residuals: RowBlocks, last: _Direction | None) -> _Direction:
    search = system.precondition(residuals)
    if last is not None:
        # Conjugating explicitly, unlike the textbook's ratio of residuals, survives a rounded preconditioner.
        search = search.map(_moved, last.search, -_divide(_inner(inner, last.image, search), last.curvature)).persist()
    if inner is shared:
        search = orthonormal(search)
    image = system.apply(search, exact=False)
    return _Direction(search, image, _inner(inner, search, image))


def _cut_loose(targets: RowBlocks, *vectors: RowBlocks) -> Any:
    """The vectors without their history, on the device of `targets` again."""
    return [item.without_history().map(like, targets).persist() for item in vectors]


def _true_residuals(system: System, targets: RowBlocks, solution: RowBlocks) -> RowBlocks:
    return targets.map(_moved, system.apply(solution, exact=True), -1.0).persist()


def _inner(inner: Inner, a: RowBlocks, b: RowBlocks) -> np.ndarray:
    return np.asarray(to_host(a.map(inner, b).sum()))


def _divide(values: np.ndarray, curvature: np.ndarray) -> np.ndarray:
    """Directions that rounding left without curvature take no step."""
    if curvature.ndim < 2:
        return np.divide(values, curvature, out=np.zeros_like(values), where=curvature > 0)
    spectrum, directions = np.linalg.eigh(np.nan_to_num(curvature + curvature.T) / 2)
    return directions @ _divide(values.T @ directions, spectrum).T


def _moved(start: Array, direction: Array, step: Any) -> Array:
    return start + combine(direction, step)


def _zeros(block: Array) -> Array:
    return namespace(block).zeros_like(block)


def _squares(residuals: Array, solution: Array, checked: Array) -> Array:
    moved = solution - checked
    return namespace(moved).stack([coupled(residuals, residuals), coupled(moved, moved)])
