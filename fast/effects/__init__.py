"""The effects: their design matrix, and the ridge equations on them."""
