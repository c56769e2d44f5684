import io

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy import nan
from numpy.testing import assert_allclose, assert_array_equal
from test_cutting import never

from dfda.curves.joining import uncut
from dfda.curves.lagging import lag
from dfda.curves.ragged import from_ragged
from dfda.curves.stores import write_curves
from dfda.curves.tables import from_table

PROFILES = """cast,depth,temp,bottom,ship,flag
b,7.5,11,90,Fram,ok
a,10,19,50,Maud,bad
a,0,20,50,Maud,ok
b,2,12,90,Fram,
b,30,,90,Fram,ok
"""
REPORTS = """station,valid,temp
A,2018-01-01T00:15:00Z,1
A,2018-01-01T23:30:00Z,2
A,2018-01-01T21:00:00-06:00,3
A,2018-01-04T22:45:00Z,4
B,2018-01-01T01:06:00Z,5
B,2018-01-02T23:12:00Z,6
"""


def read(text, **options):
    return pd.read_csv(io.StringIO(text), **options)


def test_own_positions_are_sorted_and_padded(tmp_path):
    curves = from_table(read(PROFILES), sample="cast", point="depth")
    assert curves.temp.dims == curves.depth.dims == curves.flag.dims == ("cast", "point")
    assert_array_equal(curves.depth, [[0, 10, nan], [2, 7.5, 30]])
    assert_array_equal(curves.temp, [[20, 19, nan], [12, 11, nan]])
    assert list(curves.data_vars) == ["temp", "bottom"]
    assert (curves.bottom.values.tolist(), curves.ship.values.tolist()) == ([50, 90], ["Maud", "Fram"])
    assert_array_equal(write_curves(curves, tmp_path, "depth").depth, curves.depth)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: read(text, dtype=str),
        lambda text: read(text.replace(",", " , ")),
        lambda text: read(text).convert_dtypes(),
        lambda text: read(text).astype({"cast": "category"}),
        lambda text: read(text).set_index(["cast", "depth"]),
        lambda text: read(text + "a,0,20,50,Maud,ok\n,,,,,\n"),
        lambda text: read(text.replace("\n", ",\n")),
    ],
)
def test_other_forms_of_a_table_give_the_same_curves(change):
    xr.testing.assert_equal(from_table(change(PROFILES), "cast", "depth"), from_table(read(PROFILES), "cast", "depth"))


def test_a_shared_grid_is_an_ordinary_dimension():
    coords = {"site": ["a", "b"], "run": [1, 2, 3], "lat": [0.0, 5.0], "lon": [1.0, 2.0]}
    fields = xr.DataArray(np.arange(24.0).reshape(2, 3, 2, 2), coords).to_dataset(name="t")
    fields["height"] = ("site", [3, 4])
    table = fields.to_dataframe().iloc[:0:-1]
    expected = fields.assign(t=fields.t.where(fields.t > 0))
    xr.testing.assert_equal(from_table(table, ["site", "run"], ["lat", "lon"]), expected)


def test_scattered_points_have_several_positions():
    table = pd.DataFrame({"map": [1, 1, 2], "lat": [5.0, 1.0, 2.0], "lon": [7.0, 8.0, 9.0], "rain": [1, 2, 3]})
    curves = from_table(table, "map", ["lat", "lon"])
    assert_array_equal(curves.lon, [[8, 7], [9, nan]])
    assert_array_equal(curves.rain, [[2, 1], [3, nan]])


