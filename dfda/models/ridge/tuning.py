"""Choose what is "auto" by held-out error: on all of small data, and on a bounded sample of large data."""

import math
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from dfda.curves.samples import Samples
from dfda.curves.splits import folds, holdout
from dfda.curves.survey import Rows
from dfda.engine.blocks import Blocks, concatenate, take
from dfda.engine.calls import Call
from dfda.engine.resources import Resources
from dfda.errors import ConvergenceError
from dfda.kernels import Concurrent, Gaussian, Kernel, Linear, Matern, Polynomial
from dfda.models.ridge.binding import chosen_inputs, split, terms_of
from dfda.models.ridge.pointwise import is_pointwise
from dfda.models.ridge.problem import Problem, ignore
from dfda.models.ridge.scores import Split, score_sample
from dfda.numerics.arrays import Array, like, namespace, to_host
from dfda.numerics.gaps import fit_gap_model

ALL_FOLDS_ROWS = 1000  # up to here every fold is used; past it, one holdout of a sample
TRAIN_ROWS, TEST_ROWS = 1500, 4000
HELD_SHARE = 0.3
SAMPLE_BYTES = 2**29
TIE = 1e-3  # a relative change in squared error that is worth nothing


@dataclass
class Tuned:
    kernel: Kernel
    alpha: float
    cv: str


def tune(problem: Problem, kernel: Kernel, alphas: np.ndarray | None, cv: Any, samples: Samples) -> Tuned:
    """A pattern search over the kernel's parameters in powers of two. Each trial scores all penalties at once."""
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
        return kernel.filled(iter(start * 2.0 ** np.array(point[: len(start)]))), chosen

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
        affordable = min(SAMPLE_BYTES, resources.budget // (4 * resources.threads_per_worker))
        most = max(affordable // (8 * (columns.inputs.width + columns.targets.width)), 20)
        if is_pointwise(kernel, columns.inputs.layout) and problem.solver == "auto":
            train_rows = 8 * TRAIN_ROWS
        else:
            train_rows = TRAIN_ROWS if len(parts) == 1 and not self.coupled else TRAIN_ROWS // 4
        train_rows = min(train_rows, most // 2, int((affordable / 40) ** 0.5) if train_rows <= TRAIN_ROWS else most)
        whole = problem.n_rows <= min(ALL_FOLDS_ROWS, train_rows * 1.25)
        test_rows = min(TEST_ROWS, 3 * train_rows, most // 2)
        drawn = problem.draw(
            max(train_rows / (1 - HELD_SHARE), test_rows / HELD_SHARE) if most > 4 * TEST_ROWS else most
        )
        drawn = drawn.persist()
        ids = np.sort(np.concatenate(drawn.map(_ids).compute()))
        ids, self.splits = self._split(ids, cv, samples, problem.seed, whole, train_rows, test_rows)
        self.n_rows = len(ids)
        self.description = ("leave-one-out" if self.splits is None else str(cv)) + ("" if whole else ", on a sample")
        local = Resources(None, resources.device, resources.budget // resources.threads_per_worker, 1, 1)
        self.template = replace(problem, rows=Blocks([]), resources=local, report=ignore, solver="auto", max_iter=300)
        slices = columns.slices
        if all(
            type(scalar) in (Gaussian, Matern, Linear, Polynomial)
            for term in terms_of(kernel)
            for scalar in term.scalars
        ):
            widths = [
                min(item.stop - item.start, len(ids))
                if len(parts) == 1 and not any(isinstance(term.operator, Concurrent) for term in terms_of(kernel))
                else item.stop - item.start
                for item in slices
            ]
            ends = np.cumsum([0, *widths]).tolist()
            self.template.columns = replace(
                columns, slices=[slice(*pair) for pair in zip(ends, ends[1:], strict=False)]
            )
        call = Call(gather_sample, slices, self.template.columns.slices, *drawn.map(_with_ids, ids).parts)
        self.sample = Blocks([call], drawn.client).persist()
        self.alphas = self._default_alphas(problem, kernel) if alphas is None else np.sort(alphas)

    def score(self, candidates: list[tuple[Kernel, np.ndarray]]) -> list[tuple[float, float]]:
        """Each candidate's least error, and the largest penalty that comes within a tie of it."""
        calls = [Call(try_kernel, self.sample.parts[0], self.splits, self.template, *own) for own in candidates]
        results = []
        for errors, (_, alphas) in zip(Blocks(calls, self.sample.client).compute(), candidates, strict=True):
            errors = np.nan_to_num(errors, nan=np.inf)
            results.append((errors.min() / self.n_rows, alphas[errors <= errors.min() * (1 + TIE)].max()))
        return results

    def _split(
        self, ids: np.ndarray, cv: Any, samples: Samples, seed: int, whole: bool, train_rows: int, test_rows: int
    ) -> tuple[np.ndarray, list[Split] | None]:
        if (
            whole
            and not self.coupled
            and (type(cv).__name__ == "LeaveOneOut" or (isinstance(cv, str) and cv == "random"))
        ):
            return ids, None
        chosen = folds(cv, samples, seed) if whole else [holdout(cv, samples, seed, HELD_SHARE)]
        rng, splits = np.random.default_rng(seed), []
        for fold in islice(chosen, 2 if self.coupled and len(ids) > 100 else 5 if self.coupled else None):
            train, test = (rng.permutation(ids[samples.look_up(mask, ids)]) for mask in fold)
            if len(train) and len(test):
                splits.append((train, test) if whole else (train[:train_rows], test[:test_rows]))
        if not splits:
            raise ValueError(
                f"cv={cv} leaves no usable samples on one side. Choose another cv, or fix alpha and the kernel."
            )
        used = np.unique(np.concatenate([side for pair in splits for side in pair]))
        return used, [(np.searchsorted(used, train), np.searchsorted(used, test)) for train, test in splits]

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


def _first_guess(owner: Kernel, name: str, problem: Problem) -> float:
    if name == "fraction":
        return 0.1
    inputs = problem.columns.inputs
    variances = [inputs.scalers[number].variance for number in chosen_inputs(owner, inputs.layout)]
    return math.sqrt(sum(variances) or 1.0) * (1 if isinstance(owner, Concurrent) else 2)


def _ids(rows: Rows) -> np.ndarray:
    return rows.ids


def _with_ids(rows: Rows, ids: np.ndarray) -> Rows:
    return take(rows, np.flatnonzero(np.isin(rows.ids, ids)))


def _mean_diagonal(sample: tuple[Rows, Array], kernel: Any) -> float:
    return float(kernel.diagonal(sample[0].x).mean())
