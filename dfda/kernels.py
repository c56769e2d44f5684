"""Operator-valued kernels for `FunctionalKernelRidge`.

A kernel is a weighted sum of terms. Each term is a product of scalar kernels and one operator on the output
curve, or else `Concurrent`::

    Gaussian(2.0) * Integral(0.2) + 0.5 * Concurrent(1.0)

`on` picks input variables by name. A `length_scale` is in standard deviations, and "auto" is tuned.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral as WholeNumber
from numbers import Real
from typing import Any

from dfda.numerics.arrays import Array, namespace
from dfda.numerics.distances import Tiler, half_squared_distances
from dfda.numerics.exponential import exponential
from dfda.records import Record

__all__ = [
    "Concurrent",
    "Gaussian",
    "Identity",
    "Integral",
    "Linear",
    "Matern",
    "Multiplication",
    "Polynomial",
    "Scalar",
]


class Kernel(Record):
    """Anything that can be added or multiplied to build a kernel."""

    __array_ufunc__ = None  # so that a NumPy number times a kernel comes here

    def __add__(self, other: "Kernel") -> "Kernel":
        return Sum((*_parts(self, Sum), *_parts(other, Sum))) if isinstance(other, Kernel) else NotImplemented

    def __mul__(self, other: "Kernel | float") -> "Kernel":
        if not isinstance(other, Kernel | Real):
            return NotImplemented
        if not isinstance(other, Kernel):
            _require_positive("A kernel's weight", other, auto=False)
            return Product((float(other), *_parts(self, Product)))
        return Product((*_parts(self, Product), *_parts(other, Product)))

    __rmul__ = __mul__

    def __post_init__(self) -> None:
        for name in ("length_scale", "fraction"):
            if hasattr(self, name):
                _require_positive(name, getattr(self, name))

    def terms(self) -> list[tuple[Any, ...]]:
        """Multiplied out: for each term, its numbers and single kernels."""
        return [(self,)]

    def tuned(self) -> list[tuple["Kernel", str]]:
        """Each parameter that is "auto", with the kernel that has it."""
        fields = vars(self).items()
        return [(self, name) for name, value in fields if name != "on" and isinstance(value, str) and value == "auto"]

    def filled(self, values: Iterator[float]) -> "Kernel":
        """A copy with `values` in place of what `tuned` lists."""
        changes = {name: float(next(values)) for _, name in self.tuned()}
        return dataclasses.replace(self, **changes) if changes else self  # type: ignore[type-var]


@dataclass(frozen=True)
class _Combination(Kernel):
    parts: tuple[Any, ...]

    def tuned(self) -> list[tuple[Kernel, str]]:
        return [item for part in self.parts if isinstance(part, Kernel) for item in part.tuned()]

    def filled(self, values: Iterator[float]) -> Kernel:
        return type(self)(tuple(part.filled(values) if isinstance(part, Kernel) else part for part in self.parts))


class Sum(_Combination):
    """What `+` makes."""

    def terms(self) -> list[tuple[Any, ...]]:
        return [term for part in self.parts for term in part.terms()]

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.parts))


class Product(_Combination):
    """What `*` makes."""

    def terms(self) -> list[tuple[Any, ...]]:
        choices = (part.terms() if isinstance(part, Kernel) else [(part,)] for part in self.parts)
        return [sum(choice, ()) for choice in itertools.product(*choices)]

    def __repr__(self) -> str:
        return " * ".join(f"({part})" if isinstance(part, Sum) else repr(part) for part in self.parts)


class Scalar(Kernel):
    """A kernel whose values are numbers. To add one, write a dataclass with `evaluate` and, if you like, `on`."""

    def evaluate(self, a: Array, b: Array) -> Array:
        """The kernel between each row of `a` and each row of `b`.

        A row holds centred, standardized curves, weighted so that a dot product is the integral of their product.
        """
        raise NotImplementedError(f"{type(self).__name__} must define evaluate(a, b).")

    def tiler(self, a: Array, b: Array) -> Tiler:
        """A function that makes any tile of `evaluate(a, b)`. It may use the buffer that it is given."""
        return lambda rows, columns, out: self.evaluate(a[rows], b[columns])


@dataclass(frozen=True)
class Gaussian(Scalar):
    """exp(−d² / 2ℓ²), where d² is the integrated squared difference of two samples, summed over variables."""

    length_scale: Any = "auto"
    on: Any = None

    def tiler(self, a: Array, b: Array) -> Tiler:
        exponent, exp = half_squared_distances(a, b, self.length_scale), exponential()
        return lambda rows, columns, out: exp(exponent(rows, columns, out))


@dataclass(frozen=True)
class Matern(Scalar):
    """The Matérn kernel of the same distance as `Gaussian`, with smoothness `nu` of 0.5, 1.5 or 2.5."""

    length_scale: Any = "auto"
    nu: float = 1.5
    on: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.nu not in (0.5, 1.5, 2.5):
            raise ValueError(f"nu must be 0.5, 1.5 or 2.5; got {self.nu!r}.")

    def tiler(self, a: Array, b: Array) -> Tiler:
        xp = namespace(a)
        squares = half_squared_distances(a, b, self.length_scale / math.sqrt(4 * self.nu), exact_when_near=True)

        def tile(rows: slice, columns: slice, out: Array) -> Array:
            distance = xp.sqrt(xp.negative(squares(rows, columns, out), out=out), out=out)
            decay = xp.exp(-distance)
            if self.nu == 0.5:
                return decay
            if self.nu == 2.5:
                distance += distance * distance / 3
            distance += 1
            return xp.multiply(distance, decay, out=out)

        return tile


@dataclass(frozen=True)
class Linear(Scalar):
    """The integral of the product of two centred, standardized samples, summed over variables."""

    on: Any = None

    def evaluate(self, a: Array, b: Array) -> Array:
        return a @ b.T

    def tiler(self, a: Array, b: Array) -> Tiler:
        return lambda rows, columns, out: namespace(out).matmul(a[rows], b[columns].T, out=out)


@dataclass(frozen=True)
class Polynomial(Scalar):
    """(`offset` + `Linear`) to the power `degree`."""

    degree: int = 2
    offset: float = 1.0
    on: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.degree, WholeNumber) or self.degree < 1 or not 0 <= self.offset < math.inf:
            raise ValueError(f"Polynomial needs a whole degree >= 1 and an offset >= 0; got {self}.")

    def evaluate(self, a: Array, b: Array) -> Array:
        return math.prod([a @ b.T + float(self.offset)] * self.degree)


class Operator(Kernel):
    """Acts on the output curve. With several targets, it acts on each one's curve."""


