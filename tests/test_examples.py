import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import dfda

EXAMPLES = Path(__file__).parent.parent / "examples"


def run(monkeypatch, name, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")


def weatherbench_store(path):
    """Waves that drift east, laid out as WeatherBench 2's ERA5: Zarr 2, six-hourly, longitude before latitude."""
    coords = {
        "time": pd.date_range("2019-09-01", "2020-01-31", freq="6h"),
        "level": [500, 700, 850],
        "longitude": np.arange(64) * 5.625,
        "latitude": np.linspace(-87.1875, 87.1875, 32),
    }
    step, level, east, north = np.ix_(np.arange(len(coords["time"])), *list(coords.values())[1:])
    wave = np.cos(np.radians(north)) * np.sin(3 * np.radians(east) - 0.21 * step)
    fields = {"geopotential": 1e5 - 90 * level + 900 * wave, "temperature": 220 + level / 15 + 5 * np.roll(wave, 4, 2)}
    era5 = xr.Dataset({name: (list(coords), values.astype("f4")) for name, values in fields.items()}, coords)
    era5.chunk(time=100).to_zarr(path, zarr_format=2)
    return path


def test_era5_beats_persistence_on_a_store_of_the_same_layout(tmp_path, monkeypatch, capsys):
    store = weatherbench_store(tmp_path / "era5.zarr")
    run(monkeypatch, "era5.py", "--store", store, "--train", 2019, 2019, "--save", tmp_path / "model.zarr")
    model, persistence = map(float, re.findall(r"RMSE (\d+)", capsys.readouterr().out))
    assert model < persistence / 10
    assert set(dfda.load(tmp_path / "model.zarr").report_.inputs) == {"z500", "t850"}


def test_the_resumable_fit_runs_twice(client, tmp_path, monkeypatch, capsys):
    for _ in range(2):
        run(monkeypatch, "resumable_fit.py", tmp_path, "--stations", 4, "--days", 120)
    first, second = map(float, re.findall(r"other stations: (\S+)", capsys.readouterr().out))
    assert first == second > 0.5
    assert dfda.load(tmp_path / "model.zarr").report_.n_samples == 4 * 119


def test_the_demo_beats_persistence(tmp_path):
    printed = subprocess.check_output([sys.executable, EXAMPLES / "demo.py", tmp_path], text=True)
    persistence, *models = map(float, re.findall(r" (\d+\.\d+)$", printed, re.M))
    assert len(models) == 2
    assert max(models) < 0.75 * persistence
    assert "Dashboard: http://127.0.0.1:" in printed
    assert (tmp_path / "forecast.png").stat().st_size > 10_000


def test_the_papers_experiment_on_a_file_of_its_layout(tmp_path, monkeypatch, capsys):
    temperature = np.random.default_rng(0).uniform(-2, 2, (9, 1)) + np.cos(np.arange(12) / 2)
    curves = {"temperature": temperature, "log10precip": np.tanh(temperature)}
    weather = xr.Dataset({name: (("station", "day"), values) for name, values in curves.items()})
    weather.assign_coords(station=list("abcdefghi")).to_netcdf(tmp_path / "weather.nc")
    run(monkeypatch, "canadian_weather.py", tmp_path / "weather.nc", "--figure", tmp_path / "figure.png")
    mean, linear, concurrent, *separable = map(float, re.findall(r"\d\.\d+", capsys.readouterr().out))
    assert concurrent < linear < mean
    assert max(separable) < mean
    assert (tmp_path / "figure.png").exists()
