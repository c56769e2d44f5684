"""Weight functions that are a small network of the position.

That network's last layer is linear, so its hidden units and a constant are a basis that moves during
training. Curves are integrated against it, and the first layer of the main network supplies the rest.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dfda.numerics.arrays import Array, like, namespace
from dfda.numerics.perceptron import Perceptron, Shape, layer_shapes, with_ones
from dfda.records import Record

PROBES, PROBE_STEP = 64, 0.02  # where roughness is measured, by second differences


@dataclass
class LearnedBasis(Record):
    """Positions run from -1 to 1. `points` is None for curves that bring their own.

    Curves come multiplied by their measure: as (rows, points), or as (rows, observations, value and positions).
    """

    widths: tuple[int, ...]  # the position's coordinates, then the hidden layers
    points: np.ndarray | None
    whitening: np.ndarray  # (size, size)

    @property
    def size(self) -> int:
        return self.widths[-1] + 1

    @property
    def shapes(self) -> list[Shape]:
        return layer_shapes(self.widths)

    def initial(self, rng: np.random.Generator) -> list[np.ndarray]:
        """The first layer's steps are spread over the domain, and steep enough to tell its parts apart."""
        n_coordinates, units = self.widths[:2]
        directions = rng.normal(size=(n_coordinates, units))
        directions /= np.linalg.norm(directions, axis=0)
        offsets = np.linspace(-1, 1, units + 2)[1:-1] * (directions[0] if n_coordinates == 1 else 1)
        first = np.vstack([directions, offsets]) * max(0.5 * units ** (1 / n_coordinates), 2)
        return [first, *(rng.normal(size=shape) / np.sqrt(shape[0]) for shape in self.shapes[1:])]


class BasisPass:
    """A learned basis at work on one device. Each `backward` follows the evaluation that it differentiates."""

    def __init__(self, basis: LearnedBasis, layers: Sequence[Array]) -> None:
        self.xp, dtype = namespace(layers[0]), layers[0].dtype
        self.network = Perceptron(layers, "tanh")
        self.whitening = like(basis.whitening, layers[0], dtype)
        self.points = None if basis.points is None else like(basis.points, layers[0], dtype)

    def at(self, positions: Array) -> Array:
        """The functions before whitening: (positions, size)."""
        self._units = self.xp.tanh(self.network.forward(with_ones(positions)))
        return with_ones(self._units)

    def integrate(self, curves: Array) -> Array:
        if self.points is not None:
            self._curves = curves
            return curves @ self.at(self.points) @ self.whitening
        seen = curves[..., 0] != 0
        seen[:, 0] = True  # reduceat needs an entry for every row
        self._rows, columns = self.xp.nonzero(seen)
        self._curves = curves[self._rows, columns]
        starts = self.xp.flatnonzero(columns == 0)
        return np.add.reduceat(self._curves[:, :1] * self.at(self._curves[:, 1:]), starts) @ self.whitening

    def backward(self, delta: Array, gradients: Sequence[Array]) -> None:
        """`delta` is the derivative in the integrals."""
        delta = delta @ self.whitening.T
        own = self.points is None
        self._descend(self._curves[:, :1] * delta[self._rows] if own else self._curves.T @ delta, gradients)

    def roughness(self, weights: Array, gradients: Sequence[Array]) -> tuple[Array, Array]:
        """The weight functions' mean squared second derivative on [0, 1], and half its derivative in `weights`."""
        n_coordinates = len(self.network.layers[0]) - 1
        centres = (np.random.default_rng(0).random((n_coordinates, PROBES)).argsort() + 0.5) * 2 / PROBES - 1
        steps = np.multiply.outer([-PROBE_STEP, 0, PROBE_STEP], np.eye(n_coordinates))
        probes = like((steps[:, :, None] + centres.T).reshape(-1, n_coordinates), weights, weights.dtype)
        stencil = like(np.array([1, -2, 1]) * (2 / PROBE_STEP) ** 2 / np.sqrt(PROBES), weights, weights.dtype)
        bends = (stencil @ self.at(probes).reshape(3, -1)).reshape(-1, len(weights)) @ self.whitening
        curvature = bends @ weights
        delta = stencil[:, None, None] * (curvature @ (self.whitening @ weights).T)
        self._descend(delta.reshape(len(probes), -1), gradients)
        return (curvature**2).sum(), bends.T @ curvature

    def _descend(self, delta: Array, gradients: Sequence[Array]) -> None:
        self.network.backward(delta[:, :-1] * (1 - self._units**2), gradients)
