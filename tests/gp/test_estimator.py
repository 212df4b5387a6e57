import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from threadpoolctl import threadpool_limits

from convexmtl import MultitaskGP, TooLargeError, UnseenLabelWarning, load, reference
from convexmtl.gp import slides, training_grid

TASKS = ["user", "film"]
KERNELS = ["auto", "side", "self_measuring", "product"]
NOISE = 0.3


@dataclass
class Ratings:
    """Taste follows age × genre, plus a hidden factor. Users from 50 up are in the side table only."""

    X: pd.DataFrame
    y: np.ndarray
    side: dict
    test: pd.DataFrame
    test_y: np.ndarray

    def fit(self, **options):
        return MultitaskGP(TASKS, **{"side": self.side} | options).fit(self.X, self.y)


@pytest.fixture(scope="module")
def ratings():
    rng = np.random.default_rng(0)
    age, comedy = rng.normal(size=70), rng.random(30) < 0.5
    truth = 3 + np.outer(age, 2 * comedy - 0.5) + 0.6 * np.outer(rng.normal(size=70), rng.normal(size=30))
    users, films = np.divmod(rng.permutation(70 * 30), 30)
    table, y = (
        pd.DataFrame({"user": users, "film": films}),
        truth[users, films] + NOISE * rng.normal(size=2100),
    )
    train = (users < 50) & (rng.random(2100) < 0.45)
    side = {
        "user": pd.DataFrame({"age": np.where(np.arange(70) == 3, np.nan, 40 + 10 * age)}),
        "film": pd.DataFrame(
            {"genre": np.where(comedy, "comedy", "drama"), "title": [f"t{k}" for k in range(30)]}
        ),
    }
    return Ratings(table[train], y[train], side, table[~train], y[~train])


@pytest.fixture(scope="module")
def models(ratings):
    return {kernel: ratings.fit(kernel=kernel) for kernel in KERNELS}


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


def test_each_model_finds_what_its_kernel_can_see(ratings, models):
    warm = ratings.test["user"] < 50
    errors = {name: rmse(model, ratings.test[warm], ratings.test_y[warm]) for name, model in models.items()}
    assert errors["auto"] < 1.3 * NOISE
    assert errors["auto"] < errors["product"] < errors["side"] < 0.65 * ratings.y.std()
    assert errors["self_measuring"] < errors["side"]


@pytest.mark.parametrize("kernel", ["auto", "side"])
def test_labels_without_ratings_are_predicted_from_the_side_table(ratings, models, kernel):
    cold = (ratings.test["user"] >= 50).to_numpy()
    mean, std = models[kernel].predict(ratings.test, return_std=True)
    assert np.sqrt(np.mean((mean - ratings.test_y)[cold] ** 2)) < 0.65 * ratings.test_y[cold].std()
    assert kernel == "side" or std[cold].mean() > 1.5 * std[~cold].mean()


def test_intervals_cover_about_what_they_claim(ratings, models):
    mean, std = models["auto"].predict(ratings.test, return_std=True)
    covered = pd.Series(np.abs(mean - ratings.test_y) < 1.645 * std)
    assert covered.groupby(ratings.test["user"].to_numpy() < 50).mean().between(0.8, 0.97).all()


@pytest.mark.parametrize("kernel", KERNELS)
def test_an_unseen_label_gets_the_prior(ratings, models, kernel):
    new = pd.DataFrame({"user": ["new", "new", 1, 1], "film": ["new", 1, "new", 1]})
    with pytest.warns(UnseenLabelWarning, match="'user' has 1 unseen.*'film' has 1 unseen") as caught:
        mean, std = models[kernel].predict(new, return_std=True)
    assert len(caught) == 1
    assert mean[0] == pytest.approx(ratings.y.mean(), abs=0.1)
    assert std[:3].min() > 1.3 * std[3]
    if kernel == "auto":
        assert std[0] == pytest.approx(ratings.y.std(), rel=0.2)


def test_the_fit_is_the_posterior_of_its_problem(ratings):
    few = ratings.X.max(axis=1) < 10
    model = MultitaskGP().fit(ratings.X[few], ratings.y[few])
    exact, rows, cols = reference.solve_gp(model.problem_), np.arange(8), np.arange(8)
    X = pd.DataFrame({name: model.levels_[name][:8] for name in TASKS})
    mean, std = model.predict(X, return_std=True)
    assert_allclose(mean, model.y_mean_ + model.y_scale_ * exact.mean(rows, cols), atol=1e-5)
    assert_allclose(std**2, model.y_scale_**2 * exact.variance(rows, cols) + model.noise_, atol=1e-8)


def test_the_model_can_be_read(models):
    model = models["auto"]
    assert model.side_columns_ == {
        "user": {"age": "number"},
        "film": {"genre": "category", "title": "ignored"},
    }
    assert model.noise_ == pytest.approx(NOISE**2, rel=0.4)
    assert model.history_[model.n_rounds_] < 0.8 * model.history_[0]
    assert model.terms_["variance"].is_monotonic_decreasing


@pytest.mark.parametrize("kernel", ["auto", "product"])
def test_units_and_spelling_do_not_matter(ratings, models, kernel):
    def spelled(labels):
        return [f"n{(37 * label) % 101}" for label in labels]

    users, films = (table.set_axis(spelled(table.index)) for table in ratings.side.values())
    side = {"user": users / 12 + 5, "film": films.replace({"comedy": "z", "drama": "a"})}
    model = MultitaskGP(TASKS, side=side, kernel=kernel).fit(ratings.X.apply(spelled), 1e6 * ratings.y - 7)
    mean, std = model.predict(ratings.test.apply(spelled), return_std=True)
    expected = models[kernel].predict(ratings.test, return_std=True)
    assert_allclose([(mean + 7) / 1e6, std / 1e6], expected, atol=1e-4)


