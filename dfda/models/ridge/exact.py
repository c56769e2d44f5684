"""The exact solve of (C + α I) β = Y, part by part and panel by panel."""

import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from dfda.curves.survey import Rows
from dfda.engine.blocks import Blocks
from dfda.engine.checkpoints import Checkpoint
from dfda.kernels import Kernel
from dfda.models.ridge.binding import Part, split
from dfda.models.ridge.costs import Size
from dfda.models.ridge.direct import Direct
from dfda.models.ridge.matrix import KernelMatrix, block_count, sum_diagonal
from dfda.models.ridge.problem import Problem, Solution, draw_order, relative
from dfda.models.ridge.systems import Iterative, System
from dfda.numerics import cg
from dfda.numerics.arrays import Array, namespace, pieces, to_host
from dfda.numerics.paths import solve_path

CLIENT_VECTOR_BYTES = 2**25  # larger vectors of CG are row blocks on the workers
DEVICE_SHARE = 0.25  # of a GPU's budget; more features than that stay on the host and stream through it
FREE_ITERATIONS = 20


@dataclass
class Resume:
    """Where a solve stores β as it goes, beside the `state` that led to it; and the β to start from."""

    checkpoint: Checkpoint
    state: dict[str, Any]


def solve_exactly(problem: Problem, kernel: Kernel, alphas: np.ndarray, resume: Resume | None = None) -> Solution:
    width = problem.columns.targets.width
    parts, basis = split(problem.columns.pieces(kernel), width, problem.gaps)
    features, targets, sizes = _regroup(problem)
    if basis is not None:
        targets = targets.map(_apply, basis.forward).persist()
    run = _Run(problem, features, targets, sizes, alphas, resume)
    for part in parts:
        run.solve(part)
    coefficients = features.map(_stack, len(alphas), *run.finished)
    if basis is not None:
        coefficients = coefficients.map(_apply, basis.back)
    return Solution(run.solver, relative(run.squares), run.n_iter, features, coefficients.persist())


def size_of(problem: Problem, part: Part, n_alphas: int) -> Size:
    shifts = n_alphas * (1 if part.deltas is None else len(np.unique(part.deltas)))
    outputs, coupled = part.columns.stop - part.columns.start, len(part.pieces) if part.deltas is None else None
    return Size(
        problem.n_rows, problem.columns.slices[-1].stop, outputs, shifts, problem.gaps, coupled, problem.resources
    )


