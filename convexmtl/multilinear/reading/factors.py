"""The leading factors of the low-rank part that predicts."""

from collections.abc import Iterator

import numpy as np

from convexmtl.core.arrays import Floats, Shape, unfold
from convexmtl.core.solution import RANK_TOLERANCE
from convexmtl.core.tensors import Factors
from convexmtl.multilinear.effects.bases import Measured
from convexmtl.multilinear.effects.predictor import Predictor
from convexmtl.multilinear.model import Fit
from convexmtl.multilinear.refinement.kronecker import Kronecker
from convexmtl.multilinear.refinement.products import mode_products


def leading_factors(fit: Fit) -> tuple[Factors, ...]:
    """One for each mode of W."""
    solution = fit.tuned.solution
    if fit.measurement is None:
        return solution.factors
    return measured_factors(fit.predictor, solution.shape, len(solution.task_shape))


def measured_factors(predictor: Predictor, shape: Shape, n_task_modes: int) -> tuple[Factors, ...]:
    """As under a latent norm, each mode has those of the terms that are of low rank in it."""
    roots = [[np.zeros((size, 0))] for size in shape]
    for fitted in predictor.terms:
        if isinstance(basis := fitted.term.basis, Measured) and basis.kernel.uncertainty is not None:
            for mode, root in _roots(basis.kernel, fitted.coefficients):
                roots[mode + len(shape) - n_task_modes].append(root)
    found = [Factors.of(np.hstack(each)) for each in roots]
    floor = RANK_TOLERANCE * max(each.singular_values.max(initial=0.0) for each in found)
    ranks = [np.count_nonzero(each.singular_values > floor) for each in found]
    return tuple(Factors(f.vectors[:, :r], f.singular_values[:r]) for f, r in zip(found, ranks, strict=True))


def _roots(kernel: Kronecker, coefficients: Floats) -> Iterator[tuple[int, Floats]]:
    """For each measured mode, where −1 is the features', R with R Rᵀ the Gram matrix of the term's unfolding."""
    matrices = {} if kernel.features is None else {-1: kernel.features}
    matrices |= {mode: factor[:-1] for mode, factor in kernel.factors.items()}
    bases, triangles = zip(*map(np.linalg.qr, matrices.values()), strict=True)
    core = coefficients.T if kernel.core is None else kernel.core @ coefficients.T
    core = mode_products(core.reshape(*(each.shape[1] for each in triangles), -1), triangles)
    for axis, mode in enumerate(matrices):
        if mode >= 0 or not (kernel.per and kernel.factors):  # else the features' kernel is the identity
            yield mode, bases[axis] @ np.linalg.qr(unfold(core, axis).T, mode="r").T
