import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from threadpoolctl import threadpool_limits

from convexmtl import (
    Effect,
    Huber,
    Latent,
    MultilinearRegressor,
    UnseenLabelWarning,
    datasets,
    load,
    reference,
)
from convexmtl.multilinear import convex


def error(model, table, y):
    return np.sqrt(np.mean((model.predict(table) - y) ** 2))


def test_default_model_is_near_the_noise_and_certified(fitted, draw):
    table, y = draw(1)
    assert error(fitted, table[12:], y[12:]) < 0.4
    assert reference.certify(fitted.problem_, fitted.solution_).gap <= 1.01e-6
    results = fitted.cv_results_
    assert (
        {"overlapped", "scaled_latent"}
        <= set(results["norm"])
        <= {"overlapped", "scaled_latent", "latent", "mode:features", "mode:task1", "mode:task2"}
    )
    best = results.loc[results["loss"].idxmin()]
    assert (best["norm"], best["alpha"], best["chosen"]) == (fitted.norm_, fitted.alpha_, True)


def test_a_whole_missing_task_is_imputed():
    sample = datasets.make_regression((5, 8, 8), (2, 2, 2), rows_per_task=12, noise=0.01)
    table = sample.frame()
    model = MultilinearRegressor(["task1", "task2"], norm="mode:task1", cv=2)
    model.fit(table[12:].drop(columns="y"), table["y"][12:])
    assert model.imputed_[model.imputed_].index.tolist() == [(0, 0)]
    np.testing.assert_allclose(model.coef_.loc[0, 0], sample.weights[:, 0, 0], atol=0.02)


@pytest.mark.parametrize("solver", ["fast", "reference"])
@pytest.mark.parametrize("form", [{"alpha": 0.01}, {"radius": 0.5}])
def test_plain_options_give_the_papers_model(solver, form):
    sample = datasets.make_regression((3, 4, 3), (2, 2, 2), rows_per_task=6, missing_tasks=0.2)
    sample = datasets.Sample(sample.x[3:], sample.y[3:], sample.tasks[3:], sample.weights)
    options = {"effects": None, "standardize": False, "weighting": "tasks", "solver": solver, "tol": 1e-8}
    model = MultilinearRegressor([0, 1], norm="latent", **options, **form)
    model.fit(np.column_stack([sample.tasks, sample.x]), sample.y)
    exact = reference.solve(sample.problem(weighting="tasks"), "latent", **form)
    assert model.solution_.objective == pytest.approx(exact.objective, rel=2e-6)
    np.testing.assert_allclose(model.coef_, exact.weights.reshape(3, -1).T, atol=2e-3)


def test_given_effects_are_ridge_regression(make, draw):
    table, y = draw()
    features = ["x1", "x2", "x3"]
    model = make(effects=[Effect((), 0.1, range(3))], standardize=False, radius=0.0)
    model.fit(table.drop(columns="colour"), y)
    np.testing.assert_allclose(
        model.coef_.iloc[5], Ridge(0.1 * len(y)).fit(table[features], y).coef_, rtol=1e-5
    )


def test_tables_in_own_units_reproduce_the_predictions(fitted, draw):
    table, _ = draw(1)
    tasks = pd.MultiIndex.from_frame(table[["task1", "task2"]])
    raw = pd.get_dummies(table, columns=["colour"], prefix_sep="=")[fitted.coef_.columns].to_numpy(float)
    by_hand = (fitted.coef_.loc[tasks] * raw).sum(axis=1) + fitted.offsets_["offset"].loc[tasks]
    np.testing.assert_allclose(fitted.predict(table), by_hand, rtol=1e-12)
    assert fitted.task_counts_.tolist() == [12] * 23
    assert fitted.modes_["levels"].to_dict() == {"features": 7, "task1": 6, "task2": 4}
    assert fitted.modes_["share"].sum() == pytest.approx(1)
    assert [frame.shape[1] for frame in fitted.factors_.values()] == fitted.modes_["rank"].tolist()
    assert fitted.factors_["task2"].index.tolist() == list("abcd")


def test_variances_are_in_the_targets_units():
    rng = np.random.default_rng(0)
    group = rng.integers(400, size=4000)
    y = rng.normal(0, 30, 400)[group] + rng.normal(0, 10, 4000)
    model = MultilinearRegressor("g").fit(pd.DataFrame({"g": group}), y)
    assert model.variances_.to_dict() == pytest.approx({"g offsets": 900, "noise": 100}, rel=0.15)


