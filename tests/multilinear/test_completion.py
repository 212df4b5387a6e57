import numpy as np
import pandas as pd
import polars as pl
import pytest

from convexmtl import complete, datasets


def with_holes(shape, share=0.3):
    truth = datasets.make_tensor(shape, [2] * len(shape))
    truth /= truth.std()
    return truth, np.where(np.random.default_rng(0).random(shape) < share, np.nan, truth)


@pytest.mark.parametrize("shape", [(60, 20), (12, 10, 8)])
def test_low_rank_holes_are_recovered(shape):
    truth, holed = with_holes(shape)
    missing = np.isnan(holed)
    filled = complete(holed, cv=3)
    assert np.sqrt(np.mean((filled - truth)[missing] ** 2)) < 0.1
    np.testing.assert_array_equal(filled[~missing], holed[~missing])
    assert np.isnan(holed[missing]).all()


def test_columns_may_be_in_any_units():
    _, holed = with_holes((40, 8))
    scales = 10.0 ** np.arange(-6, 10, 2)
    np.testing.assert_allclose(complete((holed + 7) * scales) / scales - 7, complete(holed), atol=1e-3)


def test_empty_rows_and_columns_get_typical_values():
    _, holed = with_holes((40, 8))
    holed += 10 * np.arange(8)
    holed[3], holed[:, 5] = np.nan, np.nan
    filled = complete(holed)
    np.testing.assert_allclose(np.delete(filled[3], 5), [0, 10, 20, 30, 40, 60, 70], atol=1)
    assert ((filled[:, 5] > 0) & (filled[:, 5] < 70)).all()


def test_frames_keep_their_type_and_labels():
    _, holed = with_holes((30, 4))
    frame = pd.DataFrame(holed, np.arange(30) % 7, list("abcd")).astype({"a": "float32", "b": "Float64"})
    frame = frame.assign(name=[np.nan, *"x" * 29], count=range(30), same=[np.nan] + [4.0] * 29)
    filled = complete(frame)
    pd.testing.assert_frame_equal(filled.where(frame.notna()), frame)
    assert filled.drop(columns="name").notna().all(axis=None)
    assert filled["same"].iloc[0] == 4
    polars = complete(pl.DataFrame(dict(zip("abcd", holed.T, strict=True)), nan_to_null=True))
    assert polars.columns == list("abcd")
    np.testing.assert_allclose(polars.to_numpy(), complete(holed))


def test_nothing_missing_and_nothing_observed():
    whole = np.arange(6).reshape(2, 3)
    assert complete(whole) is not whole
    np.testing.assert_array_equal(complete(whole), whole, strict=True)
    with pytest.raises(ValueError, match="every value is missing"):
        complete(np.full((2, 2), np.nan))


def test_masked_integers_are_not_rounded():
    np.testing.assert_allclose(complete(np.ma.masked_equal([1, 0, 2], 0)), [1, 1.5, 2])
