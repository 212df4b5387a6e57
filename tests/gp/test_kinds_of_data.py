"""The default on tables that are not two columns of ratings, each against the truth that made it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from convexmtl import MultitaskGP, load, reference

pytestmark = pytest.mark.filterwarnings("ignore::convexmtl.UnseenLabelWarning")


def rms(values):
    return float(np.sqrt(np.mean(np.square(values))))


def additive(shape, rng, size=1.0):
    """Every cell in random order, and the sum of its levels' offsets."""
    X = rng.permutation(np.argwhere(np.ones(shape)))
    return X, sum(size * rng.normal(size=n)[levels] for n, levels in zip(shape, X.T, strict=True))


def covered(model, X, y, level=0.9):
    low, high = model.predict_interval(X, level)
    return (low < y) & (y < high)


def test_a_low_rank_tensor_is_recovered(tmp_path):
    rng, shape = np.random.default_rng(0), (14, 12, 10)
    X, truth = additive(shape, rng, 0.5)
    truth += np.prod([rng.normal(size=(n, 2))[each] for n, each in zip(shape, X.T, strict=True)], axis=0).sum(
        1
    )
    y = truth + 0.2 * rng.normal(size=len(X))
    model = MultitaskGP().fit(X[:700], y[:700])
    assert rms(model.predict(X[700:]) - truth[700:]) < 0.14  # least squares at the true rank: about 0.09
    assert covered(model, X[700:], y[700:]).mean() == pytest.approx(0.9, abs=0.05)
    model.save(tmp_path / "gp.npz")
    assert_allclose(load(tmp_path / "gp.npz").predict_interval(X[:9]), model.predict_interval(X[:9]))
    assert model.terms_.columns.tolist() == [*(f"{k} kernel" for k in range(len(shape))), "variance"]


def test_one_column_shrinks_its_means_as_the_true_model_does():
    rng = np.random.default_rng(0)
    labels = np.repeat(np.arange(150), 4)
    y = rng.normal(size=150)[labels] + 2 * rng.normal(size=600)
    model = MultitaskGP().fit(labels[:, None], y)
    assert rms(model.predict(np.arange(150)[:, None]) - y.reshape(150, 4).mean(axis=1) / 2) < 0.15
    assert model.predict([[999]], return_std=True)[1] == pytest.approx(y.std(), rel=0.05)
    assert model.task_counts_.tolist() == [4] * 150


def test_the_slides_kernel_on_three_columns_is_its_problems_posterior():
    rng = np.random.default_rng(0)
    X, y = additive((5, 4, 4), rng)
    model = MultitaskGP(kernel="self_measuring").fit(X[:60], y[:60])
    places = np.column_stack([labels.get_indexer(X[60:, k]) for k, labels in model.levels_.items()])
    exact = model.y_mean_ + model.y_scale_ * reference.solve_gp(model.problem_).entries(places)
    assert_allclose(model.predict(X[60:]), exact, atol=1e-4)
    assert rms(exact - y[60:]) < 0.5 * y.std()


def test_weights_are_precisions():
    rng = np.random.default_rng(0)
    X, truth = additive((30, 20), rng)
    X, truth, weights = X[:300], truth[:300], np.exp(2 * rng.normal(size=300))
    y = truth + rng.normal(size=300) / np.sqrt(weights)
    design = np.hstack([np.eye(30)[X[:, 0]], np.eye(20)[X[:, 1]]])
    best = design @ np.linalg.solve(design.T * weights @ design + np.eye(50), design.T @ (weights * y))
    found = MultitaskGP().fit(X, y, weights).predict(X)
    assert rms(found - truth) < 1.15 * rms(best - truth)
    assert_allclose(MultitaskGP().fit(X, y, 1e9 * weights).predict(X), found, atol=0.02)


@pytest.mark.parametrize("odd", [0, 1e-9, 0.999, 1e9])
def test_one_odd_weight_changes_little(odd):
    rng = np.random.default_rng(0)
    X, truth = additive((15, 12), rng)
    y = truth + 0.5 * rng.normal(size=180)
    found = MultitaskGP().fit(X, y, np.append(odd, np.ones(179))).predict(X)
    assert rms(found - truth) < 0.27  # least squares with equal weights: 0.19


