"""Near copies: rows of one task with the same measurements, whose errors may be shared, as technical replicates' are.

A flexible term could pass through each set of them, and would seem to explain most of the noise. So m of them count
as m / (1 + (m − 1) ρ) rows, which is Kish's design effect for the correlation ρ of their residuals.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from convexmtl.core.losses import Squared
from convexmtl.multilinear.data.layout import Layout
from convexmtl.multilinear.data.rows import Rows
from convexmtl.multilinear.data.units import Units
from convexmtl.multilinear.effects.candidates import Candidates
from convexmtl.multilinear.effects.estimate import Effects
from convexmtl.multilinear.effects.family import Family

FEWEST_SETS = 20
REPEATED = 0.1  # of the rows, at least, are further rows of a set
MEASURED = 0.7  # distinct values per set, for a feature to be a measurement that new rows will not repeat
LEAST_CORRELATION = 0.2, 0.8  # the second where another feature varies within the sets, and would lose by it


def discounted(layout: Layout, rows: Rows) -> Rows:
    """With smaller weights and counts for replicates, each set of which then lies in one fold."""
    design = rows.design
    task, tasks = design.groups(tuple(range(design.n_modes)))
    numbers = [j for j, flag in enumerate(layout.encoder.indicators) if not flag]
    distinct = {j: len(pd.unique(design.x[:, j])) for j in numbers}
    repeating = [j for j in numbers if distinct[j] <= (1 - REPEATED) * len(rows)]
    if not repeating:
        return rows
    finest = max(repeating, key=distinct.__getitem__)
    values = pd.factorize(design.x[:, finest])[0]
    _, first, sets, sizes = np.unique(
        task * len(rows) + values, return_index=True, return_inverse=True, return_counts=True
    )
    if (
        not max(FEWEST_SETS, 1.2 * len(tasks))
        <= len(sizes)
        <= min((1 - REPEATED) * len(rows), distinct[finest] / MEASURED)
    ):
        return rows
    family = Family("identity", Squared(), Units.of(rows.y, rows.weights))
    effects = Effects.of(family.encode(rows), family, Candidates(layout, design).basic())
    residuals = (effects.response - effects.fitted) * np.sqrt(rows.weights)
    within = np.sum((residuals - (np.bincount(sets, residuals) / sizes)[sets]) ** 2) / (
        len(rows) - len(sizes)
    )
    correlation = 1 - within / max(residuals @ residuals / (len(rows) - effects.freedom), 1e-300)
    if correlation < LEAST_CORRELATION[len(repeating) < len(numbers)]:
        return rows
    share = 1 / (1 + (sizes[sets] - 1) * correlation)
    return replace(
        rows, weights=rows.weights * share, counts=rows.counts * share, folds=rows.folds[first][sets]
    )
