import csv
import io
from datetime import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from convexmtl.files.tables.formats import TableFormat
from convexmtl.files.tables.reading import read_table
from convexmtl.files.tables.writing import write_table

CLEAN = "shop,unit_price,sold\n007,1.5,3\nNA,,4\nCafé,-2.25,5\n"
CONTINENTAL = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("tables")


@pytest.fixture(scope="module")
def read(folder):
    def read(content, name="table.csv", **options):
        path = folder / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, TableFormat(**options))

    return read


def assert_clean(table):
    assert table.column("shop").labels().tolist() == ["007", "NA", "Café"]
    np.testing.assert_array_equal(table.column("unit_price").numbers(), [1.5, np.nan, -2.25])
    np.testing.assert_array_equal(table.column("sold").numbers(), [3, 4, 5])
    assert len(table.names) == 3


SAVED_OTHERWISE = {
    "clean": (CLEAN, {}),
    "byte-order mark": ("\ufeff" + CLEAN, {}),
    "Windows line ends": (CLEAN.replace("\n", "\r\n"), {}),
    "old Mac line ends": (CLEAN.replace("\n", "\r"), {}),
    "tabs": (CLEAN.replace(",", "\t"), {}),
    "bars": (CLEAN.replace(",", "|"), {}),
    "a long separator": (CLEAN.replace(",", "::"), {"sep": "::"}),
    "decimal commas": (CONTINENTAL, {"decimal": ","}),
    "decimal commas, untold": (CONTINENTAL, {}),
    "a line that names the separator": ("sep=;\n" + CONTINENTAL, {}),
    "lines of title": (",,,Sales\nExported today,,\n\n" + CLEAN, {}),
    "currency": (CLEAN.replace("1.5", "$1.50").replace("-2", "-$2"), {}),
    "currency behind": (CONTINENTAL.replace("1,5", "1,50\u00a0€").replace("25", "25\u00a0€"), {}),
    "per cent": (CLEAN.replace("1.5", "150%").replace("-2.25", "-225%"), {}),
    "blank rows": ("\n" + CLEAN.replace("\nNA", "\n\n  \n,,\nNA") + ",,\n\n", {}),
    "separator after each row": (CLEAN.replace("\n", ",\n"), {}),
    "separator after the header alone": (CLEAN.replace("\n", ",\n", 1), {}),
    "empty first column": ("," + CLEAN.replace("\n", "\n,"), {}),
    "spaces and quotes": (CLEAN.replace(",", ", ").replace("1.5", '"1.5"'), {}),
    "untidy header": (CLEAN.replace("shop,unit_price,sold", " Shop ,Unit  Price,SOLD "), {}),
    "title": ('Sales of the "North\n\n' + CLEAN, {"skip_rows": 2}),
    "no header": (CLEAN.partition("\n")[2], {"names": ("shop", "unit_price", "sold")}),
    "Latin-1": (CLEAN.encode("latin-1"), {"encoding": "latin-1"}),
    "UTF-16": (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
    "separate accents": (CLEAN.replace("é", "e\u0301"), {}),
    "other spellings of numbers": (CLEAN.replace("1.5", " +15E-1").replace("-2", "−2"), {}),
    "R's missing value": (CLEAN.replace(",,", ",NA,"), {}),
    "n/a": (CLEAN.replace(",,", ",n/a,"), {}),
    "own missing value": (CLEAN.replace(",,", ",?,"), {"missing": ("?",)}),
    "missing code": (CLEAN.replace(",,", ",-999.0,"), {"missing": ("-999",)}),
}


@pytest.mark.parametrize(("content", "options"), SAVED_OTHERWISE.values(), ids=SAVED_OTHERWISE)
def test_tables_as_people_save_them(read, content, options):
    assert_clean(read(content, **options))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Sales,,\nExported,today,\n" + CLEAN, "row 2 names only 2 of 3 columns.*pass --skip-rows 2"),
        (CLEAN.replace("1.5", '"1,5"'), "row 2: column 'unit_price' has '1,5'.*pass --decimal ,$"),
        (CLEAN.encode("latin-1"), r"not utf-8 text \(near .*Caf\\xe9.*--encoding"),
        (CLEAN.encode("utf-16"), "--encoding"),
        (CLEAN.replace(",,", ",?,"), r"row 3: column 'unit_price' has '\?'.*--missing '\?'"),
        (CLEAN.replace("1.5", "1e999"), "row 2: .*'1e999', which is not a finite number"),
        (CLEAN.replace("1.5", "$1.5"), "row 2: .*without units"),
        (CLEAN.replace("NA,", "N,A,"), "row 3 has a cell in column 4, which has no name"),
        (CLEAN[:-6], "row 4 has 2 of the table's 3 cells"),
        (CLEAN.replace("NA", '"NA'), "row 3: a quoted cell is not closed"),
        (CLEAN.replace("sold", "shop"), "more than one column named 'shop'"),
        (CLEAN.replace("unit_price", "unit_prise"), "no column 'unit_price': did you mean 'unit_prise'"),
        (CLEAN.replace(",", ":"), "--sep"),
        (CLEAN.partition("\n")[2], "--names"),
        ("1,1,5\n1,2,3\n", "row 1 holds numbers, not column names.*--names"),
        (",3.5,2\n1.2,,2\n1.1,3,2\n", "row 1 holds numbers, not column names.*--names"),
        (",3,2\n1,,2\n,4,1\n", "row 1 holds numbers, not column names.*--names"),
        ("shop,unit_price,sold\n", "a header but no rows"),
        ("", "is empty"),
        ("\n,,\n", "is empty"),
    ],
)
def test_errors_name_the_cause_and_the_flag(read, content, message):
    with pytest.raises(ValueError, match=r"table\.csv.*" + message):
        assert_clean(read(content))


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ('x,y\n"1,234",0.5\n12,1\n"-5,678",2\n', {}),
        ('x,y\n"1,234",1\n12,1\n"-5,678.0",2\n', {}),
        ('x,y\n"1,234",1\n12,1\n"-5,678",2\n', {"decimal": "."}),
        ("x;y\n1.234;0,5\n12;1\n-5.678;2\n", {}),
        ("x;y\n1\u202f234;1\n12;1\n-5'678;2\n", {}),
    ],
)
def test_thousands_are_read_once_the_decimal_mark_is_known(read, content, options):
    assert read(content, **options).column("x").numbers().tolist() == [1234, 12, -5678]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('x,y\n12,1\n"1,234",1\n', r"row 3: .*pass --decimal , or --decimal \.$"),
        ("x;y\n12;1\n1.234;1\n", r"row 3: .*pass --decimal , or --decimal \.$"),
        ("x;y\n1,5;0.5\n2;1\n", "row 2: .*pass --decimal ,$"),
        ('x,y\n"1,2",1\n3,1\n', "row 2: .*pass --decimal ,$"),
        ("x,y\n$1,1\n$2,1\n€3,1\n", "row 4: .*alike"),
        ("x,y\n1%,1\n2%,1\n3,1\n", "row 4: .*alike"),
        ("x,y\n$1,1\n$2,1\n?,1\n", r"row 4: .*--missing '\?'"),
        ("x,y\nyes,1\nno,1\n", "row 2: .*holds text$"),
    ],
)
def test_unclear_numbers_are_never_guessed(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content).column("x").numbers()


