import itertools
import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import coo_array
from scipy.spatial.distance import pdist, squareform
from scipy.stats import multivariate_normal

from convexmtl import ConvergenceWarning, Diagonal, GPProblem, LowRank, TooLargeError, fast, reference
from convexmtl.fast.gp import Entries, KroneckerSum, System, variance
from convexmtl.fast.gp import kernel_algebra as kernels
from convexmtl.fast.gp.preconditioners.margins import Margins

PAIRS = list(itertools.product(["dense", "low", "diagonal"], repeat=2))


def entries_of(problem):
    return Entries(problem.tasks.T, problem.shape)


def assert_matches(posterior, case):
    coef, mean, var = case.answers()
    assert posterior.converged
    assert_allclose(posterior.coef, coef, atol=1e-7 * np.abs(coef).max())
    assert_allclose(posterior.mean(*case.grid), mean, atol=1e-7)
    assert_allclose(posterior.variance(*case.grid), var, atol=1e-8)


@pytest.mark.parametrize("solve", [fast.solve_gp, reference.solve_gp])
@pytest.mark.parametrize("n", [12, 80], ids=["sparse", "dense"])
@pytest.mark.parametrize("kinds", [*([pair] for pair in PAIRS), PAIRS], ids=str)
def test_both_solvers_match_the_explicit_inverse(oracle, solve, n, kinds):
    case = oracle(kinds, n=n)
    assert_matches(solve(case.problem, tol=1e-10), case)


@given(
    kinds=st.lists(st.sampled_from(PAIRS), min_size=1, max_size=3),
    shape=st.tuples(st.integers(1, 12), st.integers(1, 12)),
    n=st.integers(1, 60),
    noise=st.sampled_from([1e-3, 1.0, 100.0]),
    seed=st.integers(0, 999),
)
def test_any_small_problem_matches_the_explicit_inverse(oracle, kinds, shape, n, noise, seed):
    case = oracle(kinds, shape, n, noise, seed)
    assert_matches(fast.solve_gp(case.problem, tol=1e-10), case)


@pytest.mark.parametrize("n", [40, 400])
def test_terms_that_share_factors_are_the_explicit_matrix(n):
    rng = np.random.default_rng(0)
    a, b = LowRank(rng.normal(size=(20, 18))), LowRank(rng.normal(size=(15, 5)))
    terms = [(a.reweighted(rng.random(18)), b.reweighted(rng.random(5))) for _ in range(3)]
    terms += [(Diagonal(rng.random(20)), b), (a, Diagonal(rng.random(15)))]
    rows, cols, v = rng.integers(20, size=n), rng.integers(15, size=n), rng.normal(size=(3, n))

    def block(k, at):
        return (np.diag(k.values) if isinstance(k, Diagonal) else k.factor * k.weights @ k.factor.T)[
            np.ix_(at, at)
        ]

    covariance = KroneckerSum(Entries((rows, cols), (20, 15)), terms, 0.5, np.float64)
    matrix = sum(block(first, rows) * block(second, cols) for first, second in terms) / 0.5 + np.eye(n)
    assert len(covariance.faces) == 2
    assert_allclose(covariance.system_times(v), v @ matrix, atol=1e-9)


@pytest.mark.parametrize("shape", [(60, 5), (5, 60)])
def test_long_thin_grids_match_the_explicit_inverse(oracle, shape):
    case = oracle(PAIRS, shape, n=60)
    assert_matches(fast.solve_gp(case.problem, tol=1e-10), case)


def test_several_right_hand_sides_of_any_size_are_solved_together(oracle):
    problem = oracle(PAIRS).problem
    rhs = np.outer([1, 0, 1e-9], problem.y) + np.outer([0, 0, 1e-9], problem.rows)
    solved = System(entries_of(problem), problem.kernels, problem.noise).solve(rhs, 1e-10)
    for b, x in zip(rhs, solved.x, strict=True):
        alone = reference.solve_gp(GPProblem(problem.rows, problem.cols, b, problem.kernels, problem.noise))
        assert_allclose(x / problem.noise, alone.coef, atol=1e-8 * np.abs(b).max())


def test_the_residual_is_the_true_one_when_cg_stops_short(oracle):
    case = oracle([("dense", "dense")], (60, 50), n=1500, noise=0.01)
    problem, ((a, b),) = case.problem, case.dense
    with pytest.warns(ConvergenceWarning, match="after 3 iterations at a residual of"):
        posterior = fast.solve_gp(problem, max_iter=3)
    matrix = a[np.ix_(problem.rows, problem.rows)] * b[np.ix_(problem.cols, problem.cols)]
    error = matrix @ posterior.coef + problem.noise * posterior.coef - problem.y
    assert not posterior.converged
    assert posterior.residual == pytest.approx(np.linalg.norm(error) / np.linalg.norm(problem.y), rel=1e-9)


