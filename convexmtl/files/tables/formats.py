"""How a table was saved."""

from dataclasses import dataclass

WORKBOOKS = (".xlsx", ".xlsm")
PARQUET = (".parquet", ".pq")
UNREADABLE = (".xls", ".ods", ".numbers", ".npz", ".mat", ".json", ".gz", ".zip")
MORE_NAMES = "..."  # as the last of `names`: number the remaining columns


@dataclass(frozen=True)
class TableFormat:
    """The reading options. Each field has the name of its command-line flag."""

    sep: str | None = None  # None: whichever of tab, semicolon, comma and bar splits the first rows
    decimal: str | None = None  # None: whichever the first rows need; it stays None if they do not tell
    encoding: str = "utf-8"
    sheet: str | None = None
    skip_rows: int = 0
    names: tuple[str, ...] | None = None  # for a file without a header
    missing: tuple[str, ...] = ()  # cells that count as empty
    is_side: bool = False  # a side table's options follow its --side, as sep=VALUE

    def __post_init__(self) -> None:
        if self.sep is not None and (not self.sep or set(self.sep) & set('"\r\n')):
            raise ValueError(f"{self.flag('sep', repr(self.sep))} cannot separate cells")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"{self.flag('decimal', self.decimal)}: the decimal mark is '.' or ','")
        try:
            "".encode(self.encoding)
        except LookupError:
            flag = self.flag("encoding", self.encoding)
            raise ValueError(f"{flag}: no such encoding; try latin-1, cp1252 or utf-16") from None

    @property
    def point(self) -> str:
        """The decimal mark to write."""
        return self.decimal or "."

    def flag(self, option: str, value: object) -> str:
        """How the user would set `option` for this table."""
        return f"{option}={value} (after its --side)" if self.is_side else f"--{option} {value}"
