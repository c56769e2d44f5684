import importlib
import sys
from contextlib import contextmanager
from pathlib import Path

import dask
import hypothesis
import pytest

from dfda.engine.cluster import local_cluster

STAND_IN = str(Path(__file__).parent / "standin")

hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=12, database=None)
hypothesis.settings.load_profile("quick")


@pytest.fixture(scope="session")
def two_workers():
    with local_cluster(2, set_as_default=False, memory_limit="4GB") as client:
        yield client


@pytest.fixture
def client(two_workers):
    """Two real worker processes, active for one test."""
    with dask.config.set(scheduler=two_workers), two_workers.as_current():
        yield two_workers


@pytest.fixture
def no_compute():
    """A context in which running any Dask graph fails."""

    def refuse(*_, **__):
        raise AssertionError("a Dask graph was computed")

    return lambda: dask.config.set(scheduler=refuse)


@pytest.fixture(params=["stand-in", pytest.param("real", marks=pytest.mark.gpu)])
def cupy(request):
    """CuPy itself where there is a GPU, and a strict stand-in everywhere."""
    if request.param == "real":
        module = pytest.importorskip("cupy")
        if not module.cuda.is_available():
            pytest.skip("no GPU")
        yield module
    else:
        with stand_in_cupy():
            yield importlib.import_module("cupy")


@contextmanager
def stand_in_cupy():
    def forget():
        return {name: sys.modules.pop(name) for name in list(sys.modules) if name.startswith("cupy")}

    real = forget()
    sys.path.insert(0, STAND_IN)
    try:
        yield
    finally:
        sys.path.remove(STAND_IN)
        forget()
        sys.modules.update(real)
