"""Functional linear regression: scalar-on-function, function-on-function and concurrent."""

from collections.abc import Sequence
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr
from sklearn.utils.validation import check_is_fitted

from dfda.curves.encoding import Encoder
from dfda.curves.samples import Chunks
from dfda.curves.source import Source
from dfda.curves.strips import Rounds, Wide, is_tiled, project
from dfda.curves.survey import Rows, Survey, encode_curves
from dfda.engine.blocks import Blocks, concatenate, take
from dfda.engine.events import Monitor
from dfda.models import products
from dfda.models.base import Job, Regressor, Report, apply_model, decode_outputs
from dfda.models.coefficients import Pointwise, Surface, require_one_grid
from dfda.models.least_squares import Groups, Solution, column_sets, solve_path, solve_shared, sum_products
from dfda.models.plans import Plan
from dfda.numerics.arrays import Array, to_host
from dfda.numerics.regression import concurrent_sums

GAP_BYTES = 2**26  # the sums for outputs with gaps that one pass takes


class FunctionalLinearRegression(Regressor):
    """Fit y(t) = a(t) + Σ ∫ β(s, t) x(s) ds, summed over the inputs, by minimizing Σ ‖y − f(x)‖² + alpha ‖β‖².

    Inputs and targets may be curves or scalars. The penalty is on the standardized inputs' β, and never on a.

    Parameters
    ----------
    alpha
        A number, a sequence to choose from by `cv`, or "auto".
    concurrent
        Fit y(t) = a(t) + Σ β(t) x(t) instead. All curves must then be on one grid.
    domain, measure, standardize, gaps, min_observed, grid, cv, device, memory, progress, random_state
        As for every estimator.

    Attributes
    ----------
    coef_
        β in y's units per x's, like X, along y's domain too. An input dimension that y also has is renamed
        ``input_<dim>``. For a Dataset y it is a dict by target. For plain arrays it follows scikit-learn.
    intercept_
        a, like y.
    alpha_, path_
        The penalty, and the held-out RMSE along ``alpha`` if it was chosen.
    """

    function_: Surface | Pointwise
    alpha_: float
    path_: xr.DataArray | None

    def __init__(
        self,
        alpha: float | Sequence[float] | str = "auto",
        *,
        concurrent: bool = False,
        domain: Any = None,
        measure: Any = None,
        standardize: bool = True,
        gaps: str = "fill",
        min_observed: float = 0.0,
        grid: Any = None,
        cv: Any = "auto",
        device: str | None = None,
        memory: str | int | None = None,
        progress: bool | str = "auto",
        random_state: Any = 0,
    ) -> None:
        self.alpha, self.concurrent, self.domain, self.measure = alpha, concurrent, domain, measure
        self.standardize, self.gaps, self.min_observed, self.grid, self.cv = standardize, gaps, min_observed, grid, cv
        self.device, self.memory, self.progress, self.random_state = device, memory, progress, random_state

    @property
    def coef_(self) -> Any:
        check_is_fitted(self)
        return self.function_.coefficients(self.inputs_, self.targets_)

    @property
    def intercept_(self) -> Any:
        check_is_fitted(self)
        return self.function_.intercept(self.inputs_, self.targets_)

    def _plan(self, job: Job) -> Plan:
        source, groups = job.source, self._groups(job)
        n_samples, width, n_outputs = (
            source.samples.size,
            products.width_of(source.inputs),
            products.width_of(source.targets),
        )
        size = len(source.inputs) + 1 if self.concurrent else min(n_samples, width) + 1
        reading = products.row_memory(source, source.inputs + source.targets)
        memory: float
        solving: float
        if self.concurrent:
            require_one_grid(job.inputs, job.targets)
            sums = 8 * len(groups) * n_outputs * (size**2 + size + 1)
            solver, passes, memory = (
                "concurrent",
                2,
                reading + products.sum_memory(source, sums) + min(n_outputs, 2**14) * size * 2000,
            )
            flops, model_size = 2 * n_samples * n_outputs * size**2, 8 * n_outputs * 3 * size
        else:
            sums = 8 * len(groups) * size * (size * min(self._sets_at_once(job, groups), n_outputs) + n_outputs)
            solving = sums + 8 * 10 * size * (size + n_outputs)
            flops = n_samples * size * (width + 2 * n_outputs) + 10 * size**3 * (len(groups.train) + 1)
            model_size = 8 * (width + n_outputs) * min(size, n_outputs)
            if products.is_wide(source):
                rounds, memory = self._rounds(job)
                solving += 8 * n_samples * (6 * n_outputs + 5 * size) + products.row_memory(source, source.targets)
                solver, passes, memory = "gram", 1 + 2 * rounds.passes, max(memory, solving + 8 * 30 * width)
            else:
                solver, passes, memory = "covariance", 2, max(reading + products.sum_memory(source, sums), solving)
        memory = max(memory, products.survey_memory(source))
        what = f"Regressing {n_outputs:,} points on {width:,}, over {n_samples:,} curves,"
        job.resources.require(memory, what, f"reduce X or y with FunctionalPCA, {products.REMEDY}")
        return Plan.of(
            self, source, job.inputs, solver=solver, passes=passes, memory=memory, size=model_size, flops=flops
        )

    def _fit(self, job: Job, plan: Plan, monitor: Monitor) -> dict[str, Any]:
        survey, groups = self._survey(job, monitor), self._groups(job)
        solve = {"concurrent": self._pointwise, "covariance": self._by_rows, "gram": self._by_strips}[plan.solver]
        with monitor.phase(plan.solver):
            function, solution = solve(job, survey, groups, monitor)
        cv = str(job.cv) if len(groups.train) else None
        return {
            "inputs_": survey.inputs,
            "targets_": _targets(survey),
            "function_": function,
            "alpha_": solution.alpha,
            "path_": _path(solution, _targets(survey)),
            "report_": Report(job.inputs.names, survey.n_samples, survey.n_dropped, plan.solver, cv),
        }

    def _pointwise(self, job: Job, survey: Survey, groups: Groups, monitor: Monitor) -> tuple[Any, Solution]:
        index, scale = survey.inputs.columns_under(_targets(survey), range(len(survey.inputs.scalers)))
        parts = _grouped(survey, groups).map(
            sum_products, partial(concurrent_sums, n_groups=len(groups)), (index, scale)
        )
        sums = products.sum_blocks(parts, 8 * len(groups) * len(index) * (index.shape[1] + 2) ** 2, survey, monitor)
        solution = solve_path(lambda _: sums, 1, groups, self._alphas(), [[_measure(survey)]])
        weights = solution.weights[0][..., 0]
        return Pointwise(weights[:, 0], index, weights[:, 1:] * scale), solution

    def _by_rows(self, job: Job, survey: Survey, groups: Groups, monitor: Monitor) -> tuple[Any, Solution]:
        weights, solution = self._solve(job, survey, survey.rows(), _grouped(survey, groups), groups, monitor)
        return Surface(weights[0], weights[1:]), solution

    def _by_strips(self, job: Job, survey: Survey, groups: Groups, monitor: Monitor) -> tuple[Any, Solution]:
        """The curves span at most as many directions as there are of them, so regress on those."""
        wide, source, n_samples = Wide(survey, self._rounds(job)[0], monitor.step), job.source, survey.n_samples
        squares, scores, _ = products.principal_weights(wide, n_samples, job.seed)
        roots = np.sqrt(squares)
        raws = source.blocks(source.targets, survey.chunks)
        y = concatenate(*to_host(raws.map(encode_targets, wide.kept, _targets(survey)).compute()))
        rows = Rows(np.arange(n_samples), scores * roots, y)
        grouped = rows._replace(ids=wide.in_order(groups.table))
        weights, solution = self._solve(job, survey, Blocks([rows]), Blocks([grouped]), groups, monitor)
        directions = scores / np.where(roots > 0, roots, np.inf)
        factored = y.shape[1] > n_samples  # a whole surface would then be larger than the data
        mixes = directions if factored else directions @ weights[1:]
        combined = wide.combine(np.column_stack([mixes, np.full(n_samples, 1 / n_samples)]))
        left, of_centre = combined[:, :-1].copy(), combined[:, -1] @ combined[:, :-1]
        if factored:
            return Surface(weights[0] - of_centre @ weights[1:], left, weights[1:]), solution
        return Surface(weights[0] - of_centre, left), solution

    def _solve(
        self, job: Job, survey: Survey, rows: Blocks, grouped: Blocks, groups: Groups, monitor: Monitor
    ) -> tuple:
        measure, size = _measure(survey), min(survey.inputs.width, survey.n_samples) + 1
        sets = column_sets(rows) if survey.target_gaps else [np.arange(len(measure))]

        def total(parts: Blocks, n_sets: int) -> Any:
            return products.sum_blocks(parts, 8 * len(groups) * size * (size * n_sets + len(measure)), survey, monitor)

        return solve_shared(grouped, sets, measure, self._sets_at_once(job, groups), total, groups, self._alphas())

    def _sets_at_once(self, job: Job, groups: Groups) -> int:
        """Outputs with different gaps each need sums of their own."""
        size = min(products.width_of(job.source.inputs), job.source.samples.size) + 1
        room = min(job.resources.budget / (20 * job.resources.threads_per_worker + 40), GAP_BYTES)
        return max(int(room / (8 * len(groups) * size**2)), 1)

    def _rounds(self, job: Job) -> tuple[Rounds, float]:
        n_samples, n_outputs = job.source.samples.size, products.width_of(job.source.targets)
        model = 3 * products.width_of(job.source.inputs) * (min(n_samples, n_outputs) + 1)
        return products.plan_rounds(job.source, 8 * (model + n_samples * (4 * n_samples + 3 * n_outputs)))

    def _groups(self, job: Job) -> Groups:
        alphas, source = self._alphas(), job.source
        size = len(source.inputs) if self.concurrent else min(products.width_of(source.inputs), source.samples.size)
        return Groups.of(job, alphas is None or len(alphas) > 1, size)

    def _alphas(self) -> np.ndarray | None:
        if isinstance(self.alpha, str) and self.alpha == "auto":
            return None
        alphas = np.ravel(np.asarray(self.alpha, object))
        if not len(alphas) or not all(isinstance(alpha, Real) and 0 <= float(alpha) < np.inf for alpha in alphas):
            raise ValueError(
                f'alpha must be "auto", a number of at least 0, or a sequence of them; got {self.alpha!r}.'
            )
        return np.unique(alphas.astype(float))

    def _predicts_from_tiles(self, source: Source) -> bool:
        return isinstance(self.function_, Surface) and is_tiled(source) and self.targets_.width**2 <= self.inputs_.width

    def _predict(self, source: Source, chunks: Chunks) -> Blocks:
        function = self.function_
        if isinstance(function, Pointwise):
            return source.blocks(source.inputs, chunks).map(apply_model, self.inputs_, function, self.targets_)
        projected = project(source, chunks, self.inputs_, function.left, self._predicts_from_tiles(source))
        return projected.map(predict_curves, function.offset, function.right, self.targets_)


