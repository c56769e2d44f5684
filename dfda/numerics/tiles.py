"""Products with a kernel matrix, tile by tile, between two blocks of rows."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dfda.numerics.arrays import Array, like, namespace, on_gpu, pieces
from dfda.numerics.distances import Tiler
from dfda.numerics.operators import CurveOperator

CPU_TILE, GPU_TILE, LEAST_TILE = 768, 8192, 64  # a CPU tile stays in cache from its product to its use


class Factor(NamedTuple):
    """A scalar kernel on some feature columns, each times `scale` if there is one."""

    kernel: Any
    columns: slice | np.ndarray
    scale: np.ndarray | None = None

    def view(self, features: Array, dtype: Any) -> Array:
        chosen = features[:, self.columns]
        return (chosen if self.scale is None else chosen * like(self.scale, chosen)).astype(dtype, copy=False)


@dataclass
class ScalarKernel:
    """A weighted sum of products of factors."""

    terms: list[tuple[float, list[Factor]]]

    def tiler(self, a: Array, b: Array, dtype: Any) -> Tiler:
        """Tiles that always come in the buffer."""
        xp = namespace(a)
        spare = xp.empty(0, dtype)
        terms = [
            (weight, [factor.kernel.tiler(factor.view(a, dtype), factor.view(b, dtype)) for factor in factors])
            for weight, factors in self.terms
        ]

        def product(weight: float, tilers: list[Tiler], rows: slice, columns: slice, out: Array) -> Array:
            if (first := tilers[0](rows, columns, out)) is not out:
                out[...] = first
            for tiler in tilers[1:]:
                out *= tiler(rows, columns, xp.empty_like(out))
            return out if weight == 1 else xp.multiply(out, float(weight), out=out)

        def tile(rows: slice, columns: slice, out: Array) -> Array:
            nonlocal spare
            if len(terms) > 1 and len(spare) < out.size:
                spare = xp.empty(out.size, dtype)
            product(*terms[0], rows, columns, out)
            for term in terms[1:]:
                out += product(*term, rows, columns, spare[: out.size].reshape(out.shape))
            return out

        return tile

    def matrix(self, a: Array, b: Array, dtype: Any = np.float64) -> Array:
        tile, result = self.tiler(a, b, dtype), namespace(a).empty((len(a), len(b)), dtype)
        for rows in pieces(len(a), max(_tile_size(a) ** 2 // max(len(b), 1), 128)):
            tile(rows, slice(None), result[rows])
        return result

    def diagonal(self, a: Array) -> Array:
        xp = namespace(a)
        tile = self.tiler(a, a, np.float64)
        parts = pieces(len(a), _tile_size(a) // 16)
        return xp.concatenate([tile(rows, rows, xp.empty((rows.stop - rows.start,) * 2)).diagonal() for rows in parts])


class Piece(NamedTuple):
    """An operator-valued kernel is a sum of pieces: a scalar kernel on some output columns, times an operator."""

    kernel: ScalarKernel
    columns: slice = slice(None)
    operator: CurveOperator | None = None

    def acting_on(self, curves: Array) -> Array:
        return curves[..., self.columns] if self.operator is None else self.operator(curves)

    def dense_operator(self, width: int) -> np.ndarray:
        if self.operator is not None:
            return self.operator(np.eye(width))
        return np.diag(np.isin(np.arange(width), np.arange(width)[self.columns]).astype(float))


class Kept(NamedTuple):
    """The first tiles of a pair of blocks, end to end, and the size that they were cut to."""

    values: Array
    size: int


def shrinking(function: Callable[..., Any]) -> Callable[..., Any]:
    """Call `function` with a tile size, and again with half of it for as long as memory runs out."""

    @functools.wraps(function)
    def attempt(kernel: Any, a: Array, *arguments: Any) -> Any:
        size = _tile_size(a)
        while size > LEAST_TILE:
            try:
                return function(kernel, a, *arguments, size=size)
            except MemoryError:
                size //= 2
        return function(kernel, a, *arguments, size=size)

    return attempt


def tiles(
    kernel: Sequence[Piece], a: Array, b: Array | None, dtype: Any, size: int, kept: Kept | None = None
) -> Iterator[tuple[int, slice, slice, Array]]:
    """Each tile with its piece's number, its rows and its columns. A tile is valid until the next one comes.

    Without `b`, the tiles on and below the diagonal of `a` against itself.
    """
    other, offset = a if b is None else b, 0
    stored = kept.values if kept is not None and kept.size == size else a[:0, 0]
    width = size * max(size // max(len(a), 1), 1) if b is not None else size  # few rows make long tiles
    row_parts, column_parts = pieces(len(a), size), pieces(len(other), width)
    buffer = None
    for number, piece in enumerate(kernel):
        tiler = None
        for rows, columns in itertools.product(row_parts, column_parts):
            if b is None and columns.start > rows.start:
                continue
            shape = (rows.stop - rows.start, columns.stop - columns.start)
            start, offset = offset, offset + shape[0] * shape[1]
            if offset <= len(stored):
                yield number, rows, columns, stored[start:offset].reshape(shape)
                continue
            tiler = tiler or piece.kernel.tiler(a, other, dtype)
            if buffer is None:
                buffer = namespace(a).empty(min(len(a), size) * min(len(other), width), dtype)
            yield number, rows, columns, tiler(rows, columns, buffer[: offset - start].reshape(shape))


@shrinking
def keep_tiles(kernel: Sequence[Piece], a: Array, b: Array | None, dtype: Any, share: float, *, size: int) -> Kept:
    """Store about `share` of the pair's tiles, made in float64 and rounded to `dtype`."""
    lengths = [part.stop - part.start for part in pieces(len(a), size)]
    count = len(a) * len(b) if b is not None else (len(a) ** 2 + sum(length**2 for length in lengths)) // 2
    values = namespace(a).empty(int(count * len(kernel) * share * size / _tile_size(a)), dtype)
    offset = 0
    for *_, tile in tiles(kernel, a, b, np.float64, size) if len(values) else ():
        if offset + tile.size > len(values):
            break
        values[offset : offset + tile.size] = tile.ravel()
        offset += tile.size
    return Kept(values[:offset], size)


