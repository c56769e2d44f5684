"""The workers, threads, memory and device that a job may use."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dask
from dask.utils import format_bytes, parse_bytes
from distributed.system import MEMORY_LIMIT

from dfda.engine.devices import free_device_memory, require_transfers
from dfda.engine.threads import local_threads

SAFE_SHARE = 0.5  # workers spill at 60% of their limit, and a solver's cyclic scans are the worst case for that


@dataclass(frozen=True)
class Resources:
    """`budget` is in bytes, for each worker. Without a `client` this process is the only worker."""

    client: Any
    device: str
    budget: int
    n_workers: int
    threads: int

    @classmethod
    def find(cls, client: Any, device: str, memory: str | int | None) -> "Resources":
        asked = None if memory is None else parse_memory(memory)
        if client is None:
            threads, free = [local_threads()], [_free_memory(device)]
        else:
            threads, free = list(live_workers(client).values()), client.run(_free_memory, device).values()
        offered = int(min(free) * (SAFE_SHARE if device == "cpu" else 0.8))
        budget = offered if asked is None else min(asked, int(0.7 * min(free)))
        return cls(client, device, budget, len(threads), sum(threads) if device == "cpu" else len(threads))

    @property
    def threads_per_worker(self) -> int:
        return max(self.threads // self.n_workers, 1)

    def workers(self) -> list[str]:
        """Each worker's address as of now, once for each of its threads. Empty without a cluster."""
        counts = live_workers(self.client) if self.client else {}
        return [
            worker for i in range(max(counts.values(), default=0)) for worker in sorted(counts) if i < counts[worker]
        ]

    def require(self, needed: float, what: str, remedy: str) -> None:
        """Refuse a job that needs more than the budget on each worker."""
        if needed > self.budget:
            raise MemoryError(
                f"{what} needs {format_bytes(int(needed))} on each of {self.n_workers} worker(s), "
                f"but the budget is {format_bytes(self.budget)}. Raise memory=, {remedy}."
            )


def active_client() -> Any:
    """The `distributed.Client` that Dask would compute on, or None."""
    client = getattr(dask.base.get_scheduler(), "__self__", None)
    return client if hasattr(client, "nthreads") else None


def live_workers(client: Any) -> dict[str, int]:
    """Threads by worker. A queued or pre-empted cluster may have none for a while, so this waits for one."""
    while not (threads := client.nthreads()):
        client.wait_for_workers(1)
    return threads


def balance(costs: Sequence[float], workers: Sequence[str]) -> list[str | None]:
    """A worker for each job, longest job first onto the least loaded thread."""
    places: list[str | None] = [None] * len(costs)
    loads = [(0.0, slot) for slot in range(len(workers))]
    for job in sorted(range(len(costs)), key=lambda job: -costs[job]) if workers else ():
        load, slot = loads[0]
        places[job] = workers[slot]
        heapq.heapreplace(loads, (load + costs[job], slot))
    return places


def parse_memory(memory: str | int) -> int:
    try:
        size = parse_bytes(memory)
    except (ValueError, AttributeError):
        size = 0
    if size <= 0:
        raise ValueError(f'memory must be a positive size such as "4GB"; got {memory!r}.')
    return size


def _free_memory(device: str, dask_worker: Any = None) -> int:
    if device == "gpu":
        free = free_device_memory()
        if dask_worker:
            require_transfers()
        return free
    return int((dask_worker and dask_worker.memory_manager.memory_limit) or MEMORY_LIMIT)
