"""Bind a kernel, which names variables, to the columns of encoded data."""

import math
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import xarray as xr

from dfda.curves.encoding import Encoder, Scaler
from dfda.curves.grids import Grid
from dfda.curves.layout import Layout, Variable
from dfda.kernels import Concurrent, Gaussian, Identity, Integral, Kernel, Multiplication, Operator, Scalar
from dfda.numerics.operators import CurveOperator, Eigenbasis, Kronecker, exponential
from dfda.numerics.tiles import Factor, Piece, ScalarKernel

DENSE_POINTS = 2500  # a masked field up to this size has its operator diagonalized whole
LONGEST_AXIS = 20_000


@dataclass
class Term:
    """A weight times scalar kernels times an operator; or a weight times `Concurrent`, with no scalars."""

    weight: float
    scalars: list[Scalar]
    operator: Operator | Concurrent


@dataclass
class Part:
    """Output columns that can be solved alone: (δ K + α I) b = y in each, or any `pieces` if `deltas` is None."""

    pieces: list[Piece]
    columns: slice
    deltas: np.ndarray | None


@dataclass
class Columns:
    """What encoded data looks like. `slices` are each input's feature columns, which tuning may have compressed."""

    inputs: Encoder
    targets: Encoder
    slices: list[slice]

    @property
    def nbytes(self) -> int:
        return self.inputs.nbytes + self.targets.nbytes

    def pieces(self, kernel: Kernel) -> list[Piece]:
        """The kernel as a sum, in which terms with the same operator share their tiles."""
        by_operator: dict[Operator, list[tuple[float, list[Factor]]]] = {}
        pointwise = []
        for term in terms_of(kernel):
            if isinstance(term.operator, Concurrent):
                rows = zip(*self.concurrent(term.operator), strict=True)
                kernels = (ScalarKernel([(term.weight, [Factor(Gaussian(1.0), *row)])]) for row in rows)
                pointwise += [Piece(own, slice(point, point + 1)) for point, own in enumerate(kernels)]
            else:
                factors = [Factor(scalar, self._columns_of(scalar)) for scalar in term.scalars]
                by_operator.setdefault(term.operator, []).append((term.weight, factors))
        return [
            Piece(ScalarKernel(terms), operator=self._operator(key)) for key, terms in by_operator.items()
        ] + pointwise

    def concurrent(self, kernel: Concurrent) -> tuple[np.ndarray, np.ndarray]:
        """For each output column and input, the feature column at that point and what turns it into length scales."""
        columns, scales = self.inputs.columns_under(self.targets, chosen_inputs(kernel, self.inputs.layout))
        return columns, scales / kernel.length_scale

    def _columns_of(self, kernel: Scalar) -> slice | np.ndarray:
        slices = [self.slices[number] for number in chosen_inputs(kernel, self.inputs.layout)]
        if sum(item.stop - item.start for item in slices) == slices[-1].stop - slices[0].start:
            return slice(slices[0].start, slices[-1].stop)
        return np.concatenate([np.arange(item.start, item.stop) for item in slices])

    def _operator(self, operator: Operator) -> CurveOperator | None:
        targets = list(zip(self.targets.layout.variables, self.targets.scalers, self.targets.columns, strict=True))
        if isinstance(operator, Multiplication):
            return CurveOperator(np.concatenate([_weight_on(operator, item)[own.active] for item, own, _ in targets]))
        if isinstance(operator, Integral):
            mixing = [
                (columns, _integral(item.grid, own, operator.fraction))
                for item, own, columns in targets
                if item.grid.axes
            ]
            return CurveOperator(np.ones(self.targets.width), tuple(mixing)) if mixing else None
        return None


def terms_of(kernel: Kernel) -> list[Term]:
    terms = []
    for factors in kernel.terms():
        weight = math.prod(item for item in factors if not isinstance(item, Kernel))
        scalars = [item for item in factors if isinstance(item, Scalar)]
        operators = [item for item in factors if isinstance(item, Operator | Concurrent) and item != Identity()]
        concurrent = any(isinstance(item, Concurrent) for item in operators)
        shown = " * ".join(map(repr, factors))
        if concurrent and len(operators) + len(scalars) > 1:
            raise ValueError(f"{shown}: Concurrent is a whole kernel. Add it to others, or scale it by a number.")
        if len(operators) > 1:
            raise ValueError(
                f"{shown}: a term takes one operator, as a product of two is not symmetric. Add them instead."
            )
        if not concurrent and not scalars:
            raise ValueError(f"{shown}: an operator needs a scalar kernel, as in Gaussian() * {shown}.")
        terms.append(Term(weight, scalars, operators[0] if operators else Identity()))
    return terms


