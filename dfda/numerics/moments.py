"""Pointwise counts, means and variances that merge across blocks without losing digits."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dfda.numerics.arrays import Array, cached_rows, namespace, to_host


class Moments(NamedTuple):
    """Each array has one entry a point. `squares` sums the squared deviations from `mean`."""

    count: np.ndarray
    mean: np.ndarray
    squares: np.ndarray


def merge(a: Moments, b: Moments) -> Moments:
    """The moments of both sets of rows (Chan, Golub and LeVeque's update)."""
    count = a.count + b.count
    shift = b.mean - a.mean
    step = shift * (b.count / np.maximum(count, 1))
    return Moments(count, a.mean + step, a.squares + b.squares + shift * step * a.count)


def measure(
    values: Array, weights: Array, project: Callable[[Array], Array] | None = None
) -> tuple[Moments, np.ndarray | None, Array | None]:
    """Go once through `values` (rows, points), in which NaN means not observed.

    Returns the moments; each row's observed weight, or None if nothing is missing; and, if given,
    the linear map `project` of the rows with their gaps as zeros.
    """
    xp = namespace(values)
    n_rows, n_points = values.shape
    weights = xp.asarray(weights)
    origin = _first_observed(values)  # sums of squares around a typical value do not cancel
    missing, total, squares = xp.zeros((3, n_points))
    observed, projections = None, []
    for rows in cached_rows(values, least=4):
        piece = values[rows].astype(np.float64, order="C")
        piece -= origin
        ones = xp.ones(len(piece))
        sums = ones @ piece
        gaps = None if xp.isfinite(sums).all() else xp.isnan(piece)
        if gaps is not None:
            xp.copyto(piece, 0.0, where=gaps)
            sums = ones @ piece
            missing += gaps.sum(axis=0, dtype=np.int32)
            if observed is None:
                observed = xp.full(n_rows, weights.sum())
            observed[rows] = xp.einsum("ij,j->i", ~gaps, weights)
        total += sums
        squares += xp.einsum("ij,ij->j", piece, piece)
        if project is not None:
            piece += origin
            if gaps is not None:
                xp.copyto(piece, 0.0, where=gaps)
            projections.append(project(piece))
    count = n_rows - missing
    shift = total / xp.maximum(count, 1)
    moments = Moments(count, origin + shift, xp.maximum(squares - shift * total, 0))
    return to_host(moments), to_host(observed), xp.concatenate(projections) if projections else None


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
