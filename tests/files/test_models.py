import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import convexmtl
from convexmtl import load
from convexmtl.cli import main
from convexmtl.files.models import FORMAT_VERSION, read_model, save_model

FIXTURES = Path(__file__).parent / "fixtures"
TASKS = ["shop", "season"]
ESTIMATORS = ("MultilinearRegressor", "MultilinearClassifier", "MultitaskGP")


def example(estimator):
    """A small fitted model, and its X. The fixtures of each format version were saved from these."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"shop": rng.choice(["007", "7", "NA", "é"], 80), "season": rng.integers(3, size=80)})
    price = rng.normal(size=80)
    y = (X["season"] - 1) * X["shop"].str.len() * (1 + price) + rng.normal(0, 0.3, 80)
    if estimator == "MultitaskGP":
        shops = pd.DataFrame({"size": [1.0, 2.0, np.nan], "town": ["a", "a", "b"]}, ["007", "7", "new"])
        return convexmtl.MultitaskGP(tasks=TASKS, side={"shop": shops}).fit(X, y), X
    X = X.assign(price=price, offer=rng.choice(["no", "yes"], 80))
    y = np.where(y > 0, "up", "down") if estimator == "MultilinearClassifier" else y
    return getattr(convexmtl, estimator)(tasks=TASKS, norm="latent", alpha=0.01).fit(X, y), X


def outputs(model, X):
    if isinstance(model, convexmtl.MultitaskGP):
        return np.column_stack(model.predict(X, return_std=True))
    return getattr(model, "decision_function", model.predict)(X).reshape(len(X), -1)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    model, X = example("MultilinearRegressor")
    path = tmp_path_factory.mktemp("models") / "model.npz"
    model.save(path)
    return path, model, X


def rewrite(source, target, **changes):
    with np.load(source) as archive:
        header = json.loads(archive["header"].tobytes()) | changes
        np.savez(target, **dict(archive) | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_a_reloaded_model_predicts_identically(estimator, tmp_path):
    model, X = example(estimator)
    model.save(tmp_path / "no suffix")
    again = load(tmp_path / "no suffix")
    assert type(again) is type(model)
    np.testing.assert_array_equal(outputs(again, X), outputs(model, X))
    np.testing.assert_array_equal(again.predict(X), model.predict(X))


@pytest.mark.filterwarnings("ignore::convexmtl.UnseenLabelWarning")
@pytest.mark.parametrize(
    "name", sorted(path.name for path in FIXTURES.glob("*.npz") if not path.name.startswith("command"))
)
def test_files_of_every_format_version_still_predict(name, tmp_path):
    file = read_model(FIXTURES / name)
    X, then = pd.DataFrame(file.notes["X"]), file.notes
    file.model.save(tmp_path / "again.npz")
    for model in (file.model, load(tmp_path / "again.npz")):
        np.testing.assert_allclose(outputs(model, X), then["outputs"], 1e-6)
        if "labels" in then:
            assert model.predict(X).tolist() == then["labels"]
        if "probabilities" in then and then["probabilities"].ndim == 2:
            np.testing.assert_allclose(model.predict_proba(X), then["probabilities"], 1e-6)
        if "coef" in then:
            np.testing.assert_allclose(model.coef_, then["coef"], 1e-6, 1e-12)


@pytest.mark.parametrize("name", sorted(path.stem for path in FIXTURES.glob("command-*.npz")))
def test_files_that_the_command_line_saved_still_predict(name, tmp_path):
    flags = ["--out", str(tmp_path / "out.csv"), *["--std"] * ("stacked" in name)]
    assert main(["predict", str(FIXTURES / f"{name}.npz"), str(FIXTURES / "command-rows.csv"), *flags]) == 0
    now, then = (pd.read_csv(path) for path in (tmp_path / "out.csv", FIXTURES / f"{name}.csv"))
    pd.testing.assert_frame_equal(now, then, rtol=1e-6)


def test_a_multilinear_file_holds_no_training_rows(saved):
    path, model, X = saved
    with np.load(path) as archive:
        stored = np.concatenate(
            [archive[name].ravel() for name in archive if archive[name].dtype.kind == "f"]
        )
        header = archive["header"].tobytes().decode()
    private = np.concatenate(
        [X["price"], model.problem_.x[:, 0], model.problem_.y, model.solution_.dual.rows]
    )
    assert not np.isin(private, stored).any()
    assert not any(repr(value) in header for value in private.tolist())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": FORMAT_VERSION + 1, "written_by": "9.0"}, "from convexmtl 9.0.*upgrade convexmtl"),
        ({"format": "other"}, "not a convexmtl model file"),
        ({"estimator": "Problem"}, "damaged"),
        ({"state": {}}, "damaged"),
    ],
)
def test_newer_and_altered_files(saved, tmp_path, changes, message):
    rewrite(saved[0], tmp_path / "other.npz", **changes)
    with pytest.raises(ValueError, match=f"other.npz .*{message}"):
        load(tmp_path / "other.npz")


@pytest.mark.parametrize(
    "write",
    [
        lambda file: None,
        lambda file: file.write(b"a,b\n1,2\n"),
        lambda file: np.save(file, np.ones(3)),
        lambda file: np.savez(file, weights=np.ones(3)),
        lambda file: np.savez(file, header=np.array([{"format": "convexmtl model"}])),
        lambda file: zipfile.ZipFile(file, "w").close(),
    ],
    ids=["empty", "text", "npy", "other npz", "pickled header", "empty zip"],
)
def test_foreign_files(tmp_path, write):
    with (tmp_path / "other.npz").open("wb") as file:
        write(file)
    with pytest.raises(ValueError, match=r"other\.npz is not a convexmtl model file"):
        load(tmp_path / "other.npz")


@given(share=st.floats(0, 1, exclude_max=True))
def test_a_file_cut_anywhere_is_refused(saved, share):
    whole, cut = saved[0].read_bytes(), saved[0].with_name("cut.npz")
    cut.write_bytes(whole[: int(share * len(whole))])
    with pytest.raises(ValueError, match="cut short"):
        load(cut)


@given(st.data())
@settings(max_examples=150)
def test_a_changed_byte_is_refused_or_harmless(saved, data):
    path, model, X = saved
    content, changed = bytearray(path.read_bytes()), path.with_name("changed.npz")
    content[data.draw(st.integers(0, len(content) - 1))] ^= data.draw(st.integers(1, 255))
    changed.write_bytes(content)
    try:
        again = load(changed)
    except ValueError as error:
        assert "changed.npz" in str(error)
    else:
        np.testing.assert_array_equal(again.predict(X), model.predict(X))


leaves = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text()
    | arrays(st.sampled_from(["f8", "f4", "i8", "?", "U3"]), array_shapes(min_dims=0, min_side=0, max_side=3))
)
trees = st.recursive(leaves, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=8)


@given(tree=trees)
def test_any_tree_of_values_and_arrays_comes_back(saved, tree):
    path = saved[0].with_name("notes.npz")
    save_model(path, saved[1], {"tree": tree})
    np.testing.assert_equal(read_model(path).notes, {"tree": tree})


@pytest.mark.parametrize("value", [{3}, object(), len])
def test_what_would_need_pickle_is_refused_before_writing(saved, tmp_path, value):
    with pytest.raises(TypeError, match="has no tag"):
        save_model(tmp_path / "model.npz", saved[1], {"odd": value})
    assert not list(tmp_path.iterdir())


if __name__ == "__main__":  # writes the fixtures of a new format version, and never replaces one
    for name in ESTIMATORS:
        if not (fixture := FIXTURES / f"{name}-v{FORMAT_VERSION}.npz").exists():
            fitted, table = example(name)
            save_model(
                fixture, fitted, {"X": table[:8].to_dict("list"), "outputs": outputs(fitted, table[:8])}
            )
