import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from conftest_s3 import s3, s3_options  # noqa: F401
from distributed import Client
from test_cutting import never, series, stations

from dfda.curves.cutting import cut
from dfda.curves.joining import uncut
from dfda.curves.lagging import lag, lead_of
from dfda.curves.stores import open_curves, write_curves


def days():
    data = cut(stations(), "time", "day").to_dataset().assign(elevation=("station", [1, 2, 3]))
    return data.assign_coords(name=("station", ["Ås", "b", "c"])).assign_attrs(title="days")


def maps(n_times, n_cells):
    values = da.arange(n_times, chunks=1, dtype=float)[:, None] + da.arange(n_cells, chunks=-1, dtype=float) / n_cells
    return xr.DataArray(values, dims=("time", "cell"), name="t")


@pytest.mark.filterwarnings("error")
def test_a_round_trip_is_identical_lazy_and_in_whole_curves(tmp_path):
    write_curves(days().chunk(hour=5), tmp_path / "s", "hour")
    stored = open_curves(tmp_path / "s")
    assert stored.t.chunksizes["hour"] == (24,)
    xr.testing.assert_identical(stored, days())
    xr.testing.assert_equal(xr.open_zarr(tmp_path / "s"), days())
    with dask.config.set(scheduler=never):
        assert lead_of(lag(stored, stored.t, "day")[1])["amount"] == 86_400_000_000
    xr.testing.assert_equal(uncut(stored.t).drop_vars("name"), stations())


@pytest.mark.parametrize(
    "data",
    [
        cut(series("2299-01-01", 96, calendar="360_day"), "time", "day").rename(None),
        lag(days(), days().t, "day")[1].stack(sample=["station", "day"]),
        cut(stations(), "time", "day", utc_offset=[0, 5.5, 1]),
        days().assign_coords(issued=days().day + days().hour.astype("m8[h]")).chunk(day=1),
    ],
    ids=["360_day", "stacked", "own positions", "lazy dates"],
)
@pytest.mark.filterwarnings("ignore:Unable to decode time axis")
def test_labels_survive(tmp_path, data):
    xr.testing.assert_identical(write_curves(data, tmp_path / "s", "hour"), data)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("chunks", [None, {}])
@pytest.mark.parametrize("form", ["zarr 2", "sharded", "netcdf"])
def test_the_source_encoding_is_left_behind(tmp_path, form, chunks):
    source, packed = tmp_path / "source", {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -1}
    data = stations().where(stations() != 7).to_dataset()
    if form == "netcdf":
        data.to_netcdf(source, engine="h5netcdf", encoding={"t": {**packed, "chunksizes": (3, 1), "zlib": True}})
    else:
        layout = {"chunks": (3, 4), **({"shards": (3, 24)} if form == "sharded" else {})}
        data.to_zarr(source, zarr_format=2 if form == "zarr 2" else 3, encoding={"t": {**packed, **layout}})
    opened = xr.open_dataset(source, engine="h5netcdf" if form == "netcdf" else "zarr", chunks=chunks)
    opened = opened.isel(time=slice(3, None))
    opened["t"] = opened.t.copy(data=opened.t.data * 100) if chunks == {} else opened.t  # too large for the packing
    xr.testing.assert_equal(write_curves(opened, tmp_path / "s", "time", memory="8kB"), opened)


def test_maps_become_series_within_the_budget(tmp_path):
    data = maps(200, 40_000)  # 64 MB
    with dask.config.set(num_workers=2):
        tracemalloc.start()
        stored = write_curves(data, tmp_path / "s", "time", memory="32MB")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 32e6
    assert stored.chunksizes["time"] == (200,)
    np.testing.assert_array_equal(stored, data)
    assert not list(tmp_path.rglob("*scratch*"))


def test_a_store_can_be_rewritten_from_itself(tmp_path):
    first = write_curves(days(), tmp_path, "hour")
    with pytest.raises(FileExistsError):
        write_curves(first, tmp_path, "hour")
    write_curves(first[["t"]] + 1, tmp_path, "day", overwrite=True)
    xr.testing.assert_equal(xr.open_zarr(tmp_path), days()[["t"]] + 1)
    with pytest.raises(RuntimeError, match="overwritten"):
        first.t.compute()


def test_a_failed_write_changes_nothing(tmp_path):
    write_curves(days(), tmp_path, "hour")
    broken = days().t.copy(data=days().t.chunk().data.map_blocks(never, meta=np.empty((0, 0, 0))))
    with pytest.raises(AssertionError):
        write_curves(broken, tmp_path, "hour", overwrite=True)
    xr.testing.assert_identical(open_curves(tmp_path), days())


def test_lost_chunks_and_derived_stores_are_refused(tmp_path):
    write_curves(days(), tmp_path / "s", "hour")
    xr.open_zarr(tmp_path / "s").to_zarr(tmp_path / "mine", consolidated=False)
    with pytest.raises(FileExistsError, match="never replaced"):
        write_curves(days(), tmp_path / "mine", "hour", overwrite=True)
    (tmp_path / "s/t/c/0/0/0").unlink()
    with pytest.raises(ValueError, match="damaged"):
        open_curves(tmp_path / "s")


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (days(), {"domain": "minute"}, "domain must name"),
        (days().isel(day=[]), {"domain": "hour"}, "no curves"),
        (maps(1000, 2), {"domain": "time", "memory": "1kB"}, "One curve"),
    ],
)
def test_bad_input_leaves_nothing_behind(tmp_path, data, options, message):
    with pytest.raises(ValueError, match=message):
        write_curves(data, tmp_path / "s", **options)
    assert not list(tmp_path.iterdir())


def test_worker_processes_write_to_s3_and_to_disk(s3, tmp_path):  # noqa: F811
    bucket, options = s3
    data = maps(12, 1000)
    with Client(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address="127.0.0.1:0"):
        stored = write_curves(data, f"{bucket}/s", "time", memory="400kB", storage_options=options)
        stored = write_curves(stored + 1, f"{bucket}/s", "time", overwrite=True, storage_options=options)
        xr.testing.assert_equal(write_curves(stored, tmp_path, "time"), data + 1)
    xr.testing.assert_equal(xr.open_zarr(f"{bucket}/s", storage_options=options).t, data + 1)


def test_variables_keep_their_order(tmp_path):
    data = xr.Dataset({name: (("sample", "hour"), np.ones((2, 3))) for name in "qbzakm"})
    assert list(write_curves(data, tmp_path / "curves", "hour")) == list("qbzakm")
