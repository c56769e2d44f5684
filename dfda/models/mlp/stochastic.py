"""Training on mini-batches. In a round, each shard takes many local steps, and then they are averaged.

Rounds make up cycles, in which the step size falls to zero. Each cycle is twice as long as the last, until
one no longer pays on the held-out curves.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil

import numpy as np

from dfda.curves.splits import holdout
from dfda.engine.shards import Shards
from dfda.errors import ConvergenceError
from dfda.models.mlp.feed import Selection
from dfda.models.mlp.training import Trained, Training
from dfda.numerics.losses import Loss
from dfda.numerics.network import Architecture, Examples, Network, total_loss
from dfda.numerics.perceptron import as_matrices
from dfda.numerics.soap import Soap, Stepper
from dfda.records import Record

RATE, RATE_STEPS = 0.02, 500  # a cycle of more steps than this takes shorter ones
WARM_UP = 16  # steps
BATCH, GPU_BATCH, LEAST_LOCAL_BATCH = (64, 1024), (256, 4096), 32
ROUND, CLUSTER_ROUND = 32, 96  # local steps
CYCLE_EPOCHS, CYCLE_STEPS = 16, (300, 2000)  # the first cycle: that many epochs within those steps, and one at least
CYCLES = 4
CHECKS = 4  # on the held-out curves, in a cycle
PAYS = 0.01  # the share of the held-out loss that a cycle must gain
DOUBT = 5  # over the held-out count: the share by which earlier weights must beat a cycle's last, if not by luck
HELD_SHARE, HELD_ROWS = (0.02, 0.1), 8192
ALPHA_BY_NOISE = 5.0
LOGISTIC_SLOPE = 0.25  # so its weights must be four times those of the other activations
BLOW_UP, BACK_OFF, MOST_FAILURES = 3.0, 0.2, 8
SHARD_ROWS = 8192  # fewer do not repay a shard of their own


@dataclass
class Progress(Record):
    """Time is in epochs, which mean the same on any number of workers. Losses are on the held-out curves."""

    optimizer: Soap
    alpha: float
    rate: float
    cycle: tuple[float, float]
    first_loss: float
    loss_before_cycle: float
    best_loss: float
    best: np.ndarray
    epochs: float = 0.0
    failures: int = 0
    finished: bool = False


class Trainer:
    def __init__(self, training: Training, batch_size: int | None, rate: float | None) -> None:
        self.training, self.rate, self.resources = training, rate or RATE, training.job.resources
        feed, job = training.feed, training.job
        self.problem = (training.design.architecture, training.loss)
        share = float(np.clip(HELD_ROWS / feed.survey.n_samples, *HELD_SHARE))
        self.mask, held = holdout(job.cv, job.source.samples, job.seed, share)
        if not (feed.count(self.mask) and feed.count(held)):  # too few curves to spare any
            self.mask = held = np.asarray(True)
        self.n = feed.count(self.mask)
        most = min(4 * HELD_ROWS, max(self.n // (4 * feed.windows), 256))
        self.held = feed.shards(Selection(held, (0, most / feed.count(held))), training.design, 1)
        self.doubt = min(DOUBT / feed.count(held), 0.2)
        bounds = GPU_BATCH if self.resources.device == "gpu" else BATCH
        self.batch = min(batch_size or int(np.clip(2 * self.n**0.5, *bounds)), self.n)
        pace = self._local_batch(count := self._shard_count(self.resources.workers())) * count / self.n
        self.first_cycle = max(pace * float(np.clip(CYCLE_EPOCHS / pace, *CYCLE_STEPS)), 1.0)
        self.limit = training.max_epochs or ceil(self.first_cycle * (2**CYCLES - 1))
        self._dealt: dict[tuple, Shards] = {}

    def run(self) -> Trained:
        """Train with each penalty that is on offer, and keep the best."""
        training = self.training
        runs: list[Progress] = training.resumed or []
        for number, alpha in enumerate(training.alphas or [0.0]):
            if number == len(runs):
                runs.append(self._begin(alpha))
            with training.monitor.phase("train"):
                while not runs[number].finished:
                    runs[number] = self._advance(runs[number], runs)
        best = min(runs, key=lambda run: run.best_loss)
        return Trained(best.best.astype(float), best.alpha, ceil(best.epochs - 1e-9))

    def _begin(self, alpha: float) -> Progress:
        optimizer = Soap.at(self.training.start(), self.problem[0].shapes)
        loss = self._held_loss(optimizer.parameters)
        if not np.isfinite(loss):
            raise ConvergenceError("The loss is not finite at the start. Look for huge values in the data.")
        cycle = self._cycle(0.0, self.first_cycle)
        return Progress(optimizer, alpha, self.rate, cycle, loss, loss, loss, optimizer.parameters)

    def _cycle(self, start: float, length: float) -> tuple[float, float]:
        """One that would leave too little for the next takes all that is left."""
        return start, self.limit if start + 2.5 * length > self.limit else start + length

    def _advance(self, old: Progress, runs: list[Progress]) -> Progress:
        """One round, and what follows from it."""
        training, (start, end) = self.training, old.cycle
        shards = self._shards(old.epochs)
        local = self._local_batch(shards.count)
        pace = local * shards.count / self.n  # epochs a step
        most = min(CLUSTER_ROUND if self.resources.client else ROUND, max(old.optimizer.steps // 2, 2))
        stop = min(end, (self._window(old.epochs) + 1) / self._windows) if self._windows > 1 else end
        times = old.epochs + pace * np.arange(max(min(most, ceil((stop - old.epochs) / pace - 1e-9)), 1))
        warmth = np.minimum((times - start + pace) / (WARM_UP * pace), 1)
        rates = old.rate * min(RATE_STEPS * pace / (end - start), 1) ** 0.5 * warmth * (end - times) / (end - start)
        alpha = old.alpha if training.alphas else self._automatic_alpha(old)
        decay, place = alpha / self.n, (training.job.seed, old.epochs * self._windows)
        outcome, loss, rows = shards.sum(local_steps, *self.problem, old.optimizer, rates.tolist(), decay, local, place)
        new = replace(old, alpha=alpha, epochs=min(float(times[-1]) + pace, stop))
        metrics = {"loss": loss / max(rows, 1)}
        if not np.isfinite(outcome).all():
            new = self._back_off(new)
        elif rows:
            new.optimizer = old.optimizer.after(outcome / rows, len(times))
            marks = [int(CHECKS * (epochs - start) / (end - start) + 1e-9) for epochs in (old.epochs, new.epochs)]
            if marks[0] < marks[1] or metrics["loss"] > BLOW_UP * old.first_loss:
                metrics["held_out"] = self._held_loss(new.optimizer.parameters)
                new = self._judge(new, metrics["held_out"])
        if new.epochs >= new.cycle[1] - 1e-9:
            new = self._next_cycle(new)
        training.store([*runs[:-1], new], last=new.finished)
        training.monitor.step(new.epochs / self.limit, rows, epoch=new.epochs, **metrics)
        return new

    def _automatic_alpha(self, state: Progress) -> float:
        """In proportion to the noise. Until something is learned all looks like noise, and would be penalized away."""
        gentle = LOGISTIC_SLOPE**2 if self.problem[0].activation == "logistic" else 1
        return ALPHA_BY_NOISE * gentle * state.best_loss * (state.best_loss < state.first_loss)

    def _judge(self, state: Progress, loss: float) -> Progress:
        settled = state.epochs >= state.cycle[1] - 1e-9
        if loss < state.best_loss * (1 + settled * self.doubt):
            return replace(state, best_loss=min(loss, state.best_loss), best=state.optimizer.parameters)
        return state if loss <= BLOW_UP * state.first_loss + 1 else self._back_off(state)

    def _back_off(self, state: Progress) -> Progress:
        """Begin the cycle again from the best weights, with shorter steps."""
        if state.failures == MOST_FAILURES:
            raise ConvergenceError(
                f"Training still diverges at a learning rate of {state.rate:.2g}. "
                "Look for huge values in the data, or use solver='lbfgs'."
            )
        optimizer, rate = Soap.at(state.best, state.optimizer.shapes), min(BACK_OFF * state.rate, RATE)
        return replace(state, optimizer=optimizer, rate=rate, epochs=state.cycle[0], failures=state.failures + 1)

    def _next_cycle(self, state: Progress) -> Progress:
        start, end = state.cycle
        paid = state.loss_before_cycle - state.best_loss > PAYS * state.best_loss + 1e-4 * state.first_loss
        if end >= self.limit or not paid:
            return replace(state, finished=True)
        return replace(state, cycle=self._cycle(end, 2 * (end - start)), loss_before_cycle=state.best_loss)

    def _held_loss(self, parameters: np.ndarray) -> float:
        total, weight = self.held.sum(total_loss, *self.problem, parameters)
        return float(total / max(weight, 1e-300))

    @property
    def _windows(self) -> int:
        return self.training.feed.windows

    def _window(self, epochs: float) -> int:
        return int(epochs * self._windows + 1e-9) if self._windows > 1 else 0

    def _local_batch(self, n_shards: int) -> int:
        return max(self.batch // n_shards, min(LEAST_LOCAL_BATCH, self.batch))

    def _shard_count(self, workers: Sequence[str]) -> int:
        """One for each worker, and for each further thread that has enough rows to repay it."""
        worthwhile = max(self.n // (self._windows * SHARD_ROWS), len(set(workers)), 1)
        return self.training.n_shards or min(len(workers) or self.resources.threads, worthwhile)

    def _shards(self, epochs: float) -> Shards:
        """The shards are dealt again for each window, and whenever workers come or go."""
        training, wanted = self.training, (self._window(epochs), tuple(self.resources.workers()))
        if wanted not in self._dealt:
            count = self._shard_count(wanted[1])
            self._dealt.clear()  # the last window leaves memory first
            self._dealt[wanted] = training.feed.shards(
                training.feed.window(self.mask, wanted[0]), training.design, count
            )
        return self._dealt[wanted]


def local_steps(
    shard: Examples,
    architecture: Architecture,
    loss: Loss,
    state: Soap,
    rates: list[float],
    decay: float,
    batch: int,
    place: tuple[int, float],
) -> tuple[np.ndarray, float, int]:
    """The shard's outcome times the rows that it went through, their loss, and their number."""
    stepper = Stepper(state, shard.x)
    network, loss = Network(architecture, stepper.parameters), loss.beside(shard.x)
    gradients, total, rows = as_matrices(network.gradient, state.shapes), 0.0, 0
    with np.errstate(all="ignore"):
        for part, rate in zip(_batches(len(shard.x), batch, len(rates), *place), rates, strict=False):
            total = total + network.differentiate(shard.rows(part), loss)
            network.penalize(decay * (part.stop - part.start))
            stepper.step(gradients, rate)
            rows += part.stop - part.start
        return stepper.outcome() * np.float32(rows), float(total), rows


def _batches(n_rows: int, size: int, count: int, seed: int, epochs: float) -> list[slice]:
    """The next `count` batches. Each epoch cuts the shard at other rows, and visits the pieces in another order."""
    size = min(size, n_rows)
    starts: list[int] = []
    while size and len(starts) < count:
        epoch, whole = int(epochs), n_rows // size
        rng = np.random.default_rng([seed, epoch])
        order = size * rng.permutation(whole) + rng.integers(n_rows - size * whole + 1)
        starts += order[int((epochs - epoch) * whole) :][:count].tolist()
        epochs = epoch + 1
    return [slice(start, start + size) for start in starts[:count]]
