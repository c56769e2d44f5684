"""Write a Zarr group so that readers see all of it or none of it.

Each write fills a fresh sub-group, a *generation*. One record in the root's attributes names the current
generation, and replacing that record is the only step that changes what readers see. Object stores cannot
rename, but they do replace one key atomically.
"""

from __future__ import annotations

import re
import uuid
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import zarr
from zarr.abc.store import ByteRequest, Store
from zarr.core.buffer import Buffer, BufferPrototype
from zarr.storage import LocalStore, WrapperStore

from dfda.engine import keys
from dfda.engine.keys import Location

NODE = "zarr.json"
GENERATION = re.compile(r"generation-[0-9a-f]{12}")
KILLED_ROOT_WRITE = re.compile(r"zarr\.[0-9a-f]{32}\.partial")

Record = dict[str, Any]


class HalfWritten(ValueError):
    """The first write to a place has not finished."""


@contextmanager
def publish(
    path: Location,
    kind: str,
    version: int,
    *,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    at_root: bool = False,
) -> Iterator[tuple[zarr.Group, dict[str, Any]]]:
    """Yield an empty group and a metadata dict to fill; a clean exit makes both visible at once.

    Parameters
    ----------
    path
        A local path, a URL or a zarr Store.
    kind, version
        What is stored, such as ``"model"``, and its format version.
    overwrite
        Replace earlier content of the same kind. Anything else is never touched.
    storage_options
        Passed to fsspec for a URL.
    at_root
        Finish by moving the group's members to the root, where other Zarr readers look.

    Raises
    ------
    FileExistsError
        If `path` holds something that may not be replaced.
    """
    store = keys.as_store(path, storage_options)
    earlier = _replaceable_record(store, str(path), kind, overwrite)
    earlier_root = earlier and keys.read_json(store, NODE)
    folder_is_new = isinstance(store, LocalStore) and not store.root.exists()
    generation = f"generation-{uuid.uuid4().hex[:12]}"
    old_members = (earlier or {}).get("members", [])
    _write_record(store, {**(earlier or {"kind": kind, "format_version": version}), "writing": generation})
    try:
        metadata: dict[str, Any] = {}
        yield zarr.create_group(store, path=generation, zarr_format=3), metadata
        if not _is_writing(store, generation):
            raise RuntimeError(f"Another write to {path} began during this one, which is therefore discarded.")
        written = [key.removeprefix(f"{generation}/") for key in keys.keys_under(store, generation)]
        record = {"kind": kind, "format_version": version, "current": generation, "metadata": metadata}
        _write_record(store, record := {**record, "files": len(written), "members": old_members})
    except BaseException:
        with suppress(Exception):  # the first error is the one to report
            _abandon(store, generation, earlier_root, folder_is_new)
        raise
    names = keys.top_level_names(store)
    # Generations go first: their absence is what tells open readers that the content was replaced.
    for name in [*filter(GENERATION.fullmatch, names - {generation}), *old_members]:
        keys.delete_folder(store, name)
    if at_root:
        _move_to_root(store, record, written)


def open_published(
    path: Location, kind: str, version: int, storage_options: Mapping[str, Any] | None = None
) -> tuple[zarr.Group, dict[str, Any]]:
    """Return the read-only group and the metadata that `publish` last completed at `path`.

    The group's arrays raise, instead of reading as fill values, once a later write has replaced them.

    Raises
    ------
    FileNotFoundError
        If nothing is there.
    ValueError
        If the content is half-written, damaged, foreign, of another kind or of a format newer than `version`.
    """
    store = keys.as_store(path, storage_options)
    record = _read_record(store, str(path))
    if record is None:
        raise FileNotFoundError(f"There is nothing at {path}.")
    if record["kind"] != kind:
        raise ValueError(f"{path} is a dfda {record['kind']} store, not a {kind} store.")
    if record["format_version"] > version:
        raise ValueError(
            f"{path} has format version {record['format_version']}, and this dfda reads up to {version}. Upgrade dfda."
        )
    if "current" not in record:
        raise HalfWritten(f"{path} is incomplete: it is half-written, by a write that was interrupted or still runs.")
    generation, at_root = record["current"], record.get("at_root", False)
    folders = [generation, *record["members"]] if at_root else [generation]
    found = sum(len(keys.keys_under(store, folder)) for folder in folders)
    if found < record["files"]:
        raise ValueError(f"{path} is damaged or incomplete: only {found} of its {record['files']} files are there.")
    guarded = _GenerationReader(store, generation, at_root)
    try:
        group = zarr.open_group(guarded, path="" if at_root else generation, mode="r", use_consolidated=False)
    except (ValueError, OSError) as error:
        raise ValueError(f"{path} is damaged: {error}") from error
    return group, record["metadata"]


