"""What an expert fits to a grouped table: a mixed model, GPBoost and CatBoost, with logs and splines by hand."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import catboost
import gpboost
import numpy as np
import pandas as pd
from sklearn.preprocessing import SplineTransformer

from convexmtl.core.arrays import Floats, Ints
from validation.benchmarks.grouped_tables import GroupedTable

FEW_LEVELS = 16  # up to which trees get a task column as indicators


@dataclass(frozen=True)
class Trial:
    """A table with its `new` rows held out."""

    table: GroupedTable
    new: np.ndarray

    @cached_property
    def old(self) -> Ints:
        return np.flatnonzero(~self.new)

    @cached_property
    def y(self) -> Floats:
        """NaN on the new rows; the logarithm of a positive amount."""
        y = np.where(self.new, np.nan, self.table.rows[self.table.target])
        return np.log(y) if self.table.kind == "positive" else y

    @cached_property
    def offset(self) -> Floats:
        return (
            np.log(self.table.rows["exposure"].to_numpy(float))
            if self.table.exposure
            else np.zeros(len(self.new))
        )

    def early_stopping(self) -> tuple[Ints, Ints]:
        """The training rows to fit, and the fifth to stop on."""
        order = self.old[np.random.default_rng(1).permutation(len(self.old))]
        return order[len(order) // 5 :], order[: len(order) // 5]

    def features(self, *, trees: bool) -> pd.DataFrame:
        table, rows = self.table, self.table.rows
        x = rows.drop(columns=[table.target, *table.tasks, *filter(None, [table.exposure])])
        if table.time in table.tasks and (trees or table.time not in ("month", "week")):
            x["t"] = rows[table.time]
        if table.within:
            x["series"] = rows[table.within]
        for name in table.tasks if trees else ():
            if rows[name].nunique() <= FEW_LEVELS and name not in (table.group, table.time, table.within):
                x[f"level of {name}"] = rows[name].astype(str)
        return pd.get_dummies(x, drop_first=not trees, dtype=float)

    def fixed_effects(self) -> Floats:
        x, time = self.features(trees=False), self.table.time
        skewed = x.columns[(x.min() > 0) & (x.skew() > 2) & (x.nunique() > 20)]
        x[skewed] = np.log(x[skewed])
        if self.table.within:
            x = x.join(x.filter(like="series_").mul(x["t"] - x["t"].mean(), axis=0), rsuffix=" × t")
        if self.table.growth == "curve":
            spline = SplineTransformer(4, extrapolation="linear", include_bias=False).fit(
                x[[time]].iloc[self.old]
            )
            x = x.drop(columns=time).join(
                pd.DataFrame(spline.transform(x[[time]]), x.index).add_prefix("spline ")
            )
        known = x.iloc[self.old]
        varied = ((x - known.mean()) / known.std(ddof=0)).loc[:, known.std() > 0]
        return np.column_stack([np.ones(len(x)), varied])

    @cached_property
    def _groups(self) -> Ints:
        """Each task column, and each pair of them that repeats."""
        rows, tasks, most = self.table.rows, self.table.tasks, min(0.6 * len(self.old), 1_500)
        pairs = [
            [*pair]
            for pair in combinations(tasks, 2)
            if len(rows.iloc[self.old].value_counts([*pair])) < most
        ]
        return np.column_stack([rows.groupby(by).ngroup() for by in (*tasks, *pairs)])

    def grouping(self, rows: Ints, suffix: str = "") -> dict:
        """GPBoost's arguments for the groups of `rows`, and for a random slope on time where there is growth."""
        found = {f"group_data{suffix}": self._groups[rows]}
        if self.table.growth:
            time = self.table.rows[self.table.time]
            slope = (time - time.iloc[self.old].mean()) / time.iloc[self.old].std()
            found[f"group_rand_coef_data{suffix}"] = slope.to_numpy()[rows, None]
        return found

    def random_effects(self, rows: Ints, likelihood: str) -> gpboost.GPModel:
        slopes = {"ind_effect_group_rand_coef": [1]} if self.table.growth else {}
        return gpboost.GPModel(
            likelihood=likelihood, matrix_inversion_method="cholesky", **self.grouping(rows), **slopes
        )


