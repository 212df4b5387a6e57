import numpy as np
import pandas as pd
import pytest

from convexmtl.columns.copies import fingerprints, originals


def find(frame, y):
    return originals(*fingerprints(frame, np.asarray(y, float)[:, None]))


def tables(seed):
    rng = np.random.default_rng(seed)
    group, cell = rng.integers(30, size=900), rng.permutation(2000)[:900]
    groups, cells = pd.DataFrame({"g": group}), pd.DataFrame({"u": cell // 40, "i": cell % 40})
    return {
        "measurements": (groups.assign(x=rng.normal(size=900)), rng.normal(size=900)),
        "replicates": (groups, rng.normal(size=900)),
        "marks": (groups, np.rint(rng.normal(50, 12, 900))),
        "grades": (groups, rng.choice(5, 900, p=[0.04, 0.2, 0.3, 0.3, 0.16])),
        "list prices": (groups, rng.normal(size=30)[group] - (rng.random(900) < 0.2) * rng.random(900)),
        "ratings": (cells, rng.integers(5, size=900)),
        "yes or no": (groups, rng.random(900) < rng.beta(0.3, 0.3, 30)[group]),
        "rare events": (groups, rng.random(900) < 0.01),
        "counts": (groups, rng.poisson(np.exp(rng.normal(size=30))[group])),
    }


@pytest.mark.parametrize("seed", range(5))
def test_rows_that_agree_by_chance_are_observations_and_pasted_ones_are_not(seed):
    for name, (frame, y) in tables(seed).items():
        assert find(frame, y).tolist() == list(range(900)), name
        assert find(pd.concat([frame, frame]), np.r_[y, y]).tolist() == 2 * list(range(900)), name


def test_neither_a_row_number_nor_rounding_hides_a_copy():
    frame, y = tables(0)["measurements"]
    twice = pd.concat([frame, frame.astype({"x": "f4"})]).assign(
        row=range(1800), name=[f"r{k}" for k in range(1800)]
    )
    assert find(twice, np.r_[y, y.round(6)]).tolist() == 2 * list(range(900))


def test_a_price_that_stays_for_some_days_is_no_copy():
    days = pd.DataFrame({"day": pd.date_range("2020", periods=600)})
    assert find(days, np.random.default_rng(0).normal(size=100).repeat(6)).tolist() == list(range(600))


@pytest.mark.parametrize("name", ["measurements", "ratings"])
def test_a_part_pasted_many_times(name):
    frame, y = tables(0)[name]
    rows = np.r_[np.arange(900), np.tile(np.arange(50), 7)]
    assert find(frame.iloc[rows], y[rows]).tolist() == rows.tolist()
