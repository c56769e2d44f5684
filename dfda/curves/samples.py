"""The sample dimensions: their labels, how they are cut into blocks, and an id for each sample."""

from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property, reduce
from itertools import accumulate, pairwise, product
from math import prod

import numpy as np
import xarray as xr

from dfda.numerics.arrays import pieces

Chunks = tuple[tuple[int, ...], ...]
Cell = tuple[slice, ...]


class Samples:
    """A sample's id is its rank by label, so splits and subsamples do not depend on the data's layout."""

    def __init__(self, dataset: xr.Dataset, dims: Sequence[Hashable]) -> None:
        self.dims = tuple(dims)
        self.shape = tuple(dataset.sizes[dim] for dim in dims)
        self.size = prod(self.shape)
        if not self.size:
            raise ValueError(
                f"There are no samples: the sample dimensions are {dict(zip(dims, self.shape, strict=True))}."
            )
        others = [name for name, item in dataset.coords.variables.items() if not set(item.dims) <= set(dims)]
        self.labels = dataset.drop_vars([*dataset.data_vars, *others])

    def match(self, other: xr.Dataset, role: str, owner: str = "X") -> xr.Dataset:
        """`other` with its samples in this order: by label, or by length where either has no index."""
        for dim, size in zip(self.dims, self.shape, strict=True):
            if dim not in other.dims:
                continue
            if other.sizes[dim] != size:
                raise ValueError(
                    f"{owner} and {role} have inconsistent numbers of samples, so their labels disagree: "
                    f"{size} and {other.sizes[dim]} along {dim!r}. Select the same ones, as with xarray.align."
                )
            ours, theirs = self.labels.indexes.get(dim), other.indexes.get(dim)
            if ours is not None and theirs is not None and not ours.equals(theirs):
                order = theirs.get_indexer(ours) if ours.is_unique and theirs.is_unique else np.full(size, -1)
                if (order < 0).any():
                    raise ValueError(
                        f"The {dim!r} labels of {owner} and {role} disagree or repeat, as at {ours[order.argmin()]!r}. "
                        "Select the same ones; to pair each curve with a later one, use dfda.lag."
                    )
                other = other.isel({dim: order})
        return other

    def spread(self, variable: xr.Variable) -> np.ndarray:
        """The values of a variable along sample dimensions, shaped to broadcast against `shape`."""
        return variable.set_dims({dim: variable.sizes.get(dim, 1) for dim in self.dims}).transpose(*self.dims).values

    def id_parts(self, cell: Cell) -> list[np.ndarray | range]:
        """What `join_ids` needs to make a cell's ids, in a form small enough for a task."""
        return [part[rows] for part, rows in zip(self._id_parts, cell, strict=True)]

    def ids(self) -> np.ndarray:
        return join_ids(self._id_parts).reshape(self.shape)

    def look_up(self, table: np.ndarray, ids: np.ndarray) -> np.ndarray:
        """The entries for some `ids` of a table that broadcasts against `shape`."""
        index = []
        for part, stride, size in zip(self._id_parts, self._strides, self.shape, strict=True):
            rank = ids // stride % size
            index.append(rank if isinstance(part, range) else np.argsort(part)[rank])
        return np.broadcast_to(table, self.shape)[tuple(index)]

    @cached_property
    def _strides(self) -> list[int]:
        sizes = dict(zip(map(str, self.dims), self.shape, strict=True))
        return [prod(size for other, size in sizes.items() if other > dim) for dim in sizes]

    @cached_property
    def _id_parts(self) -> list[np.ndarray | range]:
        parts: list[np.ndarray | range] = []
        for dim, size, stride in zip(self.dims, self.shape, self._strides, strict=True):
            index = self.labels.indexes.get(dim)
            if index is None or index.is_monotonic_increasing:
                parts.append(range(0, size * stride, stride))
            else:
                ranks = np.empty(size, np.int64)
                ranks[(index.astype(str) if "mixed" in index.inferred_type else index).argsort()] = np.arange(size)
                parts.append(ranks * stride)
        return parts


def join_ids(parts: Sequence[np.ndarray | range]) -> np.ndarray:
    arrays = [np.arange(part.start, part.stop, part.step) if isinstance(part, range) else part for part in parts]
    return reduce(np.add.outer, arrays, np.zeros((), np.int64)).ravel()


def cells(chunks: Chunks) -> Iterator[Cell]:
    """The slices of every block, in C order."""
    return product(*([slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))] for sizes in chunks))


def shape_of(cell: Cell) -> tuple[int, ...]:
    return tuple(rows.stop - rows.start for rows in cell)


def fit_chunks(chunks: Chunks, limit: int) -> Chunks:
    """Split large chunks and join small neighbours, for blocks of up to `limit` entries."""
    fitted = [tuple(size for size in sizes if size) for sizes in chunks]

    def room(axis: int) -> int:
        return max(limit // prod(max(sizes) for other, sizes in enumerate(fitted) if other != axis), 1)

    for axis, sizes in enumerate(fitted):
        fitted[axis] = tuple(part.stop - part.start for size in sizes for part in pieces(size, room(axis)))
    for axis in reversed(range(len(fitted))):
        joined, most = [0], room(axis)
        for size in fitted[axis]:
            if joined[-1] and joined[-1] + size > most:
                joined.append(0)
            joined[-1] += size
        fitted[axis] = tuple(joined)
    return tuple(fitted)
