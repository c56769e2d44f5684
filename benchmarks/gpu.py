"""Exact kernel ridge on one GPU, beside the GPU peers. These rows need CuPy, PyTorch and himalaya."""

import numpy as np

from benchmarks import workloads
from benchmarks.harness import Clock, measure, report, row
from benchmarks.kernel_ridge import ProductLog, matrix_product_rate, timed

ALPHA, GAMMA = 0.1, 1 / 18


def on_gpu(n):
    import cupy

    import dfda

    X, y, X_test, y_test = workloads.next_day(n)
    model = dfda.FunctionalKernelRidge(dfda.kernels.Gaussian(3.0), ALPHA, domain="hour", device="gpu")
    model.fit(X.isel(sample=slice(6000)), y[:6000]).predict(X_test)  # compiles CuPy's kernels
    figures = timed(lambda: model.fit(X, y), lambda model: model.predict(X_test), y_test)[1]
    log = ProductLog(cupy.cuda.Device().synchronize)
    model.fit(X, y)
    card = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    return {**figures, "card": card, "share": log.share_of(matrix_product_rate("cupy"))}


def dense_cholesky(train, y, test):
    import torch

    train, y, test = (torch.as_tensor(side, device="cuda") for side in (train, y, test))
    matrix = torch.cdist(train, train).square_().mul_(-GAMMA).exp_()
    matrix.diagonal().add_(ALPHA)
    beta = torch.cholesky_solve(y, torch.linalg.cholesky(matrix))
    return (torch.cdist(test, train).square_().mul_(-GAMMA).exp_() @ beta).cpu().numpy()


def himalaya(train, y, test):
    from himalaya.backend import set_backend
    from himalaya.kernel_ridge import KernelRidge

    backend = set_backend("torch_cuda")
    model = KernelRidge(ALPHA, kernel="rbf", kernel_params={"gamma": GAMMA}, solver="conjugate_gradient")
    return backend.to_numpy(model.fit(train, y).predict(test))


def peer_on_gpu(name, n):
    X, y, X_test, _ = workloads.next_day(n)
    (train, test), mean = workloads.flat_features(X, X_test), y.values.mean(axis=0, dtype=float)
    solve = {"dense_cholesky": dense_cholesky, "himalaya": himalaya}[name]
    solve(train[:2000], y.values[:2000] - mean, test)
    with Clock() as clock:
        prediction = solve(train, y.values - mean, test) + mean
    return {"seconds": clock.seconds, "prediction": prediction}


@row("G1", default=False)
def beside_peers():
    own = measure(on_gpu, 40_000)
    peers = {name: measure(peer_on_gpu, name, 40_000) for name in ("dense_cholesky", "himalaya")}
    gap = np.abs(own["prediction"] - peers["dense_cholesky"]["prediction"]).max()
    ratio = min(peer["seconds"] for peer in peers.values()) / own["seconds"]
    others = ", ".join(f"{name} {peer['seconds']:.2f} s" for name, peer in peers.items())
    text = f"next day, 40,000, {own['card']}: {own['seconds']:.2f} s; {others}; {ratio:.1f}x; at most {gap:.0e} apart"
    report("G1", text, ratio >= 2 and gap <= 1e-3)


@row("G2", default=False)
def all_curves():
    own = measure(on_gpu, None, repeats=1)
    text = f"next day, all, {own['card']}: {own['seconds']:.1f} s; products at {own['share']:.0%} of the card's rate"
    report("G2", text, own["seconds"] <= 20)
