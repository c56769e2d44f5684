"""Penalized least squares in a basis, with each curve's penalty chosen by generalized cross-validation.

The basis is turned so that the fit and the roughness are both diagonal (Demmler and Reinsch).
Every penalty is then a rescaling of the same coefficients.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from dfda.numerics.arrays import CACHE_VALUES, Array, along_axes, cached_rows, like, namespace, to_host
from dfda.numerics.patterns import by_pattern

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
        """Curves with the same gaps share one factorization, and many such groups are worked on at once."""
        xp, shape = namespace(values), values.shape[1:]
        if xp.isinf(values).any():
            raise ValueError("The data has infinite values. Set them to NaN to treat them as gaps.")
        gaps = to_host(xp.isnan(values)).reshape(len(values), -1)[rows]
        out[like(rows[empty := gaps.all(axis=1)], out)] = np.nan
        most = 4 * CACHE_VALUES // (len(self.fit) * (len(self.penalties) + gaps.shape[1]))
        rows = rows[~empty]
        for patterns, groups in by_pattern(gaps[~empty], most):
            turn, fit, rough, _ = _diagonalize(self._grams(~patterns.reshape(-1, *shape)), np.diag(self.rough))
            counts, turn = np.count_nonzero(~patterns, axis=1)[:, None], like(turn, values)
            shrinker = _Shrinker(fit, rough, self.penalties, counts, values)
            for part in cached_rows(np.broadcast_to(0, (groups.shape[1], patterns.size)), least=4):
                chosen = like(rows[groups[:, part]], out)
                piece = values[chosen].astype(np.float64).reshape(*chosen.shape, -1)
                level = xp.nansum(piece, axis=2, keepdims=True) / like(counts[..., None], piece)
                projections, squares = self._project(xp.where(xp.isnan(piece), 0.0, piece - level).reshape(-1, *shape))
                shrunk = shrinker(projections.reshape(*chosen.shape, -1) @ turn, squares.reshape(chosen.shape))
                curves = self._expand(shrunk @ turn.swapaxes(1, 2)).reshape(piece.shape) + level
                out[chosen] = self._levelled(curves, patterns).reshape(*chosen.shape, *shape)

    def _levelled(self, curves: Array, patterns: np.ndarray) -> Array:
        """A line through two early observations says nothing of the far end. `curves` is (patterns, rows, points)."""
        if self.positions is None:
            return curves
        order, seen = np.argsort(self.positions), np.where(patterns, np.nan, self.positions)
        low, high = np.nanmin(seen, axis=1, keepdims=True), np.nanmax(seen, axis=1, keepdims=True)
        first = np.searchsorted(self.positions[order], low - REACH * (high - low))
        last = np.searchsorted(self.positions[order], high + REACH * (high - low), side="right") - 1
        source = order[np.clip(np.argsort(order), first, last)]
        return namespace(curves).take_along_axis(curves, like(source[:, None], curves), axis=2)

    def _project(self, piece: Array) -> tuple[Array, Array]:
        flat = piece.reshape(len(piece), -1)
        return along_axes(piece, self.designs).reshape(len(piece), -1), namespace(flat).einsum("ij,ij->i", flat, flat)

    def _expand(self, coefficients: Array) -> Array:
        sizes = [design.shape[1] for design in self.designs]
        return along_axes(coefficients.reshape(-1, *sizes), [design.T for design in self.designs])

    def _grams(self, seen: np.ndarray) -> np.ndarray:
        """The basis's Gram matrix over each set of points that are `seen`, without a field's whole design."""
        if len(self.designs) == 1:
            return self.designs[0].T * seen[:, None] @ self.designs[0]
        pairs = [(design[:, :, None] * design[:, None]).reshape(len(design), -1) for design in self.designs]
        grams = along_axes(seen.astype(float), pairs).reshape(-1, *np.repeat([d.shape[1] for d in self.designs], 2))
        order = (0, *range(1, grams.ndim, 2), *range(2, grams.ndim, 2))
        return grams.transpose(order).reshape(len(seen), len(self.fit), -1)


class _Shrinker:
    """Turns projections on a diagonal basis into penalized coefficients, for curves of `count` points.

    Everything but the penalties may have a first axis that runs over several bases.
    """

    def __init__(self, fit: np.ndarray, rough: np.ndarray, penalties: np.ndarray, count: Any, device: Array) -> None:
        fit, rough = fit[..., None, :], rough[..., None, :]
        gains = (fit > UNSEEN) / np.maximum(fit + penalties[:, None] * rough, UNSEEN)
        spare = count - FREEDOM_COST * (gains * fit).sum(axis=-1)
        # A penalty too weak for so few points gives way to the weakest that is not, or else to the smoothest fit.
        allowed = np.arange(len(penalties)).clip((spare <= 0).sum(axis=-1, keepdims=True), len(penalties) - 1)
        gains = np.take_along_axis(gains, allowed[..., None], axis=-2)
        cost = np.maximum(np.take_along_axis(spare, allowed, axis=-1), UNSEEN)[..., None, :] ** -2
        # A curve's criterion, cost × its residual sum of squares, is linear in its squared projections.
        self.explained = like((gains * (2 - gains * fit)).swapaxes(-1, -2) * cost, device)
        self.gains, self.cost = like(gains, device), like(cost, device)
        self.first_rows = like(len(penalties) * np.arange(spare[..., :1].size).reshape(spare[..., :1].shape), device)

    def __call__(self, projections: Array, squares: Array) -> Array:
        if self.gains.shape[-2] == 1:
            return projections * self.gains.astype(projections.dtype)
        criterion = squares[..., None] * self.cost
        criterion -= (projections * projections) @ self.explained
        gains = self.gains.reshape(-1, self.gains.shape[-1])
        return projections * gains.take(self.first_rows + criterion.argmin(axis=-1), axis=0)


def _diagonalize(gram: np.ndarray, rough: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """A change of basis that makes both matrices diagonal, their diagonals, and the penalty that balances them.

    `gram` may be a stack of matrices.
    """
    trace, size = np.trace(gram, axis1=-2, axis2=-1)[..., None, None], len(rough)
    balance = trace / (np.trace(rough) or 1.0)
    root = np.linalg.inv(np.linalg.cholesky(gram + balance * rough + 1e-13 * trace / size * np.eye(size))).mT
    fit, vectors = np.linalg.eigh(root.mT @ gram @ root)
    turn = root @ vectors
    roughness = np.einsum("...ij,...ij->...j", turn, rough @ turn)
    return turn, fit.clip(0), np.where(balance[..., 0] * roughness > 1e-13, roughness, 0), balance[..., 0, 0]
