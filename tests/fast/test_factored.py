import numpy as np
import pytest

from convexmtl import ConvergenceWarning, Effect, Problem, TooLargeError, datasets, fast, reference
from convexmtl.fast import method_choice
from convexmtl.fast.factored import operator_norm, rank_growth


def small(kind, loss):
    rng = np.random.default_rng(0)
    weights = 8 * datasets.make_tensor((12, 9, 4), (2, 2, 2))
    if kind == "regression":
        sample = datasets.draw_rows(weights, rng.integers((9, 4), size=(300, 2)), noise=0.3)
        x, y, tasks, shape, effects = sample.x, sample.y, sample.tasks, (9, 4), [Effect((2,), 0.1, [0, 1])]
    else:
        tasks = rng.integers((12, 9, 4), size=(250, 3))
        x, y, shape, effects = (
            None,
            weights[*tasks.T] + 0.3 * rng.standard_normal(250),
            (12, 9, 4),
            [Effect((0,), 0.1)],
        )
    return Problem(
        x, np.sign(y) if loss == "logistic" else y, tasks, shape, loss=loss, intercept=True, effects=effects
    )


@pytest.mark.parametrize("constrained", [False, True])
@pytest.mark.parametrize("norm", ["latent", "scaled_latent", "mode:1"])
@pytest.mark.parametrize("loss", ["squared", "huber", "logistic"])
@pytest.mark.parametrize("kind", ["regression", "completion"])
def test_factors_agree_with_admm_and_pass_the_independent_certificate(kind, loss, norm, constrained):
    problem = small(kind, loss)
    level = {"radius": 3.0} if constrained else {"alpha": 0.2 * fast.alpha_max(problem, norm)}
    factored, admm = (fast.solve(problem, norm, method=method, **level) for method in ("factored", "admm"))
    assert factored.method == "factored"
    assert factored.objective == pytest.approx(admm.objective, rel=1e-6)
    assert reference.certify(problem, factored).gap <= 1.001e-6


def scattered(problem, stretch):
    """The same rows on a far larger grid, most of whose levels have no data."""
    shape = [stretch * size for size in problem.task_shape]
    return Problem(problem.x, problem.y, stretch * problem.tasks, shape, intercept=True)


@pytest.mark.parametrize("kind", ["regression", "completion"])
def test_empty_levels_change_nothing_and_cost_nothing(kind):
    compact, huge = (scattered(small(kind, "squared"), stretch) for stretch in (1, 20_000))
    top = fast.alpha_max(huge, "latent")
    assert top == pytest.approx(fast.alpha_max(compact, "latent"), rel=1e-10)
    held, factored = (
        fast.path(problem, "latent", alphas=[top, top / 3, top / 6], tol=1e-8) for problem in (compact, huge)
    )
    assert factored[0].ranks == (0, 0, 0)
    assert factored[-1].ranks == held[-1].ranks
    assert factored[-1].predict(huge.x, huge.tasks) == pytest.approx(
        held[-1].predict(compact.x, compact.tasks), abs=1e-3
    )
    assert reference.certify(huge, factored[-1]).gap <= 1.001e-8
    with pytest.raises(TooLargeError, match="predict, entries or parts"):
        _ = factored[-1].weights


@pytest.mark.parametrize("norm", ["overlapped", "scaled_latent"])
def test_every_trace_norm_of_a_huge_matrix_is_solved(norm):
    problem = Problem.from_entries([[0, 0], [5, 7]], [3.0, -1.0], (10**6, 4 * 10**6))
    weight = 2 if norm == "overlapped" else 1 / 2000
    solution = fast.solve(problem, norm, alpha=1 / weight, tol=1e-12)
    assert solution.entries([[0, 0], [5, 7], [0, 7]]) == pytest.approx([1, 0, 0], abs=1e-5)
    assert reference.certify(problem, solution).gap < 1e-9


@pytest.mark.parametrize(
    ("norm", "loss"), [("overlapped", "squared"), ("ridge", "squared"), ("latent", "absolute")]
)
def test_what_needs_the_whole_tensor_is_refused_with_its_size(norm, loss):
    problem = Problem.from_entries([[0, 0, 0]], [1.0], (5000, 2000, 20), loss=loss)
    with pytest.raises(TooLargeError, match=r"5,000 × 2,000 × 20.*scaled_latent"):
        fast.solve(problem, norm, alpha=0.1)


