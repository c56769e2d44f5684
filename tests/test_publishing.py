import shutil
import subprocess
import sys

import numpy as np
import pytest
import zarr
from conftest_s3 import s3, s3_options  # noqa: F401

from dfda.engine.stores import open_published, publish


def write(path, value, *, kind="model", version=1, fail=False, **options):
    with publish(path, kind, version, **options) as (group, metadata):
        group.create_array("weights", data=np.full(4, float(value)), chunks=(2,))
        metadata["value"] = value
        if fail:
            raise KeyboardInterrupt


def read(path, **options):
    group, metadata = open_published(path, "model", 1, **options)
    assert (group["weights"][:] == metadata["value"]).all()
    return metadata["value"]


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.fixture(params=["local", "memory", "s3"])
def place(request, tmp_path):
    if request.param == "s3":
        bucket, options = request.getfixturevalue("s3")
        return f"{bucket}/model.zarr", {"storage_options": options}
    return (tmp_path / "model.zarr" if request.param == "local" else zarr.storage.MemoryStore()), {}


@pytest.mark.parametrize("at_root", [False, True])
def test_only_a_clean_exit_changes_what_readers_see(place, at_root):
    path, options = place
    with pytest.raises(KeyboardInterrupt):
        write(path, 1, fail=True, at_root=at_root, **options)
    with pytest.raises(FileNotFoundError):
        read(path, **options)
    write(path, 2, at_root=at_root, **options)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        write(path, 3, **options)
    with pytest.raises(KeyboardInterrupt):
        write(path, 4, fail=True, overwrite=True, **options)
    assert read(path, **options) == 2
    stale = open_published(path, "model", 1, **options)[0]["weights"]
    write(path, 5, overwrite=True, at_root=at_root, **options)
    assert read(path, **options) == 5
    with pytest.raises(RuntimeError, match="overwritten"):
        stale[:]


def test_killed_writes_keep_the_old_content_and_allow_a_retry(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    write(old, 1)
    script = """
import os, sys
from dfda.engine.stores import publish
with publish(sys.argv[1], "model", 1, overwrite=True) as (a, _), publish(sys.argv[2], "model", 1) as (b, _):
    for group in a, b:
        group.create_array("weights", shape=(4,), dtype="f8")
    os._exit(9)
"""
    assert subprocess.run([sys.executable, "-c", script, old, new]).returncode == 9
    assert read(old) == 1
    with pytest.raises(ValueError, match="half-written"):
        read(new)
    write(new, 2)
    assert read(new) == 2
    assert len(list(new.glob("generation-*"))) == 1


@pytest.mark.parametrize(
    "make",
    [
        lambda path: path.write_text("notes"),
        lambda path: (path.mkdir(), (path / "notes.txt").write_text("notes")),
        lambda path: zarr.create_group(path, zarr_format=2),
        lambda path: zarr.create_group(path),
        lambda path: write(path, 1, kind="curves"),
    ],
)
def test_foreign_content_is_never_touched(tmp_path, make):
    make(tmp_path / "place")
    before = contents(tmp_path)
    with pytest.raises(FileExistsError, match="never replaced"):
        write(tmp_path / "place", 1, overwrite=True)
    with pytest.raises(ValueError, match=r"not written by dfda|not a model store"):
        read(tmp_path / "place")
    assert contents(tmp_path) == before


def test_files_added_to_a_store_survive_overwriting(tmp_path):
    write(tmp_path, 1, at_root=True)
    (tmp_path / "notes.txt").write_text("notes")
    write(tmp_path, 2, overwrite=True, at_root=True)
    assert (tmp_path / "notes.txt").read_text() == "notes"


def test_newer_and_damaged_stores_are_refused(tmp_path):
    write(tmp_path, 1, version=2)
    with pytest.raises(ValueError, match="format version 2"):
        read(tmp_path)
    write(tmp_path, 1, overwrite=True)
    shutil.rmtree(next(tmp_path.glob("*/weights/c")))
    with pytest.raises(ValueError, match="damaged"):
        read(tmp_path)
    (tmp_path / "zarr.json").write_text("{")
    with pytest.raises(ValueError, match="damaged"):
        read(tmp_path)


def test_of_two_overlapping_writes_the_later_wins(tmp_path):
    with pytest.raises(RuntimeError, match="Another write"), publish(tmp_path, "model", 1):
        write(tmp_path, 2)
    assert read(tmp_path) == 2
