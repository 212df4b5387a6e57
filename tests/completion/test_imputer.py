import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import convexmtl
from convexmtl import MultitaskImputer
from convexmtl.completion.tables import row_kernel


@estimator_checks.parametrize_with_checks([MultitaskImputer()])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("name", ["transformer_get_feature_names_out_pandas", "set_output_transform_pandas"])
def test_checks_on_frames(name):
    getattr(estimator_checks, f"check_{name}")("MultitaskImputer", MultitaskImputer())


@pytest.mark.parametrize("cell", [800, 100])
def test_new_rows_are_filled_from_a_table_without_holes(curved, rms, cell, monkeypatch):
    monkeypatch.setattr(row_kernel, "_CELL", cell)
    imputer, truth = MultitaskImputer().fit(curved[:200]), curved[200:]
    missing = np.arange(5) == np.arange(100)[:, None] % 5
    holed = np.where(missing, np.nan, truth)
    filled, std = imputer.transform(holed, return_std=True)
    assert rms(((filled - truth) / truth.std(axis=0))[missing]) < 0.33  # a linear model has 0.55
    assert 0.8 < np.mean(abs(filled - truth)[missing] <= 1.645 * std[missing]) < 0.98
    np.testing.assert_array_equal(filled[~missing], truth[~missing])
    np.testing.assert_allclose(imputer.transform(holed[7:8]), filled[7:8])


def test_frames_with_text_save_and_load(curved, tmp_path):
    frame = pd.DataFrame(curved[:120], columns=list("abcde")).assign(
        kind=list("xyz") * 40, on=[True, False] * 60
    )
    frame["a"] = frame["a"].mask(frame.index < 20) + 50 * (frame["kind"] == "z")
    imputer = MultitaskImputer().fit(frame)
    imputer.save(tmp_path / "imputer.npz")
    new = frame[:20].assign(kind=[*frame["kind"][:19], "never seen"])
    filled = imputer.transform(new)
    np.testing.assert_allclose(filled["a"][:19], curved[:19, 0] + 50 * (new["kind"][:19] == "z"), atol=5)
    pd.testing.assert_frame_equal(filled.drop(columns="a"), new.drop(columns="a"))
    loaded = convexmtl.load(tmp_path / "imputer.npz")
    pd.testing.assert_frame_equal(loaded.transform(new[new.columns[::-1]]), filled)
    np.testing.assert_allclose(loaded.transform(pl.from_pandas(new))["a"], filled["a"])
    with pytest.raises(ValueError, match="lacks the column 'kind'"):
        loaded.transform(new.drop(columns="kind"))


def test_it_serves_in_a_pipeline(curved):
    x = np.where(np.random.default_rng(0).random((300, 4)) < 0.1, np.nan, curved[:, :4])
    pipeline = make_pipeline(MultitaskImputer(), StandardScaler(), LinearRegression()).fit(
        x[:200], curved[:200, 4]
    )
    assert pipeline.score(x[200:], curved[200:, 4]) > 0.9
