"""Public files as their repositories keep them, from opening to a labelled prediction. DFDA_DATA is their folder."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import dfda

pytestmark = [
    pytest.mark.skipif("DFDA_DATA" not in os.environ, reason="DFDA_DATA is not set"),
    pytest.mark.filterwarnings("ignore::xarray.SerializationWarning", "ignore:The specified chunks"),
]


def find(pattern):
    return next(Path(os.environ["DFDA_DATA"]).rglob(pattern))


def era5(chunks):
    pytest.importorskip("cfgrib")
    maps = xr.open_dataset(find("era5-*.grib"), engine="cfgrib", indexpath="", chunks=chunks)
    return *dfda.lag(maps, maps.t2m, "time", steps=3), ("latitude", "longitude")


def ostia(chunks):
    maps = xr.open_dataset(find("ostia_monthly.nc"), chunks=chunks)
    return *dfda.lag(maps, maps.surface_temperature, "time"), ("latitude", "longitude")


def giss(chunks):
    years = dfda.cut(xr.open_dataset(find("tas.sresb1.*.nc"), chunks=chunks), "time", into="year")
    return *dfda.lag(years, years.tas, "year"), "day_of_year"


def hadgem(chunks):
    years = dfda.cut(xr.open_dataset(find("tas_Amon_*.nc"), chunks=chunks), "time", into="year")
    return *dfda.lag(years, years.tas, "year"), "month"


def ahccd(chunks):
    years = dfda.cut(xr.open_dataset(find("ahccd_*.nc"), chunks=chunks), "time", into="year")
    return *dfda.lag(years, years.tasmax, "year"), "day_of_year"


def argo(chunks):
    profiles = xr.open_dataset(find("5900865_prof.nc"), chunks=chunks)
    return profiles[["TEMP", "PRES"]], profiles.PSAL, {"N_LEVELS": "PRES"}


def ocean_database(chunks):
    casts = dfda.from_ragged(xr.open_dataset(find("ocldb*_OSD.nc"), chunks=chunks))
    return casts.Temperature, casts.Salinity, "z"


def airport_reports(_):
    days = dfda.from_table(pd.read_csv(find("iem_asos_RPJ.csv")), sample="station", point="valid", into="day")
    return *dfda.lag(days, days.tmpf, "day"), "hour"


def dti(chunks):
    scans = xr.open_dataset(find("dti.nc"), chunks=chunks)
    return scans.cca, scans.rcst, ("cca_position", "rcst_position")


def cd4(chunks):
    counts = xr.open_dataset(find("cd4.nc"), chunks=chunks).cd4
    return counts.sel(month=slice(None, 12)), counts.sel(month=slice(13, None)), "month"


FILES = [era5, ostia, giss, hadgem, ahccd, argo, ocean_database, airport_reports, dti, cd4]
MODELS = [dfda.FunctionalKernelRidge, dfda.FunctionalMLPRegressor, dfda.FunctionalLinearRegression]


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("file", FILES)
def test_a_fit_explains_its_data_and_predicts_one_curve(file, kind, tmp_path):
    X, y, domain = file(None)
    kind(domain=domain).fit(X, y).save(tmp_path / "model")
    model = dfda.load(tmp_path / "model")
    prediction = model.predict(X)
    assert (prediction.name, prediction.attrs.get("units")) == (y.name, y.attrs.get("units"))
    assert model.score(X, y) > 0.05
    first = {dim: 0 for dim in prediction.dims if dim not in model.targets_.layout.variables[0].grid.dims}
    xr.testing.assert_allclose(model.predict(X.isel(first)), prediction.isel(first))


@pytest.mark.parametrize("file", FILES)
def test_chunks_change_nothing(file):
    def predict(X, y, domain):
        return dfda.FunctionalKernelRidge(dfda.kernels.Gaussian(2.0), 0.1, domain=domain).fit(X, y).predict(X)

    np.testing.assert_allclose(predict(*file(40 if file not in (giss, ahccd) else 1000)), predict(*file(None)), 1e-6)
