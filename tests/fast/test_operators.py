"""Each matrix-free piece against its dense twin."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, optimize

from convexmtl import Problem
from convexmtl.core.losses import LOSSES
from convexmtl.fast import losses
from convexmtl.fast.admm.thresholding import Thresholding
from convexmtl.fast.factored import operator_norm
from convexmtl.fast.factored.sparse_unfolding import SparseUnfolding
from convexmtl.fast.grouped_rows import GroupedRows
from convexmtl.fast.linalg.block_diagonal import Blocks
from convexmtl.fast.linalg.block_qr import qr
from convexmtl.fast.linalg.singular_values import largest_root
from convexmtl.fast.linalg.subspace_iteration import leading_span, orthonormal
from convexmtl.fast.linalg.symmetric_eigen import eigh


def dense(blocks):
    return blocks.times(np.eye(blocks.columns[-1]))


def check_blocks(sizes, seed):
    rng = np.random.default_rng(seed)
    pieces = [rng.standard_normal(size) * rng.integers(2, size=size[1]) for size in sizes]
    edges = np.vstack(([0, 0], np.cumsum(sizes, axis=0))).T.copy()
    blocks, matrix = (
        Blocks(np.concatenate([each.ravel() for each in pieces]), *edges),
        linalg.block_diag(*pieces),
    )
    u, v = (rng.standard_normal(size) for size in matrix.shape)
    np.testing.assert_allclose(blocks.times(v), matrix @ v, atol=1e-10)
    np.testing.assert_allclose(blocks.transposed_times(u), u @ matrix, atol=1e-10)
    basis, factor = map(dense, qr(blocks))
    np.testing.assert_allclose(basis.T @ factor, matrix, atol=1e-10)
    np.testing.assert_allclose(basis @ basis.T, np.eye(len(basis)), atol=1e-10)
    inverse, white = map(dense, blocks.cholesky(np.full(len(v), 3.0))[:2])
    np.testing.assert_allclose(
        inverse.T @ inverse, np.linalg.inv(np.eye(len(u)) + 3 * matrix @ matrix.T), atol=1e-10
    )
    np.testing.assert_allclose(white, inverse @ matrix, atol=1e-10)


@given(st.lists(st.tuples(st.integers(0, 6), st.integers(1, 6)), min_size=1, max_size=5), st.integers(0, 99))
def test_block_matrices(sizes, seed):
    check_blocks(sizes, seed)


@given(st.integers(0, 999))
def test_nearly_collinear_columns_leave_the_basis_orthonormal(seed):
    rng = np.random.default_rng(seed)
    places = np.column_stack([[22, -100] + 1e-4 * rng.standard_normal((3, 2)), rng.integers(2, size=(3, 5))])
    matrix = np.hstack([places[rng.integers(3, size=9)], rng.integers(2, size=(9, 4))])
    basis, factor = map(dense, qr(Blocks(matrix.ravel(), np.array([0, 9]), np.array([0, 11]))))
    np.testing.assert_allclose(basis @ basis.T, np.eye(len(basis)), atol=1e-12)
    np.testing.assert_allclose(basis.T @ factor, matrix, atol=1e-10)


@pytest.mark.parametrize("dense_speed", [0, 10**9])
@pytest.mark.parametrize("mode", [0, 1])
def test_sparse_products(mode, dense_speed, monkeypatch):
    monkeypatch.setattr("convexmtl.fast.factored.sparse_unfolding._DENSE_SPEED", dense_speed)
    rng = np.random.default_rng(0)
    matrix = rng.standard_normal((7, 9)) * (rng.random((7, 9)) < 0.7)
    left, right = rng.standard_normal((7, 3)), rng.standard_normal((9, 3))
    rows = GroupedRows(Problem.from_tensor(np.where(matrix, matrix, np.nan)))
    unfolding, entries = SparseUnfolding(rows, mode), rows.loss.y
    assert unfolding.sample(left, right) == pytest.approx((left @ right.T)[matrix != 0])
    assert unfolding.times(entries, right) == pytest.approx(matrix @ right)
    assert unfolding.transposed_times(entries, left) == pytest.approx(matrix.T @ left)
    assert np.tril(unfolding.gram(entries)) == pytest.approx(np.tril(matrix @ matrix.T))


@pytest.mark.parametrize("share", [0.5, 1 - 1e-9, 1 + 1e-9, 2])
def test_a_guess_at_the_operator_norm_stands_only_if_it_is_above_it(share):
    matrix = np.random.default_rng(0).standard_normal((40, 50))
    norm = np.linalg.norm(matrix, 2)
    found = largest_root(np.tril(matrix @ matrix.T), share * norm)
    assert found == pytest.approx(max(share, 1) * norm, rel=1e-13)


@given(st.integers(1, 24), st.integers(0, 30), st.integers(-60, 60), st.integers(0, 99))
def test_eigenvalues_of_gram_matrices_of_any_rank_and_size(side, rank, power, seed):
    rng = np.random.default_rng(seed)
    root = rng.standard_normal((side, rank)) * rng.choice([0, 1e-6, 1, 1], (side, 1))
    gram = root @ root.T + (seed % 2) * np.eye(side)  # with repeated eigenvalues, or zeros
    values, rows = eigh(gram * 10.0**power)
    values, rounding = values / 10.0**power, 1e-14 * (1 + gram.trace())
    np.testing.assert_allclose(values, np.linalg.eigvalsh(gram)[::-1], atol=rounding)
    np.testing.assert_allclose(rows @ rows.T, np.eye(side), atol=1e-14)
    np.testing.assert_allclose(rows.T * values @ rows, gram, atol=rounding)


def test_subspace_iteration_finds_the_leading_span_and_survives_a_low_rank():
    sizes = np.r_[9.0, 8.0, np.linspace(0, 1, 20)]
    basis = leading_span(lambda q: sizes[:, None] * q, 22, 2, steps=15)
    assert np.abs(basis[2:]).max() < 1e-10
    basis = orthonormal(np.eye(5)[:, [0, 0, 1]])
    np.testing.assert_allclose(basis.T @ basis, np.eye(3), atol=1e-14)


def test_a_large_block_among_small_ones():
    check_blocks([(3, 2), (260, 100), (2, 4)], 0)


@pytest.mark.parametrize("threshold", [1e-7, 5.0])
@pytest.mark.parametrize("side", [1, 9, 20, 60, 200])
def test_every_route_thresholds_singular_values(side, threshold):
    rng = np.random.default_rng(side)
    thresholding, out = Thresholding(side), np.empty((side, 210))
    matrix = rng.standard_normal((side, 3)) @ rng.standard_normal((3, 210))
    for _ in range(3):
        matrix += 1e-8 * rng.standard_normal(matrix.shape)
        thresholding.decompose(matrix)
        thresholding.shrink(matrix, threshold, out)
    u, s, vt = np.linalg.svd(matrix, full_matrices=False)
    assert np.abs(out - u * (s - threshold).clip(0) @ vt).max() < 1e-10


@pytest.mark.parametrize("name", LOSSES)
@given(y=st.sampled_from([-1.0, 1.0]), s=st.floats(-30, 30), power=st.floats(-2, 4), guess=st.floats(-50, 50))
def test_each_prox_minimises_and_meets_fenchel_young(name, y, s, power, guess):
    loss, step = losses.implement(LOSSES[name], LOSSES[name].targets(np.array([y]))), 10**power
    theta = loss.prox(np.array([s]), step, np.array([guess]))
    z = s + step * theta
    best = optimize.minimize_scalar(
        lambda t: loss.value(np.array([t]))[0] + (t - s) ** 2 / (2 * step), tol=1e-12
    )
    assert z[0] == pytest.approx(best.x, abs=1e-4)
    assert loss.value(z) == pytest.approx(loss.dual(theta) - theta * z, abs=1e-8)


@pytest.mark.parametrize("distance", [1e-3, 0.075, 0.15, 5])
def test_the_poisson_prox_is_the_same_from_near_and_far(distance):
    rng = np.random.default_rng(0)
    y, z, step = rng.poisson(3, 500).astype(float), rng.normal(1, 2, 500), 10 ** rng.uniform(-3, 3, 500)
    theta, guess = y - np.exp(z), z + distance * rng.choice([-1, 1], 500)
    found = losses.Poisson(y).prox(z - step * theta, step, guess)
    assert y - found == pytest.approx(np.exp(z), rel=1e-8)


@pytest.mark.parametrize("slack", [0.3, 1e-2])
def test_the_random_start_bound_is_above_the_norm_and_within_its_slack(slack, monkeypatch):
    monkeypatch.setattr(operator_norm, "_ALWAYS_GRAM", 0)
    monkeypatch.setattr(operator_norm, "_LARGEST_GRAM", 0)
    rng = np.random.default_rng(0)
    tensor = np.where(rng.random((300, 20, 20)) < 0.05, rng.standard_normal((300, 20, 20)), np.nan)
    rows = GroupedRows(Problem.from_tensor(tensor))
    unfolding, norm = SparseUnfolding(rows, 0), np.linalg.norm(np.nan_to_num(tensor).reshape(300, -1), 2)
    bound, certain = operator_norm.upper_bound(unfolding, rows.loss.y, 0.0, slack, 1e-9, rng)
    assert not certain
    assert norm <= bound <= norm * (1 + slack + 1e-12)
    assert operator_norm.estimate(unfolding, rows.loss.y) == pytest.approx(norm, rel=1e-10)
