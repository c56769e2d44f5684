"""`centers=m`: least squares over the functions that m training curves span, gathered in a stream."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.linalg

from dfda.curves.survey import Rows
from dfda.engine.blocks import Blocks, concatenate, take
from dfda.engine.calls import Call
from dfda.engine.resources import Resources
from dfda.engine.threads import blas_threads
from dfda.kernels import Kernel
from dfda.models.ridge.binding import Part, split
from dfda.models.ridge.problem import Problem, Solution, draw_order, relative
from dfda.numerics.arrays import Array, like, namespace, on_gpu, pieces, to_host
from dfda.numerics.tiles import Piece

GROUP_ROWS = 4096

Equations = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]  # Gram matrices, right sides, penalty, each δ


def solve_on_centers(problem: Problem, kernel: Kernel, alphas: np.ndarray) -> Solution:
    width, client = problem.columns.targets.width, problem.rows.client
    parts, basis = split(problem.columns.pieces(kernel), width, problem.gaps)
    count = min(problem.centers or 0, problem.n_rows)
    drawn = problem.draw(count + 8 * math.sqrt(count) + 16).map(_inputs_only)
    centers = Blocks([Call(pick_centers, count, problem.seed, *drawn.parts)], client).persist()
    rows = problem.rows if basis is None else problem.rows.map(_rotated, basis.forward)
    solved, squares = [], np.zeros(2)
    for part in parts:
        if part.deltas is None:
            require_coupled_fits(count, width, len(part.pieces), problem.resources)
        for grams, right, penalty, deltas in (_coupled if part.deltas is None else _separate)(
            problem, rows, centers, part
        ):
            with blas_threads(problem.resources.threads_per_worker):
                coefficients, errors = _solve_normal(grams, right, penalty, deltas, alphas)
            solved.append(
                coefficients.reshape(count, -1, *coefficients.shape[1:]).swapaxes(1, 2).reshape(count, len(alphas), -1)
            )
            squares += errors
            problem.report(sum(own.shape[2] for own in solved) / width, problem.n_rows, residual=relative(squares))
    problem.require_converged(relative(squares), 1, alphas.min())
    whole = np.concatenate(solved, axis=2)
    held = Blocks([whole if basis is None else basis.back(whole)], client).persist()
    return Solution("centers", relative(squares), 1, centers, held)


def require_coupled_fits(count: int, width: int, n_pieces: int, resources: Resources) -> None:
    needed = 8 * count**2 * width * (6 * width + 3 * resources.threads_per_worker * min(n_pieces, 3) ** 2)
    what = f"centers={count}, with a kernel or gaps that couple the {width} output points,"
    resources.require(needed, what, "use fewer centers, or use one scalar kernel times Identity")


def _separate(problem: Problem, rows: Blocks, centers: Blocks, part: Part) -> Iterator[Equations]:
    """(δ KᵀK + α K₀) b = Kᵀ y in each column, where K₀ is the kernel among the centres. Each panel is one pass."""
    assert part.deltas is not None
    (among,) = centers.map(kernels_among, part.pieces).compute()[0]
    step = problem.gram_bytes // (8 * among.size) if problem.gaps else len(part.deltas)
    for panel in pieces(len(part.deltas), step):
        columns = slice(part.columns.start + panel.start, part.columns.start + panel.stop)
        grams, right = to_host(rows.map(gather_centers, centers.parts[0], part.pieces, columns, problem.gaps).sum())
        yield grams, right, to_host(among), part.deltas[panel]


def _coupled(problem: Problem, rows: Blocks, centers: Blocks, part: Part) -> Iterator[Equations]:
    """The same as one system over (centre, point), from each output point's own KᵀK."""
    width = problem.columns.targets.width
    among = to_host(centers.map(kernels_among, part.pieces).compute()[0])
    count, operators = len(among[0]), [piece.dense_operator(width) for piece in part.pieces]
    gram, right = np.zeros((count, width, count, width)), np.zeros((count, width))
    for point in range(width):
        active = [number for number, piece in enumerate(part.pieces) if point in range(width)[piece.columns]]
        own, mixing = (
            [part.pieces[number] for number in active],
            np.array([operators[number][point] for number in active]),
        )
        sums = to_host(rows.map(gather_centers, centers.parts[0], own, slice(point, point + 1), True).sum())
        gram += np.einsum(
            "jakb,js,ku->asbu", sums[0].reshape(len(own), count, -1, count), mixing, mixing, optimize=True
        )
        right += sums[1].reshape(len(own), count).T @ mixing
    penalty: Any = sum(np.kron(matrix, operator) for matrix, operator in zip(among, operators, strict=True))
    yield gram.reshape(1, right.size, right.size), right.reshape(-1, 1), penalty, np.ones(1)


