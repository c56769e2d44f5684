"""Choose a linear model's penalty and solve for it, from sums that are taken once for each group of samples."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np

from dfda.curves.splits import folds, holdout
from dfda.curves.survey import Rows
from dfda.engine.blocks import Blocks
from dfda.models.base import Job
from dfda.numerics import regression
from dfda.numerics.arrays import pieces, priority
from dfda.numerics.regression import Sums

MOST_GROUPS = 64
MOST_FOLD_REGRESSORS = 1000  # each fold costs an eigendecomposition, so larger problems hold out one
PENALTIES = 10.0 ** np.arange(-12, 1.1, 0.25)  # in units of the inputs' sum of squares


@dataclass
class Groups:
    """Samples that every fold treats alike. `table` broadcasts against them; `train` and `test` are (folds, groups)."""

    table: np.ndarray
    train: np.ndarray
    test: np.ndarray

    def __len__(self) -> int:
        return self.train.shape[1]

    @classmethod
    def of(cls, job: Job, choosing: bool, n_regressors: int) -> "Groups":
        samples = job.source.samples
        table, roles = np.zeros((1,) * len(samples.dims), np.int64), np.zeros((0, 1), np.int64)
        if not choosing:
            splits: Any = []
        elif n_regressors > MOST_FOLD_REGRESSORS:
            splits = [holdout(job.cv, samples, job.seed, 0.2)]
        else:
            splits = folds(job.cv, samples, job.seed)
        for train, test in splits:
            finer = 4 * table + train + 2 * test
            present = np.bincount(finer.ravel()) > 0
            if present.sum() > MOST_GROUPS or len(roles) == MOST_GROUPS:
                break
            codes, table = np.flatnonzero(present), (np.cumsum(present) - 1)[finer]
            roles = np.vstack([roles[:, codes // 4], codes % 4])
        return cls(table, roles % 2 == 1, roles >= 2)


@dataclass
class Solution:
    """`weights` has an array (problems, 1 + regressors, outputs) for each `Sums`. `errors` is the mean squared one."""

    weights: list[np.ndarray]
    alpha: float
    alphas: np.ndarray
    errors: np.ndarray | None


def solve_path(
    sums_of: Callable[[int], list[Sums]],
    n_batches: int,
    groups: Groups,
    alphas: np.ndarray | None,
    shares: list[list[np.ndarray]],
) -> Solution:
    """`sums_of` reads the data for one batch of outputs. `shares` is each problem's share of y's measure."""
    sums_of = lru_cache(1)(sums_of)
    everyone = np.ones(len(groups))
    if alphas is None:
        squares = np.einsum("gbii->bi", sums_of(0)[0].xx)[:, 1:].sum(axis=1).mean()
        alphas = PENALTIES * 10 ** np.round(np.log10(squares or 1.0))
    errors, seen = np.zeros(len(alphas)), 0.0
    for batch in range(n_batches if len(groups.train) else 0):
        for sums, share in zip(sums_of(batch), shares[batch], strict=True):
            for train, test in zip(groups.train, groups.test, strict=True):
                held_out = sums.of(test)
                errors += regression.held_out_errors(sums.of(train), held_out, alphas)
                seen += float(held_out.xx[:, 0, 0] @ share)
    # Among penalties that only rounding tells apart, the largest.
    alpha = float(alphas[errors <= errors.min() * (1 + 1e-9)].max())
    solved = [[regression.solve(sums.of(everyone), alpha) for sums in sums_of(i)] for i in reversed(range(n_batches))]
    return Solution(
        [item for batch in reversed(solved) for item in batch], alpha, alphas, errors / seen if seen else None
    )


def solve_shared(
    rows: Blocks,
    sets: list[np.ndarray],
    measure: np.ndarray,
    sets_at_once: int,
    total: Callable[[Blocks, int], list[Sums]],
    groups: Groups,
    alphas: np.ndarray | None,
) -> tuple[np.ndarray, Solution]:
    """Regress every column of y on all of x. The rows' ids are their groups. Returns (1 + regressors, outputs)."""
    batches = [sets[part] for part in pieces(len(sets), sets_at_once)]
    shares = [[measure[columns].sum(keepdims=True) for columns in batch] for batch in batches]

    def sums_of(number: int) -> list[Sums]:
        batch = batches[number]
        return total(rows.map(sum_products, partial(regression.shared_sums, n_groups=len(groups)), batch), len(batch))

    solution = solve_path(sums_of, len(batches), groups, alphas, shares)
    weights = np.concatenate([item[0] for item in solution.weights], axis=1)
    return weights[:, np.argsort(np.concatenate(sets))], solution


def column_sets(rows: Blocks) -> list[np.ndarray]:
    """The columns of y, grouped by the rows in which they have gaps."""
    _, pattern_of = np.unique(rows.map(sign_gaps).sum(), return_inverse=True)
    return np.split(np.argsort(pattern_of, kind="stable"), np.cumsum(np.bincount(pattern_of))[:-1])


def sum_products(rows: Rows, function: Callable[..., list[Sums]], outputs: Any) -> list[Sums]:
    return function(rows.x, rows.y, rows.ids, outputs=outputs)


def sign_gaps(rows: Rows) -> np.ndarray:
    return regression.gap_signatures(rows.y, priority(rows.ids, 5))
