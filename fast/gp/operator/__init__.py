"""The covariance as a matrix-free operator on the observed entries."""
