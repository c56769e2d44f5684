"""One dimension of a domain: where its points lie, and how wide their cells are."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr
from numpy.lib.stride_tricks import sliding_window_view
from scipy.spatial import KDTree

from dfda.curves.calendars import NO_TIME, holds_dates, read_times
from dfda.records import Record

MICROSECONDS_AN_HOUR = 3.6e9


@dataclass
class Axis(Record):
    """`positions` is (points, 1), or (points, k) for points scattered in k dimensions. Times count hours."""

    dim: str
    names: tuple[str, ...]  # the variables that hold the positions; none if the points are just numbered
    positions: np.ndarray
    widths: np.ndarray
    units: tuple[str | None, ...]
    labels: np.ndarray | None = None  # set where the coordinate is text

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def scaled(self) -> np.ndarray:
        """The positions, with each column running from 0 to 1."""
        extent = np.ptp(self.positions, axis=0)
        return (self.positions - self.positions.min(axis=0)) / np.where(extent > 0, extent, 1)

    def place(self, coordinate: xr.DataArray) -> xr.DataArray:
        """Any coordinate values as positions on this axis."""
        seam = (self.positions.min() + self.positions.max()) / 2 - 180
        numbers = as_numbers(coordinate)
        return (numbers - seam) % 360 + seam if is_longitude(coordinate) else numbers

    def find_in(self, other: "Axis") -> np.ndarray | None:
        """Where each of these points is on `other`, or None if the two axes differ."""
        if self.positions.shape != other.positions.shape or (self.labels is None) != (other.labels is None):
            return None
        if self.labels is not None and other.labels is not None:
            order = np.argsort(other.labels)[np.argsort(np.argsort(self.labels))]
            return order if np.array_equal(other.labels[order], self.labels) else None
        if np.array_equal(self.positions, other.positions):
            return np.arange(len(self))
        # A coordinate that went through float32 is the same coordinate.
        distance, order = KDTree(other.positions).query(self.positions, k=2)
        close = distance[:, 0] <= np.minimum(0.01 * distance[:, 1], 1e-6 * np.abs(self.positions).max())
        return order[:, 0] if close.all() else None


def make_axis(dim: Hashable, size: int, coordinates: Sequence[xr.DataArray]) -> Axis:
    """The axis whose points lie at `coordinates`. Without any, they are evenly spaced."""
    if not size:
        raise ValueError(f"The domain dimension {dim!r} has no points.")
    names = tuple(str(coordinate.name) for coordinate in coordinates)
    units = tuple(None if _geographic(item) else item.attrs.get("units") for item in coordinates)
    if not coordinates or (coordinates[0].dtype.kind in "OSUT" and not holds_dates(coordinates[0])):
        labels = np.array(coordinates[0].values.tolist(), dtype=str) if coordinates else None
        axis = Axis(str(dim), names, np.arange(size, dtype=float)[:, None], np.ones(size), units, labels)
    else:
        positions = np.column_stack([_positions(coordinate) for coordinate in coordinates])
        axis = Axis(str(dim), names, positions, np.ones(size), units)
    if len(np.unique(axis.positions if axis.labels is None else axis.labels, axis=0)) < size:
        raise ValueError(f"The domain {dim!r} has duplicate positions. Drop or average the repeated points.")
    if len(coordinates) == 1:
        axis.widths = cell_widths(axis.positions[:, 0])
        if is_latitude(coordinates[0]):
            axis.widths *= np.maximum(np.cos(np.deg2rad(axis.positions[:, 0])), 0)
    return axis


def cell_widths(positions: np.ndarray) -> np.ndarray:
    """Half the distance between each point's neighbours. Beside an end or a hole, the step on its other side."""
    if len(positions) < 2:
        return np.ones(len(positions))
    order = np.argsort(positions)
    steps = np.diff(positions[order])
    sides = sliding_window_view(np.pad(np.where(_holes(steps), np.nan, steps), 1, constant_values=np.nan), 2)
    known = (~np.isnan(sides)).sum(axis=1)
    widths = np.empty(len(positions))
    widths[order] = np.where(known, np.nansum(sides, axis=1) / np.maximum(known, 1), np.median(steps))
    return widths


