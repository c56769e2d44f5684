"""The functional network on one block of examples: its outputs, its loss and its gradient.

All parameters are one flat vector: the main network's layers, then those of each learned basis.
Every derivative here is half of the true one, which saves a pass over each batch.
"""

from dataclasses import dataclass
from itertools import accumulate, islice, pairwise
from typing import NamedTuple

import numpy as np

from dfda.numerics.arrays import Array, like, namespace, on_gpu, pieces, to_host
from dfda.numerics.learned import BasisPass, LearnedBasis
from dfda.numerics.losses import Loss
from dfda.numerics.perceptron import Perceptron, Shape, as_matrices, layer_shapes
from dfda.records import Record

PIECE_ROWS = {False: 512, True: 2**14}  # in a core's cache, and on a GPU


class Examples(NamedTuple):
    """`x` holds the integrals against fixed bases and a one; `curves` has an array for each learned basis."""

    x: Array
    curves: tuple[Array, ...]
    y: Array
    weights: Array

    def rows(self, rows: slice) -> "Examples":
        return Examples(self.x[rows], tuple(item[rows] for item in self.curves), self.y[rows], self.weights[rows])

    def pieces(self) -> list["Examples"]:
        return [self.rows(rows) for rows in pieces(len(self.x), PIECE_ROWS[on_gpu(self.x)])]


@dataclass
class Architecture(Record):
    """`widths` runs from all integrals, the learned ones first, to the outputs."""

    widths: tuple[int, ...]
    activation: str
    learned: tuple[LearnedBasis, ...] = ()
    roughness: float = 0.0  # of the learned bases; that of fixed ones is in their whitening

    @property
    def shapes(self) -> list[Shape]:
        return layer_shapes(self.widths) + [shape for basis in self.learned for shape in basis.shapes]

    @property
    def size(self) -> int:
        return sum(rows * columns for rows, columns in self.shapes)

    def split(self, vector: Array) -> list[list[Array]]:
        """Views of the main network's layers, and then of each learned basis's."""
        matrices = iter(as_matrices(vector, self.shapes))
        depths = [len(self.widths) - 1, *(len(basis.shapes) for basis in self.learned)]
        return [list(islice(matrices, depth)) for depth in depths]

    def initial(self, seed: int) -> np.ndarray:
        rng = np.random.default_rng(seed)
        learned = [layer for basis in self.learned for layer in basis.initial(rng)]
        layers = [rng.normal(size=shape) / np.sqrt(shape[0]) for shape in layer_shapes(self.widths)]
        layers[0][-1] = 0.5 * rng.normal(size=self.widths[1])  # without biases a tanh network is an odd function
        layers[-1] *= 0.1
        return np.concatenate([layer.ravel() for layer in layers + learned])

    def penalized(self) -> np.ndarray:
        """One for the main network's weights, and zero for its biases and the learned bases."""
        mask = np.zeros(self.size)
        for layer in self.split(mask)[0]:
            layer[:-1] = 1
        return mask


class Network:
    """An architecture at work with `parameters`, which the caller may change in place, on their device."""

    def __init__(self, architecture: Architecture, parameters: Array) -> None:
        self.architecture, self.parameters, self.xp = architecture, parameters, namespace(parameters)
        self.layers, *others = architecture.split(parameters)
        self.main = Perceptron(self.layers, architecture.activation)
        self.bases = [BasisPass(*pair) for pair in zip(architecture.learned, others, strict=True)]
        ends = accumulate((basis.size for basis in architecture.learned), initial=0)
        self.basis_rows = [slice(*pair) for pair in pairwise(ends)]
        self.gradient, self._spare = self.xp.zeros((2, len(parameters)), parameters.dtype)
        self._gradients = architecture.split(self.gradient)
        self._penalized = like(architecture.penalized(), parameters, parameters.dtype)

    def forward(self, batch: Examples) -> Array:
        integrals = [basis.integrate(curves) for basis, curves in zip(self.bases, batch.curves, strict=True)]
        return self.main.forward(self.xp.concatenate([*integrals, batch.x], axis=1) if integrals else batch.x)

    def differentiate(self, batch: Examples, loss: Loss) -> Array:
        """The batch's total loss. Its derivative is left in `gradient`."""
        total, delta = loss(self.forward(batch), batch.y, batch.weights)
        delta = self.main.backward(delta, self._gradients[0])
        for basis, rows, gradients in zip(self.bases, self.basis_rows, self._gradients[1:], strict=True):
            basis.backward(delta @ self.layers[0][rows].T, gradients)
        return total

    def penalize(self, alpha: float) -> Array:
        """`alpha` times the penalty. Its derivative is added to `gradient`."""
        slope = self.xp.multiply(self.parameters, self._penalized, out=self._spare)
        total = slope @ slope
        if self.bases and (roughness := self.architecture.roughness):
            (first, *_), *others = self.architecture.split(slope)
            for basis, rows, gradients in zip(self.bases, self.basis_rows, others, strict=True):
                value, in_weights = basis.roughness(self.layers[0][rows], gradients)
                total = total + roughness * value
                first[rows] += roughness * in_weights
                for gradient in gradients:
                    gradient *= roughness
        slope *= alpha
        self.gradient += slope
        return alpha * total


class Objective:
    """One block's loss plus `alpha` times the penalty, and its whole gradient, as a function of host parameters."""

    def __init__(self, block: Examples, architecture: Architecture, loss: Loss, alpha: float) -> None:
        self.network = Network(architecture, namespace(block.x).empty(architecture.size, block.x.dtype))
        self.pieces, self.loss, self.alpha = block.pieces(), loss.beside(block.x), alpha

    def __call__(self, parameters: np.ndarray) -> tuple[float, np.ndarray]:
        network = self.network
        network.parameters[...] = like(parameters, network.parameters)
        network.gradient[...] = 0
        total, gradient = network.penalize(self.alpha), network.gradient.copy()
        for piece in self.pieces:
            total = total + network.differentiate(piece, self.loss)
            gradient += network.gradient
        return float(total), 2 * to_host(gradient)


def outputs(block: Examples, architecture: Architecture, parameters: np.ndarray) -> Array:
    network = Network(architecture, like(parameters, block.x, block.x.dtype))
    return network.xp.concatenate([network.forward(piece) for piece in block.pieces() or [block]])


def total_loss(block: Examples, architecture: Architecture, loss: Loss, parameters: np.ndarray) -> np.ndarray:
    """The block's loss and its weight."""
    network, loss = Network(architecture, like(parameters, block.x, block.x.dtype)), loss.beside(block.x)
    with np.errstate(all="ignore"):
        total = sum(loss(network.forward(piece), piece.y, piece.weights)[0] for piece in block.pieces())
    return np.array([float(total), float(block.weights.sum())])
