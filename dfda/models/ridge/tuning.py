"""Choose what is "auto" by held-out error: on all of small data, and on a bounded sample of large data."""

import math
from dataclasses import dataclass, replace
from itertools import accumulate, islice, pairwise, repeat
from typing import Any

import numpy as np
from sklearn.model_selection import LeaveOneOut

from dfda.curves.samples import Samples
from dfda.curves.splits import folds, holdout
from dfda.curves.survey import Rows
from dfda.engine.blocks import Blocks, concatenate, take
from dfda.engine.calls import Call
from dfda.engine.resources import Resources
from dfda.errors import ConvergenceError
from dfda.kernels import Concurrent, Gaussian, Kernel, Linear, Matern, Polynomial, Scalar, Sum
from dfda.models.ridge.binding import chosen_inputs, split
from dfda.models.ridge.costs import SMALL_COUPLED
from dfda.models.ridge.pointwise import is_pointwise
from dfda.models.ridge.problem import Problem, draw_order, ignore
from dfda.models.ridge.scores import CENTERS, Split, score_sample
from dfda.numerics.arrays import Array, like, namespace, to_host
from dfda.numerics.gaps import fit_gap_model

ALL_FOLDS_ROWS = 1000  # up to here every fold is used; past it, one holdout of a sample
SAMPLE_ROWS, COSTLY_SAMPLE_ROWS = (
    20_000,
    600,
)  # the second is for kernels that need a solve at each point, or a coupled one
HELD_SHARE = 0.2
SAMPLE_BYTES = 2**29
TIE = 1e-3  # a relative change in squared error that is worth nothing


@dataclass
class Tuned:
    kernel: Kernel
    alpha: float
    cv: str


def tune(problem: Problem, kernel: Kernel, alphas: np.ndarray | None, cv: Any, samples: Samples) -> Tuned:
    """A pattern search over the kernel's parameters in powers of two. Each trial scores all penalties at once."""
    if isinstance(kernel, Sum) and _costly_to_try(problem, kernel):
        alone = (tune(problem, part, None, cv, samples).kernel if part.tuned() else part for part in kernel.parts)
        kernel = Sum(tuple(alone))
    start = np.array([_first_guess(owner, name, problem) for owner, name in kernel.tuned()])
    if problem.n_rows < 3:
        return Tuned(kernel.filled(iter(start)), 1.0 if alphas is None else alphas[0], "none: too few samples")
    trials = _Trials(problem, kernel.filled(iter(start)), alphas, cv, samples)
    # A coupled system has no cheap path, so its penalty is one more thing to search over.
    search_alpha = trials.coupled and len(trials.alphas) > 1
    middle = len(trials.alphas) // 2

    def candidate(point: tuple[float, ...]) -> tuple[Kernel, np.ndarray]:
        chosen = (
            trials.alphas[[int(np.clip(middle + 2 * point[-1], 0, len(trials.alphas) - 1))]]
            if search_alpha
            else trials.alphas
        )
        values = start * 2.0 ** np.array(point[: len(start)])
        return kernel.filled(float(f"{value:.3g}") for value in values), chosen

    best: tuple[float, ...] = (0.0,) * (len(start) + search_alpha)
    results: dict[tuple[float, ...], tuple[float, float]] = {}
    steps = (1.0, 0.5) if problem.n_rows <= ALL_FOLDS_ROWS and not trials.coupled else (1.0,)
    for step in steps:
        while True:
            around = [best, *(tuple(best + sign * step * unit) for unit in np.eye(len(best)) for sign in (1, -1))]
            fresh = [point for point in around if point not in results and np.abs(point).max(initial=0) <= 7]
            results.update(zip(fresh, trials.score([candidate(point) for point in fresh]), strict=True))
            leader = min(results, key=lambda point: results[point][0])
            problem.report(1 - 0.8 ** len(results), trials.n_rows, error=results[leader][0])
            best, improved = leader, results[leader][0] < results[best][0] * (1 - TIE)
            if not improved:
                break
    return Tuned(candidate(best)[0], results[best][1], trials.description)


