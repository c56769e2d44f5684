"""Derivatives and means of curves at uneven positions, with gaps."""

from math import factorial

import numpy as np

from dfda.numerics.arrays import Array, cached_rows, like, namespace, to_host


def differentiate(out: Array, values: Array, positions: Array, order: int, period: float | None) -> None:
    """Write the derivative of `values` (rows, points) to `out`. `positions` is one row, or one for each curve.

    It is that of the polynomial through each point's nearest observed neighbours: NumPy's `gradient`, for order 1.
    """
    xp, positions = namespace(values), to_host(positions)
    if positions.ndim > 1:
        for rows in cached_rows(values):
            out[rows] = like(_across_gaps(to_host(values[rows]), positions[rows], order, period), out)
        return
    neighbours, weights = _stencil(positions, order, period)
    neighbours, weights = like(neighbours, out), like(weights, out, out.dtype)
    for rows in cached_rows(values):
        piece, result = values[rows].astype(out.dtype, copy=False), out[rows]
        result[...] = 0
        for index, weight in zip(neighbours, weights, strict=True):
            step = piece.take(index, axis=1)
            step -= piece  # before weighting, so that a large offset costs no digits
            step *= weight
            result += step
        if len(gappy := xp.flatnonzero(xp.isnan(result @ xp.ones(len(positions), out.dtype)))):
            result[gappy] = like(_across_gaps(to_host(piece[gappy]), positions, order, period), out)


def own_average(out: Array, values: Array, *positions: Array) -> None:
    """Write each curve's mean to `out`: by cell widths along one coordinate, and plain over scattered points."""
    for rows in cached_rows(values):
        piece, *at = to_host([item[rows] for item in (values, *positions)])
        if len(at) == 1:
            piece, place, _ = _observed_first(piece, at[0])
            steps = np.pad(np.diff(place), ((0, 0), (1, 1)), constant_values=np.nan)
            before, after = steps[:, :-1], steps[:, 1:]
            widths = np.where(np.isnan(before), after, before) + np.where(np.isnan(after), before, after)
            widths = np.where(np.nansum(widths, axis=1, keepdims=True) > 0, widths, 1) * ~np.isnan(place)
        else:
            widths = ~np.isnan(piece + sum(at))
        with np.errstate(invalid="ignore"):
            out[rows] = like(np.nansum(piece * widths, axis=1) / np.nansum(widths, axis=1), out)


def _stencil(positions: np.ndarray, order: int, period: float | None) -> tuple[np.ndarray, np.ndarray]:
    """Each point's neighbours and their weights, as (neighbours, points)."""
    ranked, own = np.argsort(positions), np.arange(len(positions))
    index, offsets = _neighbours(positions[ranked][None], np.array([[len(positions)]]), order, period)
    index, offsets = index[:, 0], offsets[:, 0]
    weights = _from_polynomial(np.eye(len(index))[:, :, None], offsets[:, None], order)
    # The weights sum to 0 and apply to differences from the point itself, so its own is not needed.
    others = np.argsort(index == own, axis=0, kind="stable")[:-1, np.argsort(ranked)], np.argsort(ranked)
    return ranked[index[others]], weights[others]


def _across_gaps(values: np.ndarray, positions: np.ndarray, order: int, period: float | None) -> np.ndarray:
    values, positions, ranked = _observed_first(values, positions)
    if (np.diff(positions) == 0).any():
        raise ValueError("A curve has duplicate positions. Drop or average the repeated points, or smooth it first.")
    index, offsets = _neighbours(positions, (~np.isnan(positions)).sum(axis=1, keepdims=True), order, period)
    result = np.empty(values.shape)
    near = np.take_along_axis(values[None], index, axis=2)
    np.put_along_axis(result, ranked, _from_polynomial(near, offsets, order), axis=1)
    return result


def _observed_first(values: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's values and positions in order of position, with the gaps last and NaN; and that order."""
    positions = np.where(np.isnan(values), np.nan, positions)
    ranked = np.argsort(positions, axis=1)
    values, positions = (np.take_along_axis(item, ranked, axis=1) for item in (values, positions))
    return np.where(np.isnan(positions), np.nan, values.astype(float)), positions, ranked


def _neighbours(at: np.ndarray, count: np.ndarray, order: int, period: float | None) -> tuple[np.ndarray, np.ndarray]:
    """The index and the offset of the points around each of a row's first `count`, as (size, rows, points)."""
    size, own = min(order + 3 - order % 2, at.shape[1]), np.arange(at.shape[1])
    steps, first = np.arange(size)[:, None, None], own - size // 2
    if period is None:
        turns, index = np.zeros(1), steps + np.clip(first, 0, np.maximum(count - size, 0))
    else:
        turns, index = np.divmod(steps + first, np.maximum(count, 1))
    return index, np.take_along_axis(at[None], index, axis=2) + turns * (period or 0) - at


def _from_polynomial(values: np.ndarray, offsets: np.ndarray, order: int) -> np.ndarray:
    """A derivative at offset 0, from Newton's divided differences along the first axis."""
    taylor: list[Array] = [1.0] + [0.0] * order  # of the product of the factors (x - offset) so far
    result: Array = np.nan
    for degree in range(1, len(values)):
        taylor = [lower - offsets[degree - 1] * term for lower, term in zip([0.0, *taylor], taylor, strict=False)]
        values = np.diff(values, axis=0) / (offsets[degree:] - offsets[:-degree])
        term = values[0] * taylor[order] * factorial(order)
        if degree >= order:  # a curve with few points does without the higher terms
            result = term if degree == order else result + np.where(np.isnan(term), 0, term)
    return result
