from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from convexmtl import complete
from convexmtl.files.tables.reading import read_table


@pytest.fixture
def wide():
    """A table of rank 1, and the same with a tenth of its cells empty."""
    rng = np.random.default_rng(0)
    truth = pd.DataFrame(
        np.outer(rng.uniform(1, 3, 30), rng.uniform(1, 3, 8)).round(4), columns=list("abcdefgh")
    )
    return truth, truth.mask(rng.random(truth.shape) < 0.1)


def test_holes_are_filled_and_every_other_cell_is_as_typed(run, wide):
    truth, holed = wide
    holed.rename(lambda k: f"{k:03}").to_csv(
        "t.csv", index_label="id", sep=";", decimal=",", float_format="%.5f", na_rep="?"
    )
    summary = run("complete t.csv --decimal , --missing ? --out filled.csv --json").json
    assert (summary["filled"], summary["labels"]) == (holed.isna().sum().sum(), ["id"])
    before, after = (pd.read_csv(name, sep=";", dtype=str) for name in ("t.csv", "filled.csv"))
    assert after.mask(before == "?", "?").equals(before)
    filled = pd.read_csv("filled.csv", sep=";", decimal=",", index_col=0)
    np.testing.assert_allclose(filled, complete(holed), rtol=1e-10)
    np.testing.assert_allclose(filled, truth, rtol=0.1)


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet"])
def test_typed_files_and_a_first_column_that_counts_the_rows(run, wide, name):
    holed = (100 * wide[1]).round()
    frame = holed.astype("Int64").rename(lambda k: 1990 + k).rename_axis("year")
    frame.to_excel(name) if name == "t.xlsx" else frame.to_parquet(name)
    table = run(f"complete {name}").table
    assert table.pop("year").tolist() == list(range(1990, 2020))
    np.testing.assert_allclose(table, complete(holed.assign(year=range(1990, 2020))).drop(columns="year"))


def test_rows_keep_their_places_when_they_have_no_labels(run, wide):
    holed = wide[1].mask(wide[1].index.to_series() == 4, axis=0)
    holed.to_csv("t.csv", index=False, header=False)
    assert "--names" in run("complete t.csv").refusal()
    assert run("complete t.csv --names ... --out filled.csv").status == 0
    filled = pd.read_csv("filled.csv")
    np.testing.assert_array_equal(filled.mask(holed.isna().to_numpy()), holed)


@pytest.mark.parametrize(
    ("text", "message"),
    [("k,a,b\nx,1,\ny,oops,2\nz,3,4\n", "row 3: column 'a' has 'oops'"), ("k,a\nx,\ny,\n", "no numbers")],
)
def test_bad_tables(run, text, message):
    Path("t.csv").write_text(text)
    assert message in run("complete t.csv").refusal()


@pytest.mark.parametrize("style", ["{:.2%}", "${:.4f}"])
def test_filled_cells_carry_the_columns_sign(run, wide, style):
    wide[1].map(style.format, na_action="ignore").to_csv("t.csv")
    assert run("complete t.csv --out filled.csv").status == 0
    table = read_table("filled.csv")
    filled = np.column_stack([table.column(name).numbers() for name in wide[1]])
    np.testing.assert_allclose(filled, complete(wide[1]), rtol=1e-4)


def test_identifiers_and_totals_take_no_part(run, wide):
    holed = wide[1].set_axis(np.random.default_rng(0).permutation(30) + 1000).rename_axis("pupil_id")
    holed.to_csv("t.csv")
    with Path("t.csv").open("a") as file:
        file.write("Total" + ",60" * 7 + ",\n")
    table = run("complete t.csv").table.set_index("pupil_id")
    assert table.loc["Total"].tolist() == [60] * 7 + [""]
    np.testing.assert_allclose(table.drop("Total").astype(float), complete(holed), rtol=1e-10)


def test_a_column_without_any_number_is_pointed_out(run, wide):
    wide[1].assign(notes=np.nan).to_csv("t.csv")
    assert "no number in column(s) 'notes'" in run("complete t.csv").err


def test_a_first_column_tells_the_same_in_any_order(run):
    dose = np.array([1, 2, 5, 10, 20, 50, 100, 120, 150, 200, 250, 300])
    frame = pd.DataFrame({"dose": dose, "response": 2.0 * dose, "toxicity": np.cos(dose)})
    frame.loc[5, "response"] = np.nan
    for rows in (frame, frame[::-1], frame.sample(frac=1, random_state=0)):
        rows.to_csv("t.csv", index=False)
        assert run("complete t.csv").table.set_index("dose").loc[50, "response"] == pytest.approx(100, abs=3)


def test_text_informs_and_error_bars_have_the_tables_layout(run):
    rng = np.random.default_rng(0)
    kind = rng.integers(4, size=80)
    truth = 10.0 * kind + rng.normal(size=80)
    frame = pd.DataFrame({"kind": np.array(list("abcd"))[kind], "size": truth, "other": rng.normal(size=80)})
    frame.loc[:9, "size"] = np.nan
    frame.to_csv("t.csv", index=False)
    assert run("complete t.csv --out filled.csv --std-out std.csv --json").json["held_out"]["error"] < 0.3
    filled, std = pd.read_csv("filled.csv"), pd.read_csv("std.csv")
    np.testing.assert_allclose(filled["size"], truth, atol=4)
    np.testing.assert_allclose(std[["size", "other"]], complete(frame, return_std=True)[1], rtol=1e-6)
    assert std["kind"].equals(frame["kind"])
    assert "already" in run("complete t.csv --out a.csv --std-out a.csv").refusal()


def test_arrays(run):
    array = np.add.outer(np.arange(30.0).reshape(5, 6), np.arange(7.0)).astype("float32")
    holed = np.where(np.random.default_rng(0).random(array.shape) < 0.2, np.nan, array)
    np.save("a.npy", holed)
    assert run("complete a.npy --out b.npy --std-out c.npy --json").json["filled"] == np.isnan(holed).sum()
    filled, std = complete(holed, return_std=True)
    np.testing.assert_array_equal(np.load("b.npy"), filled, strict=True)
    np.testing.assert_allclose(np.load("c.npy"), std, rtol=1e-6)
    assert "--out filled.npy" in run("complete a.npy").refusal()
    np.save("a.npy", np.array(["x"], object))
    assert "not a .npy file of numbers" in run("complete a.npy --out d.npy").refusal()


def test_the_report_names_what_was_held_out(run, wide):
    wide[1].to_csv("t.csv", index=False)
    assert run("complete t.csv --out filled.csv --report page.html").status == 0
    assert "held out as single entries" in Path("page.html").read_text("utf-8")