@given(
    cents=st.lists(st.integers(-(10**12), 10**12), min_size=1, max_size=5),
    style=st.sampled_from([("{}", ",."), ("${}", ",."), ("{} €", ".,"), ("{}", " ,"), ("£{}", "'.")]),
)
@settings(max_examples=40)
def test_any_amounts_as_a_spreadsheet_shows_them(read, cents, style):
    cells = [style[0].format(f"{each / 100:,.2f}".translate(str.maketrans(",.", style[1]))) for each in cents]
    column = read("".join(f"{cell};a\n" for cell in ["x", *cells])).column("x")
    assert column.is_quantity()
    assert column.quantities().tolist() == [each / 100 for each in cents]


@pytest.mark.parametrize("labels", ["b a", "7 3", "0.1 0.2"])
def test_numbers_are_a_header_beside_row_labels(read, labels):
    assert read(",0.5,1.5\n{},1,2\n{},,3\n".format(*labels.split())).names == ["column1", "0.5", "1.5"]


def test_names_must_cover_the_columns(read):
    assert read("a|1|2|3\n", names=("film", "year", "...")).names == ["film", "year", "column3", "column4"]
    with pytest.raises(ValueError, match="has 4 columns, but 2 names"):
        read("a|1|2|3\n", names=("film", "year"))


