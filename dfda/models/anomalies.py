"""Remove a seasonal climatology that was fitted on training data, and add it back."""

from __future__ import annotations

from collections.abc import Hashable
from numbers import Integral
from typing import Any

import numpy as np
import xarray as xr
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from dfda.curves.climatology import CLOCK, SEASON, Bins, fit_means
from dfda.curves.cutting import UNNAMED, Data, bounds_of, on_dataset
from dfda.curves.gathering import as_slice, links, merge_dims
from dfda.curves.moments import Moments
from dfda.curves.samples import cells
from dfda.engine.calls import as_dask_array
from dfda.engine.resources import active_client
from dfda.models.saving import Saved

LARGEST_IN_MEMORY = 256 * 2**20  # bytes; a larger climatology of Dask data stays in chunks, on the workers


class Anomalies(Saved, BaseEstimator):
    """Departures from the mean for the season and the time of day, at each station or cell.

    It works on series and on the curves that `cut` makes, in any calendar. Gaps are skipped. Lagged targets and
    predictions are read at their valid times. Variables without time pass through.

    Parameters
    ----------
    dim
        The coordinate of dates. By default the one that was cut, or the only one there is.
    window
        The odd number of days around each date to average over; 1 gives plain day-of-year means. Monthly data
        gets plain monthly means. Seasons without training data are interpolated from those on either side.

    Attributes
    ----------
    climatology_ : Dataset
        Each variable's mean along ``season`` (day of the year, or month), ``time_of_day`` (hours) and its other
        dimensions.

    Examples
    --------
    >>> anomalies = Anomalies().fit(train)  # doctest: +SKIP
    >>> forecast = anomalies.inverse_transform(model.predict(anomalies.transform(test)))  # doctest: +SKIP
    """

    climatology_: xr.Dataset

    def __init__(self, dim: str | None = None, window: int = 31) -> None:
        self.dim = dim
        self.window = window

    def fit(self, X: xr.DataArray | xr.Dataset, y: Any = None) -> Anomalies:
        """Fit the climatology of X. y is ignored."""
        if not isinstance(self.window, Integral) or not 0 < self.window < 360 or self.window % 2 == 0:
            raise ValueError(f"window must be an odd number of days from 1 to 359; got {self.window!r}.")
        if not isinstance(X, xr.DataArray | xr.Dataset):
            raise TypeError(f"X must be a DataArray or a Dataset with dates; got {type(X).__name__}.")
        dataset = X if isinstance(X, xr.Dataset) else X.to_dataset(name=UNNAMED if X.name is None else X.name)
        dataset = dataset.unstack()
        moments = Moments.of(dataset, self.dim)
        bins = Bins.fit(moments)
        means = {
            name: fit_means(dataset[name].variable, moments, bins, self.window) for name in _dated(dataset, moments)
        }
        if not means:
            raise ValueError("X has no numeric variable that changes with time.")
        dims = {dim for mean in means.values() for dim in mean.dims}
        labels = {dim: dataset[dim].variable for dim in dims if dim in dataset.indexes}
        static = [name for name in dataset.data_vars if name not in means]
        climatology = xr.Dataset(means, {**labels, **bins.coords}, {**bins.attrs, "static": static})
        self.climatology_ = climatology.compute() if climatology.nbytes <= LARGEST_IN_MEMORY else climatology.persist()
        return self

    def transform(self, X: Data) -> Data:
        """Subtract the climatology, lazily."""
        return self._shift(X, -1)

    def inverse_transform(self, X: Data) -> Data:
        """Add the climatology, lazily."""
        return self._shift(X, +1)

    def fit_transform(self, X: Data, y: Any = None) -> Data:
        """Fit the climatology of X and subtract it."""
        return self.fit(X).transform(X)

    def _shift(self, X: Data, sign: int) -> Data:
        check_is_fitted(self)

        def shift(dataset: xr.Dataset) -> xr.Dataset:
            moments, bins = Moments.of(dataset, self.dim), Bins.of(self.climatology_)
            bins.check(moments)
            shifted = {}
            for name in _dated(dataset, moments):
                if name in self.climatology_.attrs["static"]:  # with one date, dimensions cannot tell
                    continue
                values = dataset[name]
                means = self._means_of(X.name if isinstance(X, xr.DataArray) else name, values)
                index = bins.index(moments.ticks_for(values.dims), moments.calendar, by_clock=CLOCK in means.dims)
                shifted[name] = _add(values, means, index, sign)
            return dataset.assign(shifted)

        return on_dataset(X, shift)

    def _means_of(self, name: Hashable, values: xr.DataArray) -> xr.DataArray:
        known = list(self.climatology_.data_vars)
        if len(known) == 1 and (name is None or known == [UNNAMED]):
            name = known[0]
        if name not in known:
            raise ValueError(f"There is no climatology of {name!r}; it was fitted on {known}.")
        means = self.climatology_[name]
        fitted, given = means.attrs.get("units"), values.attrs.get("units")
        if fitted and given and fitted != given:
            raise ValueError(f"{name!r} has the units {given!r}, but its climatology has {fitted!r}.")
        return means


