"""Gaps, land, and curves with their own positions."""

import numpy as np
import pytest
import ridge_oracle as oracle
import xarray as xr
from numpy.testing import assert_allclose

import dfda
from dfda.kernels import Gaussian
from dfda.numerics.gaps import GapModel, fit_gap_model
from dfda.numerics.regrid import regrid

NAN = np.nan


def ridge(**options):
    return dfda.FunctionalKernelRidge(Gaussian(2.0), 0.01, **{"domain": "hour"} | options)


def test_a_gap_gets_its_conditional_mean():
    rng = np.random.default_rng(0)
    model = GapModel(rng.normal(size=6), rng.normal(size=(6, 2)), 0.3)
    covariance = model.loadings @ model.loadings.T + 0.3 * np.eye(6)
    curves = np.where(rng.random((40, 6)) < 0.4, NAN, rng.normal(size=(40, 6)))
    for curve, filled in zip(curves, model.fill(curves), strict=True):
        seen = ~np.isnan(curve)
        mean = model.offset + covariance[:, seen] @ np.linalg.solve(
            covariance[np.ix_(seen, seen)], (curve - model.offset)[seen]
        )
        assert_allclose(filled, np.where(seen, curve, mean))


@pytest.mark.parametrize(("n_rows", "n_points", "missing"), [(600, 24, 0.3), (400, 30, 0.8), (40, 900, 0.3)])
def test_em_fills_nearly_as_well_as_the_true_model(n_rows, n_points, missing):
    rng = np.random.default_rng(0)
    true = GapModel(np.zeros(n_points), np.cos(np.outer(np.linspace(0, 3, n_points), range(3))) * [3, 2, 1], 0.04)
    curves = rng.normal(size=(n_rows, 3)) @ true.loadings.T + rng.normal(0, 0.2, (n_rows, n_points))
    gappy = np.where(rng.random(curves.shape) < missing, NAN, curves)
    ours, best = (np.std(model.fill(gappy) - curves) for model in (fit_gap_model(gappy), true))
    assert ours < 1.3 * best


def test_gaps_may_first_appear_at_prediction():
    (X, y), (new, _) = oracle.weather(300), oracle.weather(100, seed=1)
    model = ridge().fit(X, y)
    gappy = new.assign(heat=oracle.with_gaps(new.heat), wind=oracle.with_gaps(new.wind, seed=2))
    error = abs(model.predict(gappy) - model.predict(new)).mean()
    assert error < 0.4 * abs(model.predict(gappy.fillna(X.mean("sample"))) - model.predict(new)).mean()


@pytest.mark.parametrize("chunks", [None, {"sample": 7, "hour": 3}])
def test_unusable_samples_are_as_if_never_there(chunks):
    X, y = oracle.weather(40)
    y[3], X.heat[5], X.height[7], X.wind[9, :6] = NAN, NAN, NAN, NAN
    model = ridge(min_observed=0.6).fit(X.chunk(chunks) if chunks else X, y)
    assert (model.report_.n_samples, model.report_.n_dropped) == (36, 4)
    prediction = model.predict(X)
    assert np.flatnonzero(prediction.isnull().any("hour")).tolist() == [5, 7, 9]
    clean = X.drop_isel(sample=[3, 5, 7, 9])
    assert_allclose(prediction.sel(sample=clean.sample), ridge().fit(clean, y.sel(sample=clean.sample)).predict(clean))
    assert ridge().fit(X, y).report_.n_dropped == 3


def test_land_is_outside_the_domain():
    X, y = oracle.weather(40, hours=np.arange(8.0))
    sea = X.hour < 6
    masked = X.assign(heat=X.heat.where(sea), wind=X.wind.where(sea))
    model = ridge(min_observed=1.0).fit(masked, y.where(sea))
    expected = ridge().fit(X.sel(hour=sea), y.sel(hour=sea)).predict(X.sel(hour=sea)).reindex(hour=X.hour)
    xr.testing.assert_allclose(model.predict(masked), expected)
    xr.testing.assert_allclose(model.predict(X), expected)


def test_regridding_by_hand():
    curves = [
        [(10, 0), (30, 2), (20, 1), (NAN, NAN)],  # unsorted and padded
        [(1, 0.5), (3, 1.5), (5, 1.5), (NAN, 3)],  # a repeated position, and no extrapolation
        [(7, 3.1), (NAN, NAN), (NAN, NAN), (NAN, NAN)],
    ]
    expected = [[10, 20, 30, NAN], [NAN, 2.5, 4, NAN], [NAN, NAN, NAN, 7]]
    assert_allclose(regrid(np.array(curves), [np.arange(4.0)]), expected)
    holed = np.array([[(0, 0), (1, 1), (9, 9), (10, 10.0)]])
    assert_allclose(regrid(holed, [np.arange(11.0)]), [[0, 1, *[NAN] * 7, 9, 10]])
    scattered = np.array([[(1, 0.1, 0), (3, -0.1, 0.2), (5, 1, 0.9), (9, 7, 7)]])
    assert_allclose(regrid(scattered, [np.arange(2.0)] * 2), [[[2, NAN], [NAN, 5]]])


def profiles(n, seed):
    rng = np.random.default_rng(seed)
    depth = np.sort(rng.uniform(0, 100, (n, 30)))
    depth[np.arange(30) >= rng.integers(22, 31, (n, 1))] = NAN
    surface, slope = rng.normal(size=(2, n, 1))
    dims = ("cast", "level")
    variables = {"heat": (dims, surface + slope * depth / 100), "salt": (dims, slope - surface * depth / 100)}
    return xr.Dataset({**variables, "depth": (dims, depth, {"units": "m"})}), surface, slope


@pytest.mark.parametrize("domain", ["depth", {"level": "depth"}])
@pytest.mark.parametrize("grid", [None, np.linspace(0, 100, 11)])
def test_own_positions_in_and_out(domain, grid):
    (train, *_), (new, surface, slope) = profiles(200, 0), profiles(20, 1)
    model = ridge(domain=domain, grid=grid).fit(train[["heat", "depth"]].chunk(cast=70, level=9), train.salt)
    assert model.report_.inputs == ["heat"]
    on_grid = model.predict(new)
    assert on_grid.dims == ("cast", "depth")
    assert grid is None or np.array_equal(on_grid.depth, grid)
    assert np.abs(model.predict(new, at=[10, 55.5]) - (slope - surface * [0.1, 0.555])).mean() < 0.05
    own = model.predict(new.chunk(cast=7), at=new.depth)
    assert own.dims == ("cast", "level")
    assert (own.isnull() == new.salt.isnull()).all()
    assert abs(own - new.salt).mean() < 0.05
    assert model.score(new, new.salt) > 0.99


def test_at_interpolates_and_does_not_extrapolate():
    X, y = oracle.weather(30)
    model = ridge().fit(X, y.isel(hour=slice(None, None, -1)))
    expected = model.predict(X).sortby("hour").interp(hour=[0.0, 0.5, 8.25, 99])
    xr.testing.assert_allclose(model.predict(X, at=[0.0, 0.5, 8.25, 99]), expected)
    with pytest.raises(ValueError, match="numeric axes"):
        model.predict(X, at={"level": [1]})
