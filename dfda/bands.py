"""Prediction bands with a guaranteed coverage, around any regressor."""

import copy
from collections.abc import Hashable
from numbers import Real
from typing import Any, Self

import numpy as np
import xarray as xr
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from dfda.curves.calendars import holds_dates
from dfda.curves.layout import POINT, SAMPLE, UNNAMED, as_dataset, kind_of
from dfda.curves.mapping import beside, on_host, other_dims
from dfda.curves.splits import holdout, resolve
from dfda.engine.resources import Resources, active_client
from dfda.metrics import matched
from dfda.models import calibration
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
        For each target, along its domain, and along ``group`` under `by`. For a target with its own positions
        it is a multiple of the residuals' spread at each position.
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
        calibration.require_enough(int(np.broadcast_to(test, pairs.samples.shape).sum()), self.coverage)
        return self._calibrate(clone(self.model).fit(*select(pairs, train).arguments()), select(pairs, test))

    def calibrate(self, X: Any, y: Any, by: str | None = None) -> Self:
        """Set the bands from curves that the fitted model was not trained on. `by` replaces the parameter."""
        self._check_parameters()
        try:
            if isinstance(self.model, BaseEstimator):
                check_is_fitted(self.model)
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
        if kind_of(prediction) == "DataArray":
            prediction = prediction.rename(next(iter(self.half_width_)))
        centre = as_dataset(prediction, "y")
        widths = self.half_width_
        if "at" in options and set(widths.dims) - {GROUP}:
            raise ValueError("The bands are calibrated on y's grid, so they cannot be given at other positions.")
        sides: dict[str, dict] = {"lower": {}, "upper": {}}
        for name, item in centre.items():
            width = widths[name].variable
            if self.by_ is not None:
                width = _by_group(width, self._group_numbers(centre, X), item.variable)
            if name in self.profiles_:
                position, profile = self.profiles_[name]
                width = width * calibration.spread_at(profile, item[position])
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
        by, prediction, samples = by or self.by, pairs.predict(model), list(pairs.samples.dims)
        labels = xr.Variable((), 0) if by is None else _labels(by, prediction, pairs.X, samples).compute()
        residuals, profiles = _residuals(pairs, prediction)
        own = [dim for dim, names in pairs.domain.items() if set(names) & set(pairs.own_positions)]
        solve = calibration.pointwise if self.kind == "pointwise" else calibration.simultaneous
        if by is None:
            table, count = solve(residuals, samples, own, self.coverage, "")
        else:
            groups = np.unique(labels.values[labels.notnull().values])
            parts = ((_members(residuals, labels == group), f" with {by} = {group}") for group in groups)
            widths, counts = zip(
                *(solve(part, samples, own, self.coverage, where) for part, where in parts), strict=True
            )
            table, count = xr.concat(widths, GROUP).assign_coords({GROUP: groups}), sum(counts)
        along = {dim: prediction[dim].variable for dim in table.dims if dim in prediction.coords and dim != GROUP}
        self.half_width_ = table.assign_coords(along).assign_attrs(coverage=float(self.coverage), kind=self.kind)
        self.model_, self.by_, self.profiles_, self.n_calibration_ = model, by, profiles, count
        return self

    def _group_numbers(self, prediction: xr.Dataset, X: Any) -> xr.Variable:
        labels = _labels(self.by_, prediction, X, other_dims(prediction, list(self.half_width_.dims)))
        options = {"known": self.half_width_.indexes[GROUP], "by": self.by_}
        return xr.apply_ufunc(_find_groups, labels, kwargs=options, dask="parallelized", output_dtypes=[int])

    def _saved_parameters(self) -> dict[str, Any]:
        return super()._saved_parameters() | {"model": clone(self.model)}  # the fitted one is `model_`


def _residuals(pairs: Pairs, prediction: xr.Dataset) -> tuple[xr.Dataset, dict[Hashable, tuple[Hashable, np.ndarray]]]:
    """Absolute residuals. Those at a curve's own positions are divided by their spread there, which is returned too."""
    errors = {name: item.variable - matched(pairs.y[name], item, "y") for name, item in prediction.items()}
    residuals = xr.Dataset({name: on_host(abs(error)) for name, error in errors.items()})
    if residuals.nbytes < Resources.find(active_client() if residuals.chunks else None, "cpu", None).budget / 8:
        residuals = residuals.compute()  # or else each pass predicts again
    profiles = {}
    for name, item in list(residuals.items()):
        along = [(key, at) for key, at in pairs.own_positions.items() if set(at.dims) <= set(item.dims)]
        if len(along) == 1 and item.notnull().any():
            profiles[name] = along[0][0], calibration.spread_along(item.variable, along[0][1])
            residuals[name] = item.variable / calibration.spread_at(profiles[name][1], along[0][1])
    return residuals, profiles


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
