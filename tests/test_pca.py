import tracemalloc

import dask.array as da
import numpy as np
import pytest
import xarray as xr

import dfda
from dfda import FunctionalPCA

LAT_LON = ("lat", "lon")


def fields(n, shape=(6, 10), seed=0, gaps=0.0):
    """Four patterns and a little noise, with land in a corner."""
    rng = np.random.default_rng(seed)
    values = np.tensordot(rng.normal(size=(n, 4)) * [5, 3, 2, 1], rng.normal(size=(4, *shape)), 1) + 280
    values += 0.1 * rng.normal(size=values.shape)
    values[:, :2, :3] = values[rng.random(values.shape) < gaps] = np.nan
    coords = {"time": np.arange(n), "lat": np.linspace(-60, 75, shape[0]), "lon": np.arange(shape[1]) * 0.1}
    return xr.DataArray(values, coords, name="sst", attrs={"units": "K"})


@pytest.mark.parametrize(("n", "solver"), [(200, "covariance"), (25, "gram")])
def test_it_is_the_weighted_singular_value_decomposition(n, solver):
    X = fields(n)
    flat = X.values.reshape(n, -1)
    sea = ~np.isnan(flat[0])
    weights = np.repeat(np.cos(np.deg2rad(X.lat.values)), 10)[sea]
    root = np.sqrt(weights / weights.sum())
    u, s, vt = np.linalg.svd((flat - flat.mean(axis=0))[:, sea] * root, full_matrices=False)
    functions = vt[:3] / root
    signs = np.sign(functions[range(3), np.abs(functions).argmax(axis=1)])
    model = FunctionalPCA(3, domain=LAT_LON).fit(X)
    assert model.report_.solver == solver
    assert (model.components_.isnull() == X[0].isnull()).all()
    np.testing.assert_allclose(model.components_.values.reshape(3, -1)[:, sea], functions * signs[:, None], atol=1e-8)
    np.testing.assert_allclose(model.transform(X), u[:, :3] * s[:3] * signs, atol=1e-8)
    np.testing.assert_allclose(model.explained_variance_, s[:3] ** 2 / (n - 1))
    np.testing.assert_allclose(model.explained_variance_ratio_, s[:3] ** 2 / (s**2).sum())
    assert model.score(X) == pytest.approx((s[:3] ** 2).sum() / (s**2).sum())
    whole = FunctionalPCA(domain=LAT_LON).fit(X)
    xr.testing.assert_allclose(whole.inverse_transform(whole.transform(X)), X)
    xr.testing.assert_allclose(
        whole.inverse_transform(whole.transform(X)[:, :3]), model.inverse_transform(model.transform(X))
    )
    assert FunctionalPCA(0.999, domain=LAT_LON).fit(X).n_components_ == 1 + np.argmax(np.cumsum(s**2) >= 0.999 * s @ s)


@pytest.mark.parametrize("n", [200, 40])
@pytest.mark.parametrize("chunks", [{"time": 7}, {"lat": 2, "lon": 4}, {"time": 30, "lon": 3}])
def test_gaps_and_several_variables_in_any_layout(n, chunks, no_compute):
    X = xr.Dataset({"a": fields(n, gaps=0.1), "b": 1000 * fields(n, seed=1), "c": ("time", np.sin(np.arange(n)))})
    X["a"][3] = np.nan
    options = {"domain": LAT_LON, "standardize": True}
    with no_compute():
        expected = FunctionalPCA(3, **options).fit(X)
        scores = expected.transform(X)
    other = X.isel(lat=slice(None, None, -1)).transpose("lon", "time", "lat").chunk(chunks)
    model = FunctionalPCA(3, **options).fit(other)
    with no_compute():
        lazy = model.transform(other)
    xr.testing.assert_allclose(lazy, scores, atol=1e-7)
    xr.testing.assert_allclose(model.mean_.sortby("lat").transpose(*LAT_LON), expected.mean_)
    assert model.report_.n_dropped == 1
    assert scores[3].isnull().all()
    np.testing.assert_allclose(np.cov(scores.dropna("time").T), np.diag(model.explained_variance_), atol=1e-9)