def mixed_model(trial: Trial) -> Floats:
    kind, x, old, new = trial.table.kind, trial.fixed_effects(), trial.old, np.flatnonzero(trial.new)
    model = trial.random_effects(
        old, {"count": "negative_binomial", "binary": "bernoulli_logit"}.get(kind, "gaussian")
    )
    offsets = {"offset": trial.offset[old], "offset_pred": trial.offset[new]} if trial.table.exposure else {}
    model.fit(trial.y[old], x[old], offset=offsets.get("offset"), params={"maxit": 100})
    answer = model.predict(X_pred=x[new], predict_var=True, **trial.grouping(new, "_pred"), **offsets)
    return np.exp(answer["mu"] + answer["var"] / 2) if kind == "positive" else answer["mu"]


def boosted_mixed_model(trial: Trial) -> Floats:
    kind, x, new = trial.table.kind, trial.features(trees=True).to_numpy(float), np.flatnonzero(trial.new)
    y = np.log(trial.y + 0.5) - trial.offset if kind == "count" else trial.y
    likelihood = "bernoulli_logit" if kind == "binary" else "gaussian"
    options = {
        "learning_rate": 0.1,
        "num_leaves": 12,
        "min_data_in_leaf": 10,
        "line_search_step_length": True,
    }
    options |= {"verbose": -1, "metric": "binary_logloss" if kind == "binary" else "mse"}
    fitted, watched = trial.early_stopping()
    effects, rows = trial.random_effects(fitted, likelihood), gpboost.Dataset(x[fitted], y[fitted])
    effects.set_prediction_data(**trial.grouping(watched, "_pred"))
    watch = {
        "valid_sets": gpboost.Dataset(x[watched], y[watched], reference=rows),
        "early_stopping_rounds": 15,
    }
    n_trees = (
        gpboost.train(options, rows, 200, gp_model=effects, verbose_eval=False, **watch).best_iteration or 1
    )
    rows, effects = gpboost.Dataset(x[trial.old], y[trial.old]), trial.random_effects(trial.old, likelihood)
    model = gpboost.train(options, rows, n_trees, gp_model=effects)
    answer = model.predict(x[new], predict_var=True, pred_latent=False, **trial.grouping(new, "_pred"))
    if kind in ("real", "binary"):
        return answer["response_mean"]
    return (
        np.exp(answer["response_mean"] + answer["response_var"] / 2 + trial.offset[new])
        - (kind == "count") / 2
    )


def boosted_trees(trial: Trial) -> Floats:
    table, x = trial.table, trial.table.rows.drop(columns=trial.table.target)
    if table.time in table.tasks:
        x["t"] = x[table.time]
    labels = [*{*table.tasks, *x.select_dtypes(exclude="number")}]
    x[labels] = x[labels].astype(str).astype(object)
    options = {"learning_rate": 0.1, "depth": 5, "max_ctr_complexity": 2, "one_hot_max_size": FEW_LEVELS}
    options |= {"verbose": 0, "allow_writing_files": False}
    options["loss_function"] = {"count": "Poisson", "binary": "Logloss"}.get(table.kind, "RMSE")
    base = (
        trial.offset + np.log(np.nansum(trial.y) / np.exp(trial.offset[trial.old]).sum())
        if table.kind == "count"
        else None
    )

    def pool(rows: Ints) -> catboost.Pool:
        return catboost.Pool(
            x.iloc[rows], trial.y[rows], labels, baseline=None if base is None else base[rows]
        )

    fitted, watched = trial.early_stopping()
    first = catboost.CatBoost(options | {"iterations": 500}).fit(
        pool(fitted), eval_set=pool(watched), early_stopping_rounds=30
    )
    model = catboost.CatBoost(options | {"iterations": first.get_best_iteration() + 1}).fit(pool(trial.old))
    z = model.predict(x[trial.new], prediction_type="RawFormulaVal") + (
        0 if base is None else base[trial.new]
    )
    return {"real": z, "binary": 1 / (1 + np.exp(-z))}.get(table.kind, np.exp(z.clip(max=700)))


PEERS = {"mixed model": mixed_model, "GPBoost": boosted_mixed_model, "CatBoost": boosted_trees}
