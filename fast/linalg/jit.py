"""The one way in which a loop is compiled."""

import logging
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, cast

import numba
from numba.core.caching import FunctionCache

# Sums may be reordered, so that they vectorise; NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {"nogil": True, "fastmath": {"reassoc", "contract"}, "error_model": "numpy"}


class _Cache(FunctionCache):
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


def compiled[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile on first call, release the GIL, and keep the machine code on disk for the next process."""
    dispatcher = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # neither the install directory nor the user's cache can be written
        dispatcher._cache = _Cache(function)
    return cast(Function, dispatcher)


@cache
def _announce() -> None:
    """Whoever waits at a terminal or a notebook is told why. Elsewhere it is only a log record."""
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    message = (
        "convexmtl is compiling its solvers for this machine. That takes some seconds, the first time only."
    )
    logging.getLogger("convexmtl").log(logging.WARNING if watched else logging.INFO, message)
