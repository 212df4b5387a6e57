from dataclasses import replace
from itertools import islice

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from convexmtl import GPProblem, MultitaskGP, reference
from convexmtl.gp import slides
from convexmtl.gp.auto import schedule, self_measuring
from convexmtl.gp.auto.evidence import first_guess, maximise_evidence
from convexmtl.gp.auto.parafac import measure_components
from convexmtl.gp.blocks.pattern import pattern_blocks
from convexmtl.gp.blocks.relevance import LevelFeatures
from convexmtl.gp.blocks.spectra import kernel_features, principal_components
from convexmtl.gp.observations import CellSplit, Observations


def low_rank(shape, n, rank, noise, seed=0):
    rng = np.random.default_rng(seed)
    rows, cols = np.divmod(rng.permutation(shape[0] * shape[1])[:n], shape[1])
    u, v = (rng.normal(size=(size, rank)) for size in shape)
    y = np.vecdot(u[rows], v[cols]) / np.sqrt(rank) + noise * rng.normal(size=n)
    return Observations((rows, cols), y, (shape[0] + 1, shape[1] + 1), np.ones(n))


def learned(data, traits):
    """The mixture by the evidence, where each mode's levels have these traits."""
    features = [LevelFeatures.of({"trait": t[: len(s)]}, s) for t, s in zip(traits, data.shares, strict=True)]
    return maximise_evidence(data, first_guess(data, features), seed=0, stage="")


def random_traits(width=2):
    return np.random.default_rng(1).normal(size=(2, 500, width))


def test_the_default_recovers_low_rank_that_no_feature_shows():
    data = low_rank((80, 60), 2_400, rank=3, noise=0.1)
    X = np.column_stack(data.levels)
    errors = MultitaskGP().fit(X[:1_800], data.y[:1_800]).predict(X[1_800:]) - data.y[1_800:]
    assert np.sqrt(np.mean(errors**2)) < 0.14  # least squares at the true rank would give 0.115


def test_the_default_finds_nothing_in_noise():
    data = low_rank((60, 50), 1_500, rank=1, noise=1e3)
    X = np.column_stack(data.levels)
    assert MultitaskGP().fit(X[:1_000], data.y[:1_000]).predict(X[1_000:]).std() < 0.2 * data.y.std()


def test_repeated_cells_get_a_term_of_their_own():
    rng = np.random.default_rng(0)
    X, cells = np.tile(np.argwhere(np.ones((20, 20))), (3, 1)), np.tile(rng.normal(size=400), 3)
    model = MultitaskGP().fit(X, cells + 0.5 * rng.normal(size=len(X)))
    assert model.noise_ == pytest.approx(0.25, rel=0.2)
    assert np.std(model.predict(X) - cells) < 0.32  # the true model gives 0.277


def test_repeats_help_to_predict_cells_that_were_never_seen():
    data, rng = low_rank((60, 40), 1_300, rank=2, noise=0), np.random.default_rng(1)
    X, seen = np.column_stack(data.levels), np.tile(np.arange(800), 3)
    model = MultitaskGP().fit(X[seen], data.y[seen] + 0.4 * rng.normal(size=len(seen)))
    mean, std = model.predict(X[800:], return_std=True)
    assert model.noise_ == pytest.approx(0.16, rel=0.1)
    assert np.sqrt(np.mean((mean - data.y[800:]) ** 2)) < 0.18  # least squares at the true rank: about 0.13
    assert np.sqrt(np.mean(std**2)) == pytest.approx(np.hypot(0.4, 0.15), rel=0.15)


def test_few_cells_with_many_repeats_give_their_means_and_their_noise():
    rng = np.random.default_rng(0)
    X = rng.integers(8, size=(6_000, 2))
    y = pd.Series(rng.normal(size=(8, 8))[*X.T] + 0.5 * rng.normal(size=len(X)))
    model, means = MultitaskGP().fit(X, y), y.groupby([*X.T]).transform("mean")
    standard_error = 0.5 / np.sqrt(len(X) / 64)  # of a cell's mean
    assert np.sqrt(np.mean((model.predict(X) - means) ** 2)) < standard_error / 2
    assert model.noise_ == pytest.approx(np.mean((y - means) ** 2), rel=0.05)


def test_labels_without_observations_change_no_weight():
    data = low_rank((20, 15), 150, rank=1, noise=0.3)
    short, long = (learned(each, random_traits()) for each in (data, replace(data, shape=(500, 400))))
    assert long.variances() == pytest.approx(short.variances(), rel=1e-3)


