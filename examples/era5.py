"""Forecast the global 500 hPa geopotential three days ahead, from ERA5 in WeatherBench 2's public Zarr store.

pip install ".[gcs]"
python examples/era5.py
python deploy/run.py --queue slurm --workers 8 examples/era5.py --train 1979 2018
"""

import argparse

import numpy as np
import xarray as xr

import dfda

STORE = "gs://weatherbench2/datasets/era5/1959-2023_01_10-6h-64x32_equiangular_conservative.zarr"
GLOBE = ("latitude", "longitude")


def pairs(era5: xr.Dataset, first: str, last: str) -> tuple[xr.Dataset, xr.DataArray]:
    """Two fields, and one of them three days later. All of it lies between `first` and `last`."""
    period = era5.sel(time=slice(first, last))
    fields = xr.Dataset(
        {"z500": period.geopotential.sel(level=500, drop=True), "t850": period.temperature.sel(level=850, drop=True)}
    )
    return dfda.lag(fields, fields.z500, "time", steps="72h")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--store", default=STORE)
    parser.add_argument("--train", nargs=2, default=["2015", "2018"], metavar=("FIRST", "LAST"))
    parser.add_argument("--test", nargs=2, default=["2020", "2020"], metavar=("FIRST", "LAST"))
    parser.add_argument("--save", default="output/era5.zarr")
    options = parser.parse_args()

    era5 = xr.open_zarr(options.store, storage_options={"token": "anon"} if options.store.startswith("gs:") else None)
    X, y = pairs(era5, *options.train)
    model = dfda.FunctionalKernelRidge(domain=GLOBE)  # alpha is chosen on held-out stretches of time
    print(model.plan(X, y))
    model.fit(X, y).save(options.save, overwrite=True)

    X, y = pairs(era5, *options.test)
    area = np.cos(np.radians(y.latitude))
    for name, forecast in {"kernel ridge": model.predict(X), "persistence": X.z500}.items():
        print(f"{name}: RMSE {float(np.sqrt(((forecast - y) ** 2).weighted(area).mean())):.0f} m²/s²")


if __name__ == "__main__":
    main()
