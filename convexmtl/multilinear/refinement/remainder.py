"""The part of W that has full rank: slopes of each task's own, whose kernel is the identity along every mode."""

from dataclasses import replace

import numpy as np

from convexmtl.fast import MixedModel
from convexmtl.multilinear.effects.additive import Additive
from convexmtl.multilinear.effects.bases import Linear
from convexmtl.multilinear.effects.candidates import MOST_COEFFICIENTS, RARE
from convexmtl.multilinear.effects.estimate import Effects
from convexmtl.multilinear.effects.screening import gains

_CHANCE = 2.5  # nats, which the score test reaches about once in a hundred tables whose tasks do not differ


def remainder(effects: Effects) -> float:
    """Twice the evidence per row that the tasks' slopes differ beyond the effects; 0 if that may be chance.

    It sees a tensor whose tasks are too few for any direction to stand out of its spectrum.
    """
    design, term = effects.rows.design, _task_slopes(effects)
    if term is None:
        return 0.0
    gain = gains([term], design, effects.response - effects.fitted, effects.weights)[0]
    return float(2 * gain / len(design)) if gain > _CHANCE else 0.0


def with_remainder(effects: Effects) -> Effects:
    """The same fit, with the tasks' slopes at a variance of 0. REML then gives them what the low rank leaves."""
    if (own := _task_slopes(effects)) is None:
        return effects
    terms = (*effects.terms, own)
    model = MixedModel([term.block(effects.rows.design) for term in terms], len(effects.rows))
    fit = model.solve(effects.response, np.append(effects.variances, 0.0), effects.noise, effects.weights)
    return replace(effects, terms=terms, model=model, fit=fit)


def _task_slopes(effects: Effects) -> Additive | None:
    """With one task mode the effects have them already."""
    design = effects.rows.design
    modes, width = tuple(k for k, size in enumerate(design.task_shape) if size > 1), design.x.shape[1]
    n_tasks = len(design.groups(modes)[1]) if width else 0
    if len(modes) < 2 or not 0 < width**2 * n_tasks <= MOST_COEFFICIENTS or 2 * n_tasks > len(design):
        return None
    return Additive("task slopes", modes, Linear(tuple(range(width))), RARE)