@pytest.mark.parametrize(("count", "passes"), [(4, 1), (5, 2)])
def test_float32_products_are_kept_only_for_large_components(count, passes, monkeypatch):
    monkeypatch.setattr("dfda.models.pca.ROUGH_FLOPS", 0)
    X = fields(3000).astype("f4")
    model, exact = (FunctionalPCA(count, domain=LAT_LON).fit(data) for data in (X, X.astype("f8")))
    assert len(model.report_.history) == passes
    xr.testing.assert_allclose(model.transform(X), exact.transform(X), atol=1e-4)


def test_gaps_barely_move_the_scores():
    whole, gappy = (FunctionalPCA(2, domain=LAT_LON).fit_transform(fields(300, gaps=share)) for share in (0, 0.2))
    assert abs(whole - gappy).max() < 0.03 * abs(whole).max()


def test_signs_are_fixed_even_for_a_sine():
    hour = np.arange(24)
    X = xr.DataArray(np.outer([1, -2, 3, 0], np.sin(2 * np.pi * hour / 24)), {"day": range(4), "hour": hour})
    for data in (X, -X, X[:, ::-1]):
        assert FunctionalPCA(1, domain="hour").fit(data).components_.sel(hour=6) == pytest.approx(np.sqrt(2))


def test_curves_with_their_own_positions():
    rng = np.random.default_rng(0)
    at, size = np.sort(rng.random((150, 40))), rng.normal(size=(150, 1))
    X = xr.DataArray(size * np.sin(np.pi * at), {"depth": (("cast", "level"), at)}, ("cast", "level"))
    model = FunctionalPCA(1, domain="depth").fit(X)
    assert np.corrcoef(model.transform(X)[:, 0], size[:, 0])[0, 1] > 0.999
    assert model.components_.dims == ("component", "depth")


@pytest.mark.parametrize("n", [200, 40])
def test_on_a_cluster_and_after_saving(client, n, tmp_path):
    X = fields(n, gaps=0.05)
    FunctionalPCA(2, domain=LAT_LON).fit(X.chunk(time=25, lat=3)).save(tmp_path / "pca")
    loaded, expected = dfda.load(tmp_path / "pca"), FunctionalPCA(2, domain=LAT_LON).fit(X)
    xr.testing.assert_allclose(loaded.components_, expected.components_)
    xr.testing.assert_allclose(loaded.transform(X.chunk(lon=5)).compute(), expected.transform(X))


@pytest.mark.parametrize("n", [200, 40])
def test_on_a_device(cupy, n):
    X = fields(n, gaps=0.05)
    there = X.copy(data=cupy.asarray(X.values))
    model, expected = FunctionalPCA(2, domain=LAT_LON).fit(there), FunctionalPCA(2, domain=LAT_LON).fit(X)
    curves = model.inverse_transform(model.transform(there))
    np.testing.assert_allclose(curves.data.get(), expected.inverse_transform(expected.transform(X)))
    assert model.score(there) == pytest.approx(expected.score(X))


@pytest.mark.parametrize("chunks", [(20, -1), (-1, 2000)])
def test_wide_data_stays_within_its_plan(chunks):
    rng = np.random.default_rng(0)
    left, right = rng.normal(size=(400, 2)), rng.normal(size=(2, 40_000))
    rows, columns = da.from_array(left, (chunks[0], 1)), da.from_array(right, (1, chunks[1]))
    X = rows[:, :1] * columns[:1] + rows[:, 1:] * columns[1:]
    model = FunctionalPCA(2, memory="400MB")
    plan = model.plan(X)
    tracemalloc.start()
    model.fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < plan.memory_per_worker
    expected = np.linalg.eigvals(np.cov(left.T) @ right @ right.T / 40_000)
    np.testing.assert_allclose(model.explained_variance_, np.sort(expected)[::-1])


def test_refusals_come_before_any_work(no_compute):
    with no_compute():
        with pytest.raises(MemoryError, match="budget"):
            FunctionalPCA(5, memory="1GB").fit(da.zeros((60_000, 50_000), chunks=(500, -1)))
        for count in (0, 61, 1.5, "many"):
            with pytest.raises(ValueError, match="n_components"):
                FunctionalPCA(count, domain=LAT_LON).fit(fields(100).chunk())
