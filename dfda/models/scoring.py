"""The `score` of regressors."""

from typing import Any

import dask
import numpy as np
import xarray as xr

from dfda.curves.grids import require_same_units
from dfda.curves.interpolation import interpolate
from dfda.curves.layout import as_dataset
from dfda.curves.reading import pick, with_positions
from dfda.curves.samples import Samples


def r2_score(model: Any, X: Any, y: Any, sample_weight: Any) -> float:
    """One minus the integrated squared error over the integrated variance of y, averaged over the targets."""
    layout = model.targets_.layout
    forecast = model.predict(X)
    predicted = as_dataset(forecast, "y")
    dims = [dim for dim in predicted.dims if not any(dim in item.grid.dims for item in layout.variables)]
    samples = Samples(predicted, dims)
    truth = samples.match(with_positions(as_dataset(y, "y", samples.dims), as_dataset(X, "X"), model.domain), "y")
    weight = (
        1.0
        if sample_weight is None
        else samples.match(as_dataset(sample_weight, "weights", samples.dims), "weights").to_dataarray()[0].variable
    )
    measure: Any
    sums = []
    for variable in layout.variables:
        observed, estimate = pick(truth, variable, layout), pick(predicted, variable, layout)
        require_same_units(repr(observed.name), variable.attrs.get("units"), observed.attrs.get("units"))
        if variable.own_dim:
            at = {dim: truth[dim] for dim in variable.grid.dims}
            estimate, measure = pick(as_dataset(interpolate(forecast, layout, at), "y"), variable, layout), 1.0
        else:
            observed, measure = (
                variable.grid.arrange(observed, truth),
                xr.Variable(variable.grid.dims, variable.grid.weights),
            )
        if set(observed.dims) != set(estimate.dims):
            raise ValueError(f"y has the dimensions {observed.dims}, but the prediction has {estimate.dims}.")
        sums.append(
            _sums_of_squares(
                observed.variable, estimate.variable, weight, measure, [*dims, *filter(None, [variable.own_dim])]
            )
        )
    scores = []
    for error, variance, count in dask.compute(*sums):
        if not count:
            raise ValueError("There is nothing to score: no point has both a y and a prediction.")
        if not np.isfinite(error):
            raise ValueError("y has infinite values. Set them to NaN to treat them as gaps.")
        scores.append(1 - float(error) / float(variance) if variance else float(error == 0))
    return float(np.mean(scores))


def _sums_of_squares(y: xr.Variable, estimate: xr.Variable, weight: Any, measure: Any, dims: list) -> tuple:
    error = y.astype(float) - estimate
    counted = error.notnull() * weight
    y = y.astype(float).where(error.notnull(), 0)
    mean = (y * counted).sum(dims) / counted.sum(dims).clip(1e-300)
    return tuple(
        item.sum().data
        for item in (error.fillna(0) ** 2 * counted * measure, (y - mean) ** 2 * counted * measure, counted)
    )
