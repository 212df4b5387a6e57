"""The scikit-learn estimators: a table becomes one convex `Problem`, whose ridges and alpha are tuned."""
