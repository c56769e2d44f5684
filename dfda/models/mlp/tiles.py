"""Integrate new curves in the tiles that they are stored in, with no rechunk, whatever gaps they turn out to have.

A filled curve's integrals are linear in its conditional mean, and what that depends on adds up over tiles too.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dfda.curves.encoding import Scaler, enough, infinite_values
from dfda.curves.layout import Variable
from dfda.curves.samples import Cell, Chunks
from dfda.curves.source import Column, Source
from dfda.engine.blocks import Blocks, add, folded
from dfda.models.mlp.features import Features
from dfda.models.mlp.integrals import Integrator
from dfda.numerics.arrays import Array, like, namespace, to_host

FEW_POINTS = 200  # such curves are cheaper to gather


class Sums(NamedTuple):
    """Each has a row for each curve. The last two are plain zeros where nothing is missing."""

    integrals: Array  # of the centred curve, with its gaps as zeros
    missing: Array  # the measure of its gaps
    evidence: Array  # its product with the gap model's loadings
    lost: Any = 0.0  # the loadings' Gram matrix over its gaps
    fillers: Any = 0.0  # the integrals over its gaps of the gap model's offset and loadings


@dataclass
class _Tiling:
    """One variable's fitted vectors on its whole grid, zero on land. `model` stacks the offset and the loadings."""

    variable: Variable
    integrator: Integrator
    weights: np.ndarray
    mean: np.ndarray
    model: np.ndarray

    @property
    def nbytes(self) -> int:
        return self.model.nbytes + 3 * self.mean.nbytes


def can_read_tiles(features: Features, source: Source) -> bool:
    """Whether some wide curves are stored in parts, and all can be integrated part by part."""
    n_dims, columns = len(source.samples.dims), source.inputs
    if features.learned() or any(column.variable.own_dim for column in columns):
        return False
    wide = (column.data for column in columns if column.variable.grid.size > FEW_POINTS)
    return any(count > 1 for data in wide for count in getattr(data, "numblocks", ())[n_dims:])


def read_tiles(features: Features, source: Source, chunks: Chunks) -> Blocks:
    """Lazy blocks of what `Features.read` gives."""
    parts = zip(source.inputs, features.inputs.scalers, features.families, strict=True)
    first, *others = (_variable_sums(source, chunks, *part) for part in parts)
    return first.map(join_integrals, features, *others)


def integrate_tile(raws: tuple[Array], tiling: _Tiling, window: Cell) -> Sums:
    (raw,), xp = raws, namespace(raws[0])
    weights, mean = (like(item[window].ravel(), raw) for item in (tiling.weights, tiling.mean))
    model = like(tiling.model[:, *window].reshape(len(tiling.model), len(mean)), raw)
    values = xp.where(weights > 0, raw.reshape(len(raw), len(mean)) - mean, 0)
    if xp.isinf(values).any():
        raise infinite_values(tiling.variable)
    gaps = xp.isnan(values)
    values = xp.where(gaps, 0, values)
    evidence = xp.where(gaps, 0, values - model[0]) @ model[1:].T
    sums = Sums(tiling.integrator(values, window), gaps @ weights, evidence)
    if len(model) == 1 or not gaps.any():
        return sums
    lost = xp.stack([(gaps * loading) @ model[1:].T for loading in model[1:]], axis=1)
    return sums._replace(lost=lost, fillers=xp.stack([tiling.integrator(gaps * row, window) for row in model], axis=1))


def join_integrals(first: Sums, features: Features, *others: Sums) -> tuple[Array, tuple[()], np.ndarray]:
    xp, integrals, usable = namespace(first.integrals), [], True
    for sums, scaler, scale in zip((first, *others), features.inputs.scalers, features.scales, strict=True):
        total, observed = sums.integrals, xp.around(1 - sums.missing, 12)
        if scaler.gaps is None:
            total = total / xp.maximum(observed, 1e-12)[:, None]
        elif np.ndim(sums.lost):
            loadings = scaler.gaps.loadings
            precision = like(loadings.T @ loadings + scaler.gaps.noise * np.eye(loadings.shape[1]), total) - sums.lost
            scores = xp.linalg.solve(precision, sums.evidence[..., None])
            total = total + sums.fillers[:, 0] + (scores * sums.fillers[:, 1:]).sum(axis=1)
        integrals.append(total / scale)
        usable &= enough(to_host(observed), features.inputs.min_observed)
    return xp.concatenate(integrals, axis=1), (), np.asarray(usable)


def _variable_sums(source: Source, chunks: Chunks, column: Column, scaler: Scaler, integrator: Any) -> Blocks:
    model = [scaler.gaps.offset, scaler.gaps.loadings.T] if scaler.gaps else [0 * scaler.mean]
    vectors = scaler.expand(np.vstack([scaler.weights, scaler.mean, *model]), 0.0)
    vectors = vectors.reshape(len(vectors), *column.variable.grid.shape)
    tiling = _Tiling(column.variable, integrator, vectors[0], vectors[1], vectors[2:])
    by_window = [tiles.map(integrate_tile, tiling, window).parts for window, tiles in source.tiles(column, chunks)]
    return Blocks((folded(row, add) for row in zip(*by_window, strict=True)), source.resources.client)