def test_a_side_table_is_told_its_own_options(read):
    with pytest.raises(ValueError, match=r"encoding=cp1252 \(after its --side\)"):
        read(CLEAN.encode("latin-1"), is_side=True)


@pytest.mark.parametrize(
    ("cells", "numeric"),
    [
        ("1 2.5 3e4", True),
        ("1 2 3 oops", True),
        ("? ? ? ? ? 1 2", True),
        ("NA NA NA 1", True),
        ("12% 15% 20%", True),
        ("1\u00a0200,5 3\u202f400,5 12,5", True),
        ("1 2 3 40 007", True),
        ("007 010 123", False),
        ("02139 90210 10001", False),
        ("a b c 1", False),
        ("NA EU AS", False),
        ("2024-01-02 2024-01-03", False),
    ],
)
def test_a_few_odd_cells_do_not_change_the_kind_of_a_column(read, cells, numeric):
    assert read("x\n" + cells.replace(" ", "\n"), sep=";").column("x").is_numeric() is numeric


@pytest.mark.parametrize(
    "layout",
    [
        "%Y-%m-%d",
        "%Y-%m-%dT%H:%MZ",
        "%Y/%m/%d",
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%d.%m.%Y",
        "%d-%b-%Y",
        "%B %d, %Y",
        "%m/%d/%y",
        "%d.%m.%y",
        "%d-%b-%y",
    ],
)
def test_dates_count_in_seconds(read, layout):
    days = [datetime(1970, 1, 2).strftime(layout), "NA", datetime(1970, 2, 13).strftime(layout)]
    column = read("\n".join(["day", *days]), sep=";").column("day")
    assert column.is_quantity()
    np.testing.assert_array_equal(column.quantities(), [86400, np.nan, 43 * 86400])
    assert column.date_labels().iloc[0].startswith("1970-01-02")


def test_a_known_layout_tells_day_from_month(read):
    layout = read("day\n31/01/1970\n").column("day").date_layout()
    table = read("day\n02/01/1970\n")
    assert table.column("day").date_labels().tolist() == ["02/01/1970"]
    assert table.column("day", layout).date_labels().tolist() == ["1970-01-02"]


@pytest.mark.parametrize(
    "layout", ["%m/%d/%Y %H:%M", "%d.%m.%y, %H:%M:%S", "%m/%d/%Y %I:%M %p", "%Y-%m-%d %H:%M:%S UTC"]
)
def test_a_time_of_day_counts_too(read, layout):
    times = [datetime(1970, 1, 2, 0, 5).strftime(layout), datetime(1970, 2, 13, 14, 30).strftime(layout)]
    seconds = read("\n".join(["time", *times]), sep=";").column("time").quantities()
    assert seconds.tolist() == [86400 + 300, 43 * 86400 + 14.5 * 3600]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ("01/01/2024 01/02/2024", "row 3: .*day and month could be swapped"),
        ("2024-01-01 2024-01-02 soon", "row 4: .*not a date"),
        ("1.5 2024-01-02 3", "row 3: .*not a finite number"),
    ],
)
def test_unclear_dates_are_never_guessed(read, cells, message):
    with pytest.raises(ValueError, match=message):
        read("x\n" + cells.replace(" ", "\n")).column("x").quantities()


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xlsx", ".parquet"])
@pytest.mark.parametrize("variant", ["clean", "decimal commas"])
def test_every_output_format_reads_back(read, folder, suffix, variant):
    content, options = SAVED_OTHERWISE[variant]
    write_table(read(content, **options), folder / f"out{suffix}")
    assert_clean(read_table(folder / f"out{suffix}", TableFormat(**options)))


