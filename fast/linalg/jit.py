"""The one way in which a loop is compiled."""

import logging
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.dispatcher import Dispatcher

# Sums may be reordered, so that they vectorise; NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "fastmath": {"reassoc", "contract"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}
_njit: Any = numba.njit  # its stubs omit the options that Numba documents elsewhere
_FunctionCache: Any = FunctionCache


class _Cache(_FunctionCache):  # type: ignore[misc]
    """Numba's cache on disk. It only saves time, so a damaged file or a full disk must cost no more than that."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            found = super().load_overload(sig, target_context)
        except Exception:  # a damaged pickle can raise anything
            found = None
            with suppress(OSError):
                self.flush()  # so that it is written afresh
        if found is None:
            _announce()
        return found

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(Exception):
            super().save_overload(sig, data)

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        """Numba watches only the function's own file, though the machine code holds its callees too."""
        files = sorted(_sources(self._py_func))
        return *super()._index_key(sig, codegen), tuple(map(_checksum, files))


def compiled[Function: Callable[..., Any]](function: Function, **options: bool) -> Function:
    """Compile on first call, release the GIL, and keep the machine code on disk for the next process."""
    dispatcher = _njit(**_OPTIONS, **options)(function)
    with suppress(RuntimeError):  # neither the install directory nor the user's cache can be written
        dispatcher._cache = _Cache(function)
    return cast(Function, dispatcher)


def in_place[Function: Callable[..., Any]](function: Function) -> Function:
    """As `compiled`, for a loop that makes no array. Its slices then count no references, and cost nothing."""
    return compiled(function, _nrt=False)


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """As `in_place`, for a short loop that is copied into the compiled functions that call it."""
    return cast(Function, _njit(**_OPTIONS, _nrt=False, forceinline=True)(function))


def _sources(function: Callable[..., Any]) -> set[str]:
    named = (function.__globals__.get(name) for name in function.__code__.co_names)
    callees = [each.py_func for each in named if isinstance(each, Dispatcher)]
    return {function.__code__.co_filename}.union(*map(_sources, callees))


@cache
def _checksum(file: str) -> int:
    return zlib.crc32(Path(file).read_bytes())


@cache
def _announce() -> None:
    """Whoever waits at a terminal or a notebook is told why. Elsewhere it is only a log record."""
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    message = (
        "convexmtl is compiling its solvers for this machine. That takes some seconds, the first time only."
    )
    logging.getLogger("convexmtl").log(logging.WARNING if watched else logging.INFO, message)
