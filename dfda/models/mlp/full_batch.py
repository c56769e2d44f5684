"""Training by L-BFGS, with the penalty chosen by cross-validation."""

import functools
from collections.abc import Callable
from itertools import islice

import numpy as np

from dfda.curves.splits import folds
from dfda.engine.blocks import Blocks, take
from dfda.engine.devices import to_device
from dfda.engine.shards import Shards
from dfda.models.mlp.design import whiten_curves
from dfda.models.mlp.feed import Selection
from dfda.models.mlp.sizes import SMALL
from dfda.models.mlp.training import Trained, Training
from dfda.numerics.lbfgs import Search, minimize
from dfda.numerics.losses import Loss
from dfda.numerics.network import Architecture, Examples, Objective, total_loss

ITERATIONS = 1000
# Stopping short makes small penalties look safe, so tuning does only where it would take too long otherwise.
TUNING_ROWS, LEAST_TUNING_ITERATIONS = 400_000, 300  # the first counts rows times iterations
ROUND = 50  # iterations in one task, when there is one shard
MOST_SHARDS = 64
ENOUGH_HELD_OUT = 300  # curves; further folds would cost more than they tell
FIRST_ALPHA, ALPHA_RANGE = 1.0, (1e-6, 1e3)
GAIN = 0.01  # the share of the held-out loss that a tenfold change of the penalty must save
FLAT = 0.001  # held-out losses within this share of each other are a plateau


def train_full_batch(training: Training, ids: np.ndarray, pilot: Examples) -> Trained:
    """The penalty is tuned on the pilot sample, which for small data is all of it. Then every curve is used."""
    alpha, search = training.resumed or (_choose_alpha(training, ids, pilot), Search.at(training.start()))
    n, limit = training.feed.survey.n_samples, training.max_epochs or ITERATIONS
    count = training.n_shards or min(-(-n // SMALL), MOST_SHARDS)  # never from the workers: it sets the rounding
    problem = (training.design.architecture, training.loss, alpha / count)
    placed = None
    with training.monitor.phase("train"):
        while not (search.converged or search.iteration >= limit):
            if (workers := training.job.resources.workers()) != placed:
                shards, placed = training.feed.shards(Selection(), training.design, count), workers
            before = search.iteration
            if count == 1:
                (search,) = shards.each(descend, *problem, search, min(before + ROUND, limit))
            else:
                search = minimize(functools.partial(shards.sum, gradient, *problem), search, before + 1)
            training.store((alpha, search), last=search.converged or search.iteration >= limit)
            training.monitor.step(search.iteration / limit, n * (search.iteration - before), loss=search.values[-1] / n)
    return Trained(search.point, alpha, search.iteration)


def gradient(shard: Examples, architecture: Architecture, loss: Loss, alpha: float, parameters: np.ndarray) -> tuple:
    return Objective(shard, architecture, loss, alpha)(parameters)


def descend(
    shard: Examples, architecture: Architecture, loss: Loss, alpha: float, search: Search, until: int
) -> Search:
    return minimize(Objective(shard, architecture, loss, alpha), search, until)


def validate(
    fold: tuple[Examples, Examples], architecture: Architecture, loss: Loss, alpha: float, start: np.ndarray, until: int
) -> np.ndarray:
    search = descend(fold[0], architecture, loss, alpha, Search.at(start.astype(np.float32)), until)
    return total_loss(fold[1], architecture, loss, search.point)


def split_fold(rows: tuple[np.ndarray, np.ndarray], sample: Examples, device: str) -> tuple[Examples, Examples]:
    """In float32, which is enough to rank penalties."""
    arrays = (sample.x, sample.y, sample.weights, *sample.curves)
    x, y, weights, *curves = (to_device(item.astype(np.float32), device) for item in arrays)
    placed = Examples(x, tuple(curves), y, weights)
    return take(placed, rows[0]), take(placed, rows[1])


def _choose_alpha(training: Training, ids: np.ndarray, pilot: Examples) -> float:
    alphas, design, job = training.alphas, training.design, training.job
    if (alphas and len(alphas) == 1) or not (rows := _fold_rows(training, ids[:SMALL])):
        return alphas[len(alphas) // 2] if alphas else FIRST_ALPHA
    sample = whiten_curves(pilot._replace(y=design.targets.condense(pilot.y)).rows(slice(SMALL)), design.whitening)
    blocks = Blocks(rows, job.resources.client).map(split_fold, sample, job.resources.device)
    shards = Shards(blocks, training.feed.graph)
    until = min(training.max_epochs or ITERATIONS, max(TUNING_ROWS // len(sample.x), LEAST_TUNING_ITERATIONS))

    @functools.cache
    def score(alpha: float) -> float:
        total, weight = shards.sum(validate, design.architecture, training.loss, alpha, training.start(), until)
        done = (score.cache_info().currsize + 1) / (len(alphas) if alphas else 6)
        training.monitor.step(done, until * len(rows) * len(sample.x), alpha=alpha, held_out=total / weight)
        return total / weight

    with training.monitor.phase("tune"):
        return min(alphas, key=score) if alphas else _walk(score)


def _fold_rows(training: Training, ids: np.ndarray) -> list[tuple[np.ndarray, ...]]:
    """The rows that each fold trains and tests on, until enough are tested."""
    samples, rows = training.job.source.samples, []
    for fold in islice(folds(training.job.cv, samples, training.job.seed), ENOUGH_HELD_OUT):
        sides = tuple(np.flatnonzero(samples.look_up(mask, ids)) for mask in fold)
        if all(map(len, sides)):
            rows.append(sides)
        if sum(len(test) for _, test in rows) >= ENOUGH_HELD_OUT:
            break
    return rows


def _walk(score: Callable[[float], float]) -> float:
    """Go downhill by factors of ten, and then to the lowest point of a parabola through the last three."""

    def at(power: int) -> float:
        return float(np.log(score(10.0**power) + 1e-300))

    power, (low, high) = round(np.log10(FIRST_ALPHA)), np.log10(ALPHA_RANGE)
    strongest = at(power + 1)  # large penalties converge fastest, so they come first
    step = 1 if strongest < at(power) - GAIN else -1
    # Penalties that flatten the network to a constant all score alike, so the walk crosses that plateau.
    while at(power + step) < at(power) - GAIN or (step < 0 and np.ptp([strongest, at(power), at(power - 1)]) < FLAT):
        power += step
        if not low < power < high:
            return 10.0**power
    below, here, above = at(power - 1), at(power), at(power + 1)
    bend = below + above - 2 * here
    return float(f"{10 ** (power + (np.clip((below - above) / (2 * bend), -0.5, 0.5) if bend > 0 else 0)):.2g}")
