"""Kernel ridge regression written out densely from its definition, and data to try it on."""

import numpy as np
import xarray as xr

UNEVEN = np.array([0.0, 1.0, 2.5, 3.0, 5.0, 8.0, 9.0, 12.5])


def weather(n, hours=UNEVEN, out_hours=None, seed=0):
    """Two curves and a scalar in, and a nonlinear curve out."""
    rng = np.random.default_rng(seed)
    out_hours = hours if out_hours is None else out_hours
    level, swing, wind, height = rng.normal(size=(4, n, 1))
    t, s = (np.pi * (grid - grid.min()) / np.ptp(grid) for grid in (hours, out_hours))
    X = xr.Dataset(
        {
            "heat": (
                ("sample", "hour"),
                280 + 5 * level + 3 * swing * np.sin(t) + rng.normal(size=(n, len(t))),
                {"units": "K"},
            ),
            "wind": (("sample", "hour"), np.exp(0.5 * wind * np.cos(t) + 0.1 * rng.normal(size=(n, len(t))))),
            "height": ("sample", 100 * height[:, 0]),
        },
        {"sample": np.arange(n), "hour": hours},
    )
    values = (
        10 + np.tanh(level) * np.cos(s) + swing * wind * np.sin(s) + 0.3 * height + 0.1 * rng.normal(size=(n, len(s)))
    )
    return X, xr.DataArray(values, {"sample": np.arange(n), "hour": out_hours}, name="rain", attrs={"units": "mm"})


def measure(grid):
    """Cells reach halfway to each neighbour, and as far outward at the ends."""
    edges = np.concatenate(
        [[1.5 * grid[0] - 0.5 * grid[1]], (grid[1:] + grid[:-1]) / 2, [1.5 * grid[-1] - 0.5 * grid[-2]]]
    )
    return np.diff(edges) / (edges[-1] - edges[0])


class Dense:
    """Kernels between all of `train` then `new`, and `train`."""

    def __init__(self, train, new, out_hours):
        self.n, self.out_hours, self.variables = train.sizes["sample"], np.asarray(out_hours, float), {}
        for name, item in train.items():
            own, other = (data[name].transpose("sample", ...).values.astype(float) for data in (train, new))
            weights = measure(item.hour.values) if item.ndim == 2 else np.ones(1)
            both = np.concatenate([own, other]).reshape(-1, len(weights)) - own.mean(axis=0)
            self.variables[name] = both / np.sqrt(np.mean(both[: self.n] ** 2, axis=0) @ weights), weights

    def _chosen(self, on):
        return [self.variables[name] for name in on or self.variables]

    def distance(self, on=None):
        squares = sum(w * (x[:, None, i] - x[: self.n, i]) ** 2 for x, ws in self._chosen(on) for i, w in enumerate(ws))
        return np.sqrt(squares)

    def gaussian(self, scale, on=None):
        return np.exp(-((self.distance(on) / scale) ** 2) / 2)

    def linear(self, on=None):
        return sum((x * weights) @ x[: self.n].T for x, weights in self._chosen(on))

    def integral(self, fraction):
        t = self.out_hours
        return np.exp(-np.abs(t[:, None] - t) / (fraction * np.ptp(t))) * measure(t)

    def times(self, gram, operator=None):
        return np.kron(gram, np.eye(len(self.out_hours)) if operator is None else operator)

    def concurrent(self, scale, on=None):
        squares = sum((x[:, None] - x[: self.n]) ** 2 for x, _ in self._chosen(on))
        unit = np.eye(len(self.out_hours))
        return sum(np.kron(np.exp(-squares[..., t] / (2 * scale**2)), np.diag(row)) for t, row in enumerate(unit))


def predict(blocks, y, alpha):
    """From a block matrix over (curve, point); gaps in y are left out."""
    y = np.asarray(y, float)
    mean = np.nanmean(y, axis=0)
    seen = np.flatnonzero(~np.isnan(y))
    beta = np.linalg.solve(blocks[np.ix_(seen, seen)] + alpha * np.eye(len(seen)), (y - mean).ravel()[seen])
    return (blocks[y.size :, seen] @ beta).reshape(-1, y.shape[1]) + mean


def predict_columns(gram, y, alpha):
    """The same for a scalar kernel times the identity, cheaply."""
    y = np.asarray(y, float)
    if not np.isnan(y).any():
        return gram[len(y) :] @ np.linalg.solve(gram[: len(y)] + alpha * np.eye(len(y)), y - y.mean(0)) + y.mean(0)
    return np.hstack([predict(gram, y[:, [t]], alpha) for t in range(y.shape[1])])


def with_gaps(y, share=0.2, seed=1):
    gaps = np.random.default_rng(seed).random(y.shape) < share
    gaps[gaps.all(axis=1), 0] = False
    return y.where(~gaps)
