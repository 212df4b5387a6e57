import numpy as np
import pytest

from convexmtl import MultilinearRegressor, datasets


def draw_table(seed=0, rows_per_task=12):
    """Tasks with a rank-one tensor, offsets per level, a category, and features in their own units."""
    sample = datasets.make_regression((3, 6, 4), (1, 1, 1), rows_per_task=rows_per_task, noise=0, seed=1)
    rng = np.random.default_rng(seed)
    drawn = datasets.draw_rows(sample.weights / sample.weights.std(), sample.tasks, noise=0.3, seed=rng)
    table = drawn.frame()
    table["colour"] = rng.choice(["red", "green", "blue"], len(table))
    y = table.pop("y") + table["task1"] % 3 + (table["colour"] == "red") + 50
    return table.assign(x1=100 + 20 * table["x1"], task2=table["task2"].map("abcd".__getitem__)), y


@pytest.fixture(scope="session")
def draw():
    return draw_table


@pytest.fixture(scope="session")
def make():
    """A regressor on the table's tasks, with one cheap norm unless told otherwise."""
    quick = {"tasks": ["task1", "task2"], "norm": "mode:task1", "cv": 2}
    return lambda **options: MultilinearRegressor(**quick | options)


@pytest.fixture(scope="session")
def fitted(make):
    """A model that never saw task (0, "a")."""
    table, y = draw_table()
    return make(norm="auto").fit(table[12:], y[12:])
