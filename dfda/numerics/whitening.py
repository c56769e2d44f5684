"""Coordinates in which a network's inputs are well conditioned, and its outputs few."""

import numpy as np

from dfda.numerics.gaps import fit_gap_model

USUAL_DAMPING = 1e-3  # of the largest variance
MOST_DAMPING = 1e-2
INDIFFERENCE = 4.0  # in deviance; dampings this close to the best are as good


def whitening(x: np.ndarray, y: np.ndarray, least: float, floor: float, penalty: np.ndarray | float = 0) -> np.ndarray:
    """The inverse root of `x`'s second moments, plus a damping, plus `penalty`; scaled to a total variance of 1.

    Directions whose variance is below the damping count as noise, and stay small. The damping is at least
    the share `least` of the largest variance, and at least `floor`.
    """
    x, y = x.astype(float), np.nan_to_num(y.astype(float))
    moments = x.T @ x / len(x)
    variances, vectors = np.linalg.eigh(moments)
    top = max(variances.max(initial=0), floor)
    damping = max(top * _likeliest_damping(variances / top, vectors.T @ (x.T @ y) / top**0.5, y, least), floor)
    if np.any(penalty):
        variances, vectors = np.linalg.eigh(moments + penalty)
    variances = np.maximum(variances, 0)
    directions = max((variances / (variances + damping)).sum(), 1)
    return vectors / np.sqrt((variances + damping) * directions) @ vectors.T


def output_basis(y: np.ndarray, size: int) -> np.ndarray:
    """Orthonormal rows, at most `size`, that span the leading components of `y` and its pointwise spread."""
    y = y.astype(float)
    if np.isnan(y).any():
        y = fit_gap_model(y).fill(y)
    y = np.vstack([y, np.linalg.norm(y, axis=0)])  # a quantile lies off the mean by a multiple of the spread
    if len(y) > y.shape[1]:
        return np.linalg.eigh(y.T @ y)[1].T[::-1][:size].copy()
    return np.linalg.qr(y.T @ np.linalg.eigh(y @ y.T)[1][:, ::-1][:, :size])[0].T.copy()


def _likeliest_damping(variances: np.ndarray, cross: np.ndarray, y: np.ndarray, least: float) -> float:
    """By the marginal likelihood of a linear model whose whitened weights are independent and alike."""
    n, total = len(y), float(np.vdot(y, y))
    if not (total and (real := variances > 1e-14).any()):
        return USUAL_DAMPING
    variances = variances[real]
    explained = (cross[real] ** 2).sum(axis=1) / (n * variances * total)
    dampings = MOST_DAMPING * 10 ** np.arange(0, np.log10(least / MOST_DAMPING) - 0.1, -0.5)
    gains = np.multiply.outer(np.logspace(-2, 8, 21), variances / (variances + dampings[:, None]))
    left = np.maximum(1 - gains / (1 + gains) @ explained, 1e-12)
    deviance = (n * np.log(left) + np.log1p(gains).sum(axis=2)).min(axis=0)
    good = dampings[deviance <= deviance.min() + INDIFFERENCE]
    return float(good[np.abs(np.log(good / USUAL_DAMPING)).argmin()])