def test_a_side_table_wider_than_long_keeps_its_leading_components():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(30, 3)) @ rng.normal(size=(3, 50_000))
    components = principal_components(table, rank=5)
    assert_allclose(components @ components.T, table @ table.T, atol=1e-6)


def test_learned_weights_are_as_likely_as_the_true_ones():
    rng, traits = np.random.default_rng(0), random_traits(1)
    data = low_rank((50, 40), 900, rank=1, noise=0)
    rows, cols = data.levels
    y = 0.6 * rng.choice([-1, 1], size=51)[rows] * traits[1, cols, 0] / traits[1, cols, 0].std()
    y += 0.3 * rng.normal(size=41)[cols] + 0.5 * rng.normal(size=900)
    found = learned(replace(data, y=y), traits)
    features = [each.reweighted(np.ones(2)) for each in found.features]
    weights = {("constant", "identity"): 0.09, ("identity", "trait"): 0.36}
    true = replace(found, features=features, weights=weights, noise=0.25)
    evidence, wanted = (
        reference.log_marginal_likelihood(GPProblem(rows, cols, y, each.terms(), each.noise))
        for each in (found, true)
    )
    assert evidence > wanted - 3
    assert found.variances() == pytest.approx(dict.fromkeys(found.variances(), 0) | weights, abs=0.12)


def test_the_slopes_of_a_round_are_its_finite_differences(monkeypatch):
    monkeypatch.setattr(self_measuring, "TOL", 1e-6)
    monkeypatch.setattr(self_measuring, "ROUGH_TOL", 1e-6)
    split = low_rank((30, 25), 500, rank=2, noise=0.3).splits(0.2, 1, np.random.default_rng(0))[0]
    first = learned(split.train, random_traits())
    this = self_measuring.MeasuringRound(first, self_measuring.RoughFit(split.train, first), seed=0)
    slopes = this.slopes(fit := this.fit(self_measuring.Gains(), None), self_measuring.Gains(), split.test)
    assert len(slopes) == 9
    for part, slope in slopes.items():
        down, up = (
            this.fit(self_measuring.Gains({part: s}), fit.residuals).errors(split.test) for s in (-0.05, 0.05)
        )
        assert_allclose(slope, (down - up) / 0.1, atol=1e-3)


def test_self_measuring_rounds_are_the_slides_formulas(monkeypatch):
    monkeypatch.setattr(slides, "_TOL", 1e-6)
    data = low_rank((12, 9), 60, rank=2, noise=0.1)
    side = np.subtract.outer(np.arange(13.0), np.arange(13.0)) ** 2
    filled = np.zeros(data.shape)
    for fit in islice(slides.rounds(data, slides.Setting(0.5, 0.05, 0.01), [side, None]), 3):
        filled[data.levels] = data.y
        a, b = (np.exp(-0.05 * ((m[:-1, None] - m[:-1]) ** 2).sum(axis=2)) for m in (filled, filled.T))
        cross = np.kron(a * np.exp(-0.01 * side[:-1, :-1]), b)[:, np.ravel_multi_index(data.levels, (12, 9))]
        coef = np.linalg.solve(cross[np.ravel_multi_index(data.levels, (12, 9))] + 0.5 * np.eye(60), data.y)
        filled[:-1, :-1] = (cross @ coef).reshape(12, 9)
        assert_allclose(fit.grid[:-1, :-1], filled[:-1, :-1], atol=1e-4)


def test_splits_hold_out_disjoint_observations():
    data = low_rank((20, 20), 100, rank=1, noise=1)
    splits = data.splits(1 / 3, 3, np.random.default_rng(0))
    assert len(np.unique(np.concatenate([split.test.y for split in splits]))) == 100
    for split in splits:
        assert_array_equal(np.sort([*split.train.y, *split.test.y]), np.sort(data.y))


def test_splits_keep_the_repeats_of_a_cell_together():
    data = low_rank((20, 20), 100, rank=1, noise=1).take(np.tile(np.arange(100), 2))
    for split in data.splits(0.1, 3, np.random.default_rng(0)):
        assert len(split.test) == 20
        assert not np.isin(split.test.y, split.train.y).any()


