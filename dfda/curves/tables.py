"""Turn a long table, with one row per observation, into curves."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from dfda.curves.columns import read_labels, read_values
from dfda.curves.cutting import cut
from dfda.curves.gathering import EMPTY, index_table, ranks, take
from dfda.curves.placing import POINT, is_shared

Columns = str | Sequence[str]
SPARSEST_SAMPLES = 20  # sample columns are crossed unless that makes this many empty curves for each real one...
FEW_SAMPLES = 10_000  # ...and more curves than this


@dataclass(frozen=True)
class _Axes:
    """Dimensions, with each row's index along them and their coordinates."""

    sizes: dict[Hashable, int]
    codes: list[np.ndarray]
    coords: dict[Hashable, Any]

    def flat(self, n_rows: int) -> np.ndarray:
        return np.ravel_multi_index(self.codes, list(self.sizes.values())) if self.codes else np.zeros(n_rows, int)


def from_table(
    table: pd.DataFrame, sample: Columns = (), point: Columns = (), *, into: str | None = None, **cut_options: Any
) -> xr.Dataset:
    """Turn a long table into a Dataset of curves.

    Numeric columns become variables: scalar ones if they are constant within each sample. Text and time columns
    become coordinates. Rows may come in any order, and exact repeats count once.

    Parameters
    ----------
    table
        One row per observation. Named index levels count as columns.
    sample
        The column or columns that tell curves apart; each becomes a dimension. None for a single series.
    point
        The column or columns of positions: numbers, or times. Times with a zone are read in UTC.
    into, **cut_options
        If given, `cut` the series along `point` with these arguments.

    Returns
    -------
    Dataset
        If the samples share a grid, `point` is an ordinary dimension. If not, curves are padded with NaN along
        ``point``, and each position column is a coordinate on the sample dimensions and ``point``.

    Examples
    --------
    >>> days = from_table(reports, sample="station", point="time", into="day")  # doctest: +SKIP
    """
    samples, points = ([names] if isinstance(names, str) else list(names or ()) for names in (sample, point))
    if (into is None and cut_options) or (into is not None and len(points) != 1):
        raise ValueError(f"Cutting needs into= and one point column; got into={into!r}, {points} and {cut_options}.")
    table = _read(table, samples, points)
    curves = _sample_axes(table, samples)
    along = _point_axes(table, points, curves.flat(len(table)))
    sizes = {**curves.sizes, **along.sizes}
    rows = index_table([*curves.codes, *along.codes], np.arange(len(table)), list(sizes.values()))

    dataset = xr.Dataset(coords={**curves.coords, **along.coords})
    for name in table.columns.difference(list(dataset.coords), sort=False):
        values = table[name].to_numpy()
        variable = None if name in points else _per_sample(values, curves)
        if variable is None:
            variable = xr.Variable(list(sizes), take(values, rows))
        is_input = name not in points and values.dtype.kind in "biuf"
        dataset = dataset.assign({name: variable}) if is_input else dataset.assign_coords({name: variable})
    return dataset if into is None else cut(dataset, points[0], into, **cut_options)


def _read(table: pd.DataFrame, samples: list[str], points: list[str]) -> pd.DataFrame:
    """Return the table with plain types and one row for each place, or say what is wrong with it."""
    if not isinstance(table, pd.DataFrame):
        raise TypeError(f"table must be a pandas DataFrame, as pandas.read_csv gives; got {type(table).__name__}.")
    if levels := [name for name in table.index.names if name is not None and name not in table.columns]:
        table = table.reset_index(levels)
    table = table.rename(columns=lambda name: name.strip() if isinstance(name, str) else name)
    keys = samples + points
    if not points or len(set(keys)) < len(keys) or not set(keys) <= set(table.columns):
        raise ValueError(f"sample={samples} and point={points} must name different columns among {list(table)}.")
    if table.columns.has_duplicates:
        raise ValueError(f"The table has several columns named {table.columns[table.columns.duplicated()][0]!r}.")
    # Trailing separators make nameless, empty columns.
    names = [name for name in table if not (str(name).startswith("Unnamed: ") and table[name].isna().all())]
    columns = {name: (read_labels if name in samples else read_values)(table[name]) for name in names}
    table = pd.DataFrame(columns).dropna(how="all")
    if table.empty:
        raise ValueError("The table has no rows.")
    for name in keys:
        if table[name].hasnans:
            row = table.index[table[name].isna()][0]
            raise ValueError(f"Row {row} has no {name!r}. Drop such rows with table.dropna(subset=[{name!r}]).")
        if name in points and table[name].dtype == object:
            raise ValueError(f"The positions in {name!r} must be numbers or times; got {table[name].iloc[0]!r}.")
    if table.duplicated(keys).any():
        table = table.drop_duplicates()
        if (clashes := table.duplicated(keys)).any():
            raise ValueError(
                f"There are duplicate positions with different values ({clashes.sum()}, first at "
                f"{table[clashes][keys].astype(str).iloc[0].to_dict()}). Add a sample column, or choose with "
                f"table.drop_duplicates({keys}, keep='last')."
            )
    return table


def _crossed(table: pd.DataFrame, names: list[str]) -> _Axes:
    """One dimension for each column, with its distinct values in order."""
    found = {name: pd.factorize(table[name].to_numpy(), sort=True) for name in names}
    sizes: dict[Hashable, int] = {name: len(labels) for name, (_, labels) in found.items()}
    return _Axes(sizes, [codes for codes, _ in found.values()], {name: labels for name, (_, labels) in found.items()})


def _sample_axes(table: pd.DataFrame, samples: list[str]) -> _Axes:
    axes = _crossed(table, samples)
    if len(samples) < 2:
        return axes
    codes = table.groupby(samples).ngroup().to_numpy()
    _, firsts = np.unique(codes, return_index=True)
    if math.prod(axes.sizes.values()) <= max(SPARSEST_SAMPLES * firsts.size, FEW_SAMPLES):
        return axes
    return _Axes(
        {"sample": firsts.size}, [codes], {name: ("sample", table[name].to_numpy()[firsts]) for name in samples}
    )


def _point_axes(table: pd.DataFrame, points: list[str], curves: np.ndarray) -> _Axes:
    grid = _crossed(table, points)
    n_curves, n_positions = int(np.count_nonzero(np.bincount(curves))), math.prod(grid.sizes.values())
    if all(is_shared(codes, n_curves, n_positions) for codes in grid.codes):
        return grid
    slots = ranks(curves, grid.flat(len(table)))
    name = f"{POINT}_number" if POINT in table.columns else POINT
    return _Axes({name: slots.max() + 1}, [slots], {})


def _per_sample(values: np.ndarray, curves: _Axes) -> xr.Variable | None:
    """Return a column on the fewest sample dimensions that determine it; None if it varies within a curve."""
    if pd.isna(values).all():
        return None
    identities = pd.factorize(values)[0]
    single = [
        _Axes({dim: curves.sizes[dim]}, [codes], {}) for dim, codes in zip(curves.sizes, curves.codes, strict=True)
    ]
    for axes in (*single, curves) if len(single) != 1 else single:
        groups = axes.flat(values.size)
        rows = index_table([groups], np.arange(values.size), [math.prod(axes.sizes.values())])
        if np.count_nonzero(rows != EMPTY) < values.size and (identities[rows[groups]] == identities).all():
            return xr.Variable(list(axes.sizes), take(values, rows).reshape(list(axes.sizes.values())))
    return None
