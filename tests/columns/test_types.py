"""Arrow's types, in memory and in Dask, mean what pandas' own do."""

from datetime import date, datetime, timedelta
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from convexmtl import MultilinearRegressor
from convexmtl.columns import Levels, as_frame, match_columns
from convexmtl.columns.frames import as_numbers
from convexmtl.columns.summaries import NumberSummary, summarise

DAYS = [k % 20 for k in range(39)]
TYPES = {
    "decimal": pa.array([*(Decimal(86400 * k) for k in DAYS), None], pa.decimal128(12, 2)),
    "date": pa.array([*(date(1970, 1, 1 + k) for k in DAYS), None]),
    "timestamp": pa.array([*(datetime(1970, 1, 1 + k) for k in DAYS), None]),
    "zoned": pa.array([*(86400 * k for k in DAYS), None], pa.timestamp("s", "Asia/Tokyo")),
    "duration": pa.array([*(timedelta(k) for k in DAYS), None]),
    "period": pa.array(pd.PeriodIndex([*(f"1970-01-{1 + k:02}" for k in DAYS), None], freq="D").array),
}
SECONDS = np.append(86400.0 * np.array(DAYS), np.nan)


@pytest.mark.parametrize("arrow", [True, False])
@pytest.mark.parametrize("kind", TYPES)
def test_typed_quantities_are_numbers(kind, arrow):
    column = pd.Series(pd.arrays.ArrowExtensionArray(TYPES[kind])) if arrow else TYPES[kind].to_pandas()
    np.testing.assert_array_equal(as_numbers(column, kind), SECONDS)
    assert (Levels.of(column[:39]).codes(TYPES[kind].to_pandas()) >= 0).sum() == 39
    assert as_numbers(column[:0], kind).shape == (0,)
    assert summarise(column, np.ones(40)) == NumberSummary.of(SECONDS, np.ones(40))


@pytest.mark.parametrize("backend", [{}, {"dtype_backend": "pyarrow"}], ids=["default", "pyarrow"])
def test_dask_reads_them_from_parquet_as_numbers(tmp_path, backend):
    y = np.append(DAYS, 9) + np.arange(40) % 2.0
    pa.parquet.write_table(pa.table(TYPES | {"task": np.arange(40) % 2, "y": y}), tmp_path / "t.parquet")
    lazy = dd.read_parquet(tmp_path / "t.parquet", **backend).repartition(npartitions=2)
    model = MultilinearRegressor(["task"], norm="ridge", alpha=0.1).fit(lazy.drop(columns="y"), lazy["y"])
    assert model.encoder_.kinds == dict.fromkeys(TYPES, "number")
    np.testing.assert_allclose(model.predict(lazy).compute(), y, atol=0.1)


def test_a_lazy_frame_is_collected():
    assert as_frame(pl.LazyFrame({"a": [1, 2]})).to_dict("list") == {"a": [1, 2]}


def test_an_arrow_table_keeps_its_names():
    assert match_columns(pa.table({"b": [2], "a": ["x"]}), ["a", "b"], "Model").iloc[0].tolist() == ["x", 2]


def test_an_array_for_named_columns_is_pointed_out():
    with pytest.warns(UserWarning, match="taken to be 'a', 'b', in that order") as caught:
        assert match_columns(np.array([[1, 2]]), ["a", "b"], "Model").to_dict("list") == {"a": [1], "b": [2]}
    assert caught[0].filename == __file__
