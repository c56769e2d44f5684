"""The functional MLP for class labels."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import ClassifierMixin
from sklearn.utils import column_or_1d

from dfda.curves.axes import make_axis
from dfda.curves.grids import Grid
from dfda.curves.layout import SAMPLE, Layout, Variable, as_dataset, kind_of
from dfda.curves.results import restore
from dfda.curves.samples import Samples
from dfda.curves.survey import Survey
from dfda.engine.events import Monitor
from dfda.engine.threads import blas_threads
from dfda.models.mlp.base import FunctionalMLP, NetworkJob, read_weights, require_positive
from dfda.models.mlp.targets import ClassTargets
from dfda.models.plans import Plan
from dfda.numerics.arrays import Array, to_host

CLASS = "class"


class FunctionalMLPClassifier(ClassifierMixin, FunctionalMLP):
    """A functional MLP with a softmax output, trained on the deviance.

    y has one label a sample, of any type. A sample whose label is NaN or None is left out.
    The parameters are those of `FunctionalMLPRegressor`, less the choice of loss, and:

    Parameters
    ----------
    class_weight
        A dict of weights by label, or "balanced" to give every class the same total weight.

    Attributes
    ----------
    classes_ : numpy.ndarray
        The labels, sorted.
    """

    class_weight: Any
    classes_: np.ndarray
    labels_: Layout

    def __init__(
        self,
        hidden: int | Sequence[int] = (64, 64),
        *,
        domain: Any = None,
        weight_function: Any = None,
        activation: str = "tanh",
        alpha: float | Sequence[float] | str = "auto",
        roughness: float = 0.0,
        class_weight: Mapping[Any, float] | str | None = None,
        solver: str = "auto",
        max_epochs: int | None = None,
        batch_size: int | str = "auto",
        learning_rate: float | str = "auto",
        n_shards: int | None = None,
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
        self._keep(locals())

    def predict_proba(self, X: Any) -> Any:
        """Each class's probability, along X's sample dimensions and `class`. Lazy if X is."""
        source, count = self._read(X), len(self.classes_)
        grid = Grid((make_axis(CLASS, count, []),), np.ones(count), {CLASS: xr.Variable(CLASS, self.classes_)})
        layout = replace(self.labels_, variables=(Variable("probability", grid, {}),))
        chunks = source.chunks(count, self._predicts_from_tiles(source))
        with blas_threads(1):
            return restore(self._predict(source, chunks), source, chunks, layout, self.inputs_.layout)

    def predict(self, X: Any) -> Any:
        """The likeliest labels, in main memory. Lazy if X is.

        Where an input was not observed the label is NaN, so numbers then come as floats and text as objects.
        A lazy result always does, since its type is set before any value is read.
        """
        probabilities = self.predict_proba(X)
        plain = kind_of(probabilities) == "array"
        data = probabilities if plain else probabilities.data
        if hasattr(data, "map_blocks"):
            classes = _with_missing(self.classes_)
            meta = np.empty((0,) * (data.ndim - 1), classes.dtype)
            labels = data.map_blocks(name_classes, classes, drop_axis=-1, meta=meta, token="dfda_name_classes")
        else:
            labels = name_classes(data, self.classes_)
        if plain:
            return labels
        result = probabilities.isel({CLASS: 0}, drop=True).copy(data=labels)
        result.name, result.attrs = self.labels_.names[0], dict(self.labels_.variables[0].attrs)
        return result

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy, over the samples that have both a label and a prediction."""
        predicted = self.predict(X)
        if kind_of(predicted) == "array":
            predicted = xr.DataArray(predicted, dims=SAMPLE)
        samples = Samples(as_dataset(predicted, "y"), predicted.dims)
        truth = _labels(y)
        truth = truth if isinstance(truth, xr.DataArray) else xr.DataArray(truth, dims=predicted.dims)
        (matched,) = samples.match(as_dataset(truth, "y"), "y").data_vars.values()
        wanted, found = samples.spread(matched.variable), predicted.values
        weights = read_weights(1 if sample_weight is None else sample_weight, samples)
        weights = weights * (pd.notna(wanted) & pd.notna(found))
        if not weights.any():
            raise ValueError("There is nothing to score: no sample has both a label and a prediction.")
        return float(np.average(np.where(pd.notna(wanted), wanted, found) == found, weights=weights))

    def _job(self, X: Any, y: Any) -> NetworkJob:
        if y is None:
            return super()._job(X, y)
        labels = _labels(y)
        codes, classes = _number(np.asarray(labels))
        job = super()._job(X, labels.copy(data=codes) if isinstance(labels, xr.DataArray) else codes)
        (column,) = job.source.targets
        if column.variable.grid.axes:
            raise ValueError(f"y must have one label a sample, but it runs along {column.variable.dims}.")
        job.classes, job.weights = classes, self._class_weights(classes, column.data)
        return job

    def _fit(self, job: Any, plan: Plan, monitor: Monitor) -> dict[str, Any]:
        return super()._fit(job, plan, monitor) | {"classes_": job.classes, "labels_": job.targets}

    def _targets(self, job: NetworkJob, survey: Survey) -> ClassTargets:
        assert job.classes is not None
        return ClassTargets(len(job.classes))

    def _class_weights(self, classes: np.ndarray, codes: np.ndarray) -> np.ndarray | None:
        if self.class_weight is None:
            return None
        if isinstance(self.class_weight, Mapping):
            for name, weight in self.class_weight.items():
                require_positive(f"class_weight[{name!r}]", weight, or_zero=True)
                if name not in list(classes):
                    raise ValueError(f"class_weight names {name!r}, which is not among the classes {classes}.")
            weights = np.array([self.class_weight.get(name, 1.0) for name in classes], float)
        elif isinstance(self.class_weight, str) and self.class_weight == "balanced":
            weights = 1 / np.bincount(codes[~np.isnan(codes)].astype(int))
        else:
            raise ValueError(f'class_weight must be a dict by label, "balanced" or None; got {self.class_weight!r}.')
        return np.where(np.isnan(codes), 0, weights[np.nan_to_num(codes).astype(int)])


