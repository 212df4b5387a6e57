from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from convexmtl import Effect, Problem, Solution, audit, reference
from convexmtl.core.norms import Penalty, as_norm
from convexmtl.core.solution import Dual
from convexmtl.core.tensors import Dense, Factored
from convexmtl.reference import primal, singular_values
from convexmtl.reference.dual import lower_bound

CASES = audit.cases()
TAMPERED = ["overlapped", "latent_constrained", "ridge", "effects", "absolute", "logistic", "hinge"]


@pytest.fixture(scope="module")
def answers():
    chosen = (CASES[name] for name in TAMPERED)
    return {c.name: reference.solve(c.problem, c.norm, alpha=c.alpha, radius=c.radius) for c in chosen}


def scaled(part, factor):
    return Dense(factor * part.array) if isinstance(part, Dense) else replace(part, left=factor * part.left)


@pytest.mark.parametrize("name", TAMPERED)
def test_the_figures_in_a_solution_are_ignored(answers, name):
    honest = answers[name]
    found = reference.certify(CASES[name].problem, replace(honest, objective=0.0, lower_bound=9.0, gap=5.0))
    assert (found.objective, found.lower_bound) == pytest.approx((honest.objective, honest.lower_bound))
    assert found.gap <= 1e-6


@pytest.mark.parametrize("factor", [0.9, 1.1])
@pytest.mark.parametrize("name", TAMPERED)
def test_tampering_shows(answers, name, factor):
    honest = answers[name]
    for forged in (
        replace(honest, parts=tuple(scaled(part, factor) for part in honest.parts)),
        replace(honest, dual=replace(honest.dual, rows=factor * honest.dual.rows)),
        replace(honest, dual=replace(honest.dual, rows=honest.dual.rows + factor - 1)),
    ):
        found = reference.certify(CASES[name].problem, forged)
        assert found.gap > 1e-4
        assert found.lower_bound <= honest.objective + 1e-14
        assert honest.lower_bound <= found.objective + 1e-14


def test_a_split_that_does_not_sum_to_the_gradient_proves_nothing(answers):
    honest = answers["overlapped"]
    split = {mode: 0 * tensor for mode, tensor in honest.dual.split.items()}
    assert (
        reference.certify(
            CASES["overlapped"].problem, replace(honest, dual=Dual(honest.dual.rows, split))
        ).gap
        == 1
    )


def test_weights_changed_in_place_are_rejected(answers):
    forged = replace(answers["overlapped"])
    forged.weights.flags.writeable = True
    forged.weights[0, 0, 0] += 0.1
    assert reference.certify(CASES["overlapped"].problem, forged).gap == np.inf


def test_size_hidden_in_the_factors_is_counted(answers):
    honest = answers["latent_constrained"]
    parts = tuple(replace(p, left=4 * p.left, singular_values=p.singular_values / 2) for p in honest.parts)
    found = reference.certify(CASES["latent_constrained"].problem, replace(honest, parts=parts))
    assert found.violation == pytest.approx(honest.radius)
    assert found.gap == np.inf


@given(st.sampled_from(TAMPERED), st.integers(0, 1000), st.floats(-4, 1))
def test_no_dual_point_proves_too_much(answers, name, seed, power):
    honest = answers[name]
    rows = honest.dual.rows + 10**power * np.random.default_rng(seed).standard_normal(len(honest.dual))
    bound = lower_bound(CASES[name].problem, honest.norm, honest.form, Dual(rows, honest.dual.split))
    assert bound.value <= honest.objective


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"intercept": 1.0}, "intercept"),
        ({"dual": Dual(np.zeros(3))}, "dual point"),
        ({"dual": Dual(np.full(48, np.nan))}, "NaN"),
        ({"parts": (Dense(np.zeros((2, 2))),)}, "W of shape"),
    ],
)
def test_an_answer_to_another_problem_is_refused(answers, change, message):
    with pytest.raises(ValueError, match=message):
        reference.certify(CASES["ridge"].problem, replace(answers["ridge"], **change))


