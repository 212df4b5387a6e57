"""One factor U of a Tucker model, whose rows have the prior N(0, Σ).

Given the rest of the model, y_i ≈ e_i · h_i is a linear regression on U, where e_i is the row's embedding by
U and its *partner* h_i is the core contracted with the other factors. The variational posterior of U adds a
ridge to it for the uncertainty of h. Then Σ takes MacKay's update for automatic relevance determination:

    Σ ← D^(−½) UᵀU D^(−½),    D = Σ_rows (I − posterior covariance),    in the basis where the old Σ is I
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from convexmtl.core.arrays import Floats, Ints
from convexmtl.fast import conjugate_gradients
from convexmtl.multilinear.refinement.products import Selection

_CG_STEPS = 3  # in one update; the next sweep changes the equations anyway
_NEAR = 0.3  # posterior deviations from the solution, at which CG stops
_PSEUDO_ROWS = 0.1  # of the old Σ in the new, which keeps a direction that no data reach as it was


@dataclass(frozen=True, eq=False)
class Regression:
    """Row i has noise of variance `noise` / weights[i]. `partners(B, rows)` yields (h B)ᵀ for blocks of `rows`.

    `second` is E[h hᵀ], and `doubt` is Cov h. Both are means over the rows: using each row's own would cost
    r times as much.
    """

    y: Floats
    weights: Floats
    noise: float
    partners: Callable[[Floats, Ints | None], Iterator[tuple[Selection, Floats]]]
    second: Floats
    doubt: Floats

    def in_basis(self, basis: Floats) -> Regression:
        second, doubt = (basis.T @ each @ basis for each in (self.second, self.doubt))
        return replace(
            self, partners=lambda b, rows: self.partners(basis @ b, rows), second=second, doubt=doubt
        )


class ModeFactor(ABC):
    """`gram` and `covariance` are the means over the rows of E[e] E[e]ᵀ and Cov e. `prior` is Σ.

    `shares` holds, for each row of U, the mean square of what multiplies it in e.
    """

    def __init__(self, mean: Floats, weights: Floats) -> None:
        self.mean, self.covariance = mean, np.zeros((mean.shape[1],) * 2)
        self.weigh(weights)
        self.prior = self.gram / self.shares.sum()

    @property
    def rank(self) -> int:
        return int(self.mean.shape[1])

    @property
    def second(self) -> Floats:
        return self.gram + self.covariance

    def weigh(self, weights: Floats) -> None:
        self.shares = self._shares(weights / weights.sum())
        self.gram = (self.mean.T * self.shares) @ self.mean

    def transform(self, matrix: Floats) -> None:
        """U ← U matrix."""
        self.mean = self.mean @ matrix
        self.prior, self.covariance, self.gram = (
            matrix.T @ each @ matrix for each in (self.prior, self.covariance, self.gram)
        )

    def update(self, regression: Regression, *, learn: bool) -> None:
        """The posterior, and with `learn` the prior too. It is found where Σ is I and E[h hᵀ] is diagonal."""
        # The floor keeps Σ invertible where a direction is the same for every level.
        root = np.linalg.cholesky(self.prior + 1e-4 * self.second / self.shares.sum())
        basis = root @ np.linalg.eigh(root.T @ regression.second @ root)[1]
        self.transform(np.linalg.inv(basis).T)
        own, freedom = self._solve(regression.in_basis(basis))
        self.gram, self.prior = (self.mean.T * self.shares) @ self.mean, np.eye(self.rank)
        if learn:
            values, vectors = np.linalg.eigh(freedom)
            scale = (vectors / np.sqrt(values.clip(0) + _PSEUDO_ROWS)) @ vectors.T
            self.prior = scale @ (own.T @ own + _PSEUDO_ROWS * self.prior) @ scale
        self.transform(basis.T)

    @abstractmethod
    def at(self, rows: Selection) -> Floats:
        """E[e] for these rows."""

    @abstractmethod
    def _shares(self, weights: Floats) -> Floats: ...

    @abstractmethod
    def _solve(self, regression: Regression) -> tuple[Floats, Floats]:
        """Set `mean` and `covariance`. Returns the rows of U less their prior mean, and D."""


class LinearFactor(ModeFactor):
    """e = design U. The entries of U are independent in the posterior, which suits orthogonal columns.

    `doubt` is what their uncertainty adds to Var f, on average.
    """

    def __init__(self, design: Floats | csr_array, mean: Floats, weights: Floats) -> None:
        self.design, self.doubt, self._embedded = design, 0.0, (np.empty(0), np.empty(0))
        super().__init__(mean, weights)

    def at(self, rows: Selection) -> Floats:
        if self._embedded[0] is not self.mean:  # a sweep reads it several times for each change
            self._embedded = self.mean, np.asarray(self.design @ self.mean)
        return self._embedded[1][rows]

    def _shares(self, weights: Floats) -> Floats:
        return np.asarray(weights @ self.design**2)

    def _solve(self, regression: Regression) -> tuple[Floats, Floats]:
        h = np.vstack([block.T for _, block in regression.partners(np.eye(self.rank), None)])
        precisions = regression.weights / regression.noise
        energies = precisions.sum() * self.shares[:, None]

        def gradient(u: Floats, y: Floats | float = 0.0) -> Floats:
            errors = precisions * (np.vecdot(self.design @ u, h) - y)
            return np.asarray(self.design.T @ (errors[:, None] * h) + energies * u @ regression.doubt + u)

        variances = 1 / (1 + energies * np.diag(regression.second))
        self.mean = self.mean - newton_step(gradient, gradient(self.mean, regression.y), variances)
        self.covariance = np.diag(self.shares @ variances)
        self.doubt = float(np.sum(self.covariance * regression.second))
        return self.mean, np.diag((1 - variances).sum(axis=0))


def newton_step(hessian: Callable[[Floats], Floats], gradient: Floats, variances: Floats) -> Floats:
    """hessian⁻¹ gradient, roughly, by CG. `variances` approximates the diagonal of that inverse."""
    scale = np.sqrt(variances)
    rhs = (scale * gradient).reshape(1, -1)
    step, _ = conjugate_gradients(
        lambda v: (scale * hessian(scale * v.reshape(scale.shape))).reshape(1, -1),
        lambda v: v,
        rhs,
        np.maximum(0.1 * np.linalg.norm(rhs, axis=1), _NEAR),
        _CG_STEPS,
    )
    return np.asarray(scale * step.reshape(scale.shape))
