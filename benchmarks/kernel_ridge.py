"""Kernel ridge beside scikit-learn and the matrix-product rate. Times cover `fit` and `predict`."""

import functools
import importlib
import tempfile

import numpy as np
import xarray as xr

from benchmarks import workloads
from benchmarks.harness import Clock, data_file, measure, peak_gb, report, row

TILE_COLUMNS = 98  # four curves of 24 hours, and two norms
PATH = np.logspace(-3, 1, 20)


def rmse(prediction, truth):
    return float(np.sqrt(np.mean((np.asarray(prediction) - np.asarray(truth)) ** 2)))


def timed(fit, predict, truth):
    with Clock() as fitting:
        model = fit()
    with Clock() as predicting:
        prediction = np.asarray(predict(model))
    figures = {"fit": fitting.seconds, "seconds": fitting.seconds + predicting.seconds}
    return model, {**figures, "prediction": prediction, "rmse": rmse(prediction, truth)}


def ours(workload, n, kernel="Gaussian", scale=3.0, alpha=0.1, **options):
    import dfda

    X, y, X_test, y_test = getattr(workloads, workload)(n)
    model = dfda.FunctionalKernelRidge(getattr(dfda.kernels, kernel)(scale), alpha, domain="hour", **options)
    _, figures = timed(lambda: model.fit(X, y), lambda model: model.predict(X_test), y_test)
    how = f"{model.report_.solver}, {model.report_.n_iter} steps, residual {model.report_.residual:.0e}"
    return {**figures, "how": how, "chosen": f"{model.kernel_}, alpha {model.alpha_:.3g}"}


def scikit_learn(workload, n, scale=3.0, alpha=0.1, centers=None):
    from sklearn.kernel_approximation import Nystroem
    from sklearn.kernel_ridge import KernelRidge
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import make_pipeline

    X, y, X_test, y_test = getattr(workloads, workload)(n)
    (train, test), mean, gamma = workloads.flat_features(X, X_test), y.values.mean(axis=0, dtype=float), 0.5 / scale**2
    model = KernelRidge(alpha=alpha, kernel="rbf", gamma=gamma)
    if centers:
        model = make_pipeline(Nystroem(gamma=gamma, n_components=centers, random_state=0), Ridge(alpha, copy_X=False))
    return timed(lambda: model.fit(train, y.values - mean), lambda model: model.predict(test) + mean, y_test)[1]


def scikit_learn_by_hour(n):
    from sklearn.kernel_ridge import KernelRidge

    X, y, X_test, y_test = workloads.same_day(n)
    train, test = (side.T[..., None] * np.sqrt(24) for side in workloads.flat_features(X, X_test))
    mean = y.values.mean(axis=0, dtype=float)
    return timed(
        lambda: [
            KernelRidge(alpha=0.1, kernel="rbf", gamma=0.5).fit(*own)
            for own in zip(train, (y.values - mean).T, strict=True)
        ],
        lambda models: np.transpose([model.predict(x) for model, x in zip(models, test, strict=True)]) + mean,
        y_test,
    )[1]


def compare(name, label, own, peer, ratio, within=np.inf, also=True):
    gap = np.abs(own["prediction"] - peer["prediction"]).max()
    speed = peer["seconds"] / own["seconds"]
    text = (
        f"{label}: {own['seconds']:.3g} s, {own['peak_gb']:.2f} GB ({own['how']}); "
        f"scikit-learn {peer['seconds']:.3g} s, {peer['peak_gb']:.2f} GB; "
        f"{speed:.1f}x, fit alone {peer['fit'] / own['fit']:.1f}x; "
        f"RMSE {own['rmse']:.3f} and {peer['rmse']:.3f}, at most {gap:.0e} apart"
    )
    report(name, text, speed >= ratio and gap <= within and also)


@row("K1")
def exact():
    own, peer = measure(ours, "next_day", 20_000), measure(scikit_learn, "next_day", 20_000)
    compare("K1", "next day, 20,000", own, peer, 10, 1e-3, own["peak_gb"] <= peer["peak_gb"] / 5)


