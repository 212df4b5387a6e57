from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import convexmtl
from convexmtl import MultilinearClassifier, MultilinearRegressor, MultitaskGP

TASKS = ["shop", "season"]
QUICK = {"norm": "scaled_latent", "alpha": 0.01}
FLAGS = "--target sold --tasks shop season --norm scaled_latent --alpha 0.01"
FIT = f"fit sales.csv {FLAGS} --out model.npz"


def in_python(frame, target="sold", estimator=MultilinearRegressor):
    X = frame.drop(columns=target)
    return estimator(tasks=TASKS, **QUICK).fit(X, frame[target]).predict(X)


def test_fit_and_predict_give_what_python_gives(run, sales):
    summary = run(f"{FIT} --json").json
    assert summary["tasks"] == {"shop": 6, "season": 3}
    assert summary["columns"] == {
        "numbers": ["price"],
        "categories": ["offer"],
        "left_out": {},
        "missing_cells": {},
    }
    assert summary["gap"] <= 1e-6
    result = run("predict model.npz sales.csv")
    np.testing.assert_allclose(result.table["prediction"], in_python(sales), atol=1e-9)
    original = Path("sales.csv").read_text("utf-8").splitlines()
    assert [line.rpartition(",")[0] for line in result.out.splitlines()] == original
    assert result.err == ""


def test_holdout_beats_the_pooled_model_and_the_saved_model_saw_every_row(run, sales):
    summary = run(f"{FIT} --holdout 0.25 --json").json
    scores = summary["holdout"]["scores"]["sold"]
    assert summary["holdout"]["rows"] == 75
    assert scores["model"]["explained_variance"] > 0.98
    assert scores["pooled"]["explained_variance"] < 0.2
    assert convexmtl.load("model.npz").n_rows_ == 300
    text = run(f"{FIT} --holdout 0.25").out
    assert f"explained variance {100 * scores['model']['explained_variance']:.1f} %" in text
    assert f"gap {summary['gap']:.1e}" in text
    assert f"shop {summary['ranks']['shop']}" in text


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.csv"])
def test_other_formats_give_the_same_predictions(run, sales, name):
    untidy = sales.rename(columns={"price": " Price", "shop": "SHOP"})
    write = {
        "t.xlsx": lambda: untidy.to_excel(name, index=False),
        "t.parquet": lambda: untidy.to_parquet(name),
        "t.csv": lambda: untidy.to_csv(name, index=False, sep=";", decimal=",", encoding="cp1252"),
    }
    write[name]()
    reading = "--decimal , --encoding cp1252" if name == "t.csv" else ""
    assert run(f"fit {name} {FLAGS} {reading} --out model.npz").status == 0
    assert run(f"predict model.npz {name} {reading} --out out.parquet --json").json["rows"] == 300
    np.testing.assert_allclose(pd.read_parquet("out.parquet")["prediction"], in_python(sales), atol=1e-9)
    np.testing.assert_allclose(
        run("predict model.npz sales.csv").table["prediction"], in_python(sales), atol=1e-9
    )


def test_rows_without_a_target_or_label_are_counted(run, sales):
    sales.loc[:4, "sold"] = np.nan
    sales.loc[9, "season"] = None
    sales.to_csv("sales.csv", index=False)
    result = run(f"{FIT} --json")
    assert (result.json["rows"], result.json["rows_left_out"]) == (294, {"no target": 5, "no season": 1})
    assert "first row 11" in result.err
    assert np.isfinite(run("predict model.npz sales.csv").table["prediction"]).sum() == 300


def test_an_odd_cell_is_named_and_each_remedy_works(run, sales):
    sales.astype({"price": object}).assign(price=lambda t: t["price"].mask(t.index == 3, "?")).to_csv(
        "sales.csv", index=False
    )
    message = run(FIT).refusal()
    assert all(part in message for part in ["row 5", "'price'", "--missing '?'", "--categorical price"])
    assert run(f"{FIT} --drop price --json").json["columns"]["left_out"] == {"price": "as asked"}
    assert run(f"{FIT} --missing ? --json").json["columns"]["missing_cells"] == {"price": 1}
    sales.loc[3, "price"] = np.nan
    predicted = run("predict model.npz sales.csv").table  # the model remembers what a missing cell looks like
    np.testing.assert_allclose(predicted["prediction"], in_python(sales), atol=1e-9)


