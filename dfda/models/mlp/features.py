"""The functional layer's view of X: integrals against fixed bases, and weighted curves for learned ones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, ndimage

from dfda.bases import Basis, BSpline, Network
from dfda.curves.encoding import Encoder, Scaler, enough, infinite_values
from dfda.curves.grids import Grid
from dfda.curves.layout import Layout, Variable
from dfda.models.mlp.integrals import Integrator
from dfda.numerics.arrays import Array, like, namespace, to_host
from dfda.records import Record

Family = Integrator | Network


def choose_families(weight_function: Any, layout: Layout) -> tuple[Family, ...]:
    """Each variable's weight functions. A scalar covariate has a plain weight."""
    by_name = weight_function if isinstance(weight_function, Mapping) else dict.fromkeys(layout.names, weight_function)
    if unknown := [name for name in by_name if name not in layout.names]:
        raise ValueError(f"weight_function names {unknown[0]!r}, which is not among the inputs {layout.names}.")
    families: list[Family] = []
    for variable in layout.variables:
        choice = by_name.get(variable.name)
        if not isinstance(choice, Basis | Network | None):
            raise ValueError(
                "weight_function must be a BSpline, Fourier or Network from dfda.bases, "
                f"or a dict of them by variable; got {choice!r}."
            )
        if isinstance(choice, Network) and variable.grid.axes:
            families.append(choice)
        else:
            families.append(Integrator.of(variable.grid, choice if isinstance(choice, Basis) else BSpline()))
    return tuple(families)


def position_order(grid: Grid, active: np.ndarray) -> np.ndarray:
    """An order of the active points that does not depend on how the data's axes were sorted."""
    return np.lexsort(grid.points()[active].T) if grid.axes else np.zeros(1, int)


@dataclass
class Features(Record):
    """With `skip`, each integral is a mean over the observed points. Otherwise gaps are filled first."""

    inputs: Encoder
    families: tuple[Family, ...]
    skip: bool

    def read(self, raws: Sequence[Array]) -> tuple[Array, tuple[Array, ...], np.ndarray]:
        """From raw blocks: the fixed integrals, the curves for each learned basis, and which rows can be used."""
        xp = namespace(raws[0])
        integrals, curves, usable = [xp.empty((len(raws[0]), 0))], [], np.ones(len(raws[0]), bool)
        for (variable, scaler, family), raw in zip(self._parts(), raws, strict=True):
            own = self.skip and variable.own_dim
            values, good = (self._own_curves if own else self._grid_curves)(variable, scaler, raw)
            usable &= good
            if isinstance(family, Network) and own:
                curves.append(like(values, raw))
            elif isinstance(family, Network):
                order = position_order(variable.grid, scaler.active)
                curves.append((values * like(scaler.weights, raw)).take(like(order, raw), axis=1))
            elif own:
                integrals.append(like(family.at_own_points(values), raw))
            else:
                integrals.append(family(scaler.expand(values, 0.0)) / _mass(variable, scaler))
        return xp.concatenate(integrals, axis=1), tuple(curves), usable

    def centre(self, integrals: Array) -> Array:
        """What `read` would give, from the integrals of the raw curves, which are overwritten."""
        shift, factor = self._centring
        integrals -= like(shift, integrals)
        integrals *= like(factor, integrals)
        return integrals

    def learned(self) -> list[tuple[tuple[int, ...], np.ndarray | None]]:
        """The widths and the points of each learned basis."""
        found = []
        for variable, scaler, family in self._parts():
            if isinstance(family, Network):
                points = 2 * variable.grid.points()[scaler.active][position_order(variable.grid, scaler.active)] - 1
                own = self.skip and variable.own_dim
                found.append(((points.shape[1], *family.hidden), None if own else points.round(7)))
        return found

    def roughness(self) -> np.ndarray:
        fixed = (family.roughness() for family in self.families if isinstance(family, Integrator))
        return linalg.block_diag(np.empty((0, 0)), *fixed)

    @property
    def nbytes(self) -> int:
        return self.inputs.nbytes

    @property
    def scales(self) -> list[float]:
        """What each variable's integrals over its whole grid are divided by."""
        return [scaler.spread * _mass(variable, scaler) for variable, scaler, _ in self._parts()]

    @property
    def rounding_variance(self) -> float:
        """Integrals that vary less than this are the rounding errors of a constant."""
        return max(1e-10 * np.abs(scaler.mean).max() / scaler.spread for scaler in self.inputs.scalers) ** 2 or 1e-60

    def _parts(self) -> list[tuple[Variable, Scaler, Any]]:
        return list(zip(self.inputs.layout.variables, self.inputs.scalers, self.families, strict=True))

    @cached_property
    def _centring(self) -> tuple[np.ndarray, np.ndarray]:
        shifts = [family(scaler.expand(scaler.mean[None], 0.0))[0] for _, scaler, family in self._parts()]
        return np.concatenate(shifts), 1 / np.repeat(self.scales, list(map(len, shifts)))

    def _grid_curves(self, variable: Variable, scaler: Scaler, raw: Array) -> tuple[Array, np.ndarray]:
        """Standardized curves on the active points, whose plain integral is the one wanted."""
        alone = replace(self.inputs, layout=Layout("array", (variable,)), scalers=(scaler,))
        values, usable = alone.encode([raw])
        values *= like(scaler.weights**-0.5, raw)
        if self.skip:
            xp = namespace(raw)
            gaps = xp.isnan(values)
            values = xp.where(gaps, 0, values) / xp.maximum(~gaps @ like(scaler.weights, raw), 1e-300)[:, None]
        return values, usable

    def _own_curves(self, variable: Variable, scaler: Scaler, raw: Array) -> tuple[np.ndarray, np.ndarray]:
        """(rows, observations, standardized value over the row's count, and positions from -1 to 1); 0 pads it."""
        raw = to_host(raw)
        if np.isinf(raw).any():
            raise infinite_values(variable)
        axes = [axis.positions[:, 0] for axis in variable.grid.axes]
        seen = ~np.isnan(raw[..., 0])
        for number, axis in enumerate(axes, 1):  # the domain ends where the outermost cells do
            at = raw[..., number]
            seen &= (at >= 1.5 * axis[0] - 0.5 * axis[1]) & (at <= 1.5 * axis[-1] - 0.5 * axis[-2])
        values, *positions = raw[seen].astype(float).T
        pairs = list(zip(positions, axes, strict=True))
        mean = scaler.expand(scaler.mean[None], scaler.mean @ scaler.weights).reshape(variable.grid.shape)
        index = [np.interp(at, axis, np.arange(len(axis))) for at, axis in pairs]
        values = (values - ndimage.map_coordinates(mean, index, order=1, mode="nearest")) / scaler.spread
        counts, curves = seen.sum(axis=1), np.zeros(raw.shape)
        scaled = (np.interp(at, axis[[0, -1]], (-1, 1)) for at, axis in pairs)
        curves[seen] = np.column_stack([values / np.repeat(counts, counts), *scaled])
        if not self.inputs.min_observed:
            return curves, counts > 0
        return curves, enough(~np.isnan(scaler.centre(variable, raw)) @ scaler.weights, self.inputs.min_observed)


def _mass(variable: Variable, scaler: Scaler) -> float:
    """The share of the grid that is not land."""
    return float(variable.grid.weights.ravel() @ scaler.active)