@row("K2")
def wide_outputs():
    for options in ({"scale": 3.0, "alpha": 0.1}, {"scale": 2.0, "alpha": 0.01}):
        own, peer = (measure(side, "next_week", 20_000, **options) for side in (ours, scikit_learn))
        compare("K2", f"next week, 20,000, {options}", own, peer, 2, 1e-3)


def matrix_product_rate(module="numpy"):
    """Operations a second of all cores together, or of a GPU, in float32 and float64."""
    rates = {}
    for dtype in ("float32", "float64"):
        square, times = importlib.import_module(module).ones((4096, 4096), dtype), []
        for _ in range(4):
            with Clock() as clock:
                float((square @ square)[0, 0])
            times.append(clock.seconds)
        rates[dtype] = 2 * 4096**3 / min(times)
    return rates


class ProductLog:
    """Times each kernel product from now on. It counts the matrix products of tiles that were made, not kept."""

    def __init__(self, wait=lambda: None):
        from dfda.models.ridge.matrix import KernelMatrix

        self.products, multiply = [], KernelMatrix.__call__

        def counted(matrix, vectors, dtype):
            kept = matrix.kept_share * (dtype == matrix.kept_dtype)
            first = not any(own is matrix for own, *_ in self.products)
            with Clock() as clock:
                result = multiply(matrix, vectors, dtype)
                wait()
            entries, name = sum(matrix.sizes) ** 2, np.dtype(dtype).name
            flops = {"float32": 0, "float64": entries * TILE_COLUMNS * kept * first}  # kept tiles are made in float64
            flops[name] += entries * ((1 - kept) * TILE_COLUMNS + 2 * result.parts[0].shape[1])
            self.products.append((matrix, flops, clock.seconds))
            return result

        KernelMatrix.__call__ = counted

    def share_of(self, rates):
        ideal = sum(count / rates[name] for _, flops, _ in self.products for name, count in flops.items())
        return ideal / sum(seconds for *_, seconds in self.products)


def on_cluster(n, n_workers, rates):
    import dfda

    X, y, X_test, y_test = workloads.next_day(n)
    log = ProductLog()
    with tempfile.TemporaryDirectory() as folder, dfda.local_cluster(n_workers) as client:
        stored = dfda.write_curves(X.assign(target=y), f"{folder}/curves.zarr", "hour")
        model = dfda.FunctionalKernelRidge(dfda.kernels.Gaussian(3.0), 0.1, domain="hour", memory="4GB")
        with Clock() as clock:
            model.fit(stored[list(X)], stored.target)
        peak, error = max(client.run(peak_gb).values()), rmse(model.predict(X_test), y_test)
    steps = model.report_.n_iter
    return {"seconds": clock.seconds, "share": log.share_of(rates), "worker_gb": peak, "rmse": error, "steps": steps}


@functools.cache
def hundred_thousand(n_workers):
    rates = measure(matrix_product_rate, repeats=1)
    return rates, measure(on_cluster, 100_000, n_workers, rates, repeats=1)


@row("K3")
def beyond_memory():
    rates, run = hundred_thousand(2)
    text = (
        f"next day, 100,000, two workers: fit {run['seconds']:.0f} s, {run['steps']} steps, RMSE {run['rmse']:.3f}; "
        f"products at {run['share']:.0%} of {rates['float32'] / 1e9:.0f} GFLOP/s in float32 and "
        f"{rates['float64'] / 1e9:.0f} in float64; a worker's peak {run['worker_gb']:.2f} GB of 4"
    )
    report("K3", text, run["share"] >= 0.6 and run["worker_gb"] <= 4)


@row("S1")
def scaling():
    one, two = (hundred_thousand(count)[1]["seconds"] for count in (1, 2))
    report("S1", f"K3's fit: {one:.0f} s on one worker, {two:.0f} s on two; {one / two:.2f}x", one / two >= 1.7)


@row("K4")
def concurrent():
    options = {"kernel": "Concurrent", "scale": 1.0}
    own, peer = measure(ours, "same_day", 5000, **options), measure(scikit_learn_by_hour, 5000, repeats=1)
    compare("K4", "same day, 5,000", own, peer, 100, 1e-6)
    tenth, whole = (measure(ours, "same_day", n, **options)["fit"] for n in (29_565, None))
    report("K4", f"fit to a tenth of all curves {tenth:.3f} s, and to all {whole:.3f} s", whole < 12 * tenth)


