import numpy as np
import pandas as pd
import pytest

from convexmtl import complete
from convexmtl.completion.bounds import Bounds
from convexmtl.completion.tables.gaussian import Gaussian
from convexmtl.completion.tables.row_kernel import Inputs, RowKernel, _distances


def holed(truth, share=0.15):
    missing = np.random.default_rng(1).random(truth.shape) < share
    return np.where(missing, np.nan, truth), missing


def test_bent_relations_are_followed_whatever_the_order_of_rows_and_axes(curved, rms):
    table, missing = holed(curved)
    filled, std = complete(table, return_std=True)
    assert rms(((filled - curved) / curved.std(axis=0))[missing]) < 0.5  # a linear model has 0.65
    assert 0.84 < np.mean(abs(filled - curved)[missing] <= 1.645 * std[missing]) < 0.96
    order = np.random.default_rng(0).permutation(300)
    np.testing.assert_array_equal(complete(table[order].T).T, filled[order])


def test_a_table_in_time_order_is_interpolated(rms):
    rng = np.random.default_rng(0)
    walks = rng.normal(size=(300, 3)).cumsum(axis=0)
    table, missing = holed(walks)
    assert rms((complete(table) - walks)[missing]) < 1  # the mean of both neighbours has 0.71


@pytest.mark.parametrize("n_groups", [2, 5, 100])
def test_text_and_truth_values_inform(rms, n_groups):
    rng = np.random.default_rng(0)
    group, on, x = rng.integers(n_groups, size=600), rng.random(600) < 0.5, rng.normal(size=600)
    truth = np.linspace(-3, 3, n_groups)[rng.permutation(n_groups)][group] + 2 * on + x
    frame = pd.DataFrame(
        {"group": [f"g{k}" for k in group], "on": on, "x": x, "y": truth + 0.3 * rng.normal(size=600)}
    )
    frame.loc[:99, "y"] = np.nan
    assert rms((complete(frame)["y"] - truth)[:100]) < 0.4


def test_thin_columns_stay_near_their_values():
    n = np.nan
    people = pd.DataFrame(
        {
            "height": [n, n, n, 1.62, 1.75, 1.83],
            "weight": [81, 58, 90, 61, n, 84],
            "age": [52, 23, 61, 35, 44, 29],
        }
    )
    filled, std = complete(people, return_std=True)
    np.testing.assert_allclose(filled["height"], 1.73, atol=0.2)
    assert (std["height"][:3] > 0.04).all()
    flags = np.column_stack([np.random.default_rng(0).normal(5e4, 5e3, (100, 2)), [1] * 8 + [n] * 92])
    assert (complete(flags)[:, 2] == 1).all()


def test_only_possible_values_are_filled():
    rng = np.random.default_rng(0)
    whole = rng.uniform(200, 900, 40)
    share = np.r_[0.99, rng.random(39)]
    table = np.column_stack([whole, whole * share, share, 100 * share, rng.integers(1, 8, 40), share - 0.5])
    table[1, 1:] = table[2, 0] = np.nan
    missing, bounds = np.isnan(table), Bounds.of(table, 1)
    np.testing.assert_allclose(bounds.place(np.full(6, 1e4), missing, table), [whole[1], 1, 100, 7, 1e4, 1e4])
    np.testing.assert_allclose(bounds.place(np.full(6, -9.0), missing, table), [0, 0, 0, 1, -9, table[2, 1]])


def test_leaving_out_a_column_is_conditioning_without_it():
    z, _ = holed(np.random.default_rng(0).normal(size=(40, 5)).cumsum(axis=1), 0.3)
    model = Gaussian.fit(z)
    filled, doubts = model.given(z).without(2)
    covariance = np.linalg.inv(model.precision)
    for row, mean, variance in zip(z, filled, doubts, strict=True):
        seen = ~np.isnan(row) & (np.arange(5) != 2)
        slopes = np.linalg.solve(covariance[np.ix_(seen, seen)], covariance[seen]).T
        np.testing.assert_allclose(mean, model.mean + slopes @ (row - model.mean)[seen], atol=1e-9)
        np.testing.assert_allclose(variance, np.diag(covariance - slopes @ covariance[seen]), atol=1e-9)


def test_the_slope_of_the_evidence_is_that_of_differences():
    rng = np.random.default_rng(0)
    rows = Inputs(*rng.random((2, 30, 3)), rng.integers(3, size=(30, 1)), *rng.random((2, 30)))
    y, first = rng.normal(size=30), RowKernel.first(rows)

    def evidence(logs):
        kernel = RowKernel(*np.split(np.exp(logs), [4, 5]))
        covariance = kernel.among(rows)[0] + np.diag(kernel.noise(rows))
        return -(y @ np.linalg.solve(covariance, y) + np.linalg.slogdet(covariance)[1]) / 2

    differences = [
        (evidence(first._logs + step) - evidence(first._logs - step)) / 2e-5 for step in 1e-5 * np.eye(8)
    ]
    np.testing.assert_allclose(first._slope(rows, _distances(rows), y), differences, atol=1e-3)
