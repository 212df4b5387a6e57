"""The preconditioner for any kernels: the exact inverse of I + K / noise, with K cut down to a `Subspace`."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from convexmtl.core.arrays import Reals
from convexmtl.core.kernels import Term
from convexmtl.fast.gp import kernel_algebra as kernels
from convexmtl.fast.gp.preconditioners.subspace import Subspace, precision


class Woodbury:
    """(D + Z M Zᵀ)⁻¹ = D⁻¹ − D⁻¹ Z (M⁻¹ + Zᵀ D⁻¹ Z)⁻¹ Zᵀ D⁻¹

    D has one block I + V M_i Vᵀ per level, whose inverse is I − V T_i Vᵀ by the same identity. All of it
    takes two narrow passes over the observations, in the precision that the condition number allows.

    In place of I, D starts from the cells' own term: I + d 11ᵀ for each cell, whose inverse scales the cell's
    mean by 1 / (1 + n d) and leaves the scatter about that mean alone.
    """

    def __init__(self, space: Subspace, terms: Sequence[Term], noise: float, *, double: bool) -> None:
        core, local = space.core(terms, noise), space.local_cores(terms, noise)
        own_gram = space.local_gram[:, :, : space.n_local]
        largest = max(core.diagonal().max() * space.repeats.sum(), (local * own_gram).max(initial=0.0))
        self.dtype = np.dtype(np.float64) if double else precision(largest)
        # A subspace that was found for more noise may have too few digits in its Gram matrix.
        shrink = max(
            rounding_allowance(largest, self.dtype), 8 * largest * float(np.finfo(space.gram_dtype).eps)
        )
        local /= shrink
        blocks = np.linalg.solve(np.eye(space.n_local) + local @ own_gram, local)

        gram, (first, second) = space.gram.copy(), space.pairs
        for start in range(0, len(blocks) if space.n_local else 0, 256):
            run = slice(start, start + 256)
            overlap = space.local_gram[run].take(second, 2) * space.left[run, None].take(first, 2)
            gram -= overlap.reshape(-1, len(gram)).T @ (blocks[run] @ overlap).reshape(-1, len(gram))
        root = kernels.root(core / shrink)
        inner = cholesky(np.eye(len(core)) + root.T @ gram @ root, lower=True)
        half = solve_triangular(inner, root.T, lower=True)

        self._space, self._middle = space, half.T @ half
        kept = space.weights / space.repeats
        self._left, self._right, self._blocks, self._overlaps, self._kept, self._removed = (
            np.ascontiguousarray(each, self.dtype)
            for each in (space.left, space.right, blocks, space.local_gram, kept, (1 - kept) / space.repeats)
        )

    def __call__(self, values: Reals) -> Reals:
        entries = self._space.entries
        sums = entries.merge(values)
        return values - entries.repeat(self._removed * sums + self._kept * self._explained(self._kept * sums))

    def _explained(self, values: Reals) -> Reals:
        """What the two families of directions take from each cell."""
        space = self._space
        sums = space.unfolding.times(values, self._right)  # Vᵀ v, level by level
        local_sums = sums[:, :, : space.n_local, None]
        own = (self._blocks @ local_sums).swapaxes(2, 3)
        cores = self._left.T @ (sums - (own @ self._overlaps)[:, :, 0])
        chosen = cores[:, *space.pairs] @ self._middle
        cores[:] = 0
        cores[:, *space.pairs] = chosen
        left = self._left @ cores
        local_sums -= self._overlaps @ left[..., None]
        left[:, :, : space.n_local] += (self._blocks @ local_sums)[..., 0]
        out = np.zeros_like(values)
        space.unfolding.add_product(left, self._right, out)
        return out


def rounding_allowance(largest: float, dtype: np.dtype[np.floating]) -> float:
    """What to divide K by. The subtraction cancels `largest` to 1, and rounding limits how far that goes."""
    return max(1.0, largest * max(100 * float(np.finfo(dtype).eps), 1e-11))
