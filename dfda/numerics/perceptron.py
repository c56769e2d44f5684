"""An ordinary multi-layer perceptron, forward and backward. A layer is one matrix, whose last row is its bias."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise

from dfda.numerics.arrays import Array, namespace

Shape = tuple[int, int]
Slope = Callable[[], Array]  # gives an activation's derivative, and may overwrite its values to do so


def tanh(z: Array) -> Slope:
    xp = namespace(z)
    xp.tanh(z, out=z)
    return lambda: xp.subtract(1, xp.square(z, out=z), out=z)


def logistic(z: Array) -> Slope:
    z *= 0.5
    namespace(z).tanh(z, out=z)  # never overflows, as exp would
    z *= 0.5
    z += 0.5
    return lambda: z * (1 - z)


def relu(z: Array) -> Slope:
    xp = namespace(z)
    xp.maximum(z, 0, out=z)
    return lambda: xp.greater(z, 0, out=z)


def gelu(z: Array) -> Slope:
    """In its usual tanh form."""
    linear, cubic, before = 0.7978845608028654, 0.035677408136300125, z.copy()
    gate = 0.5 + 0.5 * namespace(z).tanh(z * (linear + cubic * z * z))
    z *= gate
    return lambda: gate + 2 * z * (1 - gate) * (linear + 3 * cubic * before * before)


ACTIVATIONS = {"tanh": tanh, "logistic": logistic, "relu": relu, "gelu": gelu}


def layer_shapes(widths: Sequence[int]) -> list[Shape]:
    return [(below + 1, above) for below, above in pairwise(widths)]


def as_matrices(vector: Array, shapes: Sequence[Shape]) -> list[Array]:
    """Views of a flat vector."""
    ends = pairwise(accumulate((rows * columns for rows, columns in shapes), initial=0))
    return [vector[start:stop].reshape(shape) for (start, stop), shape in zip(ends, shapes, strict=True)]


def with_ones(values: Array) -> Array:
    """`values` with a last column of ones, which meets the bias."""
    xp = namespace(values)
    return xp.concatenate([values, xp.ones((len(values), 1), values.dtype)], axis=1)


class Perceptron:
    """Runs batches through `layers`, which the caller may change in place, reusing its buffers.

    Hidden values are (units + 1, rows), so that they are contiguous and the bias rides in the matrix product.
    """

    def __init__(self, layers: Sequence[Array], activation: str) -> None:
        self.layers, self.activate, self.xp = layers, ACTIVATIONS[activation], namespace(layers[0])
        self._rows = -1

    def forward(self, inputs: Array) -> Array:
        """(rows, inputs and a one) -> (rows, outputs). The last layer is linear."""
        if len(inputs) != self._rows:
            self._allocate(len(inputs))
        self._values[0], self._slopes = inputs.T, []
        for layer, (below, above) in zip(self.layers, pairwise(self._values), strict=False):
            self._slopes.append(self.activate(self.xp.matmul(layer.T, below, out=above[:-1])))
        return self._values[-1].T @ self.layers[-1]

    def backward(self, delta: Array, gradients: Sequence[Array]) -> Array:
        """Given the derivative in the last outputs, fill `gradients`. Returns that in the first layer's sums."""
        for depth in reversed(range(len(self.layers))):
            self.xp.matmul(self._values[depth], delta, out=gradients[depth])
            if depth:
                below = self.xp.matmul(self.layers[depth][:-1], delta.T, out=self._deltas[depth - 1])
                below *= self._slopes[depth - 1]()
                delta = below.T
        return delta

    def _allocate(self, rows: int) -> None:
        self._rows = rows
        self._values: list[Array] = [
            None,
            *(self.xp.ones((len(layer), rows), layer.dtype) for layer in self.layers[1:]),
        ]
        self._deltas = [self.xp.empty((len(layer) - 1, rows), layer.dtype) for layer in self.layers[1:]]
