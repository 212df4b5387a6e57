"""Exact CVXPY formulations: the ground truth."""
