"""Workbooks and Parquet as their writers really leave them."""

import zipfile
from datetime import date, time, timedelta
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from convexmtl.files.tables.formats import TableFormat
from convexmtl.files.tables.reading import read_table
from convexmtl.files.tables.writing import write_table


@pytest.fixture
def workbook(tmp_path):
    def save(rows, merged=(), edit=lambda xml: xml):
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        for cells in merged:
            book.active.merge_cells(cells)
        book.save(tmp_path / "plain.xlsx")
        with (
            zipfile.ZipFile(tmp_path / "plain.xlsx") as old,
            zipfile.ZipFile(tmp_path / "t.xlsx", "w") as new,
        ):
            for name in old.namelist():
                new.writestr(name, edit(old.read(name).decode().replace("<v />", "<v></v>")))
        return tmp_path / "t.xlsx"

    return save


@pytest.mark.parametrize("stored", ["", "0"], ids=["as openpyxl writes", "as XlsxWriter writes"])
def test_a_formula_without_its_value_is_refused_where_it_is_used(workbook, stored):
    rows = [["a", "b"], [1, 2], [3, "=A3+1"]]
    table = read_table(workbook(rows, edit=lambda xml: xml.replace("<v></v>", f"<v>{stored}</v>")))
    assert table.column("a").numbers().tolist() == [1, 3]
    for read in (table.column("b").numbers, table.column("b").labels):
        with pytest.raises(ValueError, match=r"row 3: column 'b' has '=A3\+1', a formula"):
            read()


def test_a_formula_counts_as_its_stored_value(workbook):
    def computed(xml):
        return xml.replace("A2+1</f><v></v>", "A2+1</f><v>2</v>").replace('r="B3"', 'r="B3" t="str"')

    path = workbook([["a", "b"], [1, "=A2+1"], [3, '=""'], [4, "#N/A"]], edit=computed)
    np.testing.assert_array_equal(read_table(path).column("b").numbers(), [2, np.nan, np.nan])


def test_a_merged_cell_holds_for_all_that_it_covers(workbook):
    rows = [["Sales"], ["shop", "x", "y"], [], ["a", 1, 2], [None, 3], ["b", 5, 6]]
    table = read_table(workbook(rows, ["A1:C1", "A2:A3", "B2:B3", "C2:C3", "A4:A5", "B5:C5"]))
    assert table.cells.to_dict("list") == {"shop": ["a", "a", "b"], "x": [1, 3, 5], "y": [2, 3, 6]}


def test_a_hidden_sheet_is_read_only_by_name(tmp_path):
    book = openpyxl.Workbook()
    for sheet in (book.active, book.create_sheet("Shown")):
        sheet.append([sheet.title, "x"])
        sheet.append([1, 2])
    book.active.sheet_state, book.active = "hidden", 1
    book.save(path := tmp_path / "t.xlsx")
    first = [read_table(path, TableFormat(sheet=sheet)).names[0] for sheet in (None, "1", "Sheet")]
    assert first == ["Shown", "Shown", "Sheet"]


def test_what_a_sheet_would_round_is_written_as_text(tmp_path):
    columns = {"id": [2**60 + 1], "sum": [Decimal("12345678901234567.89")], "n": [7], "x": [np.inf]}
    pq.write_table(pa.table(columns | {"day": [date(1850, 1, 2)]}), tmp_path / "t.parquet")
    write_table(read_table(tmp_path / "t.parquet"), tmp_path / "t.xlsx")
    _, row = openpyxl.load_workbook(tmp_path / "t.xlsx").active.values
    assert row == (str(2**60 + 1), "12345678901234567.89", 7, "inf", "1850-01-02")


def test_only_the_text_of_a_typed_file_is_kept_from_becoming_a_formula(tmp_path):
    text = "=a,b\n=1+1,-5\n@SUM(A1),-\n-2+3,+1.5e3\n"
    (tmp_path / "t.csv").write_text(text)
    write_table(read_table(tmp_path / "t.csv"), tmp_path / "same.csv")
    assert (tmp_path / "same.csv").read_text() == text
    write_table(read_table(tmp_path / "t.csv"), tmp_path / "t.xlsx")
    write_table(read_table(tmp_path / "t.xlsx"), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == "'=a,b\n'=1+1,-5\n'@SUM(A1),-\n'-2+3,+1.5e3\n"


def test_a_folder_holds_its_own_files_and_columns_alone(tmp_path):
    folder = tmp_path / "run=7" / "r[1]"
    files = {
        "shop=007/a.parquet": {"x": [1], "note": [None]},
        "shop=8/a.parquet": {"note": ["late"], "x": [2.5], "more": [3]},
        "_temporary/0/a.parquet": {"x": [99]},
        "shop=8/.ipynb_checkpoints/a.parquet": {"x": [99]},
    }
    for name, columns in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns), folder / name)
    (folder / "README.md").write_text("About these files")
    table = read_table(folder)
    assert table.names == ["x", "note", "more", "shop"]
    assert table.column("x").numbers().tolist() == [1, 2.5]
    assert table.column("shop").labels().tolist() == ["007", "8"]
    assert table.column("note").labels().dropna().tolist() == ["late"]
    assert read_table(folder / "shop=8" / "a.parquet").names == ["note", "x", "more"]
    pq.write_table(pa.table({"x": ["one"]}), folder / "shop=8" / "b.parquet")
    with pytest.raises(ValueError, match="x has incompatible types"):
        read_table(folder)


@pytest.mark.parametrize(
    ("cells", "value", "dates"),
    [
        ([Decimal("1.50"), None], 1.5, False),
        ([timedelta(hours=2), None], 7200, False),
        ([time(0, 2), None], 120, False),
        ([date(1970, 1, 2), None], 86400, True),
        (pd.to_datetime(["1970-01-02 01:00+01:00", None]), 86400, True),
        (pd.PeriodIndex(["1970-02", None], freq="M"), 31 * 86400, True),
    ],
)
def test_typed_quantities_are_numbers(tmp_path, cells, value, dates):
    pd.DataFrame({"x": cells}).to_parquet(tmp_path / "t.parquet")
    for path in (tmp_path / "t.parquet", tmp_path):
        column = read_table(path).column("x")
        assert (column.is_quantity(), column.holds_dates()) == (True, dates)
        np.testing.assert_array_equal(column.quantities(), [value, np.nan])
