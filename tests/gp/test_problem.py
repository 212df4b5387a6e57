import numpy as np
import pytest

from convexmtl import Diagonal, GPProblem, LowRank, TooLargeError, fast, reference

GOOD = {"rows": [0, 1], "cols": [1, 2], "y": [1.0, 2.0], "kernels": [(np.eye(2), np.eye(3))], "noise": 0.5}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"noise": 0}, "noise must be finite and positive"),
        ({"noise": -1.0}, "noise must be finite and positive"),
        ({"y": [1.0, np.nan]}, r"y\[1\] is NaN"),
        ({"y": [1.0]}, "2 entries, but y has 1"),
        ({"rows": [], "cols": [], "y": []}, "nothing is observed"),
        ({"rows": [0, 2]}, "outside the range 0 to 1"),
        ({"cols": [-1, 2]}, "outside the range 0 to 2"),
        ({"cols": [0.5, 2]}, "integer levels"),
        ({"cols": [1]}, "equally long"),
        ({"kernels": []}, "at least one pair"),
        ({"kernels": (np.eye(2), np.eye(3))}, r"kernels=\[\(A, B\)\]"),
        ({"kernels": [(np.ones((2, 3)), np.eye(3))]}, "square"),
        ({"kernels": [(np.eye(2), np.eye(3)), (np.eye(3), np.eye(3))]}, r"kernels\[1\] is for a grid"),
        ({"kernels": [([[1, 0.5], [0, 1]], np.eye(3))]}, "row kernel is not symmetric"),
        ({"kernels": [([[1, 2], [2, 1]], np.eye(3))]}, "not positive semidefinite.* -1"),
        ({"kernels": [(np.eye(2), np.diag([1, 1, -1e-6]))]}, "column kernel is not positive semidefinite"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        GPProblem(**GOOD | change)


def test_structured_kernels_must_be_semidefinite():
    with pytest.raises(ValueError, match="entry 1 is -2"):
        Diagonal([1, -2])
    with pytest.raises(ValueError, match="entry 0 is -1"):
        LowRank(np.ones((3, 1)), [-1])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounding_does_not_disqualify_a_singular_kernel(dtype):
    factor = np.random.default_rng(0).normal(size=(200, 3)).astype(dtype)
    problem = GPProblem([0], [0], [1.0], [(factor @ factor.T.copy(), np.zeros((1, 1)))], 1.0)
    np.testing.assert_array_equal(problem.kernels[0][0], problem.kernels[0][0].T)


def test_the_problem_keeps_its_own_copies():
    y, kernel = np.array([1.0, 2.0]), np.eye(2)
    problem = GPProblem(**GOOD | {"y": y, "kernels": [(kernel, np.eye(3))]})
    y[:], kernel[:] = 0, 0
    np.testing.assert_allclose(fast.solve_gp(problem).coef, [1 / 1.5, 2 / 1.5], rtol=1e-6)


def test_oversized_problems_are_refused_before_they_allocate():
    with pytest.raises(TooLargeError, match="use LowRank or Diagonal"):
        GPProblem([0], [0], [1.0], [(np.broadcast_to(1.0, (10**6, 10**6)), np.eye(1))], 1.0)
    problem = GPProblem([0], [0], [1.0], [(Diagonal(np.ones(10**6)), np.eye(400))], 1.0)
    with pytest.raises(TooLargeError, match="1,000,000 × 400 grid"):
        fast.solve_gp(problem)
    with pytest.raises(TooLargeError, match=r"fast\.solve_gp"):
        reference.solve_gp(problem)
