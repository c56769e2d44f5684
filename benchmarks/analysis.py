"""Smoothing, derivatives, PCA, the linear model and conformal bands."""

import time

import numpy as np
import xarray as xr

from benchmarks import workloads
from benchmarks.harness import Clock, data_file, measure, report, row

SHOWN = 200  # curves on which the two sides are compared
PENALTY = 10.0
SEA = "wild/ostia_monthly.nc"


def ours(tasks):
    import dfda

    curves, spline = workloads.next_week()[0].temperature, dfda.bases.BSpline(40)
    work = {
        "PCA": lambda: dfda.FunctionalPCA(10, domain="hour").fit(curves).components_,
        "smoothing": lambda: dfda.smooth(curves, "hour", spline, penalty=PENALTY),
        "smoothing by GCV": lambda: dfda.smooth(curves, "hour", spline),
        "derivative": lambda: dfda.derivative(curves, "hour"),
    }
    return _timed(work, tasks)


def scikit_fda(tasks):
    import skfda
    from skfda.misc.operators import LinearDifferentialOperator
    from skfda.misc.regularization import L2Regularization
    from skfda.preprocessing.dim_reduction import FPCA
    from skfda.preprocessing.smoothing import BasisSmoother

    temperature = workloads.next_week()[0].temperature
    curves = skfda.FDataGrid(temperature.values, temperature.hour.values)
    spline = skfda.representation.basis.BSplineBasis(curves.domain_range, n_basis=40)
    rough = L2Regularization(LinearDifferentialOperator(2))
    smoother = BasisSmoother(spline, regularization=rough, smoothing_parameter=PENALTY)
    work = {
        "PCA": lambda: FPCA(10).fit(curves).components_.data_matrix[..., 0],
        "smoothing": lambda: smoother.fit_transform(curves).data_matrix[..., 0],
        "least squares": lambda: BasisSmoother(spline).fit_transform(curves).data_matrix[..., 0],
        "derivative": lambda: curves.derivative().data_matrix[..., 0],
    }
    return _timed(work, tasks)


def xeofs_pca():
    import xeofs

    curves = workloads.next_week()[0].temperature.reset_coords(drop=True).rename(sample="case")
    return _timed(
        {"PCA": lambda: xeofs.single.EOF(10).fit(curves, "case").components().transpose("mode", "hour")}, ["PCA"]
    )


def _timed(work, tasks):
    figures = {}
    for task in tasks:
        with Clock() as clock:
            result = work[task]()
        figures[task], figures[f"{task} result"] = clock.seconds, np.array(result[:SHOWN], float)
        del result
    return figures


@row("F1")
def basics():
    us = measure(ours, ["PCA", "smoothing", "smoothing by GCV", "derivative"])
    them = measure(scikit_fda, ["PCA", "smoothing", "least squares", "derivative"], peer=True)
    eofs = measure(xeofs_pca, peer=True)
    # Each side is given its faster way: scikit-fda may leave the penalty out.
    peers = {
        "PCA": min(them["PCA"], eofs["PCA"]),
        "smoothing": min(them["smoothing"], them["least squares"]),
        "smoothing by GCV": min(them["smoothing"], them["least squares"]),
        "derivative": them["derivative"],
    }
    a, b = us["PCA result"], eofs["PCA result"]
    cosine = np.abs((a * b).sum(axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)).min()
    notes = {"PCA": f"scikit-fda {them['PCA']:.2f} s, xeofs {eofs['PCA']:.2f} s; 1 - cosine to xeofs {1 - cosine:.0e}"}
    agrees = {"PCA": cosine > 0.9999, "smoothing by GCV": True}
    for task in ("smoothing", "derivative"):
        difference = np.abs(us[f"{task} result"] - them[f"{task} result"]).max()
        notes[task], agrees[task] = f"largest difference {difference:.0e}", difference < 1e-3
    for task, peer in peers.items():
        text = f"{task}: {us[task]:.3f} s against {peer:.2f} s, {peer / us[task]:.1f}x. {notes.get(task, '')}"
        report("F1", text, peer / us[task] >= 5 and agrees[task])


def _small_problem():
    if path := data_file("canadian_weather.nc"):
        weather = xr.load_dataset(path)
        return weather.temperature, weather.log10precip, weather.temperature.dims[-1]
    coords = {"station": np.arange(35), "day": np.arange(365)}
    x, y = (xr.DataArray(item, coords) for item in np.random.default_rng(0).normal(size=(2, 35, 365)).cumsum(axis=2))
    return x, y, "day"


