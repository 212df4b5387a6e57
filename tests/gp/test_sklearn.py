import pytest
from sklearn.utils.estimator_checks import estimator_checks_generator

from convexmtl import MultitaskGP
from convexmtl.gp import auto, evidence


class AnyWidth(MultitaskGP):
    """scikit-learn's checks pass tables of any width, so this one lets columns past the second be."""

    def _find_tasks(self, frame):
        return super()._find_tasks(frame.iloc[:, :2])

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True  # the checks' labels differ in every row
        return tags


NOT_FOR_LABELS = {
    "check_complex_data": "passes one column",
    "check_estimators_empty_data_messages": "wants words about features when there are no columns",
    "check_estimators_nan_inf": "in predict, a missing label is an unseen one",
}
CHECKS = [
    check for _, check in estimator_checks_generator(AnyWidth()) if check.func.__name__ not in NOT_FOR_LABELS
]


def test_the_checks_are_not_skipped_by_a_tag():
    assert len(CHECKS) > 40


@pytest.mark.filterwarnings("ignore::convexmtl.UnseenLabelWarning")
@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.func.__name__)
def test_estimator_checks(check, monkeypatch):
    monkeypatch.setattr(evidence, "STEPS", 1)  # conventions do not depend on how well the weights are tuned
    monkeypatch.setattr(auto, "MIN_VALIDATED", 1_000)
    check(AnyWidth())
