"""The network's numerics, on bare arrays."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

from dfda import ConvergenceError
from dfda.numerics.lbfgs import Search, minimize
from dfda.numerics.learned import LearnedBasis
from dfda.numerics.losses import Loss
from dfda.numerics.moments import measure
from dfda.numerics.network import Architecture, Examples, Objective, outputs
from dfda.numerics.perceptron import ACTIVATIONS, with_ones

ROWS, SCALE = 23, np.sqrt([0.2, 0.5, 0.3])
LOSSES = {
    "squared": Loss("squared", SCALE),
    "huber": Loss("huber", SCALE, 0.7, weighted=True),
    "quantile": Loss("quantile", SCALE, 0.8),
    "gaps and basis": Loss("squared", SCALE, basis=np.arange(9.0).reshape(3, 3) / 9, gaps=True, weighted=True),
    "log": Loss("log", weighted=True),
}


def problem(loss, activation="tanh", learned=(), hidden=(5, 4)):
    """`learned` lists the kinds of learned bases: on a shared "grid", or at each curve's "own" points."""
    rng = np.random.default_rng(0)
    y = np.eye(3)[rng.integers(3, size=ROWS)] if loss.kind == "log" else rng.normal(size=(ROWS, 3))
    y[loss.gaps & (rng.random(y.shape) < 0.3)] = np.nan
    own = rng.uniform(-1, 1, (ROWS, 6, 3)) * (rng.random((ROWS, 6, 1)) < 0.6)
    own[3] = 0
    curves = tuple(own if kind == "own" else rng.normal(size=(ROWS, 9)) / 3 for kind in learned)
    bases = tuple(
        LearnedBasis((2, 4, 3), None if kind == "own" else rng.uniform(-1, 1, (9, 2)), rng.normal(size=(4, 4)))
        for kind in learned
    )
    architecture = Architecture((4 * len(bases) + 2, *hidden, 3), activation, bases, roughness=1e-3)
    block = Examples(with_ones(rng.normal(size=(ROWS, 2))), curves, y, rng.uniform(0.5, 2, ROWS))
    return block, architecture, rng.normal(size=architecture.size) / 2


def assert_gradient_is_right(block, architecture, parameters, loss):
    objective = Objective(block, architecture, loss, alpha=0.3)
    steps = 1e-6 * np.eye(len(parameters))
    differences = [(objective(parameters + step)[0] - objective(parameters - step)[0]) / 2e-6 for step in steps]
    assert_allclose(objective(parameters)[1], differences, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
def test_gradient_matches_finite_differences(loss, activation):
    assert_gradient_is_right(*problem(loss, activation), loss)


@pytest.mark.parametrize("hidden", [(4,), (3, 4, 2)])
@pytest.mark.parametrize("learned", [("grid",), ("own",), ("own", "grid")])
def test_gradient_of_learned_weight_functions(learned, hidden):
    assert_gradient_is_right(*problem(LOSSES["squared"], learned=learned, hidden=hidden), LOSSES["squared"])


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("tanh", np.tanh),
        ("logistic", special.expit),
        ("relu", lambda z: z.clip(0)),
        ("gelu", lambda z: z * special.ndtr(z)),
    ],
)
def test_outputs_are_those_of_a_plain_perceptron(name, function):
    block, architecture, parameters = problem(LOSSES["squared"], name)
    *hidden, last = architecture.split(parameters)[0]
    values = block.x[:, :-1]
    for layer in hidden:
        values = function(values @ layer[:-1] + layer[-1])
    tolerance = 2e-3 if name == "gelu" else 1e-12
    assert_allclose(outputs(block, architecture, parameters), values @ last[:-1] + last[-1], atol=tolerance)


def test_losses_are_integrals_of_the_textbook_ones():
    residual, weights = np.random.default_rng(0).normal(size=(50, 3)), np.ones(50)
    pinball = np.maximum(-0.8 * residual, 0.2 * residual)
    for name, pointwise in ("squared", residual**2 / 2), ("huber", special.huber(0.7, residual)), ("quantile", pinball):
        total, _ = LOSSES[name](residual * SCALE, np.zeros((50, 3)), weights)
        assert total == pytest.approx(2 * (pointwise @ SCALE**2).sum(), rel=1e-2 if name == "quantile" else 1e-12)


def rosenbrock(point):
    return optimize.rosen(point), optimize.rosen_der(point)


def test_lbfgs_finds_the_minimum_and_can_pause():
    start = Search.at(np.linspace(-1, 2, 10))
    whole = minimize(rosenbrock, start, 300)
    assert_allclose(whole.point, 1, atol=1e-6)
    assert_allclose(minimize(rosenbrock, minimize(rosenbrock, start, 17), 300).point, whole.point, rtol=0, atol=0)


def test_lbfgs_steps_back_from_overflow_and_refuses_to_start_in_it():
    def walled(point):
        return (1 + np.cosh(point[0]) if point[0] > -0.01 else np.nan), np.sinh(point)

    assert_allclose(minimize(walled, Search.at(np.array([0.3])), 50).point, 0, atol=1e-5)
    with pytest.raises(ConvergenceError, match="not finite"):
        minimize(walled, Search.at(np.array([-1.0])), 50)


@pytest.mark.parametrize(("precise", "tolerance"), [(True, 1e-11), (False, 1e-4)])
@pytest.mark.parametrize("missing", ["none", "land", "gaps"])
def test_one_pass_gives_moments_and_projections(missing, precise, tolerance):
    rng = np.random.default_rng(0)
    values, matrix = (1e3 + rng.normal(size=(3000, 50))).astype(np.float32), rng.normal(size=(50, 4))
    values[:, :5] = values[:, :5] if missing == "none" else np.nan
    values[(missing == "gaps") & (rng.random(values.shape) < 0.1)] = np.nan
    moments, _, projected = measure(values, np.full(50, 0.02), lambda piece: piece @ matrix, precise)
    exact = values.astype(float)
    assert_allclose(moments.mean[5:], np.nanmean(exact[:, 5:], axis=0), rtol=0, atol=tolerance)
    assert_allclose(moments.squares[5:] / moments.count[5:], np.nanvar(exact[:, 5:], axis=0), rtol=tolerance)
    assert_allclose(projected, np.nan_to_num(exact) @ matrix, rtol=0, atol=10 * tolerance)
