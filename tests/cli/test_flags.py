"""Each flag of the model gives what its parameter gives in Python."""

import numpy as np
import pandas as pd
import pytest

from convexmtl import Huber, MultilinearRegressor, MultitaskImputer, Quantile, Term, load

TASKS = ["shop", "season"]
QUICK = {"tasks": TASKS, "norm": "ridge", "alpha": 0.1}
FIT = "fit sales.csv --target sold --tasks shop season --norm ridge --alpha 0.1 --out model.npz"


@pytest.mark.parametrize(
    ("flags", "parameters"),
    [
        ("--loss quantile:0.9", {"loss": Quantile(0.9)}),
        ("--loss huber:0.5", {"loss": Huber(0.5)}),
        (
            "--link identity --curves none --ordered none",
            {"link": "identity", "curves": None, "ordered": None},
        ),
        ("--curves PRICE --refine no", {"curves": ["price"], "refine": False}),
        (
            "--effect per=shop --effect slope=Price per=shop,season",
            {"effects": [Term(per="shop"), Term("price", per=TASKS)]},
        ),
    ],
)
def test_flags_become_parameters(run, sales, flags, parameters):
    assert run(f"{FIT} {flags}").status == 0
    assert load("model.npz").get_params() == MultilinearRegressor(**QUICK, **parameters).get_params()


def test_weights_and_exposure(run, sales):
    rng = np.random.default_rng(0)
    sales = sales.assign(days=rng.integers(1, 30, 300), trust=rng.integers(4, size=300))
    sales["sold"] = rng.poisson(sales["days"] * np.exp(sales["price"] / 2))
    sales.to_csv("sales.csv", index=False)
    facts = run(f"{FIT} --weights trust --exposure days --loss poisson --json").json
    assert (facts["weights"], facts["exposure"], facts["columns"]["numbers"]) == ("trust", "days", ["price"])
    X = sales.drop(columns=["sold", "trust"])
    model = MultilinearRegressor(**QUICK, exposure="days", loss="poisson").fit(
        X, sales["sold"], sales["trust"]
    )
    X.to_csv("new.csv", index=False)
    table = run("predict model.npz new.csv --std --interval 0.8").table
    expected = [*model.predict(X, return_std=True), *model.predict_interval(X, 0.8)]
    names = ["prediction", "prediction_std", "prediction_low", "prediction_high"]
    np.testing.assert_allclose(table[names].T, expected, rtol=1e-6)


@pytest.mark.parametrize("spelling", [("0", "1"), ("No", "Yes"), ("FALSE", "TRUE")])
def test_a_yes_or_no_target_gets_a_classifier(run, sales, spelling):
    sales.assign(sold=np.take(spelling, sales["sold"] > 3)).to_csv("sales.csv", index=False)
    result = run(f"{FIT} --json")
    assert (result.json["loss"], result.json["classes"]) == ("logistic", list(spelling))
    assert "gets a classifier" in result.err
    assert "is a classifier" in run("predict model.npz sales.csv --std").refusal()
    if spelling[0] == "0":
        assert run(f"{FIT} --loss squared --json").json["model"] == "MultilinearRegressor"


def test_holdout_by_picks_the_leading_use(run, sales):
    sales.assign(day=np.arange(300) // 30).to_csv("sales.csv", index=False)
    holdout = run(f"{FIT} --drop day --holdout-by last:DAY --json").json["holdout"]
    assert list(holdout["by"]) == ["last:day", "rows", "tasks", "shop", "season"]
    assert (holdout["rows"], holdout["scores"]) == (60, holdout["by"]["last:day"])
    assert "day" not in load("model.npz").feature_names_in_


def test_the_latest_of_unclear_dates_is_refused_with_the_cause(run, sales):
    sales.assign(season=[f"01.{k % 6 + 1:02}.2019" for k in range(300)]).to_csv("sales.csv", index=False)
    assert "day and month could be swapped" in run(f"{FIT} --holdout-by last:season").refusal()


def test_dates_of_any_spelling_are_labels_in_order(run, sales):
    months = pd.Series(pd.date_range("2020-01-31", periods=20, freq="ME").repeat(15))
    sales = sales.assign(
        season=months.dt.strftime("%d/%m/%Y"), sold=np.arange(300) // 15 + sales["sold"] / 20
    )
    sales.to_csv("sales.csv", index=False)
    run(FIT)
    sales.head(1).assign(season="01/10/2021", price=0).to_csv("new.csv", index=False)
    assert run("predict model.npz new.csv").table["prediction"][0] == pytest.approx(20, abs=1)


def test_show_gives_the_summary_and_each_labels_numbers(run, sales):
    run(FIT)
    model = load("model.npz")
    assert run("show model.npz").out == f"{model.summary()}\n"
    assert run("show model.npz --json").json["certificates"] == model.summary().certificates
    table, expected = run("show model.npz --levels SHOP").table.set_index("shop"), model.level_effects("shop")
    pd.testing.assert_frame_equal(table, expected, check_index_type=False)


@pytest.mark.parametrize("line", ["predict imputer.npz sales.csv", "show imputer.npz"])
def test_an_imputer_is_refused_by_name(run, sales, line):
    MultitaskImputer().fit(sales[["price", "sold"]].head(12)).save("imputer.npz")
    assert "is an imputer" in run(line).refusal()
