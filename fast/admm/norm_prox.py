"""ADMM's step on the norm: one copy of the tensor per mode, each with its own step size τ_k.

Copy k holds u = X/√τ_k + √τ_k Y, where X is its tensor and Y its share of the subgradient; thresholding u
separates the two. Latent blocks *sum* to W and share one Y. Overlapped blocks *equal* W and their Ys sum to G.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from convexmtl.core.arrays import Floats
from convexmtl.core.tensors import Dense, Part
from convexmtl.fast.admm.grid import Grid, Unfolding
from convexmtl.fast.admm.thresholding import Thresholding
from convexmtl.fast.certificate import DualNorm, Point
from convexmtl.fast.penalties import Form


@dataclass(frozen=True)
class Share:
    """A stretch of ADMM's state, of its primal part, and of the two sides' disagreement."""

    state: Floats
    primal: Floats
    change: Floats


class Copy:
    def __init__(self, grid: Grid, mode: int | None, weight: float) -> None:
        self.unfolding, self.weight = Unfolding(grid, mode), weight
        self.thresholding = Thresholding(min(self.unfolding.height, grid.size // self.unfolding.height))
        self.root = 1.0  # √τ_k
        self.x = self.u = np.zeros(0)
        self.revived = False

    def load(self, tensor: Floats, subgradient: Floats) -> None:
        self.root = 1.0
        self.x = self.unfolding.own(tensor)
        self.u = self.x + self.unfolding.own(subgradient)

    def move(self, step: float, state: Floats, primal: Floats, change: Floats) -> None:
        """Keep X and Y, but under a new step size and in new memory. x is stale until the next shrink."""
        ratio = self.root / step**0.5
        state[:] = (ratio - 1 / ratio) * self.x + self.u / ratio
        self.u, self.x, self.change, self.root = state, primal, change, step**0.5
        self.wide_u, self.wide_x = self.unfolding.wide(self.u), self.unfolding.wide(self.x)
        self.thresholding.forget()

    def sizes(self) -> tuple[float, float]:
        """‖X‖_F and ‖Y‖_F"""
        y = self.u - self.x
        return float(self.x @ self.x) ** 0.5 * self.root, float(y @ y) ** 0.5 / self.root

    def subgradient(self) -> Floats:
        return self.unfolding.flat((self.u - self.x) / self.root)

    def svd(self) -> tuple[Floats, Floats, Floats]:
        """The unfolding of X."""
        short, values, long = self.thresholding.svd(self.wide_u)
        left, right = (short, long) if len(short) == self.unfolding.height else (long, short)
        return left, self.root * values, right

    def basis(self) -> Floats:
        """The left singular vectors of X."""
        basis = self.thresholding.basis
        return basis if len(basis) == self.unfolding.height else np.linalg.qr(self.wide_u.T @ basis)[0]


class Splitting(ABC):
    tau: float  # the step that the loss sees
    step_factor: float  # from a balanced step to the one that does best
    gap_per_error: float  # a first guess at the gap, per unit of relative fixed-point residual

    def __init__(self, grid: Grid, weights: Iterable[tuple[int | None, float]]) -> None:
        self.grid = grid
        self.every = [Copy(grid, mode, weight) for mode, weight in weights]
        self.blocks = self.every[:]  # those in play

    def move(self, steps: Floats, share: Share) -> None:
        pieces = (each.reshape(-1, self.grid.size) for each in (share.state, share.primal, share.change))
        for block, step, *memory in zip(self.blocks, steps.tolist(), *pieces, strict=True):
            block.move(step, *memory)
        self.tau = self.total(steps)

    def forget(self) -> None:
        for block in self.blocks:
            block.thresholding.forget()

    def shrink(self, form: Form) -> None:
        spectra = [block.thresholding.decompose(block.wide_u) for block in self.blocks]
        rates = [block.weight * block.root for block in self.blocks]
        level = form.shrink(spectra, rates) if rates else 0.0
        for block, rate in zip(self.blocks, rates, strict=True):
            block.thresholding.shrink(block.wide_u, level * rate, block.wide_x)

    def narrow(self) -> None:
        """Rest the blocks that the first step shows no use for."""
        return

    def revise(self, descent: Floats) -> bool:
        """Change which blocks are in play, given G; say whether anything changed."""
        return False

    @abstractmethod
    def total(self, steps: Floats) -> float: ...

    @abstractmethod
    def tensor(self) -> Floats:
        """W, as the blocks have it."""

    @abstractmethod
    def reflection(self) -> Floats:
        """S, the point that the loss's step starts from."""

    @abstractmethod
    def disagree(self, reflection: Floats, descent: Floats) -> None:
        """Write how far the loss's answer S + τG is from each block."""

    @abstractmethod
    def point(self, reflection: Floats, descent: Floats, beta: Floats) -> Point: ...

    @abstractmethod
    def dual_norm(self, flat: Floats) -> DualNorm: ...