def encode_targets(raws: Sequence[Array], keep: Any, targets: Encoder) -> Array:
    return targets.encode(raws if keep is None else take(raws, np.flatnonzero(keep)))[0]


def predict_curves(projected: tuple[Array, np.ndarray], offset: np.ndarray, right: Any, targets: Encoder) -> tuple:
    return decode_outputs(Surface.finish(projected[0], offset, right), projected[1], targets)


def _grouped(survey: Survey, groups: Groups) -> Blocks:
    """The survey's rows, with their groups in place of their ids."""
    source, chunks = survey.source, survey.source.chunks()
    labels, kept = (source.per_sample(table, chunks) for table in (groups.table, survey.keep))
    raws = source.blocks(source.inputs + source.targets, chunks)
    return raws.map(encode_curves, labels, kept, survey.inputs, survey.targets)


def _targets(survey: Survey) -> Encoder:
    assert survey.targets is not None
    return survey.targets


def _measure(survey: Survey) -> np.ndarray:
    return np.concatenate([scaler.weights for scaler in _targets(survey).scalers])


def _path(solution: Solution, targets: Encoder) -> xr.DataArray | None:
    """In y's units; with several targets, in their standard deviations."""
    if solution.errors is None:
        return None
    attrs, spread = targets.layout.variables[0].attrs, targets.scalers[0].spread
    single = len(targets.scalers) == 1
    units = {"units": attrs["units"]} if single and "units" in attrs else {}
    rmse = np.sqrt(solution.errors) * (spread if single else 1)
    return xr.DataArray(rmse, {"alpha": solution.alphas}, name="rmse", attrs={"long_name": "held-out RMSE", **units})
