"""What each format version stored must open in every later release, so the archives in `stored/` never change.

Running this file adds the archive of a new version.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from sklearn.pipeline import make_pipeline

import dfda
from dfda.bases import Fourier, Network
from dfda.kernels import Concurrent, Gaussian, Integral, Matern

STORED = Path(__file__).parent / "stored"


def models():
    ridge, linear, network = dfda.FunctionalKernelRidge, dfda.FunctionalLinearRegression, dfda.FunctionalMLPRegressor
    small = {"hidden": (4,), "alpha": 0.1, "max_epochs": 20, "domain": "hour"}
    on_anomalies = make_pipeline(dfda.Anomalies(), linear(domain="hour"))
    return {
        "ridge": ridge(Matern(2.0) * Integral(0.2) + Concurrent(1.0), [0.1, 1.0], domain="hour"),
        "centers": ridge(Gaussian(2.0), 0.1, centers=10, domain="hour"),
        "lattice": ridge(Concurrent(1.0, on="temperature"), 0.1, domain="hour"),
        "network": network(weight_function={"temperature": Network(3), "pressure": Fourier(3)}, **small),
        "classifier": dfda.FunctionalMLPClassifier(**small),
        "linear": linear(domain="hour"),
        "concurrent": linear(concurrent=True, domain="hour"),
        "pca": dfda.FunctionalPCA(2, domain="hour"),
        "anomalies": dfda.Anomalies(),
        "bands": dfda.ConformalBands(dfda.TransformedTarget(on_anomalies, dfda.Anomalies()), coverage=0.8),
    }


def resumable(folder):
    options = {"hidden": (4,), "alpha": 0.1, "max_epochs": 5, "solver": "stochastic", "domain": "hour"}
    return {
        "ridge": dfda.FunctionalKernelRidge(solver="cg", domain="hour", checkpoint=folder / "ridge-checkpoint"),
        "network": dfda.FunctionalMLPRegressor(checkpoint=folder / "network-checkpoint", **options),
    }


def pairs(folder):
    days = dfda.open_curves(folder / "curves").compute()
    return dfda.lag(days, days.temperature, "day")


def output(model, X):
    use = next(name for name in ("predict_interval", "predict_proba", "predict", "transform") if hasattr(model, name))
    result = getattr(model, use)(X)
    return (result.to_dataarray() if isinstance(result, xr.Dataset) else result).values


def write(folder):
    weather = dfda.datasets.make_weather(2, 30)[["temperature", "pressure"]].isel(time=slice(None, None, 4)).compute()
    weather = weather.where(np.random.default_rng(0).random(weather.temperature.shape) > 0.05)
    days = dfda.write_curves(dfda.cut(weather, "time", into="day"), folder / "curves", "hour")
    (X, y), expected = pairs(folder), {"curves": days.temperature.values}
    for name, model in models().items():
        labels = xr.where(y.mean("hour") > y.mean(), "warm", "cold")
        model.fit(X, labels if name == "classifier" else y).save(folder / name)
        expected[name] = output(model, X)
    for name, model in resumable(folder).items():
        expected[f"{name}-checkpoint"] = output(model.fit(X, y), X)
    np.savez(folder / "expected.npz", **expected)


@pytest.fixture(scope="module", params=sorted(STORED.glob("*.tar.xz")), ids=lambda path: path.name)
def folder(request, tmp_path_factory):
    shutil.unpack_archive(request.param, folder := tmp_path_factory.mktemp("stored"), filter="data")
    return folder


def test_curves_open(folder):
    expected = np.load(folder / "expected.npz")["curves"]
    np.testing.assert_array_equal(dfda.open_curves(folder / "curves").temperature, expected)


@pytest.mark.parametrize("name", models())
def test_models_predict_as_they_did(folder, name):
    result = output(dfda.load(folder / name), pairs(folder)[0])
    np.testing.assert_allclose(result, np.load(folder / "expected.npz")[name], rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("name", ["ridge", "network"])
def test_checkpoints_resume(folder, name):
    X, y = pairs(folder)
    model = resumable(folder)[name].fit(X, y)
    assert not any(step["phase"] in ("tune", "train") for step in model.report_.history)
    np.testing.assert_allclose(output(model, X), np.load(folder / "expected.npz")[f"{name}-checkpoint"], atol=1e-3)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write(Path(scratch))
        shutil.make_archive(STORED / f"version-{sys.argv[1]}", "xztar", scratch)
