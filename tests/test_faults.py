"""Fits on real worker processes that are killed, retired and added, and clients that die."""

import functools
import gc
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import dask
import numpy as np
import psutil
import pytest
import xarray as xr
from conftest_s3 import s3, s3_options  # noqa: F401
from conftest_trials import at_step, kernel_ridge, network, resumed, wait_until, weather_pairs

import dfda
from dfda.engine import checkpoints
from dfda.models.ridge import estimator, exact
from dfda.numerics import cg

both = pytest.mark.parametrize("make", [kernel_ridge, network])
network_is_slow = pytest.mark.parametrize("make", [kernel_ridge, pytest.param(network, marks=pytest.mark.slow)])
X, y = weather_pairs()
X_new, y_new = (data.compute() for data in weather_pairs(4, 100, seed=1))

# Kills itself in its nth write to a store, when the arrays are there but the completion mark is not.
DOOMED = """
import os, signal, sys
import conftest_trials as trials
from distributed import Client
from dfda.engine import checkpoints, codec

address, model, action, path, nth = sys.argv[1:]
write, groups = codec.write, []
def dying(value, group):
    tree = write(value, group)
    groups.extend([] if group is None else [group])
    if len(groups) == int(nth):
        os.kill(os.getpid(), signal.SIGKILL)
    return tree
codec.write, checkpoints.TIME_SHARE = dying, float("inf")
with Client(address):
    model = getattr(trials, model)(checkpoint=path if action == "checkpoint" else None)
    model.fit(*trials.weather_pairs(seed=int(action == "save"))).save(path, overwrite=True)
"""


@pytest.fixture(scope="module")
def own_cluster():
    brief = {"distributed.comm.timeouts.connect": "4s"}  # how long Dask may go on calling a dead worker
    with dask.config.set(brief), dfda.local_cluster(2, set_as_default=False, memory_limit="4GB") as client:
        yield client


@pytest.fixture
def client(own_cluster):
    resize(own_cluster, 2)
    with dask.config.set(scheduler=own_cluster), own_cluster.as_current():
        yield own_cluster


@functools.cache
def undisturbed(make):
    with dask.config.set(scheduler="threads"):
        model = make().fit(X, y)
        return model, model.predict(X_new)


def assert_as_good(model, make):
    found, expected = model.predict(X_new), undisturbed(make)[1]
    if make is kernel_ridge:
        assert model.report_.residual <= model.tol
        xr.testing.assert_allclose(found, expected, atol=1e-3, rtol=0)
    else:
        assert ((found - y_new) ** 2).mean() ** 0.5 < 1.05 * ((expected - y_new) ** 2).mean() ** 0.5


def resize(client, count):
    client.cluster.scale(count)
    wait_until(lambda: len(client.nthreads()) == count)


def held(client):
    return {address: worker.nbytes for address, worker in client.cluster.scheduler.workers.items()}


def kill(client, count=1):
    """The fullest workers. Their nannies start empty ones."""
    pids, sizes = client.run(os.getpid), held(client)
    assert max(sizes.values()) > 0
    for address in sorted(sizes, key=sizes.get)[-count:]:
        os.kill(pids[address], signal.SIGKILL)


def assert_released(client):
    wait_until(lambda: not client.cluster.scheduler.tasks, 15)
    wait_until(lambda: not any(client.run(lambda dask_worker: len(dask_worker.data)).values()))


def doomed(client, *arguments):
    command = [sys.executable, "-c", DOOMED, client.scheduler.address, *map(str, arguments)]
    assert subprocess.run(command, cwd=Path(__file__).parent, timeout=120).returncode == -signal.SIGKILL


def interrupt():
    raise KeyboardInterrupt


