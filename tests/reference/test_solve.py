import math
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
import scs
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

from convexmtl import ConvergenceWarning, Effect, Huber, Latent, Overlapped, Problem, TooLargeError, reference
from convexmtl.core.arrays import fold, unfold
from convexmtl.datasets import make_regression, make_tensor

DATA = make_regression((3, 2, 2), (2, 2, 2), rows_per_task=8, noise=0.5)
ONE_TASK = np.zeros(32, int), (1,)


@pytest.mark.parametrize("mode", range(3))
def test_denoising_with_one_mode_is_singular_value_thresholding(mode):
    tensor = np.random.default_rng(0).standard_normal((3, 4, 2))
    left, values, right = np.linalg.svd(unfold(tensor, mode), full_matrices=False)
    expected = fold(left * np.maximum(values - 2, 0) @ right, mode, tensor.shape)
    solution = reference.solve(Problem.from_tensor(tensor), f"mode:{mode}", alpha=2 / tensor.size)
    np.testing.assert_allclose(solution.weights, expected, atol=1e-6)


def test_ridge_with_an_intercept_and_effects_solves_the_normal_equations():
    effects = [Effect((2,), 0.3), Effect((1,), 0.2, [2, 0])]
    solution = reference.solve(DATA.problem(intercept=True, effects=effects), "ridge", alpha=0.1)
    first, second = (np.eye(2)[levels] for levels in DATA.tasks.T)
    design = np.column_stack(
        [
            np.einsum("nd,np,nq->ndpq", DATA.x, first, second).reshape(32, -1),
            np.ones(32),
            second,
            np.einsum("nd,np->ndp", DATA.x[:, [2, 0]], first).reshape(32, -1),
        ]
    )
    ridges = np.repeat([0.1, 0, 0.3, 0.2], [12, 1, 2, 4])
    expected = np.linalg.solve(design.T @ design / 32 + np.diag(ridges), design.T @ DATA.y / 32)
    found = np.concatenate([solution.weights, solution.intercept, *solution.effects], axis=None)
    np.testing.assert_allclose(found, expected, atol=1e-7)


@pytest.mark.parametrize(
    ("loss", "peer"),
    [("logistic", LogisticRegression(alpha=1, tol=1e-10)), ("hinge", SVC(C=1, kernel="linear", tol=1e-8))],
)
def test_one_task_under_ridge_is_a_textbook_classifier(loss, peer):
    labels = np.sign(DATA.y + DATA.x[:, 0])
    problem = Problem(DATA.x, labels, *ONE_TASK, loss=loss, intercept=True)
    solution = reference.solve(problem, "ridge", alpha=1 / 32)
    np.testing.assert_allclose(solution.weights.T, peer.fit(DATA.x, labels).coef_, atol=1e-5)


def test_huber_with_a_loose_radius_is_robust_least_squares():
    found = optimize.least_squares(lambda w: DATA.x @ w - DATA.y, np.zeros(3), loss="huber", f_scale=0.3)
    solution = reference.solve(Problem(DATA.x, DATA.y, *ONE_TASK, loss=Huber(0.3)), "latent", radius=1e3)
    assert solution.objective == pytest.approx(found.cost / 32, rel=1e-6)


def test_the_absolute_loss_with_no_weights_finds_the_median():
    problem = Problem.from_tensor([[1.0, 9.0, 4.0, -2.0, 50.0]], loss="absolute", intercept=True)
    assert reference.solve(problem, "overlapped", radius=0).intercept == pytest.approx(4)


@pytest.mark.parametrize("solver", ["scs", "clarabel"])
@pytest.mark.parametrize("norm", ["overlapped", "scaled_latent"])
def test_the_radius_of_a_penalised_answer_gives_that_answer(norm, solver):
    penalised = reference.solve(DATA.problem(), norm, alpha=0.03, solver=solver)
    radius = reference.norm_value(penalised.weights, norm)
    constrained = reference.solve(DATA.problem(), norm, radius=radius, solver=solver)
    assert constrained.method == f"cvxpy/{solver}"
    assert constrained.objective + 0.03 * radius == pytest.approx(penalised.objective, rel=1e-6)


