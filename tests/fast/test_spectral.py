import numpy as np
import pytest

from convexmtl import GPProblem, reference
from convexmtl.fast.gp import Cosines, DenseBasis, Holes, SpectralSystem, leave_one_out


def random_system(shape, seed):
    """Oblique bases and cosines in turn, with single holes and whole fibres along two axes."""
    rng = np.random.default_rng(seed)
    bases = [
        Cosines(n) if k % 2 else DenseBasis(np.eye(n) + 0.2 * rng.normal(size=(n, n)))
        for k, n in enumerate(shape)
    ]
    missing = rng.random(shape) < 0.3
    if len(shape) > 1:
        missing[(0,) * (len(shape) - 1)] = True
        missing[(slice(None),) + (1,) * (len(shape) - 1)] = True
    system = SpectralSystem(bases, [rng.lognormal(size=(3, n)) for n in shape], Holes(missing))
    return system, rng.normal(size=shape), missing


@pytest.mark.parametrize("shape", [(9,), (5, 4), (3, 4, 3), (2, 3, 2, 3)])
def test_the_mean_is_that_of_the_exact_twin(shape):
    system, values, missing = random_system(shape, 0)
    mean, residual = system.solve(values, 1e-9)
    exact = reference.solve_gp(system.problem(values), tol=1e-4).entries(np.argwhere(missing))
    assert residual <= 1e-9
    np.testing.assert_allclose(mean[missing], exact, atol=1e-5)
    np.testing.assert_array_equal(mean[~missing], values[~missing])


def test_draws_and_their_estimates_have_the_exact_variance():
    system, values, missing = random_system((3, 4, 3), 1)
    rng = np.random.default_rng(0)
    draws = [system.draw(rng.standard_normal(missing.shape, np.float32), 1e-4, 100) for _ in range(500)]
    errors, estimates = np.array(draws)[:, :, missing].transpose(1, 0, 2)
    exact = reference.solve_gp(system.problem(values), tol=1e-4).variance(*np.nonzero(missing))
    np.testing.assert_allclose((errors**2).mean(axis=0), exact, rtol=0.25)
    np.testing.assert_allclose(estimates.mean(axis=0), exact, rtol=0.12)


@pytest.mark.parametrize("dual", [False, True])
def test_cosines_by_fft_are_those_of_their_matrix(dual):
    x, cosines = np.random.default_rng(0).random((3, 7, 2)), Cosines(7)
    dense = DenseBasis(
        np.sqrt(2 / 7)
        * np.cos(np.pi * np.outer(np.arange(7) + 0.5, np.arange(7)) / 7)
        / np.r_[2**0.5, [1] * 6]
    )
    np.testing.assert_allclose(cosines.diagonal(x, 1, dual=dual), dense.diagonal(x, 1, dual=dual))
    np.testing.assert_allclose(cosines.analyse(x, 1), dense.analyse(x, 1), atol=1e-12)


def test_leave_one_out_errors_are_those_of_refits():
    rng = np.random.default_rng(0)
    root, y, noise = rng.normal(size=(6, 6)), rng.normal(size=6), rng.uniform(0.1, 1, 6)

    def problem(kept):
        return GPProblem.from_entries(kept, y[kept], [(root @ root.T,)], noise[kept])

    found = leave_one_out(problem(np.arange(6)))
    refits = [reference.solve_gp(problem(np.delete(np.arange(6), i))).mean([i])[0] for i in range(6)]
    np.testing.assert_allclose(found.errors, y - refits, atol=1e-6)
    np.testing.assert_allclose(found.coef, reference.solve_gp(problem(np.arange(6))).coef, atol=1e-6)
    assert found.residual < 1e-12
