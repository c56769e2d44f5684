"""Forecast tomorrow's temperature curve at New York's airports with both models, on a local cluster."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt

import dfda

INPUTS = ["temperature", "dew_point", "pressure", "wind_speed"]


def main(output: Path) -> None:
    output.mkdir(parents=True, exist_ok=True)
    weather = dfda.datasets.load_airports()[INPUTS]
    days = dfda.cut(weather, "time", into="day", utc_offset="utc_offset")
    days = dfda.write_curves(days, output / "airports.zarr", domain="hour", overwrite=True)
    X, y = dfda.lag(days, days.temperature, "day")

    # The airports share their weather, so whole stretches of days are held out, with a gap on each side.
    date = X.day.dt.day
    train, test = {"day": (date > 1) & (date < 21)}, {"day": date > 22}
    truth = y.sel(test).compute()
    forecasts = {"persistence": X.temperature.sel(test).compute()}
    models = {
        "kernel ridge": dfda.FunctionalKernelRidge(domain="hour"),
        "functional MLP": dfda.FunctionalMLPRegressor(domain="hour"),
    }
    with dfda.local_cluster(2) as client:
        print(f"Dashboard: {client.dashboard_link}", flush=True)
        for name, model in models.items():
            forecasts[name] = model.fit(X.sel(train), y.sel(train)).predict(X.sel(test)).compute()

    known = truth.where(forecasts["persistence"].notnull())
    print("Test RMSE of tomorrow's hourly temperature, in °C:")
    for name, forecast in forecasts.items():
        print(f"  {name:<16}{float(dfda.metrics.rmse(known, forecast)):.2f}")

    figure, (days_axes, error_axes) = plt.subplots(1, 2, figsize=(11, 3.6), width_ratios=[2, 1], layout="constrained")
    week = {"station": "JFK", "day": slice("2013-09-23", "2013-09-29")}
    dfda.uncut(truth.sel(week)).plot(ax=days_axes, color="black", label="observed")
    for number, (name, forecast) in enumerate(forecasts.items()):
        if name in models:
            dfda.uncut(forecast.sel(week)).plot(ax=days_axes, color=f"C{number}")
        dfda.metrics.rmse(known, forecast, dim=["station", "day"]).plot(ax=error_axes, color=f"C{number}", label=name)
    days_axes.set(title="JFK, forecast a day at a time", xlabel="", ylabel="temperature (°C)")
    error_axes.set(title="Test error by local hour", ylabel="RMSE (°C)")
    days_axes.legend()
    error_axes.legend()
    figure.savefig(output / "forecast.png", dpi=110)
    print(f"Plot: {output / 'forecast.png'}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", nargs="?", type=Path, default=Path("output"), help="folder for the store and plot")
    main(parser.parse_args().output)
