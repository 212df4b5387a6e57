"""Parquet files, and folders of them as pyarrow's dataset reader finds them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from convexmtl.files.tables.cells import as_text, without_blanks
from convexmtl.files.tables.formats import PARQUET

_ROW_NUMBERS = ["__null_dask_index__", "__index_level_0__"]  # an unnamed index
_PART_ROWS = 2_000_000  # a longer file is read one row group at a time, to bound a worker's memory


@dataclass(frozen=True)
class ParquetPart:
    """A file of a folder, or some of its rows, under the schema of the whole folder."""

    fragment: Any
    schema: Any
    in_paths: list[str]  # the columns that come from folders named KEY=VALUE

    def read(self) -> Any:
        with _reading(self.fragment.path):
            table = self.fragment.to_table(schema=self.schema)
        for name in self.in_paths:
            table = table.set_column(table.column_names.index(name), name, table[name].dictionary_encode())
        return table


def find_parts(folder: Path) -> list[ParquetPart]:
    """The parts with rows, part.2 before part.10. Names that start with . or _ hold no data."""
    root = folder.resolve().as_posix()
    with _reading(folder):
        found = ds.dataset(root, pa.schema([])).files
        files = [name for name in found if Path(name).suffix.lower() in PARQUET]
        files.sort(key=lambda name: re.sub("[0-9]+", lambda number: number[0].zfill(20), name))
        if not files:
            raise ValueError(f"{folder} is a folder with no .parquet files")
        schemas = [pq.read_schema(name).remove_metadata() for name in files]
        schema = pa.unify_schemas(schemas, promote_options="permissive")
        keys = ds.dataset(files, partitioning="hive", partition_base_dir=root).partitioning.schema
        # As text, or a folder shop=007 would hold shop 7.
        in_paths = [name for name in keys.names if name not in {*schema.names}]
        partitioning = ds.partitioning(pa.schema([(name, pa.string()) for name in in_paths]), flavor="hive")
        schema = pa.schema(f for f in (*schema, *partitioning.schema) if f.name not in _ROW_NUMBERS)
        dataset = ds.dataset(files, schema, partitioning=partitioning, partition_base_dir=root)
        parts = [
            ParquetPart(piece, schema, in_paths)
            for file in dataset.get_fragments()
            for piece in (file.split_by_row_group() if file.count_rows() > _PART_ROWS else [file])
            if piece.count_rows()
        ]
    if not parts:
        raise ValueError(f"{folder} has no rows")
    return parts


def read_parquet(path: Path) -> Any:
    if path.is_dir():
        return as_pandas(pa.concat_tables(part.read() for part in find_parts(path)))
    with path.open("rb") as file, _reading(path):
        frame = as_pandas(pq.ParquetFile(file).read())
    if frame.empty:
        raise ValueError(f"{path} has no rows")
    return frame.reset_index(drop=frame.index.names == [None]).drop(columns=_ROW_NUMBERS, errors="ignore")


def as_pandas(table: Any) -> Any:
    """Whole numbers keep their own type, since a float would round a long one beside a hole."""
    return table.to_pandas(types_mapper=lambda t: pd.ArrowDtype(t) if pa.types.is_integer(t) else None)


def write_parquet(cells: pd.DataFrame, file: BinaryIO) -> None:
    frame = cells.copy(deep=False)
    for name in frame.columns[frame.dtypes == "object"]:
        column = without_blanks(frame[name])
        mixed = len({float if type(cell) is int else type(cell) for cell in column.dropna()}) > 1
        frame[name] = as_text(column) if mixed else column  # a Parquet column has one type
    pq.write_table(pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata(), file)


def write_extended(table: Any, added: pd.DataFrame, path: Path) -> None:
    """Write an Arrow table as it is, with more columns."""
    for name, column in added.items():
        table = table.append_column(name, pa.array(column))
    pq.write_table(table, path)


@contextmanager
def _reading(path: object) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{path} cannot be read as Parquet: {error}") from None
