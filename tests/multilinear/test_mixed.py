"""The marginal-likelihood ridges, against the likelihood written with dense covariance matrices."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

from convexmtl.multilinear.folds import deal, splits_of
from convexmtl.multilinear.mixed import equations
from convexmtl.multilinear.mixed.blocks import Block, supported_blocks
from convexmtl.multilinear.mixed.likelihood import MixedModel
from convexmtl.multilinear.rows import Rows


def make_rows(seed, n_rows, task_shape, n_features):
    rng = np.random.default_rng(seed)
    tasks = rng.integers(task_shape, size=(n_rows, len(task_shape)))
    x = rng.normal(size=(n_rows, n_features))
    y = 3 + x.sum(axis=1) + rng.normal(size=n_rows)
    for levels, size in zip(tasks.T, task_shape, strict=True):
        y += rng.normal(size=size)[levels] + (x * rng.normal(0, 0.5, (size, n_features))[levels]).sum(axis=1)
    weights = rng.uniform(0.5, 1.5, n_rows)
    folds = deal(np.arange(n_rows), 2, seed)
    return Rows(
        x, y, tasks, weights / weights.mean(), np.ones(n_rows), folds, task_shape, True, (False,) * n_features
    )


def dense_likelihood(rows, blocks):
    """−2 × the restricted log likelihood, as a function of the log ridges."""
    kernels = []
    for block in blocks:
        levels, u = rows.tasks[:, block.columns], rows.x[:, block.features]
        kernels.append((levels[:, None] == levels).all(axis=2) * (u @ u.T if block.features else 1.0))

    def deviance(logs):
        covariance = np.diag(1 / rows.weights) + np.tensordot(np.exp(-logs), kernels, 1)
        basis = np.column_stack([np.ones(len(rows)), rows.y])
        gram = basis.T @ np.linalg.solve(covariance, basis)
        misfit = gram[1, 1] - gram[0, 1] ** 2 / gram[0, 0]
        return np.linalg.slogdet(covariance)[1] + np.log(gram[0, 0]) + (len(rows) - 1) * np.log(misfit)

    return deviance


@pytest.mark.parametrize(
    ("task_shape", "n_features"), [((12,), 0), ((30,), 4), ((60, 3), 2), ((8, 4, 3), 1), ((70, 40), 0)]
)
def test_ridges_maximise_the_likelihood(task_shape, n_features):
    rows = make_rows(0, 130, task_shape, n_features)
    blocks = supported_blocks(rows)
    found = np.log(MixedModel(rows, blocks).estimate(rows.y).ridges)
    deviance = dense_likelihood(rows, blocks)
    best = minimize(deviance, np.zeros(len(blocks)), bounds=[(-10, 20)] * len(blocks))
    assert deviance(found) <= best.fun + 0.05


def test_large_crossed_columns_get_nearly_the_exact_ridges(monkeypatch):
    rows = make_rows(1, 2000, (200, 150), 1)
    blocks = supported_blocks(rows)
    exact = MixedModel(rows, blocks)
    monkeypatch.setattr(equations, "BORDER_WORK", 0)
    split = MixedModel(rows, blocks)
    assert (len(exact.equations.families), len(split.equations.families)) == (1, 2)
    approximate, truth = split.estimate(rows.y), exact.estimate(rows.y)
    np.testing.assert_allclose(approximate.ridges, truth.ridges, rtol=0.15)
    assert np.var(approximate.fitted - truth.fitted) < 1e-3 * truth.noise


def test_variances_are_recovered_at_tens_of_thousands_of_levels():
    rows = make_rows(2, 150_000, (20_000, 10_000), 0)
    estimate = MixedModel(rows, supported_blocks(rows)).estimate(rows.y)
    np.testing.assert_allclose(estimate.variances, [1, 1], rtol=0.06)


def test_pairs_get_offsets_only_if_they_repeat():
    grid = np.indices((6, 5)).reshape(2, -1).T
    once = replace(make_rows(0, 30, (6, 5), 0), tasks=grid)
    nested = replace(once, tasks=grid[:, [0, 0]] // [1, 2], task_shape=(6, 3))
    for rows in (once, nested, Rows.concatenate([once, once])):
        assert supported_blocks(rows) == [Block((0,)), Block((1,))]
    assert Block((0, 1)) in supported_blocks(Rows.concatenate([once, replace(once, y=-once.y)]))


@given(st.integers(0, 1000), st.integers(0, 3))
def test_pseudo_rows_keep_every_moment(seed, n_features):
    rows = make_rows(seed, 120, (3, 2), n_features)
    halves = [rows.take(np.arange(120) < 50).reduced(), rows.take(np.arange(120) >= 50).reduced()]
    reduced = Rows.concatenate(halves).reduced()

    def moments(each):
        values = np.column_stack([np.ones(len(each)), each.x, each.y])
        total = np.zeros((3, 2, 2, n_features + 2, n_features + 2))
        np.add.at(total, (*each.tasks.T, each.folds), np.einsum("n,ni,nj->nij", each.weights, values, values))
        return total

    assert len(reduced) <= 12 * (n_features + 2)
    np.testing.assert_allclose(moments(reduced), moments(rows), atol=1e-10)


@given(st.integers(0, 2**31 - 1), st.integers(2, 10))
def test_each_run_of_rows_is_dealt_to_every_fold(seed, n_folds):
    folds = deal(np.arange(200 * n_folds), n_folds, seed).reshape(200, n_folds)
    assert (np.sort(folds) == np.arange(n_folds)).all()
    assert len(set(folds[:, 0])) == n_folds


@pytest.mark.parametrize(
    ("rows_each", "n_features", "n_splits"),
    [(1, 0, 5), (300, 20, 2), (5_000, 0, 1), (200, 50, 2), (200, 500, 1), (50, 5_000, 4)],
)
def test_folds_are_scored_until_enough_rows_are_held_out(rows_each, n_features, n_splits):
    splits = splits_of(deal(np.arange(100), 5, 0), np.full(100, rows_each), n_features)
    assert [(len(kept), len(held_out)) for kept, held_out in splits] == [(80, 20)] * n_splits
