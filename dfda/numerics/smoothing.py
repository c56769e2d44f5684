"""Penalized least squares in a basis, with each curve's penalty chosen by generalized cross-validation.

The basis is turned so that the fit and the roughness are both diagonal (Demmler and Reinsch).
Every penalty is then a rescaling of the same coefficients.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from dfda.numerics.arrays import Array, along_axes, cached_rows, like, namespace, to_host
from dfda.numerics.gaps import distinct_rows

FREEDOM_COST = 1.4  # plain GCV now and then interpolates the noise (Kim and Gu, 2004)
PENALTIES = 10.0 ** np.arange(-5, 9.1, 1 / 3)  # in units of the one that weighs as much as the fit
REACH = 0.1  # of a curve's observed extent: how far beyond it the fit goes on, before it stays level
UNSEEN = 1e-10  # a direction that the data sees less than this is left to the penalty


class Smoother:
    """Minimizes Σ (y − f)² + penalty × roughness(f) in a tensor-product basis. None chooses the penalty.

    Each axis has a design matrix (points, functions) and a roughness matrix (functions, functions).
    `positions` are those of a single axis that has ends.
    """

    def __init__(
        self,
        designs: Sequence[np.ndarray],
        roughnesses: Sequence[np.ndarray],
        penalty: float | None,
        positions: Any = None,
    ) -> None:
        self.positions = positions
        turned = [_diagonalize(design.T @ design, rough) for design, rough in zip(designs, roughnesses, strict=True)]
        self.turns, fits, roughs, balances = (list(column) for column in zip(*turned, strict=True))
        self.designs = [design @ turn for design, turn in zip(designs, self.turns, strict=True)]
        self.fit = reduce(np.kron, fits)
        self.rough = np.sum([reduce(np.kron, [*fits[:i], item, *fits[i + 1 :]]) for i, item in enumerate(roughs)], 0)
        self.penalties = PENALTIES * min(balances) if penalty is None else np.array([penalty])

    def __call__(self, out: Array, values: Array) -> None:
        """Write the smoothed `values` (rows, *points) to `out`, filling their gaps."""
        xp, gappy = namespace(values), []
        shrinker = _Shrinker(self.fit, self.rough, self.penalties, values[:1].size, values)
        for rows in cached_rows(values, least=4):
            # Choosing a penalty subtracts sums of squares, which needs float64.
            piece = values[rows].astype(np.float64 if len(self.penalties) > 1 else out.dtype, order="C", copy=False)
            with np.errstate(invalid="ignore"):
                coefficients, squares = self._project(piece)
                out[rows] = self._expand(shrinker(coefficients, squares).astype(out.dtype, copy=False))
            gappy.append(rows.start + to_host(xp.flatnonzero(~xp.isfinite(squares))))
        if len(rows_with_gaps := np.concatenate(gappy)):
            self._smooth_gappy(out, values, rows_with_gaps)

    def coefficients(self, curve: np.ndarray) -> np.ndarray:
        """Those of one complete curve along one axis, in the basis as it was given."""
        shrinker = _Shrinker(self.fit, self.rough, self.penalties, len(curve), curve)
        return self.turns[0] @ shrinker(*self._project(curve[None]))[0]

    def _smooth_gappy(self, out: Array, values: Array, rows: np.ndarray) -> None:
        """Curves with the same gaps share one factorization."""
        xp, shape = namespace(values), values.shape[1:]
        if xp.isinf(values).any():
            raise ValueError("The data has infinite values. Set them to NaN to treat them as gaps.")
        patterns, pattern_of = distinct_rows(to_host(xp.isnan(values)).reshape(len(values), -1)[rows])
        groups = np.split(rows[np.argsort(pattern_of)], np.cumsum(np.bincount(pattern_of))[:-1])
        for gaps, group in zip(patterns, groups, strict=True):
            if not (count := int(np.count_nonzero(~gaps))):
                out[like(group, out)] = np.nan
                continue
            turn, fit, rough, _ = _diagonalize(self._gram(~gaps.reshape(shape)), np.diag(self.rough))
            shrinker, turn = _Shrinker(fit, rough, self.penalties, count, values), like(turn, values)
            for part in cached_rows(np.broadcast_to(gaps, (len(group), gaps.size)), least=4):
                chosen = like(group[part], out)
                piece = values[chosen].astype(np.float64)
                level = xp.nansum(piece, axis=tuple(range(1, piece.ndim)), keepdims=True) / count
                coefficients, squares = self._project(xp.nan_to_num(piece - level))
                out[chosen] = self._levelled(
                    self._expand(shrinker(coefficients @ turn, squares) @ turn.T) + level, gaps
                )

    def _levelled(self, curves: Array, gaps: np.ndarray) -> Array:
        """A line through two early observations says nothing of the far end."""
        if self.positions is None:
            return curves
        seen = self.positions[~gaps]
        near = np.flatnonzero(np.abs(self.positions - (seen.min() + seen.max()) / 2) <= (0.5 + REACH) * np.ptp(seen))
        near = near[np.argsort(self.positions[near])]
        source = near[np.searchsorted(self.positions[near], self.positions).clip(max=len(near) - 1)]
        return curves.take(like(source, curves), axis=1)

    def _project(self, piece: Array) -> tuple[Array, Array]:
        flat = piece.reshape(len(piece), -1)
        return along_axes(piece, self.designs).reshape(len(piece), -1), namespace(flat).einsum("ij,ij->i", flat, flat)

    def _expand(self, coefficients: Array) -> Array:
        sizes = [design.shape[1] for design in self.designs]
        return along_axes(coefficients.reshape(-1, *sizes), [design.T for design in self.designs])

    def _gram(self, seen: np.ndarray) -> np.ndarray:
        """The basis's Gram matrix over the points that are `seen`, without its (points, functions) design."""
        if seen.ndim == 1:
            return self.designs[0][seen].T @ self.designs[0][seen]
        pairs = [(design[:, :, None] * design[:, None]).reshape(len(design), -1) for design in self.designs]
        gram = along_axes(seen[None].astype(float), pairs).reshape(np.repeat([d.shape[1] for d in self.designs], 2))
        return gram.transpose(*range(0, gram.ndim, 2), *range(1, gram.ndim, 2)).reshape(len(self.fit), -1)


