"""A strict stand-in for CuPy, for machines without a GPU.

Its arrays hold NumPy arrays, but as in CuPy they refuse to mix with them or to turn into them implicitly.
"""

import types

import numpy as np
from dask.sizeof import sizeof
from distributed.protocol import dask_serialize

# Dask's own support for CuPy needs CUDA. Without it, these arrays travel by pickle.
dask_serialize._lazy.pop("cupy", None)
sizeof._lazy.pop("cupy", None)

FREE_BYTES = 2**31
NOT_IN_CUPY = {"errstate", "delete", "block", "insert", "vectorize", "ma", "random"}


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    __array_priority__ = 100

    def __init__(self, held):
        self._held = np.asarray(held)

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Use .get().")

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return on_device(getattr(ufunc, method))(*inputs, **options)

    def __array_function__(self, function, _, arguments, options):
        return on_device(function)(*arguments, **options)

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        value = getattr(self._held, name)
        if name in ("item", "tolist", "dtype"):
            return value
        return on_device(value) if callable(value) else _wrap(value)

    def __getitem__(self, index):
        return _wrap(self._held[_unwrap(index, strict=False)])

    def __setitem__(self, index, value):
        self._held[_unwrap(index, strict=False)] = _unwrap(value)

    def __len__(self):
        return len(self._held)

    def __bool__(self):
        return bool(self._held)

    def __float__(self):
        return float(self._held)

    def __int__(self):
        return int(self._held)

    def get(self):
        return self._held.copy()


sizeof.register(ndarray)(lambda array: array.nbytes)


def _unwrap(value, strict=True):
    if isinstance(value, ndarray):
        return value._held
    if isinstance(value, tuple | list):
        return (list if isinstance(value, list) else tuple)(_unwrap(item, strict) for item in value)
    if strict and isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>: a host array met a device operation.")
    return value


def _wrap(value):
    if isinstance(value, tuple | list):
        return (list if isinstance(value, list) else tuple)(map(_wrap, value))
    return ndarray(value) if isinstance(value, np.ndarray | np.generic) else value


def on_device(function):
    def call(*arguments, **options):
        return _wrap(function(*_unwrap(arguments), **{name: _unwrap(item) for name, item in options.items()}))

    return call


class Twin:
    """A module whose functions take and give device arrays."""

    def __init__(self, module):
        self._module = module

    def __getattr__(self, name):
        if name in NOT_IN_CUPY or name.startswith("_"):
            raise AttributeError(name)
        value = getattr(self._module, name)
        return on_device(value) if callable(value) and not isinstance(value, type) else value


def asarray(values, dtype=None, order=None):
    if isinstance(values, ndarray):
        return ndarray(np.asarray(values._held, dtype, order))
    return ndarray(np.array(values, dtype, order=order))


def asnumpy(values):
    return values.get() if isinstance(values, ndarray) else np.asarray(values)


def fuse(function=None, **_):
    return function or fuse


def get_default_memory_pool():
    return types.SimpleNamespace(free_bytes=lambda: 0, free_all_blocks=lambda: None)


def _quiet_cholesky(matrix):
    """CuPy returns NaN where NumPy raises."""
    try:
        return np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return np.full_like(matrix, np.nan)


linalg = Twin(np.linalg)
linalg.cholesky = on_device(_quiet_cholesky)
cuda = types.SimpleNamespace(
    runtime=types.SimpleNamespace(
        getDeviceCount=lambda: 1, memGetInfo=lambda: (FREE_BYTES, FREE_BYTES), CUDARuntimeError=RuntimeError
    )
)
__getattr__ = Twin(np).__getattr__
