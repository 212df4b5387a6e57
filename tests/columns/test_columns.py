import datetime
import json
import threading

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from convexmtl import progress
from convexmtl.columns import (
    FeatureEncoder,
    Levels,
    UnseenLabelWarning,
    as_frame,
    find_columns,
    match_columns,
    task_codes,
)
from convexmtl.columns.summaries import summarise

TABLE = {
    "size": [1.0, 3.0, None, 5.0],
    "flag": [10, 10, 10, 30],
    "colour": ["red", "blue", "red", "blue"],
    "name": ["a", "b", "c", "d"],
    "one": [2, 2, 2, 2],
}


def test_labels_match_across_types():
    levels = Levels.of(pd.Series([10, 7, "007", "b", 2.5], dtype=object))
    assert levels.labels.tolist() == [2.5, "007", 7, 10, "b"]
    new = pd.Series([7.0, "7", "7.0", "007", "07", None, "2.5"], dtype=object)
    assert levels.codes(new).tolist() == [2, 2, 2, 1, -1, -1, 0]
    assert Levels(json.loads(json.dumps(levels.to_json()))).codes(new).tolist() == [2, 2, 2, 1, -1, -1, 0]


def test_dates_narrow_floats_and_huge_integers_are_labels():
    dates = Levels.of(pd.Series(pd.to_datetime(["2020-02-01", "2020-01-01"])))
    assert dates.codes(["2020-02-01", datetime.date(2020, 1, 1)]).tolist() == [1, 0]
    assert Levels([0.1, 0.2]).codes(np.float32([0.2, 0.1])).tolist() == [1, 0]
    assert Levels([2**60, 2**60 + 1]).codes([str(2**60 + 1)]).tolist() == [1]


def test_missing_task_label_is_refused():
    with pytest.raises(ValueError, match=r"'school' has no label.*row 1"):
        Levels.of(pd.Series(["a", None], name="school"))


def test_unseen_labels_warn_once():
    frame = pd.DataFrame({"a": [1, 9, 9], "b": ["x", "y", "z"]})
    with pytest.warns(UnseenLabelWarning, match="'a' has 1 unseen label.* 2 row.*'b' has 2") as caught:
        codes = task_codes(frame, {"a": Levels([1]), "b": Levels(["x"])}, consequence="")
    assert len(caught) == 1
    assert codes.tolist() == [[0, 0], [-1, -1], [-1, -1]]


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame])
def test_encoding(kind):
    frame = as_frame(kind(TABLE))
    encoder = FeatureEncoder.from_json(json.loads(json.dumps(FeatureEncoder.fit(frame).to_json())))
    assert encoder.names == ["size", "size is missing", "flag", "colour=blue", "colour=red"]
    assert encoder.ignored == ("name", "one")
    step = 1.5**0.5
    expected = [
        [-step, 0, -0.25, -0.5, 0.5],
        [0, 0, -0.25, 0.5, -0.5],
        [0, 1, -0.25, -0.5, 0.5],
        [step, 0, 0.75, 0.5, -0.5],
    ]
    np.testing.assert_allclose(encoder.transform(frame), expected, atol=1e-15)
    assert encoder.transform(frame.assign(colour="green"))[0, 3:].tolist() == [0, 0]


def test_arrays_keep_numbers_and_labels():
    rows = [["007", 1.5], ["8", 2.5]]
    for table in (rows, np.array(rows), np.array(rows, dtype=object)):
        assert as_frame(table).to_dict("list") == {0: ["007", "8"], 1: [1.5, 2.5]}


def test_a_stray_text_among_numbers_is_named():
    with pytest.raises(ValueError, match=r"'x' must hold numbers.*'\?'"):
        FeatureEncoder.fit(pd.DataFrame({"x": [1.5, "?", 2.5]}))


def test_columns_are_found_by_name_or_position():
    frame = pd.DataFrame(TABLE)
    assert find_columns(frame, ["flag", -1], "tasks") == ["flag", "one"]
    assert match_columns(frame, ["one", "flag"], "M").columns.tolist() == ["one", "flag"]
    with pytest.raises(ValueError, match="did you mean 'colour'"):
        find_columns(frame, "Color", "tasks")
    with pytest.raises(ValueError, match="lacks the column 'weight'"):
        match_columns(frame, ["weight"], "M")


@given(st.integers(0, 30), st.integers(-200, 200))
def test_summaries_of_parts_add_up_in_any_units(cut, power):
    rng = np.random.default_rng(cut)
    values, weights = rng.normal(5, 2, 30), rng.uniform(0.5, 2, 30)
    column = pd.Series(values * 10.0**power)
    total = summarise(column[:cut], weights[:cut]) + summarise(column[cut:], weights[cut:])
    assert total.mean / 10.0**power == pytest.approx(np.average(values, weights=weights))
    assert (total.deviation / 10.0**power) ** 2 == pytest.approx(np.cov(values, aweights=weights, ddof=0))


def test_progress_reaches_only_the_listening_context():
    heard = []
    with progress.listen(lambda *event: heard.append(event)):
        assert list(progress.track("ab", "work", 2)) == ["a", "b"]
        other = threading.Thread(target=progress.report, args=["elsewhere"])
        other.start()
        other.join()
    progress.report("later")
    assert heard == [("work", 0, 2), ("work", 1, 2), ("work", 2, 2)]


def test_dates_are_numbers_however_they_are_stored():
    days = pd.to_datetime(["2020-01-01", "2020-01-02", "2020-01-03"])
    frame = pd.DataFrame({"stamp": days, "zoned": days.tz_localize("UTC"), "day": days.date})
    expected = np.outer([-1, 0, 1], [1.5**0.5] * 3)
    np.testing.assert_allclose(FeatureEncoder.fit(frame).transform(frame), expected, atol=1e-9)
