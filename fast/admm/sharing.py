"""The sharing form of ADMM (Boyd et al., 2011, §7.3), for the latent norms: W = Σ_k X_k, and every Y_k tends to G.

With a single copy it serves the matrix trace norm and ridge. Most components are 0 at the optimum, so only an
active set of them is iterated.
"""

import numpy as np

from convexmtl.core.arrays import Floats, Reals
from convexmtl.core.tensors import Dense, Part
from convexmtl.fast.admm.mode_copies import Copy, scatter
from convexmtl.fast.admm.norm_prox import Splitting
from convexmtl.fast.certificate import DualNorm, Point


class Sharing(Splitting):
    step_factor, gap_per_error = 2.4, 1.0

    def total(self, steps: list[float]) -> float:
        return sum(steps)

    def write_residual(self, reflection: Reals, descent: Reals) -> None:
        scatter(self._factors, self._x, self._u, descent, self._swaps, self._f)

    def point(self, reflection: Reals, descent: Reals, beta: Floats) -> Point:
        found, tensor, norm = self.svds(), np.zeros(self.grid.size), 0.0
        for copy, (left, values, right) in found:
            tensor += copy.fold(left * values, right.T)
            norm += copy.weight * float(values.sum())

        def parts() -> tuple[Part, ...]:
            if self.every[0].mode is None:
                return (Dense(self.grid.public(tensor)),)
            return tuple(copy.factored(*svd) for copy, svd in found)

        return Point(self.grid.fibres(tensor), norm, beta, parts)

    def dual_norm(self, flat: Floats) -> DualNorm:
        value = 0.0
        for copy in sorted(self.every, key=lambda copy: copy not in self.active):
            value = copy.dual_norm(flat, value)
        return DualNorm(value)

    def svds(self) -> list[tuple[Copy, tuple[Floats, Floats, Floats]]]:
        return [(copy, copy.svd()) for copy in self.active]

    def narrow(self) -> None:
        self.active = [copy for copy in self.active if copy.thresholding.rank] or self.active

    def revise(self, descent: Reals) -> bool:
        """Drop the components that are 0, and add the one whose dual constraint is most violated. That one stays."""
        used = [copy for copy in self.active if copy.thresholding.rank or copy.revived]
        if len(used) == len(self.every):
            return False
        top, most = used[0] if used else self.active[0], self.level
        for copy in self.every:
            if copy not in used and (value := copy.dual_norm(descent, most)) > most * (1 + 1e-9):
                top, most = copy, value
        if top not in self.active:
            top.load(np.zeros(len(descent)), descent)
            top.revived = True
        before, self.active = self.active, [copy for copy in self.every if copy in used or copy is top]
        return before != self.active

    def _share_of_tensor(self) -> Reals:
        return self._roots

    def _residual_factors(self) -> Reals:
        return np.array([(1, -1, root) for root in self._roots], self._roots.dtype).reshape(-1, 3).T.copy()
