"""Ridge regression from sums of products, for a whole path of penalties at once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dfda.numerics.arrays import Array, cached_rows, like, namespace, pieces, to_host

NULL = 1e-13  # of the largest eigenvalue: smaller ones are rounding errors
BATCH = 2**14


class Sums(NamedTuple):
    """Products for a batch of problems with d regressors, the first of which is 1, and c outputs.

    Each array has one more leading axis, for groups of samples, until `of` picks some.
    """

    xx: Array  # (problems, d, d)
    xy: Array  # (problems, d, c)
    yy: Array  # (problems,)

    def of(self, groups: np.ndarray) -> "Sums":
        return Sums(*(np.tensordot(groups.astype(float), item, 1) for item in self))


def shared_sums(x: Array, y: Array, groups: np.ndarray, n_groups: int, outputs: Sequence[np.ndarray]) -> list[Sums]:
    """One problem for each set of y's columns in `outputs`. The columns of a set have their gaps in the same rows."""
    xp, size = namespace(x), x.shape[1] + 1
    shapes = [((size, size), (size, len(columns)), ()) for columns in outputs]
    results = [Sums(*(xp.zeros((n_groups, 1, *shape)) for shape in three)) for three in shapes]
    for group in np.unique(groups):
        rows = like(np.flatnonzero(groups == group), x)
        design, targets = xp.ones((len(rows), size)), y.take(rows, axis=0)
        design[:, 1:] = x.take(rows, axis=0)
        gaps = xp.isnan(targets)
        xp.copyto(targets, 0.0, where=gaps)
        xx, xy, yy = design.T @ design, design.T @ targets, xp.einsum("ij,ij->j", targets, targets)
        for sums, columns in zip(results, outputs, strict=True):
            missing, chosen = gaps[:, int(columns[0])], like(columns, x)
            few = 2 * int(missing.sum()) < len(rows)  # then taking them off is the cheaper way
            part = design[missing if few else ~missing]
            sums.xx[group, 0] = xx - part.T @ part if few else part.T @ part
            sums.xy[group, 0], sums.yy[group, 0] = xy.take(chosen, axis=1), yy.take(chosen).sum()
    return results


def concurrent_sums(
    x: Array, y: Array, groups: np.ndarray, n_groups: int, outputs: tuple[np.ndarray, np.ndarray]
) -> list[Sums]:
    """One problem for each column t of y, whose regressors are `x[:, index[t]] * scale[t]`."""
    index, scale = outputs
    xp, (n_points, size) = namespace(x), (len(index), index.shape[1] + 1)
    sums = Sums(*(xp.zeros((n_groups, n_points, *shape)) for shape in ((size, size), (size, 1), ())))
    index, scale = like(index, x), like(scale[..., None], x)
    for group in np.unique(groups):
        members = np.flatnonzero(groups == group)
        for part in cached_rows(y[: len(members)], least=4):
            rows = like(members[part], x)
            targets, design = y.take(rows, axis=0).T[:, :, None], xp.ones((n_points, size, len(rows)))
            design[:, 1:] = x.take(rows, axis=0).T.take(index, axis=0) * scale
            design *= ~xp.isnan(targets).transpose(0, 2, 1)
            targets = xp.nan_to_num(targets)
            sums.xx[group] += design @ design.transpose(0, 2, 1)
            sums.xy[group] += design @ targets
            sums.yy[group] += (targets * targets).sum(axis=(1, 2))
    return [sums]


def solve(sums: Sums, alpha: float) -> np.ndarray:
    """The intercepts, which are not penalized, and then the slopes: (problems, d, c)."""
    x_mean, y_mean, values, vectors, turned = _diagonal(sums)
    slopes = vectors @ (turned * _gains(values, np.array([alpha])).mT)
    return np.concatenate([y_mean - x_mean.mT @ slopes, slopes], axis=1)


def held_out_errors(train: Sums, test: Sums, alphas: np.ndarray) -> np.ndarray:
    """For each penalty, the sum of squared errors on `test` of the fit to `train`."""
    errors = np.zeros(len(alphas))
    for batch in pieces(len(train.yy), BATCH):
        x_mean, y_mean, values, vectors, turned = _diagonal(Sums(*(item[batch] for item in train)))
        xx, xy, yy = (item[batch] for item in test)
        count, x_sum, y_sum = xx[:, :1, :1], xx[:, 1:, :1], xy[:, :1]
        # The test's products around the training means.
        x_off = x_sum - count * x_mean
        around = vectors.mT @ (xx[:, 1:, 1:] - x_mean @ x_sum.mT - x_off @ x_mean.mT) @ vectors
        cross = vectors.mT @ (xy[:, 1:] - x_mean @ y_sum - x_off @ y_mean)
        gains = _gains(values, alphas)
        errors += yy.sum() + (y_mean * (count * y_mean - 2 * y_sum)).sum()
        errors -= 2 * np.einsum("bad,bd->a", gains, (turned * cross).sum(axis=2))
        errors += np.einsum("bad,bad->a", gains @ (around * (turned @ turned.mT)), gains)
    return errors.clip(0)


def gap_signatures(y: Array, salt: np.ndarray) -> np.ndarray:
    """An integer for each column, which adds up over blocks and is equal where columns have the same gaps."""
    return np.einsum("ij,i->j", to_host(namespace(y).isnan(y)), (salt * 2**53).astype(np.int64))


def _diagonal(sums: Sums) -> tuple[np.ndarray, ...]:
    count = np.maximum(sums.xx[:, :1, :1], 1)
    x_mean, y_mean = sums.xx[:, 1:, :1] / count, sums.xy[:, :1] / count
    values, vectors = np.linalg.eigh(sums.xx[:, 1:, 1:] - count * x_mean @ x_mean.mT)
    values[values <= NULL * np.einsum("bii->bi", sums.xx)[:, 1:].sum(axis=1, keepdims=True)] = np.inf
    return x_mean, y_mean, values, vectors, vectors.mT @ (sums.xy[:, 1:] - count * x_mean @ y_mean)


def _gains(values: np.ndarray, alphas: np.ndarray) -> np.ndarray:
    return 1 / (values[:, None] + alphas[:, None])
