"""Threads in this process: how many there are, and keeping BLAS from oversubscribing them."""

import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import dask
import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that the controller finds it)
from dask.system import CPU_COUNT
from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_limits: list[tuple[int]] = []
_originals: list[int] = []


def local_threads() -> int:
    return int(dask.config.get("num_workers", None) or CPU_COUNT)


def map_on_threads(function: Callable[..., Any], threads: int, *columns: Sequence[Any]) -> list[Any]:
    """For a task that has all of its worker's threads."""
    if min(threads, len(columns[0])) < 2:
        return list(map(function, *columns))
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, *columns))


@contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """Set BLAS's thread count for a while. It is global, so the last user to leave restores it."""
    libraries, entry = _blas().lib_controllers, (count,)
    with _lock:
        if not _limits:
            _originals[:] = [library.num_threads for library in libraries]
        _limits.append(entry)
        _apply()
    try:
        yield
    finally:
        with _lock:
            _limits.remove(entry)
            _apply()


def _apply() -> None:
    for library, original in zip(_blas().lib_controllers, _originals, strict=True):
        library.set_num_threads(_limits[-1][0] if _limits else original)


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