@given(st.integers(-8, 8), st.integers(-8, 8), st.sampled_from(["squared", "absolute"]))
def test_units_do_not_matter(x_power, y_power, loss):
    a, s, degree = 10.0**x_power, 10.0**y_power, 2 if loss == "squared" else 1
    plain = reference.solve(DATA.problem(loss=loss, intercept=True), "mode:0", alpha=0.05)
    problem = replace(DATA, x=a * DATA.x, y=s * DATA.y).problem(loss=loss, intercept=True)
    scaled = reference.solve(problem, "mode:0", alpha=0.05 * a * s ** (degree - 1))
    assert scaled.objective / s**degree == pytest.approx(plain.objective, rel=1e-6)


@pytest.mark.parametrize("intercept", [False, True])
def test_separable_classes_within_a_huge_radius_cost_nothing(intercept):
    problem = replace(DATA, y=np.sign(DATA.x[:, 0] + intercept / 2)).problem(
        loss="logistic", intercept=intercept
    )
    assert reference.solve(problem, "latent", radius=1e4).objective < 1e-12


@pytest.mark.parametrize("norm", ["overlapped", "scaled_latent", "mode:1"])
@pytest.mark.parametrize("loss", ["squared", "absolute", "huber", "logistic", "hinge"])
def test_alpha_max_is_where_the_weights_vanish(loss, norm):
    # Rounding puts many rows on the corner of the loss, where θ is not unique.
    y = np.sign(DATA.y) if loss in ("logistic", "hinge") else DATA.y.round()
    problem = replace(DATA, y=y).problem(loss=loss, intercept=True)
    top = reference.alpha_max(problem, norm)
    above, below = reference.path(problem, norm, alphas=[1.01 * top, 0.97 * top])
    assert np.abs(above.weights).max() < 1e-6
    assert below.objective < above.lower_bound


def test_a_path_matches_single_solves_and_compiles_once(monkeypatch):
    chain, compilations = cp.reductions.solvers.solving_chain.SolvingChain, []
    apply = chain.apply
    monkeypatch.setattr(chain, "apply", lambda *args, **kw: compilations.append(1) or apply(*args, **kw))
    path = reference.path(DATA.problem(), "latent", radii=[0.2, 0.5, 1.0])
    assert len(compilations) == 1
    for solution in path:
        single = reference.solve(DATA.problem(), "latent", radius=solution.radius)
        assert solution.objective == pytest.approx(single.objective, rel=1e-6)


def test_the_default_path_starts_at_alpha_max():
    path = reference.path(DATA.problem(), "latent", n_alphas=3)
    assert path[0].alpha == pytest.approx(reference.alpha_max(DATA.problem(), "latent"))
    assert np.abs(path[0].weights).max() < 1e-6 < np.abs(path[1].weights).max()
    assert reference.alpha_max(DATA.problem(), "ridge") == math.inf


def test_norms_of_a_matrix_are_multiples_of_the_matrix_norms():
    matrix = 1e-7 * np.random.default_rng(0).standard_normal((4, 3))
    trace, top = np.linalg.norm(matrix, "nuc"), np.linalg.norm(matrix, 2)
    for norm, multiple in [
        ("overlapped", 2),
        ("latent", 1),
        ("scaled_latent", 1 / 2),
        (Overlapped({0: 1.0, 1: 0.5}), 1.5),
        (Latent({0: 3.0, 1: 0.7}), 0.7),
    ]:
        assert reference.norm_value(matrix, norm) / trace == pytest.approx(multiple, rel=1e-6)
        assert reference.dual_norm(matrix, norm) / top == pytest.approx(1 / multiple, rel=1e-6)
    assert (
        reference.norm_value([[3, 4]], "ridge") == reference.dual_norm([[3, 4]], "ridge") == pytest.approx(5)
    )


@pytest.mark.parametrize("ranks", [(1, 1, 1), (2, 2, 2), (1, 2, 2), (3, 2, 3)])
def test_equation_5(ranks):
    tensor = make_tensor((4, 2, 3), ranks)
    bound = np.sqrt(np.divide(ranks, tensor.shape).min()) * np.linalg.norm(tensor)
    value = reference.norm_value(tensor, "scaled_latent")
    assert value <= bound * (1 + 1e-7)
    if ranks == (1, 1, 1):
        assert value == pytest.approx(bound, rel=1e-6)


