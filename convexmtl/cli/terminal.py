"""What the user sees: results on standard output; warnings and progress on standard error."""

import io
import json
import math
import sys
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

from tqdm import tqdm

from convexmtl import progress

_WIDTH = 120


class _Line(tqdm):  # type: ignore[type-arg]
    # The monitor's thread would wait for a lock that Ctrl-C left held, and the process could not end.
    monitor_interval = 0

    def __del__(self) -> None:
        """`_Bar` closes it. tqdm's own finaliser prints a traceback if Ctrl-C cut its constructor short."""


class _Bar:
    """One line that follows the latest stage. tqdm draws it only on a terminal."""

    def __init__(self) -> None:
        self._stage = ""
        self._bar: _Line | None = None

    def __call__(self, stage: str, done: int, total: int | None) -> None:
        if self._bar is None or stage != self._stage or done < self._bar.n:
            self.close()
            layout = None if total else "{desc} ... {elapsed}"
            self._stage = stage
            self._bar = _Line(
                desc=stage, total=total, bar_format=layout, miniters=1, leave=False, disable=None
            )
        self._bar.update(done - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None


_bar = _Bar()


@contextmanager
def terminal() -> Iterator[None]:
    """Show progress meanwhile, and each distinct warning afterwards. An error stands alone, without them."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a label that the locale lacks is no failure
    with warnings.catch_warnings(record=True) as caught, closing(_bar), progress.listen(_bar):
        warnings.simplefilter("always", UserWarning)
        yield
    for message in dict.fromkeys(str(each.message) for each in caught):
        print(f"convexmtl: warning: {message}", file=sys.stderr)


def clear_progress() -> None:
    _bar.close()


def show(summary: dict[str, Any], lines: Iterable[str], *, as_json: bool) -> None:
    clear_progress()
    print(json.dumps(_finite(summary), indent=2) if as_json else "\n".join(lines))


def aligned(rows: Iterable[Sequence[object]]) -> list[str]:
    """Rows as lines, with their columns lined up."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in cells]


def wrapped(sentences: Iterable[str]) -> list[str]:
    return [textwrap.fill(each, _WIDTH, subsequent_indent="  ") for each in sentences]


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
