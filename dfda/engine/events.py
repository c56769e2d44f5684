"""A fit's progress as events. The progress bar and the dashboard page read the same ones."""

import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

from distributed import span

from dfda.engine.resources import Resources

TOPIC = "dfda"

Event = dict[str, Any]


class Monitor:
    """Publishes one fit's events, and keeps those that carry a metric in `history`."""

    def __init__(self, model: str, inputs: list[str], resources: Resources, progress: bool | str) -> None:
        self.client = resources.client
        self.identity = {"fit": uuid.uuid4().hex[:8], "model": model, "inputs": inputs, "budget": resources.budget}
        self.history: list[Event] = []
        self.started = self._phase_started = time.perf_counter()
        self._phase, self._steps, self._curves = "start", 0, 0
        watched = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._bar = _Bar(0.5 if progress == "auto" else 0) if (watched if progress == "auto" else progress) else None

    def __enter__(self) -> "Monitor":
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        if kind is None or kind is KeyboardInterrupt:
            self._publish("stopped" if kind else "done")
        else:
            self._publish("failed", error=kind.__name__)  # not its text, which may hold a URL with credentials

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self.started

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        self._phase, self._phase_started, self._steps, self._curves = name, time.perf_counter(), 0, 0
        self._publish("running")
        with span(f"dfda {name}") if self.client else nullcontext():
            yield

    def step(self, done: float, curves: int, **metrics: float) -> None:
        """Record a step that went through `curves` curves, after which the share `done` of the phase is over."""
        self._steps += 1
        self._curves += int(curves)
        done, elapsed = min(max(float(done), 0.0), 1.0), time.perf_counter() - self._phase_started
        metrics = {name: float(value) for name, value in metrics.items()}
        self.history.append({"phase": self._phase, "step": self._steps, "seconds": self.seconds, **metrics})
        remaining = elapsed * (1 - done) / done if done else None
        self._publish("running", done=done, throughput=self._curves / elapsed, remaining=remaining, metrics=metrics)

    def _publish(self, state: str, **details: Any) -> None:
        event = {**self.identity, "state": state, "phase": self._phase, "step": self._steps, "seconds": self.seconds}
        event.update(details)
        if self._bar:
            self._bar.show(event)
        if self.client and self.client.status == "running":  # one that has lost its scheduler would wait for it
            with suppress(Exception):  # if the cluster is what failed, the fit's own error says more
                self.client.log_event(TOPIC, event | {"client": self.client.id})


class _Bar:
    """Draws events in a terminal or a notebook."""

    def __init__(self, delay: float) -> None:
        from tqdm.auto import tqdm  # looks for a notebook on import, which quiet fits need not pay for

        self.bar = tqdm(
            total=1.0, delay=delay, miniters=0, bar_format="{desc} {percentage:3.0f}%|{bar}| {elapsed}{postfix}"
        )

    def show(self, event: Event) -> None:
        notes = [f"{name} {value:.3g}" for name, value in event.get("metrics", {}).items()]
        if event.get("remaining"):
            notes.append(f"{self.bar.format_interval(event['remaining'])} left")
        self.bar.set_description_str(f"{event['model']}: {event['phase']}", refresh=False)
        if event["state"] == "running":
            self.bar.set_postfix_str(", ".join(notes), refresh=False)
        self.bar.update(event.get("done", float(event["state"] == "done")) - self.bar.n)
        if event["state"] != "running":
            self.bar.close()