def small_fits():
    import dask

    import dfda

    X, y, domain = _small_problem()
    work = {
        "PCA": lambda: dfda.FunctionalPCA(5, domain=domain).fit(X).transform(X),
        "linear": lambda: dfda.FunctionalLinearRegression(0.1, domain=domain).fit(X, y).predict(X),
        "concurrent": lambda: dfda.FunctionalLinearRegression(0.1, concurrent=True, domain=domain).fit(X, y).predict(X),
    }
    figures = {}
    with dask.config.set(scheduler=lambda *_, **__: 1 / 0):  # a task graph would fail
        for name, run in work.items():
            started = time.perf_counter()
            run()
            figures[name] = time.perf_counter() - started
    return figures


@row("S3-analysis")
def small_data():
    figures = measure(small_fits)
    for name in ("PCA", "linear", "concurrent"):
        report("S3", f"{name}, 35 curves, fit and apply: {1000 * figures[name]:.0f} ms", figures[name] < 0.05)


def banded():
    import dfda

    X, y, X_test, y_test = workloads.next_day()
    with Clock() as clock:
        model = dfda.FunctionalLinearRegression(domain="hour", cv="station").fit(X, y)
    band = dfda.ConformalBands(model).fit(X, y).predict_interval(X_test)
    return {
        "seconds": clock.seconds,
        "rmse": float(dfda.metrics.rmse(y_test, model.predict(X_test))),
        "coverage": float(((band.lower <= y_test) & (y_test <= band.upper)).all("hour").mean()),
        "width": float((band.upper - band.lower).mean()),
    }


@row("bands")
def bands():
    found = measure(banded, repeats=1)
    report("linear", f"next day, alpha chosen by station: test RMSE {found['rmse']:.3f} in {found['seconds']:.2f} s")
    text = f"90% bands, {found['width']:.1f} wide, hold {found['coverage']:.1%} of the curves of unseen stations"
    report("bands", text, 0.88 <= found["coverage"] <= 0.92)


def _spectra():
    rng = np.random.default_rng(0)
    grid = (np.arange(400) + 0.5) / 400
    waves = np.sqrt(2) * np.cos(2 * np.pi * np.outer(np.arange(1, 4), grid))
    x = rng.normal(size=(100, 3)) @ waves
    return grid, x, (x * np.sin(3 * grid)).mean(axis=1) + 0.01 * rng.normal(size=100)


def our_regression():
    import dfda

    _, x, y = _spectra()
    model = dfda.FunctionalLinearRegression(0.0).fit(x, y)
    return {"fitted": model.predict(x)}


def their_regression():
    import skfda

    grid, x, y = _spectra()
    basis = skfda.representation.basis.FourierBasis((0, 1), n_basis=7)
    curves = skfda.FDataGrid(x, grid, domain_range=(0, 1)).to_basis(basis)
    ridge = skfda.misc.regularization.L2Regularization(regularization_parameter=1e-9)
    return {"fitted": skfda.ml.regression.LinearRegression(regularization=ridge).fit(curves, y).predict(curves)}


@row("linear")
def agreement():
    us, them = measure(our_regression, repeats=1), measure(their_regression, peer=True, repeats=1)
    difference = np.abs(us["fitted"] - them["fitted"]).max()
    report("linear", f"scalar-on-function fit differs from scikit-fda's by at most {difference:.0e}", difference < 1e-6)


def fold_errors():
    from sklearn.model_selection import KFold

    import dfda

    # Next month's sea temperature along each latitude of the Pacific. Neighbours share their anomalies.
    sea = xr.load_dataset(data_file(SEA)).surface_temperature.sel(longitude=slice(180, 260)).reset_coords(drop=True)
    X, y = dfda.lag(sea, sea, "time")
    early, late = {"time": slice(40)}, {"time": slice(40, None)}
    model = dfda.FunctionalKernelRidge(dfda.kernels.Gaussian(1.0), alpha=0.01, domain="longitude")
    figures = {"later": float(dfda.metrics.rmse(y[late], model.fit(X[early], y[early]).predict(X[late])))}
    for name, cv in {"default": "auto", "shuffled": KFold(5, shuffle=True, random_state=0)}.items():
        prediction = dfda.cross_validate(model, X[early], y[early], cv=cv).prediction
        figures[name] = float(dfda.metrics.rmse(y[early], prediction))
    return figures


@row("validation")
def validation():
    if not data_file(SEA):
        return report("folds", f"needs {SEA} in the folder of real data")
    found = measure(fold_errors, repeats=1)
    text = "RMSE in K: default folds {default:.2f}, shuffled folds {shuffled:.2f}, the next year {later:.2f}"
    return report("folds", text.format(**found), abs(found["default"] / found["later"] - 1) < 0.2)