@dataclass(frozen=True)
class Identity(Operator):
    """Leaves the curve as it is. A scalar kernel alone means times `Identity`."""


@dataclass(frozen=True)
class Integral(Operator):
    """u(t) ↦ ∫ exp(−|t − s| / `fraction`) u(s) ds, with each axis rescaled to run from 0 to 1."""

    fraction: Any = "auto"


@dataclass(frozen=True, eq=False)
class Multiplication(Operator):
    """u(t) ↦ `weight`(t) u(t). The weight is an array on the output grid, or a function of its positions."""

    weight: Any


@dataclass(frozen=True)
class Concurrent(Kernel):
    """Multiplication by exp(−(x(t) − x′(t))² / 2ℓ²), so that y(t) depends on x(t) alone (Kadri et al., 2010).

    With several variables the squares add up. The curves among them must be on the grid of y.
    """

    length_scale: Any = "auto"
    on: Any = None


def _parts(kernel: Any, kind: type[_Combination]) -> tuple[Any, ...]:
    return kernel.parts if isinstance(kernel, kind) else (kernel,)


def _require_positive(name: str, value: Any, auto: bool = True) -> None:
    if auto and isinstance(value, str) and value == "auto":
        return
    if not (isinstance(value, Real) and 0 < float(value) < math.inf):
        allowed = 'a positive number or "auto"' if auto else "a positive number"
        raise ValueError(f"{name} must be {allowed}; got {value!r}.")
