import numpy as np
import pytest

from convexmtl import complete, completion_of
from convexmtl.completion.holdout import hold_out


def holes(kind, shape, seed=0):
    rng = np.random.default_rng(seed)
    if kind == "blackouts":
        return np.broadcast_to((rng.random((shape[1], shape[2] // 4)) < 0.3).repeat(4, axis=1), shape)
    return np.broadcast_to(rng.random(shape if kind == "entries" else (*shape[:2], 1)) < 0.3, shape)


@pytest.mark.parametrize("kind", ["entries", "days", "blackouts"])
def test_counts_are_filled_near_their_expectation_with_honest_bars(sensors, rms, kind):
    expected, counts = sensors
    missing = holes(kind, counts.shape)
    filled, std = complete(np.where(missing, np.nan, counts), return_std=True)
    assert rms((filled - counts)[missing]) < 1.3 * rms((expected - counts)[missing])
    assert filled.min() >= 0
    assert 0.86 < np.mean(abs(filled - counts)[missing] <= 1.645 * std[missing]) < 0.94
    assert std[missing & (expected > 50)].mean() > 3 * std[missing & (expected < 3)].mean()


def test_neither_the_order_of_the_axes_nor_asking_for_bars_changes_a_value(sensors):
    holed = np.where(holes("days", (12, 21, 24)), np.nan, sensors[1])[:, :12]
    turned, _ = complete(holed.transpose(2, 1, 0)[:, None], return_std=True)
    np.testing.assert_array_equal(turned[:, 0].transpose(2, 1, 0), complete(holed))


def test_order_is_used_only_where_there_is_one():
    walks = np.random.default_rng(1).normal(size=(8, 20, 10)).cumsum(axis=1)
    holed = np.where(holes("entries", walks.shape), np.nan, walks)
    shuffled = holed[:, np.random.default_rng(0).permutation(20)]
    assert completion_of(holed, error_bars=False).choices["ordered"] == "axis 1"
    assert completion_of(shuffled, error_bars=False).choices["ordered"] == "no axis"


def test_units_may_lie_along_a_middle_axis(rms):
    rng = np.random.default_rng(1)
    signal = np.einsum("ir,jr,kr->ijk", *(rng.normal(size=(n, 2)) for n in (15, 6, 30)))
    truth, units = 5 + signal / signal.std((0, 2), keepdims=True), np.logspace(-3, 4, 6)[:, None]
    late = np.arange(30) < rng.integers(0, 12, (15, 6, 1))
    filled = complete(np.where(late, np.nan, (truth + 0.1 * rng.normal(size=truth.shape)) * units))
    assert rms((filled / units - truth)[late]) < 0.1


@pytest.mark.parametrize(("shape", "rank"), [((25, 25, 25), 3), ((420, 410), 4)])
def test_exact_low_rank_is_near_the_error_of_its_true_model(rms, shape, rank):
    rng = np.random.default_rng(0)
    factors = [
        np.expand_dims(rng.normal(size=(n, rank)), [*range(-len(shape) + k, -1)]) for k, n in enumerate(shape)
    ]
    truth = np.prod(np.broadcast_arrays(*factors), axis=0).sum(axis=-1) / np.sqrt(rank)
    missing = rng.random(shape) < 0.8
    filled = complete(np.where(missing, np.nan, truth + 0.1 * rng.normal(size=shape)))
    assert rms((filled - truth)[missing]) < 1.5 * 0.1 * np.sqrt(rank * sum(shape) / (~missing).sum())


def test_a_late_block_of_a_panel_follows_its_factors(rms):
    rng = np.random.default_rng(5)
    factors = np.column_stack([np.ones(40), rng.normal(size=(40, 2)).cumsum(axis=0) / 3])
    truth = (rng.normal(size=(80, 3)) + (np.arange(80) < 8)[:, None]) @ factors.T
    holed = truth + 0.5 * rng.normal(size=truth.shape)
    holed[:8, 25:] = np.nan
    oracle = factors @ np.linalg.lstsq(factors[:25], holed[:8, :25].T)[0]
    assert rms((complete(holed) - truth)[:8, 25:]) < 1.3 * rms((oracle.T - truth[:8])[:, 25:])


def test_entries_are_held_out_in_the_shape_of_the_holes():
    shape, rng = (12, 21, 24), np.random.default_rng(0)
    for kind, axis in (("days", 2), ("blackouts", 0)):
        held = hold_out(holes(kind, shape), rng)
        assert not (held & holes(kind, shape)).any()
        assert 0.08 < held.mean() < 0.13
        np.testing.assert_array_equal(held.any(axis), held.all(axis))
    late = np.zeros((100, 60), bool)
    late[:10, 35:] = True
    held = hold_out(late, rng)
    assert held[:, 35:].all(axis=1).sum() * 25 == held.sum() > 500
    one_column = (rng.random((500, 1)) < 0.3) & (np.arange(6) == 2)
    assert hold_out(one_column, rng).sum(axis=0).argmax() == 2


def test_a_few_wild_readings_do_no_harm(rms):
    rng = np.random.default_rng(0)
    truth = np.sin(np.add.outer(np.arange(60) / 7, np.arange(50) / 5))
    missing = rng.random(truth.shape) < 0.3
    readings = np.where(rng.random(truth.shape) < 0.003, -99, truth + rng.normal(0, 0.05, truth.shape))
    filled = complete(np.where(missing, np.nan, readings))
    assert rms((filled - truth)[missing]) < 0.05
    np.testing.assert_array_equal(filled[~missing], readings[~missing])


def test_each_kind_of_hole_is_held_out_in_its_share():
    missing = holes("days", (12, 21, 24)) | (np.random.default_rng(1).random((12, 21, 24)) < 0.2)
    held = hold_out(missing, np.random.default_rng(0))
    in_fibres = [
        (mask & both.all(axis=2, keepdims=True)).sum() / mask.sum()
        for mask, both in ((missing, missing), (held, held | missing))
    ]
    assert in_fibres[1] == pytest.approx(in_fibres[0], abs=0.05)


def test_rare_counts_keep_their_total(sensors):
    counts = np.random.default_rng(2).poisson(sensors[0] / 100).astype(float)
    missing = holes("entries", counts.shape)
    filled = complete(np.where(missing, np.nan, counts))
    assert filled[missing].sum() == pytest.approx(sensors[0][missing].sum() / 100, rel=0.12)
