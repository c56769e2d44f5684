"""What all estimators share: reading the data, running a fit, predicting block by block, and saving."""

import gc
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from dfda import dashboard
from dfda.curves.encoding import Encoder
from dfda.curves.interpolation import interpolate
from dfda.curves.layout import POINT, Layout, as_dataset, kind_of
from dfda.curves.reading import read_new, read_training
from dfda.curves.results import restore
from dfda.curves.samples import Chunks
from dfda.curves.source import Source
from dfda.curves.splits import resolve
from dfda.curves.survey import Projection, Rows, Survey, take_survey
from dfda.engine import codec
from dfda.engine.blocks import Blocks
from dfda.engine.checkpoints import Checkpoint
from dfda.engine.events import Monitor
from dfda.engine.resources import Resources
from dfda.engine.threads import blas_threads
from dfda.models.plans import Plan
from dfda.models.saving import Saved
from dfda.models.scoring import r2_score
from dfda.numerics.arrays import Array, like, namespace, priority, to_host
from dfda.records import Record

ABOUT_THE_RUN = ("checkpoint", "storage_options", "device", "memory", "progress")  # parameters that change no result


@dataclass
class Report(Record):
    """What a fit did. `history` has a dict for each step; `residual` is set by kernel ridge."""

    inputs: list[Any]
    n_samples: int
    n_dropped: int
    solver: str
    cv: str | None = None
    n_iter: int = 0
    residual: float | None = None
    history: list[dict[str, Any]] = field(default_factory=list, repr=False)
    seconds: float = 0.0


@dataclass
class Job:
    """One call of `fit` or `plan`, before any values are read. `cv` is resolved."""

    source: Source
    inputs: Layout
    targets: Layout | None
    cv: Any
    seed: int

    @property
    def resources(self) -> Resources:
        return self.source.resources


class Estimator(Saved, BaseEstimator):
    """A subclass lists its parameters in `__init__`, and implements `_plan` and `_fit`."""

    domain: Any
    standardize: bool
    gaps: str
    min_observed: float
    device: str | None
    memory: str | int | None
    progress: bool | str
    inputs_: Encoder
    report_: Report

    _gap_choices: tuple[str, ...] = ("fill",)

    def plan(self, X: Any, y: Any = None) -> Plan:
        """What `fit` would do and need, without doing it. Raises as `fit` would if it cannot be done."""
        return self._plan(self._job(X, y))

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to the curves X and the targets y: xarray objects, or plain (samples, points) arrays."""
        return self._run(self._job(X, y))

    def _plan(self, job: Job) -> Plan:
        """Check the parameters against the data's layout, and refuse a job that cannot fit in memory."""
        raise NotImplementedError

    def _fit(self, job: Job, plan: Plan, monitor: Monitor) -> dict[str, Any]:
        """The fitted attributes by name. They include `inputs_` and `report_`."""
        raise NotImplementedError

    def _job(self, X: Any, y: Any) -> Job:
        if self.gaps not in self._gap_choices:
            raise ValueError(f"gaps must be one of {self._gap_choices} for {type(self).__name__}; got {self.gaps!r}.")
        supervised = self.__sklearn_tags__().target_tags.required
        if supervised and y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        source, inputs, targets = read_training(X, y if supervised else None, self)
        cv = resolve(self.cv, source.samples) if hasattr(self, "cv") else None
        return Job(source, inputs, targets, cv, seed_of(getattr(self, "random_state", 0)))

    def _run(self, job: Job) -> Self:
        plan = self._plan(job)
        if job.resources.client:
            dashboard.install(job.resources.client)
        try:
            monitor = Monitor(
                type(self).__name__, [str(name) for name in job.inputs.names], job.resources, self.progress
            )
            with monitor, blas_threads(1):
                fitted = self._fit(job, plan, monitor)
        except BaseException as error:
            # A traceback, which a notebook keeps, would hold on to every block of the fit.
            traceback.clear_frames(error.__traceback__)
            gc.collect()
            raise
        fitted["report_"].history, fitted["report_"].seconds = monitor.history, monitor.seconds
        if job.inputs.kind == "array":
            fitted["n_features_in_"] = job.inputs.variables[0].grid.size
        # Only now, so that a failed fit leaves the earlier one whole.
        for name in self._fitted_names():
            delattr(self, name)
        self.__dict__.update(fitted)
        return self

    def _survey(
        self, job: Job, monitor: Monitor, projections: dict[int, Projection] | None = None, **options: Any
    ) -> Survey:
        with monitor.phase("survey"):
            return take_survey(
                job.source, job.inputs, job.targets, self.standardize, self.min_observed, projections, **options
            )

    def _checkpoint(self, survey: Survey) -> Checkpoint | None:
        if (path := getattr(self, "checkpoint", None)) is None:
            return None
        settings = {name: value for name, value in self._saved_parameters().items() if name not in ABOUT_THE_RUN}
        encoded = {name: codec.write(value, None) for name, value in settings.items()} | {"model": type(self).__name__}
        scalers = survey.inputs.scalers + (survey.targets.scalers if survey.targets else ())
        scales = [value for scaler in scalers for value in (scaler.spread, scaler.mean @ scaler.weights)]
        signature = np.concatenate([survey.rows().map(sign_curves).sum(), scales])
        return Checkpoint(path, getattr(self, "storage_options", None), encoded, signature)

    def _read(self, X: Any) -> Source:
        check_is_fitted(self)
        if kind_of(X) == "array" == self.inputs_.layout.kind:
            found, expected = as_dataset(X, "X").sizes[POINT], self.inputs_.layout.variables[0].grid.size
            if found != expected:
                raise ValueError(
                    f"X has {found} features, but {type(self).__name__} is expecting {expected} features as input."
                )
        return read_new(X, self.inputs_.layout, self.device, self.memory)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