class _Run:
    """Collects the solved panels: for each one in order of columns, a `Blocks` for each penalty."""

    def __init__(
        self, problem: Problem, features: Blocks, targets: Blocks, sizes: list[int], alphas: np.ndarray, resume: Any
    ) -> None:
        self.problem, self.features, self.targets, self.sizes = problem, features, targets, sizes
        self.alphas, self.resume = alphas, resume
        self.finished: list[Blocks] = []
        self.squares = np.zeros(2)
        self.n_iter, self.solver = 0, ""
        earlier = resume and resume.state.pop("solution", None)
        self.earlier = np.concatenate(earlier.compute()) if earlier else np.empty((0, 0))

    def solve(self, part: Part) -> None:
        problem, size = self.problem, size_of(self.problem, part, len(self.alphas))
        matrix = KernelMatrix(part.pieces, self.features, self.sizes, problem.resources)
        diagonal = self.features.map(sum_diagonal, part.pieces).sum() / size.rows
        scale = diagonal * (1.0 if part.deltas is None else part.deltas.max()) or 1.0
        if not math.isfinite(scale):
            raise ValueError("The kernel's values are not finite. Standardize the inputs, or lower its degree.")
        least = self.alphas.min()
        cg_dtype, direct_dtype = size.precisions(least / scale)
        system: System
        if size.goes_direct(problem.solver, least / scale):
            system = Direct(part, matrix, size, scale, direct_dtype)
        else:
            system = Iterative(part, matrix, size, scale, cg_dtype, least)
        for panel in pieces(size.outputs, size.panel):
            self.columns = slice(part.columns.start + panel.start, part.columns.start + panel.stop)
            self.targets_here, seen = self._panel()
            for alpha, start in zip(self.alphas.tolist(), self._starts(system, panel, seen), strict=True):
                solved = start if isinstance(start, cg.Solved) else None
                if solved is None:
                    system.focus(panel, seen, alpha)
                    solved, system = self._iterate(system, start)
                problem.require_converged(solved.residual, solved.n_iter, alpha)
                self.squares += np.square([solved.residual, 1]) * cg.norm(self.targets_here) ** 2
                self.n_iter, self.solver = max(self.n_iter, solved.n_iter), system.name
                self.finished.append(solved.solution)

    def _iterate(self, system: System, start: Blocks | None) -> tuple[cg.Solved, System]:
        """Under "auto", iterating gives way to a direct solve once it has cost as much as one."""
        problem, size = self.problem, system.size
        # An error in the residual reaches predictions magnified by up to 1 / (2 √α).
        goal = problem.tol * min(1.0, 10 * math.sqrt(system.alpha / system.scale))
        dtype, most = size.precisions(self.alphas.min() / system.scale)[1], problem.max_iter
        if problem.solver == "auto" and system.name == "cg" and size.direct_fits(dtype):
            products = size.direct_flops(dtype) / size.product_flops(system.dtype) * size.panel / size.outputs
            most = min(most, FREE_ITERATIONS + int(products))
        solved = cg.solve(system, self.targets_here, start, goal, most, lambda *step: self._step(goal, *step))
        if solved.residual <= problem.tol or most == problem.max_iter:
            return solved, system
        direct = Direct(system.part, system.matrix, size, system.scale, dtype)
        direct.focus(system.columns, system.seen, system.alpha)
        return self._iterate(direct, solved.solution)

    def _starts(self, system: System, panel: slice, seen: Blocks | None) -> Iterator[Any]:
        """For each penalty, its solution if a shared basis found it, or else what to start from."""
        if len(self.alphas) > 1 and system.name == "cg" and seen is None and system.part.deltas is not None:

            def precondition(residuals: Blocks, alpha: float) -> Blocks:
                system.focus(panel, None, alpha)
                return system.precondition(residuals)

            goal, n_rows = self.problem.tol, self.problem.n_rows
            solutions, errors = solve_path(
                lambda vectors: system.working(vectors, system.dtype),
                precondition,
                self.targets_here,
                system.part.deltas[panel],
                self.alphas,
                goal,
                lambda error: self.problem.report(math.log(error or goal) / math.log(goal), n_rows, residual=error),
            )
            for solution, error in zip(solutions, errors, strict=True):
                yield cg.Solved(solution, error, 0) if error <= goal else solution
        elif self.columns.stop <= self.earlier.shape[1]:
            blocks = np.split(self.earlier[:, self.columns], np.cumsum(self.sizes)[:-1])
            yield self.targets_here.map(_like_targets, Blocks(blocks)).persist()
        else:
            yield from [None] * len(self.alphas)

    def _panel(self) -> tuple[Blocks, Blocks | None]:
        both = self.targets.map(_observed_columns, self.columns)
        small = 8 * self.problem.n_rows * (self.columns.stop - self.columns.start) <= CLIENT_VECTOR_BYTES
        both = Blocks(both.compute()) if small else both.persist()
        seen = both.map(operator.getitem, 1).persist() if self.problem.gaps else None
        return both.map(operator.getitem, 0).persist(), seen

    def _step(self, goal: float, solution: Blocks, residual: float) -> None:
        share = min(max(math.log(max(residual, goal)) / math.log(goal), 0), 1)
        done = (
            self.columns.start + share * (self.columns.stop - self.columns.start)
        ) / self.problem.columns.targets.width
        if self.resume and self.resume.checkpoint.due:
            so_far = solution.map(_beside, *self.finished)
            self.resume.checkpoint.write({**self.resume.state, "solution": so_far})
        self.problem.report(done, self.problem.n_rows, residual=residual)


def _regroup(problem: Problem) -> tuple[Blocks, Blocks, list[int]]:
    """Even blocks of features and of targets, with the rows in an order that no layout changes."""
    columns, resources = problem.columns, problem.resources
    width = columns.slices[-1].stop + columns.targets.width
    rows = problem.rows
    if resources.device == "gpu" and 8 * problem.n_rows * width > DEVICE_SHARE * resources.budget * resources.n_workers:
        rows = rows.map(to_host)
    rows = rows.shared()
    rows = rows.shuffle(
        rows.map(_order, problem.seed), block_count(problem.n_rows, width, resources), resources.workers()
    )
    sizes = rows.map(_length).compute()
    rows = Blocks((part for part, size in zip(rows.parts, sizes, strict=True) if size), rows.client)
    return rows.map(operator.getitem, 1).persist(), rows.map(operator.getitem, 2).persist(), list(filter(None, sizes))


def _order(rows: Rows, seed: int) -> np.ndarray:
    return draw_order(rows.ids, seed)


def _length(rows: Rows) -> int:
    return len(rows.ids)


def _apply(block: Array, function: Any) -> Array:
    return function(block)


def _observed_columns(targets: Array, columns: slice) -> tuple[Array, Array]:
    xp = namespace(targets)
    seen = ~xp.isnan(targets[:, columns])
    return xp.where(seen, targets[:, columns], 0.0), seen


def _like_targets(targets: Array, values: np.ndarray) -> Array:
    return namespace(targets).asarray(values)


def _beside(last: Array, *finished: Array) -> Array:
    return np.hstack(to_host([*finished, last]))


def _stack(features: Array, n_alphas: int, *panels: Array) -> Array:
    xp = namespace(features)
    return xp.stack([xp.hstack([xp.asarray(panel) for panel in panels[i::n_alphas]]) for i in range(n_alphas)], axis=1)
