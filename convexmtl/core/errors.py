"""The package's own error and warning."""


class TooLargeError(ValueError):
    """A problem is past a stated size limit. Raised before the memory is asked for."""


class ConvergenceWarning(UserWarning):
    """A solver stopped short of its tolerance. The message states what it reached."""
