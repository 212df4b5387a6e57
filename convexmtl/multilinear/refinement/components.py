"""The two kinds of low rank, each a Tucker model that can state itself as a term of the covariance.

`Joint` has low rank in every mode at once, as under the overlapped norm. `OneMode` has it in one unfolding, and a sum
of those is what the latent norms look for.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from convexmtl.core.arrays import Floats
from convexmtl.multilinear.refinement.factor import LinearFactor, ModeFactor
from convexmtl.multilinear.refinement.kronecker import Kronecker, Uncertainty
from convexmtl.multilinear.refinement.levels import LevelFactor
from convexmtl.multilinear.refinement.observed import FEATURES, ObservedTensor, in_own_columns
from convexmtl.multilinear.refinement.spectrum import Spectrum
from convexmtl.multilinear.refinement.traits import PriorMean
from convexmtl.multilinear.refinement.tucker import Tucker

_MOST_COLUMNS = 128  # of a term in the last solve, whose variances cost their square for each row
_MOST_NUMBERS = 2**21  # those columns times the rows


class Joint(Tucker):
    def __init__(
        self, spectra: Mapping[int, Spectrum], ranks: Mapping[int, int], y: Floats, weights: Floats
    ) -> None:
        """Start from the leading directions of y in each mode."""
        self.grid, self.modes = next(iter(spectra.values())).grid, tuple(ranks)
        self.traits: dict[int, Floats] = {}
        factors = []
        for mode, rank in ranks.items():
            start = spectra[mode].directions(weights * y, rank)
            if mode != FEATURES and spectra[mode].thin and rank < len(start):
                start[:, -1] = np.abs(start).mean()  # the other modes may interact without this one
            factors.append(_factor(self.grid, mode, start, weights, centred=True))
        super().__init__(factors, weights, float(np.average(y**2, weights=weights)))

    @property
    def mode_ranks(self) -> dict[int, int]:
        return dict(zip(self.modes, self.ranks, strict=True))

    def offer(self, traits: Mapping[int, Floats]) -> None:
        """Let these task modes' factors lean on what is known of their levels. `traits` keeps those that do."""
        for mode, factor in zip(self.modes, self.factors, strict=True):
            if mode in traits and isinstance(factor, LevelFactor) and factor.offer(traits[mode]):
                self.traits[mode] = traits[mode]

    def term(self, noise: float) -> Kronecker:
        """The GP whose posterior mean is the variational update of the core.

        A large core has its entries tied into runs, each with one coefficient. That keeps the mean within reach,
        and moves the core's variance into the doubts.
        """
        size = self.core.size
        width = min(size, _MOST_COLUMNS, _MOST_NUMBERS // len(self.weights) or 1)
        runs = np.zeros((size, width))
        runs[np.arange(size), np.arange(size) * width // size] = self.core.ravel() + (self.core.ravel() == 0)
        runs /= np.linalg.norm(runs, axis=0)
        precision = runs.T @ self.ridge(runs.reshape(*self.core.shape, width), noise).reshape(size, width)
        common = (size - width) * noise / self.weights.sum()
        factors, core = dict(zip(self.modes, self.factors, strict=True)), runs @ _inverse_root(precision)
        return _term("low rank", self.grid, factors, (), core, _uncertainty(self, factors, common))


class OneMode(Tucker):
    def __init__(self, spectrum: Spectrum, rank: int, y: Floats, weights: Floats) -> None:
        """The second factor has a row for each column of the unfolding."""
        self.grid, self.mode = grid, mode = spectrum.grid, spectrum.mode
        left = spectrum.directions(weights * y, rank)
        right = spectrum.partner(weights * y, left)
        fibres = spectrum.fibres[grid.cells]
        rest: ModeFactor
        if mode == FEATURES or grid.x is None:
            rest = LevelFactor(fibres, right, weights, None)
        else:
            rest = LinearFactor(in_own_columns(grid.x, fibres), right, weights)
        factors = [_factor(grid, mode, left, weights, centred=False), rest]
        super().__init__(factors, weights, float(np.average(y**2, weights=weights)))

    @property
    def mode_ranks(self) -> dict[int, int]:
        return {self.mode: self.ranks[0]}

    def term(self, noise: float) -> Kronecker:
        """The GP whose posterior mean is the variational update of the second factor, for a fibre of usual weight."""
        grid, (own, rest) = self.grid, self.factors
        second, first = self.moments(1)
        ridge = (
            self.weights.sum() / noise * (rest.shares @ rest.shares) / rest.shares.sum() * (second - first)
        )
        root = np.linalg.cholesky(rest.prior)
        core = self.core @ root @ _inverse_root(np.eye(rest.rank) + root.T @ ridge @ root)
        name = "low rank in " + ("the features" if self.mode == FEATURES else f"{{{self.mode}}}")
        factors = {self.mode: own}
        return _term(name, grid, factors, grid.others(self.mode), core, _uncertainty(self, factors, 0.0))


def _factor(grid: ObservedTensor, mode: int, mean: Floats, weights: Floats, *, centred: bool) -> ModeFactor:
    """A task mode's has a spare level, for a new label."""
    if grid.x is not None and mode == FEATURES:
        return LinearFactor(grid.x, mean, weights)
    centre = PriorMean(len(mean) + 1, mean.shape[1]) if centred else None
    return LevelFactor(grid.tasks[:, mode], np.pad(mean, ((0, 1), (0, 0))), weights, centre)


def _term(
    name: str,
    grid: ObservedTensor,
    factors: Mapping[int, ModeFactor],
    per: tuple[int, ...],
    core: Floats,
    uncertainty: Uncertainty,
) -> Kronecker:
    """With a single factor, the core is folded into it."""
    means = {mode: each.mean @ core if len(factors) == 1 else each.mean for mode, each in factors.items()}
    features, size = grid.axes, grid.energies.sum()
    if grid.axes is not None and FEATURES in means:
        features = grid.axes @ means[FEATURES]
        size = grid.energies @ np.square(means.pop(FEATURES)).sum(axis=1)
    uncertainty = replace(uncertainty, size=float(uncertainty.size / size))
    return Kronecker(name, per, features, means, core if len(factors) > 1 else None, uncertainty)


def _uncertainty(model: Tucker, factors: Mapping[int, ModeFactor], common: float) -> Uncertainty:
    """That of these `factors`, for a row of usual size. `common` is a further variance that every row has."""
    size = float(np.sum(model.moments(0)[0] * model.factors[0].second))
    common += sum(each.doubt for each in factors.values() if isinstance(each, LinearFactor))
    levels = {mode: each for mode, each in factors.items() if isinstance(each, LevelFactor)}
    uncertainty = Uncertainty(
        size, min(common / size, 1.0), {k: (each.doubts / size).clip(max=1) for k, each in levels.items()}
    )
    covariances = {k: found for k, each in levels.items() if (found := each.covariances) is not None}
    if len(factors) > 1 and len(covariances) == len(levels):
        return replace(uncertainty, core=model.core, covariances=covariances)
    return uncertainty


def _inverse_root(matrix: Floats) -> Floats:
    """R with R Rᵀ = matrix⁻¹, for a matrix that is at least I but for rounding."""
    values, vectors = np.linalg.eigh(matrix)
    return np.asarray(vectors / np.sqrt(values.clip(1)))
