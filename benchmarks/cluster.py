"""Fits on worker processes: memory against `plan` (C1), long runs (C2), and what a step costs (C3). Linux only."""

import gc
import tempfile
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import numpy as np
import xarray as xr

from benchmarks import workloads
from benchmarks.harness import measure, peak_gb, report, row

STEPS = 200
WORKERS, PROJECTED = (2, 4, 8), 100
BANDWIDTH = 1.25e9  # 10 Gbit/s for each machine, assumed for the projection
COUNTS = Counter()  # of this process

MEMORY_CASES = {  # name: workload, curves, estimator, its options
    "cg": ("next_day", 20_000, "ridge", {"solver": "cg"}),
    "cg, tight": ("next_day", 20_000, "ridge", {"solver": "cg", "memory": "300MB"}),
    "cg, narrow": ("next_day", 12_000, "ridge", {"solver": "cg", "memory": "400MB"}),
    "cg, wide": ("week_to_day", 12_000, "ridge", {"solver": "cg", "memory": "400MB"}),
    "direct": ("next_day", 6_000, "ridge", {"solver": "direct"}),
    "tuned": ("next_day", 6_000, "ridge", {"kernel": None, "alpha": "auto"}),
    "centers": ("next_day", 100_000, "ridge", {"centers": 1000}),
    "concurrent": ("same_day", 100_000, "concurrent", {}),
    "MLP": ("next_day", None, "network", {"max_epochs": 2}),
    "MLP, tight": ("next_day", None, "network", {"max_epochs": 2, "memory": "150MB"}),
}


class Enough(Exception):
    """Ends a fit that has been watched for long enough."""


def estimator(kind, **options):
    import dfda
    from dfda.kernels import Concurrent, Gaussian

    if kind == "network":
        return dfda.FunctionalMLPRegressor(domain="hour", **options)
    kernel = Concurrent(1.0) if kind == "concurrent" else Gaussian(3.0)
    return dfda.FunctionalKernelRidge(**{"kernel": kernel, "alpha": 0.1, "domain": "hour"} | options)