def test_noise_differs_by_level():
    rng = np.random.default_rng(1)
    X, truth = additive((150, 6), rng)
    deviations = np.array([0.1, 0.1, 0.3, 0.3, 1.0, 1.0])
    y = truth + deviations[X[:, 1]] * rng.normal(size=900)
    model = MultitaskGP().fit(X[:650], y[:650])
    assert_allclose(np.sqrt(model.noise_ * model.noise_factors_[1].sort_index()), deviations, rtol=0.4)
    again = truth + deviations[X[:, 1]] * rng.normal(size=(20, 900))
    by_group = pd.Series(covered(model, X[650:], again[:, 650:]).mean(axis=0)).groupby(X[650:, 1] // 2).mean()
    assert by_group.between(0.85, 0.95).all()


def test_heavy_tails_and_outliers_are_not_noisy_levels():
    rng = np.random.default_rng(0)
    X, _ = additive((20, 15), rng)
    for y in (rng.standard_t(3, 300), np.append(1e6, rng.normal(size=299))):
        model = MultitaskGP().fit(X, y)
        assert not model.noise_factors_
        assert rms(model.predict(X, return_std=True)[1]) == pytest.approx(y.std(), rel=0.9)


def test_huge_offsets_hide_neither_the_rest_nor_what_a_side_table_says():
    rng = np.random.default_rng(0)
    X, _ = additive((60, 20), rng)
    size, own = rng.normal(size=(2, 60))
    truth = 1e6 * (size + 0.1 * own)[X[:, 0]] + 1e4 * rng.normal(size=20)[X[:, 1]]
    truth += rng.normal(size=60)[X[:, 0]] * rng.normal(size=20)[X[:, 1]]
    y, cold = truth + 0.3 * rng.normal(size=1200), X[:, 0] >= 45
    train = ~cold & (np.arange(1200) < 800)
    model = MultitaskGP(side={0: pd.DataFrame({"size": size})}).fit(X[train], y[train])
    mean, std = model.predict(X, return_std=True)
    for rows, expected in ((~cold & ~train, 0.35), (cold, 1e5)):
        assert rms((mean - y)[rows]) == pytest.approx(expected, rel=0.35)
        assert rms(std[rows]) == pytest.approx(expected, rel=0.35)
    assert model.terms_["variance"].sum() == pytest.approx(y.var(), rel=0.7)


@pytest.mark.parametrize("kernel", ["auto", "self_measuring"])
def test_a_pasted_table_gives_the_model_of_the_table(kernel):
    rng = np.random.default_rng(0)
    X, truth = additive((15, 12), rng)
    y, rows = truth + rng.normal(size=180), np.r_[:120, :120, :50]
    once, pasted = (MultitaskGP(kernel=kernel).fit(X[each], y[each]) for each in (rows[:120], rows))
    assert_allclose(pasted.predict(X, return_std=True), once.predict(X, return_std=True))
    assert pasted.n_rows_ == pasted.task_counts_.sum() == 290
    assert "170 rows repeat another" in str(pasted.summary())


def test_intervals_follow_skewed_noise_in_seen_and_in_empty_cells():
    rng = np.random.default_rng(0)
    X, truth = additive((30, 30), rng)
    rows = np.tile(np.arange(600), 2)
    model = MultitaskGP().fit(X[rows], truth[rows] + rng.exponential(size=1200))
    y = truth + rng.exponential(size=(20, 900))
    low, high = model.predict_interval(X, 0.8)
    for cells in (slice(600), slice(600, None)):
        assert np.mean((y < low)[:, cells]) == pytest.approx(0.1, abs=0.035)  # a normal interval gives 0.01
        assert np.mean((y > high)[:, cells]) == pytest.approx(0.1, abs=0.035)


def test_intervals_hold_on_twenty_rows():
    shares = []
    for seed in range(100, 106):
        rng = np.random.default_rng(seed)
        X, truth = additive((10, 10), rng)
        y = truth + 0.5 * rng.normal(size=100)
        shares.append(covered(MultitaskGP().fit(X[:20], y[:20]), X[20:], y[20:]).mean())
    assert np.mean(shares) == pytest.approx(0.9, abs=0.06)


@pytest.mark.parametrize("kernel", ["auto", "side"])
def test_a_fast_cycle_is_followed(kernel):
    rng, t = np.random.default_rng(0), np.linspace(0, 1, 300)
    X, truth = rng.permutation(300)[:, None], np.sin(2 * np.pi * 15 * t)
    model = MultitaskGP(side={0: pd.DataFrame({"t": t})}, kernel=kernel)
    model.fit(X[:220], truth[X[:220, 0]] + 0.1 * rng.normal(size=220))
    assert rms(model.predict(X[220:]) - truth[X[220:, 0]]) < 0.1


def test_a_side_column_of_hundreds_of_categories_is_used_whole():
    rng = np.random.default_rng(0)
    director, skill = np.arange(750) % 250, rng.normal(size=250)
    X = np.column_stack([rng.integers(20, size=1500), np.arange(1500) % 500])
    side = {1: pd.DataFrame({"director": [f"d{k}" for k in director]})}
    model = MultitaskGP(side=side).fit(X, skill[director[X[:, 1]]] + 0.5 * rng.normal(size=1500))
    mean, std = model.predict(np.column_stack([np.zeros(250, int), np.arange(500, 750)]), return_std=True)
    assert rms(mean - skill) < 0.27  # a mean of six rows errs by 0.2
    assert rms(std) == pytest.approx(np.hypot(0.5, 0.2), rel=0.15)
    assert model.terms_.iloc[0].tolist()[:2] == ["constant", "same director"]


@pytest.mark.parametrize(
    ("weights", "message"), [([1, -1], r"\[1\] is negative"), ([0, 0], "every"), ([1], "1 entries")]
)
def test_bad_weights_are_named(weights, message):
    with pytest.raises(ValueError, match=message):
        MultitaskGP().fit([[0, 0], [1, 1]], [0, 1], weights)