@both
@pytest.mark.parametrize("count", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_workers_are_killed(client, make, count):
    with at_step(2, lambda: kill(client, count)):
        assert_as_good(make().fit(X, y), make)


def refit_with_a_kill(client, model, share):
    """Fit twice, and kill a worker when the second fit has made `share` of its tasks. Returns the first's forecast."""
    scheduler, done = client.cluster.scheduler, threading.Event()
    before = scheduler.n_tasks
    expected = model.fit(X, y).predict(X_new)
    pid, moment = max(client.run(os.getpid).values()), scheduler.n_tasks + share * (scheduler.n_tasks - before)

    def strike():
        while not done.wait(0.001):
            if scheduler.n_tasks >= moment:
                return os.kill(pid, signal.SIGKILL)

    threading.Thread(target=strike).start()
    try:
        model.fit(X, y)
    finally:
        done.set()
    wait_until(lambda: not psutil.pid_exists(pid), 10)
    return expected


@both
@pytest.mark.slow
@pytest.mark.parametrize("share", [0.03, 0.3, 0.85])
def test_a_worker_is_killed_at_any_moment(client, make, share):
    refit_with_a_kill(client, model := make(), share)
    assert_as_good(model, make)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        pytest.param(kernel_ridge(solver="direct"), id="direct"),
        pytest.param(kernel_ridge(solver="auto", centers=200), id="centers"),
        pytest.param(kernel_ridge(solver="auto", kernel=None, alpha="auto"), id="tuned"),
        pytest.param(network(solver="lbfgs", max_epochs=20), id="lbfgs"),
    ],
)
def test_other_solvers_survive_a_kill(client, model):
    expected = refit_with_a_kill(client, model, 0.7)
    xr.testing.assert_allclose(model.predict(X_new), expected, atol=1e-3, rtol=0)


@network_is_slow
def test_a_worker_retires_and_a_new_one_takes_its_share(client, make):
    known, work = set(client.nthreads()), {}

    def count():
        work.update(client.run(lambda dask_worker: dask_worker.state.executed_count))

    with at_step(1, lambda: resize(client, 1)), at_step(2, lambda: resize(client, 2)), at_step(5, count):
        model = make().fit(X, y)
    (new,) = set(work) - known
    assert work[new] >= 3
    assert_as_good(model, make)


@network_is_slow
def test_the_client_is_killed_in_mid_checkpoint_and_one_worker_resumes(client, make, tmp_path):
    doomed(client, make.__name__, "checkpoint", tmp_path / "state", 4)
    assert len(list((tmp_path / "state").glob("generation-*"))) == 2
    assert_released(client)
    resize(client, 1)
    model = make(checkpoint=tmp_path / "state").fit(X.chunk(station=3), y)
    assert resumed(model)
    assert_as_good(model, make)


@both
@pytest.mark.slow
def test_the_client_is_killed_in_mid_save_and_the_earlier_model_stays(client, make, tmp_path):
    model, expected = undisturbed(make)
    model.save(path := tmp_path / "model")
    doomed(client, make.__name__, "save", path, 1)
    xr.testing.assert_allclose(dfda.load(path).predict(X_new), expected)
    model.save(path, overwrite=True)
    assert len(list(path.glob("generation-*"))) == 1


@both
@pytest.mark.slow
def test_the_whole_cluster_dies_and_a_larger_one_resumes(make, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "TIME_SHARE", np.inf)
    with dfda.local_cluster(2) as first, at_step(4, first.cluster.close, last=True), pytest.raises(Exception):  # noqa: B017, PT011
        make(checkpoint=tmp_path).fit(X, y)
    with dfda.local_cluster(3):
        model = make(checkpoint=tmp_path).fit(X, y)
        assert resumed(model)
        assert_as_good(model, make)


@both
def test_another_fits_checkpoint_is_refused_and_kept(make, tmp_path):
    with at_step(3, interrupt, last=True), pytest.raises(KeyboardInterrupt):
        make(checkpoint=tmp_path).fit(X, y)
    stored = (tmp_path / "zarr.json").read_text()
    nudged = y.compute()
    nudged[3, 50, 7] += 0.1
    for other in (nudged, y.roll(day=1), 2 * y, y + 1):
        with pytest.raises(ValueError, match="other data"):
            make(checkpoint=tmp_path).fit(X, other)
    with pytest.raises(ValueError, match=r"other settings \(alpha\)"):
        make(checkpoint=tmp_path, alpha=0.5).fit(X, y)
    assert (tmp_path / "zarr.json").read_text() == stored
    assert_as_good(make(checkpoint=tmp_path).fit(X.isel(station=slice(None, None, -1)), y), make)


