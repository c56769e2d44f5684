import numpy as np

from dfda.numerics import exponential


def test_the_table_is_right_to_rounding(monkeypatch):
    monkeypatch.setattr(exponential, "SCALAR_IN_NUMPY", True)
    values = -(10.0 ** np.random.default_rng(0).uniform(-12, 2, (700, 301)))
    values[0, :8] = [0, 1e-11, -36.99999, -37, -1e9, -1e15, -1e100, np.nan]
    expected = np.exp(values)
    assert exponential.exponential()(values) is values
    np.testing.assert_allclose(values, expected, rtol=1.2e-15, atol=1e-16)
    assert values[0, 0] == 1
