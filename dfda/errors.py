"""Errors that users catch by name."""


class ConvergenceError(RuntimeError):
    """A solver stopped short of its tolerance, or training diverged. The message says what to change."""
