"""Approximate inverses of a ridge system, from a low-rank factor F by Woodbury's identity.

Each is R ↦ W (R − F core(Fᵀ W R)), with pointwise weights W that are zero on gaps. Only the small core differs.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse import csr_array

from dfda.numerics.arrays import Array, RowBlocks, like, namespace, pieces, to_host
from dfda.numerics.lowrank import LowRank
from dfda.numerics.tiles import Piece


@dataclass
class Woodbury:
    """W is 1 / (`alpha` + `lift` times the remainder): most of what F misses on wide inputs is that diagonal."""

    factor: RowBlocks
    alpha: float | np.ndarray
    lift: float
    core: Callable[[np.ndarray], np.ndarray]

    def __call__(self, residuals: RowBlocks, seen: RowBlocks | None) -> RowBlocks:
        projected = to_host(self.factor.map(project_on_factor, residuals, self.alpha, self.lift).sum())
        correction = self.core(projected.astype(np.float64))
        return self.factor.map(precondition, residuals, seen, correction, self.alpha, self.lift).beside(residuals)


class Shifts:
    """For (δ K + α I) with any δ and α in each column: one eigendecomposition serves them all."""

    def __init__(self, factor: RowBlocks) -> None:
        self.factor = factor
        values, self.vectors = np.linalg.eigh(to_host(factor.map(factor_gram, None, 1.0, 0.0).sum())[0])
        self.values = values.clip(0)[:, None]

    def __call__(self, deltas: np.ndarray, alpha: float) -> Woodbury:
        gain = alpha * deltas / (deltas * self.values + alpha)
        return Woodbury(self.factor, alpha, 0.0, lambda c: self.vectors @ (gain * (self.vectors.T @ c)))


def by_column(factor: RowBlocks, seen: RowBlocks | None, deltas: np.ndarray, alpha: float) -> Woodbury:
    """For one δ and no gaps, one core. With gaps, a core for each column, of the rows that it observed."""
    lift = float(deltas.min())
    grams = to_host(factor.map(factor_gram, seen, alpha, lift).sum())
    cores = [
        cho_factor(delta * gram + np.eye(len(gram)), check_finite=False)
        for delta, gram in zip(deltas, grams, strict=False)
    ]

    def core(projected: np.ndarray) -> np.ndarray:
        groups = zip(cores, np.split(projected * deltas, len(cores), axis=1), strict=True)
        return np.hstack([cho_solve(own, columns, check_finite=False) for own, columns in groups])

    return Woodbury(factor, alpha, lift, core)


class Outer:
    """For a sum of pieces. Its low-rank part is the largest outer products of a factor column and an output curve."""

    def __init__(self, kernel: Sequence[Piece], factors: list[RowBlocks], seen: Any, width: int, rank: int) -> None:
        spectra = [np.linalg.eigh(to_host(factor.map(factor_gram, None, 1.0, 0.0).sum())[0]) for factor in factors]
        outputs = [_output_curves(piece, width) for piece in kernel]
        sizes = [np.outer(spectrum[0], values) for spectrum, (values, _) in zip(spectra, outputs, strict=True)]
        least = max(np.sort(np.concatenate([size.ravel() for size in sizes]))[-rank:][:1].sum(), 0)
        rotated, owners, curves, offset = [], [], [], 0
        for factor, (_, vectors), (values, rows), size in zip(factors, spectra, outputs, sizes, strict=True):
            column, curve = (index[:rank] for index in np.nonzero((size >= least) & (size > 0)))
            used, owner = np.unique(column, return_inverse=True)
            rotated.append(factor.map(_rotate, vectors[:, used]))
            owners.append(offset + owner)
            curves.append(rows[curve] * np.sqrt(values[curve, None]))
            offset += len(used)
        self.factor = rotated[0].map(_side_by_side, *rotated[1:]).persist()
        self.owner, self.curves = np.concatenate(owners), np.concatenate(curves)
        gram = to_host(self.factor.map(factor_gram, None, 1.0, 0.0).sum())[0]
        self.gram = gram[np.ix_(self.owner, self.owner)] * (self.curves @ self.curves.T)
        if seen is not None:
            self.gram -= to_host(self.factor.map(gram_of_gaps, seen, self.owner, self.curves).sum())

    def __call__(self, alpha: float) -> Woodbury:
        # The floor keeps rounding in the core from outweighing the penalty.
        alpha = max(alpha, 1e-12 * self.gram.diagonal().max(initial=0))
        cholesky = cho_factor(self.gram / alpha + np.eye(len(self.gram)), check_finite=False)

        def core(projected: np.ndarray) -> np.ndarray:
            weights = cho_solve(cholesky, np.einsum("ij,ij->i", projected[self.owner], self.curves), check_finite=False)
            return (
                csr_array((weights, (self.owner, np.arange(len(weights)))), (len(projected), len(weights)))
                @ self.curves
            )

        return Woodbury(self.factor, alpha, 0.0, core)


def project_on_factor(state: LowRank, residuals: Array, alpha: float, lift: float) -> Array:
    weighted = like(residuals, state.factor) / (alpha + lift * state.remainder[:, None])
    return (state.factor.T @ weighted.astype(state.factor.dtype, copy=False)).astype(np.float64, copy=False)


def precondition(state: LowRank, residuals: Array, seen: Any, correction: Array, alpha: float, lift: float) -> Array:
    result = like(residuals, state.factor) - state.factor @ like(correction, state.factor, state.factor.dtype)
    result /= alpha + lift * state.remainder[:, None]
    return result if seen is None else result * like(seen, result)


def factor_gram(state: LowRank, seen: Any, alpha: float, lift: float) -> Array:
    """Fᵀ W F as (1, rank, rank); or, given `seen`, over the rows that each of its columns has."""
    xp = namespace(state.factor)
    weights = ((alpha + lift * state.remainder[:, None]) ** -0.5).astype(state.factor.dtype)

    def over(rows: Array) -> Array:
        gram = xp.zeros((state.factor.shape[1],) * 2)
        for part in pieces(len(rows), 4096):
            weighted = state.factor[rows[part]] * weights[rows[part]]
            gram += weighted.T @ weighted
        return gram

    whole = over(xp.arange(len(weights)))
    if seen is None:
        return whole[None]
    columns = like(seen, whole).T
    # Going through the fewer of the observed and the missing rows is faster, and cancels less.
    return xp.stack(
        [whole - over(xp.flatnonzero(~own)) if own.mean() > 0.5 else over(xp.flatnonzero(own)) for own in columns]
    )


def gram_of_gaps(state: LowRank, seen: Array, owner: np.ndarray, curves: np.ndarray) -> Array:
    xp = namespace(state.factor)
    row, point = xp.nonzero(~like(seen, state.factor))
    by_point, gram = like(np.ascontiguousarray(curves.T), state.factor), xp.zeros((len(owner), len(owner)))
    for part in pieces(len(row), 4096):
        entries = state.factor[row[part]].take(like(owner, row), axis=1) * by_point[point[part]]
        gram += entries.T @ entries
    return gram


def _output_curves(piece: Piece, width: int) -> tuple[np.ndarray, np.ndarray]:
    if piece.operator is not None:
        return piece.operator.leading()
    points = np.arange(width)[piece.columns][: 2**24 // width]
    return np.ones(len(points)), (points[:, None] == np.arange(width)).astype(float)


def _rotate(state: LowRank, vectors: np.ndarray) -> LowRank:
    return state._replace(factor=state.factor @ like(vectors, state.factor))


def _side_by_side(*states: LowRank) -> LowRank:
    return states[0]._replace(factor=namespace(states[0].factor).hstack([state.factor for state in states]))