def test_polars_and_numpy_give_the_pandas_model(ratings, models):
    expected = models["side"].predict(ratings.test)
    keyed = {
        name: pl.DataFrame(t.reset_index(names=name).to_dict("list")) for name, t in ratings.side.items()
    }
    polars = MultitaskGP(TASKS, side=keyed, kernel="side").fit(
        pl.DataFrame(ratings.X.to_dict("list")), pl.Series(ratings.y)
    )
    assert_allclose(polars.predict(ratings.test[TASKS[::-1]].astype(str)), expected, atol=1e-5)
    arrays = MultitaskGP(side=dict(enumerate(ratings.side.values())), kernel="side")
    arrays.fit(ratings.X.to_numpy(float), ratings.y)
    assert_allclose(arrays.predict(ratings.test.to_numpy()), expected, atol=1e-5)


@pytest.mark.parametrize("kernel", KERNELS)
def test_saving_and_pickling_keep_means_and_deviations(ratings, models, kernel, tmp_path):
    model, X = models[kernel], ratings.test[ratings.test["user"] < 50]
    model.save(tmp_path / "gp.npz")
    for copy in (load(tmp_path / "gp.npz"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(copy.predict(X, return_std=True), model.predict(X, return_std=True))
        pd.testing.assert_frame_equal(copy.terms_, model.terms_)


def test_sampled_deviations_survive_threads_batches_and_saving(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.integers(150, size=(4_200, 2))
    model = MultitaskGP(samples=20).fit(X, np.sin(X[:, 0]) + rng.normal(size=len(X)))
    model.save(tmp_path / "gp.npz")
    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(lambda part: model.predict(part, return_std=True), np.split(X[:40], 4)))
    with threadpool_limits(2):
        assert_allclose(
            np.hstack(parts), load(tmp_path / "gp.npz").predict(X[:40], return_std=True), rtol=1e-6
        )
    assert model.posterior_.variance_error == pytest.approx(0.1**0.5)


def test_grid_search_over_a_pipeline(ratings):
    pipeline = make_pipeline(FunctionTransformer(lambda X: X[TASKS]), MultitaskGP(TASKS, side=ratings.side))
    search = GridSearchCV(pipeline, {"multitaskgp__kernel": ["side", "product"]}, cv=KFold(2), refit=False)
    search.fit(ratings.X.assign(time=0), ratings.y)
    assert search.best_params_ == {"multitaskgp__kernel": "product"}
    assert clone(pipeline)[-1].side["user"].equals(ratings.side["user"])


@pytest.mark.parametrize("kernel", ["auto", "self_measuring"])
@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (9, 1), (8, 8), (1, 1, 1)])
def test_degenerate_tables(kernel, shape):
    X = np.tile(np.argwhere(np.ones(shape)), (3, 1))
    mean, std = MultitaskGP(kernel=kernel).fit(X, np.full(len(X), 0.1)).predict(X, return_std=True)
    assert_allclose([mean - 0.1, std], 0, atol=1e-12)
    y = X.sum(axis=1, dtype=float)
    assert_allclose(MultitaskGP(kernel=kernel).fit(X, y).predict(X), y, atol=0.3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tasks": []}, "at least one column"),
        ({"tasks": ["user", "flim"]}, "did you mean 'film'"),
        ({"kernel": "rbf"}, "kernel must be one of"),
        ({"kernel": np.eye(2)}, "kernel must be one of"),
        ({"side": {"user": pd.DataFrame({"age": [1, np.inf]}, [7, 3])}}, "for 'user': .*'age'.* row 1$"),
        ({"kernel": "product"}, "needs a side table"),
        ({"tol": 0}, "tol must be finite and positive"),
        ({"side": pd.DataFrame({"age": [1]})}, "side must map task columns"),
        ({"side": {"users": pd.DataFrame({"age": [1]})}}, "did you mean 'user'"),
        ({"side": {"user": pd.DataFrame({"age": [1, 2]}, [7, "7"])}}, "'7' more than once"),
        ({"side": {"user": pd.DataFrame({"age": [1, 2]}, [7, None])}}, "no label in row 1"),
        ({"side": {"user": pd.DataFrame({"age": [1]}, ["x"])}}, "lists none of its labels"),
    ],
)
def test_bad_settings_are_named(ratings, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        MultitaskGP(**{"tasks": TASKS} | options).fit(ratings.X, ratings.y)


def test_other_columns_are_pointed_to_side(ratings):
    with pytest.raises(ValueError, match=r"also has 'age'.*side="):
        MultitaskGP(TASKS).fit(ratings.X.assign(age=1), ratings.y)


def test_size_limits(ratings, monkeypatch):
    labels = np.arange(slides.MAX_LEVELS + 1)
    with pytest.raises(TooLargeError, match="use kernel='auto'"):
        MultitaskGP(kernel="self_measuring").fit(np.column_stack([labels, labels]), labels)
    monkeypatch.setattr(training_grid, "MAX_LABELS", 99)
    with pytest.raises(TooLargeError, match="99 labels, but the data has 100"):
        ratings.fit()