@pytest.mark.parametrize(
    "variant", ["clean", "byte-order mark", "decimal commas", "untidy header", "Latin-1"]
)
def test_text_is_written_back_as_it_came(read, folder, variant):
    content, options = SAVED_OTHERWISE[variant]
    table = read(content, **options)
    write_table(table, folder / "out.csv")
    assert (folder / "out.csv").read_bytes().replace(b"\r", b"") == table.path.read_bytes()


def test_text_stays_text_in_a_sheet(read, folder):
    write_table(read("=A1,code,card,n\n=1+1,007,1234567890123456789,1.50\n#N/A,12,1,\n"), folder / "out.xlsx")
    rows = list(openpyxl.load_workbook(folder / "out.xlsx").active)
    assert [[cell.value for cell in row] for row in rows] == [
        ["=A1", "code", "card", "n"],
        ["=1+1", "007", "1234567890123456789", 1.5],
        ["#N/A", "12", "1", None],
    ]
    assert {row[0].data_type for row in rows} == {"s"}


def test_text_that_a_sheet_cannot_hold_is_refused(read, folder):
    with pytest.raises(ValueError, match="row 3 of column 'a' has a control character"):
        write_table(read("a,b\nx,1\n\ufffe,2\n"), folder / "refused.xlsx")
    with pytest.raises(ValueError, match="has a control character"):
        write_table(read("a,b\nx,1\n\x1b[1m,2\n"), folder / "refused.xlsx")
    assert not (folder / "refused.xlsx").exists()


def test_a_sheet_is_chosen_and_keeps_its_types(folder):
    book = openpyxl.Workbook()
    sheet = book.create_sheet("Data")
    day = datetime(2024, 3, 1)
    for row in [["Report"], [], ["day", "code", "x"], [day, "007", 0.1], [None, 7, "#DIV/0!"]]:
        sheet.append(row)
    book.save(folder / "book.xlsx")
    with pytest.raises(ValueError, match=r"is empty.*--sheet"):
        read_table(folder / "book.xlsx")
    with pytest.raises(ValueError, match="its sheets are 'Sheet', 'Data'"):
        read_table(folder / "book.xlsx", TableFormat(sheet="Dta"))
    assert read_table(folder / "book.xlsx", TableFormat(sheet="2")).names == ["day", "code", "x"]
    table = read_table(folder / "book.xlsx", TableFormat(sheet="data", skip_rows=2))
    assert table.column("code").labels().tolist() == ["007", "7"]
    with pytest.raises(ValueError, match="row 5: column 'x' has '#ERROR'"):
        table.column("x").numbers()
    write_table(table, folder / "again.xlsx")
    assert list(openpyxl.load_workbook(folder / "again.xlsx").active.values)[1] == (day, "007", 0.1)
    write_table(table, folder / "again.parquet")
    assert pd.read_parquet(folder / "again.parquet").iloc[0].tolist() == [day, "007", "0.1"]


def test_parquet_keeps_long_integers_beside_holes_and_its_named_index(folder):
    frame = pd.DataFrame({"id": pd.array([2**60 + 1, None]), "shop": ["a", "b"]}).set_index("shop")
    frame.to_parquet(folder / "ids.parquet")
    table = read_table(folder / "ids.parquet")
    assert table.names == ["shop", "id"]
    assert table.column("id").labels().dropna().tolist() == [str(2**60 + 1)]


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_parquet_cells_of_any_type_are_written_as_text(folder, suffix):
    pd.DataFrame({"list": [[1, 2]], "bytes": [b"\xff"], "n": 3}).to_parquet(folder / "any.parquet")
    write_table(read_table(folder / "any.parquet"), folder / f"any{suffix}")
    assert list(map(str, read_table(folder / f"any{suffix}").cells.iloc[0])) == ["[1 2]", r"b'\xff'", "3"]


def test_text_that_the_encoding_lacks_is_named(read, folder):
    table = read(CLEAN.encode("latin-1"), encoding="latin-1")
    table.cells.iloc[0, 0] = "東"
    with pytest.raises(ValueError, match=r"lacking\.csv: the table's encoding, latin-1, has no '東'"):
        write_table(table, folder / "lacking.csv")


