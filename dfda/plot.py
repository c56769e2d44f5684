"""Figures that take their labels and units from the data.

Each function draws on `ax`, or on a new figure, and returns the matplotlib axes. Figures of several panels
take and return an array of axes. Further keywords go to matplotlib.
"""

from collections.abc import Hashable, Mapping
from math import ceil, prod
from typing import Any

import numpy as np
import xarray as xr
from xarray.plot.utils import label_from_attrs

from dfda.curves.layout import POINT, SAMPLE, as_dataset, domain_in, kind_of, read_domain
from dfda.curves.mapping import on_host, other_dims

__all__ = ["coefficients", "components", "convergence", "curves", "path", "prediction", "skill", "weight_functions"]


def curves(data: Any, domain: Any = None, *, n: int = 100, ax: Any = None, random_state: int = 0, **style: Any) -> Any:
    """Up to `n` curves, drawn at random; only these are read. `domain` is by default the last dimension."""
    if isinstance(data, xr.Dataset):
        found = read_domain(domain, [data])[0]
        positions = [name for names in found.values() for name in names if name in data.data_vars]
        along = [item for item in data.set_coords(positions).values() if set(found) <= set(item.dims)]
        axes = _panels(len(along), ax)
        for item, panel in zip(along, axes, strict=True):
            curves(item, domain, n=n, ax=panel, random_state=random_state, **style)
        return axes if len(axes) > 1 else axes[0]
    data = _labelled(data)
    dim, position = _axis_of(data, domain)
    dims = other_dims(data, [dim])
    shape = [data.sizes[name] for name in dims]
    chosen = np.sort(np.random.default_rng(random_state).choice(prod(shape), min(n, prod(shape)), replace=False))
    places = np.unravel_index(chosen, shape) if dims else ()
    shown = _loaded(data.isel({name: xr.Variable("drawn", place) for name, place in zip(dims, places, strict=True)}))
    (ax,) = _panels(1, ax)
    style = {"color": "C0", "linewidth": 0.8, "alpha": min(1, 4 / len(chosen) ** 0.5), **style}
    ax.plot(*_line(shown.transpose(dim, ...), position), **style)
    title = f"{len(chosen):,} of {prod(shape):,} curves" if len(chosen) < prod(shape) else ""
    ax.set(xlabel=_label(shown[position]), ylabel=_label(shown), title=title)
    return ax


def prediction(forecast: Any, truth: Any = None, domain: Any = None, *, ax: Any = None, **style: Any) -> Any:
    """One predicted curve, or one result of `predict_interval`, with what was observed."""
    band = forecast if isinstance(forecast, xr.Dataset) else xr.Dataset({"prediction": _labelled(forecast)})
    if "prediction" not in band:
        raise ValueError(f"Select one variable to plot, or pass a Dataset with 'prediction'; got {list(band)}.")
    centre = band["prediction"].squeeze()
    if centre.ndim != 1:
        raise ValueError(f"Select one curve to plot, as with isel; the prediction has the sizes {dict(centre.sizes)}.")
    (ax,), position = _panels(1, ax), _axis_of(centre, domain)[1]
    (line,) = ax.plot(*_line(_loaded(centre), position), **{"label": "prediction", **style})
    if "lower" in band and "upper" in band:
        (at, lower), (_, upper) = (_line(_loaded(band[side].squeeze()), position) for side in ("lower", "upper"))
        name = f"{band.attrs['coverage']:.0%} {band.attrs.get('kind', '')} band" if "coverage" in band.attrs else "band"
        ax.fill_between(at, lower, upper, color=line.get_color(), alpha=0.2, linewidth=0, label=name)
    if truth is not None:
        truth = truth if isinstance(truth, xr.DataArray) else centre.copy(data=np.ravel(truth))
        labels = {dim: centre[dim].values for dim in other_dims(truth, centre.dims) if dim in centre.coords}
        ax.plot(*_line(_loaded(truth.sel(labels).squeeze()), position), "k.-", linewidth=0.8, label="observed")
    ax.set(xlabel=_label(centre[position]), ylabel=_label(centre), title=_where(centre))
    ax.legend(frameon=False)
    return ax


def components(model: Any, *, n: int = 4, variable: Hashable = None, ax: Any = None, **style: Any) -> Any:
    """A PCA's first `n` components: lines on one panel for each variable, or a map each."""
    shares = np.asarray(model.explained_variance_ratio_)
    names = [f"component {number} ({share:.1%})" for number, share in enumerate(shares[:n])]
    return _functions(model.components_, "component", names, variable, ax, style)