@pytest.mark.parametrize("loss", ["squared", "huber"])
def test_units_and_spelling_do_not_matter(make, draw, loss):
    table, y = draw()
    other = table.assign(
        x1=table["x1"] * 1e-9 + 1e-6, task1=(9 - table["task1"]).astype(str), colour=table["colour"].str[::-1]
    )
    expected = make(loss=loss).fit(table, y).predict(table)
    np.testing.assert_allclose(make(loss=loss).fit(other, 1e8 * y).predict(other) / 1e8, expected, atol=1e-3)


def test_every_kind_of_table_gives_the_same_model(make, draw):
    table, y = draw()
    before = table.copy()
    expected = make().fit(table, y).predict(table[table.columns[::-1]].assign(extra=1))
    polars = pl.DataFrame(table.to_dict("list"))
    np.testing.assert_array_equal(make().fit(polars, pl.Series(y.to_numpy())).predict(polars), expected)
    model = make(tasks=[0, 1], norm="mode:1").fit(table.to_numpy(), y.tolist())
    np.testing.assert_array_equal(model.predict(table.to_numpy()), expected)
    pd.testing.assert_frame_equal(table, before)


def test_a_prediction_depends_on_its_row_alone(fitted, draw):
    table, _ = draw(1)
    expected = fitted.predict(table)
    with ThreadPoolExecutor(4) as pool:
        singles = list(pool.map(lambda row: fitted.predict(table[row : row + 1])[0], range(0, 288, 9)))
    np.testing.assert_allclose(singles, expected[::9], rtol=1e-14)
    np.testing.assert_array_equal(fitted.predict(table.assign(task1=table["task1"].astype(str))), expected)
    assert fitted.predict(table[:0]).shape == (0,)


def test_unseen_labels_keep_the_other_terms(make, draw):
    (table, y), new = draw(), draw(1)[0].assign(task1=99)
    model = make(refine=False, curves=None).fit(table, y)
    with pytest.warns(UnseenLabelWarning, match="'task1' has 1 unseen label.* 288 row") as caught:
        predictions = model.predict(new)
    assert [warning.filename for warning in caught] == [__file__]
    x, level = model.encoder_.transform(new), new["task2"].map("abcd".index)
    z = model.solution_.predict(np.c_[x, np.ones(288)], np.c_[np.full(288, -1), level], unseen=True)
    np.testing.assert_allclose(predictions, y.mean() + y.std(ddof=0) * z)


def test_awkward_columns_cost_little(make, draw):
    (table, y), (new, new_y) = draw(), draw(1)
    awkward = table.assign(one=1.0, empty=np.nan, name=[f"row {k}" for k in range(288)])
    awkward.loc[::40, ["x2", "colour"]] = np.nan
    model = make().fit(awkward, y)
    assert model.encoder_.ignored == ("one", "empty", "name")
    new.loc[0, "colour"] = "purple"
    assert error(model, new.assign(one=2.0, empty=1.0, name="new"), new_y) < 0.5


@pytest.mark.parametrize("loss", ["squared", "absolute", "huber"])
@pytest.mark.parametrize("n_rows", [1, 2, 288])
def test_a_constant_target_is_predicted(make, draw, loss, n_rows):
    table = draw()[0][:n_rows]
    np.testing.assert_allclose(
        make(loss=loss, norm="auto").fit(table, np.full(n_rows, 0.1)).predict(table), 0.1
    )


def test_one_row_a_task(make, draw):
    table, new = draw(rows_per_task=1)[0], draw(1)[0]
    noise = np.random.default_rng(0).normal(0, 0.1, 24)
    model = make(cv=5, norm="auto").fit(table, table["task1"] + table["x2"] + noise)
    assert error(model, new, new["task1"] + new["x2"]) < 0.15


def test_noise_alone_gets_no_tensor(make, draw):
    table, _ = draw()
    model = make(cv=5).fit(table, np.random.default_rng(0).normal(size=288))
    assert model.solution_.ranks == (0, 0, 0)
    assert len(model.cv_results_) < 8


