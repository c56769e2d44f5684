"""Conformal half-widths from the absolute residuals of one group of calibration curves."""

from collections.abc import Hashable
from math import ceil

import dask
import numpy as np
import xarray as xr

from dfda.curves.axes import as_numbers
from dfda.curves.mapping import other_dims

MOST_STRETCHES, STRETCH_POINTS = 16, 200

Dims = list[Hashable]


def simultaneous(
    residuals: xr.Dataset, samples: Dims, own: Dims, coverage: float, where: str
) -> tuple[xr.Dataset, int]:
    """The half-widths and the number of curves. Points along `own` differ from curve to curve, so they are pooled."""
    squares, count = dask.compute((residuals**2).sum(samples + own), residuals.count(samples + own))
    _require_finite(squares)
    # Each curve is scored against the others' spread, as a new one will be. That keeps the guarantee exact.
    floor, count = 1e-12 * squares.max() + 1e-300, count.where(count > 1)
    scaled = residuals / np.sqrt(((squares - (residuals**2).sum(own)).clip(0) + floor) / count)
    worst = dask.compute(*(item.fillna(-1).max(other_dims(item, samples)) for item in scaled.values()))
    scores = np.max([item.transpose(*samples).values.ravel() for item in worst], axis=0)
    require_enough(len(scores := scores[scores >= 0]), coverage, where)
    spread = np.sqrt((squares + floor) / count)
    return spread.fillna(spread.max()) * _quantile(scores, coverage), len(scores)


def pointwise(residuals: xr.Dataset, samples: Dims, own: Dims, coverage: float, where: str) -> tuple[xr.Dataset, int]:
    """As `simultaneous`, for each point on its own."""
    largest, count = dask.compute(residuals.fillna(0).max(), residuals.notnull().any(own).sum(samples).max())
    _require_finite(largest)
    require_enough(n_curves := int(count.to_dataarray().max()), coverage, where)
    return residuals.map(_quantiles, args=(samples + own, coverage)), n_curves


def spread_along(residuals: xr.Variable, positions: xr.DataArray) -> np.ndarray:
    """For curves with their own positions: the middles of a few stretches, and the residuals' spread in each."""
    at, values = as_numbers(positions).variable.set_dims(residuals.sizes).values.ravel(), residuals.values.ravel()
    seen = np.flatnonzero(np.isfinite(at + values))
    count = int(np.clip(len(seen) // STRETCH_POINTS, 1, MOST_STRETCHES))
    stretches = np.array_split(seen[np.argsort(at[seen], kind="stable")], count)
    spreads = np.array([np.sqrt(np.mean(values[part] ** 2)) for part in stretches])
    return np.array([[at[part].mean() for part in stretches], np.maximum(spreads, 1e-6 * spreads.max() + 1e-300)])


def spread_at(profile: np.ndarray, positions: xr.DataArray) -> xr.Variable:
    options = {"xp": profile[0], "fp": profile[1]}
    return xr.apply_ufunc(np.interp, as_numbers(positions).variable, kwargs=options, dask="parallelized")


def require_enough(count: int, coverage: float, where: str = "") -> None:
    needed = max(ceil(coverage / (1 - coverage) - 1e-9), 2)
    if count < needed:
        raise ValueError(
            f"Too few calibration curves{where}: a coverage of {coverage} needs at least {needed}, "
            f"and there are {count}. Use more curves, or a lower coverage."
        )


def _require_finite(summary: xr.Dataset) -> None:
    if any(np.isinf(item).any() for item in summary.values()):
        raise ValueError("y or the prediction has infinite values. Set them to NaN to treat them as gaps.")


def _quantiles(residuals: xr.DataArray, dims: list, coverage: float) -> xr.DataArray:
    if residuals.chunks is not None:
        residuals = residuals.chunk({dim: -1 if dim in dims else "auto" for dim in residuals.dims})
    return xr.apply_ufunc(
        lambda block: _quantile(block.reshape(*block.shape[: -len(dims)], -1), coverage),
        residuals,
        input_core_dims=[dims],
        dask="parallelized",
        output_dtypes=[float],
    ).compute()


def _quantile(scores: np.ndarray, coverage: float) -> np.ndarray:
    """The ⌈(n + 1) × coverage⌉-th smallest of the n observed scores on the last axis: infinite if n is too small."""
    count = np.count_nonzero(~np.isnan(scores), axis=-1, keepdims=True)
    rank = np.ceil((count + 1) * coverage - 1e-9).astype(int)
    found = np.take_along_axis(np.sort(scores, axis=-1), np.minimum(rank, scores.shape[-1]) - 1, axis=-1)
    return np.where(rank <= count, found, np.inf)[..., 0]
