"""The consensus form of ADMM (Boyd et al., 2011, §7.1), for the overlapped norm: every X_k tends to W, Σ_k Y_k to G."""

import numpy as np

from convexmtl.core.arrays import Floats, Reals
from convexmtl.core.tensors import Dense
from convexmtl.fast.admm.mode_copies import scatter
from convexmtl.fast.admm.norm_prox import Splitting
from convexmtl.fast.certificate import DualNorm, Point


class Consensus(Splitting):
    step_factor, gap_per_error = 1.3, 0.2

    def total(self, steps: list[float]) -> float:
        return 1 / sum(1 / step for step in steps)

    def write_residual(self, reflection: Reals, descent: Reals) -> None:
        scatter(self._factors, self._x, self._x, reflection + self.tau * descent, self._swaps, self._f)

    def point(self, reflection: Reals, descent: Reals, beta: Floats) -> Point:
        """The prox of the loss, projected on the copies' subspaces: stray singular values cost at first order."""
        tensor = np.asarray(reflection + self.tau * descent, float)
        for copy in self.active:
            if copy.thresholding.rank < copy.height:
                basis = copy.basis()
                tensor = copy.fold(basis, basis.T @ copy.unfold(tensor))
        norm = sum(copy.norm(tensor) for copy in self.active)
        return Point(self.grid.fibres(tensor), norm, beta, lambda: (Dense(self.grid.public(tensor)),))

    def dual_norm(self, flat: Floats) -> DualNorm:
        """Each copy's Y, plus what they lack of G, placed where it does least harm.

        Only the symmetric part of UᵀΔV raises the operator norm of Y + Δ at first order. So each copy in turn
        takes all of the lack but that part, and the little that none will take is shared out by step size.
        """
        shares = {copy: copy.subgradient() for copy in self.active}
        lack = flat - sum(shares.values())
        for copy, share in shares.items():
            left, _, right = copy.svd()
            core = left.T @ copy.unfold(lack) @ right
            harmful = copy.fold(left @ ((core + core.T) / 2), right.T)
            share += lack - harmful
            lack = harmful
        for copy, share in shares.items():
            share += self.tau / copy.root**2 * lack
        return DualNorm(
            max(copy.dual_norm(share) for copy, share in shares.items()),
            lambda: {copy.mode or 0: self.grid.public(share) for copy, share in shares.items()},
        )

    def _share_of_tensor(self) -> Reals:
        return np.asarray(self.tau / self._roots)

    def _residual_factors(self) -> Reals:
        return np.array([(-1, 0, 1 / root) for root in self._roots], self._roots.dtype).T.copy()
