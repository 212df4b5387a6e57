"""What people with grouped data use today: lme4's mixed models, and gradient boosting."""

import subprocess
import tempfile
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.model_selection import KFold, ParameterGrid, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder

from convexmtl.columns import FeatureEncoder
from convexmtl.core.arrays import Floats
from validation.benchmarks.harness import timed

LME4 = """
suppressMessages(library(lme4))
arguments <- commandArgs(trailingOnly = TRUE)
rows <- read.csv(file.path(arguments[1], "rows.csv"))
tasks <- startsWith(names(rows), "t")
rows[tasks] <- lapply(rows[tasks], factor)
known <- !is.na(rows$y)
control <- lmerControl(calc.derivs = FALSE)
seconds <- system.time(model <- lmer(as.formula(arguments[2]), rows[known, ], control = control))[["elapsed"]]
predictions <- predict(model, rows[!known, ], allow.new.levels = TRUE)
cat(seconds, predictions, file = file.path(arguments[1], "answer.txt"), sep = "\\n")
"""
BOOSTING_GRID = {"max_leaf_nodes": [4, 12, 31], "min_samples_leaf": [10, 40]}
MOST_CATEGORIES = 255  # that scikit-learn's boosting takes


@dataclass(frozen=True)
class Split:
    train: pd.DataFrame
    train_y: Floats
    test: pd.DataFrame
    test_y: Floats
    tasks: list[str]

    def encoded(self) -> pd.DataFrame:
        """Training rows, then test rows: standardised features x0, x1, … and task levels t0, t1, …."""
        both = pd.concat([self.train, self.test], ignore_index=True)
        x = FeatureEncoder.fit(self.train.drop(columns=self.tasks)).transform(both)
        levels = {f"t{k}": both[name].astype("category").cat.codes for k, name in enumerate(self.tasks)}
        return pd.DataFrame(x).add_prefix("x").assign(**levels)


def groupings(tasks: pd.DataFrame) -> list[list[str]]:
    """Each task column, and each pair of them that is crossed and repeats."""
    pairs = (tasks[list(pair)] for pair in combinations(tasks, 2))
    repeating = (
        each for each in pairs if each.nunique().max() < len(each.drop_duplicates()) < len(tasks) / 2
    )
    return [*([name] for name in tasks), *(list(each) for each in repeating)]


def lme4(split: Split, *, slopes: bool = False) -> tuple[Floats, float]:
    """Predictions and `lmer`'s own time: fixed slopes, and random intercepts per level and repeating pair.

    With `slopes`, also an independent random slope for each feature along the task column with most levels.
    """
    rows = split.encoded()
    features, tasks = rows.filter(regex="^x").columns, rows.filter(regex="^t")
    terms = ["1", *features, *(f"(1 | {':'.join(each)})" for each in groupings(tasks))]
    if slopes:
        terms += [f"(0 + {feature} | {tasks.nunique().idxmax()})" for feature in features]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        rows.assign(y=pd.Series(split.train_y)).to_csv(folder / "rows.csv", index=False)
        (folder / "fit.R").write_text(LME4, encoding="utf-8")
        command = ["Rscript", folder / "fit.R", folder, "y ~ " + " + ".join(terms)]
        finished = subprocess.run(command, capture_output=True, text=True, check=False)
        if finished.returncode:
            raise SystemExit(f"lme4 failed:\n{finished.stderr}")
        answer = np.loadtxt(folder / "answer.txt")
    return answer[1:], float(answer[0])


def boosting(split: Split) -> tuple[Floats, float]:
    """Predictions and time. Tree size and count are tuned on a fifth of the training rows, then refitted.

    Each task column is given as the mean target of its level, and where the levels are few enough that
    it is allowed, the tuning also tries it as a category.
    """
    rows = split.encoded()
    tasks = list(rows.filter(regex="^t"))
    few = [task for task in tasks if rows[task].nunique() <= MOST_CATEGORIES]
    train, test = rows[: len(split.train)], rows[len(split.train) :]

    def pipeline(categories, max_iter=300, **options):
        means = TargetEncoder(target_type="continuous", cv=KFold(5, shuffle=True, random_state=0))
        columns = make_column_transformer(
            ("passthrough", categories), (means, tasks), remainder="passthrough"
        )
        trees = HistGradientBoostingRegressor(
            max_iter=max_iter, categorical_features=[*range(len(categories))] or None, early_stopping=False
        )
        return make_pipeline(columns, trees.set_params(random_state=0, **options))

    def tuned():
        kept, held, kept_y, held_y = train_test_split(train, split.train_y, test_size=0.2, random_state=0)
        trials = []
        for options in ParameterGrid(BOOSTING_GRID | {"categories": [[], few] if few else [[]]}):
            model = pipeline(**options).fit(kept, kept_y)
            errors = [np.mean((z - held_y) ** 2) for z in model[-1].staged_predict(model[0].transform(held))]
            trials.append((min(errors), options | {"max_iter": 1 + int(np.argmin(errors))}))
        return pipeline(**min(trials, key=lambda trial: trial[0])[1]).fit(train, split.train_y)

    model, seconds = timed(tuned)
    return model.predict(test), seconds
