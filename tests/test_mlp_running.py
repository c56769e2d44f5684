"""The functional MLP wherever it runs: any layout, on workers, on a GPU, within a budget, and after a crash."""

import tracemalloc

import dask.array as da
import numpy as np
import pytest
from mlp_problems import curves, fields, own_points, with_gaps
from numpy.testing import assert_allclose

from dfda import FunctionalMLPClassifier, FunctionalMLPRegressor
from dfda.bases import Network
from dfda.engine.blocks import Blocks
from dfda.engine.events import Monitor
from dfda.engine.shards import Shards
from dfda.models.mlp.full_batch import gradient
from dfda.numerics.losses import Loss
from dfda.numerics.network import Architecture, Examples, Objective

X, y = curves(300)
X_large, y_large = curves(20_000, seed=2)
X_new, y_new = curves(1000, seed=1)


def model(**options):
    return FunctionalMLPRegressor(**{"hidden": 12, "domain": "hour", "alpha": 0.02, "max_epochs": 60} | options)


def error(fitted):
    return float(np.sqrt(((fitted.predict(X_new) - y_new) ** 2).mean()))


@pytest.fixture
def tokens(monkeypatch):
    """The name of each call of `map_blocks`."""
    seen, original = [], da.map_blocks
    monkeypatch.setattr(da, "map_blocks", lambda *a, **k: seen.append(k.get("token")) or original(*a, **k))
    return seen


@pytest.mark.parametrize("options", [{}, {"alpha": "auto"}, {"weight_function": Network(5)}, {"n_shards": 3}], ids=str)
def test_layout_does_not_change_lbfgs(options):
    def rearranged(data):
        turned = data.isel(sample=np.random.default_rng(0).permutation(300), hour=slice(None, None, -1))
        return turned.transpose("hour", "sample").assign_coords(hour=turned.hour * 60).chunk(sample=70, hour=7)

    expected, found = model(**options).fit(X, y), model(**options).fit(rearranged(X), rearranged(y))
    assert_allclose(found.parameters_, expected.parameters_, atol=1e-9)


@pytest.mark.parametrize("chunks", [{"sample": 1}, {"lat": 5, "lon": 4}], ids=["maps", "series"])
@pytest.mark.parametrize("gaps", ["fill", "skip"])
def test_fields_in_any_chunks_are_never_gathered_whole(chunks, gaps, monkeypatch):
    maps, truth = fields(60)
    gappy = with_gaps(maps, 0.2).where(maps.sample != 3)
    expected = model(domain=("lat", "lon"), gaps=gaps).fit(maps, truth)
    monkeypatch.setattr("dfda.curves.source.Source._block_bytes", lambda *_: 2**14)
    whole, original = [], da.Array.rechunk

    def rechunk(array, *arguments, **options):
        result = original(array, *arguments, **options)
        whole.append(array.numblocks[1:] != result.numblocks[1:] == (1, 1))
        return result

    monkeypatch.setattr(da.Array, "rechunk", rechunk)
    found = model(domain=("lat", "lon"), gaps=gaps).fit(maps.chunk(chunks), truth)
    assert_allclose(found.predict(gappy.chunk(chunks)), expected.predict(gappy), atol=1e-7)
    assert not any(whole)


@pytest.mark.parametrize("cuts", [[0, 700], [0, 1, 300, 300, 700], list(range(0, 701, 70))])
def test_the_gradient_of_blocks_is_that_of_one(cuts, client, tokens):
    rng, architecture, loss = np.random.default_rng(0), Architecture((4, 6, 2), "tanh"), Loss("squared")
    whole = Examples(rng.normal(size=(700, 5)), (), rng.normal(size=(700, 2)), np.ones(700))
    shards = Shards(Blocks([whole.rows(rows) for rows in map(slice, cuts, cuts[1:])], client), graph=True)
    value, found = shards.sum(gradient, architecture, loss, 0.5 / shards.count, architecture.initial(0))
    expected = Objective(whole, architecture, loss, 0.5)(architecture.initial(0))
    assert_allclose(np.append(found, value), np.append(expected[1], expected[0]), rtol=1e-10)
    assert tokens == ["dfda_gradient"]


@pytest.mark.parametrize("solver", ["lbfgs", "stochastic"])
def test_small_data_builds_no_graph_and_a_seed_repeats(solver, no_compute, tokens):
    with no_compute():
        first, again, other = (model(solver=solver, random_state=seed).fit(X, y).parameters_ for seed in (0, 0, 1))
    assert not tokens
    assert np.array_equal(first, again)
    assert not np.allclose(first, other)


def test_lbfgs_on_workers_equals_lbfgs_here(client, tokens):
    options = {"n_shards": 2, "max_epochs": 15, "alpha": [0.01, 1.0]}
    found = model(**options).fit(X.chunk(sample=100), y)
    assert {"dfda_validate", "dfda_gradient"} <= set(tokens)
    assert_allclose(found.parameters_, model(**options).fit(X, y).parameters_, atol=1e-9)