def test_kinds_of_columns(run, sales):
    count = np.arange(300)
    sales.assign(
        aisle=count % 3,
        code=[f"{k % 4:03}" for k in count],
        day=pd.Timestamp("2024-01-01") + pd.to_timedelta(count % 50, "D"),
        rain=count % 2 == 0,
        receipt=[f"r{k}" for k in count],
    ).to_csv("sales.csv")
    assert run(f"{FIT} --categorical aisle --json").json["columns"] == {
        "numbers": ["price", "day", "rain"],
        "categories": ["offer", "aisle", "code"],
        "left_out": {"column1": "no name", "receipt": "empty, constant or never repeated"},
        "missing_cells": {},
    }
    assert run(f"{FIT} --features offer --json").json["columns"]["numbers"] == []


def test_a_model_from_python_predicts_on_the_command_line(run, sales):
    sales = sales.assign(rain=sales["price"] > 0, day=pd.date_range("2024-01-01", periods=300))
    sales.to_csv("sales.csv", index=False)
    X = sales.drop(columns="sold")
    MultilinearRegressor(tasks=TASKS, **QUICK).fit(X, sales["sold"]).save("model.npz")
    np.testing.assert_allclose(
        run("predict model.npz sales.csv").table["prediction"], in_python(sales), atol=1e-9
    )


def test_a_model_of_an_array_reads_columns_by_position(run):
    X = np.column_stack([np.arange(40) % 4, np.linspace(0, 1, 40)])
    model = MultilinearRegressor(tasks=[0], **QUICK).fit(X, X[:, 0] * X[:, 1])
    model.save("model.npz")
    pd.DataFrame(X, columns=["task", "x"]).to_csv("new.csv", index=False)
    np.testing.assert_allclose(run("predict model.npz new.csv").table["prediction"], model.predict(X))


def test_unseen_labels_warn_once_and_old_predictions_are_kept(run, sales):
    run(FIT)
    sales.head(3).assign(shop="new", prediction="mine").to_csv("new.csv", index=False)
    result = run("predict model.npz new.csv")
    assert result.table["prediction"].tolist() == ["mine"] * 3
    assert np.isfinite(result.table["new_prediction"]).all()
    assert result.err.count("\n") == 1
    assert "column 'shop' has 1 unseen label(s) in 3 row(s)" in result.err


def test_a_new_table_that_is_typed_otherwise_is_never_misread_in_silence(run, sales):
    sales.assign(day=pd.date_range("2024-01-01", periods=300)).to_csv("sales.csv", index=False)
    run(FIT)
    sales.head(2).assign(day="2024-05-01", offer=["no", "Yes"]).to_csv("new.csv", index=False)
    assert "row 3: column 'offer' has 'Yes'" in run("predict model.npz new.csv").err
    sales.head(2).assign(day=45413).to_csv("new.csv", index=False)
    assert (
        "'day' holds numbers, but the model was fitted on dates" in run("predict model.npz new.csv").refusal()
    )


def test_labels_that_differ_by_case_alone_are_pointed_out(run, sales):
    sales.loc[0, "season"] = "WINTER"
    sales.to_csv("sales.csv", index=False)
    assert "both 'WINTER' (row 2) and 'winter'" in run(FIT).err


def test_a_row_of_totals_is_left_out(run, sales):
    clean = run(f"{FIT} --json").json
    sales.loc[300] = ["Total", "all", 0.0, None, sales["sold"].sum()]
    sales.to_csv("sales.csv", index=False)
    result = run(f"{FIT} --json")
    assert result.json == clean | {"rows_left_out": {"totals": 1}}
    assert "row 302 starts with 'Total'" in result.err


def test_dates_are_the_same_labels_in_a_sheet_and_in_text(run, sales):
    sales["season"] = pd.to_datetime(
        "2024-" + sales["season"].map({"spring": "04", "summer": "07", "winter": "12"})
    )
    sales.to_excel("sales.xlsx", index=False)
    sales.to_csv("sales.csv", index=False)
    run(FIT.replace(".csv", ".xlsx"))
    result = run("predict model.npz sales.csv")
    np.testing.assert_allclose(result.table["prediction"], in_python(sales), atol=1e-9)
    assert result.err == ""


@pytest.mark.parametrize("seed", range(3))
def test_a_holdout_leaves_a_rare_class_to_learn_from(run, sales, seed):
    sales.assign(sold=np.where(sales.index == 5, "rare", "usual")).to_csv("sales.csv", index=False)
    assert run(f"{FIT} --loss logistic --holdout 0.9 --seed {seed} --json").json["holdout"]["rows"] == 270


