"""A fitted model as labelled tables."""
