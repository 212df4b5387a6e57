"""Column names as people type them, and as errors list them."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence


def matching_names(name: str, names: Sequence[str]) -> list[str]:
    """`name` itself if present, else the names that differ only in letter case, spaces or underscores."""
    if name in names:
        return [name]
    return [other for other in names if _folded(other) == _folded(name)]


def suggestion(name: object, names: Sequence[object]) -> str:
    by_folded = {_folded(other): other for other in names}
    nearest = difflib.get_close_matches(_folded(name), by_folded, n=1)
    return f"did you mean {by_folded[nearest[0]]!r}?" if nearest else f"the columns are {listed(names)}"


def listed(names: Iterable[object], limit: int = 12, spelling: str = "{!r:.80}") -> str:
    names = list(names)
    shown = ", ".join(map(spelling.format, names[:limit]))
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"


def _folded(name: object) -> str:
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", str(name)).casefold())
