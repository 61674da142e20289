import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ltr_cli.core.arrays import compute_offsets, compute_segment_ids
from ltr_cli.evaluation.evaluate import evaluate
from ltr_cli.evaluation.options import Convention
from ltr_cli.evaluation.ordering import compute_discounts, sort_by_score

SIZES = st.lists(
    st.sampled_from([0, 1, 2, 7, 120, 191, 192, 193, 384, 385, 1000, 5000]), max_size=6
)


@given(SIZES, st.integers(0, 8), st.sampled_from([np.float32, np.float64]))
def test_sort_is_stable_within_queries(sizes, decimals, dtype):
    offsets = compute_offsets(np.array(sizes, int))
    scores = np.random.default_rng(0).normal(size=offsets[-1]).round(decimals).astype(dtype)
    scores.flags.writeable = False
    np.testing.assert_array_equal(
        sort_by_score(scores, offsets), np.lexsort((-scores, compute_segment_ids(offsets)))
    )


def test_long_list_matches_argsort():
    scores = np.random.default_rng(0).normal(size=200_000).round(3)
    order = sort_by_score(scores, np.array([0, len(scores)]))
    np.testing.assert_array_equal(order, np.argsort(-scores, kind="stable"))


def test_sort_handles_nan_infinity_and_signed_zero():
    scores = np.array([np.nan, 1, np.inf, 1 + 1e-15, -0.0, 0.0, -np.inf])
    assert sort_by_score(scores, np.array([0, 7])).tolist() == [2, 3, 1, 4, 5, 0, 6]


def test_tied_rows_have_mean_discount():
    tied_discount = 1 / np.log2(3) / 2
    values = compute_discounts(np.array([0.0, 1, 0, -1, -1]), np.array([0, 4, 4, 5]), 2)
    assert values == pytest.approx([tied_discount, 1, tied_discount, 0, 1])


@given(SIZES, st.sampled_from([None, 1, 10]))
def test_weighted_discounts_sum_to_dcg(sizes, cutoff):
    offsets = compute_offsets(np.array([*sizes, 3]))
    rng = np.random.default_rng(0)
    scores, labels = rng.normal(size=offsets[-1]).round(1), rng.integers(0, 5, offsets[-1])
    name = f"dcg@{cutoff}" if cutoff else "dcg"
    result = evaluate(scores, labels, offsets, [name], Convention(gain="linear", empty="zero"))
    assert labels @ compute_discounts(scores, offsets, cutoff) == pytest.approx(
        result.per_query[name].sum()
    )
