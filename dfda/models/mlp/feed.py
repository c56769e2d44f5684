"""Draw examples from the surveyed data: a pilot sample, held-out curves, or shuffled shards."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dfda.curves.survey import Survey
from dfda.engine.blocks import Blocks, concatenate, take
from dfda.engine.shards import Shards
from dfda.models.mlp.design import Design, whiten_curves
from dfda.models.mlp.features import Features
from dfda.models.mlp.sizes import Sizes
from dfda.models.mlp.targets import Targets
from dfda.numerics.arrays import Array, like, namespace, priority, to_host
from dfda.numerics.network import Examples

CHOICE, ORDER = 5, 6  # seeds


class Selection(NamedTuple):
    """The samples in `blocks` that `mask` marks, and whose lot, a number in [0, 1), falls in `lots`."""

    mask: np.ndarray | None = None
    lots: tuple[float, float] = (0.0, 1.0)
    blocks: Sequence[int] | None = None


@dataclass
class Recipe:
    """How raw blocks become examples. With `integrated`, the inputs are the survey's integrals."""

    features: Features
    targets: Targets
    integrated: bool
    exact: bool

    @property
    def nbytes(self) -> int:
        return self.features.nbytes + self.targets.nbytes


class Feed:
    """`weights` broadcasts against the samples. For L-BFGS, examples do not depend on the data's layout at all."""

    def __init__(self, survey: Survey, features: Features, weights: np.ndarray | None, sizes: Sizes, seed: int) -> None:
        self.survey, self.features, self.sizes, self.seed = survey, features, sizes, 16 * seed
        self.source = source = survey.source
        self.integrated = bool(survey.projections) and not survey.input_gaps
        self.chunks = survey.chunks if self.integrated else source.chunks()
        self.raws = source.blocks(source.targets if self.integrated else source.inputs + source.targets, self.chunks)
        if sizes.keeps_raws or (self.integrated and sizes.windows == 1 and self._targets_are_small()):
            self.raws = self.raws.persist()
        self.integrals = list(survey.projections.values()) if self.integrated else []
        self.weights = source.per_sample(weights, self.chunks)
        self.groups, self.reads = sizes.turns(self.chunks)
        self.windows = self.groups * self.reads
        self.graph = source.lazy or source.resources.client is not None

    def count(self, mask: np.ndarray | None) -> int:
        """The number of usable samples that `mask` marks."""
        return int(np.count_nonzero(np.broadcast_to(self._usable(mask), self.source.samples.shape)))

    def pilot(self, targets: Targets) -> tuple[np.ndarray, Examples]:
        """The ids and the examples of a random sample, in random order, on the host."""
        picks, examples = self._draw(Selection(lots=(0, self.sizes.pilot_rows / self.survey.n_samples)), targets)
        ids, sample = concatenate(*to_host(picks.map(gather_sample, examples).compute()))
        return take((ids, sample), np.argsort(priority(ids, self.seed + ORDER)))

    def shards(self, selection: Selection, design: Design, count: int) -> Shards:
        """The selected examples, shuffled across blocks into `count` shards on the present workers."""
        picks, examples = self._draw(selection, design.targets)
        shuffled = examples.shuffle(picks.map(order_curves, self.seed), count, self.source.resources.workers())
        return Shards(shuffled.map(whiten_curves, design.whitening), self.graph)

    def window(self, mask: np.ndarray | None, number: int) -> Selection:
        """One of the parts that take turns in memory. Those of an epoch cover each sample once."""
        n_blocks, groups = len(self.raws), self.groups
        epoch, turn = divmod(number, self.windows)
        part, group = divmod(turn, groups)
        # Each run of neighbouring blocks gives one to each group.
        runs = np.tile(np.arange(groups), (-(-n_blocks // groups), 1))
        dealt = np.random.default_rng([self.seed, epoch]).permuted(runs, axis=1).ravel()[:n_blocks]
        return Selection(mask, (part / self.reads, (part + 1) / self.reads), np.flatnonzero(dealt == group).tolist())

    def _draw(self, selection: Selection, targets: Targets) -> tuple[Blocks, Blocks]:
        source, recipe = self.source, Recipe(self.features, targets, self.integrated, self.sizes.exact)
        mask = self._usable(selection.mask)
        masks = source.per_sample(None if mask.all() else mask, self.chunks)
        picks = source.ids(self.chunks).map(pick_curves, masks, selection.lots, self.seed)
        examples = picks.map(make_examples, recipe, self.weights, self.raws, *self.integrals)
        if selection.blocks is not None:
            picks.parts, examples.parts = ([item.parts[i] for i in selection.blocks] for item in (picks, examples))
        return picks, examples

    def _usable(self, mask: np.ndarray | None) -> np.ndarray:
        keep = self.survey.keep
        return np.asarray((True if mask is None else mask) & (True if keep is None else keep))

    def _targets_are_small(self) -> bool:
        return sum(column.data.nbytes for column in self.source.targets) <= self.sizes.memory / 16


def pick_curves(ids: np.ndarray, mask: Any, lots: tuple[float, float], seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The numbers and the ids of a block's selected rows."""
    rows = np.arange(len(ids)) if mask is None else np.flatnonzero(mask)
    if lots[0] > 0 or lots[1] < 1:
        lot = priority(ids[rows], seed + CHOICE)
        rows = rows[(lots[0] <= lot) & (lot < lots[1])]
    return rows, ids[rows]


def order_curves(picks: tuple[np.ndarray, np.ndarray], seed: int) -> np.ndarray:
    return priority(picks[1], seed + ORDER)


def gather_sample(picks: tuple[np.ndarray, np.ndarray], examples: Examples) -> tuple[np.ndarray, Examples]:
    return picks[1], examples


def make_examples(picks: tuple, recipe: Recipe, weights: Any, raws: tuple[Array, ...], *integrals: Array) -> Examples:
    rows, features, xp = picks[0], recipe.features, namespace(raws[0])
    raws = take(raws, rows)
    if recipe.integrated:
        x, curves = features.centre(xp.concatenate(take(integrals, rows), axis=1)), ()
    else:
        x, curves, _ = features.read(raws[: len(features.families)])
        raws = raws[len(features.families) :]
    stored = _rounded if recipe.exact else _single
    y = recipe.targets.condense(stored(recipe.targets.encode(raws)))
    weights = like(np.ones(len(rows)) if weights is None else weights[rows], x)
    return Examples(stored(x), tuple(map(stored, curves)), stored(y), stored(weights))


def _single(values: Array) -> Array:
    return values.astype(np.float32, copy=False)


def _rounded(values: Array) -> Array:
    """Keep 24 bits of each row's largest value. That removes the trace of chunking, which L-BFGS would amplify."""
    if not values.size:
        return values
    xp = namespace(values)
    magnitudes = xp.abs(xp.nan_to_num(values))
    largest = magnitudes.max(axis=1, keepdims=True) if values.ndim > 1 else magnitudes
    step = 2.0 ** (xp.ceil(xp.log2(1.3 * largest + 1e-200)) - 24)  # 1.3 keeps exact powers of two off the edge
    return xp.rint(values / step) * step
