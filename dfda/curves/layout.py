"""What the variables of X or y are: enough to read new data the same way, and to label results."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from sklearn.utils import check_array

from dfda.curves.grids import Domain, Grid, linked_names, shared_grid, working_grid
from dfda.curves.lagging import lead_of
from dfda.numerics.arrays import Array, like, on_gpu, to_host
from dfda.numerics.regrid import regrid
from dfda.records import Record

UNNAMED = "values"
SAMPLE, POINT = "sample", "point"  # the dimensions of a plain array
LINKS = ("bounds", "climatology", "grid_mapping", "cell_measures")


@dataclass
class Variable(Record):
    """One input or target. If its curves have their own positions, these run along `own_dim`."""

    name: Any
    grid: Grid
    attrs: dict[str, Any]
    own_dim: str | None = None

    @property
    def dims(self) -> tuple[str, ...]:
        """The dimensions that its curves run along in the user's data."""
        return (self.own_dim,) if self.own_dim else self.grid.dims

    def on_grid(self, raw: Array) -> Array:
        """A raw block as (rows, *grid). With own positions it comes as (rows, observations, value and positions)."""
        if self.own_dim is None:
            return raw
        return like(regrid(to_host(raw), [axis.positions[:, 0] for axis in self.grid.axes]), raw)


@dataclass
class Layout(Record):
    """`kind` is "array", "DataArray" or "Dataset". `scalars` are the coordinates without dimensions."""

    kind: str
    variables: tuple[Variable, ...]
    attrs: dict[str, Any] = field(default_factory=dict)
    scalars: dict[str, xr.Variable] = field(default_factory=dict)
    lead: dict[str, Any] | None = None

    @property
    def names(self) -> list[Any]:
        return [variable.name for variable in self.variables]


def kind_of(data: Any) -> str:
    return next((kind.__name__ for kind in (xr.DataArray, xr.Dataset) if isinstance(data, kind)), "array")


def as_dataset(data: Any, role: str, sample_dims: tuple[Hashable, ...] = (SAMPLE,)) -> xr.Dataset:
    """Any accepted form of X or y as a Dataset. A plain array is (samples, points), or (samples,) for a target."""
    if isinstance(data, xr.Dataset):
        return data
    if isinstance(data, xr.DataArray):
        name = UNNAMED if data.name is None else data.name
        return data.drop_vars([name] if name in data.coords else []).to_dataset(name=name)
    if not (on_gpu(data) or isinstance(data, da.Array)):
        masked = isinstance(data, np.ma.MaskedArray)
        data = data.astype(float).filled(np.nan) if masked else data
        data = check_array(data, ensure_2d=role == "X", ensure_all_finite=False, input_name=role)
    if np.isnan(data.shape).any():
        raise ValueError(f"{role} has chunks of unknown size. Call its compute_chunk_sizes() first.")
    if data.ndim > 2 or data.ndim < (2 if role == "X" else 1) or len(sample_dims) != 1:
        raise ValueError(f"A plain {role} must be (samples, points), with one sample dimension; use xarray for more.")
    return xr.Dataset({UNNAMED: ((*sample_dims, POINT)[: data.ndim], data)})


def read_domain(domain: Any, datasets: list[xr.Dataset]) -> list[Domain]:
    """What `domain` means in each of X and y. Each of its names must be in one of them."""
    shown = " and ".join(str(tuple(dataset.dims)) for dataset in datasets)
    if domain is None:
        raise ValueError(f"Pass domain=, the dimensions that the curves run along. The data has {shown}.")
    if not isinstance(domain, Mapping):
        domain = dict.fromkeys(domain if isinstance(domain, list | tuple) else [domain])
    domains = [domain_in(dataset, domain) for dataset in datasets]
    known = {name for found in domains for dim, names in found.items() for name in (dim, *names)}
    for name in domain:
        if name not in known and not any(name in data.coords and data[name].ndim for data in datasets):
            raise ValueError(f"Unknown domain {name!r}: the data has the dimensions {shown}.")
    return domains