def test_several_targets_are_one_more_mode(run, sales):
    sales["takings"] = (1000 * sales["sold"]).mask(sales.index < 10)
    sales.to_csv("sales.csv", index=False)
    summary = run(f"{FIT} --target takings --holdout 0.2 --json").json
    assert (summary["rows"], summary["tasks"]) == (300, {"shop": 6, "season": 3, "target": 2})
    assert all(each["model"]["explained_variance"] > 0.95 for each in summary["holdout"]["scores"].values())
    predicted = run("predict model.npz sales.csv").table[["prediction_sold", "prediction_takings"]]
    np.testing.assert_allclose(predicted, in_python(sales, ["sold", "takings"]), rtol=1e-7)


@pytest.mark.parametrize("classes", [["low", "high"], ["low", "mid", "high"]])
def test_a_classifier(run, sales, classes):
    sales["sold"] = pd.qcut(sales["sold"], len(classes), labels=classes).astype(str)
    sales.to_csv("sales.csv", index=False)
    assert "--loss logistic" in run(FIT).refusal()
    assert run(f"{FIT} --loss logistic --json").json["classes"] == sorted(classes)
    table = run("predict model.npz sales.csv").table
    assert table["prediction"].tolist() == in_python(sales, estimator=MultilinearClassifier).tolist()
    shares = table[[f"probability_{label}" for label in classes]]
    np.testing.assert_allclose(shares.sum(axis=1), 1)
    assert (shares.idxmax(axis=1) == "probability_" + table["prediction"]).all()


def test_classes_spelled_two_ways_are_one(run, sales):
    ones = np.where(sales.index % 2, "1", "1.0")
    sales.assign(sold=np.where(sales["price"] > 0, ones, "0")).to_csv("sales.csv", index=False)
    summary = run(f"{FIT.replace('scaled_latent', 'ridge')} --loss logistic --holdout 0.3 --json").json
    assert summary["classes"] == ["0", "1"]
    assert summary["holdout"]["scores"]["sold"]["model"]["accuracy"] > 0.9


def test_a_side_table_is_joined_and_saved(run, sales):
    products = pd.DataFrame(
        {"id": range(20), "title": [f"Café {k}" for k in range(20)], "price": np.arange(20) / 10}
    )
    products.to_csv("products.txt", sep="|", index=False, header=False, encoding="latin-1")
    rows = sales.drop(columns="price").assign(product=np.arange(300) % 19 * 1.0)
    rows.to_csv("sales.csv", index=False)
    side = "--side product=products.txt names=id,title,price key=id"
    assert "encoding=cp1252 (after its --side)" in run(f"{FIT} {side}").refusal()
    columns = run(f"{FIT} {side} encoding=latin-1 --json").json["columns"]
    assert columns == {
        "numbers": ["price"],
        "categories": ["offer"],
        "left_out": {"title": "nearly every row differs"},
        "missing_cells": {},
    }
    Path("products.txt").unlink()
    joined = rows.assign(price=rows["product"] / 10).drop(columns="product")
    np.testing.assert_allclose(
        run("predict model.npz sales.csv").table["prediction"], in_python(joined), atol=1e-9
    )


def test_a_name_in_two_tables_is_told_apart(run, sales):
    pd.DataFrame({"season": ["spring", "summer"], "price": [1, 2], "sold": [3, 5]}).to_csv(
        "s.csv", index=False
    )
    result = run(f"{FIT} --side season=s.csv --drop season.sold --json")
    assert result.json["columns"]["numbers"] == ["price", "season.price"]
    assert "s.csv lacks 1 label(s) of column 'season', such as 'winter'" in result.err


def test_a_gp_with_a_side_table(run, sales):
    shops = pd.DataFrame({"shop": [*sales["shop"].unique(), "cold"], "size": np.arange(7.0)})
    shops.to_csv("shops.csv", index=False)
    command = "fit sales.csv --target sold --tasks shop season --model gp --side shop=shops.csv --out gp.npz"
    summary = run(f"{command} --json").json
    assert summary["columns"]["numbers"] == ["size"]
    assert list(summary["columns"]["left_out"]) == ["price", "offer"]
    new = pd.DataFrame({"shop": ["007", "cold"], "season": "winter"})
    new.to_csv("new.csv", index=False)
    gp = MultitaskGP(tasks=TASKS, side={"shop": shops.set_index("shop")}).fit(sales[TASKS], sales["sold"])
    table = run("predict gp.npz new.csv --std").table
    np.testing.assert_allclose(table[["prediction", "prediction_std"]].T, gp.predict(new, return_std=True))


