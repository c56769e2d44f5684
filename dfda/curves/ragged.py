"""Unpack CF ragged arrays into NaN-padded curves."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import xarray as xr

from dfda.curves.cutting import rebuilt
from dfda.curves.gathering import gather, index_table, ranks
from dfda.curves.placing import POINT

VERTICAL_NAMES = ("depth", "altitude", "height")


@dataclass(frozen=True)
class _Ragged:
    """One dimension of observations: the variable that describes it, and the curve that owns each (or -1)."""

    descriptor: Hashable
    curve_dim: Hashable
    owners: np.ndarray
    counts: np.ndarray


def from_ragged(data: xr.Dataset, position: str | None = None) -> xr.Dataset:
    """Unpack a CF contiguous or indexed ragged array. The values stay lazy if they were.

    Where each variable has its own row sizes, as in the World Ocean Database, each is lined up with the positions.
    Flags, uncertainties and text become coordinates, so that they are not taken for inputs.

    Parameters
    ----------
    data
        With row sizes marked by a ``sample_dimension`` attribute, or indices marked by ``instance_dimension``.
    position
        The variable of positions, if the file marks none as a coordinate.

    Returns
    -------
    Dataset
        Curves padded along ``point``, with their positions as coordinates; or along an ordinary dimension if all
        curves have the same positions.
    """
    if not isinstance(data, xr.Dataset):
        raise TypeError(f"from_ragged needs the whole Dataset, with its row sizes; got {type(data).__name__}.")
    if position is not None and position not in data.variables:
        raise ValueError(f"position must name a variable of the data; got {position!r}.")
    raggeds = dict(_describe(data, name) for name in data.variables if _is_descriptor(data.variables[name]))
    if not raggeds:
        raise ValueError("No variable has a sample_dimension or instance_dimension attribute, as CF ragged arrays do.")
    data = data.drop_vars([ragged.descriptor for ragged in raggeds.values()])
    data = data.set_coords([*_not_inputs(data), *([position] if position else [])])
    # In a time series of profiles the profiles are the curves, and each takes its station's variables.
    for dim in {ragged.curve_dim for ragged in raggeds.values()} & raggeds.keys():
        stations = raggeds.pop(dim)
        if (stations.owners < 0).any():
            raise ValueError(f"{stations.descriptor!r} has missing values. Drop those entries of {dim!r} first.")
        data = data.isel({stations.curve_dim: xr.Variable(dim, stations.owners)}, missing_dims="ignore")

    positions: dict[Hashable, list[Hashable]] = {
        dim: [position] if position and dim in data[position].dims else _positions(data, dim) for dim in raggeds
    }
    main = max(raggeds, key=lambda dim: (position in positions[dim], bool(positions[dim]), raggeds[dim].owners.size))
    variables = dict(data.variables)
    for dim, ragged in raggeds.items():
        lines_up = _lines_up(ragged, raggeds[main], must=not positions[dim])
        along, width = (POINT, raggeds[main].counts.max()) if lines_up else (f"{dim}_{POINT}", ragged.counts.max())
        sources = np.flatnonzero(ragged.owners >= 0)
        owners = ragged.owners[sources]
        table = index_table((0, owners, ranks(owners)), sources, (1, ragged.counts.size, width))
        for name in [name for name, variable in variables.items() if dim in variable.dims]:
            variables[name] = gather(variables[name], dim, table, xr.Variable((), 0), (ragged.curve_dim, along))
    return _on_shared_grid(rebuilt(data, variables, {}), positions[main], raggeds[main])


def _is_descriptor(variable: xr.Variable) -> bool:
    return variable.ndim == 1 and bool({"sample_dimension", "instance_dimension"} & variable.attrs.keys())


def _describe(data: xr.Dataset, name: Hashable) -> tuple[Hashable, _Ragged]:
    variable = data.variables[name]
    numbers = np.nan_to_num(variable.values, nan=-1).astype(np.int64)  # fill values are NaN or negative
    if "instance_dimension" in variable.attrs:
        curve_dim = variable.attrs["instance_dimension"]
        size = data.sizes.get(curve_dim, numbers.max() + 1)
        if numbers.max() >= size:
            raise ValueError(f"{name!r} holds the index {numbers.max()}, but {curve_dim!r} has {size} entries.")
        return variable.dims[0], _Ragged(name, curve_dim, numbers, np.bincount(numbers[numbers >= 0], minlength=size))
    dim, counts = variable.attrs["sample_dimension"], numbers.clip(0)
    if counts.sum() != data.sizes.get(dim, counts.sum()):
        raise ValueError(
            f"The row sizes in {name!r} add up to {counts.sum()}, but {dim!r} has {data.sizes[dim]} entries. "
            "Select curves after from_ragged, not before."
        )
    return dim, _Ragged(name, variable.dims[0], np.repeat(np.arange(counts.size), counts), counts)


def _ancillary(data: xr.Dataset) -> list[str]:
    return " ".join(each.attrs.get("ancillary_variables", "") for each in data.variables.values()).split()


def _not_inputs(data: xr.Dataset) -> list[Hashable]:
    ancillary = _ancillary(data)
    return [
        name
        for name, each in data.data_vars.items()
        if name in ancillary
        or each.dtype.kind not in "biuf"
        or {"axis", "cf_role"} & each.attrs.keys()
        or each.attrs.get("standard_name") in VERTICAL_NAMES
    ]


def _positions(data: xr.Dataset, dim: Hashable) -> list[Hashable]:
    ancillary = _ancillary(data)
    along = [name for name, each in data.coords.items() if each.dims == (dim,) and each.dtype.kind not in "SU"]
    return [name for name in along if name not in ancillary]


def _lines_up(ragged: _Ragged, main: _Ragged, must: bool) -> bool:
    """Whether each curve has this variable at all of the main positions, or at none."""
    if ragged.curve_dim != main.curve_dim:
        return False
    wrong = np.flatnonzero((ragged.counts != main.counts) & (ragged.counts > 0))
    if wrong.size and must:
        raise ValueError(
            f"At {ragged.curve_dim} {wrong[0]}, {ragged.descriptor!r} is {ragged.counts[wrong[0]]} but "
            f"{main.descriptor!r} is {main.counts[wrong[0]]}, so the values cannot be lined up with their positions."
        )
    return not wrong.size


def _on_shared_grid(curves: xr.Dataset, positions: list[Hashable], ragged: _Ragged) -> xr.Dataset:
    if len(positions) != 1 or positions[0] not in curves.coords or np.ptp(ragged.counts):
        return curves
    own = curves.variables[positions[0]].compute()
    if not (own == own[0]).all():
        return curves
    return curves.assign_coords({positions[0]: own[0]}).swap_dims({POINT: positions[0]})
