"""Step 2 of the default model: measure a kernel for each mode, by variational Bayes on a Tucker model.

`multilinear.refining` drives it. Nothing is imported here, because a saved model needs `kronecker` alone.
"""