def name_classes(probabilities: Array, classes: np.ndarray) -> np.ndarray:
    probabilities = to_host(probabilities)
    best, missing = probabilities.argmax(axis=-1), np.isnan(probabilities[..., 0])
    table = _with_missing(classes) if missing.any() else classes
    return np.asarray(table[np.where(missing, -1, best)], table.dtype)


def _with_missing(classes: np.ndarray) -> np.ndarray:
    """The classes and then a missing value, in a type that can hold one."""
    values = classes.astype(float) if classes.dtype.kind == "b" else classes
    return xr.Variable(CLASS, values).pad({CLASS: (0, 1)}).values


def _labels(y: Any) -> xr.DataArray | np.ndarray:
    """y in main memory: it is one value a sample, and the classes must be known before any work."""
    if isinstance(y, xr.Dataset):
        if len(y.data_vars) != 1:
            raise ValueError(f"y must be one variable of labels; got {list(y.data_vars)}.")
        (y,) = y.data_vars.values()
    y = y.compute() if hasattr(y, "compute") else y
    if isinstance(y, xr.DataArray):
        return y.copy(data=np.asarray(to_host(y.data)))
    return column_or_1d(np.asarray(to_host(y)), warn=True)


def _number(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each label's place among the sorted classes, NaN where it is missing; and the classes."""
    codes, classes = pd.factorize(labels.ravel(), sort=True)
    classes = np.asarray(classes, labels.dtype)
    if classes.dtype.kind == "f" and np.isinf(classes).any():
        raise ValueError("y has infinite values. Set them to NaN to leave those samples out.")
    if classes.dtype.kind == "f" and (classes % 1).any() and len(classes) > max(labels.size // 2, 2):
        raise ValueError("Unknown label type: y looks continuous. Use FunctionalMLPRegressor, or bin it into classes.")
    if len(classes) < 2:
        raise ValueError(f"y must have at least two classes; got {len(classes)} class(es): {classes}.")
    return np.where(codes < 0, np.nan, codes).reshape(labels.shape), classes
