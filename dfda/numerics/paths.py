"""Solve (δ K + α I) B = Y for many penalties at once, in one basis that they all share."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dfda.numerics.arrays import Array, RowBlocks, like, namespace, to_host
from dfda.numerics.cg import columnwise, norm, orthonormal

LARGEST_BASIS = 2048
PROBES = 3


def solve_path(
    multiply: Callable[[Any], Any],
    precondition: Callable[[Any, float], Any],
    targets: RowBlocks,
    deltas: np.ndarray,
    alphas: np.ndarray,
    goal: float,
    on_step: Callable[[float], None],
) -> tuple[list[RowBlocks], np.ndarray]:
    """Each penalty's solution and estimated relative residual; above `goal` if the basis filled up first.

    Every step extends the basis by the preconditioned residuals of the penalty that is served worst.
    """
    width, scale = len(deltas), norm(targets) or 1.0
    # A few random mixtures of the columns tell how well each penalty is served, at a fraction of the cost.
    probes = np.random.default_rng(0).choice([-1.0, 1.0], (width, PROBES)) / np.sqrt(PROBES)
    probes = np.eye(width) if width <= PROBES else probes
    basis = images = targets.map(_no_columns).persist()
    projected, right = np.empty((0, 0)), np.empty((0, width))
    weights, errors = np.empty((len(alphas), 0, width)), np.full(len(alphas), norm(targets) / scale)
    while errors.max() > goal and len(projected) < LARGEST_BASIS:
        worst = errors.argmax()
        own = weights[worst]
        fresh = precondition(
            targets.map(_residuals, basis, images, own * deltas, own * alphas[worst]).persist(), alphas[worst]
        )
        for _ in range(2):
            fresh = orthonormal(fresh.map(_subtract, basis, to_host(basis.map(_project, fresh).sum())).persist())
        image = multiply(fresh)
        basis, images = basis.map(_append, fresh).persist(), images.map(_append, image).persist()
        border = to_host(basis.map(_project, image).sum())
        if not border.size:
            break
        projected = np.hstack([np.vstack([projected, border[: len(projected)].T]), border])
        right = np.vstack([right, to_host(fresh.map(_project, targets).sum())])
        values, vectors = np.linalg.eigh(projected)
        weights = vectors @ ((vectors.T @ right) / (values.clip(0)[:, None] * deltas + alphas[:, None, None]))
        mixed = [np.hstack(list(part @ probes)) for part in (weights * deltas, weights * alphas[:, None, None])]
        squares = targets.map(_probe, basis, images, np.tile(probes, len(alphas)), *mixed).sum()
        errors = np.sqrt(to_host(squares).reshape(len(alphas), -1).sum(axis=1)) / scale
        on_step(errors.max())
    return [basis.map(_times, own).persist() for own in weights], errors


def _times(panels: tuple[Array, ...], weights: np.ndarray) -> Array:
    """A basis is a tuple of panels, so that it grows without being copied."""
    weights = like(weights, panels[0])
    ends = np.cumsum([panel.shape[1] for panel in panels])
    return sum(panel @ weights[end - panel.shape[1] : end] for panel, end in zip(panels, ends, strict=True))


def _project(panels: tuple[Array, ...] | Array, vectors: Array) -> Array:
    return namespace(vectors).concatenate(
        [panel.T @ vectors for panel in (panels if isinstance(panels, tuple) else [panels])]
    )


def _subtract(vectors: Array, panels: tuple[Array, ...], weights: np.ndarray) -> Array:
    return vectors - _times(panels, weights)


def _residuals(targets: Array, basis: tuple, images: tuple, image_weights: np.ndarray, weights: np.ndarray) -> Array:
    return targets - _times(images, image_weights) - _times(basis, weights)


def _probe(targets: Array, basis: tuple, images: tuple, probes: np.ndarray, *weights: np.ndarray) -> Array:
    residuals = _residuals(targets @ like(probes, targets), basis, images, *weights)
    return columnwise(residuals, residuals)


def _append(panels: tuple[Array, ...], panel: Array) -> tuple[Array, ...]:
    """Like-sized panels merge, as in a binary counter, so there are few of them and little copying."""
    while panels and panels[-1].shape[1] <= panel.shape[1]:
        panels, panel = panels[:-1], namespace(panel).hstack([panels[-1], panel])
    return (*panels, panel)


def _no_columns(block: Array) -> tuple[Array]:
    return (block[:, :0],)
