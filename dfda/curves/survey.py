"""The first pass over training data: means, spreads, gaps, and which samples can be used."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any, NamedTuple

import numpy as np

from dfda.curves.encoding import Encoder, Scaler, enough, infinite_values
from dfda.curves.layout import Layout, Variable
from dfda.curves.samples import Cell, Chunks, cells, fit_chunks, shape_of
from dfda.curves.source import Column, Source
from dfda.engine.blocks import Blocks, add, folded, take
from dfda.engine.calls import Call
from dfda.numerics.arrays import Array, priority, to_host
from dfda.numerics.gaps import fit_gap_model
from dfda.numerics.moments import Moments, measure, merge

EXAMPLE_ROWS = 2048  # the most curves that a gap model is fitted to
EXAMPLE_VALUES = 2**22
EXAMPLE_SEED = 1

# A linear map of (rows, points of a window), given the window of the grid that they lie in.
Projection = Callable[[Array, Cell], Array]


class Rows(NamedTuple):
    """Encoded samples. `x` is complete; `y` is NaN where it was not observed, and has no columns without targets."""

    ids: np.ndarray
    x: Array
    y: Array


@dataclass
class Survey:
    """`keep` marks the usable samples, unless all are. The gap flags ignore points that no curve has."""

    source: Source
    inputs: Encoder
    targets: Encoder | None
    keep: np.ndarray | None
    n_samples: int
    input_gaps: bool
    target_gaps: bool
    chunks: Chunks  # the row blocks of `projections`
    projections: dict[int, Blocks]  # persisted, by column number; of every sample, with gaps as zeros

    @property
    def n_dropped(self) -> int:
        return self.source.samples.size - self.n_samples

    def rows(self) -> Blocks:
        """Lazy blocks of the usable samples, as `Rows`."""
        source, chunks = self.source, self.source.chunks()
        raws = source.blocks(source.inputs + source.targets, chunks)
        return raws.map(
            encode_curves, source.ids(chunks), source.per_sample(self.keep, chunks), self.inputs, self.targets
        )


def take_survey(
    source: Source,
    inputs: Layout,
    targets: Layout | None,
    standardize: bool,
    min_observed: float,
    projections: Mapping[int, Projection] | None = None,
    *,
    among: np.ndarray | None = None,
    model_gaps: bool = True,
    precise: bool = True,
    most_rows: int | None = None,
) -> Survey:
    """Read the data once, in the chunks it has; and once more if some samples must be left out.

    Columns are numbered through the inputs and then the targets. Their `projections` ride on the first pass.
    Only the samples that `among` marks are used. Without `model_gaps`, the encoder leaves gaps in X as NaN.
    Unless `precise`, figures from float32 data have only its precision. `most_rows` bounds the blocks of projections.
    """
    if not 0 <= min_observed <= 1:
        raise ValueError(f"min_observed must be a share between 0 and 1; got {min_observed!r}.")
    chunks, n_inputs = source.chunks(tiled=True), len(source.inputs)
    chunks = chunks if most_rows is None or prod(map(max, chunks)) <= most_rows else fit_chunks(chunks, most_rows)
    n_modelled = n_inputs if model_gaps else 0
    summaries, projected = _summarize(source, chunks, None, projections or {}, n_modelled, precise)
    keep = _usable(source, summaries, min_observed, among)
    n_samples = source.samples.size if keep is None else int(np.count_nonzero(keep))
    if not n_samples:
        raise ValueError(
            f"No samples are left: each has no y, or an input observed less than min_observed={min_observed}."
        )
    if keep is not None:
        summaries, _ = _summarize(source, chunks, keep, {}, n_modelled, precise)
    scalers = [
        summary.scaler(column.variable, standardize or number >= n_inputs, model_gaps=number < n_modelled)
        for number, (column, summary) in enumerate(zip(source.inputs + source.targets, summaries, strict=True))
    ]
    gaps = [((item.moments.count > 0) & (item.moments.count < n_samples)).any() for item in summaries]
    return Survey(
        source,
        Encoder(inputs, tuple(scalers[:n_inputs]), min_observed),
        Encoder(targets, tuple(scalers[n_inputs:])) if targets else None,
        keep,
        n_samples,
        any(gaps[:n_inputs]),
        any(gaps[n_inputs:]),
        chunks,
        projected,
    )


def encode_curves(raws: Sequence[Array], ids: np.ndarray, keep: Any, inputs: Encoder, targets: Encoder | None) -> Rows:
    if keep is not None:
        ids, *raws = take((ids, *raws), np.flatnonzero(keep))
    x = inputs.encode(raws[: len(inputs.scalers)])[0]
    return Rows(ids, x, targets.encode(raws[len(inputs.scalers) :])[0] if targets else x[:, :0].copy())


@dataclass
class _Tile:
    """What to do with one window of one variable. The share `share` of its curves are kept as examples."""

    variable: Variable
    window: Cell
    share: float
    projection: Projection | None
    precise: bool

    @property
    def nbytes(self) -> int:
        """Lets a large tile's grid travel once, not with each task."""
        return 8 * prod(shape_of(self.window))

    def project(self, values: Array) -> Array:
        return self.projection and self.projection(values, self.window)


