"""What weights mean. For a regression they are precisions, and need no unit. A classifier needs one.

A row of weight 500 may be 500 trials, or one observation that matters a lot. Trials show themselves: the same
X then appears with both classes. The reading moves smoothly from one to the other.
"""

import math

import numpy as np

from convexmtl.core.arrays import Floats, Ints

MIXED = (0.05, 0.25)  # the share of the classes' variance within equal X, from none to plain
UNEVEN = (0.1, 0.3)  # the weights' coefficient of variation within a class: class weights have none
UNREPEATED = (0.9, 1.0)  # distinct (X, class) per row: a table of counts lists each once


def as_trials(weights: Floats, classes: Ints, cells: Ints) -> Floats:
    """For each class, the weight of one trial. `cells` numbers the distinct X.

    Weights that only say what matters are worth Kish's effective number of rows, (Σw)² / Σw², in each class.
    """
    unit = weights.mean()
    weights = weights / unit
    total, squares, rows = (np.bincount(classes, each) for each in (weights, weights**2, None))
    kish = squares / total
    pairs, pair = np.unique(cells * len(total) + classes, return_inverse=True)
    in_cell = np.bincount(cells, weights)[pairs // len(total)]
    within = weights.sum() - (np.bincount(pair, weights) ** 2 / in_cell).sum()
    mixed = within / (total.sum() - total @ total / total.sum() or 1.0)
    uneven = math.sqrt(max((kish * rows / total).max() - 1, 0))
    trust = _ramp(mixed, MIXED) * max(_ramp(uneven, UNEVEN), _ramp(len(pairs) / len(cells), UNREPEATED))
    return np.asarray((unit * kish) ** (1 - trust) * min(unit, 1.0) ** trust)


def _ramp(value: float, ends: tuple[float, float]) -> float:
    return float(np.interp(value, ends, (0, 1)))
