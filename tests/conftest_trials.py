"""Small fits on a cluster, and ways to disturb them."""

import time
from contextlib import contextmanager
from unittest import mock

import psutil

import dfda
from dfda.engine.events import Monitor


def weather_pairs(stations=8, days=150, seed=0):
    """Lazy curves, which go to a cluster however few they are."""
    curves = dfda.cut(dfda.datasets.make_weather(stations, days + 1, seed=seed).compute(), "time", into="day")
    X, y = dfda.lag(curves[["temperature", "pressure"]], curves.temperature, "day")
    return X.chunk(station=max(stations // 4, 1)), y.chunk(station=max(stations // 4, 1))


def kernel_ridge(**options):
    settings = {"kernel": dfda.kernels.Gaussian(0.7), "alpha": 0.01, "solver": "cg", "domain": "hour"}
    return dfda.FunctionalKernelRidge(**settings | options)


def network(**options):
    settings = {"hidden": (32,), "alpha": 1e-4, "solver": "stochastic", "max_epochs": 40, "domain": "hour"}
    return dfda.FunctionalMLPRegressor(**settings | options)


@contextmanager
def at_step(number, action, last=False):
    """Call `action` once, when a fit has reported that many residuals or losses. `last` means that it ends the fit."""
    report, seen = Monitor.step, []

    def step(monitor, done, curves, **metrics):
        report(monitor, done, curves, **metrics)
        if {"residual", "loss"} & set(metrics):
            seen.append(metrics)
            if len(seen) == number:
                action()

    with mock.patch.object(Monitor, "step", step):
        yield
    assert len(seen) >= number + (not last), "the fit was not disturbed before its last step"


def resumed(model):
    """Whether the fit's first step was already well on. A fresh one starts at a residual over 0.03, or in epoch 0."""
    first = next(step for step in model.report_.history if {"residual", "loss"} & set(step))
    return first["residual"] < 0.01 if "residual" in first else first["epoch"] > 0.5


def wait_until(condition, seconds=60):
    """The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the awaited state never came"
        time.sleep(0.05)
    return result


def listening(pids):
    """The addresses that these processes listen on."""
    sockets = (socket for pid in pids for socket in psutil.Process(pid).net_connections("tcp"))
    return [socket.laddr.ip for socket in sockets if socket.status == psutil.CONN_LISTEN]
