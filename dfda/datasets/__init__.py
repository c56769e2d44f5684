"""Bundled real data and generated data, for examples, tests and benchmarks."""

from dfda.datasets.airports import load_airports
from dfda.datasets.synthetic import make_weather

__all__ = ["load_airports", "make_weather"]
