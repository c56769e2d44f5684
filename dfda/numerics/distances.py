"""Squared distances between two sets of rows, one matrix product a tile."""

from collections.abc import Callable

import numpy as np

from dfda.numerics.arrays import CACHE_VALUES, Array, namespace, pieces

Tiler = Callable[[slice, slice, Array], Array]  # (rows, columns, a buffer of their shape) -> the tile

WIDE = 2048  # past this many columns, or with few rows, copying the inputs costs more than it saves
FEW = 48


def half_squared_distances(a: Array, b: Array, length: float, exact_when_near: bool = False) -> Tiler:
    """Tiles of −|a − b|² / (2 `length`²), written into the buffer.

    They come from a·b − |a|²/2 − |b|²/2, whose rounding matters only under a root. For that there is `exact_when_near`.
    """
    xp = namespace(a)
    scale = 1 / float(length) ** 2
    a_norms, b_norms = (xp.einsum("ij,ij->i", rows, rows)[:, None] * (-scale / 2) for rows in (a, b))
    if a.shape[1] <= WIDE and min(len(a), len(b)) >= FEW:
        left = xp.concatenate([a * scale, a_norms, xp.ones_like(a_norms)], axis=1)
        right = xp.concatenate([b, xp.ones_like(b_norms), b_norms], axis=1)

        def tile(rows: slice, columns: slice, out: Array) -> Array:
            return xp.matmul(left[rows], right[columns].T, out=out)
    else:

        def tile(rows: slice, columns: slice, out: Array) -> Array:
            xp.matmul(a[rows], b[columns].T, out=out)
            out *= scale
            out += a_norms[rows]
            out += b_norms[columns].T
            return out

    def mended(rows: slice, columns: slice, out: Array) -> Array:
        near = tile(rows, columns, out) >= a_norms[rows] * float(np.finfo(out.dtype).eps) ** 0.4
        i, j = xp.divmod(xp.flatnonzero(near), out.shape[1])
        for part in pieces(len(i), CACHE_VALUES // a.shape[1]):
            difference = a[rows][i[part]] - b[columns][j[part]]
            out[i[part], j[part]] = xp.einsum("ij,ij->i", difference, difference) * (-scale / 2)
        return out

    return mended if exact_when_near else tile
