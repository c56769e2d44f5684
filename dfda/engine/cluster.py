"""A cluster on this machine that nobody else can reach."""

import os
from typing import Any

from distributed import Client

from dfda.engine.threads import local_threads

LOOPBACK = "127.0.0.1"


def local_cluster(n_workers: int | None = None, threads_per_worker: int = 1, **options: Any) -> Client:
    """Start worker processes and return their `distributed.Client`. Closing it stops them.

    The scheduler, the workers and the dashboard (`client.dashboard_link`) listen on loopback only.
    There is one worker a core by default. Other `options` go to `distributed.LocalCluster`.
    """
    listen = {"host": LOOPBACK, "dashboard_address": f"{LOOPBACK}:0", "worker_dashboard_address": f"{LOOPBACK}:0"}
    n_workers = max(local_threads() // threads_per_worker, 1) if n_workers is None else n_workers
    before = set(os.environ)
    try:
        return Client(n_workers=n_workers, threads_per_worker=threads_per_worker, **listen | options)
    finally:
        # Dask leaves its workers' one-thread BLAS settings here too, where they would slow later subprocesses.
        for name in set(os.environ) - before:
            del os.environ[name]
