"""The multi-task Gaussian process as an estimator: from tables to kernels, and the tuning of those."""
