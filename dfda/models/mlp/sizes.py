"""How a fit is arranged within the memory budget, from shapes alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil, prod
from typing import Self

from dfda.bases import Network
from dfda.curves.samples import Chunks
from dfda.curves.source import Column, Source
from dfda.models.mlp.features import Family
from dfda.models.mlp.integrals import Integrator
from dfda.models.mlp.targets import MOST_OUTPUTS
from dfda.numerics.lbfgs import MEMORY
from dfda.numerics.network import PIECE_ROWS
from dfda.numerics.perceptron import layer_shapes

SMALL = 2048  # up to this many curves are one block for L-BFGS
PILOT_ROWS, PILOT_VALUES = (256, 4096), 2**22
LEAST_WINDOW = 256  # rows
MIXED_BLOCKS = 16  # a window draws on at least this many, since archives are sorted by place and season
BLOCK_COPIES = 5  # of a float64 block, alive while it is read, filled and integrated
SHUFFLE_COPIES = 4  # of the examples: dealt, joined, sorted and whitened
SAMPLE_BYTES = 48  # for each sample's id, masks and weight
SURVEY_BYTES = 2**24  # for the curves that the gap models are fitted to, at least


@dataclass(frozen=True)
class Sizes:
    """`memory` is the most that a worker holds, in bytes."""

    exact: bool  # whether it is for L-BFGS, which holds every example at once, in float64
    rides: bool  # whether the integrals are taken during the survey, and kept
    keeps_raws: bool  # whether the other curves are read once, and kept
    windows: int  # how many parts of the examples take turns in memory
    block_rows: int  # the most that a block of examples may have
    pilot_rows: int
    n_parameters: int
    condensed_share: float  # of an example's size that is left once wide targets are coefficients
    memory: float

    @classmethod
    def of(
        cls, source: Source, families: Sequence[Family], hidden: Sequence[int], outputs: int, skip: bool, exact: bool
    ) -> Self:
        resources, n = source.resources, source.samples.size
        share, threads = n / resources.n_workers, resources.threads_per_worker
        fixed = sum(family.size for family in families if isinstance(family, Integrator))
        learned = [column for column, item in zip(source.inputs, families, strict=True) if isinstance(item, Network)]
        width = fixed + sum(_width(column, source) for column in learned) + outputs + 3
        raw_width = sum(_width(column, source) for column in source.inputs + source.targets)
        pilot_rows = min(max(PILOT_VALUES // width, PILOT_ROWS[0]), PILOT_ROWS[1], n)

        units = [sum(item.hidden) + 1 for item in families if isinstance(item, Network)]
        shapes = layer_shapes([fixed + sum(units), *hidden, min(outputs, MOST_OUTPUTS)])
        n_parameters = sum(map(prod, shapes))
        state = 8 * (6 * MEMORY + 12) * n_parameters if exact else 32 * sum(a * a + a * b + b * b for a, b in shapes)
        batch = 32 * PIECE_ROWS[resources.device == "gpu"] * (sum(hidden) + width * max(units, default=1))
        setup = max(40 * pilot_rows * width + 48 * fixed**2, 3 * min(SURVEY_BYTES, 8 * n * raw_width))
        stored = max(prod(getattr(column.data, "chunksize", (0,))) for column in source.inputs + source.targets)
        block = 8 * max(_rows(source.chunks()) * (raw_width + fixed), stored)
        working = max(threads * max(BLOCK_COPIES * block, state + batch), setup) + state + SAMPLE_BYTES * n
        working += 8 * (MOST_OUTPUTS * outputs * (outputs > MOST_OUTPUTS) + 48 * raw_width)

        room = resources.budget - working
        examples = SHUFFLE_COPIES * (8 if exact else 4) * width * share
        own = skip and any(column.variable.own_dim for column in source.inputs)
        integrals = 8 * fixed * share
        rides = not (learned or own) and 2 * integrals + (examples if exact else 0) <= room
        integrals *= rides
        raws = source.nbytes / resources.n_workers
        keeps_raws = raws + integrals + examples <= room and raws <= room / 4
        held = integrals + raws * keeps_raws
        least = examples if exact else examples * min(LEAST_WINDOW / share, 1)
        remedy = 'use solver="stochastic", which streams' if exact and n > SMALL else "use smaller chunks or layers"
        resources.require(working + held + least, "Training this network", remedy)
        windows = ceil(examples / (room - held))
        memory = working + held + examples / windows
        block_rows, condensed = max(block // (8 * width), 1), 1 - max(outputs - MOST_OUTPUTS, 0) / width
        return cls(exact, rides, keeps_raws, windows, block_rows, pilot_rows, n_parameters, condensed, memory)

    def condensed(self) -> Self:
        return replace(self, windows=ceil(self.windows * self.condensed_share))

    def turns(self, chunks: Chunks) -> tuple[int, int]:
        """An epoch's windows, as a number of groups of blocks and the number of times that each group is read."""
        groups = min(max(prod(map(len, chunks)) // MIXED_BLOCKS, 1), self.windows)
        return groups, ceil(self.windows / groups)


def _width(column: Column, source: Source) -> int:
    return max(prod(column.data.shape[len(source.samples.dims) :]), column.variable.grid.size)


def _rows(chunks: Chunks) -> int:
    return prod(map(max, chunks))
