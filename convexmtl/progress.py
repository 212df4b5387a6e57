"""How long fits report progress: silently, unless the calling context has a listener."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

type Listener = Callable[[str, int, int | None], None]

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextmanager
def listen(listener: Listener) -> Iterator[None]:
    """Call `listener(stage, done, total)` as work inside the block advances. `total` is None if unknown."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def report(stage: str, done: int = 0, total: int | None = None) -> None:
    if (listener := _listener.get()) is not None:
        listener(stage, done, total)


def track[T](steps: Iterable[T], stage: str, total: int | None = None) -> Iterator[T]:
    """Yield `steps`, reporting each as done when the next is asked for."""
    report(stage, 0, total)
    for done, step in enumerate(steps, 1):
        yield step
        report(stage, done, total)
