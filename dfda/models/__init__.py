"""Estimators that join curves, engine and numerics, and their saved format."""
