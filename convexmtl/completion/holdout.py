"""Entries to hold out, in the shape of the real holes: each is a copy of a hole, moved onto observed entries."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from convexmtl.completion.result import Mask
from convexmtl.core.arrays import Ints

_FEWEST_OBSERVED = 60  # below it, no entry can be spared
_SHARE, _MOST = 0.15, 20_000  # of the observed entries; so many tell an error to half a percent
_FEWEST = 300  # to calibrate on: if the holes' own levels cannot give so many, other levels do
_RUN = 0.4  # how far a hole's neighbour must be from the chance of missing towards certainty, to make a run


@dataclass(frozen=True, eq=False)
class Pattern:
    """Some `holes` of one kind, and the axes along which they come in whole fibres or runs."""

    holes: Mask
    along: list[int]

    @property
    def free(self) -> list[int]:
        return [axis for axis in range(self.holes.ndim) if axis not in self.along]

    @property
    def across(self) -> int:
        """The longest free axis; with none, that along which a hole's fibre has the fewest holes."""
        if self.free:
            return max(self.free, key=self.holes.shape.__getitem__)
        return int(np.argmin([(self.holes.mean(axis) ** 2).mean() for axis in range(self.holes.ndim)]))

    def pieces(self) -> Ints:
        """For each hole in C order, a number that it shares with those it touches."""
        ndim, touching = self.holes.ndim, np.zeros((3,) * self.holes.ndim, bool)
        for axis in set(self.along) - ({self.across} if ndim > 1 else set()):
            touching[tuple(slice(None) if k == axis else 1 for k in range(ndim))] = True
        if not touching.any():
            return np.arange(np.count_nonzero(self.holes))
        return np.asarray(ndimage.label(self.holes, touching)[0][self.holes] - 1, np.int64)


def kinds(missing: Mask) -> Ints:
    """For each entry, a bit for each axis along which its whole fibre is missing."""
    found = np.zeros(missing.shape, np.int64)
    for axis in range(missing.ndim):
        found += missing.all(axis, keepdims=True) * (1 << axis)
    return found


def patterns(missing: Mask) -> Iterator[Pattern]:
    """One for each kind of hole, the commonest first."""
    kind_of = kinds(missing)
    present, counts = np.unique(kind_of[missing], return_counts=True)
    for kind in present[np.argsort(-counts, kind="stable")]:
        holes = missing & (kind_of == kind)
        whole = [axis for axis in range(missing.ndim) if kind >> axis & 1]
        yield Pattern(
            holes, [k for k in range(holes.ndim) if k in whole or _in_runs(holes, holes | ~missing, k)]
        )


def hold_out(missing: Mask, rng: np.random.Generator) -> Mask:
    """Each kind of hole has its share. Copies move along one axis, and so keep their levels in the others.

    A block of late periods thus stays late, and a column with many holes has many entries held out.
    """
    held, observed = np.zeros_like(missing), np.count_nonzero(~missing)
    if observed < _FEWEST_OBSERVED:
        return held
    wanted = min(int(_SHARE * observed), _MOST)
    for pattern in patterns(missing):
        share, before, across = pattern.holes.sum() / missing.sum(), int(held.sum()), pattern.across
        passes = max(1, int(_SHARE * missing.shape[across]))
        _copy(pattern, [across], passes, before + int(share * wanted), missing, held, rng)
        least = before + int(share * min(wanted, _FEWEST))
        _copy(pattern, pattern.free or [across], _FEWEST, least, missing, held, rng)
    if held.sum() < min(wanted, _FEWEST) / 4:  # holes too large to copy, or none at all
        held.flat[rng.choice(np.flatnonzero(~missing), wanted, replace=False)] = True
    return held


def _in_runs(holes: Mask, possible: Mask, axis: int) -> bool:
    share = holes.sum() / possible.sum()
    holes, possible = np.moveaxis(holes, axis, 0), np.moveaxis(possible, axis, 0)
    followed = (holes[:-1] & holes[1:]).sum() / max(int((holes[:-1] & possible[1:]).sum()), 1)
    return bool(followed - share > _RUN * (1 - share))


def _copy(
    pattern: Pattern,
    axes: list[int],
    passes: int,
    wanted: int,
    missing: Mask,
    held: Mask,
    rng: np.random.Generator,
) -> None:
    """Add pieces to `held` in random order, each shifted cyclically along `axes`, until it has `wanted` entries."""
    if (largest := 2 * (wanted - held.sum())) <= 0:
        return
    places, pieces = np.nonzero(pattern.holes), pattern.pieces()
    count, sizes = int(pieces.max()) + 1, np.bincount(pieces)
    for _ in range(passes if sizes.min() <= 10 * largest else 0):
        moved = [
            (levels + rng.integers(1, size, count)[pieces]) % size if axis in axes and size > 1 else levels
            for axis, (levels, size) in enumerate(zip(places, held.shape, strict=True))
        ]
        new = ~missing[*moved] & ~held[*moved]
        sizes, order = np.bincount(pieces[new], minlength=count), rng.permutation(count)
        order, taken = order[sizes[order] <= largest], np.zeros(count, bool)
        taken[order] = np.cumsum(sizes[order]) - sizes[order] < wanted - held.sum()
        held[*(levels[new & taken[pieces]] for levels in moved)] = True
        if held.sum() >= wanted:
            return
