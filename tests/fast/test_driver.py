import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from convexmtl import ConvergenceWarning, Effect, Problem, datasets, fast, reference
from convexmtl.fast import losses
from convexmtl.fast.admm import data_prox, dual_correction
from convexmtl.fast.effects.problem_effects import ProblemEffects

SAMPLE = datasets.make_regression((6, 5, 4), (2, 2, 2), rows_per_task=5, missing_tasks=0.2)


@pytest.mark.parametrize("method", ["admm", "factored"])
@pytest.mark.parametrize("limit", [{"max_iter": 3}, {"max_seconds": 0}])
def test_a_limit_warns_with_the_gap_and_still_proves_it(limit, method):
    problem = SAMPLE.problem()
    with pytest.warns(ConvergenceWarning, match=next(iter(limit))) as caught:
        solution = fast.solve(problem, alpha=0.005, method=method, **limit)
    assert not solution.converged
    assert f"{solution.gap:.2e}" in str(caught[0].message)
    assert reference.certify(problem, solution).gap == pytest.approx(solution.gap, rel=1e-6)


def test_the_callback_sees_the_gap_close():
    seen = []
    solution = fast.solve(SAMPLE.problem(loss="absolute"), alpha=0.02, callback=seen.append)
    gaps = [each.gap for each in seen]
    assert len(gaps) > 1
    assert gaps == sorted(gaps, reverse=True)
    assert gaps[-1] == solution.gap


@pytest.mark.parametrize(
    ("norm", "method"),
    [("overlapped", "admm"), ("latent", "admm"), ("ridge", "admm"), ("latent", "factored")],
)
def test_a_warm_start_saves_iterations_and_any_start_gives_the_same_answer(norm, method):
    problem = SAMPLE.problem(intercept=True, effects=[Effect((1,), 0.1)])
    cold = fast.solve(problem, norm, alpha=0.01, tol=1e-9, method=method)
    assert fast.solve(problem, norm, alpha=0.01, start=cold, method=method).n_iter <= 3
    for other in ("overlapped", "mode:2", "ridge"):
        start = fast.solve(SAMPLE.problem(loss="huber"), other, radius=1.0)
        solution = fast.solve(problem, norm, alpha=0.01, start=start, method=method)
        assert solution.objective == pytest.approx(cold.objective, rel=1e-6)


@pytest.mark.parametrize("norm", ["overlapped", "scaled_latent"])
def test_the_default_path_falls_from_alpha_max(norm):
    problem = SAMPLE.problem()
    path = fast.path(problem, norm)
    assert [each.alpha for each in path] == pytest.approx(
        fast.alpha_max(problem, norm) * np.geomspace(1, 1e-3, 20)
    )
    assert not path[0].weights.any()
    assert path[1].weights.any()
    assert all(reference.certify(problem, each).gap <= 1.001e-6 for each in path)


@pytest.mark.parametrize("loss", ["squared", "huber"])
def test_a_path_shares_factorisations_and_changes_no_answer_by_it(loss, monkeypatch):
    problem = SAMPLE.problem(loss=loss, intercept=True, effects=[Effect((2,), 0.1, range(6))])
    alphas, built = fast.alpha_max(problem) * 0.8 ** np.arange(1, 13), []
    regression = ProblemEffects.regression
    monkeypatch.setattr(ProblemEffects, "regression", lambda *given: built.append(1) or regression(*given))
    path = fast.path(problem, alphas=alphas)
    assert 0 < len(built) <= len(alphas) * 2 / 3
    for before, after in pairwise(path):
        assert (fast.solve(problem, alpha=after.alpha, start=before).weights == after.weights).all()


def test_the_null_model_of_many_rows_ends_at_rounding(monkeypatch):
    rng, steps, step = np.random.default_rng(0), [], data_prox.QuadraticProx.step
    monkeypatch.setattr(data_prox.QuadraticProx, "step", lambda *given: steps.append(1) or step(*given))
    indices, effects = rng.integers(900, size=(60_000, 2)), [Effect((0,), 5e-5), Effect((1,), 3e-5)]
    ratings = rng.integers(1, 6, 60_000)
    fast.alpha_max(Problem.from_entries(indices, ratings, (900, 900), intercept=True, effects=effects))
    assert 0 < len(steps) < 10


