"""What the regressor and the classifier share."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import xarray as xr
from sklearn.utils.validation import check_is_fitted

from dfda.curves.encoding import Encoder
from dfda.curves.results import label
from dfda.curves.samples import Chunks, Samples
from dfda.curves.source import Source
from dfda.curves.survey import Survey
from dfda.engine.blocks import Blocks
from dfda.engine.events import Monitor
from dfda.models.base import Estimator, Job, Report, require_choice
from dfda.models.mlp.design import Design
from dfda.models.mlp.features import Features, choose_families
from dfda.models.mlp.feed import Feed
from dfda.models.mlp.full_batch import ITERATIONS, train_full_batch
from dfda.models.mlp.sizes import SMALL, Sizes
from dfda.models.mlp.stochastic import Trainer
from dfda.models.mlp.targets import MOST_OUTPUTS, Targets
from dfda.models.mlp.tiles import can_read_tiles, read_tiles
from dfda.models.mlp.training import Training
from dfda.models.plans import Plan
from dfda.numerics.arrays import priority, to_host
from dfda.numerics.network import Architecture
from dfda.numerics.perceptron import ACTIVATIONS

USUAL_EPOCHS = 10  # for the plan's rough time


@dataclass
class NetworkJob(Job):
    """`weights` broadcasts against the samples. `classes` is set for a classifier."""

    weights: np.ndarray | None = None
    classes: np.ndarray | None = None


class FunctionalMLP(Estimator):
    """A subclass says what the outputs are, in `_targets`."""

    hidden: Any
    weight_function: Any
    activation: str
    alpha: Any
    roughness: float
    solver: str
    max_epochs: int | None
    batch_size: Any
    learning_rate: Any
    n_shards: int | None
    checkpoint: Any
    design_: Design
    parameters_: np.ndarray

    _gap_choices = ("fill", "skip")

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to the curves X and the targets y: xarray objects, or plain (samples, points) arrays.

        `sample_weight` is a DataArray along some of the sample dimensions, or a plain array. Only ratios matter.
        """
        job = self._job(X, y)
        if sample_weight is not None:
            weights = read_weights(sample_weight, job.source.samples)
            job.weights = weights if job.weights is None else weights * job.weights
        return self._run(job)

    @property
    def inputs_(self) -> Encoder:  # type: ignore[override]
        return self.design_.features.inputs

    @property
    def weight_functions_(self) -> xr.DataArray | xr.Dataset:
        """What each functional neuron integrates the standardized curves against, along `neuron` and X's domain."""
        check_is_fitted(self)
        layout = self.inputs_.layout
        bare = replace(layout, attrs={}, variables=tuple(replace(item, attrs={}) for item in layout.variables))
        functions = self.design_.weight_functions(self.parameters_)
        return label(functions, bare, ["neuron"], xr.Dataset(coords={"neuron": np.arange(len(functions[0]))}))

    def _keep(self, arguments: dict[str, Any]) -> None:
        for name in self._get_param_names():
            setattr(self, name, arguments[name])

    def _targets(self, job: NetworkJob, survey: Survey) -> Targets:
        raise NotImplementedError

    def _prediction_width(self) -> int:
        return self.design_.targets.width

    def _job(self, X: Any, y: Any) -> NetworkJob:
        require_choice("activation", self.activation, tuple(ACTIVATIONS))
        require_choice("solver", self.solver, ("auto", "lbfgs", "stochastic"))
        require_positive("roughness", self.roughness, or_zero=True)
        require_positive("max_epochs", self.max_epochs, Integral, default=None)
        require_positive("n_shards", self.n_shards, Integral, default=None)
        require_positive("batch_size", self.batch_size, Integral, default="auto")
        require_positive("learning_rate", self.learning_rate, default="auto")
        for width in _listed(self.hidden):
            require_positive("Each width in hidden", width, Integral)
        for alpha in _listed(self.alpha):
            require_positive("alpha", alpha, or_zero=True, default="auto" if np.ndim(self.alpha) == 0 else ...)
        return NetworkJob(**vars(super()._job(X, y)))

    def _plan(self, job: Any) -> Plan:
        sizes, n = self._sizes(job), job.source.samples.size
        exact = sizes.exact
        epochs = self.max_epochs or (ITERATIONS if exact else USUAL_EPOCHS)
        training = 1 if sizes.windows == 1 else epochs * sizes.turns(job.source.chunks())[1]
        draws = 0 if sizes.rides else 1 if sizes.keeps_raws else 2 + training  # the pilot, the held-out, the rest
        points = [sum(item.grid.size for item in layout.variables) for layout in (job.inputs, job.targets)]
        return Plan.of(
            self,
            job.source,
            job.inputs,
            solver="lbfgs" if exact else "stochastic",
            passes=1 + draws + (self.checkpoint is not None),
            memory=sizes.memory,
            size=8 * sizes.n_parameters
            + 200 * points[0]
            + 8 * points[1] * (MOST_OUTPUTS * (points[1] > MOST_OUTPUTS) + 5),
            flops=(12 if exact else 6) * sizes.n_parameters * n * epochs,
        )

    def _fit(self, job: Any, plan: Plan, monitor: Monitor) -> dict[str, Any]:
        sizes, skip = self._sizes(job), self.gaps == "skip"
        exact = sizes.exact
        families: Any = choose_families(self.weight_function, job.inputs)
        among = None if job.weights is None else job.weights > 0
        projections = dict(enumerate(families)) if sizes.rides else None
        # A checkpoint knows its data by the survey's figures, so they must not vary with the chunks.
        precise = exact or self.checkpoint is not None
        survey = self._survey(
            job, monitor, projections, among=among, model_gaps=not skip, precise=precise, most_rows=sizes.block_rows
        )
        weights = None if job.weights is None else job.weights / job.weights[among].mean()
        if (checkpoint := self._checkpoint(survey)) and weights is not None:
            checkpoint.identity["signature"].append(float((weights * priority(job.source.samples.ids(), 7)).sum()))
        design, resumed = (checkpoint and checkpoint.read()) or (None, None)

        with monitor.phase("prepare"):
            targets = self._targets(job, survey)
            sizes = sizes.condensed() if targets.condenses else sizes
            feed = Feed(survey, Features(survey.inputs, families, skip), weights, sizes, job.seed)
            ids, pilot = feed.pilot(targets)
            layers = Architecture(tuple(map(int, _listed(self.hidden))), self.activation, (), float(self.roughness))
            design = design or Design.of(feed.features, targets, pilot, layers, survey.n_samples, job.seed)
        alphas = None if isinstance(self.alpha, str) else sorted(map(float, _listed(self.alpha)))
        loss = design.targets.loss(weighted=weights is not None)
        training = Training(
            job, feed, design, loss, alphas, self.max_epochs, self.n_shards, monitor, checkpoint, resumed
        )
        if exact:
            trained = train_full_batch(training, ids, pilot)
        else:
            del pilot
            batch_size, rate = (None if item == "auto" else item for item in (self.batch_size, self.learning_rate))
            trained = Trainer(training, batch_size, rate).run()

        cv = None if exact and alphas and len(alphas) == 1 else str(job.cv)
        report = Report(job.inputs.names, survey.n_samples, survey.n_dropped, plan.solver, cv, trained.n_iter)
        return {"design_": design, "parameters_": trained.parameters, "alpha_": trained.alpha, "report_": report}

    def _predict(self, source: Source, chunks: Chunks) -> Blocks:
        if self._predicts_from_tiles(source):
            read = read_tiles(self.design_.features, source, chunks)
        else:
            read = source.blocks(source.inputs, chunks).map(integrate_curves, self.design_.features)
        return read.map(apply_network, self.design_, self.parameters_)

    def _predicts_from_tiles(self, source: Source) -> bool:
        narrow = self._prediction_width() <= MOST_OUTPUTS  # a tile spans many rows, whose outputs must fit in a block
        return narrow and can_read_tiles(self.design_.features, source)

    def _sizes(self, job: Any) -> Sizes:
        outputs = sum(item.grid.size for item in job.targets.variables) if job.classes is None else len(job.classes)
        families = choose_families(self.weight_function, job.inputs)
        shapes = (job.source, families, _listed(self.hidden), outputs, self.gaps == "skip")
        if self.solver == "auto" and job.source.samples.size <= SMALL:
            with suppress(MemoryError):
                return Sizes.of(*shapes, exact=True)
        return Sizes.of(*shapes, exact=self.solver == "lbfgs")


