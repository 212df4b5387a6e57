"""Score tests: how much evidence a term would add, from the residuals alone, before any REML.

With a_i = w_i r_i c_i for a row's weight, residual and columns, the score S = Σ_levels ‖Σ_i a_i‖² has mean
D = Σ_i ‖a_i‖² if the term is absent, whatever each row's noise. Taking S / D as χ²_ν / ν, the gain is
ν (S / D − 1 − log(S / D)) / 2.
"""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csc_array

from convexmtl.core.arrays import Floats, Ints
from convexmtl.multilinear.data.design import Design
from convexmtl.multilinear.effects.additive import Additive
from convexmtl.multilinear.effects.bases import Curve

_LEADING = 8  # columns of a curve that are looked at: they hold nearly all of its prior variance
_CELLS = 2**22  # of the columns that are tested together


def gains(terms: Sequence[Additive], design: Design, residuals: Floats, weights: Floats) -> Floats:
    """Nats, for each term."""
    found = np.zeros(len(terms))
    batches: dict[tuple[tuple[int, ...], bool], list[int]] = {}
    for k, term in enumerate(terms):
        batches.setdefault((term.per, term.basis is None), []).append(k)
    for (per, offsets), members in batches.items():
        levels = design.groups(per)[0]
        if offsets:
            found[members] = _gain(
                *_moments(levels, np.ones((len(design), 1)), residuals, weights, False).sum(axis=1)
            )
            continue
        columns = [_leading(terms[k], design) for k in members]
        step = max(_CELLS // (len(design) * _LEADING), 1)
        for start in range(0, len(members), step):
            chosen = columns[start : start + step]
            moments = _moments(levels, np.hstack(chosen), residuals, weights, True)
            edges = np.cumsum([0, *(each.shape[1] for each in chosen[:-1])])
            found[members[start : start + step]] = _gain(*np.add.reduceat(moments, edges, axis=1))
    return found


def pair_gains(columns: Sequence[Floats], residuals: Floats, weights: Floats) -> Floats:
    """Nats for the products of the columns of each two of `columns`, as a symmetric matrix."""
    stacked, scores = np.hstack(columns), (weights * residuals)[:, None]
    squares = (stacked**2).T @ (scores * stacked) ** 2
    edges = np.cumsum([0, *(each.shape[1] for each in columns[:-1])])
    moments = np.array([(stacked.T @ (scores * stacked)) ** 2, squares, 2 * squares**2])
    return _gain(*np.add.reduceat(np.add.reduceat(moments, edges, axis=1), edges, axis=2))


def adder(levels: Ints) -> csc_array:
    """The matrix that sums the rows of each level."""
    return csc_array((np.ones(len(levels)), levels, np.arange(len(levels) + 1)))


def _leading(term: Additive, design: Design) -> Floats:
    assert term.basis is not None
    return design.columns(term.basis)[:, : _LEADING if isinstance(term.basis, Curve) else None]


def _moments(levels: Ints, columns: Floats, residuals: Floats, weights: Floats, centre: bool) -> Floats:
    """S, D and the variance of S, for each column. With `centre`, each level's offset is set aside."""
    add = adder(levels)
    sizes = np.bincount(levels)[:, None]
    if centre:
        shares = weights / np.bincount(levels, weights)[levels]
        residuals = residuals - np.bincount(levels, shares * residuals)[levels]
        columns = columns - (add @ (shares[:, None] * columns))[levels]
    terms = columns * (weights * residuals)[:, None]
    scores = (add @ terms) ** 2
    squares = add @ np.square(terms, out=terms)
    fourth = add @ np.square(terms, out=terms)
    if centre:  # a level of two rows leaves its slope no residual to be judged by
        enough, lost = sizes > 2, sizes / np.maximum(sizes - 1, 1)
        scores, squares, fourth = scores * enough, squares * lost * enough, fourth * enough
    return np.array([each.sum(axis=0) for each in (scores, squares, 2 * (squares**2 - fourth))])


def _gain(score: Floats, mean: Floats, variance: Floats) -> Floats:
    usable = variance > 1e-20 * mean**2
    ratio = np.maximum(np.divide(score, mean, out=np.ones_like(score), where=usable), 1.0)
    return np.asarray(
        np.divide(mean**2, variance, out=np.zeros_like(score), where=usable) * (ratio - 1 - np.log(ratio))
    )
