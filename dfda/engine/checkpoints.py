"""A solver's state, stored now and then so that the same call can go on after a crash."""

import time
from typing import Any

import numpy as np

from dfda.engine import codec
from dfda.engine.stores import HalfWritten, open_published, publish

KIND, VERSION = "checkpoint", 1
TIME_SHARE = 0.05  # of a fit, spent writing checkpoints


class Checkpoint:
    """`settings` and `signature` identify the estimator and its data; another fit's checkpoint is refused."""

    def __init__(self, path: Any, storage_options: Any, settings: Any, signature: np.ndarray) -> None:
        self.path, self.storage_options = path, storage_options
        self.identity = {"settings": settings, "signature": signature.tolist()}
        self._next_write = 0.0

    def read(self) -> Any:
        """The last state written, or None. Its blocks are read at once, since the next write replaces them."""
        try:
            group, stored = open_published(self.path, KIND, VERSION, self.storage_options)
        except (FileNotFoundError, HalfWritten):
            return None
        if changed := [
            name for name, value in self.identity["settings"].items() if stored["settings"].get(name) != value
        ]:
            raise self._refusal(f"other settings ({', '.join(changed)})")
        ours, theirs = np.array(self.identity["signature"]), np.array(stored["signature"])
        if ours.shape != theirs.shape or not np.allclose(ours, theirs, rtol=1e-10, atol=1e-7):
            raise self._refusal("other data")
        return codec.read(stored["state"], group, eager_bytes=np.inf)

    @property
    def due(self) -> bool:
        return time.perf_counter() >= self._next_write

    def write(self, state: Any) -> None:
        started = time.perf_counter()
        with publish(self.path, KIND, VERSION, overwrite=True, storage_options=self.storage_options) as (group, stored):
            stored.update(self.identity, state=codec.write(state, group))
        self._next_write = started + (time.perf_counter() - started) / TIME_SHARE

    def _refusal(self, cause: str) -> ValueError:
        return ValueError(
            f"The checkpoint at {self.path} comes from a fit with {cause}. Remove it, or choose another path."
        )
