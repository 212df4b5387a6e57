"""The package's one policy on threads: BLAS runs on one, and independent pieces of work share its cores.

The products here are small and alternate with sparse loops, so BLAS's own threads would spin through the time
that ours need. The compiled loops and BLAS both release the GIL. A user limits us by limiting BLAS.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache, partial
from threading import Lock
from typing import Any

from threadpoolctl import ThreadpoolController

MAX_THREADS = 8
_ALONE = ContextVar("alone", default=False)


class _Cores:
    """Within `held`, BLAS is kept to one thread. It yields the number that BLAS had.

    A limit is lifted by the thread that set it, as threadpoolctl requires. A thread that finds BLAS at one thread
    sets none, so the last to leave can never "restore" another's limit.
    """

    def __init__(self) -> None:
        self._lock, self._holders, self._count = Lock(), 0, 1

    @contextmanager
    def held(self) -> Iterator[int]:
        limit = ExitStack()
        with self._lock:
            counts = [library.num_threads or 1 for library in _blas().lib_controllers]
            if not self._holders:
                self._count = min(max(counts) if counts else _accelerate_threads(), MAX_THREADS)
            if max(counts, default=1) > 1:
                limit.enter_context(_blas().limit(limits=1))
            self._holders += 1
        try:
            yield self._count
        finally:
            with self._lock:
                self._holders -= 1
                limit.close()


cores = _Cores().held


def available() -> int:
    """The threads that `each` would use: as many as BLAS was allowed, or one within `alone`."""
    if _ALONE.get():
        return 1
    with cores() as count:
        return count


def alone[R](job: Callable[..., R], *arguments: Any) -> R:
    """Run `job` on this thread only, as one of several side by side."""
    token = _ALONE.set(True)
    try:
        with cores():
            return job(*arguments)
    finally:
        _ALONE.reset(token)


def each[T, R](job: Callable[[T], R], pieces: Sequence[T]) -> list[R]:
    """The results in order. They do not depend on the number of threads."""
    if len(pieces) < 2 or available() == 1:
        return [job(piece) for piece in pieces]
    with cores() as count, ThreadPoolExecutor(count) as pool:
        return list(pool.map(partial(alone, job), pieces))


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  SciPy has a BLAS of its own, which is only seen once it is loaded

    return ThreadpoolController().select(user_api="blas")


def _accelerate_threads() -> int:
    """threadpoolctl does not see Apple's BLAS, which takes every core unless this variable says otherwise."""
    limit = os.environ.get("VECLIB_MAXIMUM_THREADS", "")
    return max(int(limit), 1) if limit.isdecimal() else os.cpu_count() or 1
