"""The fast solvers against the reference, with which they share no numerics."""

import re
from dataclasses import replace

import numpy as np
import pytest

from convexmtl import Problem, audit, fast, reference
from convexmtl.core.losses import LOSSES
from validation.papers.grid import grid

CASES = audit.cases()
GRID = {case.name: case for *_, case in grid()}
FACTORABLE = [name for name in GRID if re.match("(squared|huber|logistic|poisson)-(.*latent|mode)-", name)]
NORMS = ["overlapped", "latent", "scaled_latent", "mode:0", "ridge"]
AWKWARD = [
    "huge_targets",
    "tiny_targets",
    "uneven_features",
    "zero_targets",
    "more_features_than_rows",
    "duplicate_columns",
    "mode_of_length_1",
    "tasks_with_no_rows",
    "tensor_observed_zeros",
    "sample_weights",
    "alpha_above_max",
    "radius_zero",
    "radius_far_too_large",
    "exact_fit_allowed",
]


def assert_agree(problem, ours, exact):
    # The gap forgives 1e-6 of 1e-6 F₀, and F₀ is at most F at W = 0; so an optimum of 0 is met only so far.
    floor = 1e-12 * (problem.row_weights @ np.maximum(problem.y**2, np.abs(problem.y))) or 1e-80
    assert ours.converged and exact.converged
    assert ours.objective == pytest.approx(exact.objective, rel=1e-6, abs=floor)
    assert ours.lower_bound <= exact.objective * (1 + 1e-10) + floor / 100
    assert exact.lower_bound <= ours.objective * (1 + 1e-10) + floor / 100
    checked = reference.certify(problem, ours)
    assert checked.objective == pytest.approx(ours.objective, rel=1e-9, abs=floor)
    assert checked.gap <= 1.001e-6


def check(case, **options):
    arguments = {"norm": case.norm, "alpha": case.alpha, "radius": case.radius}
    ours, exact = fast.solve(case.problem, **arguments, **options), reference.solve(case.problem, **arguments)
    assert_agree(case.problem, ours, exact)


def with_loss(problem, loss):
    y = LOSSES[loss].targets(problem.y)
    options = {
        "sample_weight": problem.row_weights,
        "intercept": problem.intercept,
        "effects": problem.effects,
    }
    return Problem(problem.x, y, problem.tasks, problem.task_shape, loss=loss, **options)


@pytest.mark.parametrize("name", CASES)
def test_hard_cases(name):
    check(CASES[name])


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_data_under_every_norm(name, norm):
    check(replace(CASES[name], norm=norm))


@pytest.mark.parametrize("loss", list(LOSSES)[1:])
@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_data_under_every_loss(name, loss):
    case = CASES[name]
    # Where the pull of a row is bounded, the alpha that bites does not grow with y.
    bounded = name == "huge_targets" or (name == "tiny_targets" and loss != "huber")
    check(replace(case, problem=with_loss(case.problem, loss), alpha=0.03 if bounded else case.alpha))


@pytest.mark.parametrize("name", GRID)
def test_random_problems(name):
    check(GRID[name])


@pytest.mark.parametrize(
    "levels", [{"alphas": [0.3, 0.1, 0.02]}, {"radii": [0, 0.5, 2]}], ids=["alphas", "radii"]
)
@pytest.mark.parametrize("norm", ["overlapped", "scaled_latent", "ridge"])
@pytest.mark.parametrize("name", ["effects", "logistic", "absolute", "poisson_exposure"])
def test_paths(name, norm, levels):
    problem = CASES[name].problem
    for ours, exact in zip(
        fast.path(problem, norm, **levels), reference.path(problem, norm, **levels), strict=True
    ):
        assert ours.form == exact.form
        assert_agree(problem, ours, exact)


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize(
    "name",
    ["latent", "effects", "huber", "absolute", "poisson_exposure", "logistic_one_class_tasks", "hinge"],
)
def test_alpha_max(name, norm):
    ours, exact = (side.alpha_max(CASES[name].problem, norm) for side in (fast, reference))
    assert exact * (1 - 1e-6) <= ours <= exact * (1 + 1e-3)


@pytest.mark.parametrize(
    "norm", [*NORMS, CASES["latent_own_weights"].norm, CASES["overlapped_own_weights"].norm]
)
@pytest.mark.parametrize("shape", [(4, 3, 2), (3, 1, 4), (2, 3, 2, 2)])
def test_norms_and_dual_norms(shape, norm):
    tensor = 1e-4 * np.random.default_rng(0).standard_normal(shape)
    assert fast.norm_value(tensor, norm) == pytest.approx(reference.norm_value(tensor, norm), rel=2e-6)
    assert fast.dual_norm(tensor, norm) == pytest.approx(reference.dual_norm(tensor, norm), rel=2e-6)


@pytest.mark.parametrize("name", FACTORABLE)
def test_the_factored_method(name):
    check(GRID[name], method="factored")


@pytest.mark.parametrize("norm", ["scaled_latent", "ridge"])
def test_default_paths_take_the_same_alphas(norm):
    ours, exact = (side.path(CASES["effects"].problem, norm, n_alphas=3) for side in (fast, reference))
    assert [each.alpha for each in ours] == pytest.approx([each.alpha for each in exact], rel=1e-5)


@pytest.mark.parametrize("shape", [(300, 2000, 1000), (4000, 20_000)], ids=["gram", "random start"])
def test_answers_on_grids_too_large_to_build_are_certified(shape):
    rng = np.random.default_rng(0)
    # A dense block of rank one, which W finds, among scattered noise.
    block, scattered = (
        rng.integers(12, size=(1500, len(shape))),
        rng.integers(shape, size=(12_000, len(shape))),
    )
    y = np.concatenate([np.prod(np.cos(block), axis=1), 0.05 * rng.standard_normal(len(scattered))])
    problem = Problem.from_entries(np.vstack([block, scattered]), y, shape, intercept=True)
    ours = fast.solve(problem, "latent", alpha=0.3 * fast.alpha_max(problem, "latent"), tol=1e-3)
    checked = reference.certify(problem, ours)
    assert checked.objective == pytest.approx(ours.objective, rel=1e-9)
    assert checked.gap <= 1.1e-3
    assert (checked.failure_probability > 0) == (len(shape) == 2)
