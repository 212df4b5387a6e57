"""Entries to hold out, in the shape of the real holes: each is a copy of a hole, moved onto observed entries."""

import numpy as np
from scipy import ndimage

from convexmtl.completion.result import Mask

_FEWEST_OBSERVED = 60  # below it, no entry can be spared
_SHARE, _MOST = 0.15, 20_000  # of the observed entries; so many tell an error to half a percent
_FEWEST = 300  # to calibrate on: if the holes' own levels cannot give so many, other levels do
_RUN = 0.4  # how far a hole's neighbour must be from the chance of missing towards certainty, to make a run
_IN_FIBRES = 0.1  # of the holes, beyond chance, for whole fibres to count as their shape


def extents(missing: Mask) -> list[int]:
    """The axes along which holes come in runs or whole fibres."""
    share, count, found = missing.mean(), max(missing.sum(), 1), []
    for axis, size in enumerate(missing.shape):
        along = np.moveaxis(missing, axis, 0)
        followed = (along[1:] & along[:-1]).sum() / max(along[:-1].sum(), 1)
        whole = size * along.all(axis=0).sum() / count - share ** (size - 1)
        if followed - share > _RUN * (1 - share) or whole > _IN_FIBRES:
            found.append(axis)
    return found


def hold_out(missing: Mask, rng: np.random.Generator) -> Mask:
    """Copies move along one axis, which the holes do not follow, so that they keep their levels in the others.

    A block of late periods thus stays late, and a column with many holes has many entries held out.
    """
    held, observed = np.zeros_like(missing), int((~missing).sum())
    if observed < _FEWEST_OBSERVED:
        return held
    wanted, followed = min(int(_SHARE * observed), _MOST), extents(missing)
    if missing.any():
        free = [axis for axis in range(missing.ndim) if axis not in followed]
        across = max(free, key=missing.shape.__getitem__) if free else _least_filled(missing)
        pieces = _pieces(missing, [axis for axis in followed if axis != across or missing.ndim == 1])
        _copy(pieces, held, [across], wanted, max(1, int(_SHARE * missing.shape[across])), rng)
        _copy(pieces, held, free or [across], min(wanted, _FEWEST), _FEWEST, rng)
    if held.sum() < min(wanted, _FEWEST) / 4:  # holes too large to copy, or none at all
        held.flat[rng.choice(np.flatnonzero(~missing), wanted, replace=False)] = True
    return held


def _least_filled(missing: Mask) -> int:
    """The axis along which a hole's fibre has the smallest share of holes."""
    return int(np.argmin([(missing.mean(axis) ** 2).mean() for axis in range(missing.ndim)]))


def _pieces(missing: Mask, axes: list[int]) -> np.ndarray:
    """Holes numbered from 1, with one number for those that touch along these axes; 0 where observed."""
    if not axes:
        return np.cumsum(missing).reshape(missing.shape) * missing
    touching = np.zeros((3,) * missing.ndim, bool)
    for axis in axes:
        touching[tuple(slice(None) if k == axis else 1 for k in range(missing.ndim))] = True
    return np.asarray(ndimage.label(missing, touching)[0])


def _copy(
    pieces: np.ndarray, held: Mask, axes: list[int], wanted: int, passes: int, rng: np.random.Generator
) -> None:
    """Add pieces to `held` in random order, each shifted cyclically along `axes`, until it has `wanted` entries."""
    places = np.nonzero(pieces)
    numbers, count = pieces[places] - 1, int(pieces.max())
    for _ in range(passes):
        if (room := wanted - held.sum()) <= 0:
            return
        moved = [
            (levels + rng.integers(1, size, count)[numbers]) % size if axis in axes and size > 1 else levels
            for axis, (levels, size) in enumerate(zip(places, held.shape, strict=True))
        ]
        new = (pieces[*moved] == 0) & ~held[*moved]
        sizes, order = np.bincount(numbers[new], minlength=count), rng.permutation(count)
        order = order[sizes[order] <= 2 * wanted]
        taken = np.zeros(count, bool)
        taken[order] = np.cumsum(sizes[order]) - sizes[order] < room
        held[*(levels[new & taken[numbers]] for levels in moved)] = True