class _Shrinker:
    """Turns projections on a diagonal basis into penalized coefficients, for curves of `count` points."""

    def __init__(self, fit: np.ndarray, rough: np.ndarray, penalties: np.ndarray, count: int, device: Array) -> None:
        gains = (fit > UNSEEN) / np.maximum(fit + penalties[:, None] * rough, UNSEEN)
        spare = count - FREEDOM_COST * gains @ fit
        allowed = spare > 0
        allowed[-1] = True  # a curve of very few points gets the smoothest fit
        gains, cost = gains[allowed], np.maximum(spare[allowed], UNSEEN) ** -2
        # A curve's criterion, cost × its residual sum of squares, is linear in its squared projections.
        self.explained = like((gains * (2 - gains * fit)).T * cost, device)
        self.gains, self.cost = like(gains, device), like(cost, device)

    def __call__(self, projections: Array, squares: Array) -> Array:
        if len(self.gains) == 1:
            return projections * self.gains.astype(projections.dtype)
        criterion = squares[:, None] * self.cost
        criterion -= (projections * projections) @ self.explained
        return projections * self.gains.take(criterion.argmin(axis=1), axis=0)


def _diagonalize(gram: np.ndarray, rough: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """A change of basis that makes both matrices diagonal, their diagonals, and the penalty that balances them."""
    balance = float(np.trace(gram) / (np.trace(rough) or 1.0))
    ridge = 1e-13 * np.trace(gram) / len(gram) * np.eye(len(gram))
    root = np.linalg.inv(np.linalg.cholesky(gram + balance * rough + ridge))
    fit, vectors = np.linalg.eigh(root @ gram @ root.T)
    turn = root.T @ vectors
    roughness = np.einsum("ij,ij->j", turn, rough @ turn)
    return turn, fit.clip(0), np.where(balance * roughness > 1e-13, roughness, 0), balance
