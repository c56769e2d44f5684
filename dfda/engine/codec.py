"""Python values as JSON plus Zarr arrays. Reading builds registered records and runs no code from the store."""

import dataclasses
import datetime
import math
import zlib
from typing import Any

import cftime
import numpy as np
import pandas as pd
import xarray as xr
import zarr
from sklearn.pipeline import Pipeline

from dfda.engine.blocks import Blocks
from dfda.engine.calls import Call
from dfda.numerics.arrays import on_gpu, to_host
from dfda.records import Record, saved_name

INLINE_VALUES = 2048  # smaller arrays go in the JSON, as each Zarr array costs milliseconds
CHUNK_VALUES = 2**23
EPOCH = "microseconds since 1970-01-01"


def write(value: Any, group: zarr.Group | None) -> Any:
    """The JSON form of `value`. Large arrays go to `group`; without one, they leave a checksum only."""
    return _Writer(group).encode(value)


def read(tree: Any, group: zarr.Group, eager_bytes: float) -> Any:
    """The inverse of `write`. `Blocks` larger than `eager_bytes` stay in the store until they are used."""
    return _Reader(group, eager_bytes).decode(tree)


def save_block(array: Any, group: zarr.Group | None, name: str) -> dict[str, Any]:
    array = np.ascontiguousarray(to_host(array))
    if group is not None:
        chunks = (min(max(array.size, 1), CHUNK_VALUES),)
        options: Any = {"compressors": None, "overwrite": True, "config": {"write_empty_chunks": True}}
        group.create_array(name, shape=(array.size,), dtype=array.dtype, chunks=chunks, **options)[:] = array.ravel()
    return {"name": name, "shape": list(array.shape), "bytes": array.nbytes, "crc32": zlib.crc32(array.ravel().data)}


def load_block(entry: dict[str, Any], group: zarr.Group) -> np.ndarray:
    """A chunk that is missing or altered would otherwise read as plausible numbers."""
    try:
        array = np.asarray(group[entry["name"]][:])  # type: ignore[index]
        if zlib.crc32(array.data) != entry["crc32"]:
            raise ValueError("its checksum is wrong")
        return array.reshape(entry["shape"])
    except (KeyError, ValueError, OSError) as error:
        raise ValueError(
            f"The array {entry['name']} in {group.store} is damaged, or out of this machine's reach: {error}"
        ) from error


