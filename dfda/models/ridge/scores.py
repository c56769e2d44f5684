"""Fit with the solver that suits the kernel, and score penalties on held-out curves."""

from dataclasses import replace
from typing import Any

import numpy as np

from dfda.curves.survey import Rows
from dfda.engine.blocks import Blocks, take
from dfda.kernels import Kernel
from dfda.models.ridge.binding import split
from dfda.models.ridge.centers import solve_on_centers
from dfda.models.ridge.exact import Resume, solve_exactly
from dfda.models.ridge.pointwise import is_pointwise, solve_on_lattice
from dfda.models.ridge.problem import Problem, Solution
from dfda.numerics import dense
from dfda.numerics.arrays import Array, like, namespace, to_host

SCORING_TOL = 3e-3  # moves a held-out RMSE in about its fourth digit
EXACT_ROWS, CENTERS = 1200, 800  # a larger sample is scored through this many centres
MOST_COLUMNS, MOST_PARTS = 256, 24

Split = tuple[np.ndarray, np.ndarray]  # the numbers of the training rows, and of the test rows


def solve(problem: Problem, kernel: Kernel, alphas: np.ndarray, resume: Resume | None = None) -> Solution:
    pointwise = problem.solver == "auto" and is_pointwise(kernel, problem.columns.inputs.layout)
    if pointwise and (solution := solve_on_lattice(problem, kernel, alphas)):
        return solution
    if problem.centers is not None and problem.centers < problem.n_rows:
        return solve_on_centers(problem, kernel, alphas)
    return solve_exactly(problem, kernel, alphas, resume)


def fold_errors(train: Problem, test: Blocks, kernel: Kernel, alphas: np.ndarray) -> np.ndarray:
    """Each penalty's squared error on `test`, and last the observed measure that it is over."""
    total, count = to_host(train.rows.map(_sum_targets).sum())
    mean = total / np.maximum(count, 1)
    centred = replace(train, rows=train.rows.map(_less, mean), tol=max(train.tol, SCORING_TOL))
    test = test.map(_less, mean).shared()
    predictions = solve(centred, kernel, alphas).predict(kernel, train.columns, test.map(_inputs))
    weights = np.concatenate([scaler.weights for scaler in train.columns.targets.scalers])
    return to_host(test.map(score_curves, predictions, weights).sum())


def score_sample(
    sample: Rows, filled: Array, splits: list[Split] | None, template: Problem, kernel: Kernel, alphas: np.ndarray
) -> np.ndarray:
    """Each penalty's squared error over `splits` of a small sample, or leaving one out if there are none.

    Training uses the targets `filled`, which have no gaps; only observed targets are scored.
    """
    xp = namespace(sample.x)
    parts, basis = split(template.columns.pieces(kernel), filled.shape[1], gaps=False)
    errors = np.zeros(len(alphas))
    if splits is not None and (parts[0].deltas is None or (len(parts) > 1 and len(splits[0][0]) > 1000)):
        for train, test in splits:
            rows = Blocks([take(sample._replace(y=filled), train)])
            own = replace(template, rows=rows, n_rows=len(train), gaps=False, centers=None)
            errors += fold_errors(own, Blocks([take(sample, test)]), kernel, alphas)[:-1]
        return errors
    # In another basis a gap has no place, so the filled targets are scored.
    y, observed = (filled, sample.y) if basis is None else (basis.forward(filled),) * 2
    for part in parts[:: -(-len(parts) // MOST_PARTS)]:
        assert part.deltas is not None
        energy = to_host(xp.einsum("ij,ij->j", y[:, part.columns], y[:, part.columns]))
        stride = np.arange(len(energy))[:: -(-len(energy) // MOST_COLUMNS)]
        chosen = stride if basis is None else np.argsort(-energy)[:MOST_COLUMNS]
        known, scored, deltas = (
            y[:, part.columns.start + chosen],
            observed[:, part.columns.start + chosen],
            part.deltas[chosen],
        )
        scalar = part.pieces[0].kernel
        if splits is None:
            errors += dense.leave_one_out_errors(
                scalar.matrix(sample.x, sample.x), known, ~xp.isnan(scored), deltas, alphas
            )
        for train, test in splits or ():
            most = (
                len(train)
                if len(train) <= EXACT_ROWS and template.centers is None
                else min(template.centers or CENTERS, CENTERS)
            )
            pairs = (sample.x[train], known[train]), (sample.x[test], scored[test])
            errors += dense.held_out_errors(scalar, *pairs, deltas, alphas, most)
    return errors


def score_curves(rows: Rows, predictions: Array, weights: np.ndarray) -> Array:
    xp = namespace(rows.y)
    squares = xp.nansum((like(predictions, rows.y) - rows.y[:, None]) ** 2, axis=(0, 2))
    return xp.concatenate([squares, ((~xp.isnan(rows.y)).sum(axis=0) * like(weights, rows.y)).sum()[None]])


def _sum_targets(rows: Rows) -> tuple[Any, Any]:
    xp = namespace(rows.y)
    return xp.nansum(rows.y, axis=0), (~xp.isnan(rows.y)).sum(axis=0)


def _less(rows: Rows, mean: np.ndarray) -> Rows:
    return rows._replace(y=rows.y - like(mean, rows.y))


def _inputs(rows: Rows) -> Array:
    return rows.x
