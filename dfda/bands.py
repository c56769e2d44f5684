"""Prediction bands with a guaranteed coverage, around any regressor."""

import copy
from collections.abc import Hashable
from math import ceil
from numbers import Real
from typing import Any, Self

import dask
import numpy as np
import xarray as xr
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from dfda.curves.calendars import holds_dates
from dfda.curves.layout import POINT, SAMPLE, UNNAMED, kind_of
from dfda.curves.mapping import beside, on_host, other_dims
from dfda.curves.splits import holdout, resolve
from dfda.engine.resources import Resources, active_client
from dfda.metrics import matched
from dfda.models.base import require_choice, seed_of
from dfda.models.saving import Saved
from dfda.models.wrapping import Pairs, by_target, settings_of
from dfda.validation import select

GROUP = "group"
CALIBRATION_SHARE = 0.25


class ConformalBands(MetaEstimatorMixin, Saved, BaseEstimator):
    """Split conformal bands, whose width follows the residuals' spread along the curve.

    If new curves are exchangeable with those of `calibrate`, a band holds one with probability `coverage` or more.

    Parameters
    ----------
    model
        A regressor, a Pipeline or a `TransformedTarget`: fitted, for `calibrate`, or not, for `fit`.
    coverage
        Between 0 and 1. It takes at least coverage / (1 − coverage) calibration curves.
    kind
        "simultaneous" covers whole curves, of all targets at once; "pointwise" covers each point on its own.
    by
        A coordinate of the samples, such as "region", or a part of a date, such as "day.season".
        Each of its labels is calibrated on its own.
    cv, random_state
        How `fit` holds out a quarter of the samples. "auto" takes the model's own `cv`.
    domain
        Needed only if the model has none.

    Attributes
    ----------
    half_width_ : Dataset
        For each target, along its domain, and along ``group`` under `by`.
    n_calibration_ : int
    """

    model_: Any
    half_width_: xr.Dataset

    def __init__(
        self,
        model: Any,
        coverage: float = 0.9,
        kind: str = "simultaneous",
        *,
        by: str | None = None,
        cv: Any = "auto",
        domain: Any = None,
        random_state: Any = 0,
    ) -> None:
        self.model, self.coverage, self.kind, self.by = model, coverage, kind, by
        self.cv, self.domain, self.random_state = cv, domain, random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Fit a copy of the model on most samples, and calibrate it on the rest."""
        self._check_parameters()
        pairs = Pairs.of(self.model, X, y, self.domain)
        auto = isinstance(self.cv, str) and self.cv == "auto"
        cv = resolve(next(iter(settings_of(self.model, "cv")), "auto") if auto else self.cv, pairs.samples)
        train, test = holdout(cv, pairs.samples, seed_of(self.random_state), CALIBRATION_SHARE)
        self._require_enough(np.count_nonzero(np.broadcast_to(test, pairs.samples.shape)), "")
        return self._calibrate(clone(self.model).fit(*select(pairs, train).arguments()), select(pairs, test))

    def calibrate(self, X: Any, y: Any, by: str | None = None) -> Self:
        """Set the bands from curves that the fitted model was not trained on. `by` replaces the parameter."""
        self._check_parameters()
        try:
            check_is_fitted(self.model) if hasattr(self.model, "__sklearn_tags__") else None
            # A copy, so that refitting the original cannot leave these bands around another model.
            model = copy.copy(self.model) if isinstance(self.model, Saved) else copy.deepcopy(self.model)
        except NotFittedError as error:
            if not hasattr(self, "model_"):
                raise NotFittedError("calibrate needs a fitted model. Fit it first, or call fit to do both.") from error
            model = self.model_
        return self._calibrate(model, Pairs.of(model, X, y, self.domain), by)

    def predict(self, X: Any, **options: Any) -> Any:
        """The model's own prediction."""
        check_is_fitted(self, msg="These bands are not calibrated yet. Call calibrate or fit first.")
        return self.model_.predict(X, **options)

    def predict_interval(self, X: Any, **options: Any) -> xr.Dataset:
        """A Dataset of ``prediction``, ``lower`` and ``upper``, lazy if X is. `options` go to the model's `predict`.

        With several targets these are ``<target>_prediction``, and so on.
        """
        prediction = self.predict(X, **options)
        if kind_of(prediction) == "array":
            prediction = xr.DataArray(prediction, dims=(SAMPLE, POINT)[: prediction.ndim], name=UNNAMED)
        centre = (
            prediction if kind_of(prediction) == "Dataset" else prediction.to_dataset(name=next(iter(self.half_width_)))
        )
        widths = self.half_width_
        if "at" in options and set(widths.dims) - {GROUP}:
            raise ValueError("The bands are calibrated on y's grid, so they cannot be given at other positions.")
        sides: dict[str, dict] = {"lower": {}, "upper": {}}
        for name, item in centre.items():
            width = widths[name].variable
            if self.by_ is not None:
                width = _by_group(width, self._group_numbers(centre, X), item.variable)
            width = beside(width, item.variable)
            for side, values in zip(sides.values(), (item.variable - width, item.variable + width), strict=True):
                side[name] = item.copy(data=values.transpose(*item.dims).data)
        result = by_target({"prediction": centre, **{side: xr.Dataset(items) for side, items in sides.items()}})
        return result.assign_attrs(self.half_width_.attrs)

    def _check_parameters(self) -> None:
        require_choice("kind", self.kind, ("simultaneous", "pointwise"))
        if not isinstance(self.coverage, Real) or not 0 < self.coverage < 1:
            raise ValueError(f"coverage must lie between 0 and 1; got {self.coverage!r}.")

    def _calibrate(self, model: Any, pairs: Pairs, by: str | None = None) -> Self:
        by, prediction = by or self.by, pairs.predict(model)
        errors = {}
        for name in pairs.names:
            truth = prediction[name].copy(
                data=matched(pairs.y[name], prediction[name], "y").transpose(*prediction[name].dims).data
            )  # type: ignore[union-attr]
            errors[name] = on_host(abs(truth.variable - prediction[name].variable))
        residuals = xr.Dataset(errors)
        if residuals.nbytes < Resources.find(active_client() if residuals.chunks else None, "cpu", None).budget / 8:
            residuals = residuals.compute()  # or else each pass predicts again
        own = [dim for dim in pairs.domain if pairs.own_positions]
        labels = xr.Variable((), 0) if by is None else _labels(by, prediction, pairs.X, list(pairs.samples.dims))
        labels = labels.compute()
        groups = np.unique(labels.values[labels.notnull().values])
        widths, counts = [], []
        for group in groups:
            part = residuals if by is None else _members(residuals, labels == group)
            where = "" if by is None else f" with {by} = {group}"
            width, count = self._half_width(part, list(pairs.samples.dims), own, where)
            widths.append(width)
            counts.append(count)
        table = widths[0] if by is None else xr.concat(widths, GROUP).assign_coords({GROUP: groups})
        along = {
            name: item.variable
            for name, item in prediction.coords.items()
            if item.dims and set(item.dims) <= set(table.dims)
        }
        self.half_width_ = table.assign_coords(along).assign_attrs(coverage=float(self.coverage), kind=self.kind)
        self.model_, self.by_, self.n_calibration_ = model, by, int(sum(counts))
        return self

    def _half_width(self, residuals: xr.Dataset, samples: list, own: list, where: str) -> tuple[xr.Dataset, int]:
        """Curves with their own positions share no point, so they get one spread for the whole domain."""
        pooled = samples + own
        squares, count = dask.compute((residuals**2).sum(pooled), residuals.count(pooled))
        if any(np.isinf(item).any() for item in squares.values()):
            raise ValueError("y or the prediction has infinite values. Set them to NaN to treat them as gaps.")
        if self.kind == "pointwise":
            observed = residuals.notnull().any(own) if own else residuals.notnull()
            self._require_enough(n_curves := max(int(item.sum(samples).max()) for item in observed.values()), where)
            return residuals.map(_quantiles, args=(pooled, self.coverage)), n_curves
        # Each curve is scored against the others' spread, as a new one will be. That keeps the guarantee exact.
        floor = 1e-12 * squares.max() + 1e-300
        spread = np.sqrt((squares + floor) / count.where(count > 1))
        scaled = residuals / np.sqrt(((squares - residuals**2).clip(0) + floor) / count.where(count > 1))
        worst = [item.fillna(-1).max(other_dims(item, samples)) for item in scaled.values()]
        scores = np.max([item.transpose(*samples).values.ravel() for item in dask.compute(*worst)], axis=0)
        self._require_enough(len(scores := scores[scores >= 0]), where)
        return spread.fillna(spread.max()) * _quantile(scores, self.coverage), len(scores)

    def _require_enough(self, count: int, where: str) -> None:
        needed = max(ceil(self.coverage / (1 - self.coverage) - 1e-9), 2)
        if count < needed:
            raise ValueError(
                f"Too few calibration curves{where}: a coverage of {self.coverage} needs at least {needed}, "
                f"and there are {count}. Use more curves, or a lower coverage."
            )

    def _group_numbers(self, prediction: xr.Dataset, X: Any) -> xr.Variable:
        labels = _labels(self.by_, prediction, X, other_dims(prediction, list(self.half_width_.dims)))
        options = {"known": self.half_width_.indexes[GROUP], "by": self.by_}
        return xr.apply_ufunc(_find_groups, labels, kwargs=options, dask="parallelized", output_dtypes=[int])

    def _saved_parameters(self) -> dict[str, Any]:
        return super()._saved_parameters() | {"model": clone(self.model)}  # the fitted one is `model_`


