"""The two theorems of Rossi, Conan-Guez and Fleuret (ESANN 2002), as seeded experiments.

Run `python examples/mlp_theorems.py [figure.png]`.

A curve is g(t) = Σ a_k √2 cos(kπt), with a uniform in a cube, and the target is F(g) = ∫ sin(g(t) + 2t) dt.
"""

import sys

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

import dfda
from dfda.bases import BSpline

GRID = (np.arange(64) + 0.5) / 64
NEURONS, POINTS, CURVES = (1, 2, 4, 8, 16, 32), (8, 32, 128, 512), (32, 128, 512, 2048)
NOISE = 0.2


def curves(coefficients, at):
    return np.einsum("ik,...ijk->ij", coefficients, np.sqrt(2) * np.cos(np.pi * at[..., None] * np.arange(1, 4)))


def draw(n, rng):
    """The coefficients of `n` curves, and F of each."""
    coefficients = rng.uniform(-1, 1, (n, 3))
    return coefficients, np.sin(curves(coefficients, GRID[None]) + 2 * GRID).mean(axis=1)


def observed(coefficients, at, noise=0.0):
    values, dims = curves(coefficients, at) + noise, ("curve", "point")
    return xr.DataArray(values, {"t": (dims, np.broadcast_to(at, values.shape))}, dims)


def relative_error(model, new, truth):
    return float(np.sqrt(np.mean((np.asarray(model.predict(new)) - truth) ** 2)) / truth.std())


def approximation_error(neurons, seed=0):
    """Universal approximation: with exact curves and targets, one hidden layer gets as close to F as wanted."""
    rng = np.random.default_rng(seed)
    (train, y), (test, truth) = draw(1000, rng), draw(1000, rng)
    model = dfda.FunctionalMLPRegressor(neurons, alpha=1e-4, max_epochs=1500, progress=False, random_state=seed)
    return relative_error(model.fit(curves(train, GRID[None]), y), curves(test, GRID[None]), truth)


def estimation_error(n_curves, n_points, seed=0):
    """Consistency: from noisy values at each curve's own random points, and noisy targets, the fit tends to F."""
    rng = np.random.default_rng(seed)
    (train, y), (test, truth) = draw(n_curves, rng), draw(1000, rng)
    X = observed(train, rng.random((n_curves, n_points)), NOISE * rng.normal(size=(n_curves, n_points)))
    options = {"domain": {"point": "t"}, "gaps": "skip", "grid": GRID, "weight_function": BSpline(6)}
    model = dfda.FunctionalMLPRegressor(12, alpha=0.05, progress=False, random_state=seed, **options)
    model.fit(X, y + NOISE * y.std() * rng.normal(size=n_curves))
    return relative_error(model, observed(test, GRID[None]), truth)


def main(path="mlp_theorems.png"):
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    errors = [approximation_error(neurons) for neurons in NEURONS]
    print("neurons", dict(zip(NEURONS, np.round(errors, 3).tolist(), strict=True)))
    left.loglog(NEURONS, errors, "o-")
    left.set(title="Approximation", xlabel="functional neurons", ylabel="RMS distance from F, over its spread")
    for n_points in POINTS:
        errors = [np.mean([estimation_error(n, n_points, seed) for seed in range(2)]) for n in CURVES]
        print(f"{n_points} points a curve", dict(zip(CURVES, np.round(errors, 3).tolist(), strict=True)))
        right.loglog(CURVES, errors, "o-", label=str(n_points))
    right.set(title="Consistency", xlabel="training curves")
    right.legend(title="points a curve", ncols=2, loc="lower left")
    for axes, ticks in (left, NEURONS), (right, CURVES):
        axes.set_xticks(ticks, map(str, ticks))
        axes.set_xticks([], minor=True)
        axes.grid(alpha=0.3)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:])
