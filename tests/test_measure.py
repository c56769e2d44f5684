"""The weights of a domain's points, computed by hand."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from dfda import FunctionalKernelRidge
from dfda.kernels import Gaussian


def fitted(coords, dims=None, extra=None, **options):
    dims = dims or list(coords)
    shape = [xr.Dataset(coords=coords).sizes[dim] for dim in dims]
    X = xr.Dataset({"x": (("sample", *dims), np.random.default_rng(0).normal(size=(6, *shape)))}, coords).assign(extra)
    return FunctionalKernelRidge(Gaussian(1.0), 0.1, **{"domain": dims} | options).fit(X, np.arange(6.0)), X


def assert_weights(coords, expected, **options):
    weights = fitted(coords, **options)[0].inputs_.layout.variables[0].grid.weights
    assert_allclose(weights, expected / np.sum(expected), atol=1e-7)


@pytest.mark.parametrize(
    ("positions", "widths"),
    [
        ([0, 1, 3, 7], [1, 1.5, 3, 4]),
        ([7, 0, 3, 1], [4, 1, 3, 1.5]),
        ([1000, 925, 850, 700, 500, 300, 200], [75, 75, 112.5, 175, 200, 150, 100]),
        ([*range(6), *range(18, 24)], [1] * 12),  # a hole
        ([*range(5), *range(6, 12), *range(15, 20)], [1] * 16),  # small holes
        ([*range(10), 12, 15, 18], [1] * 9 + [2, 3, 3, 3]),  # a coarser stretch
        ([0, 1, 3, 4.5, 100, 101, 103], [1, 1.5, 1.75, 1.5, 1, 1.5, 2]),  # a hole in an uneven axis
        (np.array([0, 6, 12, 24], "m8[h]"), [6, 6, 9, 12]),
        (["a", "c", "b"], [1, 1, 1]),
    ],
)
def test_cell_widths(positions, widths):
    assert_weights({"t": positions}, np.array(widths))


@pytest.mark.parametrize(
    "lon", [[0, 10, 20, 340, 350], [340, 350, 0, 10, 20], [160, 170, -180, -170, -160], [0, 72, 144, 216, 288]]
)
def test_longitudes_across_the_seam_are_even(lon):
    assert_weights({"lat": [60, 30, 0], "lon": lon}, np.outer([0.5, 3**0.5 / 2, 1], np.ones(5)))


def test_latitude_is_known_by_its_attributes():
    assert_weights({"y": ("y", [90, 60, 30], {"units": "degrees_north"})}, np.array([0, 0.5, 3**0.5 / 2]))
    assert_weights({"y": [90, 60, 30]}, np.ones(3))


def test_gaussian_latitudes_get_close_to_their_quadrature_weights():
    sines, quadrature = np.polynomial.legendre.leggauss(48)
    weights = fitted({"lat": np.rad2deg(np.arcsin(sines))})[0].inputs_.scalers[0].weights
    assert_allclose(weights, quadrature / 2, rtol=0.01)


def test_measure_is_matched_by_label_and_keeps_other_axes():
    thickness = xr.DataArray([3.0, 1.0], {"level": [850, 500]})
    assert_weights({"level": [500, 850], "hour": [0, 1, 3]}, np.outer([1, 3], [1, 1.5, 2]), measure=thickness)
    with pytest.raises(ValueError, match="measure matches no"):
        fitted({"level": [500, 700]}, measure=thickness)
    with pytest.raises(ValueError, match="not negative"):
        fitted({"level": [500, 850]}, measure=-thickness)


def test_curvilinear_grids():
    area = np.arange(1.0, 7).reshape(2, 3)
    coords = {"lat": (("y", "x_"), 40 + area), "lon": (("y", "x_"), 2 * area)}
    with pytest.raises(ValueError, match="curvilinear"):
        fitted(coords, ["y", "x_"])
    extra = {"area": (("y", "x_"), area), "x": lambda data: data.x.assign_attrs(cell_measures="area: area")}
    assert_weights(coords, area, dims=["y", "x_"], extra=extra, domain=("lat", "lon"))
    model, X = fitted(coords, ["y", "x_"], extra)
    assert model.report_.inputs == ["x"]
    assert_allclose(model.predict(X.isel(y=[1, 0])), model.predict(X))
    with pytest.raises(ValueError, match="different grid"):
        model.predict(X.assign_coords(lat=X.lat + 5))


@pytest.mark.parametrize("coords", [{"t": [0, 1, 1]}, {"lon": [0, 180, 360]}])
def test_duplicate_positions(coords):
    with pytest.raises(ValueError, match="duplicate"):
        fitted(coords)
