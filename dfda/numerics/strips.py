"""One strip's share of the products of very wide curves. Gaps are filled as `GapModel.fill` does, but by sums."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from dfda.numerics.arrays import Array, like, namespace, pieces, to_host

PIECE_VALUES = 2**20

Panel = list[list[Any]]  # for each strip: the `Strip`, the samples' gap scores or None, and then its row blocks


class Strip(NamedTuple):
    """Some points of one variable. `fillers` has the gap model's offset and then its loadings, where needed."""

    points: np.ndarray
    mean: np.ndarray
    factor: np.ndarray
    fillers: np.ndarray


def gram(panel: Panel) -> Array:
    rows = panel[0][2:]
    total = namespace(rows[0]).zeros((sum(map(len, rows)),) * 2)
    for held in panel:
        for piece in _encoded(*held):
            total += piece @ piece.T
    return total


def combine(panel: Panel, weights: np.ndarray) -> list[Array]:
    """Each strip's transpose times `weights`."""
    xp, weights = namespace(panel[0][2]), like(weights, panel[0][2])
    return [xp.concatenate([weights[:0], *(piece.T @ weights for piece in _encoded(*held))]) for held in panel]


def evidence(panel: Panel) -> np.ndarray:
    """What the strips, all of one variable, tell of each sample's gap scores."""
    parts = (_evidence(to_host(piece), strip) for held in panel for piece, strip in _centred(held[0], held[2:]))
    rank = panel[0][0].fillers.shape[1] - 1
    return sum(parts, np.zeros((sum(map(len, panel[0][2:])), rank, rank + 1)))


def gap_scores(evidence: np.ndarray, noise: float) -> np.ndarray:
    """What multiplies the fillers for each sample: 1, and then the posterior mean of its scores."""
    precision = evidence[:, :, 1:] + noise * np.eye(evidence.shape[1])
    return np.column_stack([np.ones(len(evidence)), np.linalg.solve(precision, evidence[:, :, :1])[..., 0]])


def project(values: Array, strip: Strip, matrix: np.ndarray) -> tuple[Array, np.ndarray, np.ndarray, np.ndarray]:
    """Terms that add up over strips: the observed part @ `matrix`, each filler's part, evidence, and missing weight."""
    xp, n_rows, size = namespace(values), len(values), strip.fillers.shape[1]
    scaled = matrix * strip.factor[:, None]
    known, filled = xp.zeros((n_rows, matrix.shape[1])), np.zeros((n_rows, size, matrix.shape[1]))
    told, missing, start = np.zeros((n_rows, size - 1, size)), np.zeros(n_rows), 0
    for piece, part in _centred(strip, [values]):
        weights, start = scaled[start : start + piece.shape[1]], start + piece.shape[1]
        known += xp.where(xp.isnan(piece), 0.0, piece) @ like(weights, piece)
        piece = to_host(piece)
        told += _evidence(piece, part)
        gaps = np.isnan(piece)
        missing += gaps @ part.factor**2
        for number, filler in enumerate(part.fillers.T if gaps.any() else ()):
            filled[:, number] += (gaps * filler) @ weights
    return known, filled, told, missing


def fill_projection(sums: tuple, noise: float) -> tuple[Array, np.ndarray]:
    """The projection of the filled curves, and their missing weight, from the sums of `project`."""
    known, filled, told, missing = sums
    return known + like(np.einsum("ij,ijk->ik", gap_scores(told, noise), filled), known), missing


def _evidence(centred: np.ndarray, strip: Strip) -> np.ndarray:
    """Over each row's observed points: loadingsᵀ times the curve less its offset, and then times the loadings."""
    gaps, loadings = np.isnan(centred), strip.fillers[:, 1:]
    told = np.empty((len(centred), loadings.shape[1], loadings.shape[1] + 1))
    told[:, :, 0] = np.where(gaps, 0.0, centred - strip.fillers[:, 0]) @ loadings
    told[:, :, 1:] = loadings.T @ loadings
    for row in np.flatnonzero(gaps.any(axis=1)):
        told[row, :, 1:] = loadings[~gaps[row]].T @ loadings[~gaps[row]]
    return told


def _centred(strip: Strip, blocks: list[Array]) -> Iterator[tuple[Array, Strip]]:
    xp = namespace(blocks[0])
    for points in pieces(len(strip.mean), PIECE_VALUES // max(sum(map(len, blocks)), 1)):
        part = Strip(*(item[points] for item in strip))
        yield xp.concatenate([block[:, points] for block in blocks]) - like(part.mean, blocks[0]), part


def _encoded(strip: Strip, scores: np.ndarray | None, *blocks: Array) -> Iterator[Array]:
    xp = namespace(blocks[0])
    for piece, part in _centred(strip, list(blocks)):
        if scores is not None:
            piece = xp.where(xp.isnan(piece), like(scores, piece) @ like(part.fillers.T, piece), piece)
        piece *= like(part.factor, piece)
        yield piece
