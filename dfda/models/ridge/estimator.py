"""`FunctionalKernelRidge`."""

from dataclasses import replace
from itertools import islice
from numbers import Integral, Real
from typing import Any

import numpy as np
import xarray as xr

from dfda.curves.encoding import Encoder
from dfda.curves.samples import Chunks
from dfda.curves.source import Source
from dfda.curves.splits import N_FOLDS, Blocked, folds, holdout
from dfda.curves.survey import Survey
from dfda.engine.blocks import Blocks
from dfda.engine.events import Monitor
from dfda.kernels import Gaussian, Kernel
from dfda.models.base import Job, Regressor, Report, decode_outputs, require_choice
from dfda.models.plans import Plan
from dfda.models.ridge.binding import Columns, check_kernel, with_weights
from dfda.models.ridge.exact import Resume
from dfda.models.ridge.planning import plan_fit
from dfda.models.ridge.problem import Problem, Solution
from dfda.models.ridge.scores import fold_errors, solve
from dfda.models.ridge.tuning import ALL_FOLDS_ROWS, tune
from dfda.models.saving import EAGER_BYTES
from dfda.numerics.arrays import Array, to_host
from dfda.numerics.lattice import Lattice

PATH_SHARE = 0.2


class FunctionalKernelRidge(Regressor):
    """Kernel ridge regression from curves to curves, with operator-valued kernels (Kadri et al., 2010 and 2016).

    Minimizes Σ‖yᵢ − f(xᵢ)‖² + α‖f‖² over f = mean curve + Σ K(xᵢ, ·) βᵢ.

    Parameters
    ----------
    kernel
        Built from `dfda.kernels`. By default `Gaussian()`, whose length scale is tuned.
    alpha
        The penalty: a positive number, a sequence to choose from on all the curves, or "auto".
    solver
        "cg", "direct", or "auto" to choose by cost.
    centers
        Approximate f by this many training curves, so that memory does not grow with the data.
    tol, max_iter
        The fit reaches this relative residual within this many iterations, or raises `ConvergenceError`.
    domain, measure, standardize, gaps, min_observed, grid, cv
        How curves are read and held out. See the page on data rules.
    device, memory, checkpoint, storage_options, progress, random_state
        Where and how the fit runs. See the page on clusters.

    Attributes
    ----------
    alpha_, kernel_
        The penalty and kernel used, with nothing left "auto".
    path_
        For a sequence of penalties, each one's held-out RMSE along `alpha`; in standard deviations if there are
        several targets. Otherwise None.
    report_
        What the fit did.
    """

    alpha_: float
    kernel_: Kernel
    features_: Blocks
    coefficients_: Blocks
    lattice_: Lattice | None

    def __init__(
        self,
        kernel: Kernel | None = None,
        alpha: Any = "auto",
        *,
        domain: Any = None,
        solver: str = "auto",
        centers: int | None = None,
        tol: float = 1e-6,
        max_iter: int = 1000,
        measure: Any = None,
        standardize: bool = True,
        gaps: str = "fill",
        min_observed: float = 0.0,
        grid: Any = None,
        cv: Any = "auto",
        device: str | None = None,
        memory: str | int | None = None,
        checkpoint: Any = None,
        storage_options: dict[str, Any] | None = None,
        progress: bool | str = "auto",
        random_state: Any = 0,
    ) -> None:
        self.kernel, self.alpha, self.solver, self.centers = kernel, alpha, solver, centers
        self.tol, self.max_iter = tol, max_iter
        self.domain, self.measure, self.standardize, self.grid, self.cv = domain, measure, standardize, grid, cv
        self.gaps, self.min_observed = gaps, min_observed
        self.device, self.memory, self.checkpoint, self.storage_options = device, memory, checkpoint, storage_options
        self.progress, self.random_state = progress, random_state

    def _plan(self, job: Job) -> Plan:
        require_choice("solver", self.solver, ("auto", "cg", "direct"))
        if not (isinstance(self.tol, Real) and 0 < self.tol < 1):
            raise ValueError(f"tol must be between 0 and 1; got {self.tol!r}.")
        for name, value in (("max_iter", self.max_iter), ("centers", 1 if self.centers is None else self.centers)):
            if not (isinstance(value, Integral) and int(value) > 0):
                raise ValueError(f"{name} must be a positive whole number; got {value!r}.")
        assert job.targets is not None
        check_kernel(self._kernel, job.inputs, job.targets)
        return plan_fit(self, job, self._kernel, self._alphas)

    def _fit(self, job: Job, plan: Plan, monitor: Monitor) -> dict[str, Any]:
        survey = self._survey(job, monitor)
        assert survey.targets is not None
        columns = Columns(survey.inputs, survey.targets, survey.inputs.columns)
        options = (self.solver, self.centers, self.tol, self.max_iter, job.seed, monitor.step)
        problem = Problem(survey.rows(), survey.n_samples, survey.target_gaps, columns, job.resources, *options)
        checkpoint = self._checkpoint(survey)
        chosen = (checkpoint and checkpoint.read()) or self._choose(problem, survey, job, monitor)
        with monitor.phase("solve"):
            solution = solve(
                problem,
                chosen["kernel"],
                np.array([chosen["alpha"]]),
                Resume(checkpoint, chosen) if checkpoint else None,
            )
            features, coefficients = _settled(solution, plan.model_size)
        counts = (job.inputs.names, survey.n_samples, survey.n_dropped)
        return {
            "inputs_": survey.inputs,
            "targets_": survey.targets,
            "kernel_": chosen["kernel"],
            "alpha_": chosen["alpha"],
            "path_": chosen["path"],
            "features_": features,
            "coefficients_": coefficients,
            "lattice_": solution.lattice,
            "n_iter_": solution.n_iter,
            "report_": Report(*counts, solution.solver, chosen["cv"], solution.n_iter, solution.residual),
        }

    def _choose(self, problem: Problem, survey: Survey, job: Job, monitor: Monitor) -> dict[str, Any]:
        """The kernel and the penalty, with how they were chosen."""
        kernel, alphas = with_weights(self._kernel, problem.columns.targets.layout), self._alphas
        chosen = {"kernel": kernel, "alpha": None if alphas is None else float(alphas[0]), "cv": None, "path": None}
        if kernel.tuned() or alphas is None:
            with monitor.phase("tune"):
                tuned = tune(problem, kernel, alphas, job.cv, job.source.samples)
            chosen.update(kernel=tuned.kernel, alpha=float(tuned.alpha), cv=tuned.cv)
        if alphas is not None and len(alphas) > 1:
            with monitor.phase("path"):
                path = _score_path(problem, survey, job, chosen["kernel"], alphas)
            chosen.update(path=path, alpha=float(alphas[path.values.argmin()]), cv=str(job.cv))
        return chosen

    def _prediction_width(self) -> int:
        """Counting a share of the kernel's row makes more, smaller blocks where each costs more."""
        return self.targets_.width + (0 if self.lattice_ else min(self.report_.n_samples, self.centers or 2**62) // 16)

    def _predict(self, source: Source, chunks: Chunks) -> Blocks:
        self._require_blocks()
        client = source.resources.client
        if self.features_.lazy and not source.lazy and not client and self._model_bytes < source.resources.budget / 2:
            self.features_, self.coefficients_ = self.features_.persist(), self.coefficients_.persist()
        solution = Solution("", 0.0, 0, self.features_, self.coefficients_, self.lattice_)
        encoded = source.blocks(source.inputs, chunks).map(encode_inputs, self.inputs_).shared()
        columns = Columns(self.inputs_, self.targets_, self.inputs_.columns)
        outputs = solution.predict(self.kernel_, columns, encoded.map(_features))
        return outputs.map(decode_prediction, encoded, self.targets_)

    @property
    def _model_bytes(self) -> int:
        return 8 * min(self.report_.n_samples, self.centers or 2**62) * (self.inputs_.width + self.targets_.width)

    @property
    def _kernel(self) -> Kernel:
        return Gaussian() if self.kernel is None else self.kernel

    @property
    def _alphas(self) -> np.ndarray | None:
        if isinstance(self.alpha, str) and self.alpha == "auto":
            return None
        alphas = np.atleast_1d(self.alpha)
        if (
            alphas.dtype.kind not in "fiu"
            or alphas.ndim > 1
            or not (alphas.size and np.all((alphas > 0) & (alphas < np.inf)))
        ):
            raise ValueError(f'alpha, the penalty, must be positive, a sequence of such or "auto"; got {self.alpha!r}.')
        return alphas.astype(float)


def encode_inputs(raws: tuple[Array, ...], inputs: Encoder) -> tuple[Array, np.ndarray]:
    return inputs.encode(raws)


def decode_prediction(outputs: Array, encoded: tuple[Array, np.ndarray], targets: Encoder) -> tuple[Array, ...]:
    return decode_outputs(outputs[:, 0], encoded[1], targets)


def _features(encoded: tuple[Array, np.ndarray]) -> Array:
    return encoded[0]


def _settled(solution: Solution, size: int) -> tuple[Blocks, Blocks]:
    """A small model comes to this process, where it outlives the cluster. A large one stays on the workers."""
    held = (solution.features, solution.coefficients)
    if size <= EAGER_BYTES:
        return tuple(Blocks(to_host(blocks.compute())) for blocks in held)  # type: ignore[return-value]
    solution.coefficients.map(len).compute()  # waits for them, and raises what they raised
    return held


def _score_path(problem: Problem, survey: Survey, job: Job, kernel: Kernel, alphas: np.ndarray) -> xr.DataArray:
    """Held-out RMSE on all the curves. Large data gets one holdout, unless a splitter gives its own folds."""
    samples = job.source.samples
    if problem.n_rows <= ALL_FOLDS_ROWS:
        chosen: Any = folds(job.cv, samples, job.seed)
    elif not isinstance(job.cv, str | Blocked):
        chosen = islice(folds(job.cv, samples, job.seed), 2 * N_FOLDS)
    else:
        chosen = [holdout(job.cv, samples, job.seed, PATH_SHARE)]
    sums = np.zeros(len(alphas) + 1)
    for fold in chosen:
        train, test = (mask if survey.keep is None else mask & survey.keep for mask in fold)
        if (n_rows := np.count_nonzero(np.broadcast_to(train, samples.shape))) and test.any():
            own = replace(problem, rows=replace(survey, keep=train).rows(), n_rows=int(n_rows))
            sums += fold_errors(own, replace(survey, keep=test).rows(), kernel, alphas)
    if not sums[-1]:
        raise ValueError(f"cv={job.cv} leaves no usable samples on one side. Choose another cv, or one alpha.")
    (variable, *others), targets = problem.columns.targets.layout.variables, problem.columns.targets
    attrs = {"units": variable.attrs["units"]} if not others and "units" in variable.attrs else {}
    rmse = np.sqrt(sums[:-1] / sums[-1]) * (1.0 if others else targets.scalers[0].spread)
    return xr.DataArray(rmse, {"alpha": alphas}, name="rmse", attrs={"long_name": "held-out RMSE", **attrs})