def check_kernel(kernel: Any, inputs: Layout, targets: Layout) -> None:
    """Refuse a kernel that does not suit the data, from labels alone."""
    if not isinstance(kernel, Kernel):
        raise ValueError(f"kernel must be built from dfda.kernels, such as Gaussian(); got {kernel!r}.")
    for term in terms_of(kernel):
        for scalar in term.scalars:
            chosen_inputs(scalar, inputs)
        for target in targets.variables:
            if isinstance(term.operator, Concurrent):
                for number in chosen_inputs(term.operator, inputs):
                    _require_same_points(inputs.variables[number], target)
            elif isinstance(term.operator, Multiplication):
                _weight_on(term.operator, target)
            elif isinstance(term.operator, Integral) and max(target.grid.shape, default=0) > LONGEST_AXIS:
                raise ValueError(f"Integral takes up to {LONGEST_AXIS} points an axis; y has {target.grid.shape}.")


def chosen_inputs(kernel: Kernel, inputs: Layout) -> list[int]:
    on = getattr(kernel, "on", None)
    names = inputs.names if on is None else list(on) if isinstance(on, list | tuple) else [on]
    if not names or not set(names) <= set(inputs.names):
        raise ValueError(f"{kernel!r}: on must name some of the inputs, {inputs.names}.")
    return [number for number, name in enumerate(inputs.names) if name in names]


def with_weights(kernel: Any, targets: Layout) -> Any:
    """The kernel with each weight function replaced by its values, which can be saved."""
    if hasattr(kernel, "parts"):
        return replace(kernel, parts=tuple(with_weights(part, targets) for part in kernel.parts))
    if isinstance(kernel, Multiplication) and callable(kernel.weight):
        return Multiplication({target.name: _weight_on(kernel, target) for target in targets.variables})
    return kernel


def split(pieces: list[Piece], width: int, gaps: bool) -> tuple[list[Part], Eigenbasis | None]:
    """The parts that the system falls into, and the basis of output curves in which it does, if not the grid."""
    whole = slice(0, width)
    mixes = any(piece.operator is not None and piece.operator.mixing for piece in pieces)
    if len(pieces) == 1:
        scalar, operator = [Piece(pieces[0].kernel)], pieces[0].operator
        if not mixes:
            return [Part(scalar, whole, np.ones(width) if operator is None else operator.diagonal)], None
        if operator and not gaps and (basis := operator.diagonalized()):
            return [Part(scalar, whole, basis.values)], basis
    if mixes or all(piece.columns == slice(None) for piece in pieces):
        return [Part(pieces, whole, None)], None
    terms: list[list[Any]] = [[] for _ in range(width)]
    for piece in pieces:
        for point in range(width)[piece.columns]:
            scale = 1.0 if piece.operator is None else piece.operator.diagonal[point]
            terms[point] += [(weight * scale, factors) for weight, factors in piece.kernel.terms]
    return [Part([Piece(ScalarKernel(own))], slice(i, i + 1), np.ones(1)) for i, own in enumerate(terms)], None


def _require_same_points(source: Variable, target: Variable) -> None:
    if source.grid.points_under(target.grid) is None:
        raise ValueError(
            f"Concurrent needs X and y on the same grid, but {source.name!r} {source.grid.shape} and {target.name!r} "
            f"{target.grid.shape} have different points. Interpolate one to the other, or choose other inputs with on=."
        )


def _weight_on(operator: Multiplication, target: Variable) -> np.ndarray:
    weight, grid = operator.weight, target.grid
    if isinstance(weight, dict):
        weight = np.reshape(weight[target.name], grid.shape)
    elif not grid.axes:
        weight = 1.0
    elif callable(weight):
        own = [grid.coords[axis.dim].values if axis.dim in grid.coords else axis.positions[:, 0] for axis in grid.axes]
        weight = weight(*np.meshgrid(*own, indexing="ij"))
    elif isinstance(weight, xr.DataArray):
        cells = grid.align(weight)
        weight = np.nan if cells is None else cells.set_dims(dict(zip(grid.dims, grid.shape, strict=True))).values
    weight = np.asarray(weight, float)
    if weight.shape not in ((), grid.shape) or not (np.isfinite(weight).all() and weight.min() >= 0):
        raise ValueError(
            f"Multiplication needs a finite weight >= 0 at each point of y's grid, {grid.dims} {grid.shape}."
        )
    return np.broadcast_to(weight, grid.shape).ravel()


def _integral(grid: Grid, scaler: Scaler, fraction: float) -> Kronecker:
    roots, axes = np.sqrt(scaler.weights), range(len(grid.axes))
    margins = [grid.weights.sum(axis=tuple(other for other in axes if other != axis)) for axis in axes]
    if scaler.active.all() and np.allclose(reduce(np.multiply.outer, margins), grid.weights, rtol=1e-9, atol=0):
        pairs = zip(grid.axes, margins, strict=True)
        return Kronecker([exponential(axis.scaled, fraction) * np.sqrt(np.outer(own, own)) for axis, own in pairs])
    if len(roots) <= DENSE_POINTS or len(axes) == 1:
        return Kronecker([exponential(grid.points()[scaler.active], fraction) * np.outer(roots, roots)])
    return Kronecker([exponential(axis.scaled, fraction) for axis in grid.axes], np.flatnonzero(scaler.active), roots)
