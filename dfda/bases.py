"""Families of functions of the position, for smoothing and for a network's weight functions.

A basis lives on [0, 1]. `span` maps an axis there, and on several axes bases form tensor products.
"""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Self

import numpy as np
from scipy import interpolate

from dfda.records import Record

__all__ = ["BSpline", "Basis", "Fourier", "Network"]


@dataclass(frozen=True)
class Basis(Record):
    """`n` functions on [0, 1]. Without `n`, whoever uses the basis sizes it from the grid."""

    n: int | None = None

    def __post_init__(self) -> None:
        if self.n is not None:
            _require_count(f"{type(self).__name__}'s n", self.n, least=1)

    @property
    def wraps(self) -> bool:
        """Whether the functions have period 1."""
        return False

    @property
    def size(self) -> int:
        if self.n is None:
            raise ValueError(f"{self!r} has no size yet. Give it n, as in {type(self).__name__}(12).")
        return self.n

    def sized(self, n: int) -> Self:
        """This basis, with `n` functions unless it has a size already."""
        return self if self.n else replace(self, n=n)

    def span(self, positions: np.ndarray) -> tuple[float, float]:
        """The start and length of the stretch of an axis that maps to [0, 1].

        A period is one step longer than the positions' extent, so hours 0 to 23 have a period of 24.
        """
        steps = np.diff(np.unique(positions))
        length = steps.sum() + (np.median(steps) if self.wraps and len(steps) else 0)
        return float(np.min(positions)), float(length) or 1.0

    def design(self, positions: np.ndarray, derivative: int = 0) -> np.ndarray:
        """The functions, or a derivative of them, at `positions` in [0, 1]: (positions, n)."""
        raise NotImplementedError

    def penalty(self, order: int = 2) -> np.ndarray:
        """The integrals of the products of the functions' derivatives: (n, n). Order 0 is the Gram matrix."""
        raise NotImplementedError


@dataclass(frozen=True)
class BSpline(Basis):
    """B-splines on evenly spaced knots.

    Parameters
    ----------
    n
        The number of functions along each axis. By default it follows the grid.
    degree
        Of the polynomial pieces. It is lowered to `n - 1` where there are too few functions for it.
    periodic
        Whether the two ends of the axis join smoothly.
    """

    degree: int = 3
    periodic: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_count("BSpline's degree", self.degree, least=0)

    @property
    def wraps(self) -> bool:
        return self.periodic

    def design(self, positions: np.ndarray, derivative: int = 0) -> np.ndarray:
        """The functions, or a derivative of them, at `positions` in [0, 1]: (positions, n)."""
        degree, breaks = self._pieces()
        if self.periodic:
            knots = np.arange(-degree, self.size + degree + 1) / self.size
            coefficients = np.eye(self.size)[np.arange(self.size + degree) % self.size]
        else:
            knots, coefficients = np.pad(breaks, degree, mode="edge"), np.eye(self.size)
        splines = interpolate.BSpline(knots, coefficients, degree, extrapolate="periodic" if self.periodic else True)
        return splines(positions, derivative)

    def penalty(self, order: int = 2) -> np.ndarray:
        """The integrals of the products of the functions' derivatives: (n, n). Order 0 is the Gram matrix."""
        degree, breaks = self._pieces()
        nodes, weights = np.polynomial.legendre.leggauss(degree + 1)  # exact on each piece
        half = breaks[1] / 2
        values = self.design(np.add.outer(breaks[:-1], half * (nodes + 1)).ravel(), order)
        return values.T * np.tile(half * weights, len(breaks) - 1) @ values

    def _pieces(self) -> tuple[int, np.ndarray]:
        degree = min(self.degree, self.size - 1)
        return degree, np.linspace(0, 1, self.size + 1 - (0 if self.periodic else degree))


@dataclass(frozen=True)
class Fourier(Basis):
    """A constant, then sines and cosines of rising frequency, all of unit norm.

    Parameters
    ----------
    n
        The number of functions along each axis. An odd number gives whole pairs. By default it follows the grid.
    """

    @property
    def wraps(self) -> bool:
        return True

    def sized(self, n: int) -> Self:
        """This basis, with at most `n` functions in whole pairs, unless it has a size already."""
        return super().sized(n - 1 + n % 2)

    def design(self, positions: np.ndarray, derivative: int = 0) -> np.ndarray:
        """The functions, or a derivative of them, at `positions` in [0, 1]: (positions, n)."""
        number, speed = np.arange(self.size), self._speeds()
        phase = np.pi / 2 * (derivative - number % 2)
        amplitude = np.where(number, np.sqrt(2), 1) * speed**derivative
        return amplitude * np.cos(np.multiply.outer(positions, speed) + phase)

    def penalty(self, order: int = 2) -> np.ndarray:
        """The integrals of the products of the functions' derivatives: (n, n). Order 0 is the Gram matrix."""
        return np.diag(self._speeds() ** (2 * order))

    def _speeds(self) -> np.ndarray:
        return 2 * np.pi * ((np.arange(self.size) + 1) // 2)


@dataclass(frozen=True)
class Network(Record):
    """Weight functions given by a small tanh network of the position, trained with the rest of the model.

    Parameters
    ----------
    hidden
        The width of each of its hidden layers. It has one output for each functional neuron.
    """

    hidden: tuple[int, ...] = (16,)

    def __post_init__(self) -> None:
        widths = tuple(self.hidden) if np.ndim(self.hidden) else (self.hidden,)
        for width in widths or (None,):
            _require_count("Each of Network's hidden widths", width, least=1)
        object.__setattr__(self, "hidden", widths)


def _require_count(subject: str, value: object, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{subject} must be a whole number of at least {least}; got {value!r}.")
