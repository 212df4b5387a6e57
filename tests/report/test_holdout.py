"""Each figure of a holdout, against one that is worked out here or by scikit-learn."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from convexmtl import MultilinearClassifier, MultilinearRegressor, MultitaskGP, Quantile
from convexmtl.report import hold_out, summarise
from convexmtl.report.findings import findings
from convexmtl.report.scores import jackknife

TASKS = ["shop", "year"]
QUICK = {"tasks": TASKS, "norm": "ridge", "alpha": 1.0, "curves": None, "ordered": None}
pytestmark = pytest.mark.filterwarnings("ignore::convexmtl.UnseenLabelWarning")


@pytest.fixture(scope="module")
def panel():
    """Ten shops over ten years, with three rows each. Each shop drifts in its own way."""
    rng = np.random.default_rng(0)
    shop, year = np.divmod(np.arange(300) // 3, 10)
    X = pd.DataFrame({"shop": [f"s{k}" for k in shop], "year": 2000 + year, "price": rng.normal(size=300)})
    drift = rng.normal(size=(10, 10)).cumsum(axis=1)
    return X, pd.Series(3 * drift[shop, year] + 0.3 * X["price"] + rng.normal(0, 0.3, 300), name="sold")


@pytest.fixture(scope="module")
def holdout(panel):
    return hold_out(MultilinearRegressor(**QUICK), *panel, by="last:year")


def test_each_use_holds_out_what_it_says(panel, holdout):
    X = panel[0]
    assert list(holdout.kinds) == ["last:year", "rows", "tasks", "shop", "year"]
    held = {by: X.index.isin(each.observed.index) for by, each in holdout.kinds.items()}
    assert [rows.sum() for rows in held.values()] == [60] * 5
    assert set(X["year"][held["last:year"]]) == {2008, 2009}
    for by, labels in {
        "tasks": X["shop"] + X["year"].astype(str),
        "shop": X["shop"],
        "year": X["year"],
    }.items():
        assert not set(labels[held[by]]) & set(labels[~held[by]])
    assert X[~held["tasks"]][TASKS].nunique().tolist() == [10, 10]


def test_scores_are_those_of_a_fit_without_those_rows(panel):
    (X, y), w = panel, np.random.default_rng(1).uniform(0.5, 2, 300)
    model = MultilinearRegressor(**QUICK)
    holdout = hold_out(model, X, y, 0.25, sample_weight=w, others=False)
    held, scores = X.index.isin(holdout.observed.index), holdout.scores()["sold"]
    model.fit(X[~held], y[~held], w[~held])
    pooled = MultilinearRegressor().fit(X[["price"]][~held], y[~held], w[~held]).predict(X[["price"]][held])
    low, high = model.predict_interval(X[held])
    assert held.sum() == 75
    assert scores["model"]["explained_variance"] == pytest.approx(model.score(X[held], y[held], w[held]))
    assert scores["model"]["coverage"] == pytest.approx(y[held].between(low, high).mean())
    assert scores["pooled"]["rmse"] ** 2 == pytest.approx(
        metrics.mean_squared_error(y[held], pooled, sample_weight=w[held])
    )


def test_the_baselines_are_a_groups_mean_and_its_last_value(panel, holdout):
    X, y = panel
    last = y[X["year"] == 2007].groupby(X["shop"]).mean()
    assert holdout.baseline == "each shop's last value"
    np.testing.assert_allclose(holdout.forecasts["baseline"].ravel(), last[X["shop"][holdout.observed.index]])
    rows = holdout.kinds["rows"]
    kept = y.drop(rows.observed.index)
    means = (
        y.where(y.index.isin(kept.index))
        .groupby([X["shop"], X["year"]])
        .transform("mean")
        .fillna(kept.mean())
    )
    assert rows.baseline == "each task's mean"
    assert "shop" not in holdout.kinds["shop"].baseline
    np.testing.assert_allclose(rows.forecasts["baseline"].ravel(), means[rows.observed.index])


def test_the_first_lines_say_where_the_baseline_wins(panel, holdout):
    """A model without an order cannot follow a random walk."""
    first, *_ = findings(summarise(MultilinearRegressor(**QUICK).fit(*panel), holdout))
    assert first.startswith("On the latest 2 periods of year")
    assert "no better than each shop's last value" in first


@pytest.mark.parametrize("lazy", [False, True])
def test_copies_stay_on_one_side(panel, lazy):
    twice = pd.concat([panel[0].assign(sold=panel[1])] * 2, ignore_index=True)
    table = dd.from_pandas(twice, 3) if lazy else twice
    holdout = hold_out(MultilinearRegressor(**QUICK), table.drop(columns="sold"), table["sold"], others=False)
    assert set(holdout.observed["sold"].value_counts()) == {2}
    assert len(holdout.observed) == pytest.approx(120, rel=0.3 * lazy)


def test_a_dask_table_gets_the_scores_of_one_in_memory(panel, holdout):
    table = dd.from_pandas(panel[0].assign(sold=panel[1]), 3)
    lazy = hold_out(
        MultilinearRegressor(**QUICK), table.drop(columns="sold"), table["sold"], by="tasks", others=False
    )
    for who, scores in holdout.kinds["tasks"].scores()["sold"].items():
        assert lazy.scores()["sold"][who] == pytest.approx(scores, rel=0.05, abs=0.02)


@pytest.mark.parametrize("classes", [["no", "yes"], ["low", "mid", "high"]])
def test_classes(panel, classes):
    X, y = panel[0], pd.qcut(panel[1], len(classes), labels=classes).astype(str)
    model = MultilinearClassifier(**QUICK)
    holdout = hold_out(model, X, y, others=False)
    held = X.index.isin(holdout.observed.index)
    shares = model.fit(X[~held], y[~held]).predict_proba(X[held])
    expected = {
        "accuracy": model.score(X[held], y[held]),
        "balanced_accuracy": metrics.balanced_accuracy_score(y[held], model.predict(X[held])),
        "log_loss": metrics.log_loss(y[held], shares),
        "auc": metrics.roc_auc_score(
            y[held], shares if len(classes) > 2 else shares[:, 1], multi_class="ovr"
        ),
    }
    assert {name: holdout.scores()["sold"]["model"][name] for name in expected} == pytest.approx(expected)


def test_the_hinge_is_scored_by_its_errors(panel):
    holdout = hold_out(MultilinearClassifier(**QUICK, loss="hinge"), panel[0], panel[1] > 0, others=False)
    assert holdout.scores()["sold"]["model"]["error_rate"] == pytest.approx(
        np.mean(holdout.observed != holdout.predicted)
    )


def test_the_pooled_model_sees_the_side_tables(panel):
    X, sizes = panel[0][TASKS], pd.DataFrame({"size": np.arange(10.0)}, [f"s{k}" for k in range(10)])
    y = X["shop"].map(sizes["size"]) + panel[0]["price"] / 10
    holdout = hold_out(MultilinearRegressor(**QUICK, side={"shop": sizes}), X, y, by="shop", others=False)
    assert holdout.scores()["0"]["pooled"]["rmse"] < 0.3


def test_counts_get_the_deviance_and_a_baseline_of_rates(panel):
    rng = np.random.default_rng(2)
    X = panel[0][TASKS].assign(days=rng.uniform(1, 30, 300))
    y = pd.Series(rng.poisson(X["days"] * np.exp(np.arange(300) // 30 / 4)), name="n")
    holdout = hold_out(MultilinearRegressor(**QUICK, exposure="days"), X, y, by="tasks", others=False)
    held, scores = X.index.isin(holdout.observed.index), holdout.scores()["n"]
    rates = y[~held].groupby(X["shop"]).sum() / X["days"][~held].groupby(X["shop"]).sum()
    expected = {"model": holdout.predicted[:, 0], "baseline": X["shop"][held].map(rates) * X["days"][held]}
    for who, mean in expected.items():
        assert scores[who]["deviance"] == pytest.approx(metrics.mean_poisson_deviance(y[held], mean))


def test_a_quantile_is_scored_by_the_pinball_loss(panel):
    holdout = hold_out(MultilinearRegressor(**QUICK, loss=Quantile(0.8)), *panel, others=False)
    expected = metrics.mean_pinball_loss(holdout.observed, holdout.predicted, alpha=0.8)
    assert holdout.scores()["sold"]["model"][holdout.scoring.leading] == pytest.approx(expected)
    assert (holdout.observed["sold"] <= holdout.forecasts["baseline"].ravel()).mean() == pytest.approx(
        0.8, abs=0.02
    )


def test_a_column_may_serve_the_split_alone(panel):
    X = panel[0][TASKS].assign(day=np.arange(300) % 5)
    holdout = hold_out(MultitaskGP(), X, panel[1], by="last:day", hidden=["day"], others=False)
    assert set(X["day"][holdout.observed.index]) == {4}
    np.testing.assert_allclose(holdout.pooled, panel[1][X["day"] < 4].mean())


def test_standard_errors_follow_the_units_and_not_the_rows():
    """The mean of 20 values, each repeated ten times, has the standard error of the mean of 20."""
    values = np.random.default_rng(0).normal(size=20)
    rows = values.repeat(10)
    errors, freedom = jackknife(lambda chosen: {"mean": rows[chosen].mean()}, np.arange(200) // 10)
    assert (errors["mean"], freedom) == (pytest.approx(values.std(ddof=1) / np.sqrt(20)), 19)


@pytest.mark.parametrize(
    ("by", "message"),
    [("shoe", "did you mean 'shop'"), ("last:shop", "neither numbers nor dates"), ("flag", "needs three")],
)
def test_an_impossible_use_is_refused(panel, by, message):
    with pytest.raises(ValueError, match=message):
        hold_out(MultilinearRegressor(**QUICK), panel[0].assign(flag=panel[1] > 0), panel[1], by=by)


def test_successes_and_failures_leave_together():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"shop": np.arange(48) % 12, "x": rng.normal(size=48)})
    chance = 1 / (1 + np.exp(-X["x"].to_numpy()))
    hits = rng.binomial(40, chance)
    counts, truth = np.append(hits, 40 - hits), np.append(chance, 1 - chance)
    model, both = (
        MultilinearClassifier(["shop"], norm="ridge", alpha=1.0),
        pd.concat([X, X], ignore_index=True),
    )
    holdout = hold_out(model, both, np.repeat([1, 0], 48), 0.25, sample_weight=counts, others=False)
    held = holdout.observed.index
    assert list(held[12:]) == list(held[:12] + 48)
    best = -np.average(np.log(truth[held]), weights=counts[held])
    assert holdout.scores()["0"]["model"]["log_loss"] == pytest.approx(best, abs=0.02)
