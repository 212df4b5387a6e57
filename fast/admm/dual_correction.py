"""A second-order correction of the dual point, for the latent norms and the squared or Poisson loss.

Near the optimum the objective is out by the square of ADMM's error ε. The lower bound is out by ε itself, because
it is scaled by the operator norm of G, and that moves with sym(UᵀGV) for each component's singular vectors U and V.
So S is moved by Σ_k U_k C_k V_kᵀ until every

    sym(U_kᵀ G V_k) = level × weight_k × I

Under ADMM's quadratic model of the loss G is affine in S, so conjugate gradients find the C_k. The gap is
then of order ε² too, some 40 % of the iterations sooner. Like any dual point, the result is not trusted until the
certificate has evaluated it.
"""

import numpy as np

from convexmtl.core.arrays import Floats, Reals
from convexmtl.fast.admm.data_prox import QuadraticProx
from convexmtl.fast.admm.sharing import Sharing
from convexmtl.fast.linalg.cg import conjugate_gradients

LOOSEST = 1e-4  # a looser tolerance is met before the correction would pay
_GAP_PER_SQUARE = 100.0  # of the gap to ε² after the correction: 20 to 150 on random problems
_WORTHWHILE = 0.15  # the correction must promise to shrink the gap to this share, or iterating is as quick
_SAFETY = 0.4  # the cores are put right to this share of the gap that is left
_MOST_GAIN, _MOST_STEPS = 1e-3, 15  # conjugate gradients gain a digit in three or four steps


def gain(error: float) -> float:
    """The share of the gap that the correction should leave."""
    share = _GAP_PER_SQUARE * error
    return max(share, _MOST_GAIN) if share < _WORTHWHILE else 1.0


def corrected_theta(split: Sharing, data: QuadraticProx, descent: Reals, share: float) -> Floats:
    grid, dtype = split.grid, descent.dtype
    bases = [(copy, u.astype(dtype), v.astype(dtype)) for copy, (u, _, v) in split.svds() if u.shape[1]]
    if not bases or not split.level:
        return data.theta()

    def cores(flat: Reals) -> Floats:
        found = (u.T @ copy.unfold(flat) @ v for copy, u, v in bases)
        return np.concatenate([(core + core.T).ravel() for core in found], dtype=float)[None] / 2

    def fibres(stacked: Floats) -> Reals:
        total, rest = np.zeros(grid.size, dtype), stacked[0].astype(dtype)
        for copy, u, v in bases:
            rank = u.shape[1]
            total += copy.fold(u @ rest[: rank * rank].reshape(rank, rank), v.T)
            rest = rest[rank * rank :]
        return grid.fibres(total)

    wanted = np.concatenate([split.level * copy.weight * np.eye(u.shape[1]).ravel() for copy, u, _ in bases])
    excess = cores(grid.fill(data.settled(grid.fibres(descent)))) - wanted
    goal = _SAFETY * share * np.linalg.norm(excess, axis=1)
    move, _ = conjugate_gradients(
        lambda c: -cores(grid.fill(data.response(fibres(c))[0])), np.asarray, excess, goal, _MOST_STEPS
    )
    return data.moved(data.response(fibres(move))[1])
