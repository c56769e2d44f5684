"""Work with any model on labelled curves: a dfda estimator, a Pipeline that ends in one, or a transformed target."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr
from sklearn.base import BaseEstimator, MetaEstimatorMixin, RegressorMixin, clone
from sklearn.utils.validation import check_is_fitted

from dfda.curves.grids import Domain
from dfda.curves.layout import POINT, SAMPLE, as_dataset, data_names, domain_in, kind_of
from dfda.curves.reading import with_positions
from dfda.curves.samples import Samples
from dfda.metrics import r2
from dfda.models.saving import Saved


class TransformedTarget(MetaEstimatorMixin, RegressorMixin, Saved, BaseEstimator):
    """Fit `model` to a transformed y, and undo that on its predictions. Unlike scikit-learn's, it keeps labels.

    Parameters
    ----------
    model
        A regressor, or a Pipeline.
    transformer
        Fitted on y along with the model, such as `Anomalies` or `FunctionalPCA`. It needs `inverse_transform`.
    """

    def __init__(self, model: Any, transformer: Any) -> None:
        self.model, self.transformer = model, transformer

    def fit(self, X: Any, y: Any) -> Self:
        """Fit copies of the transformer and the model, as `transformer_` and `model_`."""
        transformer = clone(self.transformer).fit(y)
        self.model_, self.transformer_ = clone(self.model).fit(X, transformer.transform(y)), transformer
        return self

    def predict(self, X: Any, **options: Any) -> Any:
        """The model's prediction, in y's own terms."""
        check_is_fitted(self)
        return self.transformer_.inverse_transform(self.model_.predict(X, **options))

    def score(self, X: Any, y: Any) -> float:  # type: ignore[override]
        """R² in y's own terms."""
        return Pairs.of(self, X, y).r2(self)

    def _saved_parameters(self) -> dict[str, Any]:
        return {"model": clone(self.model), "transformer": clone(self.transformer)}


@dataclass
class Pairs:
    """X and y as Datasets with their samples in one order. `domain` is y's, and `names` are its targets."""

    X: xr.Dataset
    y: xr.Dataset
    kinds: tuple[Any, Any]  # the originals, which say what form the model expects
    samples: Samples
    domain: Domain
    names: list[Hashable]
    measure: Any

    @classmethod
    def of(cls, model: Any, X: Any, y: Any, domain: Any = None) -> "Pairs":
        if y is None:
            raise ValueError("y is needed, but it is None.")
        inputs = as_dataset(X, "X")
        domains = [POINT] if kind_of(X) == "array" else [domain] if domain else settings_of(model, "domain")
        if not domains:
            raise ValueError("Pass domain=, the dimensions that the curves run along: the model has none.")
        merged: dict[Hashable, Any] = {}
        for item in domains:
            merged |= (
                item if isinstance(item, Mapping) else dict.fromkeys(item if isinstance(item, list | tuple) else [item])
            )
        in_x = domain_in(inputs, merged)
        used = data_names(X, inputs, in_x)
        dims = list(dict.fromkeys(dim for name in used for dim in inputs[name].dims if dim not in in_x))
        in_y: Domain
        if kind_of(y) == "array":
            targets, in_y = _plain_targets(y, dims), {POINT: ()}
        else:
            targets = with_positions(as_dataset(y, "y"), inputs, merged)
            in_y = domain_in(targets, merged)
        samples = Samples(inputs, [dim for dim in dims if dim in targets.dims])
        if not samples.dims:
            raise ValueError(
                f"X and y share no sample dimension: they have {tuple(inputs.dims)} and {tuple(targets.dims)}."
            )
        in_y = {dim: names for dim, names in in_y.items() if dim in targets.dims}
        measure = next(iter(settings_of(model, "measure")), None)
        names = data_names(y, targets, in_y, measure)
        return cls(inputs, samples.match(targets, "y"), (X, y), samples, in_y, names, measure)

    def arguments(self) -> tuple[Any, Any]:
        """X and y in the forms that they came in."""
        return _as_given(self.X, self.kinds[0]), _as_given(self.y, self.kinds[1])

    @property
    def own_positions(self) -> dict[Hashable, xr.DataArray]:
        return {name: self.y[name] for names in self.domain.values() for name in names if self.y[name].ndim > 1}

    def predict(self, model: Any) -> xr.Dataset:
        """The model's predictions with y's labels, and at y's own positions if it has them."""
        at = self.own_positions
        prediction = model.predict(self.arguments()[0], **({"at": at} if at else {}))
        if kind_of(prediction) == "array":
            truth = self.y[self.names[0]]
            return xr.Dataset({self.names[0]: (truth.dims, prediction.reshape(truth.shape))})
        return as_dataset(prediction if kind_of(prediction) == "Dataset" else prediction.rename(self.names[0]), "y")

    def compare(self, metric: Any, prediction: xr.Dataset) -> xr.Dataset:
        """One of `dfda.metrics` for each target, under the model's measure."""
        domain = {dim: names or None for dim, names in self.domain.items()}
        measure = self.measure
        if isinstance(measure, str):
            measure = self.y.get(measure, self.X.get(measure))
        if isinstance(measure, xr.DataArray):  # it may be meant for X's grid only
            on_y = all(dim in domain and self.y.sizes[dim] == size for dim, size in measure.sizes.items())
        else:
            on_y = np.shape(measure) == tuple(self.y.sizes[dim] for dim in domain)
        y = self.y.drop_vars([self.measure] if isinstance(self.measure, str) else [], errors="ignore")
        return metric(y, prediction, domain=domain, measure=measure if on_y else None)

    def r2(self, model: Any) -> float:
        return float(self.compare(r2, self.predict(model)).to_dataarray().mean())


def settings_of(model: Any, name: str) -> list[Any]:
    """The values of the parameter `name` in a model and in those inside it, the last step's first."""
    parameters = model.get_params(deep=True) if hasattr(model, "get_params") else {}
    return [value for key, value in reversed(parameters.items()) if key.split("__")[-1] == name and value is not None]


def by_target(parts: dict[str, xr.Dataset]) -> xr.Dataset:
    """Datasets of targets as one. Its variables are `<part>`, or `<target>_<part>` if there are several targets."""
    variables = {
        part if len(dataset) == 1 else f"{name}_{part}": item
        for part, dataset in parts.items()
        for name, item in dataset.items()
    }
    return xr.Dataset(variables)


def _plain_targets(y: Any, dims: list[Hashable]) -> xr.Dataset:
    """Class labels may be text, which `as_dataset` refuses."""
    if len(dims) == 1 and getattr(y, "ndim", 1) == 1 and not hasattr(y, "chunks"):
        return as_dataset(xr.DataArray(getattr(y, "values", y), dims=dims), "y")
    return as_dataset(y, "y", tuple(dims) or (SAMPLE,))


def _as_given(dataset: xr.Dataset, original: Any) -> Any:
    if kind_of(original) == "Dataset":
        return dataset
    (array,) = dataset.data_vars.values()
    return array.data if kind_of(original) == "array" else array.rename(original.name)
