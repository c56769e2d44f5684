"""Strip the labels off X and y, and refuse data that breaks the rules. No values are read here."""

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
import xarray as xr

from dfda.curves.grids import require_same_units
from dfda.curves.layout import POINT, UNNAMED, Layout, Variable, as_dataset, describe, kind_of, read_domain
from dfda.curves.samples import Samples
from dfda.curves.source import BLOCK_BYTES, Column, Source


def read_training(X: Any, y: Any, model: Any) -> tuple[Source, Layout, Layout | None]:
    """The source and layouts of training data, under the `domain`, `measure` and `grid` of `model`."""
    domain = POINT if kind_of(X) == "array" else model.domain
    datasets = [as_dataset(X, "X")]
    if kind_of(y) != "array":
        if kind_of(X) == "array":
            raise ValueError("y is labelled but X is a plain array. Pass both as xarray objects, or both plain.")
        datasets.append(with_positions(as_dataset(y, "y"), datasets[0], domain))
    domains = read_domain(domain, datasets)
    inputs, measured = describe(X, datasets[0], domains[0], model.measure, model.grid)
    samples = Samples(datasets[0], _sample_dims(datasets[0], inputs))
    targets, columns = None, []
    if y is not None:
        if len(datasets) == 1:
            datasets.append(as_dataset(y, "y", samples.dims))
            domains.append({POINT: ()})
        datasets[1] = samples.match(datasets[1], "y")
        targets, measured_y = describe(y, datasets[1], domains[1], model.measure, model.grid)
        measured |= measured_y
        _require_same_samples(samples.dims, datasets[1], targets)
        columns = [_column(item, pick(datasets[1], item, targets), datasets[1], samples) for item in targets.variables]
    if model.measure is not None and not measured:
        raise ValueError("measure matches no variable's grid: it needs the dimensions and labels of the domain.")
    input_columns = [_column(item, pick(datasets[0], item, inputs), datasets[0], samples) for item in inputs.variables]
    return Source(samples, input_columns, columns, model.device, model.memory), inputs, targets


def read_new(X: Any, layout: Layout, device: Any, memory: Any) -> Source:
    """The source of new data, which must have the variables, grids and units of `layout`."""
    if (kind_of(X) == "array") != (layout.kind == "array"):
        raise ValueError(f"The model was fitted on a {layout.kind}, so it cannot take a {kind_of(X)}.")
    dataset = as_dataset(X, "X")
    arrays = []
    for variable in layout.variables:
        data = pick(dataset, variable, layout)
        if missing := [dim for dim in variable.dims if dim not in data.dims]:
            raise ValueError(f"{data.name!r} lacks the domain dimension {missing[0]!r}; it has {data.dims}.")
        require_same_units(repr(data.name), variable.attrs.get("units"), data.attrs.get("units"))
        arrays.append(data if variable.own_dim else variable.grid.arrange(data, dataset))
    pairs = list(zip(layout.variables, arrays, strict=True))
    dims = _ordered_dims([[dim for dim in data.dims if dim not in variable.dims] for variable, data in pairs])
    if stray := set(dims) & {dim for variable in layout.variables for dim in variable.dims}:
        raise ValueError(
            f"An input runs along the domain dimension {stray.pop()!r}, but did not when the model was fitted."
        )
    samples = Samples(dataset, dims)
    return Source(samples, [_column(variable, data, dataset, samples) for variable, data in pairs], [], device, memory)


def pick(dataset: xr.Dataset, variable: Variable, layout: Layout) -> xr.DataArray:
    name = UNNAMED if variable.name is None else variable.name
    if name in dataset.data_vars:
        return dataset[name]
    # Arithmetic drops a DataArray's name, so a nameless one stands for a model's only input.
    if len(layout.variables) == len(dataset.data_vars) == 1 and UNNAMED in (name, *dataset.data_vars):
        return next(iter(dataset.data_vars.values()))
    raise ValueError(
        f"The variable {name!r} is missing: the model takes {layout.names}; got {list(dataset.data_vars)}."
    )


def _ordered_dims(groups: list[list[Hashable]]) -> list[Hashable]:
    return list(dict.fromkeys(dim for group in sorted(groups, key=len, reverse=True) for dim in group))


def _sample_dims(dataset: xr.Dataset, layout: Layout) -> list[Hashable]:
    groups = [[dim for dim in pick(dataset, item, layout).dims if dim not in item.dims] for item in layout.variables]
    if not any(groups):
        raise ValueError("There are no samples: every dimension of X is in the domain.")
    return _ordered_dims(groups)


def _require_same_samples(dims: tuple[Hashable, ...], dataset: xr.Dataset, layout: Layout) -> None:
    for variable in layout.variables:
        own = [dim for dim in pick(dataset, variable, layout).dims if dim not in variable.dims]
        if lacking := [dim for dim in dims if dim not in own]:
            raise ValueError(
                f"X has the sample dimension {lacking[0]!r}, which y lacks. "
                "Reduce it (select or average), add it to domain, or broadcast y along it."
            )
        if extra := [dim for dim in own if dim not in dims]:
            raise ValueError(
                f"y has the dimension {extra[0]!r}, which X lacks. Add it to domain, reduce it, or broadcast X."
            )


def with_positions(y: xr.Dataset, X: xr.Dataset, domain: Any) -> xr.Dataset:
    """Selecting y from a Dataset drops positions that are data variables, so it takes those of X."""
    named = domain.values() if isinstance(domain, dict) else [domain]
    for name in (name for names in named for name in (names if isinstance(names, list | tuple) else [names])):
        if name in X.data_vars and name not in y.variables and X[name].sizes.items() <= y.sizes.items():
            y = y.assign_coords({name: X[name].reset_coords(drop=True)})
    return y


def _column(variable: Variable, data: xr.DataArray, dataset: xr.Dataset, samples: Samples) -> Column:
    if data.dtype.kind not in "fiub":
        raise ValueError(f"The variable {data.name!r} holds {data.dtype}, not real numbers. Drop or convert it.")
    if undecoded := {"scale_factor", "add_offset", "_FillValue", "missing_value"} & {
        key for key, value in data.attrs.items() if not (isinstance(value, float | np.floating) and np.isnan(value))
    }:
        raise ValueError(f"{data.name!r} still has the attribute {undecoded.pop()}. Decode it with xarray.decode_cf.")
    values, dims = data.variable, [*samples.dims, *variable.dims]
    if values.chunks is None and values.nbytes > 4 * BLOCK_BYTES[1] and not values._in_memory:
        values = values.chunk("auto")  # a large file opened without chunks
    if variable.own_dim:
        parts = [values, *_own_positions(variable, dataset)]
        values = xr.Variable.concat([part.set_dims(values.sizes) for part in parts], "dfda_part")
        dims.append("dfda_part")
    return Column(variable, values.set_dims({dim: values.sizes.get(dim, 1) for dim in dims}).data)


def _own_positions(variable: Variable, dataset: xr.Dataset) -> Iterator[xr.Variable]:
    for axis in variable.grid.axes:
        if axis.dim not in dataset.variables:
            raise ValueError(f"The positions {axis.dim!r} of {variable.name!r} are missing from the data.")
        position = dataset[axis.dim]
        require_same_units(f"The coordinate {axis.dim!r}", axis.units[0], position.attrs.get("units"))
        yield axis.place(position).variable