class _GenerationReader(WrapperStore):
    """A read-only store that fails once its generation is gone. Zarr alone would return fill values."""

    def __init__(self, store: Store, generation: str, at_root: bool) -> None:
        super().__init__(store)
        self.generation = generation
        self.at_root = at_root

    @property
    def read_only(self) -> bool:
        return True

    def _check_writable(self) -> None:
        raise ValueError(f"{self._store} was opened read-only.")

    async def set(self, key: str, value: Buffer) -> None:
        self._check_writable()

    async def delete(self, key: str) -> None:
        self._check_writable()

    async def get(self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None) -> Buffer | None:
        value = await super().get(key, prototype, byte_range)
        # At the root, a later write reuses the same keys.
        if (value is None or self.at_root) and not await self._store.exists(f"{self.generation}/{NODE}"):
            raise RuntimeError(f"{self._store} was overwritten or deleted after it was opened. Open it again.")
        return value


def _read_record(store: Store, shown: str) -> Record | None:
    """Return dfda's record, or None for an empty place. Anything else is a ValueError."""
    names = {name for name in keys.top_level_names(store) if not KILLED_ROOT_WRITE.fullmatch(name)}
    if not names:
        return None
    foreign = ValueError(f"{shown} was not written by dfda, or its completion mark is missing.")
    if NODE not in names:
        raise foreign
    try:
        record = keys.read_json(store, NODE).get("attributes", {}).get("dfda")
    except (ValueError, AttributeError) as error:
        raise ValueError(f"{shown} is damaged: its {NODE} cannot be read ({error}).") from error
    if not isinstance(record, dict) or "kind" not in record:
        raise foreign
    # xarray copies attributes, so a store derived from ours has our record, but not our generation.
    if record.get("at_root") and record.get("current") not in names:
        raise foreign
    needed = {"files", "members", "metadata"} if "current" in record else set()
    if not isinstance(record.get("format_version"), int) or not needed <= record.keys():
        raise ValueError(f"{shown} is damaged, or of an unknown format version: its dfda record lacks entries.")
    return record


def _write_record(store: Store, record: Record) -> None:
    attributes = {**record.get("attributes", {}), "dfda": record}
    keys.write_json(store, NODE, {"zarr_format": 3, "node_type": "group", "attributes": attributes})


def _replaceable_record(store: Store, shown: str, kind: str, overwrite: bool) -> Record | None:
    if store.read_only or not store.supports_deletes:
        raise ValueError(f"Cannot write to {shown}: the store must allow writing and deleting.")
    advice = "It is never replaced, even with overwrite=True: choose another path, or remove it yourself."
    try:
        record = _read_record(store, shown)
    except ValueError as error:
        raise FileExistsError(f"{error} {advice}") from None
    if record is not None and record["kind"] != kind:
        raise FileExistsError(f"{shown} is a dfda {record['kind']} store, not a {kind} store. {advice}")
    if record is not None and "current" in record and not overwrite:
        raise FileExistsError(f"{shown} already exists. Pass overwrite=True to replace it.")
    return record


def _is_writing(store: Store, generation: str) -> bool:
    return (_read_record(store, str(store)) or {}).get("writing") == generation


def _abandon(store: Store, generation: str, earlier_root: Any, folder_is_new: bool) -> None:
    record = _read_record(store, str(store)) or {}
    if record.get("current") == generation:  # interrupted just after the switch
        return
    keys.delete_folder(store, generation)
    if record.get("writing") != generation:
        return
    if earlier_root is not None:
        keys.write_json(store, NODE, earlier_root)
    elif keys.top_level_names(store) == {NODE}:  # tasks still running may have written again
        keys.delete_key(store, NODE)
        if folder_is_new and isinstance(store, LocalStore):
            store.root.rmdir()


def _move_to_root(store: Store, record: Record, written: list[str]) -> None:
    """Copy the current generation's members to the root. Readers use the generation until the copy is whole."""
    generation = record["current"]
    members = sorted({key.split("/")[0] for key in written} - {NODE})
    if keys.top_level_names(store).intersection(members):  # someone else's, so the data stays where it is
        _write_record(store, {**record, "members": []})
        return
    _write_record(store, record := {**record, "members": members})
    # Chunks before metadata, so that other readers never find an array with chunks missing.
    for is_metadata in (False, True):
        batch = [key for key in written if key != NODE and key.endswith(NODE) == is_metadata]
        keys.copy_keys(store, {f"{generation}/{key}": key for key in batch})
    attributes = keys.read_json(store, f"{generation}/{NODE}").get("attributes", {})
    _write_record(store, {**record, "at_root": True, "attributes": attributes})
    for member in members:
        keys.delete_folder(store, f"{generation}/{member}")
    with warnings.catch_warnings(action="ignore"):  # not yet in the Zarr 3 specification, but xarray asks for it
        zarr.consolidate_metadata(store)
