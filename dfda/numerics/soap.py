"""Adam in the eigenbases of each layer's gradient covariances (SOAP), arranged for local steps.

The bases stay fixed through a round, so every shard's moments are in the same coordinates and can be averaged.
They are renewed between rounds.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dfda.numerics.arrays import Array, like, namespace, to_host
from dfda.numerics.perceptron import Shape, as_matrices
from dfda.records import Record

MOMENTUM, VARIANCE_MEMORY = 0.9, 0.97
COVARIANCE_MEMORY = 0.8  # from one round to the next
COVARIANCE_EVERY = 4  # steps


@dataclass
class Soap(Record):
    """`vectors` holds the parameters and, in the rotated coordinates, Adam's two moments.

    `bases` and `covariances` are flat, with a left and a right matrix for each layer.
    """

    shapes: list[Shape]
    vectors: np.ndarray
    bases: np.ndarray
    covariances: np.ndarray
    steps: int = 0

    @classmethod
    def at(cls, parameters: np.ndarray, shapes: list[Shape]) -> Self:
        vectors = np.zeros((3, len(parameters)), np.float32)
        vectors[0] = parameters
        bases = np.concatenate([np.eye(size, dtype=np.float32).ravel() for shape in shapes for size in shape])
        return cls(shapes, vectors, bases, np.zeros_like(bases))

    @property
    def parameters(self) -> np.ndarray:
        return self.vectors[0]

    def sides(self, flat: Array) -> list[tuple[Array, Array]]:
        matrices = as_matrices(flat, [(size, size) for shape in self.shapes for size in shape])
        return list(zip(matrices[::2], matrices[1::2], strict=True))

    def after(self, outcome: np.ndarray, steps: int) -> "Soap":
        """The state after a round of `steps`, given the mean of the shards' `Stepper.outcome`."""
        vectors, fresh = np.split(outcome.astype(np.float32), [self.vectors.size])
        covariances = COVARIANCE_MEMORY * self.covariances + fresh
        new = Soap(self.shapes, vectors.reshape(3, -1), np.empty_like(self.bases), covariances, self.steps + steps)
        for bases, sides in zip(self.sides(new.bases), self.sides(covariances), strict=True):
            for basis, covariance in zip(bases, sides, strict=True):
                basis[...] = np.linalg.eigh(covariance)[1]
        moments = (as_matrices(vector, self.shapes) for vector in new.vectors[1:])
        for old, bases, mean, variance in zip(self.sides(self.bases), self.sides(new.bases), *moments, strict=True):
            left, right = bases[0].T @ old[0], old[1].T @ bases[1]
            mean[...], variance[...] = left @ mean @ right, left**2 @ variance @ right**2
        return new


class Stepper:
    """One shard's copy of the state through one round, on the device of `beside`."""

    def __init__(self, state: Soap, beside: Array) -> None:
        self.xp = xp = namespace(beside)
        self.shapes, self.first, self.steps = state.shapes, state.steps, state.steps
        self.vectors = like(state.vectors.copy(), beside)
        self.parameters, self.mean, self.variance = self.vectors
        self.covariances = xp.zeros(len(state.covariances), np.float32)
        self.bases, self.sides = state.sides(like(state.bases, beside)), state.sides(self.covariances)
        self.turned, self.update = xp.empty((2, len(self.parameters)), np.float32)
        self._turned, self._update = as_matrices(self.turned, self.shapes), as_matrices(self.update, self.shapes)

    def step(self, gradients: list[Array], rate: float) -> None:
        xp, turned, update = self.xp, self.turned, self.update
        if (self.steps - self.first) % COVARIANCE_EVERY == 0:
            for (left, right), gradient in zip(self.sides, gradients, strict=True):
                left += gradient @ gradient.T
                right += gradient.T @ gradient
        for (left, right), gradient, out in zip(self.bases, gradients, self._turned, strict=True):
            xp.matmul(left.T @ gradient, right, out=out)
        # The moments are decaying sums, not means: their constant factors are in `rate`.
        self.steps += 1
        rate *= (1 - MOMENTUM) / (1 - MOMENTUM**self.steps)
        rate *= ((1 - VARIANCE_MEMORY**self.steps) / (1 - VARIANCE_MEMORY)) ** 0.5
        self.mean *= MOMENTUM
        self.mean += turned
        self.variance *= VARIANCE_MEMORY
        self.variance += xp.square(turned, out=turned)
        xp.sqrt(self.variance, out=turned)
        turned += 1e-8
        xp.divide(self.mean, turned, out=turned)
        for (left, right), direction, out in zip(self.bases, self._turned, self._update, strict=True):
            xp.matmul(left @ direction, right.T, out=out)
        update *= rate
        self.parameters -= update

    def outcome(self) -> np.ndarray:
        return to_host(self.xp.concatenate([self.vectors.ravel(), self.covariances]))
