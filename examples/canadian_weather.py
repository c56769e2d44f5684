"""The experiment of Kadri et al. (2010): a year of log precipitation from a year of temperature, at 35 stations.

Each station is predicted by models fitted, and tuned, on the other 34. The data is `CanadianWeather` from the
R package fda (Ramsay and Silverman), as a NetCDF file with `temperature` and `log10precip` along (station, day).
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from sklearn.model_selection import LeaveOneOut

import dfda
from dfda.kernels import Concurrent, Gaussian, Integral

MODELS = {
    "concurrent linear": dfda.FunctionalLinearRegression(concurrent=True, domain="day"),
    "Concurrent (2010)": dfda.FunctionalKernelRidge(Concurrent(), domain="day"),
    "Gaussian": dfda.FunctionalKernelRidge(domain="day"),
    "Gaussian * Integral (2016)": dfda.FunctionalKernelRidge(Gaussian() * Integral(), domain="day"),
}


def main(path: Path, figure_path: Path) -> None:
    weather = xr.load_dataset(path)
    X, y = weather.temperature, weather.log10precip
    forecasts = {"mean curve": (y.sum("station") - y) / (y.sizes["station"] - 1)}
    for name, model in MODELS.items():
        forecasts[name] = dfda.cross_validate(model, X, y, cv=LeaveOneOut()).prediction

    print("Mean leave-one-out RMS error of log10 precipitation:")
    for name, forecast in forecasts.items():
        print(f"  {name:<28}{float(dfda.metrics.rmse(y, forecast, dim='day').mean()):.3f}")

    figure, panels = plt.subplots(2, 2, figsize=(10, 6), sharex=True, layout="constrained")
    dry_to_wet = y.mean("day").argsort().values[np.arange(1, 8, 2) * y.sizes["station"] // 8]
    for axes, station in zip(panels.flat, dry_to_wet, strict=True):
        y.isel(station=station).plot(ax=axes, color="0.7", linewidth=0.7, label="observed")
        for name in MODELS:
            forecasts[name].isel(station=station).plot(ax=axes, linewidth=0.9, label=name)
        axes.set(title=str(y.station.values[station]), ylabel="log10 precipitation")
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    figure.savefig(figure_path, dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--figure", type=Path, default=Path("canadian_weather.png"))
    arguments = parser.parse_args()
    main(arguments.data, arguments.figure)
