import datetime
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from convexmtl import Huber, LowRank, Overlapped
from convexmtl.columns import Levels
from convexmtl.columns.sides import SideTable
from convexmtl.files.codec import Decoder, Encoder, home_of, resolve
from convexmtl.files.tags import ESTIMATORS, RECORDS


def again(value):
    encode = Encoder()
    text = json.dumps(encode(value))
    assert not any(array.dtype.hasobject for array in encode.arrays)
    return Decoder(lambda number: encode.arrays[number].copy())(json.loads(text))


@pytest.mark.parametrize("home", [*RECORDS.values(), *(each.home for each in ESTIMATORS.values())])
def test_each_tag_names_its_class_where_that_is_defined(home):
    assert home_of(resolve(home)) == home


@pytest.mark.parametrize(
    "value",
    [
        {(1, "a"): [None, (), (2.5, True)], 7: {"array": 0}},
        (pd.Timestamp("2024-01-31 12:00", tz="UTC"), datetime.date(2024, 1, 31), pd.Timedelta("3h")),
        pd.Period("2024Q3"),
        [Huber(0.3), Overlapped({0: 1.0, 2: 0.5})],
    ],
)
def test_values_come_back_equal(value):
    assert again(value) == value


def test_a_frame_keeps_its_values_and_types():
    frame = pd.DataFrame(
        {
            "number": [1.5, np.nan],
            7: pd.array([1, None], "Int64"),
            "text": ["a", None],
            "category": pd.Categorical(["b", None], ["c", "b"], ordered=True),
            "date": pd.to_datetime(["2024-01-31", None]),
            "flag": [True, False],
            "mixed": pd.Series([1, "1"], dtype=object),
        }
    ).set_axis(pd.MultiIndex.from_tuples([("a", 1), ("b", 2)], names=["shop", None]))
    pd.testing.assert_frame_equal(again(frame), frame)
    pd.testing.assert_series_equal(again(frame["text"]), frame["text"])
    pd.testing.assert_frame_equal(again(frame[:0].reset_index()), frame[:0].reset_index())


@pytest.mark.parametrize(
    "labels",
    [
        pd.date_range("2024-03-01", periods=3, freq="MS", tz="Europe/Berlin"),
        pd.period_range("2024-01", periods=3, freq="M"),
        pd.interval_range(0, 3),
        [Decimal("1.50"), Decimal("2"), Decimal("3")],
        [("a", 1), ("a", 2), ("b", 1)],
        ["007", 7, 2**70],
    ],
)
def test_labels_of_any_type_keep_their_levels(labels):
    levels, column = Levels(labels), pd.Series(list(labels))
    np.testing.assert_array_equal(again(levels).codes(column), levels.codes(column))
    side = again(SideTable("k", pd.DataFrame({"size": [1, 2, 3]}, pd.Index(labels, tupleize_cols=False))))
    assert side.at(column[::-1])["size"].tolist() == [3, 2, 1]


def test_what_was_shared_is_written_once_and_stays_shared():
    array, kernel = np.arange(3.0), LowRank(np.eye(2), [1, 2])
    first, second, third, fourth = again([array, kernel, (array,), kernel])
    assert first is third[0]
    assert second is fourth
    np.testing.assert_array_equal(second.weights, [1, 2])
