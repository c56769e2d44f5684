"""Out-of-fold predictions and scores."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from sklearn.base import clone, is_classifier

from dfda import metrics
from dfda.curves.gathering import as_slice
from dfda.curves.mapping import beside, on_host, only_where
from dfda.curves.splits import folds, resolve
from dfda.models.base import seed_of
from dfda.models.wrapping import Pairs, by_target, settings_of


def cross_validate(model: Any, X: Any, y: Any, cv: Any = "auto", *, domain: Any = None, random_state: Any = 0) -> Any:
    """Fit a fresh copy of `model` in each fold, and predict the samples that it did not see.

    Parameters
    ----------
    model
        An estimator, a Pipeline or a `TransformedTarget`. Every step is fitted on the fold's training samples only.
    X, y
        As for `fit`.
    cv
        A coordinate's name, `Blocked`, or a scikit-learn splitter. "auto" takes the model's own `cv`,
        which by default is blocked if a sample dimension is time.
    domain
        Needed only if the model has none.

    Returns
    -------
    Dataset
        ``prediction``, like y and lazy if X is; ``held_out_in``, the fold that gave it, or -1 where it is NaN
        because none did; and along ``fold`` either ``rmse``, ``mae`` and ``r2``, or ``accuracy``.
        With several targets these are ``<target>_prediction``, and so on.
    """
    pairs = Pairs.of(model, X, y, domain)
    cv = next(iter(settings_of(model, "cv")), cv) if isinstance(cv, str) and cv == "auto" else cv
    cv = resolve(cv, pairs.samples)
    classifies, dims = is_classifier(model), pairs.samples.dims
    predictions, scores = [], []
    held_out_in = np.full(pairs.samples.shape, -1)
    for number, (train, test) in enumerate(folds(cv, pairs.samples, seed_of(random_state))):
        fitted = clone(model).fit(*select(pairs, train, hide_y=not classifies).arguments())
        tested = select(pairs, test, hide_x=False)
        predictions.append((box_of(test, dims), tested.predict(fitted)))
        scores.append(_scores(tested, predictions[-1][1], classifies))
        held_out_in[np.broadcast_to(test, held_out_in.shape)] = number
    if not scores:
        raise ValueError(f"cv={cv!r} gives no folds.")
    by_fold = {name: xr.concat([item[name] for item in scores], "fold") for name in scores[0]}
    owner = xr.Variable(dims, held_out_in)
    result = by_target({"prediction": _assemble(predictions, owner, pairs), **by_fold})
    return result.assign(held_out_in=owner).assign_coords(fold=np.arange(len(scores))).assign_attrs(cv=str(cv))


def select(pairs: Pairs, mask: np.ndarray, hide_x: bool = True, hide_y: bool = True) -> Pairs:
    """The samples under `mask`. Where these do not fill a box of the sample dimensions, the rest of it is NaN."""
    dims = pairs.samples.dims
    box = box_of(mask, dims)
    X, y = pairs.X.isel(box), pairs.y.isel(box)
    sizes = dict(zip(dims, np.shape(mask), strict=True))
    inside = xr.Variable(dims, mask).squeeze([dim for dim in dims if sizes[dim] == 1]).isel(box, missing_dims="ignore")
    if not inside.all():
        X = _hidden(X, inside, list(X.data_vars)) if hide_x else X
        y = _hidden(y, inside, pairs.names) if hide_y else y
    return replace(pairs, X=X, y=y)


def box_of(mask: np.ndarray, dims: tuple[Hashable, ...]) -> dict[Hashable, Any]:
    """Along each dimension, the places at which `mask` has any sample, unless that is everywhere."""
    if not mask.any():
        raise ValueError("cv gives a fold with no samples to train on or to test.")
    used = {dim: mask.any(axis=tuple(set(range(mask.ndim)) - {axis})) for axis, dim in enumerate(dims)}
    return {dim: as_slice(np.flatnonzero(places)) for dim, places in used.items() if not places.all()}


def _hidden(data: xr.Dataset, inside: xr.Variable, names: list[Hashable]) -> xr.Dataset:
    varying = [data[name] for name in names if set(inside.dims) <= set(data[name].dims)]
    return data.assign({item.name: only_where(item.variable, beside(inside, item.variable)) for item in varying})


def _scores(tested: Pairs, prediction: xr.Dataset, classifies: bool) -> dict[str, xr.Dataset]:
    if classifies:
        truth = tested.y[tested.names]
        right = (prediction == truth).where(truth.notnull() & prediction.notnull())
        scores = {"accuracy": right.mean()}
    else:
        scores = {item.__name__: tested.compare(item, prediction) for item in (metrics.rmse, metrics.mae, metrics.r2)}
    return {
        name: xr.Dataset({key: on_host(item.variable) for key, item in score.items()}) for name, score in scores.items()
    }


def _assemble(predictions: list[tuple[dict, xr.Dataset]], owner: xr.Variable, pairs: Pairs) -> xr.Dataset:
    """Each sample's prediction from the fold that owns it, with y's labels."""
    cut = {dim for box, _ in predictions for dim in box}
    result = {}
    for name in pairs.names:
        truth = pairs.y[name]
        parts = [(box, prediction[name].variable.transpose(*truth.dims)) for box, prediction in predictions]
        if len(cut) == 1 and (owner == owner.max([dim for dim in owner.dims if dim not in cut])).all():
            values = _joined(parts, owner, *cut)
        else:
            values = parts[0][1].isel(_back(parts[0][0], owner))
            for number, (box, part) in enumerate(parts[1:], 1):
                values = only_where(part.isel(_back(box, owner)), beside(owner == number, part), values)
        values = values if (owner >= 0).all() else only_where(values, beside(owner >= 0, values))
        result[name] = xr.DataArray(values.transpose(*truth.dims).data, truth.coords, truth.dims, attrs=truth.attrs)
    return xr.Dataset(result)


def _joined(parts: list[tuple[dict, xr.Variable]], owner: xr.Variable, dim: Hashable) -> xr.Variable:
    """Folds along one dimension are put end to end and sorted, which copies each prediction once."""
    owners = owner.max([other for other in owner.dims if other != dim]).values
    index, start = np.zeros(len(owners), int), 0
    for number, (box, part) in enumerate(parts):
        index = np.where(owners == number, start + _back(box, owner).get(dim, np.arange(len(owners))), index)
        start += part.sizes[dim]
    return xr.Variable.concat([part for _, part in parts], dim).isel({dim: as_slice(index)})


def _back(box: dict[Hashable, Any], whole: xr.Variable) -> dict[Hashable, np.ndarray]:
    """For each place of the whole, its place in the box; any, if it has none."""
    places = {dim: np.arange(whole.sizes[dim]) for dim in box}
    return {dim: np.searchsorted(places[dim][box[dim]], places[dim], side="right").clip(1) - 1 for dim in box}
