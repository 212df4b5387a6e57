"""The mixed model against dense generalised least squares."""

import numpy as np
import pytest
from scipy.optimize import minimize

from convexmtl.fast import Block, MixedModel


class Dense:
    """The same model, from its textbook formulas."""

    def __init__(self, blocks, x, y, weights):
        self.zs = [block.matrix(len(y)).toarray() for block in blocks]
        self.x, self.y, self.weights = x, y, weights

    def log_evidence(self, variances, noise):
        kept = self.weights > 0
        x, y = self.x[kept], self.y[kept]
        v = np.diag(noise / self.weights[kept])
        v += sum(variance * z[kept] @ z[kept].T for variance, z in zip(variances, self.zs, strict=True))
        inverse = np.linalg.inv(v)
        information = x.T @ inverse @ x
        left = y - x @ np.linalg.solve(information, x.T @ inverse @ y)
        log_dets = np.linalg.slogdet(v)[1] + np.linalg.slogdet(information)[1]
        return -(log_dets + left @ inverse @ left + (len(y) - x.shape[1]) * np.log(2 * np.pi)) / 2

    def posterior(self, variances, noise):
        """The design, and the mean and covariance of all coefficients."""
        z = np.hstack([self.x, *self.zs])
        sizes = [self.x.shape[1], *(each.shape[1] for each in self.zs)]
        ridges = np.repeat([0, *(1 / np.maximum(variances, 1e-30))], sizes)
        covariance = np.linalg.inv(z.T * self.weights @ z / noise + np.diag(ridges))
        return z, covariance @ z.T @ (self.weights * self.y) / noise, covariance


def random_model(seed, n=None):
    """Crossed, nested and shared blocks, some useless; levels with no rows; held-out rows."""
    rng = np.random.default_rng(seed)
    n = n or int(rng.choice([25, 60, 150]))
    sizes = rng.integers(3, 25), rng.integers(2, 7)
    a, b = (rng.integers(size, size=n) for size in sizes)
    x = rng.normal(size=(n, 12))
    offered = [
        Block(a, sizes[0] + 1, None),
        Block(a, sizes[0] + 1, x[:, :2]),
        Block(a, sizes[0] + 1, x[:, 4:]),
        Block(b, sizes[1], None),
        Block(b, sizes[1], x[:, 2:3]),
        Block(a * sizes[1] + b, sizes[0] * sizes[1], None),
        Block(a // 3, sizes[0], None),
        Block(None, 1, x[:, :4]),
        Block(None, 1, rng.normal(size=(n, 40))),
    ]
    blocks = [block for block in offered if rng.random() < 0.6]
    flat = np.column_stack([np.ones(n), rng.normal(size=n)])[:, : rng.integers(3)]
    variances = rng.lognormal(size=len(blocks)) * (rng.random(len(blocks)) < 0.7)
    weights = rng.lognormal(0, 0.5, n) * (rng.random(n) < 0.9)
    y = flat.sum(axis=1) + rng.normal(size=n)
    for block, variance in zip(blocks, variances, strict=True):
        y += block.matrix(n) @ rng.normal(0, variance**0.5, block.n_levels * block.width)
    return blocks, flat, y, weights, variances


@pytest.mark.parametrize("seed", range(30))
def test_solve_is_generalised_least_squares(seed):
    blocks, flat, y, weights, variances = random_model(seed)
    fit = MixedModel(blocks, len(y), flat).solve(y, variances, 0.7, weights)
    dense = Dense(blocks, flat, y, weights)
    z, mean, covariance = dense.posterior(variances, 0.7)
    close = {"rtol": 1e-7, "atol": 1e-8}
    np.testing.assert_allclose(np.concatenate([fit.unpenalised, *fit.coefficients], None), mean, **close)
    np.testing.assert_allclose(fit.fitted, z @ mean, **close)
    assert fit.log_evidence == pytest.approx(dense.log_evidence(variances, 0.7))
    spread = np.vecdot(z @ covariance, z)
    np.testing.assert_allclose(fit.covariance.variance(blocks, flat), spread, **close)
    np.testing.assert_allclose(fit.leverages, weights * spread / 0.7, **close)
    edges = np.cumsum([0, flat.shape[1], *(each.shape[1] for each in dense.zs)])
    spans = [np.arange(*edges[k : k + 2]) for k in range(len(blocks) + 1)]
    hat = (covariance @ (z.T * weights @ z) / 0.7).diagonal()
    for b, block in enumerate(blocks):
        at = spans[b + 1].reshape(block.n_levels, -1)
        np.testing.assert_allclose(fit.covariance.of(b), covariance[at[:, :, None], at[:, None]], **close)
        assert fit.freedom[b] == pytest.approx(hat[at].sum(), abs=1e-7)
    shared = [b for b, block in enumerate(blocks) if block.levels is None]
    at = np.concatenate([spans[0], *(spans[b + 1] for b in shared)])
    np.testing.assert_allclose(fit.covariance.of(shared), covariance[np.ix_(at, at)], **close)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("held", ["nothing", "noise", "a variance", "a prior"])
def test_no_optimiser_improves_on_reml(seed, held):
    blocks, flat, y, weights, _ = random_model(seed, 80)
    options = {
        "nothing": {},
        "noise": {"noise": 1.0},
        "a variance": {"fixed": [0.5, *[np.nan] * (len(blocks) - 1)]},
        "a prior": {"prior": (-1.0, 2.0)},
    }[held]
    fit = MixedModel(blocks, len(y), flat).reml(y, weights, **options)
    dense = Dense(blocks, flat, y, weights)

    def loss(point):
        prior = np.sum((np.log(point[:-1] / point[-1]) + 1) ** 2) / 8 if held == "a prior" else 0
        return prior - dense.log_evidence(point[:-1], point[-1])

    found = np.append(fit.variances, fit.noise)
    bounds = [(1e-9 * (held == "a prior"), None)] * len(blocks) + [(1e-6, None)]
    if held in ("noise", "a variance"):
        at, value = (-1, 1.0) if held == "noise" else (0, 0.5)
        bounds[at] = (value, value)
        assert found[at] == pytest.approx(value)
    assert fit.converged
    assert fit.log_evidence == pytest.approx(dense.log_evidence(fit.variances, fit.noise), abs=1e-3)
    assert loss(found) < minimize(loss, found, bounds=bounds, options={"maxiter": 15}).fun + 5e-3
