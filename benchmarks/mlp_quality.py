"""The functional MLP on small real data, on sorted shards, and on fields larger than memory (S2)."""

import statistics
import tempfile
from pathlib import Path

import numpy as np
import xarray as xr

from benchmarks import workloads
from benchmarks.harness import Clock, data_file, measure, report, row
from benchmarks.mlp import import_dfda, rmse


def needs(name, file):
    """Register a row that runs only on real data."""

    def register(function):
        row(name)(lambda: function(path) if (path := data_file(file)) else report(name, f"not run: needs {file}"))
        return function

    return register


def tecator_errors(path):
    import dfda

    data = xr.load_dataset(path)
    train, test = data.isel(sample=slice(172)), data.isel(sample=slice(172, None))
    models = [dfda.FunctionalMLPRegressor(domain="wavelength", random_state=seed, progress=False) for seed in range(5)]
    with Clock() as clock:
        errors = [rmse(model.fit(train.absorbance, train.fat).predict(test.absorbance), test.fat) for model in models]
    return {"errors": errors, "seconds": clock.seconds / len(models)}


@needs("tecator", "tecator.nc")
def tecator(path):
    run = measure(tecator_errors, path, repeats=1)
    mean, each = statistics.mean(run["errors"]), ", ".join(f"{error:.2f}" for error in run["errors"])
    text = f"default settings, tuned on the 172 alone: RMSE {mean:.3f} ({each}), {run['seconds']:.1f} s a fit"
    report("tecator", text, mean <= 0.5)


def phoneme_split(path):
    curves = xr.load_dataset(path).log_periodogram
    return [curves[curves.split.values == name] for name in ("learn", "test")]


def dfda_phoneme(path):
    import dfda

    train, test = phoneme_split(path)
    models = (dfda.FunctionalMLPClassifier(domain="frequency", random_state=seed, progress=False) for seed in range(5))
    return {"dfda": statistics.mean(model.fit(train, train.phoneme).score(test, test.phoneme) for model in models)}


def skfda_phoneme(path):
    from skfda import FDataGrid
    from skfda.ml import classification
    from sklearn.model_selection import GridSearchCV

    classes = np.unique(phoneme_split(path)[0].phoneme)
    train, test = (
        (FDataGrid(part.values, part.frequency.values), np.searchsorted(classes, part.phoneme))
        for part in phoneme_split(path)
    )
    models = {
        "tuned nearest neighbours": GridSearchCV(
            classification.KNeighborsClassifier(), {"n_neighbors": range(1, 22, 2)}
        ),
        "nearest centroid": classification.NearestCentroid(),
    }
    return {f"scikit-fda {name}": float(model.fit(*train).score(*test)) for name, model in models.items()}


@needs("phoneme", "phoneme.nc")
def phoneme(path):
    scores = measure(dfda_phoneme, path, repeats=1) | measure(skfda_phoneme, path, peer=True, repeats=1)
    report("phoneme", "accuracy: " + ", ".join(f"{name} {x:.3f}" for name, x in scores.items() if name != "peak_gb"))


def sorted_errors(counts):
    import dfda

    X, y, X_test, y_test = workloads.next_day()
    order = np.argsort(X.temperature.values.mean(axis=1))
    X, y = (item.isel(sample=order).drop_vars("sample").chunk(sample=-(-len(order) // 8)) for item in (X, y))
    models = (dfda.FunctionalMLPRegressor(domain="hour", n_shards=count, progress=False) for count in counts)
    return {"errors": [rmse(model.fit(X, y).predict(X_test), y_test) for model in models]}


@row("shards")
def shards():
    errors = measure(sorted_errors, (1, 2, 8), repeats=1)["errors"]
    text = "sorted by temperature, RMSE on 1, 2 and 8 shards: " + ", ".join(f"{error:.3f}" for error in errors)
    report("shards", text, max(errors) <= 1.01 * min(errors))


def write_fields(store, gigabytes):
    """Maps of 180 x 360, 64 to a chunk. One random chunk is repeated, with an offset that is also the target."""
    import dask.array as da

    chunk = (280 + 5 * np.random.default_rng(0).normal(size=(64, 180, 360))).astype(np.float32)
    level = np.random.default_rng(1).standard_normal(64 * int(gigabytes * 1e9 / chunk.nbytes + 1), np.float32)
    level = da.from_array(level, chunks=64)
    maps = level[:, None, None].map_blocks(lambda offsets: offsets + chunk, chunks=chunk.shape, meta=chunk[:0])
    coords = {"lat": np.arange(-89.5, 90), "lon": np.arange(360.0)}
    data = xr.Dataset({"field": (("sample", "lat", "lon"), maps), "level": ("sample", level)}, coords)
    data.to_zarr(store, consolidated=False)


def integrate_fields(store, worker_bytes):
    import dfda

    data = xr.open_zarr(store, consolidated=False)
    with dfda.local_cluster(2, memory_limit=worker_bytes) as client:
        client.run(import_dfda)
        with Clock() as summing:
            data.field.sum().compute()
        model = dfda.FunctionalMLPRegressor(domain=("lat", "lon"), max_epochs=2, progress=False)
        with Clock() as fitting:
            model.fit(data.field, data.level)
        events = [event for _, event in client.get_events("dfda")]
        spilled = client.run(lambda dask_worker: dask_worker.data.cumulative_metrics["disk-write", "bytes"])
    survey = next(event["seconds"] for event in events if event["phase"] == "prepare")
    return {"sum": summing.seconds, "survey": survey, "fit": fitting.seconds, "spilled": float(sum(spilled.values()))}


@row("S2", default=False)
def fields_past_memory(worker_bytes=700_000_000):
    gigabytes = 10 * 2 * worker_bytes / 1e9
    with tempfile.TemporaryDirectory() as folder:
        write_fields(store := Path(folder) / "fields.zarr", gigabytes)
        run = measure(integrate_fields, store, worker_bytes)
    share = run["sum"] / run["survey"]
    text = f"{gigabytes:.0f} GB on two workers of {worker_bytes / 1e9} GB: sum {run['sum']:.1f} s, integrating "
    text += f"{run['survey']:.1f} s ({share:.0%} of its throughput), whole fit {run['fit']:.1f} s, "
    report("S2", text + f"{run['spilled'] / 1e6:.0f} MB spilled", share >= 0.6)
