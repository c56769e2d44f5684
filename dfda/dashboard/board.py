"""Running and recent fits, summed up from their events in a bounded amount of memory."""

import math
import time
from dataclasses import dataclass, field

from dfda.engine.events import Event

RECENT_FITS = 12
TRACE_POINTS = 256
TRACES = 4  # for each fit: the latest pairs of a phase and a metric


class Trace:
    """A metric by step. A long one keeps every second step, then every fourth, and always the latest."""

    def __init__(self) -> None:
        self.points: list[tuple[int, float]] = []
        self._count, self._stride = 0, 1

    def add(self, step: int, value: float) -> None:
        if (self._count - 1) % self._stride:
            self.points.pop()
        self.points.append((step, value))
        self._count += 1
        if len(self.points) > TRACE_POINTS:  # an odd number, so the latest stays
            self.points, self._stride = self.points[::2], 2 * self._stride


@dataclass
class Fit:
    """`peak` is the most bytes of Dask data that one worker held at any event."""

    event: Event
    heard: float = 0.0
    peak: int = 0
    phases: dict[str, float] = field(default_factory=dict)  # seconds in each
    traces: dict[tuple[str, str], Trace] = field(default_factory=dict)

    @property
    def running(self) -> bool:
        return self.event["state"] == "running"

    @property
    def silence(self) -> float:
        """Seconds since a running fit last reported."""
        return time.monotonic() - self.heard if self.running else 0.0

    def update(self, event: Event, held: int) -> None:
        phase = self.event["phase"]
        self.phases[phase] = self.phases.get(phase, 0.0) + event["seconds"] - self.event["seconds"]
        self.phases.setdefault(event["phase"], 0.0)
        self.event = event if event["state"] == "running" else self.event | event
        self.heard, self.peak = time.monotonic(), max(self.peak, held)
        for name, value in event.get("metrics", {}).items():
            key = event["phase"], name
            if key in self.traces and event["step"] <= self.traces[key].points[-1][0]:  # a phase may come again
                del self.traces[key]
            if math.isfinite(value) and name != "epoch":  # which is shown as text
                self.traces.setdefault(key, Trace()).add(event["step"], value)
        for key in list(self.traces)[:-TRACES]:
            del self.traces[key]


class Board:
    def __init__(self) -> None:
        self.fits: dict[str, Fit] = {}

    def record(self, event: Event, held: int) -> None:
        if event["fit"] not in self.fits:
            ended = [name for name, fit in self.fits.items() if not fit.running]
            for name in ended[:-RECENT_FITS]:
                del self.fits[name]
            self.fits[event["fit"]] = Fit(event)
        self.fits[event["fit"]].update(event, held)

    def abandon(self, client: str) -> None:
        """A killed client cannot report the end of its fits."""
        for fit in self.fits.values():
            if fit.running and fit.event["client"] == client:
                fit.event = fit.event | {"state": "lost"}

    def shown(self) -> list[Fit]:
        """Running fits first, and the newest first."""
        return sorted(self.fits.values(), key=lambda fit: fit.running)[::-1]
