"""What a fit will do and need, worked out from shapes alone."""

from dataclasses import dataclass
from typing import Any

from dask.utils import format_bytes, format_time

from dfda.curves.layout import Layout
from dfda.curves.source import Source

# Round figures for one thread, or one card. They set the rough time, and nothing else.
FLOPS = {"cpu": 6e10, "gpu": 1e13}
READ_BYTES_A_SECOND = 3e8


@dataclass(frozen=True, repr=False)
class Plan:
    """Sizes are in bytes. `memory_per_worker` is an upper figure, on top of Python and its libraries.

    `passes` counts reads of complete data; samples that have to be left out add one.
    """

    model: str
    inputs: dict[Any, tuple[int, ...]]
    n_samples: int
    solver: str
    passes: int
    bytes_read: int
    n_workers: int
    memory_per_worker: int
    budget: int
    model_size: int
    seconds: float

    @classmethod
    def of(
        cls,
        model: Any,
        source: Source,
        inputs: Layout,
        *,
        solver: str,
        passes: int,
        memory: float,
        size: float,
        flops: float,
    ) -> "Plan":
        """`flops` counts float64 operations; one in float32 is half of one."""
        resources, bytes_read = source.resources, passes * source.nbytes
        seconds = (flops / FLOPS[resources.device] + bytes_read / READ_BYTES_A_SECOND) / resources.threads
        shapes = {variable.name: variable.grid.shape for variable in inputs.variables}
        return cls(
            type(model).__name__, shapes, source.samples.size, solver, passes, bytes_read,
            resources.n_workers, int(memory), resources.budget, int(size), seconds,
        )  # fmt: skip

    def __repr__(self) -> str:
        inputs = ", ".join(f"{name} ({' x '.join(map(str, shape)) or 'scalar'})" for name, shape in self.inputs.items())
        memory = f"{format_bytes(self.memory_per_worker)} of {format_bytes(self.budget)}"
        rows = {
            "inputs": inputs,
            "samples": f"{self.n_samples:,}",
            "solver": self.solver,
            "reads": f"{format_bytes(self.bytes_read)} in {self.passes} pass(es)",
            "memory": f"{memory} on each of {self.n_workers} worker(s)",
            "model size": format_bytes(self.model_size),
            "time": f"roughly {format_time(self.seconds)}",
        }
        return "\n".join([f"Plan for {self.model}", *(f"  {name:<11}{value}" for name, value in rows.items())])
