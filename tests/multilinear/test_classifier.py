import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from convexmtl import Effect, MultilinearClassifier, load, reference


def classifier(**options):
    return MultilinearClassifier(["task1", "task2"], **{"norm": "mode:task1", "cv": 2} | options)


@pytest.mark.parametrize("loss", ["logistic", "hinge"])
def test_two_labels(draw, loss):
    (table, y), (new, new_y) = draw(rows_per_task=25), draw(1)
    model = classifier(loss=loss).fit(table, np.where(y > 51.3, "pass", "fail"))
    assert model.classes_.tolist() == ["fail", "pass"]
    assert model.score(new, np.where(new_y > 51.3, "pass", "fail")) > 0.85
    assert ((model.decision_function(new) > 0) == (model.predict(new) == "pass")).all()
    assert reference.certify(model.problem_, model.solution_).gap < 1.01e-3
    assert hasattr(model, "predict_proba") == (loss == "logistic")


def test_shared_slopes_alone_are_logistic_regression(draw):
    table, y = draw()
    model = classifier(effects=[Effect((), 0.01, range(2))], standardize=False, radius=0.0, tol=1e-10)
    model.fit(table[["task1", "task2", "x2", "x3"]], y > 51)
    peer = LogisticRegression(alpha=0.01 * len(y), tol=1e-10).fit(table[["x2", "x3"]], y > 51)
    np.testing.assert_allclose(model.predict_proba(table), peer.predict_proba(table[["x2", "x3"]]), atol=1e-4)


def test_probabilities_are_calibrated():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"group": rng.integers(100, size=4000), "x": rng.normal(size=4000)})
    chance = expit(rng.normal(size=100)[table["group"]] + table["x"] - 1)
    model = MultilinearClassifier("group", cv=2).fit(table, rng.random(4000) < chance)
    predicted = model.predict_proba(table)[:, 1]
    assert np.polyfit(predicted, chance, 1) == pytest.approx([1, 0], abs=0.07)


def test_three_classes_survive_saving(draw, tmp_path):
    table, y = draw()
    labels = pd.cut(y, [0, 50.6, 52, 99], labels=["low", "middle", "high"])
    model = classifier().fit(table, labels)
    model.save(tmp_path / "model.npz")
    loaded = load(tmp_path / "model.npz")
    assert loaded.classes_.tolist() == ["high", "low", "middle"]
    np.testing.assert_array_equal(loaded.predict(table), model.predict(table))
    np.testing.assert_array_equal(loaded.predict_proba(table), model.predict_proba(table))
    assert loaded.estimators_[1].score(table, labels == "low") > 0.85
    assert model.score(table, labels) > 0.75
    with pytest.raises(AttributeError, match="estimators_"):
        _ = model.coef_


def test_wide_labels_with_holes():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(150, 2))
    truth = pd.DataFrame(np.where(x @ [[1, -1, 2], [1, -1, 1]] > 0, "yes", "no"))
    model = MultilinearClassifier(cv=2).fit(x, truth.mask(rng.random((150, 3)) < 0.4))
    assert (model.predict(x) == truth).to_numpy().mean() > 0.93


def test_a_class_with_one_row_and_a_single_class(draw):
    table, _ = draw()
    assert classifier().fit(table, np.arange(288) == 5).predict_proba(table)[:, 1].mean() == pytest.approx(
        1 / 288, rel=0.05
    )
    with pytest.raises(ValueError, match="only one class, 'a'"):
        classifier().fit(table, ["a"] * 288)


@pytest.mark.parametrize("loss", ["logistic", "hinge"])
def test_a_lone_example_of_a_class_cannot_be_validated_so_gets_no_tensor(draw, loss):
    table, _ = draw()
    model = classifier(loss=loss, cv=5).fit(table, table.index == 7)
    assert model.cv_results_.empty
    assert not model.solution_.weights.any()
