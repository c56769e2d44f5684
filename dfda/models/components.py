"""What PCA does to one block of curves, and the rule for its components' signs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dfda.curves.encoding import Encoder
from dfda.curves.grids import Grid
from dfda.engine.blocks import take
from dfda.numerics.arrays import Array, cached_rows, like, namespace


def sum_squares(raws: Sequence[Array], keep: Any, inputs: Encoder, rough: bool) -> tuple[Array, Array]:
    """The encoded curves' products and sums. `rough` multiplies in float32, and needs curves without gaps."""
    raws = raws if keep is None else take(raws, np.flatnonzero(keep))
    xp = namespace(raws[0])
    scatter, sums = xp.zeros((inputs.width, inputs.width)), xp.zeros(inputs.width)
    for rows in cached_rows(max(raws, key=lambda raw: raw.size), least=max(inputs.width, 1024)):
        piece = [raw[rows] for raw in raws]
        x = _centred(piece, inputs) if rough else inputs.encode(piece)[0]
        scatter += x.T @ x
        sums += xp.ones(len(x), x.dtype) @ x
    factor = like(np.concatenate([scaler.factor for scaler in inputs.scalers]), sums)
    return (scatter * factor * factor[:, None], sums * factor) if rough else (scatter, sums)


def _centred(raws: Sequence[Array], inputs: Encoder) -> Array:
    x = namespace(raws[0]).empty((len(raws[0]), inputs.width), np.float32)
    for variable, scaler, raw, columns in zip(
        inputs.layout.variables, inputs.scalers, raws, inputs.columns, strict=True
    ):
        replace(scaler, mean=scaler.mean.astype(np.float32)).centre(variable, raw, out=x[:, columns])
    return x


def score_curves(projected: tuple[Array, np.ndarray], of_centre: np.ndarray) -> tuple[Array]:
    scores, usable = projected
    return (namespace(scores).where(like(usable[:, None], scores), scores - like(of_centre, scores), np.nan),)


def rebuild_curves(raws: tuple[Array], inputs: Encoder, axes: np.ndarray, centre: np.ndarray) -> tuple[Array, ...]:
    return inputs.decode(raws[0] @ like(axes.T, raws[0]) + like(centre, raws[0]))


def explain_curves(raws: Sequence[Array], inputs: Encoder, axes: np.ndarray, centre: np.ndarray) -> tuple:
    x, usable = inputs.encode(raws)
    x = take(x, np.flatnonzero(usable)) - like(centre, x)
    return ((x @ like(axes, x)) ** 2).sum(), (x**2).sum()


def fix_signs(axes: np.ndarray, inputs: Encoder) -> None:
    """Make each component's largest value positive. Among ties, as in a sine, the first by position decides."""
    pairs = list(zip(inputs.layout.variables, inputs.scalers, strict=True))
    ranks = np.concatenate([_ranks(item.grid)[scaler.active] + i * 2**40 for i, (item, scaler) in enumerate(pairs)])
    root_weights = np.sqrt(np.concatenate([scaler.weights for scaler in inputs.scalers]))
    for axis in axes.T:
        size = np.abs(axis) / root_weights
        largest = np.flatnonzero(size >= (1 - 1e-5) * size.max())
        axis *= np.sign(axis[largest[ranks[largest].argmin()]]) or 1


def _ranks(grid: Grid) -> np.ndarray:
    """Each point's place in an order that does not depend on how the grid is laid out."""
    ranks = np.zeros(grid.shape, np.int64)
    for number in np.argsort(grid.dims):
        axis = grid.axes[number]
        order = np.lexsort(axis.positions.T) if axis.labels is None else np.argsort(axis.labels)
        ranks = ranks * len(axis) + np.argsort(order).reshape(-1, *[1] * (len(grid.axes) - number - 1))
    return ranks.ravel()
