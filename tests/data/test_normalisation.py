import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal

from ltr_cli.data.dataset import FLOAT32_MAX
from ltr_cli.data.load import read_split
from ltr_cli.data.normalisation import Normaliser

NORMAL = np.random.default_rng(0).normal(size=5000)


def normalise_column(column):
    features = np.float32(column)[:, None]
    return Normaliser.fit(features).transform(features)[:, 0]


def test_light_tailed_column_is_standardised():
    assert_allclose(
        normalise_column(7 + 3 * NORMAL), (NORMAL - NORMAL.mean()) / NORMAL.std(), atol=1e-5
    )


@pytest.mark.parametrize("unit", [1e-9, 1, -1e9])
def test_log_transform_is_scale_invariant(unit):
    assert (
        np.corrcoef(normalise_column(np.exp(3 * NORMAL) * unit), NORMAL * np.sign(unit))[0, 1]
        > 0.85
    )


def test_missing_values_and_constant_columns_become_zero():
    features = np.float32([[1, 5, np.nan], [np.nan, 5, np.nan], [3, 5, np.nan]])
    normaliser = Normaliser.fit(features)
    assert normaliser.transform(features).tolist() == [[-1, 0, 0], [0, 0, 0], [1, 0, 0]]
    assert normaliser.transform(np.float32([[2, 1e30, -4]])).tolist() == [[0, 0, 0]]


def test_sentinels_do_not_affect_scale():
    is_sentinel = np.arange(5000) % 10 == 0
    result = normalise_column(np.where(is_sentinel, FLOAT32_MAX, NORMAL))
    assert result[~is_sentinel].std() > 0.4
    assert result[is_sentinel].min() > result[~is_sentinel].max()
    assert np.ptp(normalise_column(is_sentinel * FLOAT32_MAX)) > 1


values = st.floats(width=32, allow_infinity=False, allow_nan=False) | st.just(np.nan)


@given(arrays(np.float32, (40, 3), elements=values), arrays(np.float32, (5, 3), elements=values))
def test_transform_is_bounded_and_monotone(train, new):
    features = np.sort(np.vstack([train, new]), axis=0)
    result = Normaliser.fit(train).transform(features)
    assert np.abs(result).max() < 20
    assert not (np.diff(np.where(np.isnan(features), np.nan, result), axis=0) < -1e-4).any()


def test_kernel_matches_formula_on_mslr(public_data):
    raw = read_split(public_data / "mslr-sample" / "train.txt")[0].documents.features
    normaliser = Normaliser.fit(raw)
    x = np.clip(raw.astype(np.float64), normaliser.low, normaliser.high)
    y = np.where(normaliser.gain > 0, np.sign(x) * np.log1p(np.abs(x) * normaliser.gain), x)
    result = normaliser.transform(raw)
    assert_allclose(result, (y - normaliser.centre) * normaliser.scale, atol=2e-5)
    assert np.abs(result.mean(axis=0)).max() < 1e-3


def test_transform_gathers_and_validates_rows():
    features = np.float32(NORMAL).reshape(-1, 5)
    normaliser, rows = Normaliser.fit(features), np.array([7, 7, 0, 999])
    assert_array_equal(normaliser.transform(features, rows), normaliser.transform(features)[rows])
    with pytest.raises(IndexError):
        normaliser.transform(features, rows + 1)
    with pytest.raises(ValueError, match="5 features"):
        normaliser.transform(features[:, :4])


@pytest.mark.parametrize("background", [0, 5, np.nan])
def test_feature_that_the_sample_misses_is_not_zeroed(background):
    column = np.full(200_000, background)
    column[[2, 100_001]] = [7, 8]  # The sample has every fourth row.
    result = normalise_column(column)
    assert result[100_001] >= 1 > abs(result[0])
