"""The default model on the kinds of table that can lead a fit astray, against the truth or a simple peer."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import log_loss
from sklearn.utils.class_weight import compute_sample_weight

from convexmtl import MultilinearClassifier, MultilinearRegressor, datasets

pytestmark = pytest.mark.filterwarnings("ignore::convexmtl.UnseenLabelWarning")
TASKS = ["a", "b"]


def crossed(n_rows, seed, levels=15):
    """Training rows and 3,000 new ones, with shared slopes and offsets along two columns."""
    rng = np.random.default_rng(seed)
    slopes, offsets = rng.normal(0, 0.6, 4), rng.normal(0, 0.5, (2, levels))
    x, a, b = rng.normal(size=(n_rows + 3000, 4)), *rng.integers([[levels], [4]], size=(2, n_rows + 3000))
    table = pd.DataFrame(x).add_prefix("x").assign(a=a, b=b)
    y = x @ slopes + offsets[0, a] + offsets[1, b] + rng.normal(size=len(x))
    return table[:n_rows], y[:n_rows], table[n_rows:], y[n_rows:]


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


@pytest.mark.parametrize("refine", [False, True])
def test_empty_tasks_are_imputed(refine):
    explained = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        truth = datasets.make_tensor((6, 9, 7), (2, 2, 2), seed=rng)
        truth /= rms(truth) * 6**0.5
        grid = rng.permutation(np.argwhere(np.ones((9, 7))))
        seen, gone = (
            datasets.draw_rows(truth, part.repeat(15, axis=0), noise=noise, seed=rng).frame()
            for part, noise in ((grid[15:], 0.3), (grid[:15], 0))
        )
        model = MultilinearRegressor(["task1", "task2"], refine=refine).fit(seen.drop(columns="y"), seen["y"])
        explained.append(model.score(gone, gone["y"]))
        assert model.predict(gone, return_std=True)[1].mean() > model.predict(seen, return_std=True)[1].mean()
    assert np.median(explained) > (0.9 if refine else 0.5)


def test_the_model_is_continuous_in_a_weight():
    table, y, new, _ = crossed(250, 0)
    plain, light, lighter = (
        MultilinearRegressor(TASKS).fit(table, y, np.r_[first, np.ones(249)]).predict(new)
        for first in (1, 0.01, 0.01 - 1e-9)
    )
    np.testing.assert_allclose(light, lighter, atol=1e-6)
    assert rms(light - plain) < 0.1


def test_rows_of_vanishing_weight_are_as_good_as_dropped():
    table, y, new, _ = crossed(300, 0)
    faint = MultilinearRegressor(TASKS).fit(table, y, np.where(np.arange(300) < 150, 1e-4, 1))
    assert rms(faint.predict(new) - MultilinearRegressor(TASKS).fit(table[150:], y[150:]).predict(new)) < 0.1


def test_weights_are_precisions():
    rng = np.random.default_rng(0)
    group, sizes = np.arange(900) % 150, rng.integers(1, 400, 900)
    offsets = rng.normal(0, 0.3, 150)
    y = offsets[group] + rng.normal(0, 3, 900) / np.sqrt(sizes)
    model = MultilinearRegressor("g").fit(pd.DataFrame({"g": group}), y, sizes)
    known = np.bincount(group, sizes * y) / (np.bincount(group, sizes) + 9 / 0.09)
    assert rms(model.predict(pd.DataFrame({"g": range(150)})) - known) < 0.02
    assert model.variances_["noise"] == pytest.approx(9 / sizes.mean(), rel=0.15)


@pytest.mark.parametrize(("trials", "base"), [(60, -2), (50_000, -7), (1_000, 0)])
def test_counts_of_trials_are_the_rows_written_out(trials, base):
    rng = np.random.default_rng(0)
    groups = pd.DataFrame({"g": range(40), "x": rng.normal(size=40)})
    z, n = base + 0.7 * groups["x"] + rng.normal(0, 0.7, 40), rng.integers(trials // 2, trials, 40)
    events = rng.binomial(n, expit(z))
    model = MultilinearClassifier("g").fit(
        pd.concat([groups, groups]), np.repeat([1, 0], 40), np.r_[events, n - events]
    )
    own_rows = np.log((events + 0.5) / (n - events + 0.5))
    assert rms(model.decision_function(groups) - z) < 1.15 * rms(own_rows - z)


@pytest.mark.parametrize("discrete", [False, True])
def test_balanced_class_weights_move_the_intercept(discrete):
    table, y, new, new_y = crossed(500, 1)
    table, new = ((each[TASKS] if discrete else each) for each in (table, new))
    y, new_y = y > np.quantile(y, 0.88), new_y > np.quantile(y, 0.88)
    plain, balanced = (
        MultilinearClassifier(TASKS).fit(table, y, weights)
        for weights in (None, compute_sample_weight("balanced", y))
    )
    shift = balanced.decision_function(new) - plain.decision_function(new)
    np.testing.assert_allclose(shift, np.log((~y).sum() / y.sum()), atol=0.1)


def test_copies_count_once():
    table, y, new, _ = crossed(200, 2)
    once = MultilinearRegressor(TASKS).fit(table, y)
    for rows in (np.tile(np.arange(200), 2), np.r_[np.arange(200), np.tile(np.arange(20), 9)]):
        again = MultilinearRegressor(TASKS).fit(table.iloc[rows], y[rows])
        np.testing.assert_allclose(again.predict(new, return_std=True), once.predict(new, return_std=True))


@pytest.mark.parametrize("binary", [False, True])
def test_a_target_that_is_constant_in_each_group_keeps_its_slopes_for_new_groups(binary):
    rng = np.random.default_rng(0)
    traits, group = rng.normal(size=(500, 2)), np.arange(2500) // 5
    x = traits[group] + rng.normal(0, 0.5, (2500, 2))
    y = (traits @ [2, -1.5] + rng.logistic(size=500))[group]
    table, old = pd.DataFrame(x).add_prefix("x").assign(g=group), group < 150
    if binary:
        ours = MultilinearClassifier("g").fit(table[old], y[old] > 0)
        pooled = LogisticRegression().fit(x[old], y[old] > 0).predict_proba(x[~old])
        assert log_loss(y[~old] > 0, ours.predict_proba(table[~old])) < 1.04 * log_loss(y[~old] > 0, pooled)
    else:
        ours = MultilinearRegressor("g").fit(table[old], y[old])
        assert ours.score(table[~old], y[~old]) > RidgeCV().fit(x[old], y[old]).score(x[~old], y[~old]) - 0.02
    assert ours.score(table[old], y[old] > 0 if binary else y[old]) > 0.99


@pytest.mark.parametrize("shape", [np.log, lambda x: x / 5], ids=["logarithm", "line"])
def test_a_skewed_feature_enters_on_the_right_scale(shape):
    rng = np.random.default_rng(0)
    x, a = np.exp(1.5 * rng.normal(size=(3500, 2))), rng.integers(15, size=3500)
    truth = shape(x) @ [0.4, 0.2] + rng.normal(0, 0.5, 15)[a]
    table = pd.DataFrame(x).add_prefix("x").assign(a=a)
    model = MultilinearRegressor("a").fit(table[:500], truth[:500] + rng.normal(0, 0.5, 500))
    assert rms(model.predict(table[500:]) - truth[500:]) < 0.15


@pytest.mark.parametrize("seed", range(3))
def test_a_row_number_does_not_spoil_later_rows(seed):
    table, y, new, new_y = crossed(400, seed)
    order = np.argsort(table["a"], kind="stable")
    numbered = MultilinearRegressor(TASKS).fit(table.iloc[order].assign(id=range(400)), y[order])
    plain = MultilinearRegressor(TASKS).fit(table, y).score(new, new_y)
    assert numbered.score(new.assign(id=range(400, 3400)), new_y) > plain - 0.06


def test_a_plain_slope_is_followed_far_beyond_the_data():
    table, y, new, _ = crossed(400, 0)
    model = MultilinearRegressor(TASKS).fit(table, y + 3 * table["x0"])
    rise = model.predict(new[:5].assign(x0=100)) - model.predict(new[:5].assign(x0=0))
    np.testing.assert_allclose(rise, 100 * model.shared_.loc["x0", "estimate"], rtol=0.05)


def test_tiny_tables_match_a_pooled_ridge_on_known_and_new_groups():
    margins = []
    for seed in range(12):
        table, y, new, new_y = crossed(25, seed, levels=5)
        model, ridge = (
            MultilinearRegressor(TASKS).fit(table, y),
            RidgeCV(np.logspace(-2, 3, 20)).fit(table.iloc[:, :4], y),
        )
        margins.append(
            [
                model.score(each, new_y) - ridge.score(new.iloc[:, :4], new_y)
                for each in (new, new.assign(a=99))
            ]
        )
    assert (np.mean(margins, axis=0) > -0.02).all()


def test_replicates_that_share_an_error_are_worth_their_mean():
    table, y, new, new_y = crossed(120, 0)
    rows, jitter = np.arange(480) // 4, np.random.default_rng(0).normal(0, 0.1, 480)
    model = MultilinearRegressor(TASKS).fit(table.iloc[rows], y[rows] + jitter)
    low, high = model.predict_interval(new)
    assert model.score(new, new_y) > MultilinearRegressor(TASKS).fit(table, y).score(new, new_y) - 0.02
    assert np.mean((low < new_y) & (new_y < high)) == pytest.approx(0.9, abs=0.05)


def test_a_new_category_is_the_average_one_and_unknown_values_widen_the_intervals():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"kind": ["once", *rng.choice(list("uvw"), 299)], "x": rng.normal(size=300)})
    y = table["kind"].map({"once": 4, "u": -1, "v": 0, "w": 1}) + 2 * table["x"] + rng.normal(0, 0.2, 300)
    new = pd.DataFrame({"kind": ["v", "other", "v"], "x": [0, 0, np.nan]})
    mean, std = MultilinearRegressor().fit(table, y).predict(new, return_std=True)
    np.testing.assert_allclose(mean, 0, atol=0.3)
    np.testing.assert_allclose(std, [0.25, 0.85, 2], rtol=0.35)


def test_targets_with_different_noise_each_get_their_own():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 3))
    truth = x @ rng.normal(size=(3, 2))
    mean, std = (
        MultilinearRegressor().fit(x, truth + rng.normal(0, [0.1, 2], (300, 2))).predict(x, return_std=True)
    )
    np.testing.assert_allclose(std.mean(axis=0), [0.1, 2], rtol=0.2)
    assert rms((mean - truth)[:, 0]) < 0.03


def test_counts_of_three_classes_are_the_rows_written_out():
    rng = np.random.default_rng(0)
    counts = np.array([rng.multinomial(60, shares) for shares in rng.dirichlet([2, 2, 2], 20)]).ravel()
    table, y = pd.DataFrame({"g": [f"g{k // 3}" for k in range(60)]}), np.arange(60) % 3
    weighted = MultilinearClassifier("g").fit(table, y, counts)
    written = MultilinearClassifier("g").fit(table.loc[table.index.repeat(counts)], y.repeat(counts))
    np.testing.assert_allclose(weighted.predict_proba(table), written.predict_proba(table), atol=0.03)


def test_two_categories_interact():
    rng = np.random.default_rng(0)
    first, second, effects = rng.integers(3, size=600), rng.integers(4, size=600), rng.normal(size=(3, 4))
    table = pd.DataFrame({"p": first, "q": second}).map("c{}".format)
    model = MultilinearRegressor().fit(table, effects[first, second] + rng.normal(0, 0.5, 600))
    assert rms(model.predict(table) - effects[first, second]) < 0.12


def test_every_category_is_used():
    rng = np.random.default_rng(0)
    effects, category = rng.normal(size=600), rng.integers(600, size=6000)
    table = pd.DataFrame({"a": rng.integers(3, size=6000), "item": [f"i{k}" for k in category]})
    model = MultilinearRegressor("a").fit(table, effects[category] + rng.normal(0, 0.3, 6000))
    assert rms(model.predict(table) - effects[category]) < 0.12


@pytest.mark.parametrize("graded", [False, True])
def test_probabilities_of_many_classes_match_the_truth(graded):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 3))
    z = np.outer(x[:, 0], [-5, 0, 5]) + np.array([0, 3, 0]) if graded else x @ rng.normal(0, 3, (3, 5))
    y = (z + rng.gumbel(size=z.shape)).argmax(axis=1)
    found = MultilinearClassifier().fit(x[:1000], y[:1000]).predict_proba(x[1000:])
    assert log_loss(y[1000:], found) < log_loss(y[1000:], softmax(z[1000:], axis=1)) + 0.04


def test_a_classifier_keeps_text_labels_and_scikit_learns_shapes():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(80, 2))
    with warnings.catch_warnings(action="error"):
        assert MultilinearClassifier().fit(x, np.where(x[:, 0] > 0, "1", "0")).classes_.tolist() == ["0", "1"]
    wide = MultilinearClassifier().fit(x, x @ rng.normal(size=(2, 3)) > 0)
    found = wide.predict_proba(x)
    assert [each.shape for each in found] == [(80, 2)] * 3
    np.testing.assert_array_equal(np.column_stack([each[:, 1] > 0.5 for each in found]), wide.predict(x))
