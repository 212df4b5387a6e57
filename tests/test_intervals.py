import numpy as np
import pytest
from scipy import stats

from convexmtl.intervals import Calibration


@pytest.mark.parametrize("level", [0.5, 0.9, 0.99, 1 - 1e-9])
def test_without_residuals_it_is_the_normal_distribution(level):
    for calibration in (Calibration(), Calibration.of([]), Calibration.of([5.0], [0.0])):
        assert calibration.scale == 1
        assert calibration.quantiles(level) == pytest.approx(stats.norm.interval(level))


@pytest.mark.parametrize("n", [10, 30, 1_000])
@pytest.mark.parametrize(
    "noise", [stats.norm(0, 1.5), stats.expon(-1), stats.t(3, 0, 0.4)], ids=["wide", "skew", "heavy"]
)
def test_intervals_cover_new_residuals(noise, n):
    samples = noise.rvs((200, n), random_state=0)
    low, high = np.transpose([Calibration.of(z).quantiles(0.9) for z in samples])
    assert np.mean(noise.cdf(high) - noise.cdf(low)) == pytest.approx(0.9, abs=0.01 if n > 100 else 0.045)


def test_many_residuals_give_their_own_scale_and_skew():
    calibration = Calibration.of(0.1 * stats.expon(-1).rvs(50_000, random_state=0))
    assert calibration.scale == pytest.approx(0.1, rel=0.02)
    assert calibration.quantiles(0.9) == pytest.approx(stats.expon(-0.1, 0.1).interval(0.9), rel=0.02)


def test_a_residual_of_no_weight_is_left_out():
    z = np.random.default_rng(0).normal(size=50)
    found = Calibration.of([*z, 1e3], [*np.full(50, 7.0), 1e-12])
    assert found.quantiles(0.8) == pytest.approx(Calibration.of(z).quantiles(0.8), rel=1e-6)


@pytest.mark.parametrize("level", [0, 1, 90])
def test_a_level_outside_0_to_1_is_refused(level):
    with pytest.raises(ValueError, match="level must be"):
        Calibration().quantiles(level)