@pytest.mark.parametrize("name", ["zero_targets", "logistic_one_class", "hinge_one_class"])
def test_where_nothing_is_to_be_learned_only_a_null_answer_passes(name):
    case = CASES[name]
    honest = reference.solve(case.problem, case.norm, alpha=case.alpha)
    forged = replace(honest, parts=(Factored.from_array(np.ones(honest.shape), 0),))
    assert reference.certify(case.problem, honest).gap == 0
    assert reference.certify(case.problem, forged).gap == 1


@pytest.mark.parametrize("loss", ["squared", "huber", "absolute"])
def test_the_null_objective_matches_a_conic_solve(loss):
    data = CASES["effects"].problem
    problem = Problem(
        data.x, data.y, data.tasks, (3, 2), loss=loss, intercept=True, effects=[Effect((1,), 0.01)]
    )
    exact = reference.solve(problem, "ridge", radius=0).objective
    assert primal.null_objective(problem) == pytest.approx(exact, rel=1e-3)


@pytest.mark.parametrize("mode", range(3))
def test_singular_values_of_arbitrary_factors(mode):
    rng = np.random.default_rng(0)
    left, right = rng.standard_normal((3, 2)), rng.standard_normal((5, 2))
    part = Factored((4, 3, 2), 1, left, np.array([2.0, -1.0]), right, np.array([0, 2, 3, 6, 7]))
    expected = singular_values.singular_values(Dense(part.to_array()), mode).sum()
    assert singular_values.singular_values(part, mode).sum() == pytest.approx(expected)


@pytest.mark.parametrize("side", [50, singular_values.MAX_GRAM_SIDE + 1])
@pytest.mark.parametrize("norm", ["latent", "overlapped"])
def test_a_diagonal_on_a_grid_too_large_to_build(side, norm):
    """The answer thresholds the diagonal, so its objective is known."""
    shape, levels = (10**5, 10**9), np.arange(side)
    y = np.concatenate([[3.0, 2.0], np.linspace(0, 1, side - 2)])
    problem = Problem.from_entries(np.column_stack([levels, 7 * levels]), y, shape)
    part = Factored(shape, 0, np.eye(shape[0], 2), np.array([2.0, 1.0]), np.eye(2), np.array([0, 7]))
    if norm == "overlapped":  # its factors along the other mode have a row for every level
        shape = (10**5, 10**5)
        problem, part = Problem.from_entries(problem.tasks, y, shape), replace(part, shape=shape)
    figures = dict.fromkeys(["intercept", "objective", "lower_bound", "gap", "n_iter", "converged"], 0.0)
    solution = Solution(
        norm=as_norm(norm, shape),
        form=Penalty((1 if norm == "latent" else 0.5) / side),
        shape=shape,
        task_shape=shape,
        parts=(part,),
        effect_blocks=(),
        effects=(),
        dual=Dual(np.minimum(y, 1)),
        method="by hand",
        **figures,
    )
    found = reference.certify(problem, solution)
    assert found.objective == pytest.approx((np.sum(np.minimum(y, 1) ** 2) / 2 + 3) / side)
    assert found.lower_bound <= found.objective * (1 + 1e-12)
    assert found.gap <= (1e-12 if side == 50 else singular_values.SLACK)
    assert found.failure_probability == (0 if side == 50 else 1e-9)


def test_the_random_start_bound_lies_just_above_the_operator_norm(monkeypatch):
    monkeypatch.setattr(singular_values, "MAX_GRAM_SIDE", 10)
    matrix = np.random.default_rng(0).standard_normal((60, 90))
    bound, random = singular_values.operator_norm(np.arange(matrix.size), matrix.ravel(), matrix.shape, 1)
    assert random
    assert bound / np.linalg.norm(matrix, 2) == pytest.approx(1 + singular_values.SLACK, rel=1e-9)