@pytest.mark.parametrize("loss", ["absolute", "huber", Huber(0.5)])
def test_robust_losses_ignore_outliers_however_far(make, draw, loss):
    table, y = draw()
    models = [make(loss=loss).fit(table, y + size * (y.index % 20 == 0)) for size in (1e3, 1e7, 1e36)]
    errors = [error(model, *draw(1)) for model in models]
    assert errors == pytest.approx([errors[0]] * 3, abs=0.02)
    assert errors[0] < 0.5


def test_weights_have_no_unit_and_zero_drops_a_row(make, draw):
    table, y = draw()
    weights = np.random.default_rng(0).uniform(0.5, 2, 288) * (np.arange(288) % 7 > 0)
    kept = weights > 0
    weighted = make().fit(table, y.where(kept, 1e6), sample_weight=weights)
    dropped = make().fit(table[kept], y[kept], sample_weight=1e5 * weights[kept])
    np.testing.assert_allclose(weighted.predict(table), dropped.predict(table), atol=1e-6)


def test_a_wide_target_is_the_long_table():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(60, 3)), columns=list("pqr"))
    wide = x @ np.outer([1, -1, 2], [1, 2, -1, 1.5]) + rng.normal(0, 0.3, (60, 4))
    wide = wide.mask(rng.random((60, 4)) < 0.3)
    row, target = np.nonzero(wide.notna())
    long = MultilinearRegressor("target").fit(x.iloc[row].assign(target=target), wide.to_numpy()[row, target])
    model = MultilinearRegressor().fit(x, wide)
    np.testing.assert_allclose(model.coef_, long.coef_, atol=1e-6)
    np.testing.assert_allclose(model.predict(x)[:, 2], long.predict(x.assign(target=2)), atol=1e-6)
    mixed_units = wide * [1e-4, 1, 1e3, 1e6]
    assert MultilinearRegressor().fit(x, mixed_units).score(x, mixed_units) > 0.98


def test_pseudo_rows_tune_as_the_rows_do(make, draw, monkeypatch):
    table, y = draw(rows_per_task=40)
    reduced = make().fit(table, y)
    monkeypatch.setattr(convex, "_reduced", lambda pose, rows, training: rows)
    whole = make().fit(table, y)
    pd.testing.assert_frame_equal(reduced.cv_results_, whole.cv_results_, rtol=1e-3)
    np.testing.assert_allclose(reduced.predict(table), whole.predict(table), atol=1e-3)


def test_groups_keep_near_copies_out_of_their_own_test(make, draw):
    table, y = draw(rows_per_task=4)
    twice, groups = (pd.concat([table, table]), pd.concat([y, y + 1e-3])), np.tile(np.arange(96), 2)
    leaky = make(cv=KFold(2)).fit(*twice).cv_results_["loss"].min()
    for cv in (2, GroupKFold(2)):
        assert make(cv=cv).fit(*twice, groups=groups).cv_results_["loss"].min() > 3 * leaky


def test_jobs_do_not_change_the_model(make, draw, fitted):
    table, y = draw()
    parallel = make(norm="auto", n_jobs=2).fit(table[12:], y[12:])
    np.testing.assert_allclose(parallel.predict(table), fitted.predict(table), rtol=1e-9)


def test_threads_over_folds_do_not_change_the_model(make, draw, fitted, monkeypatch):
    monkeypatch.setattr("convexmtl.multilinear.tuning.scoring.THREADED_CELLS", 0)
    table, y = draw()
    with threadpool_limits(2):
        threaded = make(norm="auto").fit(table[12:], y[12:])
    np.testing.assert_allclose(threaded.predict(table), fitted.predict(table), rtol=1e-9)


