"""The mixed model against dense generalised least squares."""

import numpy as np
import pytest
from scipy.optimize import minimize

from convexmtl import ConvergenceWarning
from convexmtl.fast import Block, MixedModel
from convexmtl.fast.effects import equations, mixed_model, posterior, reml
from convexmtl.fast.effects.overlap import overlap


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


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("held", ["nothing", "noise", "a prior"])
def test_no_optimiser_improves_on_reml(seed, held):
    blocks, flat, y, weights, _ = random_model(seed, 80)
    options = {
        "nothing": {},
        "noise": {"noise": 1.0},
        "a prior": {"prior": (-1.0, 2.0)},
    }[held]
    fit = MixedModel(blocks, len(y), flat).reml(y, weights, **options)
    dense = Dense(blocks, flat, y, weights)

    def loss(point):
        prior = np.sum((np.log(point[:-1] / point[-1]) + 1) ** 2) / 8 if held == "a prior" else 0
        return prior - dense.log_evidence(point[:-1], point[-1])

    found = np.append(fit.variances, fit.noise)
    bounds = [(1e-9 * (held == "a prior"), None)] * len(blocks) + [(1e-6, None)]
    if held == "noise":
        bounds[-1] = (1.0, 1.0)
        assert fit.noise == 1
    assert fit.converged
    assert fit.log_evidence == pytest.approx(dense.log_evidence(fit.variances, fit.noise), abs=1e-3)
    assert loss(found) < minimize(loss, found, bounds=bounds, options={"maxiter": 15}).fun + 5e-3


def crossed_model(seed, scale=1.0):
    """Three crossed columns with offsets and slopes, of which the first's offsets are `scale` times as large."""
    rng, n = np.random.default_rng(seed), 700
    x, sizes = rng.normal(size=(n, 3)), (60, 45, 30)
    levels = [rng.integers(size, size=n) for size in sizes]
    blocks = [Block(each, size, None) for each, size in zip(levels, sizes, strict=True)]
    blocks += [Block(levels[0], 60, x[:, :2]), Block(levels[1], 45, x[:, 2:]), Block(None, 1, x)]
    variances, y = np.array([scale**2, 0.5, 2.0, 0.3, 0.4, 1.0]), rng.normal(size=n)
    for block, variance in zip(blocks, variances, strict=True):
        y += block.matrix(n) @ rng.normal(0, variance**0.5, block.n_levels * block.width)
    return blocks, y, rng.lognormal(0, 0.3, n), variances


@pytest.mark.parametrize("seed", range(3))
def test_several_nests_give_the_exact_mean_and_nearly_the_exact_variances(seed, request):
    blocks, y, weights, variances = crossed_model(seed)
    exact = MixedModel(blocks, len(y)).reml(y, weights)
    request.getfixturevalue("iterative")
    model = MixedModel(blocks, len(y))
    fit, estimated = model.solve(y, variances, 1.0, weights), model.reml(y, weights)
    assert exact.point.equations.direct
    assert len(fit.point.equations.arrangement.nests) > 1
    z, mean, covariance = Dense(blocks, np.ones((len(y), 1)), y, weights).posterior(variances, 1.0)
    np.testing.assert_allclose(np.concatenate([fit.unpenalised, *fit.coefficients], None), mean, atol=1e-4)
    spread = np.vecdot(z @ covariance, z)
    assert np.median(fit.covariance.variance(blocks) / spread) == pytest.approx(1, abs=0.1)
    assert np.median(fit.leverages / (weights * spread)) == pytest.approx(1, abs=0.1)
    assert [*estimated.variances, estimated.noise] == pytest.approx([*exact.variances, exact.noise], rel=0.03)


