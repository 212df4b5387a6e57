"""Any number of modes, features, and noise per row."""

import tracemalloc
from functools import reduce

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from convexmtl import Diagonal, GPProblem, LowRank, fast, reference
from convexmtl.fast.gp import system


def random_kernel(size, rng):
    """A kernel, and the same as an array."""
    points, weights = rng.normal(size=(size, 2)), rng.random(2)
    values, dense = rng.random(size) * (rng.random(size) < 0.6), np.exp(-np.abs(points[:, :1] - points[:, 0]))
    return [
        (dense, dense),
        (LowRank(points, weights), points * weights @ points.T),
        (LowRank.constant(size, 0.7), np.full((size, size), 0.7)),
        (Diagonal.identity(size, 1.3), 1.3 * np.eye(size)),
        (Diagonal(values), np.diag(values)),
    ][rng.integers(5)]


class Case:
    """A seeded problem of one to five modes, and its answers from the explicit Kronecker products."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        n_modes, self.features = 1 + seed % 5, seed % 5 > 0 and seed % 2 == 1
        shape, n = rng.integers(2, [0, 30, 14, 8, 5, 4][n_modes] + 1, n_modes), rng.choice([6, 25, 70])
        made = [[random_kernel(size, rng) for size in shape] for _ in range(rng.integers(1, 5))]
        kernels = [tuple(kernel for kernel, _ in term) for term in made]
        y, noise = rng.normal(size=n), 0.3 * np.exp(rng.normal(size=n)) if seed % 3 else 0.3
        task_shape = shape[int(self.features) :]
        tasks = rng.integers(task_shape, size=(n + 30, len(task_shape)))
        x = rng.normal(size=(n + 30, shape[0])) if self.features else np.ones((n + 30, 1))
        self.problem = (
            GPProblem.from_rows(x[:n], y, tasks[:n], kernels, noise)
            if self.features
            else GPProblem.from_entries(tasks[:n], y, kernels, noise)
        )
        self.x, self.tasks = x[n:] if self.features else None, tasks[n:]

        cells = np.eye(task_shape.prod())[np.ravel_multi_index(tasks.T, task_shape)]
        design = (x[:, :, None] * cells[:, None]).reshape(len(x), -1)
        k = design @ sum(reduce(np.kron, [dense for _, dense in term]) for term in made) @ design.T
        self.matrix = k[:n, :n] + noise * np.eye(n)
        self.coef = np.linalg.solve(self.matrix, y)
        self.mean = k[n:, :n] @ self.coef
        self.covariance = k[n:, n:] - k[n:, :n] @ np.linalg.solve(self.matrix, k[:n, n:])


@pytest.mark.parametrize("seed", range(60))
def test_both_solvers_match_the_explicit_inverse(seed):
    case = Case(seed)
    for solve in (fast.solve_gp, reference.solve_gp):
        posterior = solve(case.problem, tol=1e-9)
        mean, variance = posterior.predict(case.x, case.tasks, return_variance=True)
        assert_allclose(posterior.coef, case.coef, atol=1e-6)
        assert_allclose(mean, case.mean, atol=1e-6)
        assert_allclose(variance, case.covariance.diagonal(), atol=1e-6)
        assert posterior.predict(None if case.x is None else case.x[:0], case.tasks[:0]).shape == (0,)


@pytest.mark.parametrize("seed", range(100, 120))
def test_the_residual_is_that_of_the_plain_equations(seed):
    case = Case(seed)
    posterior, y = fast.solve_gp(case.problem, tol=1e-2), case.problem.y
    residual = np.linalg.norm(case.matrix @ posterior.coef - y) / np.linalg.norm(y)
    assert residual <= 1e-2
    assert posterior.residual == pytest.approx(residual, abs=1e-12)


@pytest.mark.parametrize("seed", range(200, 210))
def test_sampled_variances_are_unbiased(seed):
    case = Case(seed)
    _, found = fast.solve_gp(case.problem, variance="sampled", samples=200).predict(case.x, case.tasks, True)
    assert_allclose(found, case.covariance.diagonal(), rtol=0.4, atol=1e-9)  # four standard errors


@pytest.mark.parametrize("solve", [fast.solve_gp, reference.solve_gp])
@pytest.mark.parametrize("seed", [302, 303])
def test_samples_have_the_posteriors_mean_and_covariance(solve, seed):
    case, count = Case(seed), 200
    errors = solve(case.problem).sample(case.tasks, count, rng=0, x=case.x) - case.mean
    deviations = np.sqrt(case.covariance.diagonal().clip(min=1e-10))
    assert np.abs(errors.mean(axis=0) / deviations).max() < 4 / np.sqrt(count)
    misses = (errors.T @ errors / count - case.covariance) / np.outer(deviations, deviations)
    assert np.abs(misses).max() < 4 * np.sqrt(2 / count)


@pytest.mark.parametrize("seed", [2, 4, 8, 14])
def test_entries_do_not_depend_on_the_batch(seed):
    case = Case(seed)
    posterior = fast.solve_gp(case.problem)
    assert_array_equal(posterior.entries(case.tasks[3:5]), posterior.entries(case.tasks)[3:5])


def test_a_start_within_tol_builds_no_preconditioner(monkeypatch):
    case = Case(13)
    monkeypatch.setattr(system, "Subspace", None)
    posterior = fast.solve_gp(case.problem, start=case.coef)
    assert (posterior.n_iter, posterior.converged) == (0, True)
    assert_allclose(posterior.predict(case.x, case.tasks), case.mean, atol=1e-10)


def test_a_grid_of_1e24_cells_costs_what_its_rows_do():
    rng, n, size = np.random.default_rng(0), 3_000, 10_000
    x, y, tasks = rng.normal(size=(n, 4)), rng.normal(size=n), rng.integers(size, size=(n, 6))
    own, same, low = Diagonal.identity(size), LowRank.constant(size), LowRank(rng.normal(size=(size, 2)))
    kernels = [(Diagonal.identity(4), *[own] * 6), (LowRank(np.ones((4, 1))), low, low, low, *[same] * 3)]
    tracemalloc.start()
    posterior = fast.solve_gp(GPProblem.from_rows(x, y, tasks, kernels, 1.0), tol=1e-9)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    z = np.einsum("i,ia,ib,ic->iabc", x.sum(axis=1), *low.factor[tasks.T[:3]]).reshape(n, 8)
    assert_allclose(z @ (z.T @ posterior.coef) + (1 + np.vecdot(x, x)) * posterior.coef, y, atol=1e-6)
    assert peak < 200e6


def test_the_preconditioner_is_exact_on_a_small_tucker_model():
    rng = np.random.default_rng(0)
    indices, factors = (
        rng.integers(20, size=(3_000, 3)),
        [LowRank(rng.normal(size=(20, 3))) for _ in range(3)],
    )
    problem = GPProblem.from_entries(indices, rng.normal(size=3_000), [factors], 0.5 + rng.random(3_000))
    assert fast.solve_gp(problem, tol=1e-3).n_iter <= 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"noise": [1.0, 0.0]}, r"noise\[1\] is 0"),
        ({"noise": [1.0]}, "1 variances, but y has 2"),
        ({"x": np.ones((2, 4))}, r"x must have shape \(2, 3\)"),
        ({"kernels": [(np.eye(3),)]}, "one for each task mode"),
        ({"tasks": [[0, 0], [1, 1]]}, "one column per mode"),
    ],
)
def test_bad_rows_are_named(change, message):
    good = {
        "x": np.ones((2, 3)),
        "y": [1, 2],
        "tasks": [0, 1],
        "kernels": [(np.eye(3), np.eye(2))],
        "noise": 1,
    }
    with pytest.raises(ValueError, match=message):
        GPProblem.from_rows(**good | change)
