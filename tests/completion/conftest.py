import numpy as np
import pytest


@pytest.fixture
def rms():
    return lambda errors: float(np.sqrt(np.mean(np.square(errors))))


@pytest.fixture
def sensors():
    """Expected counts at 12 places on 21 days and at 24 hours, and Poisson draws of them."""
    rng, hours = np.random.default_rng(0), np.arange(24)
    rushes = np.exp(-(((hours - np.array([[8], [17], [13]])) / [[1.5], [2], [5]]) ** 2))
    weekend = np.arange(21) % 7 > 4
    days = np.column_stack([~weekend, ~weekend, 1 + weekend]) * rng.lognormal(0, 0.15, (21, 3))
    expected = 0.2 + np.einsum("pk,dk,kh->pdh", rng.lognormal(3.5, 0.7, (12, 3)), days, rushes)
    return expected, rng.poisson(expected).astype(float)


@pytest.fixture
def curved():
    """Five columns that are bent functions of two hidden ones, in unlike units."""
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 300))
    signal = np.column_stack([a, b, np.sin(2 * a), np.abs(b) + a / 2, a - b])
    return (signal + 0.1 * rng.normal(size=signal.shape)) * [1, 1e-3, 10, 1e4, 1]
