"""A randomly pivoted partial Cholesky factor F of a kernel matrix, K ≈ F Fᵀ, held in row blocks."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dfda.numerics.arrays import Array, RowBlocks, like, namespace, to_host
from dfda.numerics.tiles import ScalarKernel


class LowRank(NamedTuple):
    """Some rows of F, and of the diagonal of K − F Fᵀ."""

    factor: Array
    remainder: Array


def pivoted_cholesky(
    kernel: ScalarKernel, features: RowBlocks, dtype: Any, batch: int, enough: Callable[[int, float, float], bool]
) -> tuple[RowBlocks, int]:
    """Add `batch` pivots a round, drawn in proportion to the remainder, and return `LowRank` blocks and the rank.

    It stops when nothing is left, or at `enough(rank, remaining trace, the trace a round earlier)`.
    """
    rng = np.random.default_rng(0)
    state = features.map(_begin, kernel, dtype).persist()
    masses = np.array(state.map(_trace).compute())
    rank, before, floor = 0, np.inf, 0.0
    while masses.sum() > 0 and not (rank and enough(rank, masses.sum(), before)):
        counts = type(features)(rng.multinomial(batch, masses / masses.sum()))  # type: ignore[call-arg]
        drawn = to_host(state.map(draw_pivots, features, counts, rng.integers(2**31)).compute())
        pivots, rows = (np.concatenate(column) for column in zip(*drawn, strict=True))
        own, rows64 = kernel.matrix(pivots, pivots), rows.astype(np.float64)
        floor = max(floor, 30 * np.finfo(dtype).eps * np.linalg.norm(own, axis=1).max())
        # Diagonalizing the pivots' block drops duplicates, and orders the new columns by size.
        values, directions = np.linalg.eigh(own - rows64 @ rows64.T)
        strong = np.flatnonzero(values > floor)[::-1]
        if not len(strong):
            break
        mixing = (directions[:, strong] / np.sqrt(values[strong])).astype(dtype)
        state = state.map(extend_factor, features, kernel, pivots, rows, mixing).persist()
        rank, before, masses = rank + len(strong), masses.sum(), np.array(state.map(_trace).compute())
    return state, rank


def draw_pivots(state: LowRank, features: Array, count: int, seed: int) -> tuple[Array, Array]:
    remainder = to_host(state.remainder)
    # The smallest exponential draws over the weights are a weighted sample without replacement.
    with np.errstate(divide="ignore"):
        chosen = np.argsort(np.random.default_rng(seed).exponential(size=len(remainder)) / remainder)[:count]
    return features[chosen], state.factor[chosen]


def extend_factor(
    state: LowRank, features: Array, kernel: ScalarKernel, pivots: np.ndarray, rows: np.ndarray, mixing: np.ndarray
) -> LowRank:
    xp = namespace(features)
    columns = kernel.matrix(features, like(pivots, features), mixing.dtype)
    columns -= state.factor @ like(rows, features).T
    columns = columns @ like(mixing, features)
    remainder = xp.maximum(state.remainder - xp.einsum("ij,ij->i", columns, columns), 0)
    return LowRank(xp.concatenate([state.factor, columns], axis=1), remainder)


def _begin(features: Array, kernel: ScalarKernel, dtype: Any) -> LowRank:
    return LowRank(namespace(features).empty((len(features), 0), dtype), kernel.diagonal(features))


def _trace(state: LowRank) -> float:
    return float(state.remainder.sum())