def test_a_random_start_bound_is_declared_and_holds(monkeypatch):
    monkeypatch.setattr(operator_norm, "_ALWAYS_GRAM", 0)
    monkeypatch.setattr(operator_norm, "_LARGEST_GRAM", 0)
    problem = small("completion", "squared")
    solution = fast.solve(problem, "mode:0", alpha=0.01, tol=1e-3, method="factored")
    assert solution.failure_probability == 1e-9
    assert solution.lower_bound <= fast.solve(problem, "mode:0", alpha=0.01, tol=1e-10).objective


def test_a_rank_past_the_limit_stops_the_solve_early_with_the_reason_and_a_proof(monkeypatch):
    monkeypatch.setattr(rank_growth, "MAX_FACTOR_ENTRIES", 20 * 140)
    problem = Problem.from_tensor(np.random.default_rng(0).standard_normal((60, 80)))
    top = fast.alpha_max(problem, "mode:0")
    with pytest.warns(ConvergenceWarning, match="not of low rank.*larger alpha"):
        low, high = fast.path(problem, "mode:0", alphas=[0.7 * top, 0.1 * top], method="factored")
    assert low.converged
    assert (high.converged, high.ranks[0]) == (False, 20)
    assert high.n_iter < 50
    assert reference.certify(problem, high).gap <= high.gap


def test_admm_takes_over_from_a_slow_factored_solve(monkeypatch):
    for name, value in (("_SPARSE_FROM", 0), ("_SPARSE_ENTRIES", 1), ("_PATIENCE", 10)):
        monkeypatch.setattr(method_choice, name, value)
    problem, seen = small("completion", "squared"), []
    solution = fast.solve(problem, alpha=0.005, callback=lambda each: seen.append(each.method))
    assert (seen[0], solution.method) == ("factored", "admm")
    assert reference.certify(problem, solution).gap <= 1.001e-6


@pytest.mark.parametrize("method", ["admm", "factored"])
@pytest.mark.parametrize("tol", [1e-3, 1e-7])
@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e30, 1.0), (1.0, 1e30), (1e-30, 1e30), (1e-30, 1e-30)])
def test_units_do_not_matter(x_unit, y_unit, tol, method):
    sample = datasets.make_regression((4, 3, 3), (2, 2, 2))

    def objective(x, y):
        effects = [Effect((1,), 0.1 * x**2, [0, 1])]
        problem = Problem(x * sample.x, y * sample.y, sample.tasks, (3, 3), intercept=True, effects=effects)
        return fast.solve(problem, alpha=0.02 * x * y, tol=tol, method=method, max_iter=300).objective / y**2

    assert objective(x_unit, y_unit) == pytest.approx(objective(1.0, 1.0), rel=tol)


@pytest.mark.parametrize(("x_unit", "y_unit", "name"), [(1e-200, 1, "x"), (1e100, 1, "x"), (1, 1e-200, "y")])
def test_units_that_would_underflow_or_overflow_are_refused(x_unit, y_unit, name):
    sample = datasets.make_regression((4, 3, 3), (2, 2, 2))
    with pytest.raises(ValueError, match=f"largest entry of {name} has size"):
        fast.solve(Problem(x_unit * sample.x, y_unit * sample.y, sample.tasks, (3, 3)), alpha=0.1)


def test_a_huge_ridge_does_not_overflow_single_precision():
    sample = datasets.make_regression((4, 3, 3), (2, 2, 2))
    plain, held = (sample.problem(effects=effects) for effects in ([], [Effect((1,), 1e60)]))
    found = fast.solve(held, alpha=0.02, tol=1e-3, method="factored")
    assert found.objective == pytest.approx(fast.solve(plain, alpha=0.02).objective, rel=1e-3)


def test_regression_on_a_mostly_empty_grid_is_solved_in_factors():
    rng = np.random.default_rng(0)
    weights = 100 * datasets.make_tensor((5, 200, 100), (2, 2, 2))
    problem = datasets.draw_rows(weights, rng.integers((200, 100), size=(3000, 2))).problem()
    solution = fast.solve(problem, alpha=0.7 * fast.alpha_max(problem), tol=1e-4)
    assert solution.method == "factored"
    assert reference.certify(problem, solution).gap <= 1.001e-4
