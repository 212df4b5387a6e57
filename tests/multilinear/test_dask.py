import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from convexmtl import MultilinearClassifier


@pytest.fixture(scope="module")
def table(draw):
    table, y = draw(rows_per_task=50)
    rng = np.random.default_rng(0)
    table = table.assign(y=y, other=(1e4 * y).where(rng.random(1200) < 0.7), weight=rng.uniform(0, 2, 1200))
    table = table.assign(count=rng.integers(3, size=1200), x2=table["x2"].where(rng.random(1200) < 0.98))
    table = table.assign(
        curved=y + np.sin(3 * table["x3"]), events=rng.poisson(table["weight"] * np.exp(y / 3 - 15))
    )
    return table.sample(frac=1, random_state=0, ignore_index=True).reset_index(names="row")


COLUMNS = ["task1", "task2", "x1", "x2", "x3", "colour"]


@pytest.mark.parametrize("pilot", [10_000, 500])
@pytest.mark.parametrize(
    ("target", "weight", "options"),
    [
        ("y", None, {}),
        ("y", "weight", {"weighting": "tasks"}),
        (["y", "other"], "count", {}),
        ("curved", None, {}),
        ("events", None, {"exposure": "weight"}),
    ],
)
def test_the_model_is_the_one_in_memory(make, table, target, weight, options, pilot, monkeypatch):
    monkeypatch.setattr("convexmtl.multilinear.data.training.PILOT_ROWS", pilot)
    columns = [*COLUMNS, *(["weight"] if "exposure" in options else [])]
    lazy = dd.from_pandas(table, npartitions=5)
    lazy, table = (each[~each["row"].between(230, 490)] for each in (lazy, table))  # a partition is empty
    in_memory, on_dask = (
        make(cv=3, **options).fit(each[columns], each[target], weight and each[weight])
        for each in (table, lazy)
    )
    assert on_dask.alpha_ == pytest.approx(in_memory.alpha_, rel=1e-3)
    pd.testing.assert_series_equal(on_dask.task_counts_, in_memory.task_counts_, check_index_type=False)
    for found, expected in zip(
        on_dask.predict(lazy, return_std=True), in_memory.predict(table, return_std=True), strict=True
    ):
        found = found.compute()
        assert found.index.equals(table.index)
        np.testing.assert_allclose(found, expected, rtol=5e-3)


def test_a_pilot_loses_little(make, table, monkeypatch):
    whole = make(exposure="weight").fit(table[[*COLUMNS, "weight"]], table["events"]).predict(table)
    monkeypatch.setattr("convexmtl.multilinear.data.training.PILOT_ROWS", 500)
    piloted = make(exposure="weight").fit(table[[*COLUMNS, "weight"]], table["events"]).predict(table)
    assert np.median(np.abs(np.log(piloted / whole))) < 0.03


def test_copies_count_once(make, table, monkeypatch):
    monkeypatch.setattr("convexmtl.multilinear.data.training.PILOT_ROWS", 500)
    twice = dd.from_pandas(pd.concat([table, table], ignore_index=True), npartitions=3)
    assert make(radius=0).fit(twice[COLUMNS], twice["y"]).n_rows_ == len(table)


def test_what_needs_the_rows_is_refused(make, table):
    lazy = dd.from_pandas(table, npartitions=3)
    with pytest.raises(ValueError, match="needs the squared loss"):
        make(loss="huber").fit(lazy[COLUMNS], lazy["y"])
    with pytest.raises(ValueError, match="y must be a Dask Series"):
        make().fit(lazy[COLUMNS], table["y"])
    with pytest.raises(TypeError, match="compute"):
        MultilinearClassifier("task1").fit(lazy[COLUMNS], lazy["y"] > 51)
