"""Read predicted curves off at other positions than their grid's."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from dfda.curves.axes import Axis, is_longitude
from dfda.curves.layout import Layout

OLD = "dfda_old_"


def interpolate(prediction: Any, layout: Layout, at: Any) -> Any:
    """`prediction` at the positions `at`, linearly; NaN more than half a step outside its grid.

    `at` is an array or DataArray for one axis, or a mapping or Dataset with one for each axis to move.
    """
    axes = {axis.dim: axis for variable in layout.variables for axis in variable.grid.axes}
    if layout.kind == "array":
        raise ValueError("at= needs a model that was fitted on xarray objects.")
    wanted = _positions_by_axis(at, axes)
    result = prediction.drop_vars([name for name, item in prediction.coords.items() if set(item.dims) & set(wanted)])
    result = result.rename({dim: OLD + dim for dim in wanted})
    for dim, positions in wanted.items():
        # The prediction's own coordinate knows whether this is a longitude.
        known = prediction[dim] if dim in prediction.coords else positions
        named = positions.rename("longitude" if is_longitude(known) else "position").drop_attrs()
        result = _along(result, axes[dim], axes[dim].place(named).drop_vars(list(wanted), errors="ignore"))
    attrs: dict = {dim: prediction[dim].attrs if dim in prediction.coords else {} for dim in wanted}
    return result.assign_coords({dim: (item.dims, item.data, attrs[dim]) for dim, item in wanted.items()})


def _positions_by_axis(at: Any, axes: dict[str, Axis]) -> dict[str, xr.DataArray]:
    if isinstance(at, xr.Dataset):
        at = {dim: at[dim] for dim in axes if dim in at.variables}
    elif not isinstance(at, Mapping):
        dims = [at.name] if getattr(at, "name", None) in axes else list(axes)
        at = {dims[0]: at} if len(dims) == 1 else {}
    if not at:
        raise ValueError(f"at= must map some of the output's axes, {list(axes)}, to positions.")
    wanted = {}
    for dim, positions in at.items():
        axis = axes.get(dim)
        if axis is None or axis.positions.shape[1] != 1 or axis.labels is not None or len(axis) < 2:
            raise ValueError(f"at= takes positions along the numeric axes among {list(axes)}; got {dim!r}.")
        if not isinstance(positions, xr.DataArray):
            positions = xr.DataArray(np.asarray(positions), dims=[dim] * np.ndim(positions))
        wanted[dim] = positions
    return wanted


def _along(data: Any, axis: Axis, positions: xr.DataArray) -> Any:
    if isinstance(data, xr.Dataset):
        return data.map(_along, args=(axis, positions), keep_attrs=True)
    if OLD + axis.dim not in data.dims:
        return data
    result = xr.apply_ufunc(
        _read_off,
        data,
        positions.reset_coords(drop=True).reindex_like(data),
        input_core_dims=[[OLD + axis.dim], []],
        kwargs={"grid": axis.positions[:, 0]},
        dask="parallelized",
        output_dtypes=[float],
        keep_attrs=True,
    )
    return result.rename(data.name)


def _read_off(curves: np.ndarray, positions: np.ndarray, grid: np.ndarray) -> np.ndarray:
    order = np.argsort(grid)
    edges = np.pad(grid[order], 1, mode="reflect", reflect_type="odd")
    place = np.interp(positions, edges, np.arange(-1, len(grid) + 1))
    inside = np.abs(place - (len(grid) - 1) / 2) <= len(grid) / 2
    place = np.where(inside, place, 0).clip(0, len(grid) - 1)
    shape = np.broadcast_shapes(curves.shape[:-1], place.shape)
    curves = np.broadcast_to(curves, (*shape, len(grid)))
    low, high = (
        np.take_along_axis(curves, np.broadcast_to(order[side(place).astype(int)], shape)[..., None], -1)[..., 0]
        for side in (np.floor, np.ceil)
    )
    return np.where(inside, low + place % 1 * (high - low), np.nan)
