"""The size guard: a general-purpose solver is refused a problem before it asks for the memory."""

from convexmtl.core.arrays import as_positive
from convexmtl.core.errors import TooLargeError


def check_size(size: int, max_size: float, *, counted: str, instead: str = "fast") -> None:
    """Refuse a `size` past `max_size`. `counted` says what the size counts, `instead` what would work."""
    if size > as_positive(max_size, "max_size"):
        raise TooLargeError(
            f"too large for the reference solver: {size:,} {counted}, past the limit of {max_size:,.0f}. "
            f"Use convexmtl.{instead}, or pass a larger max_size"
        )