@row("K5")
def centers():
    own, peer = (measure(side, "next_day", None, centers=2000) for side in (ours, scikit_learn))
    compare(
        "K5",
        "next day, all, 2,000 centres",
        own,
        peer,
        2.5,
        also=own["rmse"] <= 3.08 or not data_file("hourly_stations.nc"),
    )


@row("K6")
def path():
    one, many = (measure(ours, "next_day", 20_000, alpha=alpha) for alpha in (0.1, PATH))
    text = f"20 penalties from 0.001 to 10, and the final fit: {many['fit']:.1f} s; one fit {one['fit']:.1f} s"
    report("K6", f"{text}; {many['fit'] / one['fit']:.1f}x", many["fit"] <= 4 * one["fit"])


def small_fits():
    import dfda
    from dfda.kernels import Concurrent, Gaussian, Integral

    X, y = (
        xr.DataArray(side.cumsum(axis=1), dims=("station", "day"))
        for side in np.random.default_rng(0).normal(size=(2, 35, 365))
    )
    figures = {}
    for kernel in (Gaussian(1.0), Gaussian(1.0) * Integral(0.2), Concurrent(1.0)):
        with Clock() as clock:
            dfda.FunctionalKernelRidge(kernel, 0.1, domain="day").fit(X, y).predict(X)
        figures[repr(kernel)] = clock.seconds
    return figures


@row("S3-ridge")
def small():
    for kernel, seconds in measure(small_fits).items():
        if kernel != "peak_gb":
            report("S3", f"35 curves of 365 points, {kernel}: {1000 * seconds:.0f} ms", seconds < 0.05)


def canadian_weather(path):
    import dfda

    weather, errors = xr.load_dataset(path), []
    for station in weather.station.values:
        train, test = weather.drop_sel(station=station), weather.sel(station=station)
        model = dfda.FunctionalKernelRidge(domain="day").fit(train.temperature, train.log10precip)
        errors.append(rmse(model.predict(test.temperature), test.log10precip))
    return {"rmse": float(np.mean(errors))}


@row("accuracy-ridge")
def accuracy():
    own, real = (
        measure(ours, "next_day", 20_000, scale="auto", alpha="auto", repeats=1),
        data_file("hourly_stations.nc"),
    )
    text = f"default kernel ridge, next day, 20,000: RMSE {own['rmse']:.3f}, fit {own['fit']:.1f} s ({own['chosen']})"
    report("accuracy", text, own["rmse"] <= 3.14 if real else None)
    if path := data_file("canadian_weather.nc"):
        error = measure(canadian_weather, path, repeats=1)["rmse"]
        report("accuracy", f"Canadian weather, tuned anew for each station left out: {error:.3f}", error <= 0.27)


def generated_curves(n_stations):
    import dfda

    with tempfile.TemporaryDirectory() as folder, dfda.local_cluster(2) as client:
        days = dfda.cut(dfda.datasets.make_weather(n_stations, 1001), "time", into="day")
        days = dfda.write_curves(days, f"{folder}/curves.zarr", "hour")
        client.restart()  # so that the workers' peak is the fit's
        X, y = dfda.lag(days, days.temperature, "day")
        model = dfda.FunctionalKernelRidge(dfda.kernels.Gaussian(3.0), 0.1, domain="hour", centers=500)
        with Clock() as clock:
            model.fit(X, y)
        return {"seconds": clock.seconds, "worker_gb": max(client.run(peak_gb).values()), "n": model.report_.n_samples}


@row("streaming", default=False)
def streaming():
    for n_stations in (1000, 10_000):
        run = measure(generated_curves, n_stations, repeats=1)
        text = f"{run['n']:,} curves from Zarr, 500 centres, two workers: {run['seconds']:.0f} s"
        report("streaming", f"{text}; peak {run['worker_gb']:.2f} GB a worker, {run['peak_gb']:.2f} GB on the client")
