"""Direct solves of (δ K + α I) B = Y, for a kernel matrix that fits in memory. Only its lower triangle is read."""

from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from dfda.numerics.arrays import Array, like, namespace, on_gpu, scipy_module, to_host
from dfda.numerics.patterns import distinct_rows
from dfda.numerics.tiles import Piece, ScalarKernel


class Cholesky(NamedTuple):
    """The lower factor of K + (α/δ) I, for columns that all have the same δ."""

    lower: Array

    @classmethod
    def of(cls, matrix: Array, shift: float, head: Array | None = None) -> "Cholesky":
        """Overwrites `matrix`. Raises `LinAlgError` if rounding has left it indefinite.

        Given the factor's first columns, `head`, the matrix is what is left of K once they are taken off.
        """
        if head is not None:
            known = head.shape[1]
            matrix[:, :known] = namespace(head).eye(len(head), known, dtype=matrix.dtype)
            factor = cls.of(matrix, shift)
            factor.lower[:, :known] = head
            return factor
        xp = namespace(matrix)
        index = xp.arange(len(matrix))
        matrix[index, index] += float(shift)
        if not on_gpu(matrix):
            return cls(scipy.linalg.cho_factor(matrix.T, overwrite_a=True, check_finite=False)[0].T)
        lower = xp.linalg.cholesky(xp.tril(matrix) + xp.tril(matrix, -1).T)
        if not xp.isfinite(lower.diagonal()).all():  # CuPy does not raise
            raise np.linalg.LinAlgError("The matrix is not positive definite.")
        return cls(lower)

    def solve(self, targets: Array, deltas: np.ndarray, alpha: float) -> Array:
        triangular = scipy_module("linalg", targets).solve_triangular
        half = triangular(self.lower, targets.astype(self.lower.dtype), lower=True, check_finite=False)
        return triangular(self.lower, half, lower=True, trans="T", check_finite=False).astype(float) / float(deltas[0])


class Spectral(NamedTuple):
    """The eigendecomposition of K, which serves every δ and α."""

    values: Array
    vectors: Array

    @classmethod
    def of(cls, matrix: Array) -> "Spectral":
        xp = namespace(matrix)
        values, vectors = xp.linalg.eigh(matrix)
        return cls(xp.maximum(values, 0)[:, None], vectors)

    def solve(self, targets: Array, deltas: np.ndarray, alpha: float) -> Array:
        return self.vectors @ ((self.vectors.T @ targets) / (self.values * like(deltas, targets) + alpha))


def cholesky_head(columns: Array, shift: float) -> Array:
    """The first columns of the factor of K + `shift` I, from those of K.

    They are the large ones. Taking them off in float64 leaves a float32 factorization much less to round.
    """
    xp, known = namespace(columns), columns.shape[1]
    columns = columns + shift * xp.eye(len(columns), known)
    lower = Cholesky.of(columns[:known].copy(), 0.0).lower
    return scipy_module("linalg", columns).solve_triangular(lower, columns.T, lower=True).T


def solve_coupled(matrices: Array, kernel: list[Piece], targets: Array, seen: Any, alpha: float) -> Array:
    """Solve for all curves and points at once, given each piece's kernel matrix."""
    xp, (n_rows, width) = namespace(matrices), targets.shape
    whole = xp.zeros((n_rows, width, n_rows, width))
    for matrix, piece in zip(matrices, kernel, strict=True):
        matrix = xp.tril(matrix) + xp.tril(matrix, -1).T
        if piece.operator is not None:
            whole += matrix[:, None, :, None] * piece.operator(xp.eye(width))[:, None]
        for point in range(width)[piece.columns] if piece.operator is None else ():
            whole[:, point, :, point] += matrix
    seen = np.ones((targets.size, 1), bool) if seen is None else seen.reshape(-1, 1)
    solution = solve_observed(whole.reshape(targets.size, -1), targets.reshape(-1, 1), seen, np.ones(1), alpha)
    return solution.reshape(targets.shape)


def solve_observed(matrix: Array, targets: Array, seen: Array, deltas: np.ndarray, alpha: float) -> Array:
    """Solve each column on the rows that it observed, with one factorization for each pattern of gaps and δ."""
    xp = namespace(matrix)
    patterns, pattern_of = distinct_rows(to_host(seen).T)
    solution = xp.zeros_like(targets)
    for pattern, delta in np.unique(np.column_stack([pattern_of, deltas]), axis=0):
        rows = like(np.flatnonzero(patterns[int(pattern)]), matrix)
        own = (rows[:, None], like(np.flatnonzero((pattern_of == pattern) & (deltas == delta)), matrix))
        if len(rows):
            factor = Cholesky.of(matrix.take(rows, axis=0).take(rows, axis=1) * float(delta), alpha)
            solution[own] = factor.solve(targets[own], np.ones(1), alpha)
    return solution


def held_out_errors(
    kernel: ScalarKernel,
    train: tuple[Array, Array],
    test: tuple[Array, Array],
    deltas: np.ndarray,
    alphas: np.ndarray,
    most: int,
) -> np.ndarray:
    """For each penalty, the squared error on the `test` pair (x, y), whose gaps are skipped.

    Past `most` training rows, the first of them serve as centres.
    """
    (x, y), (x_test, y_test), xp = train, test, namespace(train[0])
    mean, scales, centers = y.mean(axis=0), like(deltas, y), x[:most]
    values, vectors = Spectral.of(kernel.matrix(centers, centers))
    right = vectors.T @ (y - mean) if len(x) <= most else None
    if right is None:
        strong = values[:, 0] > 1e-11 * values[-1]
        whitening, tile = vectors[:, strong] / xp.sqrt(values[strong].T), kernel.matrix(x, centers)
        values, rotation = Spectral.of(whitening.T @ (tile.T @ tile) @ whitening)
        vectors = whitening @ rotation
        right = vectors.T @ (tile.T @ (y - mean))
    left = kernel.matrix(x_test, centers) @ vectors
    errors = ((y_test - mean - left @ (right * scales / (values * scales + alpha))) ** 2 for alpha in alphas.tolist())
    return np.array([float(xp.nansum(squares)) for squares in errors])


def leave_one_out_errors(matrix: Array, y: Array, seen: Array, deltas: np.ndarray, alphas: np.ndarray) -> np.ndarray:
    """The same, summed over leaving out each row in turn, in closed form.

    With A = δ K + α I, row i's residual is (A⁻¹ v)ᵢ / (A⁻¹)ᵢᵢ, where v is y less the mean of the other rows.
    """
    values, vectors = Spectral.of(matrix)
    scales = like(deltas[:1] if np.ptp(deltas) == 0 else deltas, y)
    others = (y.sum(axis=0) - y) / (len(y) - 1)
    right, ones, squares = vectors.T @ y, vectors.sum(axis=0)[:, None], vectors**2
    errors = []
    for alpha in alphas.tolist():
        inverse = 1 / (values * scales + alpha)
        residuals = (vectors @ (right * inverse) - others * (vectors @ (ones * inverse))) / (squares @ inverse)
        errors.append(float((residuals**2 * seen).sum()))
    return np.array(errors)