@shrinking
def kernel_product(
    kernel: Sequence[Piece], a: Array, b: Array | None, kept: Kept | None, u: Array, v: Array, dtype: Any, *, size: int
) -> tuple[Array, Array]:
    """(K v, Kᵀ u) for the block K between `a` and `b`. Without `b`, u is v and the two results add up to K v."""
    xp = namespace(a)
    u, v = like(u, a, dtype), like(v, a, dtype)
    down, across = xp.zeros(u.shape, dtype), xp.zeros(v.shape, dtype)
    current = None
    for number, rows, columns, tile in tiles(kernel, a, b, dtype, min(size, kept.size) if kept else size, kept):
        piece = kernel[number]
        if number != current:
            current, left, right = number, piece.acting_on(u), piece.acting_on(v)
        down[rows, piece.columns] += tile @ right[columns]
        if b is not None or rows != columns:
            across[columns, piece.columns] += tile.T @ left[rows]
    return down, across


@shrinking
def cross_product(kernel: Sequence[Piece], new: Array, train: Array, coefficients: Array, *, size: int) -> Array:
    """K(new, train) times (train, penalties, outputs) coefficients, in float64."""
    xp = namespace(new)
    train, coefficients = like(train, new), like(coefficients, new)
    result = xp.zeros((len(new), *coefficients.shape[1:]))
    for piece in kernel:
        right = coefficients[..., piece.columns].reshape(len(train), -1)
        total = xp.zeros((len(new), right.shape[1]))
        for _, rows, columns, tile in tiles([piece], new, train, np.float64, size):
            total[rows] += tile @ right[columns]
        total = total.reshape(result[..., piece.columns].shape)
        result[..., piece.columns] += total if piece.operator is None else piece.operator(total)
    return result


def _tile_size(block: Array) -> int:
    return GPU_TILE if on_gpu(block) else CPU_TILE
