"""A problem's effects against their explicit matrix."""

import numpy as np
import pytest

from convexmtl import Effect, Problem, fast
from convexmtl.core.covariance import Block

SHAPE = (12, 15, 2)
EFFECTS = [
    Effect((1,), 0.02, [0, 1]),
    Effect((1,), 0.05, [4, 2, 3]),
    Effect((2,), 0.01),
    Effect((2,), 0.2, [3]),
    Effect((3, 1), 0.1),
    Effect((1, 3), 0.4, [1]),
    Effect((), 0.3, [1, 2]),
    Effect((), 0.3),
]


def check_ridge_regression(n, intercept):
    """With W held at 0, the squared loss leaves a ridge regression."""
    rng = np.random.default_rng(n)
    x, bases, y, weights = rng.normal(size=(n, 2)), rng.normal(size=(n, 3)), rng.normal(size=n), rng.random(n)
    tasks = rng.integers(SHAPE, size=(n, 3))
    options = {"intercept": intercept, "effects": EFFECTS, "bases": bases, "sample_weight": weights}
    problem = Problem(x, y, tasks, SHAPE, **options)
    solution = fast.solve(problem, radius=0.0, tol=1e-12)
    matrices, found = [np.ones((n, int(intercept)))], [[solution.intercept] * intercept]
    for effect, block in zip(EFFECTS, solution.effects, strict=True):
        modes = np.array(effect.modes, int) - 1
        levels = np.ravel_multi_index(tasks.T[modes], np.take(SHAPE, modes)) if len(modes) else None
        own = Block(levels, np.take(SHAPE, modes).prod(), problem.columns(effect))
        matrices.append(own.matrix(n).toarray())
        found.append(block.reshape(own.width, -1).T.ravel())
    ridges = np.repeat([0, *(each.ridge for each in EFFECTS)], [each.shape[1] for each in matrices])
    u = np.hstack(matrices)
    weighted = u.T * problem.row_weights
    expected = np.linalg.solve(weighted @ u + np.diag(ridges), weighted @ y)
    np.testing.assert_allclose(np.concatenate(found), expected, atol=1e-6)


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("n", [1, 4, 150, 3000])
def test_the_null_model_is_a_ridge_regression(n, intercept):
    check_ridge_regression(n, intercept)


@pytest.mark.parametrize("n", [150, 3000])
def test_so_it_is_with_several_nests(n, iterative):
    check_ridge_regression(n, True)


def test_tasks_whose_rows_are_all_alike():
    """Each task's QR then leaves one row, of several."""
    tasks, y = np.arange(60)[:, None] // 3, np.arange(60.0)
    problem = Problem(np.ones((60, 1)), y, tasks, (20,), effects=[Effect((1,), 1 / 60)])
    assert fast.solve(problem, radius=0.0).effects[0] == pytest.approx(y.reshape(20, 3).sum(axis=1) / 4)