def weight_functions(model: Any, *, n: int = 4, variable: Hashable = None, ax: Any = None, **style: Any) -> Any:
    """The weight functions of a network's first `n` functional neurons, as lines or as maps."""
    functions = model.weight_functions_
    if kind_of(functions) == "DataArray":
        functions = _as_weights(functions)
    elif kind_of(functions) == "Dataset":
        functions = functions.map(_as_weights)
    count = len(functions) if kind_of(functions) == "array" else functions.sizes["neuron"]
    return _functions(functions, "neuron", [f"neuron {i}" for i in range(min(n, count))], variable, ax, style)


def coefficients(
    model: Any, *, variable: Hashable = None, target: Hashable = None, ax: Any = None, **style: Any
) -> Any:
    """A linear model's coefficient for each input, as a line or as a surface."""
    found = model.coef_
    if isinstance(found, dict):
        found = found[next(iter(found)) if target is None else target]
    if kind_of(found) == "array":
        found = xr.DataArray(found, dims=(POINT, f"input_{POINT}")[-found.ndim :], name="coefficient")
    items = _variables(found, variable, least_dims=1)
    axes = _panels(len(items), ax)
    for item, panel in zip(items, axes, strict=True):
        _draw(item, panel, style)
    return axes if len(axes) > 1 else axes[0]


def convergence(model: Any, *, ax: Any = None, **style: Any) -> Any:
    """The residuals or losses of a fit's last solve, against its steps."""
    steps = [entry for entry in model.report_.history if any("loss" in key or "residual" in key for key in entry)]
    if not steps:
        raise ValueError(f"This fit has no iterations to show: its solver was {model.report_.solver!r}.")
    series: dict[str, list[float]] = {}
    for entry in (entry for entry in steps if entry["phase"] == steps[-1]["phase"]):
        for name in (name for name in entry if "loss" in name or "residual" in name):
            series.setdefault(name.replace("_", " "), []).append(entry[name])
    (ax,) = _panels(1, ax)
    for name, values in series.items():
        ax.semilogy(
            range(1, len(values) + 1), values, **{"marker": "." if len(values) < 50 else "", "label": name, **style}
        )
    ax.locator_params(axis="x", integer=True)
    ax.set(xlabel="step", ylabel="residual" if "residual" in next(iter(series)) else "loss", title=type(model).__name__)
    ax.legend(frameon=False)
    return ax


def path(model: Any, *, ax: Any = None, **style: Any) -> Any:
    """The held-out error against the penalty, with the one that was chosen."""
    errors = getattr(model, "path_", None)
    if errors is None:
        raise ValueError('This model has no path. Fit it with alpha="auto", or with a sequence of penalties.')
    (ax,) = _panels(1, ax)
    ax.semilogx(*_line(errors, "alpha"), **{"marker": ".", **style})
    ax.axvline(model.alpha_, color="k", linestyle=":", label=f"chosen: {model.alpha_:.3g}")
    ax.set(xlabel="alpha", ylabel=_label(errors))
    ax.legend(frameon=False)
    return ax


def skill(scores: Any, *, ax: Any = None, **style: Any) -> Any:
    """A result of `dfda.metrics`, or several by name: bars for numbers, lines along one dimension, or a map."""
    named = scores if isinstance(scores, Mapping) else {None: scores}
    items = {
        name: _loaded(item if isinstance(item, xr.DataArray) else xr.DataArray(item)) for name, item in named.items()
    }
    first = next(iter(items.values()))
    if first.ndim > 1:
        axes = _panels(len(items), ax)
        for (name, item), panel in zip(items.items(), axes, strict=True):
            _draw(
                item, panel, {"vmin": -1, "vmax": 1, "cmap": "RdBu", **style} if item.name == "skill" else style, name
            )
        return axes if len(axes) > 1 else axes[0]
    (ax,) = _panels(1, ax)
    if first.ndim:
        for name, item in items.items():
            ax.plot(*_line(item, item.dims[0]), **{"label": name, "marker": "." if len(item) < 50 else "", **style})
        ax.set_xlabel(_label(first[first.dims[0]]))
        if None not in items:
            ax.legend(frameon=False)
    else:
        ax.bar([str(name or "") for name in items], [float(item) for item in items.values()], **style)
    if first.name != "rmse" and first.name != "mae":
        ax.axhline(0, color="k", linewidth=0.6)
    ax.set_ylabel(_label(first))
    return ax


def _as_weights(functions: xr.DataArray) -> xr.DataArray:
    return functions.drop_attrs(deep=False).assign_attrs(long_name=f"weight on {functions.name or 'X'}")


