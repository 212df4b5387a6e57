import numpy as np
import pytest
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.utils.estimator_checks import estimator_checks_generator, parametrize_with_checks

from convexmtl import MultilinearClassifier, MultilinearRegressor

ESTIMATORS = [MultilinearRegressor(cv=2), MultilinearClassifier(cv=2)]


@parametrize_with_checks(
    ESTIMATORS, expected_failed_checks=lambda estimator: estimator.expected_failed_checks
)
def test_estimator_check(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_no_tag_skips_the_checks(estimator):
    names = {check.func.__name__ for _, check in estimator_checks_generator(estimator)}
    assert {"check_fit_idempotent", "check_methods_subset_invariance", "check_estimators_pickle"} <= names
    assert {"check_regressors_train", "check_classifiers_train"} & names
    assert len(names) > 40


@pytest.mark.parametrize(
    "selector", [lambda m: RFE(m, n_features_to_select=3), lambda m: SelectFromModel(m, threshold=0.1)]
)
def test_feature_selection_drops_the_useless_columns(selector):
    rng = np.random.default_rng(0)
    task, x = rng.integers(6, size=300), rng.normal(size=(300, 3))
    table = np.column_stack([task, np.ones(300), x[:, 0], x[:, 1], 1000 * x[:, 2]])
    y = task % 2 + x[:, 0] - x[:, 2] + rng.normal(0, 0.3, 300)
    assert selector(MultilinearRegressor([0])).fit(table, y).get_support().tolist() == [
        True,
        False,
        True,
        False,
        True,
    ]
