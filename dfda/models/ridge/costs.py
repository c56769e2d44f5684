"""Operation counts and memory needs, from which the solver and the preconditioner's rank are chosen."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from dfda.engine.resources import Resources
from dfda.models.ridge.matrix import block_count, tile_bytes

EXP_FLOPS = 40  # an exponential takes as long as this many operations of a matrix product
EIGH_CHOLESKYS = 25
SMALL_ROWS = 1000  # here any direct solve beats the overheads of iterating
SMALL_COUPLED = 2000
LEAST_FLOAT32_ROWS = 3000  # below this, float64 corrections cost more than float32 saves
PANEL_BYTES, GAPPY_PANEL, SHARED_PANEL = 2**25, 32, 384
VECTORS = 12  # of CG's, alive at once
LARGEST_RANK, CORE_BYTES = 4096, 2**28


def rounding(n_rows: int, scale: float, dtype: Any) -> float:
    """The error of a product with a kernel whose entries are about `scale`, for a vector of norm 1."""
    return float(np.finfo(dtype).eps) * math.sqrt(n_rows) * scale


@dataclass(frozen=True)
class Size:
    """Of one part of a system. Counts are of float32 operations; one in float64 counts twice."""

    rows: int
    inputs: int
    outputs: int
    shifts: int  # how many different δ, times how many penalties
    gaps: bool
    pieces: int | None  # set if the outputs are coupled
    resources: Resources

    @property
    def panel(self) -> int:
        """Output columns solved at a time."""
        if self.pieces:
            return self.outputs
        affordable = min(PANEL_BYTES, self.resources.budget // (4 * VECTORS)) // (8 * self.rows)
        most = max(affordable, 24) if self.rows <= SMALL_ROWS else min(max(affordable, 24), SHARED_PANEL)
        return min(GAPPY_PANEL if self.gaps and self.rows > SMALL_ROWS else most, self.outputs)

    @property
    def base_bytes(self) -> float:
        """What each worker holds before any tile or factor: features, targets, vectors and its tasks' copies."""
        blocks = block_count(self.rows, self.inputs + self.outputs, self.resources)
        workers, row = self.resources.n_workers, 8 * self.rows
        features = row * self.inputs * min(1 / workers + 2 / workers**0.5, 1)
        vectors = row * (3 * self.outputs + (VECTORS + blocks / 2) * self.panel) / workers
        return features + vectors + self.resources.threads_per_worker * (5 * row * self.inputs / blocks + 2**23)

    def direct_bytes(self, dtype: type) -> float:
        if self.pieces:
            return 8 * (self.rows**2 * (self.pieces + 1) + 3 * (self.rows * self.outputs) ** 2)
        copies = 4 if self.shifts > 1 or self.gaps else 1 if self.resources.device == "cpu" else 4
        return copies * self.rows**2 * np.dtype(dtype).itemsize

    def direct_fits(self, dtype: type) -> bool:
        return self.base_bytes + self.direct_bytes(dtype) <= self.resources.budget

    def direct_flops(self, dtype: type) -> float:
        """Scaled to all threads, though only one worker factorizes."""
        cube = (self.rows * self.outputs if self.pieces else self.rows) ** 3 / 3 * np.dtype(dtype).itemsize / 4
        repeats = 1 if self.pieces else self.outputs if self.gaps else EIGH_CHOLESKYS if self.shifts > 1 else 1
        return (cube * repeats + 4 * self.rows**2 * self.outputs) * self.resources.n_workers + self._exact_flops

    def product_flops(self, dtype: type) -> float:
        kept = min(self.resources.budget * self.resources.n_workers / 2 / tile_bytes(self.rows, dtype), 1)
        entry = 2 * self.panel + (1 - kept) * (self.inputs + EXP_FLOPS / 2) + 8
        return self.rows**2 * entry * np.dtype(dtype).itemsize / 4

    def iterations(self, trace_over_alpha: float) -> float:
        """A fit to runs on station weather, given the trace that the preconditioner leaves."""
        return 0.7 * trace_over_alpha**0.4 * (24 / (self.panel if self.shifts == 1 else 4)) ** 0.28

    def cg_flops(self, dtype: type, alpha: float) -> float:
        """Before any data is seen, so with a typical remaining trace."""
        iterations = 3 + self.iterations(0.003 * self.rows * (self.inputs / 100) ** 0.7 / alpha)
        overhead = 3e8 if self.resources.client is None else 4e9 * self.resources.threads
        return (
            iterations * (1.25 * self.product_flops(dtype) + overhead) * self.outputs / self.panel
            + 1.5 * self._exact_flops
        )

    def precisions(self, alpha: float) -> tuple[Any, Any]:
        """What CG tries first, and what a direct solve does: float32 wherever its rounding is small beside `alpha`."""
        noise = rounding(self.rows, 1.0, np.float32) / alpha if self.rows >= LEAST_FLOAT32_ROWS else np.inf
        plain = self.shifts == 1 and not self.gaps and not self.pieces
        return np.float32 if noise < 1 else np.float64, np.float32 if plain and noise < 0.01 else np.float64

    def goes_direct(self, solver: str, alpha: float) -> bool:
        """`alpha` is relative to the kernel's entries. A direct solve that was asked for and cannot fit is refused."""
        cg_dtype, direct_dtype = self.precisions(alpha)
        if solver == "direct":
            needed = self.base_bytes + self.direct_bytes(direct_dtype)
            self.resources.require(needed, f'solver="direct" on {self.rows:,} curves', 'or use solver="cg"')
        if solver != "auto":
            return solver == "direct"
        if self.pieces:
            return self.rows * self.outputs <= SMALL_COUPLED and self.direct_fits(np.float64)
        cheaper = self.direct_flops(direct_dtype) < self.cg_flops(cg_dtype, alpha)
        return self.direct_fits(direct_dtype) and (self.rows <= SMALL_ROWS or cheaper)

    def largest_rank(self, dtype: type) -> int:
        """The factor may take a third of what is free, as it is copied when it grows."""
        free = (self.resources.budget - self.base_bytes) * self.resources.n_workers
        cores = self.panel if self.gaps else 1
        return int(
            min(free / 3 / (self.rows * np.dtype(dtype).itemsize), (CORE_BYTES / 8 / cores) ** 0.5, LARGEST_RANK)
        )

    def worth_more_rank(self, rank: int, batch: int, trace: float, before: float, alpha: float, dtype: type) -> bool:
        """Whether another round of pivots, if it helps as the last did, saves more products than it costs."""
        gain = 1 - (trace / before) ** 0.3 if np.isfinite(before) else 0.3
        saved = self.iterations(trace / alpha) * gain * self.product_flops(dtype) * self.outputs / self.panel
        cores = 1 + 0.2 * self.outputs * self.gaps
        factorizing = EIGH_CHOLESKYS if self.shifts > 1 and not self.gaps else self.outputs if self.gaps else 1
        cost = 2 * self.rows * batch * (self.inputs + rank * (1 + cores) + batch)
        cost += 4 * batch * rank**2 * factorizing * self.resources.threads  # one thread does this while all wait
        return trace > alpha and saved > cost * np.dtype(dtype).itemsize / 4

    @property
    def _exact_flops(self) -> float:
        return self.rows**2 * (2 * self.inputs + EXP_FLOPS + 8 * self.outputs)