def _functions(data: Any, dim: str, names: list[str], variable: Hashable, ax: Any, style: dict[str, Any]) -> Any:
    data = xr.DataArray(data, dims=(dim, POINT)) if kind_of(data) == "array" else data
    items = [item.transpose(dim, ...) for item in _variables(data, variable, least_dims=2)]
    counts = [1 if item.ndim == 2 else len(names) for item in items]
    axes = _panels(sum(counts), ax)
    for item, end in zip(items, np.cumsum(counts), strict=True):
        for number, name in enumerate(names):
            _draw(item[number], axes[end - 1 if item.ndim == 2 else end - len(names) + number], style, name)
    return axes if len(axes) > 1 else axes[0]


def _draw(item: xr.DataArray, ax: Any, style: dict[str, Any], name: Any = None) -> None:
    if item.ndim > 2:
        raise ValueError(f"{item.name!r} has the dimensions {item.dims}, too many to draw. Select from it first.")
    if item.ndim == 1:
        ax.plot(*_line(item, item.dims[0]), **{"label": name, **style})
        ax.set(xlabel=_label(item[item.dims[0]]), ylabel=_label(item))
        if name:
            ax.legend(frameon=False, fontsize="small")
        return
    if str(item.dims[0]).lower().startswith("lon"):
        item = item.T
    item = item.sortby([dim for dim in item.dims if dim in item.indexes])
    signed = {} if "vmin" in style or item.name in ("rmse", "mae") else {"center": 0}
    item.plot.pcolormesh(ax=ax, **{**signed, **style})
    ax.set_title(name or "")
    ax.set_facecolor("0.85")  # land must not look like zero


def _variables(data: Any, variable: Hashable, least_dims: int) -> list[xr.DataArray]:
    items = [data] if isinstance(data, xr.DataArray) else list(data.values()) if variable is None else [data[variable]]
    if not (drawable := [item for item in items if item.ndim >= least_dims]):
        raise ValueError("There is nothing to draw: no input runs along a domain.")
    return drawable


def _panels(count: int, ax: Any) -> np.ndarray:
    if ax is not None:
        if np.size(ax) != count:
            raise ValueError(
                f"This figure has {count} panels, but ax has {np.size(ax)}. Pass variable= or n= for fewer."
            )
        return np.ravel(ax)
    from matplotlib import pyplot  # slow to import, and it picks a backend

    columns = min(count, 2)
    rows = ceil(count / columns)
    size = (6.4, 4.0) if count == 1 else (5.5 * columns, 3.3 * rows)
    axes = pyplot.subplots(rows, columns, figsize=size, layout="constrained", squeeze=False)[1].ravel()
    for spare in axes[count:]:
        spare.remove()
    return axes[:count]


def _labelled(data: Any) -> xr.DataArray:
    return data if isinstance(data, xr.DataArray) else xr.DataArray(data, dims=(SAMPLE, POINT)[-np.ndim(data) :])


def _loaded(data: xr.DataArray) -> xr.DataArray:
    return data.copy(data=on_host(data.variable).data).compute()


def _axis_of(data: xr.DataArray, domain: Any) -> tuple[Hashable, Hashable]:
    """The dimension that the curves run along, and the coordinate that holds their positions."""
    dataset = as_dataset(data, "X")
    found = domain_in(dataset, {data.dims[-1]: None}) if domain is None else read_domain(domain, [dataset])[0]
    if len(found) != 1:
        raise ValueError(f"Curves are drawn along one dimension; got {domain!r}. xarray's plot draws a field.")
    ((dim, names),) = found.items()
    return dim, names[0] if names else dim


def _line(data: xr.DataArray, position: Hashable) -> tuple[np.ndarray, np.ndarray]:
    """Positions and values with the points on the first axis, in order."""
    at = data[position].variable.set_dims(data.sizes).transpose(*data.dims).values
    at = at / np.timedelta64(1, "h") if at.dtype.kind == "m" else at.astype(str) if at.dtype.kind == "O" else at
    order = np.argsort(at, axis=0) if at.dtype.kind != "U" else np.indices(at.shape)[0]
    return np.take_along_axis(at, order, axis=0), np.take_along_axis(data.values, order, axis=0)


def _label(data: xr.DataArray) -> str:
    return label_from_attrs(data.assign_attrs(units="h") if data.dtype.kind == "m" else data)


def _where(data: xr.DataArray) -> str:
    """The labels of one sample, without its measurements such as latitude."""
    labels = {name: item.values[()] for name, item in data.coords.items() if not item.ndim and item.dtype.kind != "f"}
    shown = {
        name: np.datetime_as_string(v, "auto") if isinstance(v, np.datetime64) else v for name, v in labels.items()
    }
    return ", ".join(f"{name} {value}" for name, value in list(shown.items())[:3])
