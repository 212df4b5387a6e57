"""Model files of version 1 as the state of today's `MultitaskGP`."""

from convexmtl.files.models import State


def migrate(tree: State) -> State:
    """The state has kept its layout since."""
    return tree