@contextmanager
def stored(workload, n, weather):
    """A folder with X and y as Zarr stores."""
    X, y, *_ = getattr(workloads, workload.replace("week_to_day", "next_week"))(n, weather=weather)
    y = y.isel(hour=slice(24))
    with tempfile.TemporaryDirectory() as folder:
        for name, data in (("X", X), ("y", y.to_dataset())):
            data.drop_encoding().chunk(sample=min(len(y) // 8, 10_000)).to_zarr(f"{folder}/{name}", zarr_format=2)
        yield folder


def opened(folder):
    return xr.open_zarr(f"{folder}/X"), xr.open_zarr(f"{folder}/y")


def watch(model, data, probe, steps, large=False):
    """`probe(curves)` after each of the first `steps` steps. `large` keeps CG's vectors on the workers."""
    from dfda.engine.events import Monitor
    from dfda.models.ridge import exact

    publish, readings = Monitor.step, []

    def step(monitor, done, curves, **metrics):
        publish(monitor, done, curves, **metrics)
        readings.append(probe(curves))
        if len(readings) == steps:
            raise Enough

    limit = mock.patch.object(exact, "CLIENT_VECTOR_BYTES", 0 if large else exact.CLIENT_VECTOR_BYTES)
    with mock.patch.object(Monitor, "step", step), limit, suppress(Enough):
        model.fit(*data)
    if len(readings) < steps:
        raise RuntimeError(f"The fit ended after {len(readings)} steps of {steps}.")
    return np.array(readings)


def idle_gb():
    """The memory of Python with dfda imported. The high-water mark starts again from it."""
    import dfda  # noqa: F401

    gc.collect()
    Path("/proc/self/clear_refs").write_text("5")
    return peak_gb()


def memory_side(address, folder, kind, options):
    """This process is the client alone."""
    from distributed import Client

    with Client(address) as client:
        model, data = estimator(kind, **options), opened(folder)
        plan, idle, own = model.plan(*data), client.run(idle_gb), idle_gb()
        model.fit(*data)
        used = max(peak - idle[worker] for worker, peak in client.run(peak_gb).items())
        return {"planned": plan.memory_per_worker / 1e9, "used": used, "client": peak_gb() - own}


@row("C1")
def memory_against_the_plan(cases=MEMORY_CASES):
    import dfda

    weather = workloads.stations()
    for name in cases:
        workload, n, kind, options = MEMORY_CASES[name]
        with stored(workload, n, weather) as folder, dfda.local_cluster(2, memory_limit="4GB") as client:
            X = opened(folder)[0]
            inputs = f"{X.sizes['sample']:,} curves, {8e-6 * sum(item.size for item in X.values()):.0f} MB as float64"
            gb = measure(memory_side, client.scheduler.address, folder, kind, options, repeats=1)
        used, planned, own = (1e3 * gb[key] for key in ("used", "planned", "client"))
        text = f"{used:.0f} MB on a worker, of {planned:.0f} planned; {own:.0f} MB on the client"
        report("C1", f"{name} ({inputs}): {text}", used <= planned)


def long_side(folder, kind, large):
    import dfda
    from dfda.kernels import Gaussian, Integral
    from dfda.models.ridge.costs import Size

    hard = {"kernel": Gaussian(1.0) * Integral(0.2), "alpha": 1e-6, "solver": "cg"}
    model = estimator(kind, **{"max_epochs": 1000, "hidden": (32,)} if kind == "network" else hard)
    # A weak preconditioner, and a network that never stops early, make the runs last.
    weak, endless = mock.patch.object(Size, "largest_rank", return_value=8), "dfda.models.mlp.stochastic.PAYS"
    with dfda.local_cluster(2) as client, weak, mock.patch(endless, -1e3):
        tasks, skipped = client.cluster.scheduler.tasks, 20  # rounds lengthen at first
        readings = watch(model, opened(folder), lambda _: (time.perf_counter(), len(tasks)), STEPS + skipped, large)
    seconds, counts = np.diff(readings[:, 0])[skipped - 1 :], readings[skipped:, 1]
    ends = (slice(STEPS // 4), slice(-STEPS // 4, None))
    return {"ms": [1e3 * np.median(seconds[end]) for end in ends], "tasks": [counts[end].max() for end in ends]}


RUNS = {
    "CG, vectors on the client": ("ridge", 1_000, False),
    "CG, vectors on the workers": ("ridge", 1_000, True),
    "MLP": ("network", 20_000, False),
}


@row("C2")
def long_runs(runs=RUNS):
    weather = workloads.stations()
    for name in runs:
        kind, n, large = RUNS[name]
        with stored("next_day", n, weather) as folder:
            result = measure(long_side, folder, kind, large, repeats=1)
        (first, last), (few, many) = result["ms"], result["tasks"]
        text = f"{first:.0f} and {last:.0f} ms a step; at most {few:.0f} and {many:.0f} tasks on the scheduler"
        report("C2", f"{name}, first and last 50 of {STEPS} steps: {text}", last < 1.25 * first and many < 1.25 * few)


def start_counting():
    """Count the bytes that this process sends, and the operations of its kernel products, from their shapes."""
    from distributed.comm.tcp import TCP

    from dfda.models.ridge import matrix

    write, product = TCP.write, matrix.kernel_product

    async def counted_write(*arguments, **options):
        size = await write(*arguments, **options)
        COUNTS["bytes"] += size
        return size

    def counted_product(kernel, a, b, kept, u, *rest):
        entries = len(a) ** 2 / 2 if b is None else len(a) * len(b)
        remade = max(entries - (len(kept.values) if kept else 0), 0)
        COUNTS["operations"] += 4 * entries * u.shape[1] + 2 * remade * a.shape[1]
        return product(kernel, a, b, kept, u, *rest)

    if TCP.write.__name__ == "write":
        TCP.write, matrix.kernel_product = counted_write, counted_product


def counts(dask_worker):
    return dask_worker.state.executed_count, COUNTS["bytes"], COUNTS["operations"]


def step_side(folder):
    """For each run and number of workers, the median step's tasks, bytes from workers and from here, operations,
    and CPU seconds here, where the client and the scheduler run."""
    import dfda

    X, y = opened(folder)
    few = [data.isel(sample=slice(8_000)) for data in (X, y)]
    parameters = estimator("network", max_epochs=1).fit(*few).parameters_.size
    result = {name: [] for name in RUNS}
    with dfda.local_cluster(WORKERS[0], memory_limit="2GB") as client:
        for count in WORKERS:
            client.cluster.scale(count)
            client.wait_for_workers(count)
            start_counting()
            client.run(start_counting)
            for name, (kind, _, large) in RUNS.items():
                network = kind == "network"

                def probe(curves, network=network):
                    tasks, sent, operations = np.sum(list(client.run(counts).values()), axis=0)
                    COUNTS["trained"] += 6 * parameters * curves * network
                    return tasks, sent, COUNTS["bytes"], operations + COUNTS["trained"], time.process_time()

                model = estimator(kind, **{"max_epochs": 50} if network else {"solver": "cg", "alpha": 0.01})
                readings = watch(model, (X, y) if network else few, probe, 20 if network else 6, large)
                result[name].append(np.median(np.diff(readings, axis=0)[-5:], axis=0))
    return result


@row("C3")
def cost_of_a_step():
    from dfda.models.plans import FLOPS

    with stored("next_day", 80_000, None) as folder:
        result = measure(step_side, folder, repeats=1)
    for name in RUNS:
        table = np.array(result[name])
        # Block pairs and shards grow as the workers do, so each figure is fitted by a line. None may fall.
        line = np.polyfit(WORKERS, table, 1)
        projected = np.maximum(np.polyval(line, PROJECTED), table[-1])
        projected[3] = table[-1, 3]  # the same work, however it is cut
        for count, (tasks, sent, head, operations, cpu) in [*zip(WORKERS, table, strict=True), (PROJECTED, projected)]:
            text = f"{tasks:.0f} tasks, {operations / 1e9:.2f} GFLOP, {sent / 1e6:.1f} MB from workers, "
            text += f"{head / 1e6:.1f} MB and {1e3 * cpu:.0f} ms of CPU from client and scheduler"
            report("C3", f"{name}, {count} workers{' (PROJECTION)' * (count == PROJECTED)}: {text}")
        overhead = cpu + (head + sent / PROJECTED) / BANDWIDTH
        text = f"{overhead:.2f} s + operations / {PROJECTED * FLOPS['cpu']:.0e} a second"
        report("C3", f"{name}, PROJECTION of a step on {PROJECTED} workers: {text}")
