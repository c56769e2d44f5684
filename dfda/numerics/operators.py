"""Operators on output curves. Curves are rows, scaled by the root of the measure, so the operators are symmetric."""

from dataclasses import dataclass

import numpy as np

from dfda.numerics.arrays import Array, along_axes, like, namespace

MOST_LEADING = 512


@dataclass
class Kronecker:
    """The Kronecker product of `factors`; or, given `points` and `scale`, those rows and columns of it, scaled."""

    factors: list[np.ndarray]
    points: np.ndarray | None = None
    scale: np.ndarray | None = None

    def __call__(self, curves: Array) -> Array:
        shape = (len(curves), *map(len, self.factors))
        if self.points is None:
            return along_axes(curves.reshape(shape), self.factors).reshape(curves.shape)
        points, scale = like(self.points, curves), like(self.scale, curves, curves.dtype)
        whole = namespace(curves).zeros((len(curves), int(np.prod(shape[1:]))), curves.dtype)
        whole[:, points] = curves * scale
        return along_axes(whole.reshape(shape), self.factors).reshape(whole.shape)[:, points] * scale


@dataclass
class CurveOperator:
    """Multiplies by `diagonal`, except on the columns that `mixing` lists."""

    diagonal: np.ndarray
    mixing: tuple[tuple[slice, Kronecker], ...] = ()

    def __call__(self, curves: Array) -> Array:
        """Apply along the last axis."""
        rows = curves.reshape(-1, curves.shape[-1])
        result = rows * like(self.diagonal, rows, rows.dtype)
        for columns, product in self.mixing:
            result[:, columns] = product(rows[:, columns])
        return result.reshape(curves.shape)

    def diagonalized(self) -> "Eigenbasis | None":
        """None where a land mask on a large field breaks the Kronecker structure."""
        if any(product.points is not None for _, product in self.mixing):
            return None
        values, forward, back = self.diagonal.copy(), [], []
        for columns, product in self.mixing:
            spectra, vectors = zip(*map(np.linalg.eigh, product.factors), strict=True)
            values[columns] = np.prod(np.meshgrid(*spectra, indexing="ij"), axis=0).ravel().clip(0)
            forward.append((columns, Kronecker(list(vectors))))
            back.append((columns, Kronecker([matrix.T for matrix in vectors])))
        ones = np.ones_like(values)
        return Eigenbasis(values, CurveOperator(ones, tuple(forward)), CurveOperator(ones, tuple(back)))

    def leading(self) -> tuple[np.ndarray, np.ndarray]:
        """Eigenvalues, and eigenvectors as rows: all of them for a small grid, and good leading ones for a large."""
        size = len(self.diagonal)
        if size <= MOST_LEADING:
            basis = np.eye(size)
        else:
            sketch = np.random.default_rng(0).normal(size=(min(MOST_LEADING, 2**24 // size), size))
            basis = np.linalg.qr(self(self(sketch)).T)[0].T
        values, vectors = np.linalg.eigh(self(basis) @ basis.T)
        return values.clip(0), vectors.T @ basis


@dataclass
class Eigenbasis:
    """An operator is `back(values * forward(curves))`."""

    values: np.ndarray
    forward: CurveOperator
    back: CurveOperator


def exponential(positions: np.ndarray, fraction: float) -> np.ndarray:
    """exp(−|t − s|₁ / fraction) between (points, coordinates) positions."""
    return np.exp(-sum(np.abs(column[:, None] - column) for column in positions.T) / fraction)