def pick_centers(count: int, seed: int, *drawn: Rows) -> Array:
    rows = concatenate(*drawn)
    return take(rows.x, np.argsort(draw_order(rows.ids, seed))[:count])


def kernels_among(centers: Array, kernel: list[Piece]) -> list[Array]:
    return [piece.kernel.matrix(centers, centers) for piece in kernel]


def gather_centers(rows: Rows, centers: Array, kernel: list[Piece], columns: slice, gaps: bool) -> tuple[Array, Array]:
    """KᵀK, or with gaps one for each column, and Kᵀy. K has the kernels of all pieces side by side."""
    xp, count, targets = namespace(rows.x), len(centers) * len(kernel), rows.y[:, columns]
    grams, right = xp.zeros((targets.shape[1] if gaps else 1, count, count)), xp.zeros((count, targets.shape[1]))
    for group in pieces(len(targets), GROUP_ROWS * (16 if on_gpu(targets) else 1)):
        tiles = [piece.kernel.matrix(rows.x[group], like(centers, targets)) for piece in kernel]
        tile = tiles[0] if len(tiles) == 1 else xp.hstack(tiles)
        missing = xp.isnan(targets[group])
        right += tile.T @ xp.where(missing, 0.0, targets[group])
        grams += tile.T @ tile
        for gram, own in zip(grams, missing.T, strict=True) if gaps else ():
            absent = tile[own]
            gram -= absent.T @ absent
    return grams, right


def _solve_normal(
    grams: np.ndarray, right: np.ndarray, among: np.ndarray, deltas: np.ndarray, alphas: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """(centres, penalties, columns) coefficients, and the squared norms of the residual and of `right`."""
    solution, error = np.zeros((len(right), len(alphas), len(deltas))), 0.0
    for gram, columns in zip(grams, np.split(np.arange(len(deltas)), len(grams)), strict=True):
        # Directions that KᵀK holds only as rounding would otherwise get huge coefficients.
        floor = 4 * np.finfo(float).eps * (np.trace(gram) * deltas[columns].max() / alphas.min() + np.trace(among))
        penalty = among + (floor or 1.0) * np.eye(len(among))
        own_right, scales = right[:, columns], deltas[columns]
        if len(alphas) == 1 and np.ptp(scales) == 0:
            factor = scipy.linalg.cho_factor(scales[0] * gram + alphas[0] * penalty, check_finite=False)
            solved = [scipy.linalg.cho_solve(factor, own_right, check_finite=False)]
        else:
            values, vectors = scipy.linalg.eigh(gram, penalty, check_finite=False)
            solved = [
                vectors @ (vectors.T @ own_right / (values.clip(0)[:, None] * scales + alpha)) for alpha in alphas
            ]
        for number, (alpha, own) in enumerate(zip(alphas, solved, strict=True)):
            solution[:, number, columns] = own
            error += np.sum((gram @ own * scales + alpha * penalty @ own - own_right) ** 2)
    return solution, np.array([error, len(alphas) * np.sum(right**2)])


def _inputs_only(rows: Rows) -> Rows:
    return rows._replace(y=rows.y[:, :0].copy())


def _rotated(rows: Rows, rotate: Any) -> Rows:
    return rows._replace(y=rotate(rows.y))