class _Tally(NamedTuple):
    """Of one window of one variable. The lists have an entry for each row block."""

    moments: Moments
    observed: list[Any]
    example_ids: list[np.ndarray]
    examples: list[np.ndarray]


@dataclass
class _Summary:
    """Of one whole variable."""

    moments: Moments
    observed: Any  # each sample's observed share of the domain; one number if they are all alike
    examples: np.ndarray

    def scaler(self, variable: Variable, standardize: bool, model_gaps: bool) -> Scaler:
        active = self.moments.count > 0
        if not active.any():
            raise ValueError(f"{variable.name!r} has no observed value in the samples that can be used.")
        count, mean, squares = (values[active] for values in self.moments)
        weights = variable.grid.weights.ravel()[active]
        weights = weights / weights.sum()
        spread = float(np.sqrt(squares / count @ weights))
        varies = spread > 1e-12 * np.abs(mean).max()
        gaps = fit_gap_model(self.examples.compress(active, axis=1) - mean) if model_gaps else None
        divisor = spread if standardize and varies else 1.0
        return Scaler(active, weights, mean, divisor, gaps, (spread / divisor) ** 2)


def _summarize(
    source: Source,
    chunks: Chunks,
    keep: np.ndarray | None,
    projections: Mapping[int, Projection],
    n_modelled: int,
    precise: bool,
) -> tuple[list[_Summary], dict[int, Blocks]]:
    columns, client = source.inputs + source.targets, source.resources.client
    n_kept = source.samples.size if keep is None else np.count_nonzero(keep)
    ids, kept = source.ids(chunks), source.per_sample(keep, chunks)
    windows: list[list[Cell]] = [[] for _ in columns]
    calls = []
    for number, column in enumerate(columns):
        share = _example_rows(column) / n_kept if number < n_modelled else 0.0
        for window, tiles in source.tiles(column, chunks):
            windows[number].append(window)
            tile = _Tile(column.variable, window, share, projections.get(number), precise)
            calls += tiles.map(survey_curves, ids, kept, tile).parts
    scans = iter(Blocks(calls, client).shared().parts)
    by_window = [[[next(scans) for _ in range(len(ids))] for _ in group] for group in windows]
    tallies = [folded([Call(operator.getitem, scan, 0) for scan in row], _join) for group in by_window for row in group]
    sums = [
        folded([Call(operator.getitem, scan, 1) for scan in block], add)
        for number in projections
        for block in zip(*by_window[number], strict=True)
    ]
    # One run, so that each chunk is read once for both.
    done = Blocks(tallies + sums, client).persist().parts
    results, held = iter(Blocks(done[: len(tallies)], client).compute()), iter(done[len(tallies) :])
    summaries = [
        _assemble(column.variable, [(window, next(results)) for window in group], chunks, keep is None)
        for column, group in zip(columns, windows, strict=True)
    ]
    return summaries, {number: Blocks([next(held) for _ in range(len(ids))], client) for number in projections}


