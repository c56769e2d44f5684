"""The exponential of a tile, which is half the cost of a float64 Gaussian kernel where NumPy's goes value by value."""

import functools
from collections.abc import Callable

import numpy as np
from numpy.lib.introspect import opt_func_info

from dfda.numerics.arrays import Array, namespace, on_gpu, pieces

STEPS = 2**15  # table entries for each unit; between them, three terms of the series are right to 6e-16
REACH = 37  # the exponential is below 1e-16 past this, and counts as zero
ROUNDER = 1.5 * 2.0**52 / STEPS  # adding it rounds to a whole step, whose number is then in the low bits
PIECE = 2**17  # values at a time; a smaller tile does not repay making the table

# On x86, NumPy has vector code for the float64 exponential only with AVX-512.
SCALAR_IN_NUMPY = any(
    loops["dd"]["current"].endswith(("AVX2", "FMA3", "X86_V3")) for loops in opt_func_info("^exp$", "float64").values()
)


def exponential() -> Callable[[Array], Array]:
    """A function that overwrites contiguous values, none of them positive, with their exponentials."""
    buffers = functools.cache(lambda: (np.empty(PIECE), np.empty(PIECE, np.int64)))

    def apply(values: Array) -> Array:
        if on_gpu(values) or values.dtype != np.float64 or values.size < PIECE or not SCALAR_IN_NUMPY:
            return namespace(values).exp(values, out=values)
        for part in pieces(values.size, PIECE):
            x = values.reshape(-1, copy=False)[part]
            _from_table(x, *(buffer[: len(x)] for buffer in buffers()))
        return values

    return apply


def _from_table(x: np.ndarray, spare: np.ndarray, index: np.ndarray) -> None:
    """exp(x) = exp(−k / STEPS) ((1 + r)² + 1) / 2, where r = x + k / STEPS is under half a step."""
    np.subtract(ROUNDER, x, out=spare)
    np.subtract(spare.view(np.int64), np.float64(ROUNDER).view(np.int64), out=index)
    spare -= ROUNDER - 1
    x += spare
    np.square(x, out=x)
    x += 1
    x *= _halves().take(index, out=spare, mode="clip")


@functools.cache
def _halves() -> np.ndarray:
    return np.append(np.exp(np.arange(REACH * STEPS) / -STEPS) / 2, 0)
