"""The Gaussian kernel on numbers as a dot product, which makes `Concurrent` linear in the number of curves.

exp(−(x − x′)²/2) is √(2/π) ∫ exp(−(x − u)²) exp(−(x′ − u)²) du. The trapezoid rule gives that integral to rounding
once its nodes are 1/2.7 apart, and only nodes near a training value matter. So the features φⱼ(x) ∝ exp(−(x − uⱼ)²)
are exact for every x, however heavy the tails or far the new input.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dfda.numerics.arrays import CACHE_VALUES, Array, like, namespace, on_gpu, pieces, to_host
from dfda.records import Record

STEP = 1 / 2.7
REACH = 16  # nodes; a feature is below 1e-15 this far from its own
NORM = math.sqrt(2 / math.pi) * STEP  # the square of the features' constant, left to the weights


@dataclass
class Lattice(Record):
    """At output point t, f(x) = Σⱼ weights[:, t, j] exp(−(x[columns[t]] scale[t] − nodes[j])²)."""

    columns: np.ndarray
    scale: np.ndarray
    nodes: np.ndarray
    weights: np.ndarray  # (penalties, points, nodes)

    @property
    def nbytes(self) -> int:
        return self.weights.nbytes

    def predict(self, features: Array) -> Array:
        """(rows, penalties, points)."""
        values, weights = positions(features, self.columns, self.scale), like(self.weights, features)
        result = namespace(features).empty((len(values), len(weights), len(features)))
        for points, rows, bumps in _bumps(values, self.nodes):
            result[points, :, rows] = weights[:, points].swapaxes(0, 1) @ bumps
        return result.transpose(2, 1, 0)


def positions(features: Array, columns: np.ndarray, scale: np.ndarray) -> Array:
    """(points, rows) of the input, in length scales."""
    return features.T[columns] * like(scale[:, None], features)


def occupied_cells(values: Array) -> np.ndarray:
    if not values.size:
        return np.empty(0)
    xp = namespace(values)
    low, high = round(float(values.min()) / STEP), round(float(values.max()) / STEP)
    return np.arange(low, high + 1.0) if high - low < 4 * REACH else to_host(xp.unique(xp.rint(values / STEP)))


def nodes_around(cells: np.ndarray) -> np.ndarray:
    return np.unique(cells[:, None] + np.arange(-REACH, REACH + 1)) * STEP


def normal_equations(values: Array, targets: Array, nodes: np.ndarray) -> tuple[Array, Array]:
    """ΦᵀΦ and Φᵀy at each point, over its observed rows. `values` and `targets` are (points, rows)."""
    xp = namespace(values)
    gram, right = xp.zeros((len(values), len(nodes), len(nodes))), xp.zeros((len(values), len(nodes), 1))
    gaps = xp.isnan(targets)
    targets = xp.where(gaps, 0.0, targets)
    for points, rows, bumps in _bumps(xp.where(gaps, np.inf, values), nodes):
        gram[points] += bumps @ bumps.swapaxes(1, 2)
        right[points] += bumps @ targets[points, rows, None]
    return gram, right


def _bumps(values: Array, nodes: np.ndarray) -> Iterator[tuple[slice, slice, Array]]:
    """Pieces of the features, each (points, nodes, rows), in one reused buffer."""
    xp = namespace(values)
    room = max(CACHE_VALUES * (512 if on_gpu(values) else 1) // len(nodes), 256)
    buffer, centres = xp.empty(room * len(nodes)), like(nodes[:, None], values)
    for points in pieces(len(values), room // max(values.shape[1], 1)):
        for rows in pieces(values.shape[1], room):
            piece = values[points, None, rows]
            bumps = buffer[: piece.size * len(nodes)].reshape(len(piece), len(nodes), -1)
            xp.subtract(piece, centres, out=bumps)
            xp.clip(bumps, -12.0, 12.0, out=bumps)  # far tails would underflow, which is slow
            xp.multiply(bumps, bumps, out=bumps)
            yield points, rows, xp.exp(xp.negative(bumps, out=bumps), out=bumps)
