"""The functional MLP beside PyTorch: rows M1, M2, M3 and G3, and its default and small runs."""

import functools
import tempfile
from pathlib import Path

import numpy as np
import xarray as xr

from benchmarks import workloads
from benchmarks.harness import Clock, data_file, measure, report, row

TARGET, CLUSTER_TARGET = 3.05, 3.06  # test RMSE, in °C
EPOCHS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 18, 20, 22, 25, 30, 35, 40, 50, 60)


def rmse(prediction, truth):
    return float(np.sqrt(float(((prediction - truth) ** 2).mean())))


def dfda_in_memory(epochs):
    import dfda

    X, y, X_test, y_test = workloads.next_day()
    with Clock() as clock:
        model = dfda.FunctionalMLPRegressor(domain="hour", max_epochs=epochs, progress=False).fit(X, y)
    return {"seconds": clock.seconds, "rmse": rmse(model.predict(X_test), y_test), "epochs": model.report_.n_iter}


def dfda_from_zarr(epochs):
    import dfda

    X, y, X_test, y_test = workloads.next_day(shuffle=False)
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder) / "curves.zarr"
        dfda.write_curves(X.assign(tomorrow=y), store, domain="hour")
        with dfda.local_cluster(2) as client:
            client.run(import_dfda)  # as the peer's import is not timed either
            with Clock() as clock:
                curves = dfda.open_curves(store)
                model = dfda.FunctionalMLPRegressor(domain="hour", max_epochs=epochs, progress=False)
                model.fit(curves[workloads.INPUTS], curves.tomorrow)
    return {"seconds": clock.seconds, "rmse": rmse(model.predict(X_test), y_test)}


def import_dfda():
    import dfda  # noqa: F401


def spline_projection(n_points, n_functions):
    """The matrix that takes a curve to its least-squares B-spline coefficients."""
    from scipy.interpolate import BSpline

    knots = np.pad(np.linspace(0, 1, n_functions - 2), 3, mode="edge")
    design = BSpline.design_matrix(np.linspace(0, 1, n_points), knots, 3).toarray()
    return np.linalg.pinv(design).T.astype(np.float32)


