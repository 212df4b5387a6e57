import json

import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

from convexmtl import MultilinearRegressor, TooLargeError, datasets, load
from convexmtl.cli import main
from convexmtl.multilinear.data import distributed

TASKS = ["task1", "task2"]
QUICK = {"tasks": TASKS, "norm": "latent", "cv": 3}
FLAGS = "--target y --tasks task1 task2 --norm latent --cv 3 --json"


@pytest.fixture(scope="module", autouse=True)
def small_pilot():
    """So that these tables count as large ones."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("convexmtl.multilinear.data.training.PILOT_ROWS", 500)
        yield


@pytest.fixture(scope="module")
def table():
    """Sorted by task, so that no partition has every label; with a category and missing values."""
    frame = datasets.make_regression((3, 5, 4), (2, 2, 2), rows_per_task=90, missing_tasks=0.2).frame()
    rng = np.random.default_rng(0)
    frame = frame[rng.random(len(frame)) < 0.5 + frame["task2"] / 8].reset_index(drop=True)
    kind = np.where(frame.index < 100, "early", rng.choice(["a", "b"], len(frame)))
    return frame.assign(
        task1="shop " + frame["task1"].astype(str), x3=frame["x3"].mask(frame.index > 900), kind=kind
    )


@pytest.fixture(scope="module")
def expected(table):
    return fit(table).predict(table)


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "protocol": "tcp", "processes": False}
    # With no dashboard the scheduler still answers HTTP, by default on a fixed port that may be taken.
    options |= {"dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        yield cluster


@pytest.fixture
def folder(table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spoiled = pd.concat([table, table.tail(3).assign(y=np.nan)], ignore_index=True)
    dd.from_pandas(spoiled, 5).to_parquet("rows")


def fit(frame, **options):
    return MultilinearRegressor(**QUICK | options).fit(frame.drop(columns="y"), frame["y"])


def command(line, capsys):
    status = main(line.split())
    out, err = capsys.readouterr()
    assert status == 0, err
    return json.loads(out)


@pytest.mark.parametrize(
    "options",
    [{}, {"standardize": False, "effects": None, "alpha": 0.01}, {"tasks": None}],
    ids=str,
)
def test_the_same_model_as_in_memory(table, options):
    ours, theirs = fit(dd.from_pandas(table, 7), **options), fit(table, **options)
    pd.testing.assert_series_equal(ours.task_counts_, theirs.task_counts_, check_index_type=False)
    pd.testing.assert_frame_equal(ours.cv_results_, theirs.cv_results_, rtol=1e-3)
    np.testing.assert_allclose(ours.predict(table), theirs.predict(table), atol=1e-3)
    assert ours.solution_.objective == pytest.approx(theirs.solution_.objective, rel=1e-4)


def test_empty_partitions_and_no_features(table):
    lazy = dd.from_pandas(table[[*TASKS, "y"]], 9)
    ours, theirs = (fit(each[each["task1"] != "shop 0"]) for each in (lazy, lazy.compute()))
    assert ours.solution_.objective == pytest.approx(theirs.solution_.objective, rel=1e-4)
    assert len(ours.problem_.y) <= 2 * 3 * len(ours.task_counts_)


def test_each_partition_is_read_three_times(table):
    read = []

    def partition(number):
        read.append(number)
        return table[number::3]

    fit(dd.from_map(partition, range(3), meta=table.head(0)), alpha=0.01)
    assert sorted(read) == [0, 0, 0, 1, 1, 1, 2, 2, 2]


def test_predictions_are_lazy(table):
    model = fit(table, alpha=0.01)
    predictions = model.predict(dd.from_pandas(table, 4))
    assert isinstance(predictions, dd.Series)
    np.testing.assert_array_equal(predictions.compute(), model.predict(table))


def test_too_many_reduced_rows_are_refused(table, monkeypatch):
    monkeypatch.setattr(distributed, "MAX_REDUCED_ENTRIES", 100)
    with pytest.raises(TooLargeError, match="too many tasks"):
        fit(dd.from_pandas(table, 2))


def test_partitions_and_folds_run_on_a_cluster(table, expected, cluster):
    with Client(cluster) as client, joblib.parallel_config(backend="dask"):
        model = fit(dd.from_pandas(table, 5), n_jobs=-1)
        groups = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.task_prefixes))
    assert "_reduce" in groups or "reduce" in groups
    assert any("score" in name for name in groups)
    np.testing.assert_allclose(model.predict(table), expected, atol=1e-3)


def test_a_folder_on_the_command_line(table, expected, folder, capsys):
    summary = command(f"fit rows {FLAGS} --holdout 0.2 --out model.npz", capsys)
    assert (summary["rows"], summary["rows_left_out"]) == (len(table), {"no target or label": 3})
    assert summary["holdout"]["rows"] == pytest.approx(len(table) / 5, rel=0.2)
    assert summary["holdout"]["scores"]["y"]["model"]["explained_variance"] > 0.5
    np.testing.assert_allclose(load("model.npz").predict(table), expected, atol=1e-3)


def test_a_scheduler_on_the_command_line(table, expected, folder, cluster, capsys):
    address = f"--scheduler {cluster.scheduler_address}"
    command(f"fit rows {FLAGS} {address} --out model.npz", capsys)
    assert (
        command(f"predict model.npz rows {address} --out predicted --json", capsys)["rows"] == len(table) + 3
    )
    predicted = dd.read_parquet("predicted").compute()
    assert list(predicted.columns) == [*table.columns, "prediction"]
    np.testing.assert_allclose(predicted["prediction"].to_numpy(float)[:-3], expected, atol=1e-3)
