"""New labels. Slopes are learnt mostly within levels, but between levels the features may say something else.

A level's own terms are lost for a new label. What the features predict of them is recovered by a ridge regression,
cross-validated over whole levels: Mundlak's between effect, for one row at a time.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from convexmtl.core.arrays import Floats, Ints
from convexmtl.multilinear.data.design import Design
from convexmtl.multilinear.data.layout import Layout
from convexmtl.multilinear.data.rows import Rows
from convexmtl.multilinear.effects.additive import Additive, FittedTerm
from convexmtl.multilinear.effects.family import Family
from convexmtl.multilinear.effects.predictor import Newcomer, Predictor

FEWEST_LEVELS = 4
N_FOLDS = 8
RIDGES = np.geomspace(3, 1e-4, 10)  # times the total weight; the columns have a mean square of 1
NEWTON_STEPS = 4


@dataclass(frozen=True, eq=False)
class Absence:
    """z and its variance on each row, had its level of `per` been new; and what such a level gets."""

    per: tuple[int, ...]
    z: Floats
    variance: Floats
    newcomer: Newcomer | None


def absences(
    layout: Layout, rows: Rows, family: Family, predictor: Predictor, tasks: Ints, noise: float
) -> Iterator[Absence]:
    """For each unordered task column with enough levels, parents first; then for tasks whose own offset dominates.

    `rows` are encoded, and `tasks` are all that have rows.
    """
    design, names = rows.design, list(layout.groupings)
    modes = {*range(len(layout.levels))} - {order.mode for order in layout.orders}
    cells = [
        f.term.per for f in predictor.terms if len(f.term.per) > 1 and not f.term.basis and f.variance > noise
    ]
    for per in [*((k,) for k in sorted(modes, key=lambda k: design.sizes[k])), *cells]:
        if len(design.groups(per)[1]) < FEWEST_LEVELS or max(per) >= design.n_modes:
            continue
        new, lacking = _as_new(layout, design, predictor, per)
        z, unknown = lacking(new), predictor.unknown(new)
        if len(per) > 1:
            unknown = unknown + sum(f.variance for f in predictor.terms if f.term.per == per)
        correction, terms = _between(rows, family, predictor, z, unknown, design.groups(per)[0], noise)
        keys = np.unique(layout.at_centre(tasks).keys(per))
        newcomer = (
            Newcomer(f"new {' × '.join(str(names[k]) for k in per)}", per, keys, terms) if terms else None
        )
        yield Absence(
            per, z + correction, predictor.variance(new) + (unknown if len(per) > 1 else 0), newcomer
        )


def _as_new(
    layout: Layout, design: Design, predictor: Predictor, per: tuple[int, ...]
) -> tuple[Design, Predictor]:
    if len(per) > 1:
        return design, replace(
            predictor, terms=tuple(f for f in predictor.terms if not {*per} <= {*f.term.per})
        )
    levels = design.levels.copy()
    levels[:, [*per, *(child for child, parent in layout.parents if parent in per)]] = -1
    return design.changed(levels=levels), predictor


def _between(
    rows: Rows,
    family: Family,
    predictor: Predictor,
    z: Floats,
    unknown: Floats | float,
    levels: Ints,
    noise: float,
) -> tuple[Floats, tuple[FittedTerm, ...]]:
    """The cross-validated correction to z, and its terms."""
    design = rows.design
    shared = [f.term for f in predictor.terms if not f.term.per and f.term.reads]
    blocks = [design.columns(term.basis) for term in shared if term.basis]
    x = np.hstack([np.empty((len(rows), 0)), *blocks])
    means = rows.weights @ x / rows.weights.sum()
    # The correction is fitted to the link of the mean, which for the logit is z shrunk by `stretch`.
    stretch = math.sqrt(1 + math.pi / 8 * float(np.mean(unknown))) if family.link == "logit" else 1.0
    base = (
        family.averaged(z, unknown) - family.shift / stretch
        if not family.gaussian and family.link != "identity"
        else z
    )
    slopes, held_out = _ridge(x - means, rows, family, base, levels, noise)
    correction, intercept = (x - means) @ slopes * stretch, -float(means @ slopes) * stretch
    if family.link == "log" and not family.loss.robust:  # the mean over new levels is that over these
        y = rows.y if family.poisson else np.exp(family.linked(rows.y, design))
        expected = np.exp(family.averaged(family.linked(z + correction, design), unknown))
        lift = math.log((rows.weights @ y) / (rows.weights @ expected)) / family.units.scale[0]
        intercept, held_out = intercept + lift, held_out + lift
    if not (intercept or slopes.any()):
        return held_out, ()
    parts = np.split(slopes * stretch, np.cumsum([block.shape[1] for block in blocks]))
    one = np.zeros(1, np.int64)
    terms = [
        FittedTerm(term, one, part[None]) for term, part in zip(shared, parts, strict=False) if part.any()
    ]
    return held_out * stretch, (FittedTerm(Additive("intercept"), one, np.array([[intercept]])), *terms)


def _ridge(
    x: Floats, rows: Rows, family: Family, base: Floats, levels: Ints, noise: float
) -> tuple[Floats, Floats]:
    """The slopes, and each row's prediction from the other folds' levels.

    Both are 0 unless they gain a standard error, or more with few levels.
    """
    slopes, folds = np.zeros(x.shape[1]), levels % N_FOLDS
    held_out = np.zeros(len(x))
    for _ in range(bool(x.size) * (1 if family.gaussian else NEWTON_STEPS)):
        response, weights = family.working(rows, base + x @ slopes, noise)
        target = response - base - np.average(response - base - x @ slopes, weights=weights)
        grams = np.array(
            [x[folds == k].T @ (weights[folds == k, None] * x[folds == k]) for k in range(N_FOLDS)]
        )
        sums = np.array([x[folds == k].T @ (weights * target)[folds == k] for k in range(N_FOLDS)])
        # The last system leaves nothing out.
        values, axes = np.linalg.eigh(grams.sum(axis=0) - np.concatenate([grams, 0 * grams[:1]]))
        rotated = np.matvec(axes.mT, sums.sum(axis=0) - np.concatenate([sums, 0 * sums[:1]]))
        paths = axes @ (rotated[..., None] / (values[..., None] + RIDGES * weights.sum()))
        predictions = np.empty((len(x), len(RIDGES)))
        for k in range(N_FOLDS):
            predictions[folds == k] = x[folds == k] @ paths[k]
        best = np.argmin(weights @ (target[:, None] - predictions) ** 2)
        gains = np.bincount(levels, weights * (target**2 - (target - predictions[:, best]) ** 2))
        if gains.mean() <= gains.std() / math.sqrt(len(gains)) * max(N_FOLDS / len(gains), 1) ** 2:
            break
        slopes, held_out = paths[-1, :, best], predictions[:, best]
    return slopes, held_out
