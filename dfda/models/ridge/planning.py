"""The plan of a kernel ridge fit, from shapes alone."""

from typing import Any

import numpy as np

from dfda.curves.source import BLOCK_BYTES
from dfda.kernels import Concurrent, Identity, Integral, Kernel
from dfda.models.base import Job
from dfda.models.plans import Plan
from dfda.models.ridge.binding import terms_of
from dfda.models.ridge.centers import GROUP_ROWS, require_coupled_fits
from dfda.models.ridge.costs import LARGEST_RANK, Size
from dfda.models.ridge.matrix import tile_bytes
from dfda.models.ridge.pointwise import is_pointwise
from dfda.models.ridge.problem import GRAM_BYTES
from dfda.models.ridge.scores import EXACT_ROWS
from dfda.models.ridge.systems import FILL
from dfda.models.ridge.tuning import SAMPLE_BYTES, SAMPLE_ROWS

TYPICAL_ALPHA, TYPICAL_NODES = 0.1, 64
BUFFER_BYTES = 2**25  # for each thread: a tile, and what BLAS keeps


def plan_fit(model: Any, job: Job, kernel: Kernel, alphas: np.ndarray | None) -> Plan:
    """Assumes complete data. Raises `MemoryError` if even the leanest way does not fit."""
    assert job.targets is not None
    resources, rows = job.resources, job.source.samples.size
    inputs, outputs = (sum(item.grid.size for item in side.variables) for side in (job.inputs, job.targets))
    operators = list(
        dict.fromkeys(term.operator if not isinstance(term.operator, Concurrent) else None for term in terms_of(kernel))
    )
    coupled = len(operators) > 1 and (None not in operators or any(isinstance(item, Integral) for item in operators))
    threads, data = resources.threads_per_worker, 8 * rows * (inputs + outputs)
    reading = threads * 4 * min(data, BLOCK_BYTES[1], resources.budget / (12 * threads))
    tuning = bool(kernel.tuned()) or alphas is None
    sample = min(rows, SAMPLE_ROWS)
    order = min(sample, EXACT_ROWS)
    trials = tuning * (threads * 8 * order * (6 * order + sample) + 4 * min(data * sample / rows, SAMPLE_BYTES))
    passes = 2 + tuning + 3 * (alphas is not None and len(alphas) > 1) + (model.checkpoint is not None)
    flops: float
    if model.solver == "auto" and is_pointwise(kernel, job.inputs):
        solver, size, flops = "lattice", 8 * outputs * TYPICAL_NODES, 2 * rows * outputs * TYPICAL_NODES * 100
        memory = (
            reading
            + min(data / resources.n_workers, resources.budget / 4)
            + 4 * threads * min(size * 16 * TYPICAL_NODES, GRAM_BYTES)
        )
    elif model.centers is not None and model.centers < rows:
        count = model.centers
        solver, size, passes = "centers", 8 * count * (inputs + outputs), passes + 1
        flops = rows * count * (count + 2 * (inputs + outputs)) * (outputs if None in operators else 1)
        memory = reading + 3 * size + 8 * count * (threads * (4 * count + GROUP_ROWS) + 6 * count)
        resources.require(memory, f"centers={count}", "or use fewer centers")
        if coupled:
            require_coupled_fits(count, outputs, len(operators), resources)
            memory, passes = memory + 48 * (count * outputs) ** 2, passes + outputs - 1
    else:
        single = None in operators and not coupled  # each output point is a system of its own
        pieces = len(operators) + outputs * (None in operators) if coupled else None
        shifts = 1 if single or coupled or operators == [Identity()] else outputs
        own = Size(rows, inputs, 1 if single else outputs, shifts, False, pieces, resources)
        alpha = TYPICAL_ALPHA if alphas is None else alphas.min()
        cg_dtype, direct_dtype = own.precisions(alpha)
        resources.require(own.base_bytes, f"An exact fit to {rows:,} curves", "add workers, or set centers=")
        direct = own.goes_direct(model.solver, alpha)
        solver, size = "direct" if direct else "cg", data
        flops = (
            (own.direct_flops(direct_dtype) if direct else own.cg_flops(cg_dtype, alpha))
            / 2
            * (outputs if single else 1)
        )
        tiles = (pieces or 1) * tile_bytes(rows, np.float64)
        factor = own.direct_bytes(direct_dtype) if direct else 16 * rows * min(rows, LARGEST_RANK) / resources.n_workers
        memory = max(
            own.base_bytes + factor + tiles / (1 if direct else resources.n_workers),
            reading + 3 * data / resources.n_workers,
        )
    memory = min(max(memory, trials) / FILL + threads * BUFFER_BYTES, resources.budget)
    flops += tuning * 6 * order**2 * (10 * order + sample)
    return Plan.of(model, job.source, job.inputs, solver=solver, passes=passes, memory=memory, size=size, flops=flops)
