"""A problem at unit size. Conic solvers have absolute tolerances, so they are wrong on tiny or huge data."""

from dataclasses import replace

import numpy as np

from convexmtl.core.arrays import Floats
from convexmtl.core.norms import Constraint, Form, Norm, Ridge
from convexmtl.core.problem import Problem
from convexmtl.reference.losses import implement
from convexmtl.reference.primal import centre


class Rescaling:
    """The original has z = origin + self.y z′ and [x bases] = self.x [x′ bases′]; the rest follows."""

    def __init__(self, original: Problem) -> None:
        omega, loss = original.row_weights, implement(original.loss)
        self.origin = centre(original)
        y, offset = original.y, original.offset + self.origin
        if loss.degree:
            y, offset = y - offset, 0 * offset
        self.y = _size(y, omega) if loss.degree else 1.0
        self.x = 1.0 if original.x is None else _size(original.x, omega)
        self.weights = self.y / self.x
        self.effects = [self.y if effect.columns is None else self.weights for effect in original.effects]
        self.objective = self.y**loss.degree
        self.problem = Problem(
            None if original.x is None else original.x / self.x,
            y / self.y,
            original.tasks,
            original.task_shape,
            loss=replace(original.loss, **{name: getattr(loss, name) / self.y for name in loss.lengths}),
            sample_weight=omega,
            intercept=original.intercept,
            offset=offset,
            bases=None if original.bases is None else original.bases / self.x,
            effects=[
                replace(effect, ridge=effect.ridge * unit / self.objective * unit)
                for effect, unit in zip(original.effects, self.effects, strict=True)
            ],
        )

    def level(self, norm: Norm, form: Form) -> float:
        """The alpha or radius that asks the same of the unit problem."""
        if isinstance(form, Constraint):
            return form.radius / self.weights
        return form.alpha * self.weights ** (2 if isinstance(norm, Ridge) else 1) / self.objective


def _size(values: Floats, omega: Floats) -> float:
    """The root mean square, or 1 if that is 0."""
    largest = float(np.abs(values).max()) or 1.0
    return largest * float(np.sqrt(np.average((values / largest) ** 2, axis=0, weights=omega).mean())) or 1.0
