"""Group rows by their pattern of gaps, so that each pattern costs one factorization."""

from collections.abc import Iterator

import numpy as np

from dfda.numerics.arrays import pieces


def distinct_rows(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows of a Boolean matrix, and which of them each row is."""
    # Sorting one 64-bit hash a row is many times faster than `np.unique(axis=0)`.
    salt = np.random.default_rng(0).integers(2**63, size=mask.shape[1])
    _, first, inverse = np.unique(np.einsum("ij,j->i", mask, salt), return_index=True, return_inverse=True)
    return mask[first], inverse


def by_pattern(mask: np.ndarray, most: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Up to `most` distinct rows of `mask` at a time, with the numbers of the rows like each, as (patterns, rows).

    The patterns of a batch are about equally common. The rarer ones repeat their last row to fill the table.
    """
    patterns, pattern_of = distinct_rows(mask)
    counts, order = np.bincount(pattern_of), np.argsort(pattern_of)
    starts, levels = np.cumsum(counts) - counts, np.ceil(np.log2(counts))
    for level in np.unique(levels):
        alike = np.flatnonzero(levels == level)
        for own in (alike[part] for part in pieces(len(alike), most)):
            places = np.minimum(np.arange(counts[own].max()), counts[own, None] - 1)
            yield patterns[own], order[starts[own, None] + places]
