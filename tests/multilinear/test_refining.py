"""The default model's second step, end to end, against the truth that generated the rows."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss

from convexmtl import MultilinearClassifier, MultilinearRegressor, datasets, load, reference
from convexmtl.core.arrays import unfold
from convexmtl.multilinear.data import training

TASKS = ["task1", "task2"]
QUICK = {"refine": True, "norm": "latent", "radius": 0.0, "ordered": None, "curves": None}  # no convex tuning


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def tensor(shape, ranks, seed):
    """Scaled so that the signal has variance 1."""
    weights = datasets.make_tensor(shape, ranks, seed=seed)
    return weights / (rms(weights) * shape[0] ** 0.5)


def draw(weights, rows, missing=0.25, seed=0):
    """X and the signal of the observed tasks, and the same for 30 new rows of each missing task (or of all)."""
    rng = np.random.default_rng(seed)
    grid = rng.permutation(np.argwhere(np.ones(weights.shape[1:])))
    cut = int(missing * len(grid))
    parts = grid[cut:].repeat(rows, axis=0), (grid[:cut] if cut else grid).repeat(30, axis=0)
    frames = [datasets.draw_rows(weights, part, noise=0, seed=rng).frame() for part in parts]
    return [each for frame in frames for each in (frame.drop(columns="y"), frame["y"].to_numpy())]


def noisy(z, deviation=0.3):
    return z + deviation * np.random.default_rng(len(z)).standard_normal(len(z))


def entries(shape, n_rows, signal, seed=0):
    """As `draw`, for entries with no features. `signal` maps each mode's factors, three a level, to z."""
    rng = np.random.default_rng(seed)
    cells = np.unique(rng.integers(shape, size=(n_rows + 1000, len(shape))), axis=0)
    cells = rng.permutation(cells)
    z = signal(*(rng.standard_normal((size, 3))[levels] for size, levels in zip(shape, cells.T, strict=True)))
    X = pd.DataFrame(cells).add_prefix("t")
    return X[1000:], z[1000:], X[:1000], z[:1000]


@pytest.fixture(scope="module")
def truth():
    return tensor((6, 9, 8), (2, 3, 2), 1)


@pytest.fixture(scope="module")
def refined(truth):
    X, z, new, expected = draw(truth, 10)
    return MultilinearRegressor(TASKS).fit(X, noisy(z)), X, noisy(z), new, expected


def test_missing_tasks_are_imputed_at_the_true_ranks(refined, truth):
    model, _, _, new, expected = refined
    assert rms(model.predict(new) - expected) < 0.2
    assert model.modes_["rank"].tolist() == [2, 3, 2]
    assert rms(model.coef_.to_numpy().T.reshape(truth.shape) - truth) < 0.15 * rms(truth)


def test_the_factors_are_those_of_the_model_that_predicts(refined, truth):
    model = refined[0]
    scale = np.linalg.norm(model.singular_values_["task1"]) / np.linalg.norm(truth)
    for mode, name in enumerate(TASKS, 1):
        vectors, values, _ = np.linalg.svd(unfold(truth, mode))
        found = model.singular_values_[name]
        np.testing.assert_allclose(found / scale, values[: len(found)], atol=0.05 * values[0])
        assert abs(model.factors_[name].iloc[:, 0] @ vectors[:, 0]) > 0.99


def test_the_last_solve_is_a_certified_gaussian_process_with_an_exact_twin(refined):
    model, X, *_ = refined
    posterior = model.posterior_
    problem, exact = posterior.problem, reference.solve_gp(posterior.problem)
    assert posterior.residual < 1e-6
    np.testing.assert_allclose(posterior.coef, exact.coef, atol=1e-4 * np.abs(exact.coef).max())
    mean = exact.predict(problem.x, problem.tasks)  # in the problem's units
    assert np.corrcoef(mean, model.predict(X))[0, 1] > 1 - 1e-9


def test_intervals_widen_for_imputed_tasks_and_again_for_new_labels(refined):
    model, X, _, new, expected = refined
    with pytest.warns(UserWarning, match="task1"):
        known, imputed, unseen = (
            model.predict(each, return_std=True)[1] for each in (X, new, new.assign(task1=99))
        )
    assert 0.27 < rms(known) < rms(imputed) < 0.45
    assert 0.8 < rms(unseen) < 1.4  # the signal and the noise have a deviation of 1.04
    (low, high), y = model.predict_interval(new, 0.9), noisy(expected)
    assert 0.85 < np.mean((low < y) & (y < high)) < 0.96


def test_a_refined_model_predicts_the_same_after_loading(refined, tmp_path):
    model, _, _, new, _ = refined
    model.save(tmp_path / "model.npz")
    loaded = load(tmp_path / "model.npz")
    np.testing.assert_array_equal(loaded.predict(new, return_std=True), model.predict(new, return_std=True))


def test_a_table_without_low_rank_keeps_the_convex_fit():
    X = draw(np.zeros((5, 12, 10)), 15)[0]
    y = noisy(X["x1"] + X["task1"] % 3, 1.0)
    assert MultilinearRegressor(TASKS, ordered=None).fit(X, y).posterior_ is None


