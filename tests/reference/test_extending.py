"""A new norm is one small class, and no other code changes."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Lasso, PoissonRegressor, QuantileRegressor

from convexmtl import Problem, Quantile, reference
from convexmtl.core import norms as norm_descriptions
from convexmtl.reference import norms

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 5))
Y = 7 + 50 * (X @ [1, 0, 0, 2, 0] + RNG.normal(size=60))
ONE_TASK = np.zeros(60, int), (1,)


@dataclass(frozen=True)
class Entrywise:
    pass


class EntrywiseNorm(norms.Norm):
    def expression(self, w):
        return cp.norm1(w)

    def dual_expression(self, g):
        return cp.norm_inf(g)


@pytest.fixture(autouse=True)
def _listed(monkeypatch):
    monkeypatch.setattr(norm_descriptions, "Norm", norm_descriptions.Norm | Entrywise)
    monkeypatch.setitem(norms._NORMS, Entrywise, EntrywiseNorm)


@pytest.mark.parametrize(
    ("y", "loss", "norm", "peer"),
    [
        (Y, "squared", Entrywise(), Lasso(9.0, tol=1e-12)),
        (Y, Quantile(0.8), Entrywise(), QuantileRegressor(quantile=0.8, alpha=0.03)),
        (RNG.poisson(np.exp(1 + X[:, 0] / 2)), "poisson", "ridge", PoissonRegressor(alpha=0.1, tol=1e-10)),
    ],
    ids=["lasso", "quantile", "poisson"],
)
def test_they_give_the_textbook_estimators_with_a_proof(y, loss, norm, peer):
    problem = Problem(X, y, *ONE_TASK, loss=loss, intercept=True)
    solution = reference.solve(problem, norm, alpha=peer.alpha)
    assert_allclose(solution.weights.ravel(), peer.fit(X, y).coef_, atol=1e-4)
    assert reference.certify(problem, solution).gap <= 1e-6


def test_a_new_norm_has_its_values_and_its_alpha_max():
    assert reference.norm_value(X, Entrywise()) == pytest.approx(np.abs(X).sum())
    assert reference.dual_norm(X, Entrywise()) == pytest.approx(np.abs(X).max())
    top = reference.alpha_max(Problem(X, Y, *ONE_TASK), Entrywise())
    assert top == pytest.approx(np.abs(X.T @ Y).max() / 60)