def test_local_steps_on_workers_leave_no_history(client, tokens, monkeypatch):
    counts, step = [], Monitor.step

    def count_tasks(monitor, *arguments, **metrics):
        counts.append(client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)))
        step(monitor, *arguments, **metrics)

    monkeypatch.setattr(Monitor, "step", count_tasks)
    fitted = model(max_epochs=30).fit(X_large.chunk(sample=3000), y_large)
    assert error(fitted) < 0.15
    assert tokens.count("dfda_local_steps") == len(counts) > 20
    assert max(counts[10:]) <= max(counts[:10]) + 4


def test_sorted_data_trains_as_well_on_many_shards():
    order = np.argsort(X_large.warmth.values.mean(axis=1))
    X_sorted, y_sorted = (item.isel(sample=order).drop_vars("sample").chunk(sample=2500) for item in (X_large, y_large))
    errors = [error(model(n_shards=count, max_epochs=None).fit(X_sorted, y_sorted)) for count in (1, 8)]
    assert errors[1] < 1.05 * errors[0] < 0.13


@pytest.mark.parametrize("gaps", [0, 0.1])
def test_data_past_the_budget_streams_within_the_plan(gaps):
    many, target = curves(120_000, seed=3)
    order = np.argsort(many.warmth.values.mean(axis=1))
    many = many.assign(warmth=with_gaps(many.warmth, gaps))
    many, target = (item.isel(sample=order).drop_vars("sample") for item in (many, target))
    streamed = model(memory="70MB", max_epochs=1)
    assert streamed._sizes(streamed._job(many, target)).windows > 1
    tracemalloc.start()
    streamed.fit(many, target)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= streamed.plan(many, target).memory_per_worker <= 70e6
    assert error(streamed) < 1.15 * error(model(max_epochs=1).fit(many, target))


def test_a_fit_that_cannot_fit_is_refused_unread(no_compute):
    huge = da.zeros((10**7, 50), chunks=(10**4, 50))
    with no_compute():
        assert FunctionalMLPRegressor(memory="2GB").plan(huge, huge[:, 0]).solver == "stochastic"
        with pytest.raises(MemoryError, match=r"budget is 1\.86 GiB.*stochastic"):
            FunctionalMLPRegressor(solver="lbfgs", memory="2GB").fit(huge, huge[:, 0])


@pytest.mark.parametrize(("solver", "gaps"), [("lbfgs", "fill"), ("stochastic", "skip")])
def test_an_interrupted_fit_resumes(solver, gaps, tmp_path, monkeypatch):
    gappy, step = X.assign(warmth=with_gaps(X.warmth, 0.1)), Monitor.step
    options = {"solver": solver, "gaps": gaps, "max_epochs": 150}
    whole = model(**options).fit(gappy, y)

    def interrupt(monitor, *arguments, **metrics):
        step(monitor, *arguments, **metrics)
        raise KeyboardInterrupt

    resumable = model(checkpoint=tmp_path / "state", **options)
    with monkeypatch.context() as patch:
        patch.setattr(Monitor, "step", interrupt)
        with pytest.raises(KeyboardInterrupt):
            resumable.fit(gappy, y)
    resumable.fit(gappy.chunk(sample=100), y)
    assert len(resumable.report_.history) == len(whole.report_.history) - 1
    assert_allclose(resumable.predict(X_new), whole.predict(X_new), atol=0.02 if solver == "stochastic" else 1e-8)
    for other in (gappy, y + X.height), (gappy, y, y.sample + 1.0):
        with pytest.raises(ValueError, match="other data"):
            resumable.fit(*other)


GPU_CASES = {
    "tuned": ((X, y), {"alpha": [0.1, 1]}),
    "stochastic": ((X.astype("f4"), y), {"solver": "stochastic", "batch_size": 100, "activation": "gelu"}),
    "gaps": ((X.assign(warmth=with_gaps(X.warmth, 0.2)), with_gaps(y, 0.2)), {"loss": "huber", "activation": "relu"}),
    "fields": ((fields(50)[0],) * 2, {"domain": ("lat", "lon"), "loss": "quantile", "gaps": "skip"}),
    "learned": ((X, y), {"weight_function": Network(4), "roughness": 1e-4, "activation": "logistic"}),
    "own": (own_points(50), {"domain": {"report": "hour"}, "gaps": "skip", "weight_function": Network(4)}),
}


@pytest.mark.parametrize(("data", "options"), GPU_CASES.values(), ids=GPU_CASES)
def test_a_gpu_gives_the_same_model(data, options, cupy):
    expected = model(max_epochs=6, **options).fit(*data).predict(data[0])
    found = model(max_epochs=6, device="gpu", **options).fit(*data)
    assert_allclose(found.predict(data[0]), expected, atol=1e-2 if "solver" in options else 1e-5)


def test_cupy_input_stays_on_the_device(cupy):
    values, classes = X.warmth.values, (y.values[:, 0] > 1).astype(int)
    expected = FunctionalMLPClassifier(5, alpha=0.1, max_epochs=9).fit(values, classes)
    found = FunctionalMLPClassifier(5, alpha=0.1, max_epochs=9).fit(cupy.asarray(values), cupy.asarray(classes))
    assert_allclose(found.predict_proba(cupy.asarray(values)).get(), expected.predict_proba(values), atol=1e-5)
    assert np.array_equal(found.predict(cupy.asarray(values)), expected.predict(values))
