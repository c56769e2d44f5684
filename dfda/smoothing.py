"""Smooth noisy curves and fields with a penalized basis."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr
from dask.graph_manipulation import clone

from dfda.bases import Basis, BSpline
from dfda.calculus import period_of
from dfda.curves.grids import working_grid
from dfda.curves.mapping import Curves, map_variables, only_where, other_dims
from dfda.numerics.arrays import Array, like, to_host
from dfda.numerics.smoothing import Smoother

FIELD_FUNCTIONS = 600  # in a default tensor product; a field with gaps factorizes a matrix of this size


def smooth(
    data: Any,
    domain: Any = None,
    basis: Basis | Mapping[str, Basis] | None = None,
    *,
    penalty: float | str = "auto",
    periodic: bool | float | Mapping[str, bool | float] | None = None,
    fill: bool | None = None,
    grid: Any = None,
) -> Any:
    """Replace each curve by the f in `basis` that minimizes Σ (y − f)² + penalty × ∫ f″². Lazy if `data` is.

    The sum is over the observed points, and the integral is in the axis's own units. On a field it adds up
    each axis's, in units of that axis's mean step.

    Parameters
    ----------
    data
        A DataArray or Dataset, or a plain (samples, points) array.
    domain
        The dimensions that the curves run along, or their positions.
    basis
        `BSpline` or `Fourier`, or one for each axis by name. By default, B-splines sized from the grid.
    penalty
        "auto" chooses each curve's own by generalized cross-validation. 0 gives least squares.
    periodic
        Whether the axis closes on itself one step after its last point, or its period; or either by axis name.
        By default only a Fourier basis and a longitude that circles the globe do.
    fill
        Whether gaps get the smooth curve's value. By default they do, except the cells that no field has (land).
    grid
        For curves with their own positions: positions, or a number of them, at which to give all results.
        A curve is NaN beyond its own ends. By default each stays at its own positions.
    """
    if not (isinstance(penalty, str) and penalty == "auto") and not (
        isinstance(penalty, Real) and 0 <= penalty < np.inf
    ):
        raise ValueError(f'penalty must be "auto" or a number of at least 0; got {penalty!r}.')
    fixed = None if isinstance(penalty, str) else float(penalty)

    def change(curves: Curves) -> xr.DataArray:
        if curves.own_positions:
            return _smooth_own(curves, basis, fixed, periodic, fill is not False, grid)
        result = curves.apply(_shared_smoother(curves, basis, fixed, periodic))
        if fill is False:
            result = only_where(result, curves.data.variable.notnull())
        elif fill is None and len(curves.domain) > 1:
            result = only_where(result, _ever_observed(curves))
        return curves.data.copy(data=result.data).drop_encoding()

    return map_variables(data, domain, change)


def _shared_smoother(curves: Curves, basis: Any, penalty: float | None, periodic: Any) -> Smoother:
    axes = curves.axes()
    names = [axis.names or (axis.dim,) for axis in axes]
    _require_known(basis, periodic, [name for group in names for name in group], curves)
    n_coordinates = sum(map(len, names))
    designs, roughnesses = [], []
    for axis, group in zip(axes, names, strict=True):
        bases, spans = [], []
        for name, positions in zip(group, axis.positions.T, strict=True):
            wraps = _for(name, periodic)
            wraps = curves.circles_the_globe(axis) or None if wraps is None else wraps
            chosen = _choose(_for(name, basis), wraps, round(len(axis) ** (1 / len(group))), n_coordinates)
            start, length = chosen.span(positions)
            bases.append(chosen)
            spans.append((start, period_of(wraps or False, positions) or length))
        designs.append(_design(bases, spans, axis.positions))
        units = [length for _, length in spans] if len(axes) == 1 else [max(len(axis) - 1, 1)] * len(bases)
        roughnesses.append(_roughness(bases, units))
    has_ends = n_coordinates == 1 and not bases[0].wraps
    return Smoother(designs, roughnesses, penalty, axes[0].positions[:, 0] if has_ends else None)


def _smooth_own(curves: Curves, basis: Any, penalty: float | None, periodic: Any, fill: bool, grid: Any) -> Any:
    positions, (dim,) = curves.own_positions, curves.domain
    _require_known(basis, periodic, [item.name for item in positions], curves)
    bases, periods = [], []
    for item in positions:
        wraps, size = _for(item.name, periodic), round(curves.data.sizes[dim] ** (1 / len(positions)))
        bases.append(_choose(_for(item.name, basis), wraps, min(size, 60), len(positions)))
        periods.append(period_of(wraps or bases[-1].wraps, None))
    function = partial(smooth_own_curves, bases=bases, periods=periods, penalty=penalty, fill=fill)
    if grid is None:
        return curves.data.copy(data=curves.apply(function).data).drop_encoding()
    shared = working_grid(positions, dim, grid)
    points = np.stack(np.meshgrid(*(axis.positions for axis in shared.axes), indexing="ij"), axis=-1)
    function = partial(function, points=points.reshape(shared.size, -1))
    result = curves.apply(function, dict(zip(shared.dims, shared.shape, strict=True)))
    coords = curves.data.coords.to_dataset().drop_dims([dim], errors="ignore").assign_coords(shared.coords).coords
    return xr.DataArray(result, coords)


def smooth_own_curves(
    out: Array,
    values: Array,
    *positions: Array,
    bases: list[Basis],
    periods: list[float | None],
    penalty: float | None,
    fill: bool,
    points: np.ndarray | None = None,
) -> None:
    """Each curve gets the basis on its own extent, unless there is a period."""
    result = np.full((len(out), out[:1].size), np.nan)
    unit_roughness = [(basis.penalty(0), basis.penalty(2)) for basis in bases]
    for row, curve, at in zip(result, to_host(values), np.stack(to_host(positions), axis=-1), strict=True):
        seen = ~np.isnan(curve + at.sum(axis=1))
        if np.isinf(curve).any():
            raise ValueError("The data has infinite values. Set them to NaN to treat them as gaps.")
        if not seen.any():
            continue
        low, high, wanted = at[seen].min(axis=0), at[seen].max(axis=0), at if points is None else points
        spans = [
            (0.0, period) if period else (a, b - a or 1.0) for a, b, period in zip(low, high, periods, strict=True)
        ]
        roughness = _add_up(unit_roughness, [length for _, length in spans])
        level = curve[seen].mean(dtype=float)
        coefficients = Smoother([_design(bases, spans, at[seen])], [roughness], penalty).coefficients(
            curve[seen] - level
        )
        anywhere = np.array(periods, bool) & ~np.isnan(wanted)
        inside = ((wanted >= low) & (wanted <= high) | anywhere).all(axis=1) if fill or points is not None else seen
        row[inside] = _design(bases, spans, wanted[inside]) @ coefficients + level
    out[...] = like(result, out).reshape(out.shape)


def _for(name: Any, setting: Any) -> Any:
    return setting.get(name) if isinstance(setting, Mapping) else setting


def _require_known(basis: Any, periodic: Any, names: list[Any], curves: Curves) -> None:
    for role, setting in (("basis", basis), ("periodic", periodic)):
        for name in setting if isinstance(setting, Mapping) else ():
            if name not in names and name not in curves.dataset.variables:
                raise ValueError(f"{role} names {name!r}, but the domain's axes are {names}.")


def _choose(basis: Any, periodic: bool | float | None, n_points: int, n_coordinates: int) -> Basis:
    basis = BSpline() if basis is None else basis
    if not isinstance(basis, Basis):
        raise ValueError(f"basis must be dfda.bases.BSpline or dfda.bases.Fourier; got {basis!r}.")
    if periodic and isinstance(basis, BSpline):
        basis = replace(basis, periodic=True)
    most = min(30 + n_points // 4, 200) if n_coordinates == 1 else int(FIELD_FUNCTIONS ** (1 / n_coordinates))
    return basis.sized(min(n_points, most))


def _design(bases: Sequence[Basis], spans: Sequence[tuple[float, float]], positions: np.ndarray) -> np.ndarray:
    """The products of the bases' functions at `positions` (points, coordinates)."""
    design = np.ones((len(positions), 1))
    for basis, (start, length), along in zip(bases, spans, positions.T, strict=True):
        design = design[:, :, None] * basis.design((along - start) / length)[:, None]
        design = design.reshape(len(positions), design.shape[1] * design.shape[2])
    return design


def _roughness(bases: Sequence[Basis], lengths: Sequence[float]) -> np.ndarray:
    return _add_up([(basis.penalty(0), basis.penalty(2)) for basis in bases], lengths)


def _add_up(matrices: list[tuple[np.ndarray, np.ndarray]], lengths: Sequence[float]) -> np.ndarray:
    """The roughness of a tensor product, from each coordinate's Gram and roughness matrices on [0, 1]."""
    if len(matrices) == 1:
        return matrices[0][1] / lengths[0] ** 3
    each = ([rough if j == i else gram for j, (gram, rough) in enumerate(matrices)] for i in range(len(matrices)))
    return np.sum([reduce(np.kron, factors) for factors in each], axis=0)


def _ever_observed(curves: Curves) -> xr.Variable:
    values = curves.data.variable
    if values.chunks is not None:  # read apart, or every chunk would be held until all had been seen
        values = values.copy(data=clone(values.data))
    return values.notnull().any(other_dims(values, list(curves.domain)))
