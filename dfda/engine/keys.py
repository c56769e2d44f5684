"""A path, URL or store as a plain set of keys: list, read, copy and delete, without asynchronous calls."""

from __future__ import annotations

import asyncio
import json
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from zarr.abc.store import Store
from zarr.core.buffer import default_buffer_prototype
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore

Location = str | os.PathLike[str] | Store
COPIES_AT_ONCE = 16


def as_store(path: Location, storage_options: Mapping[str, Any] | None = None) -> Store:
    """Return the store at `path`, creating nothing."""
    if isinstance(path, Store):
        return path
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"Expected a path, a URL or a zarr Store; got {type(path).__name__}.")
    text = os.fspath(path).removeprefix("file://")
    if "://" in text:
        return FsspecStore.from_url(text.rstrip("/"), storage_options=dict(storage_options or {}))
    # Absolute, because workers have their own working directory.
    return LocalStore(Path(text).expanduser().absolute())


def top_level_names(store: Store) -> set[str]:
    """Return the files and folders at the top of `store`."""
    if isinstance(store, LocalStore) and store.root.is_file():
        return {store.root.name}
    return set(_listed(store, store.list_dir("")))


def keys_under(store: Store, folder: str) -> list[str]:
    """Return every key below `folder`."""
    return _listed(store, store.list_prefix(f"{folder}/"))


def read_json(store: Store, key: str) -> Any:
    """Return the document at `key`, or None if there is none."""
    value = sync(store.get(key, default_buffer_prototype()))
    return None if value is None else json.loads(value.to_bytes())


def write_json(store: Store, key: str, document: Any) -> None:
    """Replace the document at `key` in one step."""
    text = json.dumps(document, indent=2)
    sync(store.set(key, default_buffer_prototype().buffer.from_bytes(text.encode())))


def copy_keys(store: Store, targets: Mapping[str, str]) -> None:
    """Copy each key to its target, without moving the bytes through this process where the store allows."""

    async def copy(source: str, target: str) -> None:
        if isinstance(store, FsspecStore):
            with suppress(NotImplementedError):
                return await store.fs._cp_file(f"{store.path}/{source}", f"{store.path}/{target}")
        if isinstance(store, LocalStore):
            (store.root / target).parent.mkdir(parents=True, exist_ok=True)
            with suppress(OSError):  # not every file system has hard links
                return os.link(store.root / source, store.root / target)
        value = await store.get(source, default_buffer_prototype())
        if value is None:
            raise FileNotFoundError(f"{source} vanished from {store} while it was being copied.")
        await store.set(target, value)

    async def copy_all() -> None:
        remaining = iter(targets.items())

        async def drain() -> None:
            for source, target in remaining:
                await copy(source, target)

        await asyncio.gather(*(drain() for _ in range(COPIES_AT_ONCE)))

    sync(copy_all())


def delete_folder(store: Store, folder: str) -> None:
    """Delete every key below `folder`."""
    _forget_listings(store)
    sync(store.delete_dir(folder))


def delete_key(store: Store, key: str) -> None:
    """Delete one key."""
    sync(store.delete(key))


def _listed(store: Store, names: AsyncIterator[str]) -> list[str]:
    async def collect() -> list[str]:
        return [name async for name in names]

    _forget_listings(store)
    return sync(collect())


def _forget_listings(store: Store) -> None:
    # fsspec caches listings, and workers write behind this process's back.
    if isinstance(store, FsspecStore):
        store.fs.invalidate_cache()
