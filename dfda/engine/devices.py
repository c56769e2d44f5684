"""GPUs. CuPy is imported inside tasks only, so a client without a GPU can drive workers that have one."""

import importlib
import importlib.util
from types import ModuleType

from dfda.numerics.arrays import Array, on_gpu, to_host


def cupy() -> ModuleType:
    """CuPy, if it has a GPU to run on."""
    try:
        module = importlib.import_module("cupy")
    except ImportError as error:
        raise RuntimeError('device="gpu" needs CuPy: install dfda with the cuda12 or cuda13 extra.') from error
    try:
        count = module.cuda.runtime.getDeviceCount()
    except module.cuda.runtime.CUDARuntimeError as error:
        raise RuntimeError(f'device="gpu" was asked for, but CUDA finds no GPU: {error}') from error
    if not count:
        raise RuntimeError('device="gpu" was asked for, but CUDA finds no GPU.')
    return module


def to_device(array: Array, device: str) -> Array:
    if device == "cpu":
        return to_host(array)
    return array if on_gpu(array) else cupy().asarray(array)


def require_transfers() -> None:
    """Dask sends CuPy arrays between workers through Numba or RMM. Without either, a fit would hang."""
    if not any(map(importlib.util.find_spec, ("numba", "rmm"))):
        raise RuntimeError("GPU workers need numba-cuda or RMM: install dfda with the cuda12 or cuda13 extra.")


def free_device_memory() -> int:
    """Bytes that CuPy can still have, counting what its pool holds but does not use."""
    module = cupy()
    return int(module.cuda.runtime.memGetInfo()[0] + module.get_default_memory_pool().free_bytes())