@pytest.mark.parametrize("several", [False, True])
def test_a_variance_of_1e10_leaves_the_others_as_they_were(several, request):
    if several:
        request.getfixturevalue("iterative")
    usual, huge = (
        MixedModel(blocks, len(y)).reml(y, weights)
        for blocks, y, weights, _ in (crossed_model(0, 1e2), crossed_model(0, 1e5))
    )
    assert huge.converged
    assert huge.variances / usual.variances == pytest.approx([1e6, 1, 1, 1, 1, 1], rel=0.02)
    assert huge.noise == pytest.approx(usual.noise, rel=0.01)


@pytest.mark.parametrize("several", [False, True])
def test_a_fit_is_refitted_to_another_target(several, request):
    if several:
        request.getfixturevalue("iterative")
    blocks, y, weights, variances = crossed_model(1)
    model, weights = MixedModel(blocks, len(y)), weights * (np.arange(len(y)) % 7 > 0)
    again, fresh = (
        model.solve(y, variances, 0.8, weights).refitted(y**2),
        model.solve(y**2, variances, 0.8, weights),
    )
    np.testing.assert_allclose(again.fitted, fresh.fitted, atol=1e-4)
    assert again.log_evidence == pytest.approx(fresh.log_evidence)


@pytest.mark.parametrize("seed", range(6))
def test_a_curve_is_kept_if_and_only_if_it_repays_its_cost(seed):
    """Its columns differ in size by a factor of 100, which misleads an estimate of the gain from their mean."""
    rng, n = np.random.default_rng(seed), 200
    places, levels = rng.random(n), rng.integers(10, size=n)
    curve = np.cos(np.pi * np.outer(places, np.arange(1, 11))) / np.arange(1, 11) ** 2
    y = curve @ rng.normal(0, 2, 10) + rng.normal(size=10)[levels] + rng.normal(size=n)
    model = MixedModel([Block(levels, 10, None), Block(None, 1, curve)], n)
    full = model.reml(y)
    gain = full.log_evidence - MixedModel(model.blocks[:1], n).reml(y).log_evidence
    assert model.reml(y, start=full.variances / full.noise, cost=[0, max(gain - 0.5, 0)]).variances[
        1
    ] == pytest.approx(full.variances[1])
    assert model.reml(y, start=full.variances / full.noise, cost=[0, 2 * gain + 1]).variances[1] == 0


@pytest.mark.parametrize("seed", range(3))
def test_the_working_set_finds_what_all_blocks_together_find(seed, monkeypatch):
    blocks, y, weights, _ = crossed_model(seed)
    rng = np.random.default_rng(seed + 10)
    blocks += [Block(each.levels, each.n_levels, rng.normal(size=(len(y), 1))) for each in blocks * 2]
    fits = []
    for work in (0, np.inf):
        monkeypatch.setattr(mixed_model, "_LITTLE_WORK", work)
        fits.append(MixedModel(blocks, len(y)).reml(y, weights, cost=4.0))
    assert fits[0].variances == pytest.approx(fits[1].variances, rel=0.02)


def test_no_loop_stops_in_silence(iterative, monkeypatch):
    blocks, y, weights, variances = crossed_model(0)
    model = MixedModel(blocks, len(y))
    monkeypatch.setattr(reml, "MAX_STEPS", 1)
    with pytest.warns(ConvergenceWarning, match="REML stopped after 1 steps"):
        assert not model.reml(y, weights).converged
    monkeypatch.setattr(equations, "MAX_CG_STEPS", 1)
    with pytest.warns(ConvergenceWarning, match="conjugate gradients"):
        assert not model.solve(y, variances, 1.0).converged


def test_offsets_for_sparse_pairs_take_memory_in_proportion_to_the_rows():
    """Inside either column's levels, they would make a dense block of 200 × 200 for each."""
    rng, n = np.random.default_rng(0), 40_000
    a, b = rng.integers(200, size=(2, n))
    blocks = [Block(a, 200, None), Block(b, 200, None), Block(a * 200 + b, 200**2, None)]
    y = rng.normal(size=n) + sum(rng.normal(size=each.n_levels)[each.levels] for each in blocks)
    fit = MixedModel(blocks, n).reml(y, tol=0.01)
    assert sum(part.basis.values.size for part in fit.point.equations.parts) <= 3 * n
    assert [*fit.variances, fit.noise] == pytest.approx([1, 1, 1, 1], rel=0.25)
    assert [fit.variances[2], fit.noise] == pytest.approx([1, 1], rel=0.05)


