"""Every public call, through each way in, beside its floor.

The floor is the time to read the call's input once by the same route (`data.sum().compute()`), plus its
unavoidable matrix products at the machine's rate. That of `write_curves` is a plain `to_zarr`.
Calls under 50 ms are all overhead, and are not ranked.
"""

import contextlib
import subprocess
import sys
import tempfile

import numpy as np
import xarray as xr

from benchmarks.harness import Clock, measure, report, row
from benchmarks.kernel_ridge import matrix_product_rate

# The weather's size, the domain, and how it is chunked in the store.
SHAPES = {
    "small": ({"n_stations": 2, "n_days": 101}, "hour", {"station": 1}),
    "days": ({"n_stations": 400, "n_days": 366}, "hour", {"station": 50}),
    "gaps": ({"n_stations": 400, "n_days": 366}, "hour", {"station": 50}),
    "tiny chunks": ({"n_stations": 40, "n_days": 366}, "hour", {"station": 1, "day": 60}),
    "years": ({"n_stations": 2000, "n_days": 1095}, "day_of_year", {"station": 250}),
    "maps": ({"grid": (64, 128), "n_days": 15}, ("lat", "lon"), {"time": 1}),
}
ROUTES = ("NumPy", "xarray", "Zarr", "cluster")
CENTERS = 300


def curves(shape):
    import dfda

    size, domain, _ = SHAPES[shape]
    weather = dfda.datasets.make_weather(**size)[["temperature", "pressure"]]
    if shape == "years":
        return dfda.cut(weather.isel(time=slice(None, None, 24)).compute(), "time", into="year"), "year"
    weather = weather.compute()
    if shape == "gaps":
        weather = weather.where(np.random.default_rng(0).random(weather.temperature.shape) > 0.1)
    return (dfda.cut(weather, "time", into="day"), "day") if domain == "hour" else (weather, "time")


def calls(data, dim, domain, route, folder):
    """Each call's name, the call, and its unavoidable float64 operations."""
    import dfda

    X, y = dfda.lag(data, data.temperature, dim)
    dims = [domain] if isinstance(domain, str) else list(domain)
    points = int(np.prod([data.sizes[name] for name in dims]))
    n, p = y.size // points, 2 * points
    one = X.isel({name: 0 for name in X.dims if name not in dims})
    if route == "NumPy":
        X, y, domain = X.temperature.values.reshape(n, -1), y.values.reshape(n, -1), None
        one, p = X[:1], points
    else:
        yield "lag", lambda: dfda.lag(data, data.temperature, dim), 0
        yield "average", lambda: dfda.average(data, domain).compute(), 0
        yield "write_curves", lambda: dfda.write_curves(data, f"{folder}/copy", domain, overwrite=True), 0
        if isinstance(domain, str):
            yield "uncut and cut", lambda: dfda.cut(dfda.uncut(data), "time", into=dim).compute(), 0
            yield "smooth", lambda: dfda.smooth(data, domain, dfda.bases.BSpline(12)).compute(), 48 * n * p
            yield "derivative", lambda: dfda.derivative(data, domain).compute(), 0
            yield "Anomalies", lambda: dfda.Anomalies().fit_transform(data).compute(), 0
    m, small = min(n, CENTERS), min(n, p)
    ridge = dfda.FunctionalKernelRidge(dfda.kernels.Gaussian(2.0), 0.1, centers=CENTERS, domain=domain)
    network = dfda.FunctionalMLPRegressor(max_epochs=5, alpha=1e-4, domain=domain)
    models = {
        "ridge": (ridge, n * m * (m + 2 * p + 2 * points), 2 * n * m * (p + points)),
        "MLP": (network, 5 * 3 * n * 64 * 112 + 24 * n * p, 2 * n * 64 * 112 + 24 * n * (p + points)),
        "linear": (
            dfda.FunctionalLinearRegression(alpha=0.1, domain=domain),
            n * small * (p + 2 * points),
            2 * n * small * points,
        ),
        "PCA": (dfda.FunctionalPCA(5, domain=domain), n * p * small, 10 * n * p),
    }
    for name, (model, fitting, using) in models.items():
        use = getattr(model, "predict", None) or model.transform
        yield f"{name} fit", lambda model=model: model.fit(X, y), fitting
        yield f"{name} predict", lambda use=use: np.asarray(use(X)), using
        yield f"{name} predict one", lambda use=use: np.asarray(use(one)), None
        yield f"{name} save", lambda model=model: model.save(f"{folder}/model", overwrite=True), None
        yield f"{name} load", lambda: dfda.load(f"{folder}/model"), None
    yield "bands calibrate", lambda: dfda.ConformalBands(ridge).calibrate(X, y), models["ridge"][2]


def time_calls(shape, route, rate):
    import dfda

    (data, dim), (_, domain, chunks) = curves(shape), SHAPES[shape]
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        if route in ("Zarr", "cluster"):
            data.chunk(chunks).to_zarr(f"{folder}/data", consolidated=False)
            data = xr.open_zarr(f"{folder}/data", consolidated=False)
        if route == "cluster":
            stack.enter_context(dfda.local_cluster(2)).run(dfda.kernels.Linear)  # imports dfda on the workers
        for _ in range(2):
            with Clock() as reading:
                data.sum().compute()
        with Clock() as writing:
            data.drop_encoding().to_zarr(f"{folder}/plain", consolidated=False)
        times = {}
        for name, call, flops in calls(data, dim, domain, route, folder):
            with Clock() as clock:
                call()
            moving = writing if name == "write_curves" else reading
            times[name] = (clock.seconds, None if flops is None else moving.seconds + flops / rate)
    return {"times": times}


def import_time():
    seconds = {}
    for name, modules in (("ours", "dfda"), ("floor", "xarray, zarr, distributed, dask.array, sklearn.base")):
        with Clock() as clock:
            subprocess.run([sys.executable, "-c", f"import {modules}"], check=True)
        seconds[name] = clock.seconds
    return seconds


@row("everything", default=False)
def everything():
    rate, ranked = measure(matrix_product_rate, repeats=1)["float64"], []
    for shape in SHAPES:
        for route in ROUTES:
            times = measure(time_calls, shape, route, rate, repeats=1)["times"]
            shown = (
                f"{name} {1000 * own:.0f}" + (f" ({own / floor:.1f}x)" if floor else "")
                for name, (own, floor) in times.items()
            )
            report("calls", f"{shape}, {route}, in ms: {', '.join(shown)}")
            ranked += [
                (own / floor, own, f"{name}, {shape}, {route}")
                for name, (own, floor) in times.items()
                if floor and own > 0.05
            ]
    for ratio, seconds, label in sorted(ranked, reverse=True)[:25]:
        report("worst", f"{label}: {seconds:.2f} s, {ratio:.1f}x its floor", ratio <= 3)
    report("calls", f"{sum(ratio <= 3 for ratio, *_ in ranked)} of the {len(ranked)} calls over 50 ms are within 3x")
    loading = measure(import_time)
    report("import", f"{loading['ours']:.2f} s; its dependencies alone {loading['floor']:.2f} s")
