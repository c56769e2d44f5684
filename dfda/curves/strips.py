"""Products of encoded curves that are too wide to take whole, in whatever chunks they are stored.

A strip is some points of one variable, for all samples. Everything here is a sum over strips.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from dfda.curves.encoding import Encoder, Scaler, enough, infinite_values
from dfda.curves.layout import Variable
from dfda.curves.samples import Cell, Chunks, cells, shape_of
from dfda.curves.source import BLOCK_BYTES, Source
from dfda.curves.survey import Survey
from dfda.engine.blocks import Blocks, add, folded, take
from dfda.engine.calls import Call
from dfda.numerics import strips
from dfda.numerics.arrays import Array, like, namespace, pieces, to_host
from dfda.numerics.gaps import MAX_RANK
from dfda.numerics.strips import PIECE_VALUES, Strip


@dataclass
class _Span:
    """A stretch of one flattened window of the input numbered `number`."""

    number: int
    window: Cell
    tiles: Blocks
    stretch: slice


class Rounds:
    """How to go through all strips while each worker holds at most `room` bytes of them. Needs shapes only.

    Each thread takes one panel of strips a round. Chunks that hold whole maps are read again in every round.
    """

    def __init__(self, source: Source, chunks: Chunks, room: float) -> None:
        resources, itemsize = source.resources, max(column.data.itemsize for column in source.inputs)
        point_bytes = source.samples.size * itemsize + 8 * (MAX_RANK + 4)  # its values, and its entries in a `Strip`
        spans = list(_windows(source, chunks))
        sizes = [span.stretch.stop for span in spans]
        wanted = max(max(sizes) / resources.threads, min(sum(sizes) / resources.threads, BLOCK_BYTES[1] / point_bytes))
        least = PIECE_VALUES // source.samples.size
        width = max(int(min(max(wanted + 1, least), room / resources.threads_per_worker / point_bytes)), 1)
        panels: list[list[_Span]] = []
        free = 0
        for span, size in zip(spans, sizes, strict=True):
            for stretch in pieces(size, width):
                if stretch.stop - stretch.start > free:
                    panels.append([])
                    free = width
                panels[-1].append(_Span(span.number, span.window, span.tiles, stretch))
                free -= stretch.stop - stretch.start
        self.rounds = [panels[i : i + resources.threads] for i in range(0, len(panels), resources.threads)]
        held = min(width * resources.threads_per_worker, sum(sizes)) * point_bytes
        self.memory = held + self.scratch(source)
        read = ({id(s.tiles): prod(shape_of(s.window)) for panel in round_ for s in panel} for round_ in self.rounds)
        self.passes = -(-sum(sum(windows.values()) for windows in read) // sum(sizes))

    @staticmethod
    def scratch(source: Source) -> int:
        """What the threads of a worker hold while they encode pieces of their strips."""
        values = source.samples.size * sum(column.variable.grid.size for column in source.inputs)
        return 4 * 8 * min(PIECE_VALUES, values) * source.resources.threads_per_worker


class Wide:
    """The encoded inputs of the usable samples, X (samples, width), which is never formed."""

    def __init__(self, survey: Survey, rounds: Rounds, progress: Callable[[float, int], None]) -> None:
        self.survey, self.rounds, self.progress = survey, rounds.rounds, progress
        self.kept = survey.source.per_sample(survey.keep, survey.chunks)
        self.placers = [
            _Placer(*pair) for pair in zip(survey.inputs.layout.variables, survey.inputs.scalers, strict=True)
        ]
        self.scores: list[Any] = [None] * len(self.placers)
        if survey.input_gaps:
            for number, scaler in enumerate(survey.inputs.scalers):
                self.scores[number] = strips.gap_scores(self._sum(strips.evidence, only=number), _noise(scaler))

    def gram(self) -> np.ndarray:
        """X Xᵀ."""
        return self._sum(strips.gram)

    def combine(self, weights: np.ndarray) -> np.ndarray:
        """Xᵀ `weights`."""
        result = np.empty((self.survey.inputs.width, weights.shape[1]))
        for panels, calls in self._sweep(strips.combine, weights):
            for spans, products in zip(panels, calls.compute(), strict=True):
                for span, product in zip(spans, products, strict=True):
                    result[self.survey.inputs.columns[span.number]][self.placers[span.number].columns(span)] = to_host(
                        product
                    )
        return result

    def in_order(self, table: np.ndarray) -> np.ndarray:
        """One value for each row of X, from a table that broadcasts against the samples."""
        shape, keep = self.survey.source.samples.shape, True if self.survey.keep is None else self.survey.keep
        table, keep = np.broadcast_to(table, shape), np.broadcast_to(keep, shape)
        return np.concatenate([table[cell][keep[cell]] for cell in cells(self.survey.chunks)])

    def _sum(self, function: Callable[..., Any], only: int | None = None) -> Any:
        total = None
        for _, calls in self._sweep(function, only=only):
            part = to_host(calls.sum())
            total = part if total is None else add(total, part)
        return total

    def _sweep(
        self, function: Callable[..., Any], *extra: Any, only: int | None = None
    ) -> Iterator[tuple[list, Blocks]]:
        for done, round_ in enumerate(self.rounds, 1):
            panels = [[span for span in panel if only in (None, span.number)] for panel in round_]
            if panels := [panel for panel in panels if panel]:
                calls = [Call(function, Call(_listed, *map(self._held, panel)), *extra) for panel in panels]
                yield panels, Blocks(calls, self.survey.source.resources.client)
            self.progress(done / len(self.rounds), self.survey.n_samples // len(self.rounds))

    def _held(self, span: _Span) -> Call:
        placer = self.placers[span.number]
        strip = placer.strip(span, self.survey.input_gaps)
        cuts = span.tiles.map(cut_strip, self.kept, placer.regridded, strip.points)
        return Call(_listed, strip, self.scores[span.number], *cuts.parts)


def project(source: Source, chunks: Chunks, inputs: Encoder, matrix: np.ndarray, tiled: bool) -> Blocks:
    """Lazy blocks of (encoded curves @ `matrix`, which rows are usable). `tiled` reads them with no rechunk."""
    if not tiled:
        return source.blocks(source.inputs, chunks).map(project_curves, inputs, matrix)
    by_variable: list[list[list[Any]]] = [[] for _ in inputs.scalers]
    placers = [_Placer(*pair) for pair in zip(inputs.layout.variables, inputs.scalers, strict=True)]
    for span in _windows(source, chunks):
        placer = placers[span.number]
        part = matrix[inputs.columns[span.number]][placer.columns(span)]
        arguments = placer.regridded, infinite_values(placer.variable), placer.strip(span, True), part
        by_variable[span.number].append(span.tiles.map(project_tile, *arguments).parts)
    client = source.resources.client
    sums = [Blocks((folded(row, add) for row in zip(*windows, strict=True)), client) for windows in by_variable]
    filled = [
        blocks.map(_fill_projection, _noise(scaler), scaler.spread, inputs.min_observed)
        for blocks, scaler in zip(sums, inputs.scalers, strict=True)
    ]
    return filled[0].map(_join_projections, *filled[1:])


def is_tiled(source: Source) -> bool:
    """Whether the points outnumber the curves, and each curve is stored in parts."""
    n_dims = len(source.samples.dims)
    wide = sum(column.variable.grid.size for column in source.inputs) > source.samples.size
    return wide and any(prod(getattr(column.data, "numblocks", ())[n_dims:]) > 1 for column in source.inputs)


def _windows(source: Source, chunks: Chunks) -> Iterator[_Span]:
    for number, column in enumerate(source.inputs):
        for window, tiles in source.tiles(column, chunks):
            yield _Span(number, window, tiles, slice(0, prod(shape_of(window))))


class _Placer:
    """Finds a span's points among one variable's encoded columns."""

    def __init__(self, variable: Variable, scaler: Scaler) -> None:
        self.variable, self.scaler, self.factor = variable, scaler, scaler.factor
        self.regridded = variable if variable.own_dim else None  # a shared grid is large, and tasks do not need it
        self.column_of = np.where(scaler.active, np.cumsum(scaler.active) - 1, -1).reshape(variable.grid.shape)

    def columns(self, span: _Span) -> np.ndarray:
        columns = self.column_of[span.window].ravel()[span.stretch]
        return columns[columns >= 0]

    def strip(self, span: _Span, gaps: bool) -> Strip:
        points = span.stretch.start + np.flatnonzero(self.column_of[span.window].ravel()[span.stretch] >= 0)
        columns, model = self.columns(span), self.scaler.gaps
        fillers = np.column_stack([model.offset[columns], model.loadings[columns]]) if gaps and model else np.empty(0)
        return Strip(points, self.scaler.mean[columns], self.factor[columns], fillers)


def cut_strip(raws: tuple[Array], keep: Any, variable: Variable | None, points: np.ndarray) -> Array:
    values = raws[0] if keep is None else take(raws[0], np.flatnonzero(keep))
    values = values if variable is None else variable.on_grid(values)
    return values.reshape(len(values), prod(values.shape[1:])).take(like(points, values), axis=1)


def project_curves(raws: Sequence[Array], inputs: Encoder, matrix: np.ndarray) -> tuple[Array, np.ndarray]:
    x, usable = inputs.encode(raws)
    return x @ like(matrix, x), usable


def project_tile(raws: tuple[Array], variable: Any, infinite: ValueError, strip: Strip, matrix: np.ndarray) -> tuple:
    values = cut_strip(raws, None, variable, strip.points)
    if namespace(values).isinf(values).any():
        raise infinite
    return strips.project(values, strip, matrix)


def _fill_projection(sums: tuple, noise: float, spread: float, min_observed: float) -> tuple[Array, np.ndarray]:
    projected, missing = strips.fill_projection(sums, noise)
    return projected, enough(np.round(1 - missing * spread**2, 12), min_observed)


def _join_projections(*parts: tuple[Array, np.ndarray]) -> tuple[Array, np.ndarray]:
    return sum(part[0] for part in parts), np.logical_and.reduce([part[1] for part in parts])


def _noise(scaler: Scaler) -> float:
    return scaler.gaps.noise if scaler.gaps else 1.0


def _listed(*items: Any) -> list[Any]:
    return list(items)
