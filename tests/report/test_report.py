import base64
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score, mean_squared_error, r2_score

from convexmtl import MultilinearClassifier, MultilinearRegressor, MultitaskGP, datasets, load, plots
from convexmtl.report import hold_out, write_report

TASKS = ["<b>shop</b>", "$season^$"]
LABELS = np.array(["<script>x</script>", "$\\oops$", "東京", "a&b\x1b", "long " * 40])


@pytest.fixture(scope="module")
def data():
    frame = datasets.make_regression((3, 5, 4), (2, 2, 2), rows_per_task=15, missing_tasks=0.2).frame()
    frame = frame.assign(task1=LABELS[frame["task1"]]).rename(
        columns=dict(zip(["task1", "task2"], TASKS, strict=True))
    )
    return frame.drop(columns="y"), frame["y"]


@pytest.fixture(scope="module")
def model(data):
    return MultilinearRegressor(tasks=TASKS, norm=["latent", f"mode:{TASKS[1]}"], cv=2).fit(*data)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.images, self.text = set(), [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "img":
            source = dict(attributes)["src"].removeprefix("data:image/svg+xml;base64,")
            self.images.append(" ".join(ElementTree.fromstring(base64.b64decode(source)).itertext()))

    def handle_data(self, data):
        self.text += data + " "


def test_held_out_scores_are_those_of_a_fit_without_those_rows(data):
    X, y = data
    model = MultilinearRegressor(tasks=TASKS, norm="latent", alpha=0.01)
    holdout = hold_out(model, X, y, 0.25)
    held = X.index.isin(holdout.observed.index)
    predicted = model.fit(X[~held], y[~held]).predict(X[held])
    features = X.drop(columns=TASKS)
    pooled = MultilinearRegressor().fit(features[~held], y[~held]).predict(features[held])
    scores = holdout.scores()["y"]
    assert held.sum() == len(X) / 4
    assert scores["model"]["explained_variance"] == pytest.approx(r2_score(y[held], predicted))
    assert scores["pooled"]["rmse"] ** 2 == pytest.approx(mean_squared_error(y[held], pooled))


def test_the_page_opens_with_the_findings_and_keeps_text_as_text(data, model, tmp_path):
    holdout = hold_out(model, *data)
    write_report(tmp_path / "page.html", model, holdout, title="<i>Sales</i>")
    page = Page(tmp_path / "page.html")
    score = holdout.scores()["y"]["model"]["explained_variance"]
    findings = [
        "<i>Sales</i>",
        f"{100 * score:.1f} %",
        "<b>shop</b>",
        f"gap {model.solution_.gap:.1e}",
        "Data",
    ]
    assert (places := [page.text.index(each) for each in findings]) == sorted(places)
    assert not page.tags & {"script", "b", "i", "link", "a"}
    assert len(page.images) == 6
    assert all(label in page.images[1] for label in [*LABELS[:3], "$season^$", "4 of 20 tasks"])


def test_a_page_for_a_loaded_model_has_no_path(model, tmp_path):
    model.save(tmp_path / "model.npz")
    write_report(tmp_path / "page.html", load(tmp_path / "model.npz"))
    assert len(Page(tmp_path / "page.html").images) == 4
    with pytest.raises(ValueError, match="training rows"):
        plots.regularisation_path(load(tmp_path / "model.npz"))


def test_a_page_for_three_classes(data, tmp_path):
    X, y = data[0], pd.qcut(data[1], 3, labels=["<low>", "mid", "high"]).astype(str)
    model = MultilinearClassifier(tasks=TASKS, norm="latent", alpha=1e3)
    holdout = hold_out(model, X, y)
    expected = balanced_accuracy_score(holdout.observed["y"], holdout.predicted[:, 0])
    assert holdout.scores()["y"]["model"]["balanced_accuracy"] == pytest.approx(expected)
    write_report(tmp_path / "page.html", model.fit(X, y), holdout)
    assert "class <low>" in Page(tmp_path / "page.html").text


def test_a_page_for_a_gp(data, tmp_path):
    X, y = data
    gp = MultitaskGP(tasks=TASKS).fit(X[TASKS], y)
    write_report(tmp_path / "page.html", gp, hold_out(gp, X, y))
    page = Page(tmp_path / "page.html")
    assert "Gaussian process" in page.text
    assert "4 of 20 tasks" in page.images[1]


def test_the_task_grid_shows_each_tasks_rows(data, model):
    (mesh,) = plots.task_grid(model).axes[0].collections
    counts = pd.crosstab(data[0][TASKS[1]], data[0][TASKS[0]])[model.levels_[TASKS[0]]]
    np.testing.assert_array_equal(mesh.get_array().filled(0), counts)


def test_curves_show_the_models_own_numbers(model):
    first = plots.validation_curve(model).axes[0].lines[0]
    np.testing.assert_array_equal(first.get_ydata(), model.cv_results_.query("norm == 'latent'")["loss"])
    for axes, values in zip(plots.singular_values(model).axes, model.singular_values_.values(), strict=True):
        np.testing.assert_array_equal([bar.get_height() for bar in axes.patches], values)
    *lines, _ = plots.regularisation_path(model).axes[0].lines
    assert max(line.get_ydata()[0] for line in lines) < 1e-6
    top = max(values.max(initial=0) for values in model.singular_values_.values())
    assert max(line.get_ydata()[-1] for line in lines) == pytest.approx(top, rel=0.3)


@pytest.mark.parametrize("draw", [plots.validation_curve, plots.regularisation_path])
def test_the_labels_of_alpha_stand_apart(model, draw):
    figure = draw(model)
    figure.draw_without_rendering()
    labels = [label for label in figure.axes[0].get_xticklabels(which="both") if label.get_text()]
    edges = np.ravel([label.get_window_extent().intervalx for label in labels])
    assert len(labels) >= 3
    assert (np.diff(edges) > 0).all()


def test_three_thousand_levels_stay_legible():
    frame = datasets.make_regression(
        (2, 3000, 3), (1, 1, 1), rows_per_task=1, noise=0, missing_tasks=0.5
    ).frame()
    model = MultilinearRegressor(
        tasks=["task1", "task2"], norm="mode:task1", alpha=1e-4, effects=None, tol=1e-2
    )
    model.fit(frame.drop(columns="y"), frame["y"])
    grid = plots.task_grid(model)
    assert grid.axes[0].collections[0].get_array().mean() == pytest.approx(
        100 * len(frame) / (3 * frame["task1"].nunique()), rel=0.02
    )
    for axes in [*grid.axes, *plots.factors(model).axes]:
        assert max(len(axes.get_xticks()), len(axes.get_yticks())) <= 25
