"""Generated problems for the functional MLP."""

import numpy as np
import xarray as xr

HOURS = np.linspace(0, 1, 20) ** 1.3 * 23  # uneven


def shapes(hours):
    return np.cos(np.pi * np.multiply.outer(hours / 23, np.arange(4)))


def curves(n, seed=0):
    """A curve and a scalar, and a curve that depends on both, not linearly. The best R² is about 0.99."""
    rng = np.random.default_rng(seed)
    modes, height = rng.normal(size=(n, 4)), rng.normal(size=n)
    response = np.column_stack([np.tanh(2 * modes[:, 1]) + height, np.abs(modes[:, 0]) * 2, modes[:, 2], 0 * height])
    coords = {"sample": np.arange(n), "hour": HOURS}
    X = xr.Dataset(
        {"warmth": (("sample", "hour"), 280 + modes @ shapes(HOURS).T), "height": ("sample", height)}, coords
    )
    values = response @ shapes(HOURS).T + 0.1 * rng.normal(size=(n, len(HOURS)))
    return X, xr.DataArray(values, coords, name="tomorrow", attrs={"units": "K"})


def own_points(n, seed=0):
    """Curves seen at 40 to 80 random hours each, padded with NaN, and a nonlinear functional of them."""
    rng = np.random.default_rng(seed)
    modes, hours = rng.normal(size=(n, 4)), rng.uniform(0, 23, (n, 80))
    hours[np.arange(80) >= rng.integers(40, 81, (n, 1))] = np.nan
    values = 5 + hours / 4 + np.einsum("ijk,ik->ij", shapes(hours), modes)
    X = xr.DataArray(values, {"hour": (("sample", "report"), hours)}, ("sample", "report"), name="warmth")
    return X, xr.DataArray(modes[:, 0] ** 2 + modes[:, 1], dims="sample")


def fields(n, seed=0):
    """Maps with land, and a nonlinear functional of them."""
    modes = np.random.default_rng(seed).normal(size=(n, 2, 2))
    lat, lon = np.linspace(80, -80, 14), np.arange(0, 360, 20.0)
    values = 290 + np.sin(np.outer(np.deg2rad(lat), [1, 2])) @ modes @ np.cos(np.outer([0, 1], np.deg2rad(lon)))
    values[:, 3:6, 4:9] = np.nan
    X = xr.DataArray(values, {"lat": lat, "lon": lon}, ("sample", "lat", "lon"), name="sea")
    return X, xr.DataArray(np.abs(modes[:, 0, 0]) + modes[:, 1, 1], dims="sample")


def with_gaps(data, share, seed=0):
    return data.where(np.random.default_rng(seed).random(data.shape) > share)
