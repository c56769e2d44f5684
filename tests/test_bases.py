import numpy as np
import pytest
from numpy.testing import assert_allclose

from dfda.bases import BSpline, Fourier, Network

BASES = [BSpline(9), BSpline(3), BSpline(8, degree=5), BSpline(7, periodic=True), Fourier(7), Fourier(4)]
FINE = (np.arange(20_000) + 0.5) / 20_000


@pytest.mark.parametrize("basis", BASES, ids=repr)
def test_derivatives_match_differences(basis):
    at, step = np.linspace(0.013, 0.98, 17), 1e-6
    for order in (1, 2):
        difference = (basis.design(at + step, order - 1) - basis.design(at - step, order - 1)) / (2 * step)
        assert_allclose(basis.design(at, order), difference, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("order", [0, 1, 2])
@pytest.mark.parametrize("basis", BASES, ids=repr)
def test_penalty_is_the_integral(basis, order):
    values = basis.design(FINE, order)
    expected = values.T @ values / len(FINE)
    assert_allclose(basis.penalty(order), expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("basis", [BSpline(1), BSpline(9), BSpline(6, periodic=True)], ids=repr)
def test_splines_sum_to_one(basis):
    assert_allclose(basis.design(np.linspace(0, 1, 30)).sum(axis=1), 1)


@pytest.mark.parametrize("basis", [BSpline(7, periodic=True), Fourier(5)], ids=repr)
def test_a_period_is_one_step_longer_than_the_extent(basis):
    assert basis.span(np.arange(24.0)) == (0, 24)
    assert_allclose(basis.design(np.array([0.0]), 1), basis.design(np.array([1 - 1e-12]), 1), atol=1e-6)


@pytest.mark.parametrize("make", [lambda: BSpline(0), lambda: Fourier(2.5), lambda: Network(()), lambda: Network(-1)])
def test_bad_sizes_are_refused(make):
    with pytest.raises(ValueError, match="whole number"):
        make()
