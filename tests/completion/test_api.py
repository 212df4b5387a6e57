import warnings
from unittest.mock import Mock

import numpy as np
import pandas as pd
import polars as pl
import pytest

from convexmtl import MultilinearRegressor, complete, datasets


def with_holes(shape, share=0.3):
    truth = datasets.make_tensor(shape, [2] * len(shape))
    truth /= truth.std()
    return truth, np.where(np.random.default_rng(0).random(shape) < share, np.nan, truth)


@pytest.mark.parametrize("shape", [(60, 20), (12, 10, 8)])
@pytest.mark.parametrize("options", [{}, {"cv": 3}])
def test_low_rank_holes_are_recovered(shape, options):
    truth, holed = with_holes(shape)
    missing = np.isnan(holed)
    filled = complete(holed, **options)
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


def test_options_give_the_convex_fit_and_leave_the_warning_filters_alone(monkeypatch):
    _, holed = with_holes((30, 20))
    holed[4] = np.nan
    z, seen = (holed - np.nanmean(holed, 0)) / np.nanstd(holed, 0), ~np.isnan(holed)
    model = MultilinearRegressor([0, 1], norm="latent", alpha=0.003, ordered=None).fit(
        np.argwhere(seen), z[seen]
    )
    monkeypatch.setattr(warnings, "simplefilter", spy := Mock(wraps=warnings.simplefilter))
    filled, std = complete(holed, norm="latent", alpha=0.003, return_std=True)
    assert "UnseenLabelWarning" not in str(spy.call_args_list)  # nor is it raised, for the empty row
    seen[4] = True
    np.testing.assert_allclose(
        ((filled - np.nanmean(holed, 0)) / np.nanstd(holed, 0))[~seen],
        model.predict(np.argwhere(~seen)),
        atol=1e-4,
    )
    assert std[4].mean() > 2 * std[~seen].mean() > 0


def test_a_data_array_comes_back_as_one():
    xr = pytest.importorskip("xarray")
    holed = with_holes((6, 5, 4))[1].astype("float32")
    array = xr.DataArray(holed, {"place": list("abcdef")}, ("place", "day", "hour"), "flow", {"units": "m³"})
    filled, std = complete(array, return_std=True)
    xr.testing.assert_identical(filled, array.copy(data=complete(holed)))
    assert (filled.dtype, std.dims) == ("float32", array.dims)
    np.testing.assert_array_equal(std > 0, np.isnan(holed))


def test_a_series_is_interpolated():
    wave = pd.Series(np.sin(np.arange(200) / 8), pd.date_range("2024", periods=200), name="tide")
    holed = wave.mask(np.arange(200) % 7 == 3)
    pd.testing.assert_series_equal(complete(holed), wave, atol=0.06)
    np.testing.assert_allclose(complete(pl.Series("tide", holed)), wave, atol=0.06)


@pytest.mark.parametrize("factor", [1e-290, 1e290])
@pytest.mark.parametrize("shape", [(30, 4), (6, 5, 4)])
def test_extreme_sizes(shape, factor):
    _, holed = with_holes(shape)
    np.testing.assert_allclose(complete(holed * factor) / factor, complete(holed), atol=0.02)
