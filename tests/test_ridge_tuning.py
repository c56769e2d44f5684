"""Penalty paths and "auto" against refitting the dense definition on each fold."""

import numpy as np
import pytest
import ridge_oracle as oracle
import xarray as xr
from numpy.testing import assert_allclose
from sklearn.model_selection import KFold, LeaveOneOut, ShuffleSplit
from test_kernel_ridge import KERNELS, fit

import dfda
from dfda.kernels import Concurrent, Gaussian, Integral, Matern
from dfda.models.ridge import scores
from dfda.models.ridge.matrix import KernelMatrix

ALPHAS = [1e-3, 1e-2, 0.1, 1.0, 10.0]


def held_out_rmse(blocks, y, splitter, alpha):
    weights, points = oracle.measure(y.hour.values), np.arange(y.sizes["hour"])
    error = total = 0
    for train, test in splitter.split(y):
        rows = (np.concatenate([train, test])[:, None] * len(points) + points).ravel()
        squares = (
            oracle.predict(blocks[np.ix_(rows, rows[: train.size * len(points)])], y[train], alpha) - y.values[test]
        ) ** 2
        error, total = error + np.nansum(squares * weights), total + (np.isfinite(squares) * weights).sum()
    return np.sqrt(error / total)


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("solver", ["auto", "cg"])
@pytest.mark.parametrize("name", ["gaussian", "integral", "concurrent", "coupled sum"])
def test_path_scores_are_labelled_and_right(name, solver, gaps):
    X, y = oracle.weather(60)
    y = oracle.with_gaps(y) if gaps else y
    kernel, blocks = KERNELS[name]
    model = fit(X, y, kernel, ALPHAS, cv=KFold(2), solver=solver)
    expected = [held_out_rmse(blocks(oracle.Dense(X, X, y.hour)), y, KFold(2), alpha) for alpha in ALPHAS]
    assert_allclose(model.path_.sel(alpha=ALPHAS), expected, rtol=2e-3)
    assert model.path_.attrs["units"] == "mm"
    assert model.alpha_ == ALPHAS[np.argmin(expected)]
    xr.testing.assert_allclose(model.predict(X), fit(X, y, kernel, model.alpha_).predict(X), atol=1e-4)


def test_a_path_shares_its_products_among_penalties(monkeypatch):
    X, y = oracle.weather(1300)
    columns, multiply = [], KernelMatrix.__call__

    def counted(matrix, vectors, dtype):
        columns.append(vectors.parts[0].shape[1])
        return multiply(matrix, vectors, dtype)

    monkeypatch.setattr(KernelMatrix, "__call__", counted)
    fit(X, y, Gaussian(1.0), 0.01, solver="cg")
    one = sum(columns)
    alphas, cv = np.logspace(-2, 1, 20), ShuffleSplit(1, test_size=0.2, random_state=0)
    path = fit(X, y, Gaussian(1.0), alphas, solver="cg", cv=cv).path_
    assert sum(columns) - one < 4 * one
    assert_allclose(path, fit(X, y, Gaussian(1.0), alphas, solver="direct", cv=cv).path_, rtol=1e-3)


def test_auto_penalty_is_the_best_by_leave_one_out():
    X, y = oracle.weather(30)
    blocks = KERNELS["integral"][1](oracle.Dense(X, X, y.hour))
    model = fit(X, y, KERNELS["integral"][0], "auto")
    around = [held_out_rmse(blocks, y, LeaveOneOut(), model.alpha_ * factor) for factor in (1, 0.1, 0.5, 2, 10)]
    assert around[0] <= min(around) * 1.001
    assert model.report_.cv == "leave-one-out"


@pytest.mark.parametrize(
    "kernel",
    [
        None,
        Matern(),
        Gaussian() * Integral(),
        Gaussian(on="heat") * Gaussian(on=["wind", "height"]),
        Gaussian() * Integral(0.2) + Concurrent(),
    ],
)
def test_auto_fills_every_parameter_and_beats_a_poor_guess(kernel):
    (X, y), (new, truth) = oracle.weather(120), oracle.weather(300, seed=1)
    model = fit(X, oracle.with_gaps(y, 0.05), kernel, "auto")
    assert not model.kernel_.tuned()
    assert model.score(new, truth) > max(0.65, fit(X, y, Gaussian(0.5), 1.0).score(new, truth))


def test_large_data_is_tuned_on_a_sample_through_centres(monkeypatch):
    monkeypatch.setattr(dfda.models.ridge.tuning, "SAMPLE_ROWS", 1200)
    monkeypatch.setattr(scores, "EXACT_ROWS", 300)
    monkeypatch.setattr(scores, "CENTERS", 300)
    (X, y), (new, truth) = oracle.weather(1500), oracle.weather(500, seed=1)
    tuned = fit(X, y, Gaussian(), "auto")
    assert (
        tuned.score(new, truth) > max(fit(X, y, Gaussian(scale), 0.03).score(new, truth) for scale in (1, 2, 4)) - 0.01
    )
    assert fit(X.isel(sample=slice(None, None, -1)).chunk(sample=400), y, Gaussian(), "auto").alpha_ == tuned.alpha_


def test_concurrent_is_tuned_on_large_data():
    X = oracle.weather(4000)[0][["heat"]]
    y = np.sin(X.heat) + np.random.default_rng(0).normal(0, 0.1, X.heat.shape)
    model = fit(X, y, Concurrent(), "auto")
    assert model.report_.solver == "lattice"
    assert float(abs(model.predict(X) - np.sin(X.heat)).mean()) < 0.02


def test_tuning_does_not_depend_on_units():
    X, y = oracle.weather(50)
    small, large = (fit(X.heat * factor, y, Gaussian(), "auto", standardize=False) for factor in (1e-3, 1e3))
    assert large.kernel_.length_scale == pytest.approx(1e6 * small.kernel_.length_scale)
    assert large.alpha_ == small.alpha_


def test_time_is_held_out_in_blocks_by_default():
    X, y = (side.assign_coords(sample=xr.date_range("2000", periods=80)) for side in oracle.weather(80))
    assert fit(X, y, Gaussian(), "auto").report_.cv == str(dfda.Blocked("sample"))
    assert fit(X, y, Gaussian(1.0), 0.1).report_.cv is None