class _Trials:
    """A sample of the curves, held on one worker, and its splits."""

    def __init__(self, problem: Problem, kernel: Kernel, alphas: np.ndarray | None, cv: Any, samples: Samples) -> None:
        columns, resources = problem.columns, problem.resources
        parts, _ = split(columns.pieces(kernel), columns.targets.width, gaps=False)
        self.coupled = parts[0].deltas is None
        cheap = (len(parts) == 1 and not self.coupled) or is_pointwise(kernel, columns.inputs.layout)
        room = resources.budget // (4 * resources.threads_per_worker)
        row_bytes = 8 * (columns.inputs.width + columns.targets.width + CENTERS)
        count = min(SAMPLE_ROWS if cheap else COSTLY_SAMPLE_ROWS, max(min(SAMPLE_BYTES, room) // row_bytes, 20))
        whole = problem.n_rows <= min(ALL_FOLDS_ROWS, count)
        drawn = problem.draw(count).persist()
        ids = np.sort(np.concatenate(drawn.map(_ids).compute()))
        self.n_rows, self.splits = len(ids), self._split(ids, cv, samples, problem.seed, whole)
        self.description = "leave-one-out" if self.splits is None else str(cv)
        local = Resources(None, resources.device, resources.budget // resources.threads_per_worker, 1, 1)
        narrowed = replace(columns, slices=_narrowed(kernel, columns.slices, len(ids)))
        self.template = replace(
            problem, rows=Blocks([]), columns=narrowed, resources=local, report=ignore, solver="auto", max_iter=300
        )
        self.sample = Blocks(
            [Call(gather_sample, columns.slices, narrowed.slices, *drawn.parts)], drawn.client
        ).persist()
        self.alphas = self._default_alphas(problem, kernel) if alphas is None else np.sort(alphas)

    def score(self, candidates: list[tuple[Kernel, np.ndarray]]) -> list[tuple[float, float]]:
        """Each candidate's least error, and the largest penalty that comes within a tie of it."""
        calls = [Call(try_kernel, self.sample.parts[0], self.splits, self.template, *own) for own in candidates]
        results = []
        for errors, (_, alphas) in zip(Blocks(calls, self.sample.client).compute(), candidates, strict=True):
            errors = np.nan_to_num(errors, nan=np.inf)
            results.append((errors.min() / self.n_rows, alphas[errors <= errors.min() * (1 + TIE)].max()))
        return results

    def _split(self, ids: np.ndarray, cv: Any, samples: Samples, seed: int, whole: bool) -> list[Split] | None:
        """None stands for leaving one out, which has a closed form."""
        if whole and not self.coupled and (isinstance(cv, LeaveOneOut) or (isinstance(cv, str) and cv == "random")):
            return None
        chosen = folds(cv, samples, seed) if whole else [holdout(cv, samples, seed, HELD_SHARE)]
        order = np.argsort(draw_order(ids, seed))  # so that the first training rows make good centres
        sides = ([order[samples.look_up(mask, ids[order])] for mask in fold] for fold in chosen)
        usable = ((train, test) for train, test in sides if len(train) and len(test))
        if not (splits := list(islice(usable, max(100 // len(ids), 1) if self.coupled else None))):
            raise ValueError(
                f"cv={cv} leaves no usable samples on one side. Choose another cv, or fix alpha and the kernel."
            )
        return splits

    def _default_alphas(self, problem: Problem, kernel: Kernel) -> np.ndarray:
        """Four a decade, down to where rounding in a fit to all curves would rival the penalty."""
        scale = self.sample.map(_mean_diagonal, self.template.columns.pieces(kernel)[0].kernel).compute()[0] or 1.0
        powers = np.arange(math.ceil(4 * math.log10(max(1e-7, 1e-9 * problem.n_rows))), 13)
        return 10.0 ** (powers / 4 + round(math.log10(scale)))[powers >= (-16 if self.coupled else -99)]


def gather_sample(slices: list[slice], narrowed: list[slice], *blocks: Rows) -> tuple[Rows, Array]:
    """The rows in order of id, and their targets with gaps filled.

    A variable with more points than there are rows becomes its coordinates in their span, which keeps all dot products.
    """
    rows = concatenate(*blocks)
    rows = take(rows, np.argsort(rows.ids))
    xp, variables = namespace(rows.x), []
    for wide, narrow in zip(slices, narrowed, strict=True):
        values = rows.x[:, wide]
        if narrow.stop - narrow.start < values.shape[1]:
            spectrum, vectors = xp.linalg.eigh(values @ values.T)
            values = vectors * xp.sqrt(xp.maximum(spectrum, 0))
        variables.append(values)
    filled = rows.y
    if xp.isnan(filled).any():
        filled = like(fit_gap_model(to_host(rows.y)[:2048]).fill(to_host(rows.y)), rows.y)
    return rows._replace(x=xp.hstack(variables)), filled


def try_kernel(
    sample: tuple[Rows, Array], splits: Any, template: Problem, kernel: Kernel, alphas: np.ndarray
) -> np.ndarray:
    try:
        return score_sample(*sample, splits, template, kernel, alphas)
    except ConvergenceError:  # a candidate that cannot be solved loses
        return np.full(len(alphas), np.inf)


def _costly_to_try(problem: Problem, kernel: Kernel) -> bool:
    """Whether each trial would iterate on a coupled system. Then the terms are tuned one by one."""
    width, pieces = problem.columns.targets.width, problem.columns.pieces(kernel.filled(repeat(1.0)))
    return problem.n_rows * width > SMALL_COUPLED and split(pieces, width, gaps=False)[0][0].deltas is None


def _first_guess(owner: Kernel, name: str, problem: Problem) -> float:
    if name == "fraction":
        return 0.1
    inputs = problem.columns.inputs
    variances = [inputs.scalers[number].variance for number in chosen_inputs(owner, inputs.layout)]
    return math.sqrt(sum(variances) or 1.0) * (1 if isinstance(owner, Concurrent) else 2)


def _ids(rows: Rows) -> np.ndarray:
    return rows.ids


def _narrowed(kernel: Kernel, slices: list[slice], n_rows: int) -> list[slice]:
    """No more columns a variable than there are rows, if the kernel sees nothing but dot products."""
    factors = (factor for term in kernel.terms() for factor in term if isinstance(factor, Scalar | Concurrent))
    if not all(type(factor) in (Gaussian, Matern, Linear, Polynomial) for factor in factors):
        return slices
    ends = accumulate((min(item.stop - item.start, n_rows) for item in slices), initial=0)
    return [slice(*pair) for pair in pairwise(ends)]


def _mean_diagonal(sample: tuple[Rows, Array], kernel: Any) -> float:
    return float(kernel.diagonal(sample[0].x).mean())