def survey_curves(raws: tuple[Array], ids: np.ndarray, keep: Any, tile: _Tile) -> tuple[_Tally, Array | None]:
    (raw,), variable = raws, tile.variable
    if keep is not None:
        ids, raw = take((ids, raw), np.flatnonzero(keep))
    weights = variable.grid.weights[tile.window].ravel()
    values = variable.on_grid(raw).reshape(len(raw), weights.size)
    with np.errstate(invalid="ignore", over="ignore"):
        moments, observed, projected = measure(values, weights, tile.projection and tile.project, tile.precise)
    if not np.isfinite(moments.mean + moments.squares).all():
        if not tile.precise:  # the squares may just have overflowed float32
            return survey_curves((raw,), ids, None, replace(tile, precise=True))
        raise infinite_values(variable)
    if observed is None or ((moments.count == 0) | (moments.count == len(raw))).all():
        observed = weights @ (moments.count > 0)
    example_ids, examples = take((ids, values), np.flatnonzero(priority(ids, EXAMPLE_SEED) < tile.share))
    return _Tally(moments, [observed], [example_ids], [to_host(examples)]), projected


def _example_rows(column: Column) -> int:
    """Few enough that the gap model costs little beside the pass itself."""
    points = column.variable.grid.size
    return EXAMPLE_ROWS if points <= 400 else min(max(EXAMPLE_VALUES // points, 16), 400)


def _join(a: _Tally, b: _Tally) -> _Tally:
    return _Tally(merge(a.moments, b.moments), *map(operator.add, a[1:], b[1:]))


def _assemble(variable: Variable, tallies: list[tuple[Cell, _Tally]], chunks: Chunks, all_samples: bool) -> _Summary:
    shape = variable.grid.shape
    order = np.argsort(np.concatenate(tallies[0][1].example_ids))
    moments, examples = np.empty((3, *shape)), np.empty((len(order), *shape))
    for window, tally in tallies:
        moments[:, *window] = np.stack(tally.moments).reshape(3, *shape_of(window))
        examples[:, *window] = np.concatenate(tally.examples)[order].reshape(len(order), *shape_of(window))
    moments = moments.reshape(3, -1)
    domain = variable.grid.weights.ravel() @ (moments[0] > 0)
    observed: Any = float(domain > 0)
    samples = tuple(map(sum, chunks))
    if all_samples and (moments[0] % np.prod(samples)).any():
        observed = np.empty(samples, np.float32)
        for block, cell in enumerate(cells(chunks)):
            share = sum(tally.observed[block] for _, tally in tallies) / domain
            observed[cell] = share.reshape(shape_of(cell)) if np.ndim(share) else share
    return _Summary(Moments(*moments), observed, examples.reshape(len(order), variable.grid.size))


def _usable(source: Source, summaries: list[_Summary], min_observed: float, among: Any) -> np.ndarray | None:
    n_inputs = len(source.inputs)
    for column, summary in zip(source.inputs + source.targets, summaries, strict=True):
        if not np.any(summary.observed):
            raise ValueError(f"{column.variable.name!r} is all NaN, so no samples are left to fit.")
    keep: Any = not source.targets
    for summary in summaries[n_inputs:]:
        keep = keep | (np.asarray(summary.observed) > 0)
    for summary in summaries[:n_inputs]:
        keep = keep & enough(np.asarray(summary.observed), min_observed)
    keep = keep if among is None else keep & among
    return None if np.all(keep) else keep