def test_a_folder_is_read_in_order_with_the_columns_in_its_paths(tmp_path):
    for part in range(12):
        (tmp_path / f"year={part // 11}").mkdir(exist_ok=True)
        pd.DataFrame({"x": [part]}).to_parquet(tmp_path / f"year={part // 11}" / f"part.{part}.parquet")
    table = read_table(tmp_path)
    assert table.column("x").numbers().tolist() == list(range(12))
    assert table.column("year").labels().tolist() == ["0"] * 11 + ["1"]


@pytest.mark.parametrize("name", ["table.xlsx", "table.parquet", "table.xls"])
def test_a_file_that_is_not_what_its_name_says(read, name):
    with pytest.raises(ValueError, match=name):
        read(CLEAN, name)


texts = st.text(st.characters(codec="utf-8", exclude_characters="\x00"), max_size=6)
numbers = st.floats(allow_nan=False, allow_infinity=False)


@given(
    rows=st.lists(st.tuples(texts, numbers, texts), min_size=1, max_size=6),
    sep=st.sampled_from(",;\t|"),
    decimal=st.sampled_from(".,"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
@example(rows=[("", 0.0, "\r")], sep=",", decimal=".", quoting=csv.QUOTE_MINIMAL)
@settings(max_examples=60)
def test_any_cells_survive_reading_and_writing(read, folder, rows, sep, decimal, quoting):
    cells = [[first, repr(number).replace(".", decimal), last] for first, number, last in rows]
    text = io.StringIO()
    csv.writer(text, delimiter=sep, quoting=quoting).writerows([["a", "x", "b"], *cells])
    table = read(text.getvalue(), decimal=decimal)
    assert table.cells.to_numpy().tolist() == cells
    assert table.column("x").numbers().tolist() == [number for _, number, _ in rows]
    write_table(table, folder / "out.txt")
    with (folder / "out.txt").open(newline="", encoding="utf-8") as file:
        assert list(csv.reader(file, delimiter=sep))[1:] == cells


@given(st.binary(max_size=30) | st.text('ab1.,;\t"\n\r -', max_size=30).map(str.encode))
@settings(max_examples=150)
def test_any_bytes_give_a_table_or_an_error_that_names_the_file(read, content):
    try:
        table = read(content)
        columns = [table.column(name) for name in table.names]
        values = [column.numbers() if column.is_numeric() else column.labels() for column in columns]
    except ValueError as error:
        assert "table.csv" in str(error)
    else:
        assert {len(column) for column in values} == {len(table.cells)} != {0}


@pytest.mark.parametrize("last", ['pipe 5"', '"Al" Smith', "plain"])
def test_stray_quotes_in_tab_separated_text_are_characters(read, last):
    table = read(
        f'name\tx\n"open\t1\n"quoted"\t2\n{last}\t3\n'.replace('"quoted"', "b" if "5" in last else '"b"')
    )
    assert table.cells.to_dict("list") == {"name": ['"open', "b", last], "x": ["1", "2", "3"]}


def test_a_quoted_cell_may_span_lines(read):
    assert read('n,address\n1,"Main St\nSpringfield, IL"\n').cells.shape == (1, 2)
    assert read('n\taddress\n1\t"Main St\nSpringfield"\n').cells.shape == (1, 2)


def test_a_very_long_cell_is_a_cell(read):
    assert read(f'a,b\n"{"x" * 200_000}",1\n').cells["a"].str.len().tolist() == [200_000]


@pytest.mark.parametrize(
    ("last", "n_rows"),
    [
        ("Total sales,9,9\n", 3),
        (",TOTAL:,9\n", 3),
        ("Sum,9,9\nMean of all,3,3\n", 3),
        ("Summer,9,9\n", 4),
        ("Total Oil,1,1\nTotal Oil,2,2\n", 5),
    ],
)
@pytest.mark.filterwarnings("ignore:.*takes no part")
def test_rows_of_totals(read, last, n_rows):
    assert len(read(CLEAN + last).without_totals().cells) == n_rows
