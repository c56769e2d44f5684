"""Conditional means for unobserved points, under a low-rank-plus-noise model of the curves."""

from dataclasses import dataclass

import numpy as np

from dfda.numerics.arrays import cached_rows, pieces
from dfda.numerics.patterns import by_pattern, distinct_rows
from dfda.records import Record

MAX_RANK = 18
EM_STEPS = 3  # at each rank
NOISE_FLOOR = 1e-7  # of the mean variance; keeps every posterior well conditioned
PIECE = 4096


@dataclass
class GapModel(Record):
    """A curve is `offset + loadings @ z + e`, with z standard normal and e of variance `noise` at each point."""

    offset: np.ndarray  # (points,)
    loadings: np.ndarray  # (points, rank)
    noise: float

    def fill(self, curves: np.ndarray) -> np.ndarray:
        """`curves` (rows, points) with each NaN replaced by its conditional mean."""
        gaps, rank = np.isnan(curves), self.loadings.shape[1]
        projected = np.where(gaps, 0.0, curves - self.offset) @ self.loadings
        counts, filled = np.count_nonzero(gaps, axis=1), curves.copy()
        few = counts <= rank // 2
        for count in np.unique(counts[few & (counts > 0)]):
            rows = np.flatnonzero(counts == count)
            points = np.nonzero(gaps[rows])[1].reshape(len(rows), count)
            filled[rows[:, None], points] = self.offset[points] + self._at_few(points, projected[rows])
        others = np.flatnonzero(~few)
        for patterns, groups in by_pattern(gaps[others], PIECE // 8):
            rows = others[groups]
            projected[rows] = np.linalg.solve(self._precisions(patterns), projected[rows].mT / self.noise).mT
        filled[others] = np.where(gaps[others], self.offset + projected[others] @ self.loadings.T, curves[others])
        return filled

    def _at_few(self, points: np.ndarray, projected: np.ndarray) -> np.ndarray:
        """The values at each row's missing `points`, from a system of that size instead of the rank's."""
        loadings = self.loadings
        root = np.linalg.inv(np.linalg.cholesky(loadings.T @ loadings + self.noise * np.eye(loadings.shape[1]))).T
        whitened, right, values = loadings @ root, projected @ root, np.empty(points.shape)
        for rows in cached_rows(np.broadcast_to(0, (*points.shape, len(root)))):
            own = whitened[points[rows]]
            system = np.eye(points.shape[1]) - own @ own.mT
            values[rows] = np.linalg.solve(system, own @ right[rows, :, None])[..., 0]
        return values

    def _precisions(self, patterns: np.ndarray) -> np.ndarray:
        """The inverse of the posterior covariance of z, for each pattern of gaps."""
        rank = self.loadings.shape[1]
        precision = np.tile(np.eye(rank).ravel(), (len(patterns), 1))
        for points in pieces(len(self.loadings), PIECE):
            precision += ~patterns[:, points] @ (_outer(self.loadings[points]) / self.noise)
        return precision.reshape(-1, rank, rank)


def fit_gap_model(curves: np.ndarray) -> GapModel:
    """Fit centred `curves` (rows, points): in closed form if they are complete, otherwise by EM."""
    gaps = np.isnan(curves)
    known = np.where(gaps, 0.0, curves)
    n_observed = max(gaps.size - np.count_nonzero(gaps), 1)
    n_rows, n_points = curves.shape
    # Sparse curves cannot pin down many components.
    rank = max(int(min(MAX_RANK, n_observed / (4 * n_points), 0.75 * n_observed / max(n_rows, 1))), 1)
    variance = float(np.vdot(known, known)) / n_observed or 1.0
    if not gaps.any():
        return _principal_model(known, rank, NOISE_FLOOR * variance)
    patterns, pattern_of = distinct_rows(gaps)
    filled = known
    # Components that are all there from the start learn the pattern of the gaps, so the rank grows by steps.
    for own in np.unique(np.geomspace(1, rank, 6).round().astype(int)):
        model = _principal_model(filled, own, NOISE_FLOOR * variance)
        for _ in range(EM_STEPS):
            model = _improve(model, known, patterns, pattern_of, variance)
        filled = model.fill(curves)
    return model


def _principal_model(curves: np.ndarray, rank: int, floor: float) -> GapModel:
    n_rows, n_points = curves.shape
    wide = n_points > n_rows
    variances, vectors = np.linalg.eigh((curves @ curves.T if wide else curves.T @ curves) / max(n_rows, 1))
    noise = max(variances[:-rank].sum() / max(n_points - rank, 1), floor)
    variances, vectors = np.maximum(variances[-rank:], noise), vectors[:, -rank:]
    if wide:
        vectors = curves.T @ (vectors / np.sqrt(variances * n_rows))
    return GapModel(np.zeros(n_points), vectors * np.sqrt(variances - noise), float(noise))


def _improve(
    model: GapModel, known: np.ndarray, patterns: np.ndarray, pattern_of: np.ndarray, variance: float
) -> GapModel:
    """One step of EM, parameter-expanded: plain EM crawls when the noise is small."""
    seen = ~patterns[pattern_of]
    covariances = np.linalg.inv(model._precisions(patterns))[pattern_of]
    scores = (covariances @ (seen * (known - model.offset) @ model.loadings / model.noise)[..., None])[..., 0]
    size = scores.shape[1] + 1
    regressors = np.column_stack([scores, np.ones(len(scores))])
    second = _outer(regressors).reshape(-1, size, size)
    second[:, :-1, :-1] += covariances
    cross = known.T @ regressors
    prior = np.eye(size) * model.noise * size / variance  # a point that few curves saw stays near the mean
    fitted = np.empty_like(cross)
    for points in pieces(len(cross), PIECE):
        normal = (seen[:, points].T @ second.reshape(len(second), -1)).reshape(-1, size, size)
        fitted[points] = np.linalg.solve(normal + prior, cross[points, :, None])[..., 0]
    noise = (np.vdot(known, known) - np.vdot(fitted, cross)) / max(np.count_nonzero(seen), 1)
    centre = scores.mean(axis=0)
    spread = np.linalg.cholesky(second.mean(axis=0)[:-1, :-1] - np.outer(centre, centre))
    loadings = fitted[:, :-1]
    return GapModel(fitted[:, -1] + loadings @ centre, loadings @ spread, max(float(noise), NOISE_FLOOR * variance))


def _outer(rows: np.ndarray) -> np.ndarray:
    return (rows[:, :, None] * rows[:, None]).reshape(len(rows), -1)
