"""Independent pieces of work on several cores. The compiled loops and BLAS both release the GIL."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from threading import Lock, current_thread
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")
MAX_THREADS = 8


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
    """The threads that `each` would use: as many as BLAS was allowed, or one within a job of `each`."""
    if current_thread().name.startswith(__name__):
        return 1
    with cores() as count:
        return count


def each(job: Callable[[T], R], pieces: Sequence[T]) -> list[R]:
    """The results in order. They do not depend on the number of threads."""
    if len(pieces) < 2 or available() == 1:
        return [job(piece) for piece in pieces]
    with cores() as count, ThreadPoolExecutor(count, thread_name_prefix=__name__) as pool:
        return list(pool.map(job, pieces))


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")