def integrate_curves(raws: tuple, features: Features) -> tuple:
    return features.read(raws)


def apply_network(read: tuple, design: Design, parameters: np.ndarray) -> tuple:
    return design.predict(read, parameters)


def read_weights(sample_weight: Any, samples: Samples) -> np.ndarray:
    """One weight a sample, shaped like the samples."""
    if isinstance(sample_weight, xr.DataArray):
        if extra := set(sample_weight.dims) - set(samples.dims):
            raise ValueError(f"sample_weight runs along {extra.pop()!r}, which is not among {samples.dims}.")
        (matched,) = samples.match(sample_weight.to_dataset(name="dfda_weight"), "sample_weight").data_vars.values()
        weights = samples.spread(matched.variable.copy(data=to_host(matched.compute().data))).astype(float)
    else:
        weights = np.asarray(to_host(sample_weight), float)
        if weights.ndim and weights.shape != samples.shape:
            raise ValueError(f"sample_weight has the shape {weights.shape}, but the samples have {samples.shape}.")
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.max() > 0):
        raise ValueError("sample_weight must be finite and not negative, and the weights must not all be zero.")
    return np.broadcast_to(weights, samples.shape)


def require_positive(name: str, value: Any, kind: type = Real, *, or_zero: bool = False, default: Any = ...) -> None:
    if isinstance(value, str | None) and value == default:
        return
    number = isinstance(value, kind) and not isinstance(value, bool)
    if not (number and (0 < value < np.inf or (or_zero and value == 0))):
        wanted = f"{'a non-negative' if or_zero else 'a positive'} {'whole ' * (kind is Integral)}number"
        raise ValueError(f"{name} must be {wanted}{'' if default is ... else f', or {default!r}'}; got {value!r}.")


def _listed(value: Any) -> Sequence[Any]:
    """A sequence as it is, and anything else, an empty one too, as its only item."""
    return list(value) if np.ndim(value) and len(value) else [value]
