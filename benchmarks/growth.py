"""Time and memory of preparing and fitting gappy data, at one size and at ten times that."""

import tempfile

import numpy as np
import pandas as pd
import xarray as xr

from benchmarks.harness import Clock, measure, peak_gb, report, row


def gappy_days(scale):
    """200,000 lazy curves at scale 1, with missing values, missing stamps and time zones."""
    import dfda

    weather = dfda.datasets.make_weather(200 * scale, 1001)[["temperature", "pressure"]].drop_isel(time=[100, 5000])
    weather = weather.where(weather.temperature % 1 > 0.1)
    offsets = xr.DataArray(np.arange(200 * scale) % 5, {"station": weather.station})
    return dfda.cut(weather, "time", into="day", utc_offset=offsets)


def job(name, scale, folder):
    import dfda

    if name == "from_table":
        stamps = pd.date_range("2001", periods=30_000, freq="20min")
        table = pd.MultiIndex.from_product([range(10 * scale), stamps], names=["station", "time"]).to_frame(False)
        table["temperature"] = np.random.default_rng(0).normal(size=len(table))
        return lambda: dfda.from_table(table, sample="station", point="time", into="day")
    if name == "maps to series":
        maps = dfda.datasets.make_weather(n_days=6 * scale, grid=(180, 360)).temperature.chunk(time=1)
        return lambda: dfda.write_curves(maps, f"{folder}/series", "time", memory="256MB")
    days = gappy_days(scale)
    network = dfda.FunctionalMLPRegressor(domain="hour", max_epochs=1, memory="2GB")
    return {
        "cut and write_curves": lambda: dfda.write_curves(days, f"{folder}/curves", "hour"),
        "Anomalies": lambda: dfda.Anomalies().fit_transform(days).sum().compute(),
        "MLP, one epoch": lambda: network.fit(*dfda.lag(days, days.temperature, "day")),
    }[name]


def run(name, scale):
    with tempfile.TemporaryDirectory() as folder:
        call, before = job(name, scale, folder), peak_gb()
        with Clock() as clock:
            call()
    return {"seconds": clock.seconds, "added_gb": peak_gb() - before}


@row("growth", default=False)
def growth():
    for name in ("cut and write_curves", "maps to series", "from_table", "Anomalies", "MLP, one epoch"):
        sides = (measure(run, name, scale, repeats=1) for scale in (1, 10))
        shown = (f"{side['seconds']:.2f} s and {1000 * side['added_gb']:.0f} MB" for side in sides)
        report("growth", f"{name}: {'; at ten times the size, '.join(shown)}")