@pytest.mark.parametrize("spread", [0.02, 3.0])
def test_truncated_loadings_keep_each_rows_variance(spread, monkeypatch):
    """A panel whose walks per level can stand in for most of the shared columns, so that large variances cancel."""
    rng, (levels, times) = np.random.default_rng(0), np.divmod(np.arange(1600), 16)
    walk = np.cos(np.pi * np.outer(times + 0.5, np.arange(1, 13)) / 16) / np.arange(1, 13)
    x = rng.normal(size=(100, 40))[levels] + 0.3 * rng.normal(size=(100, 40))[levels] * walk[:, :1]
    blocks = [Block(levels, 100, None), Block(levels, 100, walk), Block(None, 1, np.hstack([walk, x]))]
    unseen = [*(Block(np.full(1600, -1), 100, each.columns) for each in blocks[:2]), blocks[2]]
    covariances = []
    for entries in (10**9, 0):
        monkeypatch.setattr(posterior, "_EXACT_ENTRIES", entries)
        fit = MixedModel(blocks, 1600).solve(rng.normal(size=1600), [9 * spread**2, spread**2, 1], 1.0)
        covariances.append(fit.covariance)
    exact, truncated = covariances
    assert truncated.loadings.shape[1] < exact.loadings.shape[1] / 4
    np.testing.assert_allclose(exact.variance(blocks), fit.leverages, rtol=1e-6)
    np.testing.assert_allclose(truncated.variance(blocks), fit.leverages, rtol=0.1)
    np.testing.assert_allclose(truncated.variance(unseen), exact.variance(unseen))


@pytest.mark.parametrize("n_thin", [2, 3])
def test_columns_with_about_a_row_to_a_level_do_not_take_the_noise(n_thin, request):
    rng, n = np.random.default_rng(0), 500
    blocks = [Block(rng.integers(size, size=n), size, None) for size in (20, *[1500] * n_thin)]
    y = rng.normal(size=n) + sum(rng.normal(0, 0.7, each.n_levels)[each.levels] for each in blocks)
    request.getfixturevalue("iterative")
    fit, dense = MixedModel(blocks, n).reml(y), Dense(blocks, np.ones((n, 1)), y, np.ones(n))
    assert len(fit.point.equations.arrangement.nests) >= n_thin
    assert fit.n_steps < 15
    assert dense.log_evidence(fit.variances, fit.noise) > dense.log_evidence([0.49] * len(blocks), 1.0) - 1


@pytest.mark.parametrize(("ranks", "ratio"), [((120, 90), 3.0), ((300, 280), 1e6), ((400, 400, 400), 2.0)])
def test_the_overlap_of_nests_is_that_of_random_subspaces(ranks, ratio):
    rng, n, ranks = np.random.default_rng(0), 400, np.array(ranks, float)
    bases = [np.linalg.qr(rng.normal(size=(n, int(rank))))[0] for rank in ranks]
    values, axes = np.linalg.eigh(np.eye(n) + ratio * sum(each @ each.T for each in bases))
    found, slopes = overlap(ranks, np.full(len(ranks), 1 / (1 + ratio)), np.full(len(ranks), n))
    assert found == pytest.approx(np.log(values).sum() - ranks.sum() * np.log1p(ratio), rel=0.03)
    trace = np.square(axes.T @ bases[0]).sum(axis=1) @ (1 / values)
    assert ranks[0] / (1 + ratio) * (1 + slopes[0] / (1 + ratio)) == pytest.approx(trace, rel=0.03)