def test_a_mode_has_the_same_curve_beside_the_latent_norms_as_alone(make, draw, fitted):
    table, y = draw()
    for norm, beside in fitted.cv_results_.groupby("norm"):
        alone = make(norm=norm).fit(table[12:], y[12:]).cv_results_
        np.testing.assert_allclose(beside[["alpha", "loss"]][:6], alone[["alpha", "loss"]][:6], rtol=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_uneven_weights_leave_a_robust_fit_its_noise(seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.standard_normal((100, 8))).add_prefix("x").assign(task=rng.integers(6, size=100))
    y, weights = rng.standard_normal(100), np.exp(2 * rng.standard_normal(100))
    noise = {
        loss: MultilinearRegressor("task", loss=loss, radius=0).fit(table, y, weights).variances_["noise"]
        for loss in ("squared", "huber")
    }
    assert noise["huber"] > noise["squared"] / 4


def test_grid_search_in_a_pipeline(make, draw):
    pipeline = make_pipeline(FunctionTransformer(), make())
    grid = {"multilinearregressor__alpha": [100.0, 0.005]}
    search = GridSearchCV(pipeline, grid, cv=KFold(2, shuffle=True, random_state=0)).fit(*draw())
    assert search.best_estimator_[-1].alpha_ == 0.005


@pytest.mark.parametrize("norm", ["ridge", ["overlapped", Latent({0: 1.0, 2: 0.5})]])
def test_a_saved_model_is_the_same_without_its_rows(make, draw, tmp_path, norm):
    table, y = draw()
    model = make(norm=norm).fit(table, y)
    assert error(model, *draw(1)) < 0.6
    model.save(tmp_path / "model.npz")
    loaded = load(tmp_path / "model.npz")
    for copy in (loaded, pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.predict(table), model.predict(table))
        assert (copy.get_params(), copy.norm_, copy.effects_) == (
            model.get_params(),
            model.norm_,
            model.effects_,
        )
        for name in ("coef_", "cv_results_", "modes_"):
            pd.testing.assert_frame_equal(getattr(copy, name), getattr(model, name))
    assert not hasattr(loaded, "problem_")
    with np.load(tmp_path / "model.npz") as arrays:
        assert all(len(y) not in array.shape for array in arrays.values())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tasks": ["task1", "tsak2"]}, "did you mean 'task2'"),
        ({"norm": "mode:colour"}, "choose from mode:features, mode:task1, mode:task2"),
        ({"norm": "nuclear"}, "unknown norm"),
        ({"norm": []}, "empty"),
        ({"alpha": 0.0}, "alpha must be finite and positive"),
        ({"alpha": 1.0, "radius": 1.0}, "not both"),
        ({"loss": "logistic"}, "loss must be one of 'squared'"),
        ({"effects": "none"}, "effects must be"),
        ({"cv": 1}, "cv must be at least 2"),
        ({"weighting": "rows"}, "weighting must be"),
        ({"solver": "scs"}, "solver must be"),
    ],
)
def test_bad_parameters_are_named(make, draw, options, message):
    with pytest.raises(ValueError, match=message):
        make(**options).fit(*draw())


def test_bad_data_is_named(make, draw):
    table, y = draw()
    for bad, message in [
        ((table, y.where(y.index != 4)), "NaN, first in row 4"),
        ((table, y[1:]), "288 rows, but y has 287"),
        ((table, table["colour"]), "y must hold numbers"),
        ((table.assign(x2=np.inf), y), "column 'x2' contains infinity"),
        ((table.assign(task2=None), y), "task column 'task2' has no label"),
        ((table, y, -y), "negative"),
    ]:
        with pytest.raises(ValueError, match=message):
            make().fit(*bad)


def test_very_many_rows_get_the_accuracy_of_least_squares():
    sample = datasets.make_regression((3, 3, 2), (3, 3, 2), rows_per_task=100_000, noise=10)
    model = MultilinearRegressor([0, 1], norm="mode:features", effects=None)
    model.fit(np.column_stack([sample.tasks, sample.x]), sample.y)
    assert np.std(model.coef_.to_numpy() - sample.weights.reshape(3, -1).T) < 1.5 * 10 / 100_000**0.5


def test_a_matrix_has_factors_on_both_sides():
    truth = np.outer([1.0, -2, 3, 1, -1, 2], [2.0, 1, -1, 3, -2])
    rows, columns = np.indices(truth.shape).reshape(2, -1).repeat(3, axis=1)
    model = MultilinearRegressor(["row", "column"], effects=None, standardize=False)
    model.fit(pd.DataFrame({"row": rows, "column": columns}), truth[rows, columns])
    assert model.modes_.to_dict("list") == {"levels": [6, 5], "rank": [1, 1], "share": [1, 0]}
    left, right = (frame["factor 1"] for frame in model.factors_.values())
    np.testing.assert_allclose(
        np.abs(np.outer(left, right)), np.abs(truth) / np.linalg.norm(truth), atol=1e-3
    )
