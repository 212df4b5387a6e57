"""The public data sets, read from a folder laid out as docs/validation.md describes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

import numpy as np
import pandas as pd

from convexmtl.core.arrays import Floats, Ints, Shape
from convexmtl.core.problem import Problem, ProblemOptions

DEFAULT_FOLDER = Path(__file__).parents[2] / "shared" / "data"


@dataclass(frozen=True)
class Rows:
    x: Floats
    y: Floats
    tasks: Ints
    task_shape: Shape

    def take(self, rows: Ints) -> Rows:
        return Rows(self.x[rows], self.y[rows], self.tasks[rows], self.task_shape)

    def sample(self, n_rows: int, seed: int = 0) -> Rows:
        return self.take(np.random.default_rng(seed).permutation(len(self.y))[:n_rows])

    def standardised(self) -> Rows:
        """Every column and the target at mean 0 and variance 1. A constant column stays as it is."""
        spread = self.x.std(axis=0)
        x = np.where(spread > 0, (self.x - self.x.mean(axis=0)) / np.where(spread > 0, spread, 1), self.x)
        return Rows(x, (self.y - self.y.mean()) / self.y.std(), self.tasks, self.task_shape)

    def problem(self, **options: Unpack[ProblemOptions]) -> Problem:
        return Problem(self.x, self.y, self.tasks, self.task_shape, **options)


def school_table(folder: Path) -> pd.DataFrame:
    return pd.read_csv(folder / "school" / "school.csv")


def restaurant_table(folder: Path) -> pd.DataFrame:
    return pd.read_csv(folder / "restaurant" / "restaurant_45.csv")


def school(folder: Path) -> Rows:
    """24 features × 139 schools × 3 years. An unknown verbal-reasoning band gets no indicator."""
    table = school_table(folder)
    table["vr_band"] = table["vr_band"].mask(table["vr_band"] == "unknown")
    return _rows(table, "score", ["school", "year"])


def restaurant(folder: Path) -> Rows:
    """45 features × 3 aspects × 138 consumers."""
    return _rows(restaurant_table(folder), "rating", ["aspect", "consumer"])


def movielens(folder: Path, part: str, split: str = "ua") -> pd.DataFrame:
    """Columns user, film and rating of a split's "base" or "test"; labels count from 1."""
    names = ["user", "film", "rating"]
    return pd.read_csv(folder / "ml-100k" / f"{split}.{part}", sep="\t", names=names, usecols=range(3))


def _rows(table: pd.DataFrame, target: str, tasks: list[str]) -> Rows:
    x = pd.get_dummies(table.drop(columns=[target, *tasks])).to_numpy(float)
    levels = np.column_stack([pd.factorize(table[name], sort=True)[0] for name in tasks])
    return Rows(x, table[target].to_numpy(float), levels, tuple(int(top) + 1 for top in levels.max(axis=0)))