def test_a_tolerance_below_rounding_ends_with_a_warning(oracle):
    with pytest.warns(ConvergenceWarning, match="rounding allows no less"):
        assert fast.solve_gp(oracle(PAIRS).problem, tol=1e-30).residual < 1e-12


@pytest.mark.parametrize("kinds", [[("wide", "wide")], [("low", "dense"), ("diagonal", "low")]])
def test_tiny_noise_still_converges(oracle, kinds):
    case = oracle(kinds, (30, 25), n=300, noise=1e-7)
    assert_allclose(fast.solve_gp(case.problem).mean(*case.grid), case.answers()[1], atol=2e-3)


@pytest.mark.parametrize(("y_unit", "kernel_unit"), [(1e-60, 1e-60), (1e60, 1e80), (1e100, 1e-40)])
def test_units_do_not_overflow_single_precision(oracle, y_unit, kernel_unit):
    case = oracle([("dense", "dense")])
    p, ((a, b),) = case.problem, case.dense
    scaled = GPProblem(p.rows, p.cols, p.y * y_unit, [(a * kernel_unit, b)], p.noise * kernel_unit)
    assert_allclose(fast.solve_gp(scaled, tol=1e-9).mean(*case.grid) / y_unit, case.answers()[1], atol=1e-7)


def test_zero_targets_and_zero_kernels():
    silent = fast.solve_gp(GPProblem([0, 1], [0, 0], [0, 0], [(np.eye(2), np.eye(1))], 1.0))
    assert (silent.residual, silent.n_iter, *silent.coef) == (0, 0, 0, 0)
    for kernel in (np.zeros((2, 2)), LowRank(np.zeros((2, 0))), Diagonal([0, 0])):
        blind = fast.solve_gp(GPProblem([0, 1], [0, 0], [2, 4], [(kernel, np.eye(1))], 2.0))
        assert_allclose(
            [*blind.coef, *blind.mean([0], [0]), *blind.variance([0], [0])], [1, 2, 0, 0], rtol=1e-6
        )


def test_a_solution_as_start_needs_no_iterations_and_pickles(oracle):
    case = oracle(PAIRS)
    again = fast.solve_gp(case.problem, start=fast.solve_gp(case.problem, tol=1e-10))
    assert again.n_iter == 0
    assert_matches(pickle.loads(pickle.dumps(again)), case)


def test_the_margins_preconditioner_halves_the_iterations_on_wide_kernels(monkeypatch):
    rng = np.random.default_rng(0)
    a, b = (np.exp(-squareform(pdist(rng.normal(size=(n, 100)), "sqeuclidean")) / 2e3) for n in (200, 250))
    rows, cols, y = rng.integers(200, size=6_000), rng.integers(250, size=6_000), rng.normal(size=6_000)
    problem = GPProblem(rows, cols, y, [(a, b)], 0.05)
    posterior = fast.solve_gp(problem, tol=1e-8)
    image = (a @ coo_array((posterior.coef, (rows, cols))).toarray() @ b)[rows, cols]
    assert_allclose(image + 0.05 * posterior.coef, y, atol=1e-6)
    monkeypatch.setattr(Margins, "for_terms", lambda *_: None)
    assert posterior.n_iter < fast.solve_gp(problem, tol=1e-8).n_iter / 2


def test_the_woodbury_preconditioner_is_exact_on_its_own_subspace(oracle):
    p = oracle([("low", "low"), ("diagonal", "low")], (40, 6), n=500).problem
    (a, b), (own, _) = p.kernels
    system = System(entries_of(p), [(a, b), (own, b)], 0.3, effort=100)
    assert system.solve(p.y[None], 1e-3).n_iter <= 3


def zipf_problem(n, noise):
    """The first cell holds a seventh of the rows, and every cell has an offset of its own."""
    rng = np.random.default_rng(0)
    rows, cols = (rng.zipf(1.5, n) % size for size in (30, 20))
    a, b = (LowRank(rng.normal(size=(size, 3))) for size in (30, 20))
    own_row, own_col = Diagonal(rng.random(30)), Diagonal(rng.random(20))
    y = rng.normal(size=(30, 20))[rows, cols] + np.sqrt(noise) * rng.normal(size=n)
    return GPProblem(rows, cols, y, [(a, b), (own_row, b), (a, own_col), (own_row, own_col)], noise)


@pytest.mark.parametrize("noise", [0.1, 1e-3])
def test_repeats_of_a_cell_do_not_add_iterations(noise):
    problem = zipf_problem(20_000, noise)
    posterior = fast.solve_gp(problem)
    assert posterior.n_iter < 60

    # A cell's repeats say as much as their mean does, with the noise divided by their number.
    cells, cell, counts = np.unique(20 * problem.rows + problem.cols, return_inverse=True, return_counts=True)
    rows, cols = np.divmod(cells, 20)
    k = sum(kernels.block(a, rows, rows) * kernels.block(b, cols, cols) for a, b in problem.kernels)
    means = k @ np.linalg.solve(k + np.diag(noise / counts), np.bincount(cell, problem.y) / counts)
    assert_allclose(posterior.mean(rows, cols), means, atol=1e-4)


