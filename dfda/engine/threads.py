"""Threads in this process: how many there are, and keeping BLAS from oversubscribing them."""

import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import dask
import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that the controller finds it)
from dask.system import CPU_COUNT
from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_limits: list[tuple[int]] = []
_originals: list[int] = []


def local_threads() -> int:
    return int(dask.config.get("num_workers", None) or CPU_COUNT)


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