def describe(data: Any, dataset: xr.Dataset, domain: Domain, measure: Any, grid: Any) -> tuple[Layout, bool]:
    """The layout of X or y, and whether `measure` applied to any of its variables."""
    variables, measured = [], False
    grids: dict[Any, tuple[Grid, str | None]] = {}
    for name in data_names(data, dataset, domain, measure):
        item = dataset[name]
        own = {dim: names for dim, names in domain.items() if dim in item.dims}
        key = (*own, *linked_names(item, "cell_measures"))
        if key not in grids:
            if any(dataset[names[0]].ndim > 1 for names in own.values() if names):
                grids[key] = _own_grid(name, dataset, own, grid)
            else:
                shared, used = shared_grid(item, dataset, own, measure)
                grids[key], measured = (shared, None), measured or used
        attrs = {key: value for key, value in item.attrs.items() if key not in LINKS}
        variables.append(
            Variable(
                getattr(data, "name", None) if kind_of(data) == "DataArray" else name,
                grids[key][0],
                attrs,
                grids[key][1],
            )
        )
    if not variables:
        raise ValueError("The data has no variables to use: coordinates, bounds and positions are not data.")
    scalars = {str(name): item.variable.compute() for name, item in dataset.coords.items() if not item.ndim}
    return Layout(kind_of(data), tuple(variables), dict(dataset.attrs), scalars, lead_of(dataset)), measured


def data_names(data: Any, dataset: xr.Dataset, domain: Domain, measure: Any = None) -> list[Hashable]:
    """The variables that hold data, as opposed to positions, measures, bounds and grid mappings."""
    not_data = {name for names in domain.values() for name in names} | {measure if isinstance(measure, str) else None}
    not_data.update(name for item in dataset.variables.values() for name in linked_names(item, *LINKS))
    names = [name for name in sorted(dataset.data_vars, key=str) if name not in not_data]
    return [name for name in names if not (isinstance(data, xr.Dataset) and _is_metadata(dataset[name]))]


def domain_in(dataset: xr.Dataset, domain: Mapping[Hashable, Any]) -> Domain:
    found: Domain = {}
    for name, positions in domain.items():
        if name in dataset.dims:
            found[name] = () if positions is None else (positions,) if isinstance(positions, str) else tuple(positions)
            if missing := [position for position in found[name] if position not in dataset.variables]:
                raise ValueError(f"domain maps {name!r} to {missing[0]!r}, which is not in the data. Select it too.")
            if any(name not in dataset[position].dims for position in found[name]):
                raise ValueError(f"The positions {found[name]} must all run along {name!r}.")
        elif name in dataset.variables and (dims := dataset[name].dims):
            twins = sum(other in dataset.coords and dataset[other].dims == dims for other in domain)
            if twins > 1 and 1 < len(dims) < len(dataset.dims):  # the lat and lon of a curvilinear grid
                found.update(dict.fromkeys(dims, ()))
            else:  # the positions' name stands for the dimension that they run along
                dim = next((dim for dim in reversed(dims) if dim not in dataset.indexes), dims[-1])
                found[dim] = (*found.get(dim, ()), name)
    return found


def _own_grid(name: Hashable, dataset: xr.Dataset, domain: Domain, grid: Any) -> tuple[Grid, str]:
    if len(domain) > 1:
        raise ValueError(
            f"{name!r} has its own positions, so it can run along one domain dimension only: {list(domain)}."
        )
    ((dim, names),) = domain.items()
    return working_grid([dataset[position] for position in names], dim, grid), str(dim)


def _is_metadata(item: xr.DataArray) -> bool:
    """Bounds and grid mappings, even after the attribute that pointed to them was lost."""
    bounds = str(item.name).endswith(("_bnds", "_bounds")) and item.shape[-1:] in ((2,), (4,))
    return bounds or "grid_mapping_name" in item.attrs or "crs_wkt" in item.attrs