@pytest.mark.parametrize("kernel", ["auto", "self_measuring"])
def test_held_out_targets_never_reach_the_kernels(kernel, monkeypatch):
    """The held-out targets are pure noise, which only a kernel that had seen them could predict."""
    data, rng = low_rank((40, 30), 900, rank=2, noise=0.1), np.random.default_rng(0)
    data.y[600:] = rng.normal(size=300)
    split = CellSplit(data.take(np.arange(600)), data.take(np.arange(600, 900)))
    monkeypatch.setattr(Observations, "splits", lambda *_: [split])
    tuned = (
        schedule.tune(data, [None, None], rng)
        if kernel == "auto"
        else slides.tune(kernel, data, [None, None], rng)
    )
    assert min(tuned.history) > 0.98 * split.test.y.std()


def test_kernel_features_reproduce_the_centred_kernel():
    points = np.random.default_rng(0).normal(size=(40, 2))
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    centring = np.eye(40) - 1 / 40
    features = centring @ kernel_features(points, np.full(40, 1 / 40), rank=40)
    expected = centring @ np.exp(-distances / np.sqrt(np.mean(distances**2))) @ centring
    assert_allclose(features @ features.T, expected, atol=1e-7)


@pytest.mark.parametrize("informative", [False, True])
def test_the_pattern_is_kept_only_where_it_predicts(informative, monkeypatch):
    """Odd and even rows favour different columns. Their slopes differ too, or else slopes are at random."""
    monkeypatch.setattr(schedule, "_HELD_OUT", (100, 20_000))
    rng = np.random.default_rng(0)
    odd = np.arange(400) % 2
    X = np.argwhere(rng.random((400, 20)) < np.where(odd[:, None] == np.arange(20) // 10, 0.5, 0.1))
    slopes = 2 * (odd if informative else rng.permutation(odd)) - 1
    y = slopes[X[:, 0]] * rng.normal(size=20)[X[:, 1]] + 0.5 * rng.normal(size=len(X))
    assert ("pattern" in MultitaskGP().fit(X, y).terms_["row kernel"].tolist()) == informative


@pytest.mark.parametrize("axis", [0, 1])
def test_dropping_a_block_keeps_the_other_terms_and_the_variance_of_biases(axis):
    full = learned(low_rank((20, 15), 150, rank=1, noise=0.3), random_traits())
    less, before = full.without(["trait"], axis), full.variances()
    assert less.features[axis].names == ("constant",)
    before[full.main_effect(axis, "identity")] += before[full.main_effect(axis, "trait")]
    assert less.variances() == pytest.approx({k: v for k, v in before.items() if k[axis] != "trait"})


@pytest.mark.parametrize("shape", [(200, 60), (60, 40, 8)])
def test_a_pattern_is_described_only_if_it_is_not_random(shape):
    rng = np.random.default_rng(0)
    cells = np.argwhere(rng.random(shape) < 0.2)
    assert [list(each) for each in pattern_blocks(cells, shape)] == [["count"]] * len(shape)
    pattern = pattern_blocks(cells[cells[:, 0] % 2 == cells[:, 1] % 2], shape)[0]["pattern"]
    odd = np.arange(shape[0]) % 2 - 0.5
    assert max(abs(np.corrcoef(odd, column)[0, 1]) for column in pattern.T) > 0.9


@pytest.mark.parametrize(("shape", "rank"), [((20, 30, 10), 0), ((20, 30, 10), 3), ((7, 7, 6, 5, 5), 2)])
def test_cp_components_have_the_true_rank_and_directions(shape, rank):
    rng = np.random.default_rng(0)
    levels, factors = (
        rng.integers(shape, size=(1_500, len(shape))).T,
        [rng.normal(size=(n, rank)) for n in shape],
    )
    y = np.prod([each[at] for each, at in zip(factors, levels, strict=True)], axis=0).sum(axis=1)
    y += rng.normal(size=shape[0])[levels[0]] + 0.2 * rng.normal(size=1_500)
    data = Observations(tuple(levels), y, tuple(n + 1 for n in shape), np.ones(1_500))
    found = measure_components(data, y, data.weights)
    assert (len(found.variances) if found else 0) == rank
    for true, fitted in zip(factors, found.factors if found else (), strict=False):
        cosines = (
            true.T @ fitted[:-1] / np.outer(np.linalg.norm(true, axis=0), np.linalg.norm(fitted, axis=0))
        )
        assert np.abs(cosines).max(axis=1).min() > 0.98