def _labels(by: Any, prediction: xr.Dataset, X: Any, samples: list[Hashable]) -> xr.Variable:
    dates = [name for name, item in prediction.coords.items() if holds_dates(item) and set(item.dims) <= set(samples)]
    dates.sort(key=lambda name: not str(name).startswith("valid_"))
    for data, name in ((prediction, by), (X, by), *((prediction, f"{date}.{by}") for date in dates)):
        try:
            labels = data[name].variable.to_base_variable()
        except (KeyError, IndexError, AttributeError, TypeError):
            continue
        if set(labels.dims) <= set(samples):
            return labels
    raise ValueError(f"by={by!r} is not a coordinate of the samples, which have {list(prediction.coords)}.")


def _find_groups(labels: np.ndarray, known: Any, by: str) -> np.ndarray:
    numbers = known.get_indexer(np.ravel(labels))
    if (numbers < 0).any():
        raise ValueError(f"No calibration curve had {by} = {np.ravel(labels)[numbers.argmin()]}.")
    return numbers.reshape(np.shape(labels))


def _members(residuals: xr.Dataset, inside: xr.Variable) -> xr.Dataset:
    if inside.ndim == 1:
        return residuals.isel({inside.dims[0]: inside.values})
    return residuals.where(xr.DataArray(inside))