def is_latitude(coordinate: xr.DataArray) -> bool:
    return _geographic(coordinate) == "latitude"


def is_longitude(coordinate: xr.DataArray) -> bool:
    return _geographic(coordinate) == "longitude"


def as_numbers(coordinate: xr.DataArray) -> xr.DataArray:
    """A coordinate as floats, lazily if it is lazy. Dates and durations count hours."""
    if coordinate.dtype.kind == "m":
        return coordinate / np.timedelta64(1, "h")
    if holds_dates(coordinate):
        ticks = read_times(coordinate, coordinate.name)[1]
        return coordinate.copy(data=np.where(ticks == NO_TIME, np.nan, ticks / MICROSECONDS_AN_HOUR))
    if coordinate.dtype.kind not in "fiub":
        raise ValueError(f"The positions {coordinate.name!r} must be numbers or times; got {coordinate.dtype}.")
    return coordinate.astype(float)


def _geographic(coordinate: xr.DataArray) -> str | None:
    units = str(coordinate.attrs.get("units", "")).lower().replace("degrees", "degree").replace("_", "")
    names = {str(coordinate.name).lower(), coordinate.attrs.get("standard_name")}
    for kind, side in (("latitude", "north"), ("longitude", "east")):
        named = names & {kind, kind[:3], f"nav_{kind[:3]}", f"grid_{kind}", f"r{kind[:3]}"}
        if units in (f"degree{side}", f"degree{side[0]}") or (named and not units.startswith("rad")):
            return kind
    return None


def _positions(coordinate: xr.DataArray) -> np.ndarray:
    values = coordinate.values
    values = values.astype(float) if values.dtype.kind in "fiu" else as_numbers(coordinate).values
    if not np.isfinite(values).all():
        raise ValueError(f"The domain coordinate {coordinate.name!r} has missing or infinite positions.")
    if is_latitude(coordinate) and np.abs(values).max() > 90.001:
        raise ValueError(f"The latitude {coordinate.name!r} must be in degrees, from -90 to 90.")
    return _unwrap(values) if is_longitude(coordinate) else values


def _unwrap(longitudes: np.ndarray) -> np.ndarray:
    """Longitudes that increase eastward from the box's western edge, the same in either convention."""
    turned = longitudes - 360 * np.floor((longitudes + 1e-4) / 360)  # a rounding error below 0 is not 360
    ordered = np.sort(turned)
    gaps = np.diff(ordered, prepend=ordered[-1] - 360)
    west = ordered[gaps.argmax() if gaps.max() > 1.01 * gaps[0] else 0]
    return np.where(turned < west, turned + 360, turned)


def _holes(steps: np.ndarray) -> np.ndarray:
    """Which steps are holes, as opposed to the wide cells of an axis that is uneven by design."""
    if len(steps) < 3:
        return np.zeros(len(steps), bool)
    around = sliding_window_view(np.pad(steps, 3), 7)
    holes = steps > 10 * np.delete(around, 3, axis=1).max(axis=1)
    usual = np.median(steps)
    if np.mean(np.abs(steps - usual) < 0.12 * usual) >= 0.7:  # regular, give or take the lengths of months
        before, after = around[:, 2], around[:, 4]
        # A run of equal long steps is a coarser stretch of the axis.
        alone = ~np.isclose(steps, before, rtol=0.12) & ~np.isclose(steps, after, rtol=0.12)
        returns = np.maximum.accumulate((steps < 1.12 * usual)[::-1])[::-1] & np.maximum.accumulate(
            steps < 1.12 * usual
        )
        holes |= (steps > 1.5 * usual) & alone & returns
    return holes
