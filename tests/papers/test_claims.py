"""The rules that decide the papers' claims can each say no."""

import pandas as pd

from validation.papers.claims import Contest, one_constant
from validation.papers.run import least

ERRORS = pd.DataFrame({"best": [1.0, 5.0, 9.0], "close": [1.1, 5.1, 9.1], "noisy": [0.0, 9.0, 9.0]})


def test_norms_are_compared_in_pairs_on_the_same_data():
    contest = Contest(ERRORS, margin=0.2, unit="{:.1f}")
    assert contest.beats("", ["best"], ["close"]).holds
    assert not contest.beats("", ["best"], ["close", "noisy"]).holds
    assert not contest.beats("", ["close"], ["best"]).holds
    assert contest.level("", "best", ["close"]).holds
    assert contest.level("", "best", ["close", "noisy"]).measured == "best − noisy: −1.0 ± 1.5"
    assert not contest.level("", "best", ["close", "noisy"]).holds
    assert contest.no_worse("", "close").holds
    assert not contest.no_worse("", "noisy").holds


def test_a_rate_with_the_wrong_exponent_needs_more_than_one_constant():
    predicted = pd.Series([1.0, 10.0, 100.0])
    assert one_constant("", predicted, 7 * predicted).holds
    assert not one_constant("", predicted, predicted**2).holds


def test_the_walk_ends_after_two_steps_without_improvement():
    assert least([5, 3, 4, 2, 6, 7, 0], float) == (2, 2)