def test_several_targets_are_the_second_mode_of_a_gp(run, sales):
    wide = sales.pivot_table("sold", "shop", "season").mask(np.eye(6, 3, dtype=bool))
    wide.to_csv("wide.csv")
    command = "fit wide.csv --target spring summer winter --tasks shop --model gp --out gp.npz"
    assert run(f"{command} --json").json["observed_tasks"] == 15
    long = wide.reset_index().melt("shop", var_name="target")
    gp = MultitaskGP().fit(long.dropna()[["shop", "target"]], long["value"].dropna())
    table = run("predict gp.npz wide.csv").table
    np.testing.assert_allclose(
        table.filter(like="prediction_").T.stack(), gp.predict(long[["shop", "target"]])
    )
    wide.assign(winter=1e6 * wide["winter"]).to_csv("wide.csv")
    assert "same units" in run(command).refusal()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (FIT.replace("sold", "sould"), "sales.csv has no column 'sould': did you mean 'sold'?"),
        (FIT.replace("sales.csv", "absent.csv"), "absent.csv: No such file"),
        (FIT.replace("model.npz", "absent/model.npz"), "absent/model.npz: its folder does not exist"),
        (FIT.replace("model.npz", "sales.csv"), "sales.csv is already an input"),
        (f"{FIT} --report model.npz", "model.npz is already an input or output"),
        (FIT.replace("model.npz", "other.csv"), "other.csv is named like a table, but --out is a model"),
        (FIT.replace("shop season", "shop,season"), "put spaces between them"),
        (f"{FIT} --drop prize", "did you mean 'price'?"),
        (f"{FIT} --drop shop", "'shop' is a task"),
        (f"{FIT} --tasks sold", "'sold' is named twice"),
        (f"{FIT} --holdout 20", "--holdout: must be between 0 and 1"),
        (f"{FIT} --holdout 0.001", "too few"),
        (f"{FIT} --loss logistic", "'sold' holds fractions"),
        (FIT.replace("sales.csv", "."), "a folder with no .parquet files"),
        (f"{FIT} --radius 1", "--alpha or --radius"),
        (f"{FIT} --norm mode:shoe", "mode:shop"),
        (f"{FIT} --model gp", "--norm belongs to the multilinear model"),
        (f"{FIT} --kernel side", "--kernel needs --model gp"),
        (f"{FIT} --encoding klingon", "no such encoding"),
        (f"{FIT} --side sales.csv", "--side takes COLUMN=FILE"),
        (f"{FIT} --side shop=sales.csv", "twice, but a side table needs one row per label"),
        (f"{FIT} --side shop=other.csv", "other.csv lists none of the labels in column 'shop'"),
        ("predict model.npz other.csv", "other.csv has no column 'season'"),
        ("predict sales.csv model.npz", "sales.csv is not a convexmtl model file"),
        (f"{FIT} --loss cubic", "unknown loss 'cubic'"),
        (f"{FIT} --loss quantile:90", "between 0 and 1"),
        (f"{FIT} --loss squared:2", "takes no number"),
        (f"{FIT} --weights price", "'price' has -"),
        (f"{FIT} --exposure sold", "'sold' is named twice"),
        (f"{FIT} --holdout-by last:shoe", "did you mean 'shop'"),
        (f"{FIT} --holdout-by sold", "by their target"),
        (f"{FIT} --effect price", "--effect takes slope=COLUMN"),
        (f"{FIT} --curves prize", "did you mean 'price'"),
        ("predict model.npz sales.csv --interval 90", "such as 0.9"),
        ("show model.npz --levels shoe", "did you mean 'shop'"),
        ("show model.npz --out levels.csv", "--out needs --levels"),
        ("predict model.npz sales.csv --json", "--json needs --out"),
        ("predict model.npz sales.csv --out model.npz", "already an input"),
    ],
)
def test_bad_input_gets_one_line_and_changes_no_file(run, sales, line, message):
    Path("other.csv").write_text("shop,size\nx,1\n")
    Path("model.npz").write_bytes(b"old")
    if not line.startswith("fit"):
        run(FIT)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in run(line).refusal()
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
