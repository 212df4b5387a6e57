import copy
import pickle

import numpy as np
import pytest

from convexmtl import Effect, Huber, Latent, Overlapped, Problem, TooLargeError, fast
from convexmtl.core.arrays import fold, unfold

X, Y, TASKS = (
    np.arange(8.0).reshape(4, 2),
    np.array([1.0, -1, 0, 2]),
    np.array([[0, 0], [0, 0], [0, 0], [1, 2]]),
)


def make(**changes):
    return Problem(**{"x": X, "y": Y, "tasks": TASKS, "task_shape": (2, 3), **changes})


def test_unfoldings_are_zero_based_and_in_c_order():
    tensor = np.arange(12.0).reshape(2, 3, 2)
    assert unfold(tensor, 0).tolist() == [[0, 1, 2, 3, 4, 5], [6, 7, 8, 9, 10, 11]]
    assert unfold(tensor, 1).tolist() == [[0, 1, 6, 7], [2, 3, 8, 9], [4, 5, 10, 11]]
    assert unfold(tensor, 2).tolist() == [[0, 2, 4, 6, 8, 10], [1, 3, 5, 7, 9, 11]]
    assert all((fold(unfold(tensor, mode), mode, tensor.shape) == tensor).all() for mode in range(3))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [1 / 4] * 4),
        ({"weighting": "tasks"}, [1 / 6, 1 / 6, 1 / 6, 1 / 2]),
        ({"sample_weight": [2, 0, 1, 1]}, [1 / 2, 0, 1 / 4, 1 / 4]),
        ({"weighting": "tasks", "sample_weight": [3, 3, 0, 2]}, [1 / 4, 1 / 4, 0, 1 / 2]),
    ],
)
def test_row_weights(options, expected):
    assert make(**options).row_weights == pytest.approx(expected)


def test_a_tensor_keeps_its_zeros_and_drops_what_is_missing():
    weights = np.array([[1.0, 9], [9, 3]])
    for array in ([[0, np.nan], [np.nan, 5]], np.ma.masked_equal([[0, -1], [-1, 5]], -1)):
        problem = Problem.from_tensor(array, sample_weight=weights)
        assert (problem.tasks.tolist(), problem.y.tolist()) == ([[0, 0], [1, 1]], [0, 5])
        assert (problem.shape, problem.row_weights.tolist()) == ((2, 2), [0.25, 0.75])


def test_a_problem_does_not_follow_later_changes_to_its_inputs():
    x = X.copy()
    problem = make(x=x)
    x[0, 0] = 99
    assert problem.x[0, 0] == 0
    assert not problem.x.flags.writeable


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"x": np.where(X == 5, np.nan, X)}, ValueError, r"x\[2, 1\] is NaN"),
        ({"y": [1, np.inf, 0, 0]}, ValueError, r"y\[1\] is inf"),
        ({"y": Y[:3]}, ValueError, "x has 4 rows, but y has 3"),
        ({"y": Y + 1j}, TypeError, "complex"),
        ({"x": [["a", "b"]] * 4}, TypeError, "numbers"),
        ({"x": X[:, :0]}, ValueError, "no columns"),
        ({"tasks": TASKS + 1}, ValueError, r"tasks\[3, 0\] is 2, outside the range 0 to 1"),
        ({"tasks": TASKS - 1}, ValueError, r"tasks\[0, 0\] is -1"),
        ({"tasks": TASKS / 3}, TypeError, "integer levels"),
        ({"tasks": TASKS[:, :1]}, ValueError, "one column per mode"),
        ({"task_shape": (2, 0)}, ValueError, "at least 1"),
        ({"task_shape": (2**40, 2**40)}, TooLargeError, "limit"),
        ({"loss": "l2"}, ValueError, "unknown loss"),
        ({"loss": "hinge"}, ValueError, r"y\[2\] is 0"),
        ({"weighting": "rows"}, ValueError, "weighting"),
        ({"sample_weight": [1, -1, 1, 1]}, ValueError, r"sample_weight\[1\] is negative"),
        ({"sample_weight": [0] * 4}, ValueError, "every sample_weight is zero"),
        ({"effects": [Effect((0,), 1)]}, ValueError, "task modes are 1 to 2"),
        ({"effects": [Effect((1,), 1, [2])]}, ValueError, "x has 2 columns"),
    ],
)
def test_a_bad_problem_names_its_fault(changes, error, message):
    with pytest.raises(error, match=message):
        make(**changes)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fast.solve(make(), alpha=0), "alpha must be finite and positive"),
        (lambda: fast.solve(make(), alpha=np.nan), "alpha must be finite"),
        (lambda: fast.solve(make(), radius=-1), "radius must be finite and at least 0"),
        (lambda: fast.solve(make()), "not neither"),
        (lambda: fast.solve(make(), alpha=1, radius=1), "not both"),
        (lambda: fast.solve(make(), "nuclear", alpha=1), "unknown norm"),
        (lambda: fast.solve(make(), "mode:3", alpha=1), "modes 0 to 2"),
        (lambda: fast.solve(make(), alpha=1, tol=0), "tol"),
        (lambda: fast.solve(make(), alpha=1, method="newton"), "method must be"),
        (lambda: fast.solve(make(), "overlapped", alpha=1, method="factored"), "factored method needs"),
        (
            lambda: fast.solve(make(), alpha=1, start=fast.solve(make(task_shape=(3, 3)), alpha=1)),
            "start has W",
        ),
        (lambda: fast.path(make(), alphas=[1, -1]), "alpha must be"),
        (lambda: fast.path(make(), alphas=[1], radii=[1]), "not both"),
        (lambda: Latent({0: 0}), "weight of mode 0"),
        (lambda: Overlapped({}), "at least one mode"),
        (lambda: Effect((1,), 0), "ridge"),
        (lambda: Huber(-1), "delta"),
        (lambda: Problem.from_tensor([np.nan]), "nothing is observed"),
    ],
)
def test_a_bad_argument_names_its_fault(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("copied", [lambda p: p, copy.deepcopy, lambda p: pickle.loads(pickle.dumps(p))])
def test_a_problem_cannot_be_changed(copied):
    problem = copied(Problem(np.eye(2), [1, 2], [0, 1], (2,), offset=[0, 1], bases=np.ones((2, 1))))
    for name in ("x", "y", "tasks", "row_weights", "offset", "bases"):
        with pytest.raises(AttributeError):
            setattr(problem, name, 10 * getattr(problem, name))
        with pytest.raises(ValueError, match="read-only"):
            getattr(problem, name)[0] = 1
        with pytest.raises(ValueError, match="WRITEABLE"):
            getattr(problem, name).flags.writeable = True


def test_what_is_derived_from_a_problem_stays_with_it():
    problem, calls = Problem.from_tensor([1.0, 2.0]), []
    for each in (problem, problem, copy.copy(problem)):
        each.derived(calls.append)
    assert len(calls) == 2
