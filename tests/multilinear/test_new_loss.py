"""A new loss is a description and one class in `fast`; the solvers and the estimator then take it."""

import math
from statistics import NormalDist

import numpy as np
import pytest

from convexmtl.core import losses as descriptions
from convexmtl.fast import losses

SHARE = 0.8


class Quantile(descriptions.Loss):
    name = "quantile"
    robust = True


class QuantileLoss(losses.Loss):
    curvature = math.inf

    def value(self, z):
        return self.pull(z) * (self.y - z)

    def pull(self, z):
        return SHARE - (self.y < z)

    def dual(self, theta):
        return theta * self.y

    def prox(self, s, step, guess):
        return ((self.y - s) / step).clip(SHARE - 1, SHARE)

    def mean_curvature(self, deviation):
        return NormalDist().pdf(NormalDist().inv_cdf(SHARE)) / deviation


def test_a_quantile_loss_leaves_its_share_of_the_rows_below(make, draw, monkeypatch):
    monkeypatch.setitem(descriptions.LOSSES, "quantile", Quantile())
    monkeypatch.setitem(losses._BY_NAME, "quantile", QuantileLoss)
    model, (table, y) = make(loss="quantile").fit(*draw(rows_per_task=60)), draw(1, rows_per_task=60)
    assert model.solution_.converged
    assert model.solution_.weights.any()
    assert np.mean(y < model.predict(table)) == pytest.approx(SHARE, abs=0.04)
