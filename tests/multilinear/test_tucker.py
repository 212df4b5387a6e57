"""The parts of the variational Tucker fit, each against an explicit calculation."""

import numpy as np
import pytest

from convexmtl import datasets
from convexmtl.multilinear.refinement.components import Joint, OneMode
from convexmtl.multilinear.refinement.factor import Regression
from convexmtl.multilinear.refinement.kronecker import Kronecker, Uncertainty
from convexmtl.multilinear.refinement.levels import LevelFactor
from convexmtl.multilinear.refinement.observed import FEATURES, ObservedTensor
from convexmtl.multilinear.refinement.products import mode_products
from convexmtl.multilinear.refinement.spectrum import Spectrum


def swept(component, y, noise, sweeps=25):
    for sweep in range(sweeps):
        component.sweep(y, noise, learn=sweep > 4)
    component.trim(noise)
    component.sweep(y, noise, learn=True)
    return component


def joint(sample, noise):
    weights = np.ones(len(sample.y))
    grid = ObservedTensor(sample.x, sample.tasks, sample.weights.shape[1:], weights)
    spectra = {mode: Spectrum(grid, mode) for mode in grid.modes}
    return swept(Joint(spectra, dict.fromkeys(grid.modes, 5), sample.y, weights), sample.y, noise)


@pytest.mark.parametrize("width", [1, 24])
def test_a_terms_columns_are_the_kronecker_product_times_the_core(width):
    rng = np.random.default_rng(0)
    f, a, b = rng.normal(size=(5, 3)), rng.normal(size=(7, 2)), rng.normal(size=(6, 4))
    core, x, tasks = rng.normal(size=(3, 2, 4, width)), rng.normal(size=(40, 5)), rng.integers(-1, 5, (40, 3))
    term = Kronecker("", (), f, {0: a, 2: b}, core.reshape(24, width))
    expected = np.einsum("np,nq,nr,pqrw->nw", x @ f, a[tasks[:, 0]], b[tasks[:, 2]], core)
    np.testing.assert_allclose(term.columns(x, tasks), expected, atol=1e-10)


def test_the_doubt_of_one_uncertain_level_is_the_variance_over_its_draws():
    rng = np.random.default_rng(1)
    f, a, b, core = (rng.normal(size=shape) for shape in [(4, 2), (3, 3), (5, 2), (2, 3, 2)])
    roots = rng.normal(size=(3, 3, 3))
    uncertainty = Uncertainty(
        1.0, 0.0, {0: np.full(3, 0.4), 1: np.zeros(5)}, core, {0: roots @ roots.mT, 1: np.zeros((5, 2, 2))}
    )
    x, tasks = rng.normal(size=(6, 4)), rng.integers(3, size=(6, 2))
    draws = a + np.matvec(roots, rng.normal(size=(40_000, 3, 3)))
    values = np.einsum("np,snq,nr,pqr->sn", x @ f, draws[:, tasks[:, 0]], b[tasks[:, 1]], core)
    term = Kronecker("", (), f, {0: a, 1: b}, np.eye(12), uncertainty)
    np.testing.assert_allclose(term.doubt(x, tasks), values.var(axis=0), rtol=0.03)


@pytest.mark.parametrize("exact", [False, True])
def test_a_row_whose_labels_are_all_new_has_the_whole_prior_variance(exact):
    factors = {k: np.array([[1.0], [0.0]]) for k in range(3)}
    kept = (
        (np.ones((1, 1, 1)), dict.fromkeys(factors, np.array([0.0, 1.0]).reshape(2, 1, 1))) if exact else ()
    )
    term = Kronecker(
        "",
        (),
        None,
        factors,
        np.ones((1, 1)),
        Uncertainty(1.0, 0.0, dict.fromkeys(factors, np.arange(2.0)), *kept),
    )
    tasks = np.array([[0, 0, 0], [-1, 0, 0], [-1, -1, 0], [-1, -1, -1]])
    np.testing.assert_allclose(term.doubt(None, tasks), [0, 1, 1, 1])


