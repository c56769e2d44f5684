"""Integrate one variable's curves against a tensor-product basis."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import islice
from math import prod
from typing import Self

import numpy as np
from scipy import linalg, sparse

from dfda.bases import Basis, BSpline
from dfda.curves.grids import Grid
from dfda.curves.samples import Cell, shape_of
from dfda.numerics.arrays import CACHE_VALUES, Array, along_axes, like, pieces
from dfda.records import Record

MOST_FUNCTIONS = (48, 256)  # by default, along one coordinate and in all


@dataclass
class Integrator(Record):
    """`bases` has one entry for each coordinate of the grid. Their functions are made orthonormal."""

    grid: Grid
    bases: tuple[Basis, ...]

    @classmethod
    def of(cls, grid: Grid, basis: Basis) -> Self:
        """Size `basis` from the grid where it has no size. Points that are mere labels each get their own weight."""
        counts = [len(axis) ** (1 / axis.positions.shape[1]) for axis in grid.axes for _ in axis.positions.T]
        labelled = [axis.labels is not None for axis in grid.axes for _ in axis.positions.T]
        sizes = [max(round(min(count, max(12, 2.5 * count**0.5), MOST_FUNCTIONS[0])), 1) for count in counts]
        while prod(sizes) > MOST_FUNCTIONS[1]:
            sizes[sizes.index(max(sizes))] -= 1
        choices = zip(labelled, counts, sizes, strict=True)
        return cls(grid, tuple(BSpline(int(count), 0) if text else basis.sized(size) for text, count, size in choices))

    @property
    def size(self) -> int:
        return prod(basis.size for basis in self.bases)

    def __call__(self, values: Array, window: Cell | None = None) -> Array:
        """The part of the integrals that (rows, points), without gaps, in a `window` of the grid contribute."""
        window = window or tuple(slice(0, size) for size in self.grid.shape)
        factors, remainder = self._quadrature
        values = values.reshape(len(values), *shape_of(window))
        if remainder is not None:
            values = values * like(remainder[window], values, values.dtype)
        matrices = [factor[part] for factor, part in zip(factors, window, strict=True)]
        return along_axes(values, matrices).reshape(len(values), self.size)

    def at_own_points(self, curves: np.ndarray) -> np.ndarray:
        """The integrals of curves given as (rows, observations, weighted value and positions from -1 to 1)."""
        rows, columns = np.nonzero(curves[..., 0])
        integrals = np.zeros((len(curves), self.size))
        for part in pieces(len(rows), 8 * CACHE_VALUES // self.size):
            row, (values, *positions) = rows[part], curves[rows[part], columns[part]].T
            ends = zip(positions, self._coordinates, strict=True)
            design = _row_products(self._designs([np.interp(at, (-1, 1), (c.min(), c.max())) for at, c in ends]))
            integrals[row[0] : row[-1] + 1] += sparse.csr_array((values, (row - row[0], np.arange(len(row))))) @ design
        return integrals

    def functions(self, coefficients: np.ndarray) -> np.ndarray:
        """Expansions (rows, size) on the grid: (rows, *grid)."""
        designs = self._axis_designs()
        shaped = coefficients.reshape(len(coefficients), *(design.shape[1] for design in designs))
        return along_axes(shaped, [design.T for design in designs])

    def roughness(self) -> np.ndarray:
        """The quadratic form of an expansion's squared second derivatives, summed over the coordinates."""
        total = np.zeros((1, 1))
        for basis, root in zip(self.bases, self._roots, strict=True):
            total = np.kron(total, np.eye(basis.size)) + np.kron(np.eye(len(total)), root.T @ basis.penalty() @ root)
        return total

    @cached_property
    def _coordinates(self) -> list[np.ndarray]:
        return [column for axis in self.grid.axes for column in axis.positions.T]

    @cached_property
    def _roots(self) -> list[np.ndarray]:
        return [linalg.inv(linalg.cholesky(basis.penalty(0))) for basis in self.bases]

    @cached_property
    def _quadrature(self) -> tuple[list[np.ndarray], np.ndarray | None]:
        """Each axis's functions times its share of the measure; and what is left, if the measure is no product."""
        weights, numbers = self.grid.weights, range(len(self.grid.axes))
        shares = [weights.sum(axis=tuple(other for other in numbers if other != number)) for number in numbers]
        remainder = weights / reduce(np.multiply.outer, shares, np.ones(()))
        factors = [design * share[:, None] for design, share in zip(self._axis_designs(), shares, strict=True)]
        return factors, None if np.allclose(remainder, 1, rtol=1e-12, atol=0) else remainder

    def _designs(self, positions: Sequence[np.ndarray]) -> list[np.ndarray]:
        spans = (basis.span(column) for basis, column in zip(self.bases, self._coordinates, strict=True))
        parts = zip(self.bases, self._roots, positions, spans, strict=True)
        return [basis.design((at - start) / length) @ root for basis, root, at, (start, length) in parts]

    def _axis_designs(self) -> list[np.ndarray]:
        designs = iter(self._designs(self._coordinates))
        return [_row_products(list(islice(designs, axis.positions.shape[1]))) for axis in self.grid.axes]


def _row_products(designs: list[np.ndarray]) -> np.ndarray:
    """The tensor-product basis at scattered points."""
    return reduce(lambda a, b: (a[:, :, None] * b[:, None]).reshape(len(a), -1), designs)
