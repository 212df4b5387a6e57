"""A Gaussian process over all axes of an array, which measures its own kernels."""
