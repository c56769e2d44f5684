"""Kernel ridge on two worker processes, and on a GPU."""

import pickle
import sys

import dask
import numpy as np
import pytest
import ridge_oracle as oracle
import xarray as xr
from distributed import get_task_stream
from numpy.testing import assert_allclose
from test_kernel_ridge import KERNELS, fit

import dfda
from dfda.kernels import Gaussian
from dfda.models.ridge import estimator, exact
from dfda.numerics import tiles

CASES = [
    ("gaussian", False, {"solver": "cg"}),
    ("gaussian", True, {"solver": "cg"}),
    ("matern0.5", True, {"solver": "direct"}),
    ("integral", False, {"solver": "direct"}),
    ("integral", False, {"solver": "cg", "alpha": [0.01, 0.1]}),
    ("product", False, {"alpha": "auto"}),
    ("concurrent", True, {}),
    ("coupled sum", True, {"solver": "cg"}),
    ("integral", False, {"centers": 40}),
    ("coupled sum", True, {"centers": 10}),
]
NEW = oracle.weather(20, seed=1)[0]


def problem(name, gaps, options, n=620):
    X, y = oracle.weather(n if name != "coupled sum" else 100, hours=oracle.UNEVEN[:4])
    X, y = (X.assign(heat=oracle.with_gaps(X.heat)), oracle.with_gaps(y)) if gaps else (X, y)
    options = {"kernel": KERNELS[name][0], "cv": dfda.Blocked("sample", 2), **options}
    with dask.config.set(scheduler="threads"):
        return X, y, options, fit(X, y, **options).predict(NEW.isel(hour=slice(4)))


@pytest.mark.parametrize("case", CASES, ids=str)
def test_two_workers_agree_with_one_process(case, client, tmp_path):
    X, y, options, expected = problem(*case)
    model = fit(X.chunk(sample=100), y.chunk(sample=70), **options)
    assert_allclose(model.predict(NEW.isel(hour=slice(4)).chunk(sample=7)), expected, atol=1e-4)


def test_a_large_model_stays_on_the_workers(client, monkeypatch, tmp_path):
    """With CG's vectors in row blocks too, and float32 tiles."""
    monkeypatch.setattr(exact, "CLIENT_VECTOR_BYTES", 0)
    monkeypatch.setattr(estimator, "EAGER_BYTES", 0)
    X, y = oracle.weather(3100)
    expected = oracle.predict_columns(oracle.Dense(X, NEW, y.hour).gaussian(1.5), y, 0.1)
    with get_task_stream(client) as stream:
        model = fit(X, y, Gaussian(1.5), solver="cg")
    for name in ("dfda_multiply_kernel", "dfda_extend_factor"):
        assert len({task["worker"] for task in stream.data if str(task["key"]).startswith(name)}) == 2
    lazy = model.predict(NEW.chunk())
    assert len(pickle.dumps(dict(lazy.data.dask))) < X.nbytes / 10
    assert_allclose(lazy, expected, atol=1e-4)
    model.save(tmp_path / "model")
    assert_allclose(dfda.load(tmp_path / "model").predict(NEW.chunk()), lazy)
    assert_allclose(model.predict(NEW), lazy)


def test_small_data_in_memory_stays_off_the_cluster(client):
    with get_task_stream(client) as stream:
        fit(*oracle.weather(35), Gaussian(), "auto").predict(NEW)
    assert not stream.data


@pytest.mark.parametrize(
    "case", [*CASES, ("coupled sum", True, {"solver": "direct"}), ("pointwise sum", False, {})], ids=str
)
def test_gpu_agrees_with_cpu(case, cupy):
    X, y, options, expected = problem(*case)
    assert_allclose(fit(X, y, device="gpu", **options).predict(NEW.isel(hour=slice(4))), expected, atol=1e-4)


def test_gpu_input_stays_there_and_its_model_moves(cupy, monkeypatch, tmp_path):
    monkeypatch.setattr(estimator, "EAGER_BYTES", 0)
    X, y = oracle.weather(3100)
    expected = oracle.predict_columns(oracle.Dense(X, NEW, y.hour).gaussian(1.5), y, 0.1)
    inputs, new = (data.map(lambda item: item.copy(data=cupy.asarray(item.values))) for data in (X, NEW))
    model = fit(inputs, y, Gaussian(1.5), solver="cg")
    assert all(isinstance(block, cupy.ndarray) for block in model.features_.parts)
    assert_allclose(model.predict(new).data.get(), expected, atol=1e-4)
    model.save(tmp_path / "model")
    assert_allclose(dfda.load(tmp_path / "model").predict(NEW), expected, atol=1e-4)
    assert_allclose(fit(X, y, Gaussian(1.5)).predict(new).data.get(), expected, atol=1e-4)


def test_data_larger_than_the_device_streams_and_tiles_shrink(cupy, monkeypatch):
    X, y = oracle.weather(900)
    expected, empty = fit(X, y, Gaussian(1.5)).predict(NEW), cupy.empty

    def scarce(shape, *options):
        if np.ndim(shape) == 0 and shape > 128**2:
            raise MemoryError
        return empty(shape, *options)

    monkeypatch.setattr(cupy, "empty", scarce, raising=False)
    monkeypatch.setattr(tiles, "GPU_TILE", 512)
    monkeypatch.setattr(exact, "DEVICE_SHARE", 0)
    xr.testing.assert_allclose(fit(X, y, Gaussian(1.5), solver="cg", device="gpu").predict(NEW), expected, atol=1e-4)


def test_a_client_drives_gpu_workers(cupy):
    with dfda.local_cluster(2):  # they start with this process's import path
        for case in (CASES[1], CASES[3], CASES[6], CASES[8]):
            X, y, options, expected = problem(*case)
            model = fit(X.chunk(sample=300), y, device="gpu", **options)
            assert_allclose(model.predict(NEW.isel(hour=slice(4))), expected, atol=1e-4)


def test_asking_for_a_gpu_that_is_not_there(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(RuntimeError, match="needs CuPy"):
        fit(*oracle.weather(10), Gaussian(1.0), device="gpu")
