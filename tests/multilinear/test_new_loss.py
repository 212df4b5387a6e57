"""A loss with a parameter passes through the estimator."""

import numpy as np
import pytest

from convexmtl import Quantile

SHARE = 0.8


def test_a_quantile_loss_leaves_its_share_of_the_rows_below(make, draw):
    model, (table, y) = make(loss=Quantile(SHARE)).fit(*draw(rows_per_task=60)), draw(1, rows_per_task=60)
    assert model.solution_.converged
    assert model.solution_.weights.any()
    assert np.mean(y < model.predict(table)) == pytest.approx(SHARE, abs=0.04)
