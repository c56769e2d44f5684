import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import ridge_oracle as oracle
import xarray as xr
import zarr
from conftest_s3 import s3, s3_options  # noqa: F401
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import KFold
from test_kernel_ridge import KERNELS, fit

import dfda
from dfda.engine import codec
from dfda.kernels import Gaussian, Multiplication
from dfda.models import saving

X, y = oracle.weather(300)


@pytest.fixture
def saved(tmp_path):
    model = fit(X, y, Gaussian(2.0))
    model.save(tmp_path / "model")
    return model, tmp_path / "model"


@pytest.mark.parametrize("name", ["gaussian", "multiplication", "own", "concurrent", "two operators", "coupled sum"])
def test_round_trip(name, tmp_path):
    model = fit(X.isel(sample=slice(50)), y[:50], KERNELS[name][0], [0.1, 1.0], cv=KFold(2))
    model.save(tmp_path / "model")
    loaded = dfda.load(tmp_path / "model")
    xr.testing.assert_identical(loaded.predict(X), model.predict(X))
    xr.testing.assert_identical(loaded.path_, model.path_)
    assert (loaded.report_, loaded.alpha_, repr(loaded.kernel)) == (model.report_, model.alpha_, repr(model.kernel))


def test_odd_labels_attributes_and_weight_functions_survive():
    days = xr.date_range("2300", periods=300, calendar="360_day", use_cftime=True)
    inputs, target = (side.assign_coords(sample=days) for side in (X, y))
    attrs = {"range": np.array([0, 1], "f4"), "fill": np.nan, "note": "<b>é</b>", "flag": np.int8(3)}
    target = target.assign_coords(
        hour=(y.hour.values * 60).astype("m8[m]"), issued=days[0], site="Zürich"
    ).assign_attrs(attrs)
    model = fit(
        *dfda.lag(inputs, target, "sample"), Gaussian(2.0) * Multiplication(lambda t: 1 + t / np.timedelta64(1, "h"))
    )
    model.save(store := zarr.storage.MemoryStore())
    xr.testing.assert_identical(dfda.load(store).predict(inputs), model.predict(inputs))


def test_a_new_process_predicts_the_same(saved, tmp_path):
    model, path = saved
    script = (
        "import dfda, numpy, ridge_oracle, sys\n"
        "numpy.save(sys.argv[2], dfda.load(sys.argv[1]).predict(ridge_oracle.weather(300)[0]))"
    )
    subprocess.run(
        [sys.executable, "-c", script, path, tmp_path / "out.npy"], check=True, cwd=oracle.__file__.rpartition("/")[0]
    )
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), model.predict(X), rtol=1e-12)


def test_s3(s3):  # noqa: F811
    url, options = s3
    model = fit(X, y, Gaussian(2.0), checkpoint=f"{url}/checkpoint", storage_options=options)
    model.save(f"{url}/model", storage_options=options)
    loaded = dfda.load(f"{url}/model", storage_options=options)
    xr.testing.assert_identical(loaded.predict(X), model.predict(X))
    assert loaded.storage_options is None


def test_a_large_model_loads_lazily_and_can_replace_itself(saved, monkeypatch):
    model, path = saved
    monkeypatch.setattr(saving, "EAGER_BYTES", 0)
    loaded, stale = dfda.load(path), dfda.load(path)
    assert loaded.features_.lazy
    loaded.save(path, overwrite=True)
    xr.testing.assert_identical(loaded.predict(X.chunk()).compute(), model.predict(X))
    with pytest.raises((RuntimeError, ValueError), match="overwritten"):
        stale.predict(X)


def test_saving_never_loses_the_earlier_model(saved, monkeypatch):
    model, path = saved
    other = fit(X, y, Gaussian(0.5))
    with pytest.raises(FileExistsError, match="overwrite=True"):
        other.save(path)
    with pytest.raises(NotFittedError):
        dfda.FunctionalKernelRidge().save(path, overwrite=True)
    save_block = codec.save_block

    def interrupted(array, group, name):
        entry = save_block(array, group, name)
        if group is not None:
            raise KeyboardInterrupt
        return entry

    monkeypatch.setattr(codec, "save_block", interrupted)
    with pytest.raises(KeyboardInterrupt):
        other.save(path, overwrite=True)
    xr.testing.assert_identical(dfda.load(path).predict(X), model.predict(X))


def chunk(path):
    return max(
        (file for file in path.rglob("*") if file.is_file() and file.name != "zarr.json"),
        key=lambda file: file.stat().st_size,
    )


def edit_record(path, change, sign=False):
    root = json.loads((path / "zarr.json").read_text())
    record = json.loads(change(json.dumps(root["attributes"]["dfda"])))
    if sign:
        record["metadata"]["crc32"] = saving._checksum(record["metadata"]["model"])
    (path / "zarr.json").write_text(json.dumps({**root, "attributes": {"dfda": record}}))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: chunk(path).unlink(), "damaged"),
        (lambda path: chunk(path).write_bytes(chunk(path).read_bytes()[:-9]), "damaged"),
        (lambda path: chunk(path).write_bytes(chunk(path).read_bytes()[::-1]), "checksum"),
        (lambda path: (path / "zarr.json").write_text((path / "zarr.json").read_text()[:500]), "damaged"),
        (lambda path: shutil.rmtree(next(path.glob("generation-*"))), "damaged"),
        (
            lambda path: edit_record(path, lambda text: text.replace('"length_scale": 2.0', '"length_scale": 3.0')),
            "damaged",
        ),
        (
            lambda path: edit_record(path, lambda text: text.replace('"format_version": 1', '"format_version": 2')),
            "Upgrade",
        ),
        (
            lambda path: edit_record(path, lambda text: text.replace('"Gaussian"', '"os.system"'), sign=True),
            "not defined",
        ),
    ],
)
def test_damage_is_a_clear_error(saved, damage, message):
    damage(saved[1])
    with pytest.raises(ValueError, match=message):
        dfda.load(saved[1])