class Sharing(Splitting):
    """The latent norms, and with a single block the matrix trace norm and ridge."""

    step_factor, gap_per_error = 2.4, 1.0

    def total(self, steps: Floats) -> float:
        return float(steps.sum())

    def tensor(self) -> Floats:
        return self._sum(1.0, 0.0)

    def reflection(self) -> Floats:
        return self._sum(2.0, -1.0)

    def disagree(self, reflection: Floats, descent: Floats) -> None:
        for block in self.blocks:
            block.unfolding.combine(block.change, 1.0, block.x, -1.0, block.u, block.root, descent)

    def point(self, reflection: Floats, descent: Floats, beta: Floats) -> Point:
        tensor, found = self.tensor(), [(block, block.svd()) for block in self.blocks]

        def parts() -> tuple[Part, ...]:
            if self.every[0].unfolding.mode is None:
                return (Dense(self.grid.public(tensor)),)
            return tuple(block.unfolding.factored(*svd) for block, svd in found)

        norm = sum(block.weight * float(values.sum()) for block, (_, values, _) in found)
        return Point(self.grid.fibres(tensor), norm, beta, parts)

    def dual_norm(self, flat: Floats) -> DualNorm:
        return DualNorm(max(block.unfolding.operator_norm(flat) / block.weight for block in self.every))

    def narrow(self) -> None:
        self.blocks = [block for block in self.blocks if block.thresholding.rank] or self.blocks

    def revise(self, descent: Floats) -> bool:
        """Rest the components that are zero; wake one when it is what limits the dual point. It then stays."""
        used = [block for block in self.blocks if block.thresholding.rank or block.revived]
        if len(used) == len(self.every):
            return False
        top = max(self.every, key=lambda block: block.unfolding.operator_norm(descent) / block.weight)
        if top not in self.blocks:
            top.load(np.zeros(len(descent)), descent)
            top.revived = True
        before, self.blocks = self.blocks, [block for block in self.every if block in used or block is top]
        return before != self.blocks

    def _sum(self, a: float, b: float) -> Floats:
        total = np.zeros(self.grid.size)
        for block in self.blocks:
            block.unfolding.add_to(total, a * block.root, block.x, b * block.root, block.u)
        return total


class Consensus(Splitting):
    """The overlapped norm."""

    step_factor, gap_per_error = 1.7, 0.2

    def total(self, steps: Floats) -> float:
        return float(1 / (1 / steps).sum())

    def tensor(self) -> Floats:
        return self._mean(1.0, 0.0)

    def reflection(self) -> Floats:
        return self._mean(2.0, -1.0)

    def disagree(self, reflection: Floats, descent: Floats) -> None:
        tensor = reflection + self.tau * descent
        for block in self.blocks:
            block.unfolding.combine(block.change, -1.0, block.x, 0.0, block.u, 1 / block.root, tensor)

    def point(self, reflection: Floats, descent: Floats, beta: Floats) -> Point:
        """The loss's W, projected on the blocks' subspaces: stray singular values cost at first order."""
        tensor = reflection + self.tau * descent
        for block in self.blocks:
            tensor = block.unfolding.project(tensor, block.basis())
        norm = sum(block.weight * block.unfolding.trace_norm(tensor) for block in self.blocks)
        return Point(self.grid.fibres(tensor), norm, beta, lambda: (Dense(self.grid.public(tensor)),))

    def dual_norm(self, flat: Floats) -> DualNorm:
        """Each block's Y, plus what they lack of G, placed where it does least harm.

        Only the symmetric part of UᵀΔV raises the operator norm of Y + Δ at first order. So each block in turn
        takes all of the lack but that part, and the little that none will take is dealt out by step size.
        """
        shares = [block.subgradient() for block in self.blocks]
        lack = flat - sum(shares)
        for block, share in zip(self.blocks, shares, strict=True):
            left, _, right = block.svd()
            harmful = block.unfolding.symmetric_core(lack, left, right)
            share += lack - harmful
            lack = harmful
        for block, share in zip(self.blocks, shares, strict=True):
            share += self.tau / block.root**2 * lack
        pairs = list(zip(self.blocks, shares, strict=True))
        value = max(block.unfolding.operator_norm(share) / block.weight for block, share in pairs)
        return DualNorm(
            value, lambda: {block.unfolding.mode or 0: self.grid.public(share) for block, share in pairs}
        )

    def _mean(self, a: float, b: float) -> Floats:
        total = np.zeros(self.grid.size)
        for block in self.blocks:
            weight = self.tau / block.root
            block.unfolding.add_to(total, a * weight, block.x, b * weight, block.u)
        return total
