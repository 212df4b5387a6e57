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
    return table.sample(frac=1, random_state=0, ignore_index=True).reset_index(names="row")


COLUMNS = ["task1", "task2", "x1", "x2", "x3", "colour"]


@pytest.mark.parametrize(
    ("target", "weight", "weighting"),
    [("y", None, "samples"), ("y", "weight", "tasks"), (["y", "other"], "count", "samples")],
)
def test_the_model_is_the_one_in_memory(make, table, target, weight, weighting):
    lazy = dd.from_pandas(table, npartitions=7)
    lazy, table = (each[~each["row"].between(170, 350)] for each in (lazy, table))  # a partition is empty
    in_memory, on_dask = (
        make(weighting=weighting).fit(each[COLUMNS], each[target], weight and each[weight])
        for each in (table, lazy)
    )
    assert len(on_dask.problem_.y) < len(in_memory.problem_.y)
    assert on_dask.alpha_ == pytest.approx(in_memory.alpha_, rel=1e-4)
    assert on_dask.solution_.objective == pytest.approx(in_memory.solution_.objective, rel=1e-5)
    pd.testing.assert_series_equal(on_dask.task_counts_, in_memory.task_counts_, check_index_type=False)
    predictions = on_dask.predict(lazy).compute()
    assert predictions.index.equals(table.index)
    np.testing.assert_allclose(predictions, in_memory.predict(table), rtol=1e-4)


def test_what_needs_the_rows_is_refused(make, table):
    lazy = dd.from_pandas(table, npartitions=3)
    with pytest.raises(ValueError, match="needs the squared loss"):
        make(loss="huber").fit(lazy[COLUMNS], lazy["y"])
    with pytest.raises(ValueError, match="y must be a Dask Series"):
        make().fit(lazy[COLUMNS], table["y"])
    with pytest.raises(TypeError, match="compute"):
        MultilinearClassifier("task1").fit(lazy[COLUMNS], lazy["y"] > 51)
