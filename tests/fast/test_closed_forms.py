import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from convexmtl import Effect, Problem, datasets, fast
from convexmtl.core.arrays import fold, unfold

shapes = st.lists(st.integers(1, 6), min_size=2, max_size=4)
seeds = st.integers(0, 999)


@pytest.mark.parametrize("method", ["admm", "factored"])
@pytest.mark.parametrize(("shape", "mode"), [((5, 4, 3), 1), ((50, 8, 9), 0), ((3, 20_000), 1)])
def test_one_mode_denoising_is_singular_value_thresholding(shape, mode, method):
    tensor = np.random.default_rng(0).standard_normal(shape)
    u, s, vt = np.linalg.svd(unfold(tensor, mode), full_matrices=False)
    level = s[:3].mean()
    solution = fast.solve(
        Problem.from_tensor(tensor), f"mode:{mode}", alpha=level / tensor.size, tol=1e-12, method=method
    )
    assert np.abs(solution.weights - fold(u * (s - level).clip(0) @ vt, mode, shape)).max() < 1e-5


def test_ridge_with_effects_solves_the_normal_equations():
    sample = datasets.make_regression((3, 4, 2), (2, 2, 2), rows_per_task=4)
    effects = [Effect((1,), 0.3), Effect((2,), 0.05, [0, 2])]
    first, second = np.eye(4)[sample.tasks[:, 0]], np.eye(2)[sample.tasks[:, 1]]
    blocks = [
        np.einsum("nd,np,nq->ndpq", sample.x, first, second).reshape(32, -1),
        first,
        np.einsum("nd,nq->ndq", sample.x[:, [0, 2]], second).reshape(32, -1),
        np.ones((32, 1)),
    ]
    design, ridges = np.hstack(blocks), np.repeat([0.1, 0.3, 0.05, 0], [24, 4, 4, 1])
    expected = np.linalg.solve(design.T @ design / 32 + np.diag(ridges), design.T @ sample.y / 32)
    solution = fast.solve(sample.problem(intercept=True, effects=effects), "ridge", alpha=0.1, tol=1e-13)
    found = [solution.weights, *solution.effects, solution.intercept]
    assert np.concatenate([np.ravel(each) for each in found]) == pytest.approx(expected, abs=1e-6)


@given(shapes, seeds)
def test_the_scaled_latent_norm_obeys_equation_5(shape, seed):
    tensor = datasets.make_tensor(shape, [1 + size // 3 for size in shape], seed=seed)
    shares = [np.linalg.matrix_rank(unfold(tensor, k)) / size for k, size in enumerate(shape)]
    assert fast.norm_value(tensor, "scaled_latent") <= np.sqrt(min(shares)) * np.linalg.norm(tensor) * (
        1 + 1e-6
    )


@given(shapes, seeds)
def test_norms_of_a_rank_one_tensor(shape, seed):
    tensor = datasets.make_tensor(shape, [1] * len(shape), seed=seed)
    size = np.linalg.norm(tensor)
    for norm, factor in (("overlapped", len(shape)), ("latent", 1), ("scaled_latent", max(shape) ** -0.5)):
        assert fast.norm_value(tensor, norm) == pytest.approx(size * factor, rel=1e-6)
        assert fast.dual_norm(tensor, norm) == pytest.approx(size / factor, rel=1e-6)


@pytest.mark.parametrize("norm", ["overlapped", "scaled_latent", "mode:1"])
@pytest.mark.parametrize("loss", ["squared", "absolute", "huber", "logistic", "hinge"])
def test_alpha_max_is_where_the_weights_vanish(loss, norm):
    sample = datasets.make_regression((4, 3, 3), (2, 2, 2), rows_per_task=7)
    y = np.where(sample.y > 0.2, 1, -1) if loss in ("logistic", "hinge") else np.round(2 * sample.y)
    problem = Problem(sample.x, y, sample.tasks, (3, 3), loss=loss, intercept=True)
    top = fast.alpha_max(problem, norm)
    above, below = (fast.solve(problem, norm, alpha=share * top, tol=1e-9) for share in (1.001, 0.99))
    assert np.abs(above.weights).max() < 1e-7
    assert below.objective < above.lower_bound


def test_alpha_max_is_zero_when_the_intercept_leaves_nothing_to_fit():
    problem = Problem.from_entries([[0, 0]] * 3, [0.1, 0.7, 0.3], (1, 1), intercept=True)
    assert fast.alpha_max(problem, "latent") == 0
    assert all(each.converged and not each.weights.any() for each in fast.path(problem, n_alphas=3))


@given(seeds, st.sampled_from(["overlapped", "scaled_latent"]), st.floats(-8, 8))
def test_the_answer_scales_with_the_targets_and_ignores_the_order_of_rows(seed, norm, power):
    sample, scale = datasets.make_regression((3, 3, 2), (2, 2, 1), rows_per_task=5, seed=seed), 10**power
    order = np.random.default_rng(seed).permutation(30)
    other = Problem(sample.x[order], scale * sample.y[order], sample.tasks[order], (3, 2))
    plain, scaled = (
        fast.solve(sample.problem(), norm, alpha=0.02),
        fast.solve(other, norm, alpha=0.02 * scale),
    )
    assert scaled.objective / scale**2 == pytest.approx(plain.objective, rel=2e-6)
