"""What both solvers are given, and what they give back."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dfda.engine.checkpoints import Checkpoint
from dfda.engine.events import Monitor
from dfda.models.base import Job
from dfda.models.mlp.design import Design
from dfda.models.mlp.feed import Feed
from dfda.numerics.losses import Loss


class Trained(NamedTuple):
    parameters: np.ndarray
    alpha: float
    n_iter: int


@dataclass
class Training:
    """`alphas` are the penalties to choose from, or None for "auto". `resumed` is the solver's last stored state."""

    job: Job
    feed: Feed
    design: Design
    loss: Loss
    alphas: list[float] | None
    max_epochs: int | None
    n_shards: int | None
    monitor: Monitor
    checkpoint: Checkpoint | None
    resumed: Any

    def start(self) -> np.ndarray:
        return self.design.architecture.initial(self.job.seed)

    def store(self, state: Any, last: bool = False) -> None:
        """The design goes with the state: its whitening is only the same to rounding on other workers."""
        if self.checkpoint and (last or self.checkpoint.due):
            self.checkpoint.write((self.design, state))