def test_the_woodbury_preconditioner_is_exact_on_repeated_cells():
    p = zipf_problem(2_000, 0.3)
    shared, by_row, _, by_cell = p.kernels
    system = System(entries_of(p), [shared, by_row, by_cell], p.noise, effort=100)
    assert system.solve(p.y[None], 1e-3).n_iter <= 3


def test_a_survey_is_solved_without_a_square_array():
    rng = np.random.default_rng(0)
    rows, cols, y = np.arange(100_000), rng.integers(50, size=100_000), rng.normal(size=100_000)
    problem = GPProblem(rows, cols, y, [(Diagonal(np.ones(100_000)), 0.5 + 0.5 * np.eye(50))], 1.0)
    tracemalloc.start()
    posterior = fast.solve_gp(problem)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500e6
    assert_allclose(posterior.mean(rows, (cols + 1) % 50), y / 4, atol=1e-5)  # each row has one answer


def test_exact_variances_by_cg(oracle, monkeypatch):
    monkeypatch.setattr(variance, "MAX_FACTORED", 0)
    case = oracle(PAIRS)
    assert_matches(fast.solve_gp(case.problem, tol=1e-10, variance="exact"), case)


@pytest.mark.parametrize(
    "kinds", [[("dense", "dense")], [("low", "diagonal"), ("diagonal", "diagonal")], PAIRS]
)
@pytest.mark.parametrize("n", [100, 600])
def test_sampled_variances_have_their_stated_error(oracle, kinds, n):
    case = oracle(kinds, (30, 20), n)
    posterior = fast.solve_gp(case.problem, variance="sampled", samples=200)
    found = posterior.variance(*case.grid)
    errors = found / case.answers()[2] - 1
    assert posterior.variance_error == pytest.approx(0.1)
    assert abs(errors.mean()) < 0.03
    assert np.sqrt(np.mean(errors**2)) < 0.115
    assert (found >= 0).all()
    assert (found <= case.covariance().diagonal() * (1 + 1e-12)).all()


@pytest.mark.parametrize("way", ["exact", "sampled"])
def test_moments_do_not_depend_on_the_batch(oracle, way):
    case = oracle(PAIRS)
    posterior, (rows, cols) = fast.solve_gp(case.problem, variance=way, samples=8), case.grid
    for few in ([17], [40, 3, 3], []):
        assert_array_equal(posterior.mean(rows[few], cols[few]), posterior.mean(rows, cols)[few])
        assert_allclose(
            posterior.variance(rows[few], cols[few]), posterior.variance(rows, cols)[few], rtol=1e-11
        )


def test_too_many_samples_are_refused(oracle):
    posterior = fast.solve_gp(oracle(PAIRS).problem, variance="sampled", samples=10**9)
    with pytest.raises(TooLargeError, match="use fewer samples"):
        posterior.variance([0], [0])


def test_log_marginal_likelihood(oracle):
    case = oracle(PAIRS)
    seen = case.problem.rows * 7 + case.problem.cols
    gaussian = multivariate_normal(cov=case.covariance()[np.ix_(seen, seen)] + 0.3 * np.eye(len(seen)))
    assert reference.log_marginal_likelihood(case.problem) == pytest.approx(gaussian.logpdf(case.problem.y))


def test_factors_far_wider_than_long_cost_no_more_than_their_kernels(oracle):
    p = oracle([("low", "low")]).problem
    wide = [LowRank(np.tile(k.factor, 40_000), np.tile(k.weights, 40_000) / 40_000) for k in p.kernels[0]]
    found = fast.solve_gp(GPProblem(p.rows, p.cols, p.y, [wide], p.noise), tol=1e-10)
    assert_matches(found, oracle([("low", "low")]))


@pytest.mark.parametrize("solve", [fast.solve_gp, reference.solve_gp, reference.log_marginal_likelihood])
def test_noise_below_rounding_and_a_wrong_first_argument_are_named(oracle, solve):
    with pytest.raises(ValueError, match="noise=1e-30 is"):
        solve(oracle([("low", "low")], noise=1e-30).problem)
    with pytest.raises(TypeError, match="GPProblem, not list"):
        solve([])


def test_the_reference_gives_many_variances(oracle):
    case = oracle(PAIRS)
    found = reference.solve_gp(case.problem).variance(*np.tile(case.grid, 40))
    assert_allclose(found, np.tile(case.answers()[2], 40), atol=1e-8)
