"""Functional principal components."""

from numbers import Integral, Real
from typing import Any

import numpy as np
import xarray as xr
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from dfda.curves.layout import POINT, Layout, as_dataset, describe, kind_of
from dfda.curves.reading import read_new
from dfda.curves.results import label, restore
from dfda.curves.strips import Rounds, Wide, is_tiled, project
from dfda.curves.survey import Survey
from dfda.engine.events import Monitor
from dfda.engine.threads import blas_threads
from dfda.models import products
from dfda.models.base import Estimator, Job, Report
from dfda.models.components import explain_curves, fix_signs, rebuild_curves, score_curves, sum_squares
from dfda.models.plans import Plan
from dfda.numerics.arrays import to_host

COMPONENT = "component"
ROUGH_FLOPS = 2e9  # float32 products save too little time below this
ROUGH_SHARE = 1e-4  # of the largest variance: a smaller component is computed again in float64


class FunctionalPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """The orthonormal functions along which curves, or fields, vary most. Several variables share their scores.

    Parameters
    ----------
    n_components
        How many to keep; a fraction keeps the fewest that explain that share of the variance; None keeps all.
    domain, measure, gaps, min_observed, grid, device, memory, progress
        As for every estimator.
    standardize
        Whether to give each variable an integrated variance of 1, as variables in different units need.
    random_state
        Starts the iteration for a few components of a large matrix. It changes only rounding errors.

    Attributes
    ----------
    components_
        Like X, along ``component``. The mean of a component's square over the domain is 1, summed over
        variables, and its largest value is positive.
    explained_variance_, explained_variance_ratio_
        The variance of each score, and its share of the total.
    mean_
        The mean curve.
    """

    axes_: np.ndarray  # (encoded columns, components)
    centre_: np.ndarray  # encoded; it differs from 0 only where gaps were filled
    explained_variance_: Any
    explained_variance_ratio_: Any
    n_components_: int

    def __init__(
        self,
        n_components: int | float | None = None,
        *,
        domain: Any = None,
        measure: Any = None,
        standardize: bool = False,
        gaps: str = "fill",
        min_observed: float = 0.0,
        grid: Any = None,
        device: str | None = None,
        memory: str | int | None = None,
        progress: bool | str = "auto",
        random_state: Any = 0,
    ) -> None:
        self.n_components, self.domain, self.measure, self.standardize = n_components, domain, measure, standardize
        self.gaps, self.min_observed, self.grid = gaps, min_observed, grid
        self.device, self.memory, self.progress, self.random_state = device, memory, progress, random_state

    @property
    def components_(self) -> Any:
        check_is_fitted(self)
        functions = zip(self.inputs_.decode(self.axes_.T, centred=True), self.inputs_.scalers, strict=True)
        result = self._labelled([values / scaler.spread for values, scaler in functions], [COMPONENT])
        if kind_of(result) != "array":  # a component has no units
            for item in result.values() if kind_of(result) == "Dataset" else [result]:
                item.attrs = {"long_name": f"component of {item.attrs.get('long_name', item.name or 'X')}"}
        return result

    @property
    def mean_(self) -> Any:
        check_is_fitted(self)
        return self._labelled([values[0] for values in self.inputs_.decode(self.centre_[None])], [])

    def transform(self, X: Any) -> Any:
        """The scores, along X's sample dimensions and ``component``. Lazy if X is."""
        source = self._read(X)
        chunks = source.chunks(self.n_components_, tiled := is_tiled(source))
        with blas_threads(1):
            scores = project(source, chunks, self.inputs_, self.axes_, tiled)
            scores = scores.map(score_curves, self.centre_ @ self.axes_)
            return restore(scores, source, chunks, self._scores_layout(), self._without_scalars())

    def inverse_transform(self, X: Any) -> Any:
        """The curves that have the scores X. Components that X leaves out count as 0. Lazy if X is."""
        check_is_fitted(self)
        if kind_of(X) == "DataArray" and COMPONENT in X.indexes and X.sizes[COMPONENT] < self.n_components_:
            X = X.reindex({COMPONENT: X.indexes[COMPONENT].union(range(self.n_components_))}, fill_value=0)
        layout = self._scores_layout()
        source = read_new(X.rename("score") if kind_of(X) == "DataArray" else X, layout, self.device, self.memory)
        chunks = source.chunks(extra_width=self.inputs_.width)
        curves = source.blocks(source.inputs, chunks).map(rebuild_curves, self.inputs_, self.axes_, self.centre_)
        with blas_threads(1):
            return restore(curves, source, chunks, self._without_scalars(), layout)

    def score(self, X: Any, y: Any = None) -> float:
        """The share of X's squared distance from the mean curve that the components explain."""
        source = self._read(X)
        parts = source.blocks(source.inputs, source.chunks()).map(
            explain_curves, self.inputs_, self.axes_, self.centre_
        )
        explained, total = to_host(parts.sum())
        return float(explained / total) if total else 1.0

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def _plan(self, job: Job) -> Plan:
        source = job.source
        n_samples, width = source.samples.size, products.width_of(source.inputs)
        count, size = self._count(n_samples, width), min(n_samples, width)
        if products.is_wide(source):
            rounds, memory = self._rounds(job)
            solver, passes = "gram", 1 + 2 * rounds.passes
        else:
            memory = products.row_memory(source, source.inputs) + products.sum_memory(source, 8 * width**2)
            solver, passes, memory = "covariance", 2, max(memory, 8 * 7 * width**2)
        memory = max(memory, products.survey_memory(source))
        job.resources.require(
            memory, f"PCA of {n_samples:,} curves of {width:,} points", f"keep fewer components, {products.REMEDY}"
        )
        flops = n_samples * width * (size + 2 * count) + 4 * size**2 * min(size, 100 * count)
        model_size = 8 * width * (count + 4)
        return Plan.of(
            self, source, job.inputs, solver=solver, passes=passes, memory=memory, size=model_size, flops=flops
        )

    def _fit(self, job: Job, plan: Plan, monitor: Monitor) -> dict[str, Any]:
        survey = self._survey(job, monitor, precise=not self._may_be_rough(job))
        count = self._count(survey.n_samples, survey.inputs.width)
        with monitor.phase(plan.solver):
            solve = self._by_strips if plan.solver == "gram" else self._by_rows
            squares, axes, centre, total = solve(job, survey, count, monitor)
        fix_signs(axes, survey.inputs)
        shares = {"variance": squares / max(survey.n_samples - 1, 1), "variance_ratio": squares / (total or 1.0)}
        coords = {COMPONENT: np.arange(len(squares))}
        return {
            f"explained_{name}_": values
            if job.inputs.kind == "array"
            else xr.DataArray(values, coords, name=f"explained_{name}")
            for name, values in shares.items()
        } | {
            "inputs_": survey.inputs,
            "axes_": axes,
            "centre_": centre,
            "n_components_": len(squares),
            "report_": Report(job.inputs.names, survey.n_samples, survey.n_dropped, plan.solver),
        }

    def _by_rows(self, job: Job, survey: Survey, count: int, monitor: Monitor) -> tuple:
        source, chunks, inputs = job.source, job.source.chunks(), survey.inputs
        rough = self._may_be_rough(job) and not survey.input_gaps
        rough = rough and all(1e-20 < scaler.variance * scaler.spread**2 < 1e20 for scaler in inputs.scalers)
        for scaler in inputs.scalers if rough else ():
            scaler.mean = scaler.mean.astype(np.float32).astype(float)  # `centre` makes up the difference
        for in_float32 in (True, False) if rough else (False,):
            kept_rows = source.per_sample(survey.keep, chunks)
            parts = source.blocks(source.inputs, chunks).map(sum_squares, kept_rows, inputs, in_float32)
            scatter, sums = products.sum_blocks(parts, 8 * inputs.width**2, survey, monitor)
            centre = sums / survey.n_samples
            scatter -= np.outer(sums, centre)
            squares, axes = products.leading_eigenpairs(scatter, count, job.seed)
            kept = self._kept(squares, total := float(np.trace(scatter)))
            if squares[kept][-1] > ROUGH_SHARE * squares[0]:
                break
        return squares[kept], axes[:, kept].copy(), centre, total

    def _may_be_rough(self, job: Job) -> bool:
        """Whether to try float32 products, which suit the leading components of much float32 data."""
        columns = job.source.inputs
        large = job.source.samples.size * products.width_of(columns) ** 2 > ROUGH_FLOPS
        single = all(column.data.dtype == np.float32 for column in columns)
        return large and single and self.n_components is not None and not products.is_wide(job.source)

    def _by_strips(self, job: Job, survey: Survey, count: int, monitor: Monitor) -> tuple:
        wide = Wide(survey, self._rounds(job)[0], monitor.step)
        squares, scores, total = products.principal_weights(wide, count, job.seed)
        kept = self._kept(squares, total)
        weights = scores[:, kept] / np.sqrt(np.where(squares[kept] > 0, squares[kept], np.inf))
        combined = wide.combine(np.column_stack([weights, np.full(len(weights), 1 / len(weights))]))
        return squares[kept], combined[:, :-1].copy(), combined[:, -1].copy(), total

    def _rounds(self, job: Job) -> tuple[Rounds, float]:
        n_samples, width = job.source.samples.size, products.width_of(job.source.inputs)
        return products.plan_rounds(
            job.source, 8 * (3 * width * (self._count(n_samples, width) + 1) + 3 * n_samples**2)
        )

    def _count(self, n_samples: int, width: int) -> int:
        """How many components to compute."""
        wanted = self.n_components
        if wanted is None or (isinstance(wanted, Real) and not isinstance(wanted, Integral) and 0 < wanted < 1):
            return max(min(n_samples - 1, width), 1)
        if isinstance(wanted, bool) or not isinstance(wanted, Integral) or not 0 < wanted <= min(n_samples, width):
            raise ValueError(
                f"n_components must be None, a fraction, or a whole number from 1 to {min(n_samples, width)}, as there "
                f"are {n_samples} samples with {width} feature(s) or points; got {wanted!r}."
            )
        return int(wanted)

    def _kept(self, squares: np.ndarray, total: float) -> slice:
        if self.n_components is None or isinstance(self.n_components, Integral):
            return slice(None)
        return slice(np.searchsorted(np.cumsum(squares), self.n_components * total) + 1)

    def _labelled(self, arrays: list[np.ndarray], dims: list[str]) -> Any:
        layout = self.inputs_.layout
        shaped = [
            values.reshape((*values.shape[:-1], *item.grid.shape))
            for values, item in zip(arrays, layout.variables, strict=True)
        ]
        coords = xr.Dataset(coords={dim: np.arange(self.n_components_) for dim in dims})
        return shaped[0] if layout.kind == "array" else label(shaped, layout, dims, coords)

    def _scores_layout(self) -> Layout:
        scores: Any = np.zeros((1, self.n_components_))
        if labelled := self.inputs_.layout.kind != "array":
            scores = xr.DataArray(scores[0], {COMPONENT: np.arange(self.n_components_)}, name="score")
        return describe(scores, as_dataset(scores, "X"), {COMPONENT if labelled else POINT: ()}, None, None)[0]

    def _without_scalars(self) -> Layout:
        """Scores and curves keep the scalar coordinates of what they come from, not those of the training data."""
        layout = self.inputs_.layout
        return Layout(layout.kind, layout.variables, layout.attrs)
