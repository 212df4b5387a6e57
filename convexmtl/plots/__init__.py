"""Pictures of a fitted model. Each function returns a matplotlib Figure, and touches no global state.

With three or more classes, pass one of the classifier's `estimators_`.
"""

from convexmtl.plots.completed import filled_lines, holes
from convexmtl.plots.diagnostics import calibration, confusion, predicted_against_observed, residuals
from convexmtl.plots.estimates import curves, offsets
from convexmtl.plots.observed_tasks import task_grid
from convexmtl.plots.tensor_part import factors, regularisation_path, singular_values, validation_curve

__all__ = [
    "calibration",
    "confusion",
    "curves",
    "factors",
    "filled_lines",
    "holes",
    "offsets",
    "predicted_against_observed",
    "regularisation_path",
    "residuals",
    "singular_values",
    "task_grid",
    "validation_curve",
]