@both
def test_ctrl_c_releases_everything_while_its_traceback_lives(client, make):
    soon = threading.Timer(0.005, os.kill, [os.getpid(), signal.SIGINT])
    with at_step(1, soon.start, last=True), pytest.raises(KeyboardInterrupt) as caught:
        make().fit(X, y)
    assert_released(client)
    assert caught.traceback


def test_errors_release_everything(client):
    with pytest.raises(dfda.ConvergenceError) as in_the_client:
        kernel_ridge(max_iter=1).fit(X, y)
    with pytest.raises(ValueError, match="infinite") as in_a_task:
        kernel_ridge().fit(X.where(X.station != 7, np.inf), y)
    assert_released(client)
    assert in_the_client.traceback
    assert in_a_task.traceback


@both
def test_success_keeps_only_the_model(client, make):
    gc.disable()  # a cycle would keep blocks until some later collection
    try:
        model = make().fit(X, y)
        wait_until(lambda: sum(held(client).values()) <= 2 * make().plan(X, y).model_size)
        del model
        assert_released(client)
    finally:
        gc.enable()


def test_lost_blocks_are_rebuilt_or_named(client, tmp_path, monkeypatch):
    monkeypatch.setattr(estimator, "EAGER_BYTES", 0)  # as for a large model, whose blocks stay on the workers
    model = kernel_ridge().fit(X, y)
    kill(client)
    assert_as_good(model, kernel_ridge)
    resize(client, 2)
    client.restart()
    for use in (lambda: model.predict(X_new), lambda: model.save(tmp_path / "model")):
        with pytest.raises(RuntimeError, match="lost with the cluster"):
            use()


@pytest.mark.slow
@both
def test_workers_that_share_no_files_work_through_s3(make, s3, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setattr(estimator, "EAGER_BYTES", 0)
    monkeypatch.setattr(checkpoints, "TIME_SHARE", np.inf)
    bucket, options = s3
    hide = ["unshare", "--mount", "--map-root-user", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', tmp_path]
    if sys.platform != "linux" or subprocess.run([*hide, "true"]).returncode:
        pytest.skip("needs mount namespaces")
    (tmp_path / "mine").touch()
    with dfda.local_cluster(0) as client:
        listen = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-nanny", "--nthreads", "2"]
        worker = subprocess.Popen([*hide, sys.executable, "-m", "dask", "worker", client.scheduler.address, *listen])
        try:
            client.wait_for_workers(1, 60)
            assert list(client.run(os.listdir, tmp_path).values()) == [[]]
            stored = dfda.write_curves(X, f"{bucket}/X", "hour", storage_options=options)
            model = make(checkpoint=f"{bucket}/state", storage_options=options)
            with at_step(4, interrupt, last=True), pytest.raises(KeyboardInterrupt):
                model.fit(stored, y)
            model.fit(stored, y).save(f"{bucket}/model", storage_options=options)
            assert resumed(model)
            assert_as_good(dfda.load(f"{bucket}/model", options), make)
            model.save(tmp_path / "model")  # where only the client can write
            assert_as_good(dfda.load(tmp_path / "model"), make)
        finally:
            worker.terminate()
            worker.wait()


@pytest.mark.slow
def test_cg_on_the_workers_forgets_its_history_and_survives_a_kill(client, monkeypatch):
    monkeypatch.setattr(exact, "CLIENT_VECTOR_BYTES", 0)  # as for many curves
    monkeypatch.setattr(cg, "HISTORY", 2)
    counts = []

    def count():
        counts.append(len(client.cluster.scheduler.tasks))

    with at_step(4, count), at_step(6, count), at_step(7, lambda: kill(client)):
        assert_as_good(kernel_ridge().fit(X, y), kernel_ridge)
    assert counts[1] < 1.15 * counts[0]
