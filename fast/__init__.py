"""Hand-written solvers."""