@pytest.mark.parametrize("loss", ["absolute", "huber"])
def test_far_outliers_do_not_slow_a_robust_loss(loss):
    sample = datasets.make_regression((6, 5, 4), (2, 2, 2), rows_per_task=30)

    def iterations(size):
        y = sample.y + size * (np.arange(600) % 20 == 0)
        problem = Problem(sample.x, y, sample.tasks, (5, 4), loss=loss)
        return fast.solve(problem, alpha=0.05, tol=1e-3 / size).n_iter

    assert iterations(1e7) <= 3 * iterations(1e2)


def test_threads_that_share_a_problem_agree():
    problem = SAMPLE.problem(intercept=True, effects=[Effect((2,), 0.1, range(6))])
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(lambda _: fast.solve(problem, alpha=0.01).weights, range(8))
    assert all((each == first).all() for each in others)


@pytest.mark.parametrize("radius", [2.5e-3, 1e-5, 1e-8])
def test_a_small_radius_under_the_overlapped_norm(radius):
    problem = Problem.from_entries([[0, 0, 0], [0, 0, 0], [3, 0, 4]], [1, 1, 1], (5, 1, 5))
    solution = fast.solve(problem, "overlapped", radius=radius, tol=radius / 100, max_iter=2_000)
    # W = a e₀₀₀ has the norm 3a, and lowers the loss by 2a / 3 at first order.
    assert 0.5 - solution.objective == pytest.approx(2 * radius / 9, rel=0.03)


@pytest.mark.parametrize("norm", ["overlapped", "scaled_latent", "mode:1", "ridge"])
@pytest.mark.parametrize("effects", [[], [Effect((2,), 0.01, [0, 3])]], ids=["plain", "effects"])
def test_single_precision_gives_way_before_it_limits_the_proof(norm, effects):
    sample = datasets.make_regression((12, 48, 12), (2, 3, 2), rows_per_task=6)
    problem = sample.problem(effects=effects)
    alpha = 0.2 * fast.alpha_max(problem, "latent")
    for tol in (1e-3, 1e-10):
        solution = fast.solve(problem, norm, alpha=alpha, tol=tol, max_iter=2_000)
        checked = reference.certify(problem, solution)
        assert checked.objective == pytest.approx(solution.objective, rel=1e-11)
        assert checked.gap <= 1.01 * tol


@pytest.mark.parametrize("form", [{"alpha": 0.01}, {"radius": 1.0}])
def test_correcting_the_dual_point_saves_iterations(form, monkeypatch):
    problem = datasets.make_regression().problem(intercept=True)
    corrected = fast.solve(problem, **form, tol=1e-8)
    monkeypatch.setattr(dual_correction, "_WORTHWHILE", 0)
    plain = fast.solve(problem, **form, tol=1e-8)
    assert corrected.objective == pytest.approx(plain.objective, rel=1e-8)
    assert corrected.n_iter < 0.8 * plain.n_iter


def test_the_solvers_load_no_heavy_library():
    code = "import sys; from convexmtl import Problem, fast; print(*sys.modules)"
    run = subprocess.run(
        [sys.executable, "-c", code], cwd=Path(__file__).parents[2], capture_output=True, text=True
    )
    assert "convexmtl.fast" in run.stdout.split()
    assert not {"cvxpy", "sklearn", "matplotlib", "pandas"} & set(run.stdout.split())


@pytest.mark.parametrize("loss", ["squared", "absolute"])
@pytest.mark.parametrize("x", [None, np.arange(8.0).reshape(4, 2)], ids=["repeated entries", "one task"])
def test_a_path_where_every_task_has_several_rows(x, loss):
    problem = Problem(x, [1, 2, 4, 3], [[0, 0]] * 4, (1, 1), loss=loss)
    assert all(reference.certify(problem, each).gap <= 1.001e-6 for each in fast.path(problem, n_alphas=3))