def test_each_level_gets_its_exact_gaussian_posterior():
    rng = np.random.default_rng(2)
    levels, h, y, weights = (
        rng.integers(5, size=90),
        rng.normal(size=(90, 3)),
        rng.normal(size=90),
        rng.random(90),
    )
    factor = LevelFactor(levels, rng.normal(size=(6, 3)), weights, None)
    prior, doubt, noise = factor.prior.copy(), np.diag([0.1, 0.2, 0.3]), 0.7

    def partners(basis, rows):
        return ((block, basis.T @ h[block].T) for block in np.array_split(rows, 4))

    factor.update(Regression(y, weights, noise, partners, h.T @ h / 90 + doubt, doubt), learn=False)
    for level in range(6):
        w = weights * (levels == level) / noise
        covariance = np.linalg.inv(np.linalg.inv(prior) + (h.T * w) @ h + w.sum() * doubt)
        np.testing.assert_allclose(factor.covariances[level], covariance, atol=1e-3)
        np.testing.assert_allclose(factor.mean[level], covariance @ (h.T * w) @ y, atol=1e-3)


@pytest.mark.parametrize("ranks", [(2, 2, 2), (2, 4, 3), (3, 3, 1)])
def test_the_fit_finds_the_tensor_with_its_missing_tasks_and_its_ranks(ranks):
    sample = datasets.make_regression(
        (7, 9, 8), ranks, rows_per_task=15, noise=0.01, missing_tasks=0.2, seed=3
    )
    fit = joint(sample, 1e-4)
    features, *levels = (factor.mean for factor in fit.factors)
    found = mode_products(fit.core, [fit.grid.axes @ features, *(each[:-1] for each in levels)])
    assert np.linalg.norm(found - sample.weights) < 0.03 * np.linalg.norm(sample.weights)
    assert fit.ranks == ranks


def test_the_gaussian_process_of_a_term_has_the_variational_mean():
    sample = datasets.make_regression((6, 8, 7), (2, 3, 2), rows_per_task=10, noise=0.1, seed=4)
    fit = joint(sample, 0.01)
    columns = fit.term(0.01).columns(sample.x, sample.tasks)
    kernel = columns @ columns.T
    mean = kernel @ np.linalg.solve(kernel + 0.01 * np.eye(len(kernel)), sample.y)
    assert np.std(mean - fit.fitted) < 0.005


@pytest.mark.parametrize(("mode", "ranks"), [(FEATURES, (2, 9, 8)), (0, (7, 2, 8))])
def test_low_rank_in_one_mode_is_found(mode, ranks):
    sample = datasets.make_regression((7, 9, 8), ranks, rows_per_task=15, noise=0.05, seed=5)
    weights = np.ones(len(sample.y))
    spectrum = Spectrum(ObservedTensor(sample.x, sample.tasks, (9, 8), weights), mode)
    fit = swept(OneMode(spectrum, 5, sample.y, weights), sample.y, 0.05**2)
    assert fit.mode_ranks == {mode: 2}
    assert np.std(fit.fitted - np.einsum("nd,dn->n", sample.x, sample.weights[:, *sample.tasks.T])) < 0.025


def test_a_spike_is_about_the_planted_variance_and_noise_has_none():
    rng = np.random.default_rng(6)
    tasks = np.argwhere(rng.random((200, 150)) < 0.3)
    spectrum = Spectrum(ObservedTensor(None, tasks, (200, 150), np.ones(len(tasks))), 1)
    planted = 0.4 * rng.choice([-1, 1], 200)[tasks[:, 0]] * rng.choice([-1, 1], 150)[tasks[:, 1]]
    uneven = rng.lognormal(size=150)[tasks[:, 1]] ** 0.5
    assert 0.4 * 0.16 < spectrum.spike(planted + rng.normal(size=len(tasks)), rng) < 0.16
    assert sum(spectrum.spike(uneven * rng.normal(size=len(tasks)), rng) > 0 for _ in range(20)) <= 2