class Regressor(RegressorMixin, Estimator):
    """A subclass also implements `_predict`, and its fit sets `targets_`."""

    targets_: Encoder

    def predict(self, X: Any, at: Any = None) -> Any:
        """Predict y, labelled like the y of `fit` along X's sample dimensions. Lazy if X is.

        `at` asks for other output positions than the training grid's, and may differ by sample.
        """
        source = self._read(X)
        chunks = source.chunks(self._prediction_width(), self._predicts_from_tiles(source))
        with blas_threads(1):
            layout = self.targets_.layout
            prediction = restore(self._predict(source, chunks), source, chunks, layout, self.inputs_.layout)
        return prediction if at is None else interpolate(prediction, layout, at)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², with squared errors integrated over the domain, on the points of y that are observed."""
        return r2_score(self, X, y, sample_weight)

    def _prediction_width(self) -> int:
        """The values that predicting makes for each sample, which sets the size of its blocks."""
        return self.targets_.width

    def _predicts_from_tiles(self, source: Source) -> bool:
        """Whether `_predict` reads the windows that wide curves are stored in, instead of whole curves."""
        return False

    def _predict(self, source: Source, chunks: Chunks) -> Blocks:
        """Lazy blocks, each a tuple with a (rows, grid points) array for each target."""
        raise NotImplementedError

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def apply_model(raws: tuple[Array, ...], inputs: Encoder, model: Callable[[Array], Array], targets: Encoder) -> tuple:
    """One block from raw inputs to decoded outputs, through a function of the encoded ones."""
    x, usable = inputs.encode(raws)
    return decode_outputs(model(x), usable, targets)


def decode_outputs(encoded: Array, usable: np.ndarray, targets: Encoder) -> tuple[Array, ...]:
    if not usable.all():
        encoded = namespace(encoded).where(like(usable[:, None], encoded), encoded, np.nan)
    return targets.decode(encoded)


def sign_curves(rows: Rows) -> np.ndarray:
    """Sums that change with any value or pairing of the data, but not with its chunks or the order of its samples."""
    xp = namespace(rows.x)
    sides = (xp.nan_to_num(rows.x), xp.nan_to_num(rows.y))
    # Each column has its own phase, so that changes in two columns cannot cancel.
    mixed = [side @ like(priority(np.arange(side.shape[1]), 3), side) for side in sides]
    return np.array([len(rows.ids), *(to_host(values) @ (priority(rows.ids, 4) - 0.5) for values in mixed)])


def seed_of(random_state: Any) -> int:
    if isinstance(random_state, int | np.integer) and random_state >= 0:
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31))


def require_choice(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {choices}; got {value!r}.")
