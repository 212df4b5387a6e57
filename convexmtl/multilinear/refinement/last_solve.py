"""The last solve: the effects and the measured terms as one mixed model, and that as a Gaussian process.

A term with coefficients b[levels of `per`] ~ N(0, τ²) has the kernel τ² I over its own columns, the identity along
the groupings `per`, and a constant along the others. The mixed model's residuals give the process's
coef = weights × residuals / noise, which one product with the covariance certifies.
"""

from collections.abc import Iterable

import numpy as np

from convexmtl.core.gp import GPProblem, Posterior
from convexmtl.core.kernels import Diagonal, LowRank
from convexmtl.fast import MixedModel, solve_gp
from convexmtl.multilinear.effects.additive import Additive
from convexmtl.multilinear.effects.bases import Measured
from convexmtl.multilinear.effects.estimate import Effects
from convexmtl.multilinear.refinement.backfitting import Backfit
from convexmtl.multilinear.refinement.kronecker import Kronecker


def with_measured(fit: Backfit, kernels: Iterable[Kronecker], names: Iterable[object]) -> Effects:
    """The fit's effects and a term of variance 1 for each of `kernels`, solved together on its working rows."""
    effects, names = fit.effects, tuple(names)
    measured = [Additive(each.name.format(*names), each.per, Measured(each)) for each in kernels]
    rows, terms = effects.rows, (*effects.terms, *measured)
    model = MixedModel([term.block(rows.design) for term in terms], len(rows))
    solved = model.solve(fit.y, np.append(effects.variances, np.ones(len(measured))), fit.noise, fit.weights)
    return Effects(rows, effects.family, terms, model, solved, fit.y, fit.weights)


def certified(mixed: Effects) -> Posterior:
    """Of y less the intercept. The problem's x holds each term's columns, and its tasks are the groupings."""
    design = mixed.rows.design
    active = [
        (term, variance) for term, variance in zip(mixed.terms, mixed.variances, strict=True) if variance
    ]
    columns = {
        term.basis: np.ones((len(design), 1)) if term.basis is None else design.columns(term.basis)
        for term, _ in active
    }
    owners = np.array([*columns], object).repeat([each.shape[1] for each in columns.values()])
    groupings = sorted({*range(design.n_modes), *(k for term, _ in active for k in term.per)})
    along = {k: (LowRank.constant(design.sizes[k]), Diagonal.identity(design.sizes[k])) for k in groupings}
    problem = GPProblem.from_rows(
        np.hstack([*columns.values()]),
        mixed.response - mixed.fit.unpenalised[0],
        design.levels[:, groupings],
        [
            (Diagonal(variance * (owners == term.basis)), *(along[k][k in term.per] for k in groupings))
            for term, variance in active
        ],
        mixed.noise / mixed.weights,
    )
    return solve_gp(problem, start=(mixed.response - mixed.fitted) / problem.noise)
