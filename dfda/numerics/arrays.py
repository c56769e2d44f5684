"""What lets one piece of code serve NumPy and CuPy, in one process or on many."""

import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Any, Protocol, Self

import numpy as np

Array = Any  # a NumPy or CuPy array

CACHE_VALUES = 2**16  # this many float64 values, and a temporary of their size, fit in a core's cache


class RowBlocks(Protocol):
    """A tall matrix in row blocks, wherever they live. `dfda.engine.blocks.Blocks` is the one in use."""

    def map(self, function: Callable[..., Any], *arguments: Any) -> Self: ...
    def persist(self) -> Self: ...
    def beside(self, other: Any) -> Self: ...
    def without_history(self) -> Self: ...
    def compute(self) -> list[Any]: ...
    def sum(self) -> Any: ...


def on_gpu(array: Any) -> bool:
    return type(array).__module__.partition(".")[0] == "cupy"


def namespace(array: Array) -> ModuleType:
    """The array's own module: `numpy` or `cupy`."""
    return importlib.import_module("cupy") if on_gpu(array) else np


def scipy_module(name: str, array: Array) -> ModuleType:
    """A part of SciPy, such as "linalg", or CuPy's twin of it."""
    return importlib.import_module(f"cupyx.scipy.{name}" if on_gpu(array) else f"scipy.{name}")


def to_host(value: Any) -> Any:
    """An array, or a tuple or list of them, in main memory."""
    if isinstance(value, tuple | list):
        return same_kind(value, [to_host(item) for item in value])
    return value.get() if on_gpu(value) else value


def same_kind(model: tuple | list, items: list) -> Any:
    """`items` as a list, a tuple or a named tuple, whichever `model` is."""
    return getattr(model, "_make", type(model))(items)


def like(values: Any, other: Array, dtype: Any = None) -> Array:
    """`values` on the device of `other`."""
    return namespace(other).asarray(values if on_gpu(other) else to_host(values), dtype=dtype)


def pieces(length: int, size: int) -> list[slice]:
    """Slices of near-equal length, at most `size`, that cover `length`."""
    count = -(-length // max(size, 1))
    return [slice(i * length // count, (i + 1) * length // count) for i in range(count)]


def cached_rows(block: Array, least: int = 1) -> list[slice]:
    """Row slices small enough for several passes to stay in cache. A GPU wants large ones."""
    row = max(block.size // max(len(block), 1), 1)
    return pieces(len(block), max(CACHE_VALUES * (512 if on_gpu(block) else 1) // row, least))


def along_axes(values: Array, matrices: list[Array]) -> Array:
    """Multiply (rows, m1, m2, ...) by the Kronecker product of `matrices`, each (m, k), never forming it."""
    for axis, matrix in reversed(list(enumerate(matrices, 1))):
        before, after = values.shape[:axis], values.shape[axis + 1 :]
        matrix = like(matrix, values, values.dtype)
        if after:
            values = matrix.T @ values.reshape(-1, len(matrix), int(np.prod(after)))
        else:
            values = values.reshape(-1, len(matrix)) @ matrix
        values = values.reshape(*before, matrix.shape[1], *after)
    return values


def priority(ids: np.ndarray, seed: int) -> np.ndarray:
    """A number in [0, 1) for each id that looks random, yet depends on nothing but the id and the seed."""
    bits = (ids.astype(np.uint64) + np.uint64((seed + 1) * 0xD1B54A32D192ED03 % 2**64)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return (bits >> np.uint64(11)) * 2.0**-53