def torch_network(x, y, epochs, whiten):
    """Train a 64-64 tanh network with fused Adam and a one-cycle schedule. Returns its predicting function."""
    import torch

    torch.manual_seed(0)
    x_mean, y_mean, y_scale = x.mean(0), y.mean(0), y.std()
    x, y = x - x_mean, (y - y_mean) / y_scale
    transform = torch.diag(1 / x.std(0))
    if whiten:
        variances, vectors = torch.linalg.eigh(transform @ (x.T @ x / len(x)) @ transform)
        transform = transform @ vectors / (variances + 1e-3).sqrt()
    x = x @ transform
    Linear, Tanh = torch.nn.Linear, torch.nn.Tanh
    network = torch.nn.Sequential(Linear(x.shape[1], 64), Tanh(), Linear(64, 64), Tanh(), Linear(64, y.shape[1]))
    optimizer = torch.optim.Adam(network.to(x.device).parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=epochs * -(-len(x) // 1024))
    for _ in range(epochs):
        order = torch.randperm(len(x), device=x.device)
        for inputs, targets in zip(x[order].split(1024), y[order].split(1024), strict=True):
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(network(inputs), targets).backward()
            optimizer.step()
            schedule.step()
    return lambda new: (network((new - x_mean) @ transform) * y_scale + y_mean).detach().cpu().numpy()


def torch_in_memory(epochs, whiten):
    import torch

    X, y, X_test, y_test = workloads.next_day()
    projection = torch.from_numpy(spline_projection(24, 12))

    def coefficients(curves):
        return torch.hstack([torch.from_numpy(item.values) @ projection for item in curves.values()])

    torch_network(torch.randn(2048, 48), torch.randn(2048, 24), 1, whiten)  # its first step imports for a second
    with Clock() as clock:
        predict = torch_network(coefficients(X), torch.from_numpy(y.values), epochs, whiten)
    return {"seconds": clock.seconds, "rmse": rmse(predict(coefficients(X_test)), y_test)}


@functools.cache
def fewest_epochs(side, target, *arguments, peer=False):
    """The figures of `side` with the fewest of `EPOCHS` that reach `target`, found by bisection."""
    low, high = 0, len(EPOCHS) - 1 if peer else EPOCHS.index(8)
    while low < high:
        middle = (low + high) // 2
        reached = measure(side, EPOCHS[middle], *arguments, peer=peer, repeats=1)["rmse"] <= target
        low, high = (low, middle) if reached else (middle + 1, high)
    return measure(side, EPOCHS[low], *arguments, peer=peer) | {"epochs": EPOCHS[low]}


@functools.cache
def next_day_target(stated):
    """On generated stations, the error that eight epochs reach, and 1% more."""
    return stated if data_file("hourly_stations.nc") else 1.01 * measure(dfda_in_memory, 8, repeats=1)["rmse"]


def compare(name, ours, theirs, target, must):
    sides = (f"{side['seconds']:.2f} s ({side['epochs']} epochs, RMSE {side['rmse']:.3f})" for side in (ours, theirs))
    ratio = theirs["seconds"] / ours["seconds"]
    text = "dfda {}, PyTorch {}".format(*sides) + f": {ratio:.1f}x, to RMSE {target:.3f}"
    report(name, text, ratio >= must and ours["rmse"] <= target)


def against_torch(name, side, stated, whiten, must):
    theirs = fewest_epochs(torch_in_memory, next_day_target(TARGET), whiten, peer=True)
    compare(name, fewest_epochs(side, next_day_target(stated)), theirs, next_day_target(stated), must)


row("M1")(lambda: against_torch("M1", dfda_in_memory, TARGET, False, must=6))
row("M2")(lambda: against_torch("M2", dfda_in_memory, TARGET, True, must=2))
row("M3")(lambda: against_torch("M3", dfda_from_zarr, CLUSTER_TARGET, False, must=1))


@row("mlp-default")
def default_settings():
    run = measure(dfda_in_memory, None)
    text = f"next_day with default settings: RMSE {run['rmse']:.3f} in {run['seconds']:.2f} s ({run['epochs']} epochs)"
    report("mlp-default", text, run["rmse"] <= next_day_target(TARGET))


def few_curves():
    import dask

    import dfda

    X = np.random.default_rng(0).normal(size=(35, 365)).cumsum(axis=1)
    X, y = (xr.DataArray(item, dims=("station", "day")) for item in (X, np.tanh(X[:, ::-1] / 10)))
    with dask.config.set(scheduler=lambda *_, **__: 1 / 0), Clock() as clock:  # any task graph fails
        dfda.FunctionalMLPRegressor(domain="day", alpha=0.01, progress=False).fit(X, y).predict(X)
    return {"seconds": clock.seconds}


@row("S3-mlp")
def small_data():
    seconds = measure(few_curves)["seconds"]
    report("S3-mlp", f"35 curves of 365 points, fit and predict with no task graph: {seconds:.2f} s", seconds < 1)


def fields(n=100_000, n_test=5_000):
    """Smooth random fields of 64 x 128, and a noisy nonlinear functional of each."""
    rng = np.random.default_rng(0)
    waves = [np.cos(np.pi * np.outer(np.arange(6), np.linspace(0, 1, size))).astype(np.float32) for size in (64, 128)]
    modes = rng.standard_normal((n + n_test, 6, 6), np.float32)
    X = waves[0].T @ modes @ waves[1]
    y = np.sin(modes[:, 0, 1]) * modes[:, 1, 0] + np.tanh(modes[:, 2, 2] + modes[:, 0, 3]) ** 2
    y = y + 0.1 * rng.standard_normal(len(y), np.float32)
    return X[:n], y[:n], X[n:], y[n:]


def dfda_on_gpu(epochs):
    import cupy

    import dfda

    X, y, X_test, y_test = fields()
    X, X_test = (xr.DataArray(cupy.asarray(item), dims=("sample", "row", "column")) for item in (X, X_test))
    model = dfda.FunctionalMLPRegressor(domain=("row", "column"), max_epochs=epochs, progress=False)
    model.fit(X[:4096], y[:4096])  # compiles the kernels
    with Clock() as clock:
        model.fit(X, y)
    return {"seconds": clock.seconds, "rmse": rmse(model.predict(X_test).data.get(), y_test)}


def torch_on_gpu(epochs):
    import torch

    X, y, X_test, y_test = fields()
    arrays = (X, y[:, None], X_test, spline_projection(64, 16), spline_projection(128, 16))
    X, y, X_test, rows, columns = (torch.from_numpy(item).cuda() for item in arrays)

    def coefficients(maps):
        return (rows.T @ (maps @ columns)).flatten(1)

    torch_network(coefficients(X[:4096]), y[:4096], 1, False)
    with Clock() as clock:
        predict = torch_network(coefficients(X), y, epochs, False)
        torch.cuda.synchronize()
    return {"seconds": clock.seconds, "rmse": rmse(predict(coefficients(X_test))[:, 0], y_test)}


@row("G3", default=False)
def on_a_gpu():
    from dfda.engine.devices import cupy

    try:
        cupy()
    except RuntimeError as error:
        report("G3", f"not run: {error}")
        return
    target = 0.12  # the noise is 0.1
    compare("G3", fewest_epochs(dfda_on_gpu, target), fewest_epochs(torch_on_gpu, target, peer=True), target, must=2)
