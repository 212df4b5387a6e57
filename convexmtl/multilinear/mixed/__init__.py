"""`effects="auto"`: which blocks of effects a table supports, and their ridges by marginal likelihood."""