@pytest.mark.parametrize(
    ("weights", "rows", "missing", "most"),
    [
        pytest.param(tensor((10, 60), (2, 2), 2), 8, 0, 0.3, id="one task mode"),
        pytest.param(tensor((30, 20), (3, 3), 9), 40, 0, 0.2, id="more features than tasks"),
        pytest.param(tensor((3, 5, 4, 5, 4), (2,) * 5, 3), 3, 0.5, 0.2, id="four task modes"),
        pytest.param(tensor((6, 18, 8), (6, 2, 8), 4), 15, 0.2, 0.2, id="low rank in one mode"),
        pytest.param(
            tensor((8, 10, 10), (1, 10, 10), 5) + tensor((8, 10, 10), (8, 1, 10), 6), 15, 0, 0.2, id="latent"
        ),
        pytest.param(
            tensor((8, 9, 9), (2, 2, 2), 7) + 0.3 * tensor((8, 9, 9), (8, 9, 9), 8),
            25,
            0,
            0.18,
            id="full rank",
        ),
    ],
)
def test_each_kind_of_low_rank_is_fitted_far_below_the_noise(weights, rows, missing, most):
    X, z, new, expected = draw(weights, rows, missing)
    model = MultilinearRegressor(list(X.filter(like="task")), **QUICK).fit(X, noisy(z))
    assert rms(model.predict(new) - expected) < most


def test_the_ranks_grow_past_the_first_guess():
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(200, 20)) @ rng.normal(size=(20, 120)) / 20**0.5
    cells = np.argwhere(rng.random(matrix.shape) < 0.9)
    model = MultilinearRegressor([0, 1], ordered=None).fit(cells, noisy(matrix[*cells.T]))
    assert model.modes_["rank"].tolist() == [20, 20]


def test_offsets_500_times_the_noise_hide_nothing():
    def signal(u, v):
        return 50 * (u[:, 0] + v[:, 0]) + 0.5 * np.vecdot(u[:, 1:], v[:, 1:])

    X, z, new, expected = entries((120, 70), 4000, signal)
    model = MultilinearRegressor(list(X), **QUICK).fit(X, noisy(z, 0.1))
    assert rms(model.predict(new) - expected) < 0.07


@pytest.mark.parametrize(
    ("shape", "effects"),
    [
        pytest.param((100,) * 6, None, id="a trillion cells"),
        pytest.param((100,) * 3, "auto", id="offsets with a row each"),
        pytest.param((100, 100, 10**6), None, id="a column of identifiers"),
    ],
)
@pytest.mark.filterwarnings("ignore::convexmtl.UnseenLabelWarning")
def test_two_modes_that_interact_are_found_in_a_sparse_grid(shape, effects):
    X, z, new, expected = entries(shape, 3000, lambda u, v, *_: u[:, 0] * v[:, 0])
    model = MultilinearRegressor(list(X), effects=effects, cv=3, **QUICK).fit(X, noisy(z))
    assert rms(model.predict(new) - expected) < 0.25


def test_attributes_of_the_levels_inform_their_factors():
    rng = np.random.default_rng(0)
    age, films = rng.normal(size=400), rng.normal(size=30)
    X = pd.DataFrame({"user": np.arange(400).repeat(4), "film": rng.integers(30, size=1600)})
    X["age"] = age[X["user"]]
    z = ((age + 0.2 * rng.normal(size=400))[X["user"]]) * films[X["film"]]
    model = MultilinearRegressor(["user", "film"], **QUICK).fit(X, noisy(z, 1.0))
    assert rms(model.predict(X) - z) < 0.27  # four ratings alone would leave 0.45


def test_pseudo_rows_give_the_model_of_the_rows_that_they_stand_for(truth, monkeypatch):
    X, z, new, expected = draw(truth, 200)
    y = noisy(z, 1.0)
    whole = MultilinearRegressor(TASKS, **QUICK).fit(X, y).predict(new)
    monkeypatch.setattr(training, "PILOT_ROWS", 2000)
    model = MultilinearRegressor(TASKS, **QUICK).fit(X, y)
    assert len(model.posterior_.problem.y) < len(X) / 4
    assert rms(model.predict(new) - whole) < 0.3 * rms(whole - expected) < 0.05


def test_a_classifier_comes_near_the_true_probabilities_of_missing_tasks(truth):
    X, z, new, expected = draw(truth, 40)
    rng = np.random.default_rng(0)
    y, new_y = (rng.random(len(each)) < expit(3 * each) for each in (z, expected))
    model = MultilinearClassifier(TASKS, **QUICK).fit(X, y)
    best, coin = log_loss(new_y, expit(3 * expected)), np.log(2)
    assert log_loss(new_y, model.predict_proba(new)) < best + (coin - best) / 5


def test_counts_are_refined_on_the_log_scale(truth):
    X, z, new, expected = draw(truth, 20)
    y = np.random.default_rng(0).poisson(np.exp(2 + z / 2))
    model = MultilinearRegressor(TASKS, loss="poisson", **QUICK).fit(X, y)
    assert rms(np.log(model.predict(new)) - 2 - expected / 2) < 0.15  # of a deviation of 0.5
