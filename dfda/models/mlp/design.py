"""Everything about a network but its weights. It is settled on a small random sample of the curves."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dfda.models.mlp.features import Features
from dfda.models.mlp.integrals import Integrator
from dfda.models.mlp.targets import Targets
from dfda.numerics.arrays import Array, like
from dfda.numerics.learned import BasisPass, LearnedBasis
from dfda.numerics.network import Architecture, Examples, outputs
from dfda.numerics.whitening import whitening
from dfda.records import Record

# Of the largest variance. Whitening magnifies a learned basis's every move, so it must be milder there.
LEAST_DAMPING = {"fixed": 1e-10, "learned": 1e-4}
# Larger inputs bend the first layer more for the same penalty, which only more curves can afford.
FEW_CURVES, MOST_GAIN = 200, 5.0


@dataclass
class Design(Record):
    features: Features
    targets: Targets
    whitening: np.ndarray  # of the fixed integrals
    architecture: Architecture

    @classmethod
    def of(cls, features: Features, targets: Targets, pilot: Examples, layers: Architecture, n: int, seed: int) -> Self:
        """`layers` gives the hidden widths, the activation and the roughness. There are `n` curves in all."""
        targets, floor = targets.adapted(pilot.y), features.rounding_variance
        y = targets.condense(pilot.y)
        penalty = layers.roughness and layers.roughness * features.roughness()
        gain = np.clip(n / FEW_CURVES, 1, MOST_GAIN**4) ** 0.25
        fixed = gain * whitening(pilot.x, y, LEAST_DAMPING["fixed"], floor, penalty)
        learned = tuple(LearnedBasis(widths, points, np.eye(widths[-1] + 1)) for widths, points in features.learned())
        widths = (sum(basis.size for basis in learned) + len(fixed), *layers.widths, targets.n_outputs)
        architecture = Architecture(widths, layers.activation, learned, layers.roughness)
        starts = architecture.split(architecture.initial(seed))[1:] if learned else []
        for basis, start, curves in zip(learned, starts, pilot.curves, strict=True):
            integrals = BasisPass(basis, start).integrate(curves)
            basis.whitening = gain * whitening(integrals, y, LEAST_DAMPING["learned"], floor)
        return cls(features, targets, fixed, architecture)

    @property
    def nbytes(self) -> int:
        return self.features.nbytes + self.targets.nbytes + self.whitening.nbytes

    def predict(self, read: tuple, parameters: np.ndarray) -> tuple[Array, ...]:
        """Decoded outputs, from what `Features.read` gives."""
        x, curves, usable = read
        block = whiten_curves(Examples(x, curves, x[:, :0], x[:, :0]), self.whitening)
        return self.targets.decode(outputs(block, self.architecture, parameters), usable)

    def weight_functions(self, parameters: np.ndarray) -> list[np.ndarray]:
        """For each variable (neurons, *grid), NaN outside the domain."""
        (first, *_), *others = self.architecture.split(parameters)
        learned = iter(zip(self.architecture.learned, others, strict=True))
        moving, fixed = first[:-1], self.whitening @ first[-1 - len(self.whitening) : -1]
        inputs, functions = self.features.inputs, []
        for variable, scaler, family in zip(
            inputs.layout.variables, inputs.scalers, self.features.families, strict=True
        ):
            if isinstance(family, Integrator):
                weights, fixed = np.split(fixed, [family.size])
                values = family.functions(weights.T)
            else:
                basis, layers = next(learned)
                weights, moving = np.split(moving, [basis.size])
                values = (BasisPass(basis, layers).at(2 * variable.grid.points() - 1) @ basis.whitening @ weights).T
            shape = variable.grid.shape
            functions.append(np.where(scaler.active.reshape(shape), values.reshape(-1, *shape), np.nan))
        return functions


def whiten_curves(block: Examples, matrix: np.ndarray) -> Examples:
    """The block as the network takes it: whitened, and with a column of ones."""
    x = block.x @ like(np.pad(matrix, ((0, 0), (0, 1))), block.x, block.x.dtype)
    x[:, -1] = 1
    return block._replace(x=x)