def test_a_formulation_takes_the_users_own_constraint():
    model = reference.formulate(Problem(DATA.x, DATA.y, *ONE_TASK), "latent", radius=100)
    value = cp.Problem(model.objective, [*model.constraints, model.weights >= 0]).solve(solver="CLARABEL")
    weights, residual = optimize.nnls(DATA.x, DATA.y)
    assert weights.min() == 0
    assert value == pytest.approx(residual**2 / 64, rel=1e-6)
    np.testing.assert_allclose(model.weights.value.ravel(), weights, atol=1e-4)


def test_a_tolerance_out_of_reach_warns():
    with pytest.warns(ConvergenceWarning, match="reached a gap of"):
        solution = reference.solve(DATA.problem(), "latent", alpha=0.03, solver="clarabel", tol=1e-300)
    assert not solution.converged


def test_an_interrupt_that_scs_traps_reaches_the_caller(monkeypatch):
    monkeypatch.setattr(scs.SCS, "solve", lambda *_, **__: {"info": {"status_val": scs.SIGINT}})
    with pytest.raises(KeyboardInterrupt):
        reference.solve(DATA.problem(), "latent", alpha=0.03)


def test_large_programs_are_refused_before_any_work():
    school = Problem(np.ones((1, 24)), [1.0], [[0, 0]], (139, 3))
    huge = Problem.from_entries([[0, 0]], [1.0], (10**9, 10**9))
    for call in (
        lambda: reference.solve(school, "latent", alpha=1),
        lambda: reference.solve(school, "mode:0", alpha=1, solver="clarabel"),
        lambda: reference.solve(huge, "ridge", alpha=1),
        lambda: reference.path(huge, "latent"),
        lambda: reference.formulate(huge, "latent", alpha=1),
        lambda: reference.norm_value(np.ones(school.shape), "latent"),
        lambda: reference.solve(DATA.problem(), "latent", alpha=1, max_size=10),
    ):
        with pytest.raises(TooLargeError, match=r"convexmtl\.fast.*max_size"):
            call()
    assert reference.formulate(school, "latent", alpha=1, max_size=1e8).weights.shape == school.shape


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "neither"),
        ({"alpha": 1, "radius": 1}, "both"),
        ({"alpha": 0}, "alpha"),
        ({"alpha": 1, "tol": 0}, "tol"),
        ({"alpha": 1, "solver": "mosek"}, "solver"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        reference.solve(DATA.problem(), "latent", **options)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_units_whose_squares_leave_the_floats_change_nothing(unit):
    expected = reference.solve(DATA.problem(loss="absolute"), "overlapped", alpha=0.02)
    by_x = reference.solve(
        replace(DATA, x=unit * DATA.x).problem(loss="absolute"), "overlapped", alpha=0.02 * unit
    )
    by_y = reference.solve(replace(DATA, y=unit * DATA.y).problem(loss="absolute"), "overlapped", alpha=0.02)
    np.testing.assert_allclose([by_x.objective, by_y.objective / unit], expected.objective, rtol=2e-6)
    assert reference.dual_norm(unit * np.diag([3, 4]), "mode:0") / unit == pytest.approx(4)
    assert reference.norm_value(unit * np.diag([3, 4]), "ridge") / unit == pytest.approx(5)


def test_an_enormous_alpha_gives_no_weights():
    solution = reference.solve(DATA.problem(), "latent", alpha=1e300)
    assert not solution.weights.any()
    assert solution.objective == pytest.approx(np.mean(DATA.y**2) / 2)


def test_a_time_limit_warns_and_still_returns_both_bounds():
    problem = DATA.problem()
    with pytest.warns(ConvergenceWarning, match="max_seconds=0"):
        early = reference.solve(problem, alpha=0.02, max_seconds=0)
    assert not early.converged
    assert (
        early.lower_bound <= reference.solve(problem, alpha=0.02, max_seconds=60).objective < early.objective
    )


def test_a_wrong_conjugate_raises(monkeypatch):
    monkeypatch.setattr("convexmtl.reference.losses.Squared.dual_value", lambda _, t, y: t * (y - t / 2.1))
    with pytest.raises(ArithmeticError, match="above the objective"):
        reference.solve(DATA.problem(), alpha=0.02)
