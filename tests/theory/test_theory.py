import itertools
from math import log, sqrt

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from convexmtl import Problem, TooLargeError, fast, reference, theory
from convexmtl.datasets import make_tensor

SHAPE, RANKS = (16, 4, 25), (4, 4, 9)  # N = 1600, D = (116, 404, 89), ‖r‖_½ = 49 / 9


def values(by_norm):
    return [by_norm[norm] for norm in ("overlapped", "latent", "scaled_latent")]


def test_the_formulas_worked_out_on_paper():
    assert values(theory.denoising_rate(SHAPE, RANKS)) == pytest.approx([49 / 9 * (0.95 / 3) ** 2, 1, 0.25])
    assert values(theory.radius(SHAPE, RANKS, bound=2)) == pytest.approx([560, 160, 40])
    assert values(theory.dual_norm_rate(SHAPE, 100, kappa=4)) == pytest.approx(
        [sqrt(89 * log(89)) / 200, sqrt(404 * log(404)) / 200, sqrt(log(404)) / 5]
    )
    assert values(theory.sample_complexity(SHAPE, RANKS, error=0.5, kappa=2)) == pytest.approx(
        [8 * 49 / 9 * 89 * log(89), 8 * 4 * 404 * log(404), 8 * 400 * log(404)]
    )


def test_the_excess_risk_is_the_radius_times_the_dual_norm():
    product = np.multiply(
        values(theory.radius(SHAPE, RANKS, bound=3)), values(theory.dual_norm_rate(SHAPE, 50))
    )
    assert values(theory.excess_risk(SHAPE, RANKS, 50, bound=3)) == pytest.approx(product / [3, 1, 1])


@given(st.lists(st.tuples(st.integers(1, 3), st.integers(0, 2)), min_size=2, max_size=3), st.integers(0, 99))
def test_the_radius_contains_every_tensor_of_those_ranks(modes, seed):
    shape, ranks = [rank + extra for rank, extra in modes], [rank for rank, _ in modes]
    tensor = make_tensor(shape, ranks, seed=seed)
    for norm, radius in theory.radius(shape, ranks, bound=np.sqrt(np.mean(tensor**2))).items():
        assert fast.norm_value(tensor, norm) <= radius * (1 + 1e-5)


def test_monte_carlo_matches_the_mean_over_all_signs():
    x, tasks = np.random.default_rng(0).standard_normal((5, 3)), [[0, 0], [0, 0], [1, 0], [1, 1], [1, 1]]
    exact = []
    for a, b, c, d, e in itertools.product([-1, 1], repeat=5):
        tensor = np.zeros((3, 2, 2))
        tensor[:, 0, 0], tensor[:, 1, 0] = (a * x[0] + b * x[1]) / 2, c * x[2]
        tensor[:, 1, 1] = (d * x[3] + e * x[4]) / 2
        exact.append(reference.dual_norm(tensor, "scaled_latent") / 3)
    estimate = theory.expected_dual_norm(Problem(x, np.ones(5), tasks, (2, 2), weighting="tasks"), draws=400)
    assert estimate.mean == pytest.approx(np.mean(exact), abs=3 * estimate.standard_error)
    assert estimate.standard_error == pytest.approx(np.std(exact) / 20, rel=0.2)


def test_a_diagonal_design_has_a_known_dual_norm():
    problem = Problem.from_entries([[0, 0], [1, 1], [2, 2], [3, 3]], np.ones(4), (4, 9))
    assert theory.expected_dual_norm(problem, "scaled_latent").mean == pytest.approx(3 / 4)


def test_the_scaled_latent_norm_is_favoured_when_one_long_mode_has_low_rank():
    shape, ranks = (30, 3, 30), (1, 3, 3)
    assert theory.favoured_norm(shape, ranks).norm == "scaled_latent"
    advice = theory.favoured_norm(Problem.from_tensor(np.ones(shape)), ranks)
    assert advice.norm == "scaled_latent"
    assert "unknown constants" in str(advice)


def test_bad_input_is_named():
    for ranks in [(4, 4), (4, 5, 9)]:
        with pytest.raises(ValueError, match="one rank for each mode"):
            theory.radius(SHAPE, ranks)
    with pytest.raises(ValueError, match="n_samples"):
        theory.excess_risk(SHAPE, RANKS, 0)
    with pytest.raises(TooLargeError, match="limit"):
        theory.expected_dual_norm(Problem.from_entries([[0, 0]], [1], (10**6, 10**6)))
