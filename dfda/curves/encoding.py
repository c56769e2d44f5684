"""Turn raw curves into centred, scaled columns whose dot product is the integral of their product."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from dfda.curves.layout import Layout, Variable
from dfda.numerics.arrays import Array, like, namespace, to_host
from dfda.numerics.gaps import GapModel
from dfda.records import Record


@dataclass
class Scaler(Record):
    """What training showed of one variable. Points that no curve had (land) are left out of every vector."""

    active: np.ndarray  # (grid points,) Boolean
    weights: np.ndarray  # the measure of the active points; sums to 1
    mean: np.ndarray
    spread: float
    gaps: GapModel | None = None  # of the centred curves
    variance: float = 1.0  # the integrated variance that is left after dividing by `spread`

    @property
    def factor(self) -> np.ndarray:
        """What multiplies a centred curve to encode it."""
        return np.sqrt(self.weights) / self.spread

    def centre(self, variable: Variable, raw: Array, out: Array | None = None) -> Array:
        """A raw block as float64 (rows, active points), less the mean curve. Gaps stay NaN."""
        xp = namespace(raw)
        values = variable.on_grid(raw).reshape(len(raw), self.active.size)
        if len(self.mean) < self.active.size:
            values = values.take(like(np.flatnonzero(self.active), raw), axis=1)
        return xp.subtract(values, like(self.mean, raw), out=out)

    def expand(self, values: Array, outside: float = np.nan) -> Array:
        """(rows, active points) as (rows, grid points), with `outside` off the domain."""
        if len(self.mean) == self.active.size:
            return values
        whole = namespace(values).full((len(values), self.active.size), outside)
        whole[:, like(np.flatnonzero(self.active), values)] = values
        return whole


@dataclass
class Encoder(Record):
    """Encodes all variables of X, or of y, side by side."""

    layout: Layout
    scalers: tuple[Scaler, ...]
    min_observed: float = 0.0

    @property
    def columns(self) -> list[slice]:
        """Each variable's columns."""
        return [slice(*ends) for ends in pairwise(accumulate((len(item.mean) for item in self.scalers), initial=0))]

    @property
    def width(self) -> int:
        return self.columns[-1].stop

    @property
    def nbytes(self) -> int:
        return sum(4 * item.mean.nbytes + (item.gaps.loadings.nbytes if item.gaps else 0) for item in self.scalers)

    def encode(self, raws: Sequence[Array]) -> tuple[Array, np.ndarray]:
        """Raw blocks as (rows, width), and which rows were observed well enough to use.

        Gaps get their conditional mean where a variable has a gap model, and stay NaN otherwise.
        """
        xp = namespace(raws[0])
        encoded, usable = xp.empty((len(raws[0]), self.width)), np.ones(len(raws[0]), bool)
        for variable, scaler, raw, columns in zip(self.layout.variables, self.scalers, raws, self.columns, strict=True):
            centred = scaler.centre(variable, raw, out=encoded[:, columns])
            with np.errstate(invalid="ignore"):
                rows = xp.flatnonzero(~xp.isfinite(centred @ xp.ones(centred.shape[1])))
            if len(rows):
                gappy = to_host(centred[rows])
                if np.isinf(gappy).any():
                    raise infinite_values(variable)
                usable[to_host(rows)] &= enough(~np.isnan(gappy) @ scaler.weights, self.min_observed)
                if scaler.gaps is not None:
                    centred[rows] = like(scaler.gaps.fill(gappy), raw)
        encoded *= like(np.concatenate([scaler.factor for scaler in self.scalers]), encoded)
        return encoded, usable

    def columns_under(self, targets: "Encoder", numbers: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """As (target columns, variables): each one's column at the same point, and what takes the measure off it."""
        columns, scales = [], []
        for number in numbers:
            grid, scaler = self.layout.variables[number].grid, self.scalers[number]
            pairs = zip(targets.layout.variables, targets.scalers, strict=True)
            points = np.concatenate([np.compress(own.active, grid.points_under(item.grid)) for item, own in pairs])
            own = (np.cumsum(scaler.active) - 1).clip(0)[points]
            columns.append(self.columns[number].start + own)
            scales.append(scaler.active[points] / np.sqrt(scaler.weights[own]))
        return np.column_stack(columns), np.column_stack(scales)

    def decode(self, encoded: Array, centred: bool = False) -> tuple[Array, ...]:
        """The inverse of `encode`: (rows, grid points) for each variable. `centred` leaves the mean off."""
        return tuple(
            scaler.expand(
                encoded[:, columns] / like(scaler.factor, encoded) + like(scaler.mean * (not centred), encoded)
            )
            for scaler, columns in zip(self.scalers, self.columns, strict=True)
        )


def enough(observed: np.ndarray, min_observed: float) -> np.ndarray:
    """Whether curves that cover the share `observed` of their domain can be used."""
    return (observed > 0) & (observed >= min_observed - 1e-6)


def infinite_values(variable: Variable) -> ValueError:
    return ValueError(f"{variable.name or 'The data'!r} has infinite values. Set them to NaN to treat them as gaps.")
