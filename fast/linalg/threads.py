"""Independent pieces of work on several cores. The compiled loops and BLAS both release the GIL."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from threading import Lock
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")
MAX_THREADS = 8
_ALONE = ContextVar("alone", default=False)


class _Cores:
    """While any caller holds the cores, BLAS is kept to one thread, and its share goes to `each`.

    The products here are small and alternate with sparse loops, so BLAS's own threads would spin through
    the time that ours need.
    """

    def __init__(self) -> None:
        self._lock, self._holders, self._count = Lock(), 0, 1
        self._limit: Any = None

    @contextmanager
    def held(self) -> Iterator[int]:
        with self._lock:
            if not self._holders:
                self._count = min(
                    max((each["num_threads"] for each in _blas().info()), default=1), MAX_THREADS
                )
                self._limit = _blas().limit(limits=1)
            self._holders += 1
        try:
            yield self._count
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._limit.restore_original_limits()


cores = _Cores().held


def available() -> int:
    """The threads that `each` would use: as many as BLAS was allowed, or one within `alone`."""
    if _ALONE.get():
        return 1
    with cores() as count:
        return count


def alone(job: Callable[..., R], *arguments: Any) -> R:
    """Run `job` on this thread only, as one of several side by side."""
    token = _ALONE.set(True)
    try:
        with cores():
            return job(*arguments)
    finally:
        _ALONE.reset(token)


def each(job: Callable[[T], R], pieces: Sequence[T]) -> list[R]:
    """The results in order. They do not depend on the number of threads."""
    if len(pieces) < 2 or available() == 1:
        return [job(piece) for piece in pieces]
    with cores() as count, ThreadPoolExecutor(count) as pool:
        return list(pool.map(partial(alone, job), pieces))


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")