class _Writer:
    def __init__(self, group: zarr.Group | None) -> None:
        self.group, self.count = group, 0

    def encode(self, value: Any) -> Any:
        if isinstance(value, np.generic) and value.dtype.kind in "biufU":
            value = value.item()
        if value is None or isinstance(value, bool | int | str) or (isinstance(value, float) and math.isfinite(value)):
            return value
        if isinstance(value, list):
            return [self.encode(item) for item in value]
        return dict([self._tagged(value)])

    def _tagged(self, value: Any) -> tuple[str, Any]:
        match value:
            case float():
                return "float", repr(value)
            case bytes():
                return "bytes", value.hex()
            case tuple() | range():
                return "tuple", self.encode(list(value))
            case dict():
                return "dict", [self.encode([key, item]) for key, item in value.items()]
            case Record() if dataclasses.is_dataclass(value):
                fields = {field.name: self.encode(getattr(value, field.name)) for field in dataclasses.fields(value)}
                return "record", [saved_name(type(value)), fields]
            case Record() if hasattr(value, "saved_state"):
                return "estimator", [saved_name(type(value)), *self.encode(list(value.saved_state()))]
            case Pipeline():
                return "pipeline", self.encode(list(value.steps))
            case xr.Variable():
                return "variable", self.encode([value.dims, value.values, plain_attributes(value.attrs)])
            case xr.DataArray():
                return "data_array", self.encode([value.variable, dict(value.coords.variables), value.name])
            case xr.Dataset():
                variables = {name: value.variables[name] for name in value.data_vars}
                return "dataset", self.encode([variables, dict(value.coords.variables), plain_attributes(value.attrs)])
            case cftime.datetime():
                return "date", [value.calendar, int(cftime.date2num(value, EPOCH, value.calendar))]
            case datetime.datetime() | datetime.timedelta():
                return "scalar", self.encode(pd.Series([value]).values)
            case np.generic():
                return "scalar", self.encode(np.array([value]))
            case Blocks():
                return "blocks", self._blocks(value)
            case _ if isinstance(value, np.ndarray) or on_gpu(value):
                return self._array(to_host(value))
        raise TypeError(
            f"A {type(value).__name__} cannot be saved: {value!r}. A kernel of your own must be a dataclass."
        )

    def _array(self, array: np.ndarray) -> tuple[str, Any]:
        if array.dtype.kind in "mM":
            return "times", [array.dtype.str, self.encode(array.astype(np.int64))]
        if array.dtype.kind in "biuf" and (array.size > INLINE_VALUES or not np.isfinite(array).all()):
            return "stored", {**save_block(array, self.group, self._name()), "shape": list(array.shape)}
        values = array.ravel().tolist()
        dtype = "O" if array.dtype.kind == "T" else array.dtype.str
        return "array", [dtype, list(array.shape), values if array.dtype.kind in "biuf" else self.encode(values)]

    def _blocks(self, blocks: Blocks) -> list[dict[str, Any]]:
        """Workers write their own blocks. Those that they put where this process cannot see go through it."""
        names = Blocks(self._name() for _ in blocks.parts)
        calls = [Call(save_block, part, self.group, name) for part, name in zip(blocks.parts, names.parts, strict=True)]
        entries = Blocks(calls, blocks.client).compute()
        for part, name in zip(blocks.parts, names.parts, strict=True):
            if blocks.client and self.group is not None and name not in self.group:
                save_block(Blocks([part], blocks.client).compute()[0], self.group, name)
        return entries

    def _name(self) -> str:
        self.count += 1
        return f"array-{self.count}"


class _Reader:
    def __init__(self, group: zarr.Group, eager_bytes: float) -> None:
        self.group, self.eager_bytes = group, eager_bytes

    def decode(self, tree: Any) -> Any:
        if isinstance(tree, list):
            return [self.decode(item) for item in tree]
        if not isinstance(tree, dict):
            return tree
        ((tag, content),) = tree.items()
        match tag:
            case "float":
                return float(content)
            case "bytes":
                return bytes.fromhex(content)
            case "tuple":
                return tuple(self.decode(content))
            case "dict":
                return dict(self.decode(content))
            case "record":
                return _registered(content[0])(**{name: self.decode(item) for name, item in content[1].items()})
            case "estimator":
                return _registered(content[0]).from_saved_state(*self.decode(content[1:]))
            case "pipeline":
                return Pipeline(self.decode(content))
            case "variable":
                return xr.Variable(*self.decode(content))
            case "data_array":
                variable, coords, name = self.decode(content)
                return xr.DataArray(variable, coords, name=name)
            case "dataset":
                return xr.Dataset(*self.decode(content))
            case "date":
                return cftime.num2date(content[1], EPOCH, content[0])
            case "scalar":
                return self.decode(content)[0]
            case "times":
                return self.decode(content[1]).astype(content[0])
            case "stored":
                return load_block(content, self.group)
            case "array":
                dtype, shape, values = content
                return np.array(values if np.dtype(dtype).kind in "biuf" else self.decode(values), dtype).reshape(shape)
            case "blocks":
                blocks = Blocks(Call(load_block, entry, self.group) for entry in content)
                return blocks.persist() if sum(entry["bytes"] for entry in content) <= self.eager_bytes else blocks
        raise ValueError(f"unknown kind of value {tag!r}")


def plain_attributes(attrs: dict[Any, Any]) -> dict[Any, Any]:
    """Attributes with anything but text, numbers and arrays of them turned into text."""
    plain = str | bytes | int | float | np.generic | np.ndarray | list | tuple | dict | None
    return {key: value if isinstance(value, plain) else str(value) for key, value in attrs.items()}


def _registered(name: str) -> Any:
    if name not in Record.registry:
        raise ValueError(f"it uses the class {name!r}, which is not defined here. If it is your own, import it first")
    return Record.registry[name]
