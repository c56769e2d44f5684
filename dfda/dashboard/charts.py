"""Where a trace's points and ticks lie in a small SVG chart."""

import math
from collections.abc import Sequence
from typing import NamedTuple

LEFT, RIGHT, TOP, BOTTOM = 56, 390, 10, 130  # the plot's edges, inside a view of 400 by 150


class Chart(NamedTuple):
    line: str
    values: list[tuple[float, str]]  # each tick's position and label
    steps: list[tuple[float, int]]


def chart(points: Sequence[tuple[int, float]]) -> Chart:
    """The scale is logarithmic where values are positive and span more than a factor of ten."""
    steps, values = zip(*points, strict=True)
    low, high = min(values), max(values)
    if low > 0 and high > 10 * low:
        values = tuple(map(math.log10, values))
        low, high = math.floor(min(values)), math.ceil(max(values))
        ticks = {power: f"1e{power}" for power in range(high, low - 1, -math.ceil((high - low) / 4))}
    else:
        ticks = {value: f"{value:.3g}" for value in (low, low / 2 + high / 2, high)}

    def x(step: int) -> float:
        return round(LEFT + (RIGHT - LEFT) * (step - steps[0]) / (steps[-1] - steps[0] or 1), 1)

    def y(value: float) -> float:
        return round(BOTTOM + (TOP - BOTTOM) * ((value - low) / (high - low) if high > low else 0.5), 1)

    return Chart(
        " ".join(f"{x(step)},{y(value)}" for step, value in zip(steps, values, strict=True)),
        [(y(value), label) for value, label in ticks.items()],
        [(x(step), step) for step in sorted({steps[0], steps[len(steps) // 2], steps[-1]})],
    )
