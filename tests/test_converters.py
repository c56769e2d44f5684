import sys
import types

import numpy as np
import pytest
import xarray as xr

import dfda

VALUES = np.random.default_rng(0).normal(size=(2, 5, 3))
CURVES = xr.DataArray(
    VALUES, {"site": ["a", "b"], "level": [9.0, 7, 4, 2, 1], "day": range(3)}, name="t", attrs={"a": 1}
)


@pytest.fixture(params=["installed", "stand-in"])
def skfda(request, monkeypatch):
    if request.param == "installed":
        return pytest.importorskip("skfda")

    def grid(data_matrix, grid_points, **names):
        return types.SimpleNamespace(data_matrix=data_matrix, grid_points=grid_points, sample_names=[None], **names)

    monkeypatch.setitem(sys.modules, "skfda", types.SimpleNamespace(FDataGrid=grid))
    return sys.modules["skfda"]


@pytest.mark.usefixtures("skfda")
def test_curves_go_there_sorted_and_come_back_as_they_were():
    grid = dfda.to_fdatagrid(CURVES.chunk(), "level")
    np.testing.assert_array_equal(grid.grid_points[0], [1, 2, 4, 7, 9])
    np.testing.assert_array_equal(grid.data_matrix[..., 0], VALUES.transpose(0, 2, 1).reshape(6, 5)[:, ::-1])
    xr.testing.assert_identical(dfda.from_fdatagrid(grid, like=CURVES * 0), (CURVES * 0).copy(data=VALUES))
    bare = dfda.from_fdatagrid(grid)
    assert (bare.name, bare.dims) == ("t", ("sample", "level"))
    grid.argument_names = (None,)
    xr.testing.assert_identical(dfda.from_fdatagrid(grid, like=CURVES), CURVES)
    with pytest.raises(ValueError, match="other samples"):
        dfda.from_fdatagrid(grid, like=CURVES[:1])


@pytest.mark.usefixtures("skfda")
def test_several_variables_on_a_field_are_vectors():
    data = xr.Dataset({"t": CURVES, "u": 2 * CURVES, "height": ("site", [1, 2])})
    grid = dfda.to_fdatagrid(data, ("day", "level"))
    assert grid.data_matrix.shape == (2, 3, 5, 2)
    xr.testing.assert_identical(dfda.from_fdatagrid(grid, like=data), data)
    assert list(dfda.from_fdatagrid(grid)) == ["t", "u"]


def test_without_scikit_fda_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "skfda", None)
    with pytest.raises(ImportError, match="pip install scikit-fda"):
        dfda.to_fdatagrid(CURVES, "level")