def _dated(dataset: xr.Dataset, moments: Moments) -> list[Hashable]:
    """Return the numeric variables that change with time."""
    dims = set(moments.starts.dims)
    bounds = {name for dim in dataset.dims for name in bounds_of(dataset, dim)}
    dated = [name for name, each in dataset.data_vars.items() if dims <= set(each.dims) and each.dtype.kind in "iuf"]
    return [name for name in dated if name not in bounds]


def _rows(means: xr.DataArray, values: xr.DataArray, dim: Hashable) -> xr.Variable:
    """Return where each of the data's labels along `dim` lies in the climatology."""
    if dim in means.indexes and dim in values.coords:
        labels = values[dim].values
        rows = means.indexes[dim].get_indexer(labels.ravel())
        if (rows < 0).any():
            unseen = labels.ravel()[rows < 0][:5].tolist()
            raise ValueError(f"There is no climatology for {dim!r} {unseen}, which the training data lacked.")
        return xr.Variable(values[dim].dims, rows.reshape(labels.shape))
    if values.sizes.get(dim) != means.sizes[dim]:
        raise ValueError(f"The climatology varies along {dim!r}, so the data needs those labels, or that length.")
    return xr.Variable(dim, np.arange(means.sizes[dim]))


def _add(values: xr.DataArray, means: xr.DataArray, index: xr.Variable, sign: int) -> xr.Variable:
    """Add `sign` times the mean in each value's bin, block by block."""
    table = means.variable
    binned: list[Hashable] = [dim for dim in (SEASON, CLOCK) if dim in means.dims]
    for dim in [dim for dim in means.dims if dim not in binned]:
        rows = _rows(means, values, dim)
        if rows.dims in ((), (dim,)):
            table = table.isel({dim: as_slice(rows.values) if rows.ndim else rows})
        else:  # stacked: the label becomes part of the bin
            index = index + rows * int(np.prod([table.sizes[each] for each in binned]))
            binned.insert(0, dim)
    table = merge_dims(table, binned, "<bin>")
    data = values.variable
    if data.chunks is not None:
        table = _chunked_like(table, data)
        index = index.chunk({dim: data.chunksizes[dim] for dim in index.dims})
    dtype = np.promote_types(data.dtype, np.float32)
    result = xr.apply_ufunc(
        _add_block,
        *(data, table if data.chunks is not None else table.compute(), index),
        kwargs={"sign": sign},
        input_core_dims=[[], ["<bin>"], []],
        dask="parallelized",
        output_dtypes=[dtype],
    )
    return xr.Variable(result.dims, result.data, data.attrs, links(data))


def _chunked_like(table: xr.Variable, data: xr.Variable) -> xr.Variable:
    """A table in memory goes to a cluster chunk by chunk, not inside each graph that uses it."""
    chunked = table.chunk({dim: data.chunksizes.get(dim, -1) for dim in table.dims})
    if table.chunks is not None or (client := active_client()) is None:
        return chunked
    parts = [table.data[cell] for cell in cells(chunked.data.chunks)]
    return xr.Variable(table.dims, as_dask_array(parts, chunked.data.chunks, chunked.data._meta, client))


def _add_block(block: np.ndarray, table: np.ndarray, index: np.ndarray, sign: int) -> np.ndarray:
    table, index = np.array(table, ndmin=block.ndim + 1, copy=None), np.array(index, ndmin=block.ndim, copy=None)
    means = np.take_along_axis(table, index[..., None], axis=-1)[..., 0]
    return (np.add if sign > 0 else np.subtract)(block, means, dtype=np.promote_types(block.dtype, np.float32))
