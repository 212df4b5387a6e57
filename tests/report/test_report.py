import base64
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score

from convexmtl import MultilinearClassifier, MultilinearRegressor, MultitaskGP, datasets, load, plots
from convexmtl.completion.result import Completion, HeldOutEntries
from convexmtl.report import completion_page, hold_out, summarise, write_report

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

    def image(self, *words):
        return next((text for text in self.images if all(word in text for word in words)), "")

    def handle_data(self, data):
        self.text += data + " "


def test_the_page_opens_with_the_findings_and_keeps_text_as_text(data, model, tmp_path):
    holdout = hold_out(model, *data, others=False)
    write_report(tmp_path / "page.html", model, holdout, title="<i>Sales</i>")
    page = Page(tmp_path / "page.html")
    score = holdout.scores()["y"]["model"]["explained_variance"]
    findings = [
        "<i>Sales</i>",
        f"{100 * score:.1f} %",
        "What the data say",
        "Its errors",
        f"gap {model.solution_.gap:.1e}",
    ]
    assert (places := [page.text.index(each) for each in findings]) == sorted(places)
    assert not page.tags & {"script", "b", "i", "link", "a"}
    assert all(f"{value:.4g}" in page.text for value in model.shared_["estimate"])
    assert all(label in page.image("4 of 20 tasks") for label in [*LABELS[:3], "$season^$"])
    assert page.image("singular value", "alpha")


def test_a_page_for_a_loaded_model_has_no_path(model, tmp_path):
    model.save(tmp_path / "model.npz")
    write_report(tmp_path / "page.html", load(tmp_path / "model.npz"))
    assert not Page(tmp_path / "page.html").image("singular value", "alpha")
    with pytest.raises(ValueError, match="training rows"):
        plots.regularisation_path(load(tmp_path / "model.npz"))


def test_a_page_for_three_classes(data, tmp_path):
    X, y = data[0], pd.qcut(data[1], 3, labels=["<low>", "mid", "high"]).astype(str)
    model = MultilinearClassifier(tasks=TASKS, norm="latent", alpha=1e3)
    holdout = hold_out(model, X, y, others=False)
    expected = balanced_accuracy_score(holdout.observed["y"], holdout.predicted[:, 0])
    assert holdout.scores()["y"]["model"]["balanced_accuracy"] == pytest.approx(expected)
    write_report(tmp_path / "page.html", model.fit(X, y), holdout)
    page = Page(tmp_path / "page.html")
    assert "What the data say (<low>)" in page.text
    assert page.image("probability of <low>")


def test_a_page_for_a_gp(data, tmp_path):
    X, y = data
    gp = MultitaskGP(tasks=TASKS).fit(X[TASKS], y)
    write_report(tmp_path / "page.html", gp, hold_out(gp, X, y, others=False))
    page = Page(tmp_path / "page.html")
    assert "Gaussian process" in page.text
    assert page.image("4 of 20 tasks")


def test_the_task_grid_shows_each_tasks_rows(data, model):
    (mesh,) = plots.task_grid(model).axes[0].collections
    counts = pd.crosstab(data[0][TASKS[1]], data[0][TASKS[0]])[model.levels_[TASKS[0]]]
    np.testing.assert_array_equal(mesh.get_array().filled(0), counts)


def test_estimates_are_drawn_with_their_intervals():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"shop": rng.choice(list("abc"), 200), "x": rng.uniform(-3, 3, 200)})
    y = np.sin(X["x"]) + X["shop"].map({"a": 1, "b": -1, "c": 0}) + rng.normal(0, 0.1, 200)
    model = MultilinearRegressor(["shop"], norm="ridge", alpha=1.0, curves=["x"]).fit(X, y)
    x, curve = plots.curves(model).axes[0].lines[0].get_data()
    assert np.std(curve - np.sin(x)) < 0.05
    axes = plots.offsets(model).axes[0]
    assert [label.get_text() for label in axes.get_yticklabels()] == ["b", "c", "a"]
    ends = np.array(axes.collections[0].get_segments())[:, :, 0]
    np.testing.assert_allclose(ends, model.level_effects("shop").loc[["b", "c", "a"], ["low", "high"]])


def test_calibration_shows_the_share_of_each_bin():
    said = np.repeat([0.2, 0.7], 50)
    came = np.where(np.arange(100) % 50 < np.repeat([5, 45], 50), "yes", "no")
    *_, line = plots.calibration(came, np.column_stack([1 - said, said]), ["no", "yes"]).axes[0].lines
    np.testing.assert_allclose(line.get_xydata(), [[0.2, 0.1], [0.7, 0.9]])


def test_residuals_of_counts_are_pearsons():
    points = plots.residuals([1, 12], [4, 9], counts=True).axes[0].lines[0]
    np.testing.assert_allclose(points.get_xydata(), [[2, -1.5], [3, 1]])


def test_nested_labels_make_no_grid(data):
    X = data[0].assign(town=data[0][TASKS[0]].isin(LABELS[:2]))
    model = MultilinearRegressor([*TASKS, "town"], norm="ridge", alpha=1.0).fit(X, data[1])
    assert summarise(model)["possible_tasks"] == 20
    assert "4 of 20 tasks" in plots.task_grid(model).legends[0].texts[0].get_text()


def test_a_model_of_the_first_format_gets_a_page(tmp_path):
    model = load(Path(__file__).parents[1] / "files" / "fixtures" / "tuned-v1.npz")
    write_report(tmp_path / "page.html", model)
    assert f"gap {model.solution_.gap:.1e}" in Page(tmp_path / "page.html").text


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


@pytest.mark.parametrize("names", [None, ["<a>", "b", "c"]])
def test_a_page_for_a_completed_array_says_if_means_would_do(tmp_path, names):
    filled = np.arange(12.0).reshape(4, 3)
    missing, truth = np.isin(filled, [3, 9]), np.array([1.0, 3.0])
    held = HeldOutEntries("single entries", truth, truth + 2, np.ones(2), truth + 1, np.array([1.0, 2.0]))
    found = Completion(filled, 0.5 * missing, missing, {"model": "<i>"}, 1e-7, held)
    (tmp_path / "page.html").write_text(completion_page(found, names), "utf-8")
    page = Page(tmp_path / "page.html")
    assert "2 of 4 × 3 values" in page.text
    assert "RMSE is 1.58 standard deviations. That is no better than filling in means, at 0.791" in page.text
    assert ("<a> 2 3.000 6.000 ± 0.50" in page.text) == bool(names)
    assert not page.tags & {"a", "i"}
