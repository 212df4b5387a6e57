"""Preconditioned conjugate gradients on a sum of Kronecker products, restricted to the observed entries."""
