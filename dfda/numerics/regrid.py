"""Put curves that each have their own positions on a working grid."""

import numpy as np

LONGEST_BRIDGE = 4.0  # a hole wider than this many of a curve's usual steps stays a gap


def regrid(observations: np.ndarray, axes: list[np.ndarray]) -> np.ndarray:
    """(rows, observations, 1 + axes) of values and positions -> (rows, *grid), NaN where nothing was seen.

    Along one axis the curve is interpolated. On several, each cell holds the mean of what fell in it.
    """
    row, column = np.nonzero(~np.isnan(observations).any(axis=2))
    values, *positions = observations[row, column].astype(np.float64).T
    shape = (len(observations), *map(len, axes))
    nearest = [_nearest(axis, position) for axis, position in zip(axes, positions, strict=True)]
    inside = np.all([index >= 0 for index in nearest], axis=0)
    cell = np.ravel_multi_index([index[inside] for index in (row, *nearest)], shape)
    size = int(np.prod(shape))
    with np.errstate(invalid="ignore"):
        binned = (np.bincount(cell, values[inside], size) / np.bincount(cell, minlength=size)).reshape(shape)
        if len(axes) > 1 or len(row) < 2:
            return binned
        interpolated = _interpolate(row, positions[0], values, axes[0], len(observations))
    return np.where(np.isnan(interpolated), binned, interpolated)


def _nearest(axis: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """The cell of an increasing axis that each position falls in, or -1."""
    padded = np.pad(axis, 1, mode="reflect", reflect_type="odd")
    index = np.searchsorted((padded[1:] + padded[:-1]) / 2, positions, side="right") - 1
    return np.where(index < len(axis), index, -1)


def _interpolate(row: np.ndarray, at: np.ndarray, values: np.ndarray, axis: np.ndarray, n_rows: int) -> np.ndarray:
    # Complex numbers sort by row and then by position, so one search serves every curve.
    keys, repeat = np.unique(row + 1j * at, return_inverse=True)
    values = np.bincount(repeat, values) / np.bincount(repeat)
    row, at = keys.real.astype(int), keys.imag
    rows = np.arange(n_rows)[:, None]
    after = np.searchsorted(keys, rows + 1j * axis).clip(1, len(keys) - 1)
    before = after - 1
    width = at[after] - at[before]
    steps = np.where(np.diff(row) == 0, np.diff(at), np.nan)
    neighbours = np.pad(steps, 1, constant_values=np.nan)
    usual = np.fmax(np.fmax(neighbours[:-2], neighbours[2:])[before], np.gradient(axis))
    bridged = (row[before] == rows) & (row[after] == rows) & (at[before] <= axis) & (axis <= at[after])
    bridged &= width <= LONGEST_BRIDGE * usual
    share = (axis - at[before]) / np.where(bridged, width, np.nan)
    return values[before] + share * (values[after] - values[before])