def _by_group(table: xr.Variable, numbers: xr.Variable, prediction: xr.Variable) -> xr.Variable:
    """Each sample's row of the table, in the prediction's chunks if it has any."""
    if prediction.chunks is not None:
        numbers = numbers.chunk({dim: prediction.chunksizes[dim] for dim in numbers.dims})
    rows = table.transpose(GROUP, ...)
    sizes = {dim: size for dim, size in rows.sizes.items() if dim != GROUP}
    return xr.apply_ufunc(
        rows.values.take,
        numbers,
        kwargs={"axis": 0},
        output_core_dims=[list(sizes)],
        dask="parallelized",
        dask_gufunc_kwargs={"output_sizes": sizes},
        output_dtypes=[float],
    )


def _quantiles(residuals: xr.DataArray, dims: list, coverage: float) -> xr.DataArray:
    if residuals.chunks is not None:
        residuals = residuals.chunk({dim: -1 if dim in dims else "auto" for dim in residuals.dims})
    return xr.apply_ufunc(
        lambda block: _quantile(block.reshape(*block.shape[: -len(dims)], -1), coverage),
        residuals,
        input_core_dims=[dims],
        dask="parallelized",
        output_dtypes=[float],
    ).compute()


def _quantile(scores: np.ndarray, coverage: float) -> np.ndarray:
    """The ⌈(n + 1) × coverage⌉-th smallest of the n observed scores on the last axis: infinite if n is too small."""
    count = np.count_nonzero(~np.isnan(scores), axis=-1, keepdims=True)
    rank = np.ceil((count + 1) * coverage - 1e-9).astype(int)
    found = np.take_along_axis(np.sort(scores, axis=-1), np.minimum(rank, scores.shape[-1]) - 1, axis=-1)
    return np.where(rank <= count, found, np.inf)[..., 0]
