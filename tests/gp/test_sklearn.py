import pytest
from sklearn.utils.estimator_checks import estimator_checks_generator

from convexmtl import MultitaskGP
from convexmtl.gp.auto import evidence, schedule


class AnyWidth(MultitaskGP):
    """scikit-learn's checks pass wide tables of numbers, of which two columns are enough to take as labels."""

    def _find_tasks(self, frame):
        return super()._find_tasks(frame.iloc[:, :2])

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True  # the checks' labels differ in every row
        return tags


NOT_FOR_LABELS = {
    "check_sample_weight_equivalence_on_dense_data": "weights are precisions, and repeated rows are copies",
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
    monkeypatch.setattr(evidence, "MOST_STEPS", 1)
    monkeypatch.setattr(schedule, "N_FOLDS", 1_000)
    check(AnyWidth())
