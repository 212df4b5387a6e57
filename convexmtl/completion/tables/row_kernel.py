"""A kernel between rows, for what a linear model leaves of one column. Its weights maximise the evidence.

    k(r, s) = a exp(−Σ_j w_j d_j(r, s)) + Σ_c g_c [r and s share label c] + m_r m_s,    noise_r = b v_r + c

d_j is the distance in input j, widened by the doubts of both rows, or 1 between different labels. m is the linear
prediction, whose weight is thus fitted again, and v its variance. The Laplace kernel is that of a Mondrian forest:
like trees, it follows steps and ties. With a weight for each input it is automatic relevance determination.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg.lapack import spotrf, spotri
from scipy.spatial.distance import cdist

from convexmtl.core.arrays import Floats, Ints, Reals

_FIRST = (0.5, 0.4, 0.1)  # a, b and c, for targets of unit variance
_FIRST_GROUP = 0.2
_LEAST_NOISE = 1e-3  # keeps a Cholesky factor in float32 sound
_PRIOR = 0.25  # the precision of each logarithm about its first value
_BATCH = 256  # rows in one step of Adam
_RATE, _MOMENTA = 0.8, (0.6, 0.8)  # short memories, for so few steps
_CELL = 800  # the most rows in one exact solve


@dataclass(frozen=True, eq=False)
class Inputs:
    """What the kernel knows of some rows. `doubts` go with `numbers`, and `spread` is v."""

    numbers: Floats
    doubts: Floats
    labels: Ints
    linear: Floats
    spread: Floats

    def __len__(self) -> int:
        return len(self.linear)

    def __getitem__(self, rows: np.ndarray) -> Inputs:
        return Inputs(*(each[rows] for each in vars(self).values()))


@dataclass(frozen=True, eq=False)
class RowKernel:
    """`weights` holds w for the numbers and then the labels, `groups` holds g, and `sizes` a, b and c."""

    weights: Floats
    groups: Floats
    sizes: Floats

    @classmethod
    def first(cls, rows: Inputs) -> Self:
        n_labels = rows.labels.shape[1]
        n_inputs = rows.numbers.shape[1] + n_labels
        return cls(np.full(n_inputs, 1 / n_inputs), np.full(n_labels, _FIRST_GROUP), np.array(_FIRST))

    def between(self, rows: Inputs, others: Inputs) -> tuple[Floats, Floats]:
        """k, and the exponential in it. A row is not at distance 0 from itself: see `among`."""
        weights, of_labels = np.split(self.weights, [rows.numbers.shape[1]])
        distances = cdist(rows.numbers * weights, others.numbers * weights, "cityblock")
        distances += (rows.doubts @ weights)[:, None] + others.doubts @ weights
        shared = np.outer(rows.linear, others.linear)
        for c, (weight, variance) in enumerate(zip(of_labels, self.groups, strict=True)):
            same = rows.labels[:, [c]] == others.labels[:, c]
            distances += weight * ~same
            shared += variance * same
        nearness = np.exp(-distances)
        return shared + self.sizes[0] * nearness, nearness

    def among(self, rows: Inputs) -> tuple[Floats, Floats]:
        kernel, nearness = self.between(rows, rows)
        np.fill_diagonal(kernel, kernel.diagonal() + self.sizes[0] * (1 - nearness.diagonal()))
        np.fill_diagonal(nearness, 0)
        return kernel, nearness

    def noise(self, rows: Inputs) -> Floats:
        return np.asarray(self.sizes[1] * rows.spread + self.sizes[2] + _LEAST_NOISE)

    def tuned(self, rows: Inputs, y: Floats, steps: int, rate: float, rng: np.random.Generator) -> RowKernel:
        """By Adam on the logarithms, at the share `rate` of its full step."""
        logs, centre = self._logs, self.first(rows)._logs
        edges = np.cumsum([len(self.weights), len(self.groups)])
        kernel, mean, square = self, np.zeros_like(logs), np.zeros_like(logs)
        for step in range(steps):
            if step == 0 or len(rows) > _BATCH:
                batch = _batch(rows, step, rng)
                distances = _distances(rows[batch])
            slope = len(rows) / len(batch) * kernel._slope(rows[batch], distances, y[batch]) - _PRIOR * (
                logs - centre
            )
            mean += (1 - _MOMENTA[0]) * (slope - mean)
            square += (1 - _MOMENTA[1]) * (slope**2 - square)
            first, second = 1 - np.power(_MOMENTA, step + 1)
            logs = logs + _RATE * rate * (1 - 0.6 * step / steps) * mean / first / np.sqrt(
                square / second + 1
            )
            kernel = RowKernel(*np.split(np.exp(logs), edges))
        return kernel

    def cells(self, rows: Inputs, others: Inputs) -> Iterator[tuple[Ints, Ints]]:
        """The leaves of a k-d tree on `rows`, each with the `others` that fall into it. Leaves are independent."""
        pending = [(np.arange(len(rows)), np.arange(len(others)))]
        places, other_places = (np.hstack([each.numbers, each.labels]) for each in (rows, others))
        n_numbers = rows.numbers.shape[1]
        while pending:
            own, visiting = pending.pop()
            if len(own) <= _CELL:
                yield own, visiting
                continue
            widths = places[own].std(axis=0)
            widths[n_numbers:] = (widths[n_numbers:] > 0) * (
                1 + self.groups / self.sizes[0] / self.weights[n_numbers:]
            )
            j = int((self.weights * widths).argmax())
            own, half = own[np.argsort(places[own, j], kind="stable")], len(own) // 2
            values = places[own, j]
            if len(changes := np.flatnonzero(np.diff(values)) + 1):  # ties stay together
                half = int(changes[np.abs(changes - half).argmin()])
            low = other_places[visiting, j] < (values[half - 1] + values[half]) / 2
            pending += [(own[:half], visiting[low]), (own[half:], visiting[~low])]

    @property
    def _logs(self) -> Floats:
        return np.log(np.concatenate([self.weights, self.groups, self.sizes]))

    def _slope(self, rows: Inputs, distances: Reals, y: Floats) -> Floats:
        """½ tr((α αᵀ − C⁻¹) ∂C) for each logarithm, where α = C⁻¹ y. It only steers, so it is in float32."""
        weights, (a, b, c), n = self.weights.astype(np.float32), self.sizes.astype(np.float32), len(rows)
        apart, linear = distances[rows.numbers.shape[1] :], rows.linear.astype(np.float32)
        near = a * np.exp(-(weights @ distances))
        covariance = (near + self.groups.astype(np.float32) @ (1 - apart)).reshape(n, n) + np.outer(
            linear, linear
        )
        covariance.flat[:: n + 1] += self.noise(rows) + 1e-5 * covariance.diagonal()
        root, failed = spotrf(covariance.T, lower=True, overwrite_a=True)
        if failed:
            return np.zeros_like(self._logs)
        half, _ = spotri(root, lower=True, overwrite_c=True)
        inverse = half + half.T - np.diag(half.diagonal())
        alpha = inverse @ y.astype(np.float32)
        surprise = (np.outer(alpha, alpha) - inverse).ravel()
        own = surprise[:: n + 1]
        sizes = [surprise @ near, b * own @ rows.spread, c * own.sum()]
        by_weight, by_group = (
            -weights * (distances @ (surprise * near)),
            self.groups * ((1 - apart) @ surprise),
        )
        return np.concatenate([by_weight, by_group, sizes], dtype=float) / 2


def _batch(rows: Inputs, step: int, rng: np.random.Generator) -> Ints:
    """Some rows at random. Every other batch takes whole groups of one label, which chance would seldom pair."""
    order, n_labels = rng.permutation(len(rows)), rows.labels.shape[1]
    if n_labels and step % 2:
        labels = rows.labels[order, step // 2 % n_labels]
        ranks = rng.permutation(labels.max() + 1)[labels]
        if 4 * np.bincount(labels).max() < _BATCH:
            order = order[np.argsort(ranks, kind="stable")]
    return order[:_BATCH]


def _distances(rows: Inputs) -> Reals:
    """d_j between all pairs: (inputs, rows²)."""
    numbers, doubts = (
        np.ascontiguousarray(each.T, np.float32)[:, :, None] for each in (rows.numbers, rows.doubts)
    )
    distances = np.empty((len(numbers) + rows.labels.shape[1], len(rows), len(rows)), np.float32)
    for out, values, widths in zip(distances, numbers, doubts, strict=False):
        np.abs(np.subtract(values, values.T, out=out), out=out)
        out += widths
        out += widths.T
    distances[len(numbers) :] = rows.labels.T[:, :, None] != rows.labels.T[:, None, :]
    flat = distances.reshape(len(distances), -1)
    flat[:, :: len(rows) + 1] = 0
    return flat
