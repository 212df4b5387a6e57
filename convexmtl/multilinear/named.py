"""Effects by name, for users who know their model."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Term:
    """A `slope` on some features for each level of the columns `per`; with no slope, an offset for each level.

    Each is one name or a list. The coefficients share one variance, which is estimated. lme4's
    `(0 + Time | Chick)` is `Term("Time", per="Chick")`, and `(1 | school:year)` is `Term(per=["school", "year"])`.
    """

    slope: Hashable | Iterable[Hashable] = None
    per: Hashable | Iterable[Hashable] = None

    def __post_init__(self) -> None:
        for role in ("slope", "per"):
            object.__setattr__(self, role, as_names(getattr(self, role)))
        if not (self.slope or self.per):
            raise ValueError("a Term needs a slope, or columns to be per; the intercept is always there")


def as_names(given: Hashable | Iterable[Hashable]) -> tuple[Hashable, ...]:
    if given is None:
        return ()
    return tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
