"""The package's own error and warning, and the one way to warn."""

import os
import warnings
from pathlib import Path

_PACKAGE = (f"{Path(__file__).parents[1]}{os.sep}",)


class TooLargeError(ValueError):
    """A problem is past a stated size limit. Raised before the memory is asked for."""


class ConvergenceWarning(UserWarning):
    """A solver stopped short of its tolerance. The message states what it reached."""


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """The warning points at the user's own line, however deep in the package it arises."""
    warnings.warn(message, category, skip_file_prefixes=_PACKAGE)