def test_irregular_reports_are_cut_into_days():
    days = from_table(read(REPORTS), sample="station", point="valid", into="day")
    assert days.temp.dims == days.hour.dims == ("station", "day", "point")
    assert_allclose(days.hour.sel(station="A"), [[0.25, 23.5], [3, nan], [nan, nan], [22.75, nan]])
    assert_allclose(days.hour.sel(station="B")[:2, 0], [1.1, 23.2])
    y = lag(days, days.temp, "day")[1].isel(day=0, point=0)
    assert (y.values.tolist(), y.hour.values.tolist()) == ([3, 6], [3, 23.2])
    assert uncut(days).temp.sel(station="A", valid="2018-01-02T03:00") == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PROFILES.replace(",19,", ",M,"), "'temp' looks like numbers or times, but row 1 holds 'M'"),
        (PROFILES.replace("7.5", '"7,5"'), "'7,5'"),
        (PROFILES.replace(",50,", ",50 m,").replace(",90,", ",90 m,"), "'90 m'"),
        (PROFILES + "a,0,21,50,Maud,ok\n", "duplicate positions"),
        (PROFILES + "a,,21,50,Maud,ok\n", "Row 5 has no 'depth'"),
        (PROFILES.replace(",", ";"), "must name different columns"),
        ("cast,depth,temp\na,01/02/2024,1\n", "01/02/2024"),
        ("cast,depth,temp\n", "no rows"),
    ],
)
def test_doubtful_tables_are_refused(text, message):
    with pytest.raises(ValueError, match=message):
        from_table(read(text), "cast", "depth")


def casts(salt_sizes=(nan, nan, 3)):
    return xr.Dataset(
        {
            "z_size": ("cast", [2, nan, 3], {"sample_dimension": "z_obs"}),
            "temp_size": ("cast", [2, -2147483647, 3], {"sample_dimension": "temp_obs"}),
            "salt_size": ("cast", list(salt_sizes), {"sample_dimension": "salt_obs"}),
            "temp": ("temp_obs", [20.0, 19, 12, 11, 10], {"units": "degC", "ancillary_variables": "flag"}),
            "flag": ("temp_obs", np.zeros(5, "i1")),
            "salt": ("salt_obs", [33.0, 34, 35]),
        },
        {"z": ("z_obs", [0.0, 10, 2, 7, 30])},
    )


@pytest.mark.parametrize("chunks", [None, {"temp_obs": 2, "salt_obs": 1, "z_obs": 4}])
def test_each_ragged_variable_lines_up_with_its_depths(chunks):
    source = casts()
    if chunks:
        source = source.assign({name: source[name].chunk(chunks[source[name].dims[0]]) for name in ("temp", "salt")})
    with dask.config.set(scheduler=never):
        curves = from_ragged(source)
    assert (list(curves.data_vars), curves.temp.units, curves.z.dims) == (["temp", "salt"], "degC", ("cast", "point"))
    assert_array_equal(curves.z, [[0, 10, nan], [nan] * 3, [2, 7, 30]])
    assert_array_equal(curves.temp, [[20, 19, nan], [nan] * 3, [12, 11, 10]])
    assert_array_equal(curves.salt, [[nan] * 3, [nan] * 3, [33, 34, 35]])


def test_indexed_ragged_arrays_on_one_grid():
    index = ("obs", [1, 0, 0, 1], {"instance_dimension": "cast"})
    data = xr.Dataset({"index": index, "level": ("obs", [5, 5, 9, 9]), "temp": ("obs", [1, 2, 3, 4])})
    expected = xr.DataArray([[2, 3], [1, 4]], {"level": [5, 9]}, ("cast", "level"))
    xr.testing.assert_equal(from_ragged(data, position="level").temp, expected)


def test_profiles_take_their_stations_variables():
    data = casts().assign(site_index=("cast", [1, 1, 0], {"instance_dimension": "site"}), lat=("site", [40, 50]))
    assert from_ragged(data).lat.values.tolist() == [50, 50, 40]


@pytest.mark.parametrize(
    ("data", "message"),
    [(casts((1, 0, 2)), "cannot be lined up"), (casts().isel(cast=[0]), "add up to"), (casts()[["temp"]], "attribute")],
)
def test_inconsistent_ragged_arrays_are_refused(data, message):
    with pytest.raises(ValueError, match=message):
        from_ragged(data)