@pytest.mark.parametrize("seed", range(4))
def test_a_kinked_loss_with_effects_that_fit_almost_exactly(seed):
    rng = np.random.default_rng(seed)
    x, tasks = rng.standard_normal((40, 2)), rng.integers(3, size=(40, 2))
    y = x.sum(axis=1) + tasks @ [1, -2] + 1e-3 * rng.standard_normal(40)
    effects = [Effect((), 1e-6, [0, 1]), Effect((1,), 3e-7), Effect((2,), 3e-7), Effect((2,), 5.0, [0, 1])]
    problem = Problem(x, y, tasks, (3, 3), loss="absolute", intercept=True, effects=effects)
    solution = fast.solve(problem, radius=0, max_iter=5_000)
    assert solution.objective == pytest.approx(reference.solve(problem, radius=0).objective, rel=1e-6)


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e6])
def test_rounding_in_an_exact_fit_of_counts_is_no_contradiction(unit):
    rng = np.random.default_rng(0)
    x, tasks, ridge = rng.standard_normal((48, 2)), rng.integers(6, size=48), 1e-12 * unit
    options = {"loss": "poisson", "intercept": True, "effects": [Effect((), ridge, [0, 1])]}
    problem = Problem(x, unit * np.exp(x[:, 0]), tasks, (6,), **options)
    solution = fast.solve(problem, "latent", alpha=1e-3 * unit)
    assert solution.objective == pytest.approx(ridge / 2, rel=1e-6, abs=0)  # the slopes are 1 and 0
    assert reference.certify(problem, solution).lower_bound == pytest.approx(ridge / 2, rel=1e-3, abs=0)


@pytest.mark.parametrize("method", ["admm", "factored"])
def test_a_wrong_conjugate_raises(method, monkeypatch):
    monkeypatch.setattr(losses.Squared, "dual", lambda self, theta: theta * (self.y - theta / 2.1))
    with pytest.raises(ArithmeticError, match="above the objective"):
        fast.solve(SAMPLE.problem(), alpha=0.02, method=method)


@pytest.mark.parametrize("method", ["admm", "factored"])
@pytest.mark.parametrize("shift", [-5.0, 5.0])
def test_a_constant_added_to_the_loss_moves_both_bounds_and_nothing_else(shift, method, monkeypatch):
    class Moved(losses.Huber):
        def value(self, z):
            return super().value(z) + shift

        def dual(self, theta):
            return super().dual(theta) + shift

    plain = fast.solve(SAMPLE.problem(loss="huber", intercept=True), alpha=0.02, method=method)
    monkeypatch.setitem(losses._BY_NAME, "huber", Moved)
    moved = fast.solve(SAMPLE.problem(loss="huber", intercept=True), alpha=0.02, method=method)
    assert moved.objective - shift == pytest.approx(plain.objective, rel=2e-6)
    assert moved.lower_bound - shift == pytest.approx(plain.lower_bound, rel=2e-6)


def test_rounding_in_targets_far_from_zero_is_no_contradiction():
    for seed in range(5):
        sample = datasets.make_regression((3, 2, 2), (1, 1, 1), seed=seed)
        problem = Problem(sample.x, sample.y + 1e11, sample.tasks, (2, 2), intercept=True)
        exact = fast.solve(sample.problem(intercept=True), alpha=0.02)
        assert fast.solve(problem, alpha=0.02, tol=1e-3).objective == pytest.approx(exact.objective, rel=2e-3)


@pytest.mark.parametrize("unit", [1e-39, 1.0, 1e39])
def test_operator_norms_at_the_ends_of_the_range(unit):
    sizes, levels = np.linspace(1, 3, 2000), np.arange(2000)
    x, tasks = np.full((2000, 1), unit), np.column_stack([levels, levels])
    problem = Problem(x, unit * sizes, tasks, (2000, 2000))
    top = fast.alpha_max(problem, "mode:1")
    assert top == pytest.approx(3 * unit**2 / 2000, rel=1e-8, abs=0)
    found = fast.solve(problem, "mode:1", alpha=0.99 * top, tol=1e-5)
    kept = np.minimum(sizes, 2.97)
    optimum = unit**2 * np.mean(kept * (sizes - kept / 2))
    assert found.lower_bound <= optimum <= found.objective * (1 + 1e-12)
