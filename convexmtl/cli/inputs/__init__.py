"""From flags and files to tables, X and y, and an estimator."""
