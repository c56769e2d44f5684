"""Store curves in Zarr, whole in each chunk, and open them again."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import dask
import numpy as np
import pandas as pd
import xarray as xr
import zarr

from dfda.curves.calendars import holds_dates
from dfda.curves.cutting import UNNAMED, rebuilt
from dfda.curves.gathering import links
from dfda.curves.rechunking import Budget, to_whole_curves
from dfda.engine.keys import Location
from dfda.engine.resources import Resources, active_client
from dfda.engine.stores import open_published, publish

KIND, FORMAT_VERSION = "curves", 1
SCRATCH = "dfda_scratch"
SMALL_BYTES = 2**20  # an array this small is one chunk, written without Dask

Domain = str | Sequence[str] | Mapping[str, Any]


def write_curves(
    data: xr.DataArray | xr.Dataset,
    store: Location,
    domain: Domain,
    *,
    overwrite: bool = False,
    memory: str | int | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> xr.DataArray | xr.Dataset:
    """Write `data` to Zarr in chunks of whole curves, and return the stored copy, opened lazily.

    A failed or killed write leaves what was there before. The store also opens with `xarray.open_zarr`.

    Parameters
    ----------
    data
        With any chunking. It may be read from `store` itself.
    store
        A path, a URL or a zarr Store. On a cluster, every worker must reach it.
    domain
        The dimensions that curves run along, or the coordinate of their own positions.
    overwrite
        Replace curves written earlier. Nothing else is ever replaced.
    memory
        A budget per worker, such as ``"4GB"``; by default half of its limit. Rechunking that does not fit passes
        through a temporary, uncompressed copy inside the store.
    storage_options
        Passed to fsspec for a URL.
    """
    if not isinstance(data, xr.DataArray | xr.Dataset):
        raise TypeError(f"data must be a DataArray or a Dataset; got {type(data).__name__}.")
    array = (UNNAMED if data.name is None else data.name) if isinstance(data, xr.DataArray) else None
    dataset = data.to_dataset(name=array) if isinstance(data, xr.DataArray) else data
    dims = _domain_dims(dataset, domain)
    if not any(each.size for each in dataset.data_vars.values() if set(dims) & set(each.dims)):
        raise ValueError(f"There are no curves to write: the sizes are {dict(dataset.sizes)}.")
    if compound := [name for name, variable in dataset.variables.items() if variable.dtype.names]:
        raise ValueError(f"Zarr 3 has no compound types. Remove them with drop_vars({compound}).")
    indexes = {dim: dataset.indexes[dim] for dim in dataset.dims if dim in dataset.indexes}
    stacked = {dim: list(index.names) for dim, index in indexes.items() if isinstance(index, pd.MultiIndex)}
    dataset = dataset.reset_index(list(stacked))
    options: dict[str, Any] = {"overwrite": overwrite, "storage_options": storage_options, "at_root": True}

    # Data that only this process holds is written by this process, not shipped to a cluster first.
    is_lazy = any(variable.chunks is not None for variable in dataset.variables.values())
    resources = Resources.find(active_client() if is_lazy else None, "cpu", memory)
    budget = Budget(resources.budget, resources.threads_per_worker)
    with (
        publish(store, KIND, FORMAT_VERSION, **options) as (group, metadata),
        dask.config.set({} if is_lazy else {"scheduler": "threads"}),
    ):
        metadata.update(domain=dims, array=array, stacked=stacked, variables=list(dataset.data_vars))
        scratch = group.create_group(SCRATCH)
        variables = {
            name: _chunked(name, _storable(variable), dims, budget, scratch)
            for name, variable in dataset.variables.items()
        }
        rebuilt(dataset, variables, {}).to_zarr(
            group.store, group=group.path, mode="a", consolidated=False, write_empty_chunks=True
        )
        del group[SCRATCH]
    return open_curves(store, storage_options)


def open_curves(store: Location, storage_options: Mapping[str, Any] | None = None) -> xr.DataArray | xr.Dataset:
    """Open what `write_curves` wrote, lazily: a Dataset, or a DataArray if that is what was written.

    Raises
    ------
    FileNotFoundError
        If nothing is there.
    ValueError
        If the store is half-written or damaged, or was not made by `write_curves`.
    """
    group, metadata = open_published(store, KIND, FORMAT_VERSION, storage_options)
    dataset = xr.open_zarr(group.store, group=group.path or None, consolidated=False, zarr_format=3)
    dataset.attrs.pop("dfda", None)
    # Labels are small, and dates, text and masks by label are of no use until they are read.
    small = [name for name, each in dataset.coords.items() if each.ndim < 2]
    dataset = dataset.assign_coords({name: _labels(dataset.variables[name]) for name in small})
    ordered = {name: dataset.variables[name] for name in metadata["variables"]}  # Zarr lists them in any order
    dataset = dataset.drop_vars(ordered).assign(ordered).set_index(metadata["stacked"])
    name = metadata["array"]
    return dataset if name is None else dataset[name].rename(None if name == UNNAMED else name)


def _domain_dims(dataset: xr.Dataset, domain: Domain) -> list[Hashable]:
    names = [domain] if isinstance(domain, str) else list(domain or ())
    known = {*dataset.dims, *(name for name, variable in dataset.variables.items() if variable.ndim)}
    if not names or not known.issuperset(names):
        raise ValueError(f"domain must name dimensions among {list(dataset.dims)}, or positions; got {domain!r}.")
    return [name if name in dataset.dims else dataset[name].dims[-1] for name in names]


def _chunked(
    name: Hashable, variable: xr.Variable, domain: list[Hashable], budget: Budget, scratch: zarr.Group
) -> xr.Variable:
    """Return `variable` ready to write, with the shape of its stored chunks as its only storage encoding."""
    if not variable.ndim or not variable.size:
        return variable.compute()
    is_small = variable.chunks is None and variable.nbytes <= min(budget.task_bytes, SMALL_BYTES)
    if is_small or variable.dims == (name,) or variable.dtype == object:
        variable, chunks = variable.compute(), variable.shape
    else:
        variable, chunks = to_whole_curves(name, variable, domain, budget, scratch)
    variable.encoding = {**links(variable), "chunks": chunks}
    return variable


def _storable(variable: xr.Variable) -> xr.Variable:
    """Return a copy without the source's chunks, codecs and packing, and with text in Zarr's standard type."""
    variable = variable.to_base_variable().copy(deep=False)
    if variable.dtype.kind in "OSUT" and not holds_dates(variable := variable.compute()):
        words = pd.Series(np.ravel(variable.values), dtype=object).fillna("")
        words = words.str.decode("utf-8", errors="replace") if variable.dtype.kind == "S" else words.map(str)
        text = words.to_numpy(object).reshape(variable.shape)
        variable = xr.Variable(variable.dims, text, variable.attrs, variable.encoding)
    variable.encoding = {**links(variable), "preferred_chunks": variable.encoding.get("preferred_chunks", {})}
    return variable


def _labels(variable: xr.Variable) -> xr.Variable:
    variable = variable.compute()
    is_text = variable.dtype.kind == "T"  # NumPy's StringDType, which pandas and Dask handle poorly
    return xr.Variable(variable.dims, variable.values.astype(object), variable.attrs) if is_text else variable
