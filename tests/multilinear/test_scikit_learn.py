import pytest
from sklearn.utils.estimator_checks import estimator_checks_generator, parametrize_with_checks

from convexmtl import MultilinearClassifier, MultilinearRegressor

ESTIMATORS = [MultilinearRegressor(cv=2), MultilinearClassifier(cv=2)]


@parametrize_with_checks(ESTIMATORS)
def test_estimator_check(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_no_tag_skips_the_checks(estimator):
    names = {check.func.__name__ for _, check in estimator_checks_generator(estimator)}
    assert {"check_fit_idempotent", "check_methods_subset_invariance", "check_estimators_pickle"} <= names
    assert {"check_regressors_train", "check_classifiers_train"} & names
    assert len(names) > 40
