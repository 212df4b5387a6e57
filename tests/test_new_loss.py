"""A loss with a parameter reaches every part of the package by the steps in docs/architecture.md, and no others."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

from convexmtl import MultilinearRegressor, Problem, Quantile, audit, datasets, fast, load, reference
from convexmtl.cli import main
from convexmtl.core import losses
from convexmtl.fast import losses as fast_losses
from convexmtl.files import tags
from convexmtl.reference import losses as reference_losses


@dataclass(frozen=True)
class Expectile(losses.Loss):
    """w (y − z)² / 2, where w is q for y above z, and 1 − q below."""

    __module__ = losses.__name__
    name = "expectile"
    q: float = 0.5


def weight(q, residual):
    return np.where(residual > 0, q, 1 - q)


class FastExpectile(fast_losses.Loss):
    def __init__(self, y, q):
        self.y, self.q = y, q

    def value(self, z):
        return self.negative_gradient(z) * (self.y - z) / 2

    def negative_gradient(self, z):
        return weight(self.q, self.y - z) * (self.y - z)

    def dual(self, theta):
        return theta * (self.y - theta / weight(self.q, theta) / 2)

    def prox(self, s, step, guess):
        return (self.y - s) / (1 / weight(self.q, self.y - s) + step)


@dataclass
class ReferenceExpectile(reference_losses.Loss):
    q: float

    def expression(self, z, y):
        return (self.q * cp.square(cp.pos(y - z)) + (1 - self.q) * cp.square(cp.pos(z - y))) / 2

    def negative_gradient(self, z, y):
        return weight(self.q, y - z) * (y - z)

    def domain(self, y):
        return -np.inf, np.inf

    def dual_value(self, theta, y):
        return theta * (y - theta / weight(self.q, theta) / 2)


@pytest.fixture(params=[Quantile(0.8), Expectile(0.8)], ids=lambda loss: loss.name)
def loss(request, monkeypatch):
    monkeypatch.setattr(losses, "Expectile", Expectile, raising=False)
    monkeypatch.setitem(losses.LOSSES, "expectile", Expectile())
    monkeypatch.setitem(fast_losses._BY_NAME, "expectile", FastExpectile)
    monkeypatch.setitem(reference_losses._LOSSES, "expectile", ReferenceExpectile)
    monkeypatch.setitem(tags.RECORDS, "expectile loss", "core.losses:Expectile")
    return request.param


def test_both_solvers_and_the_audit_files_take_it(loss, tmp_path):
    data = datasets.make_regression((3, 3, 2), (2, 2, 2))
    problem = Problem(data.x, data.y, data.tasks, (3, 2), loss=loss, intercept=True)
    ours, exact = (side.solve(problem, alpha=0.02) for side in (fast, reference))
    assert ours.objective == pytest.approx(exact.objective, rel=1e-6)
    assert reference.certify(problem, ours).gap <= 1.001e-6
    audit.write_case(tmp_path / "case.mat", audit.Case("case", problem, "scaled_latent", alpha=0.02))
    assert audit.read_case(tmp_path / "case.mat").problem.loss == loss
    for factor, status in ((1.0, 0), (0.8, 1)):
        np.savez(tmp_path / "w.npz", factor * ours.weights)
        assert (
            main(["check", "--problem", f"{tmp_path}/case.mat", "--weights", f"{tmp_path}/w.npz"]) == status
        )


def test_the_estimator_and_the_command_line_take_it(loss, tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"shop": rng.choice(list("abcdef"), 1200), "price": rng.normal(size=1200).round(3)})
    mean = table["price"] + 2 * (table["shop"] < "d")
    y = (mean + rng.normal(size=1200)).round(3)
    table.assign(y=y).to_csv(tmp_path / "sales.csv", index=False)
    line = (
        f"fit {tmp_path}/sales.csv --target y --tasks shop --loss {loss.name}:0.8 --out {tmp_path}/model.npz"
    )
    assert main(line.split()) == 0
    above = {"quantile": 0.842, "expectile": 0.549}[loss.name]  # of the standard normal, at 0.8
    for model in (MultilinearRegressor(["shop"], loss=loss).fit(table, y), load(tmp_path / "model.npz")):
        assert model.loss == loss
        assert np.mean(model.predict(table) - mean) == pytest.approx(above, abs=0.1)
