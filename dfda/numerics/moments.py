"""Pointwise counts, means and variances that merge across blocks without losing digits."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dfda.numerics.arrays import Array, cached_rows, namespace, to_host

SHORT_ROW = 512  # broadcasting over shorter rows is slow


class Moments(NamedTuple):
    """Each array has one entry a point. `squares` sums the squared deviations from `mean`."""

    count: np.ndarray  # type: ignore[assignment]
    mean: np.ndarray
    squares: np.ndarray


def merge(a: Moments, b: Moments) -> Moments:
    """The moments of both sets of rows (Chan, Golub and LeVeque's update)."""
    count = a.count + b.count
    shift = b.mean - a.mean
    step = shift * (b.count / np.maximum(count, 1))
    return Moments(count, a.mean + step, a.squares + b.squares + shift * step * a.count)


def measure(
    values: Array, weights: Array, project: Callable[[Array], Array] | None = None, precise: bool = True
) -> tuple[Moments, np.ndarray | None, Array | None]:
    """Go once through `values` (rows, points), in which NaN means not observed.

    Returns the moments; each row's observed weight, or None if nothing is missing; and, if given,
    the linear map `project` of the rows with their gaps as zeros.
    Unless `precise`, float32 values are worked on as they are, which is twice as fast.
    """
    xp = namespace(values)
    n_rows, n_points = values.shape
    dtype = np.float64 if precise or values.dtype != np.float32 else np.float32
    weights, slices = xp.asarray(weights), cached_rows(values, least=8)
    origin = _first_observed(values).astype(dtype).astype(np.float64)  # squares around a typical value do not cancel
    buffer = xp.empty((max((rows.stop - rows.start for rows in slices), default=0), n_points), dtype)
    ones = xp.ones(len(buffer), dtype)
    origins = xp.tile(origin.astype(dtype), (len(buffer) if n_points < SHORT_ROW else 1, 1))
    missing, total, squares = xp.zeros((3, n_points))
    offset = None if project is None else project(origin[None])
    observed, projected = None, None if offset is None else xp.empty((n_rows, offset.shape[1]))
    for rows in slices:
        count = rows.stop - rows.start
        piece = xp.subtract(values[rows], origins[:count], out=buffer[:count])
        sums, gaps = ones[:count] @ piece, None
        if not xp.isfinite(sums).all():
            gaps = xp.isnan(piece)
            xp.copyto(piece, 0.0, where=gaps)
            sums = ones[:count] @ piece
            gaps = gaps[:1] if (gaps == gaps[0]).all() else gaps  # land is the same in every row
            missing += gaps.sum(axis=0, dtype=np.int32) * (count // len(gaps))
            if observed is None:
                observed = xp.full(n_rows, weights.sum())
            observed[rows] = xp.einsum("ij,j->i", ~gaps, weights)
        if project is not None and projected is not None:
            xp.add(project(piece), offset if gaps is None else project(origin * ~gaps), out=projected[rows])
        total += sums
        squares += ones[:count] @ xp.square(piece, out=piece)
    seen = n_rows - missing
    shift = total / xp.maximum(seen, 1)
    return to_host(Moments(seen, origin + shift, xp.maximum(squares - shift * total, 0))), to_host(observed), projected


def _first_observed(values: Array) -> Array:
    """Each point's first value among the leading rows; where it has none, a typical one of the others."""
    xp = namespace(values)
    head = values[:16]
    if not len(head):
        return xp.zeros(values.shape[1])
    first = head[0].astype(np.float64)
    if (absent := xp.isnan(first)).any():
        columns = head[:, absent]
        first[absent] = columns[xp.isnan(columns).argmin(axis=0), xp.arange(columns.shape[1])]
        absent = xp.isnan(first)
        first[absent] = 0.0 if absent.all() else first[~absent].mean()
    return first
