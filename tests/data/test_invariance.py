"""Row order, column order, ids and the file format do not change what is trained on."""

from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import ltr_cli
from ltr_cli.data.features.arrays import build_training_splits
from ltr_cli.data.features.hashing import hash_rows
from ltr_cli.data.features.ordering import permute_rows


def shuffle_rows(frame, seed):
    return frame.sample(fraction=1, shuffle=True, seed=seed)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "feather", "txt"])
@pytest.mark.parametrize("seed", [0, 1])
def test_splits_are_independent_of_row_order_and_format(
    frame, load_frames, assert_same_splits, suffix, seed
):
    if seed:  # Ties, and no document ids to break them.
        frame = frame.drop("doc_id").with_columns(pl.col("signal", "noise").round())
    expected = load_frames(path=frame)
    assert_same_splits(load_frames(suffix, path=frame), expected)
    shuffled = shuffle_rows(frame, seed)
    actual = load_frames(suffix, path=shuffled)
    assert_same_splits(actual, expected, ["train", "valid"])
    assert_array_equal(actual.test.query_ids, expected.test.query_ids)
    assert_array_equal(shuffled["label"].to_numpy()[actual.train.input_rows], actual.train.labels)
    for rows in np.split(actual.test.input_rows, actual.test.offsets[1:-1]):
        assert (np.diff(rows) > 0).all()


def test_column_order_only_permutes_features(frame, load_frames):
    expected = load_frames(path=frame).train
    actual = load_frames(path=frame.select(reversed(frame.columns))).train
    assert_array_equal(actual.documents.features[:, ::-1], expected.documents.features)


def test_training_rows_are_independent_of_ids(frame, load_frames, assert_same_splits):
    renamed = frame.with_columns(pl.col("qid", "doc_id").hash(1).cast(pl.String))
    datasets = [
        load_frames(train=rows[:120], valid=rows[120:150], test=rows[150:])
        for rows in (frame, renamed)
    ]
    assert_same_splits(*datasets, ["train", "valid"])


def test_content_order_is_uncorrelated_with_labels():
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=20_000)
    train, _, _ = build_training_splits(
        np.ones((20_000, 1)), labels, np.arange(20_000) // 40, None, 0
    )
    assert 0.35 < train.labels[train.offsets[:-1]].mean() < 0.65


@pytest.mark.parametrize(
    "convert",
    [
        lambda rows: rows,
        lambda rows: rows.drop("qid", "doc_id", "label").to_pandas(),
        lambda rows: rows.to_arrow(),
        lambda rows: rows.to_dicts(),
        lambda rows: rows.select("signal", "noise").to_numpy(),
    ],
)
def test_frames_and_arrays_match_file(frame, load_frames, assert_same_splits, convert):
    expected = load_frames(train=frame[:150], test=frame[150:])
    rows = shuffle_rows(frame[:150], 3)
    train, valid, _ = build_training_splits(convert(rows), rows["label"], rows["qid"], None, 0)
    assert_same_splits(SimpleNamespace(train=train, valid=valid), expected, ["train", "valid"])


def test_fit_is_independent_of_row_order(frame):
    scores = [
        ltr_cli.fit(
            rows.select("signal", "noise"), rows["label"], rows["qid"], method="lambdamart"
        ).predict(frame)
        for rows in (frame, shuffle_rows(frame, 0))
    ]
    assert_array_equal(*scores)
    assert np.ptp(scores[0]) > 0


@given(st.permutations(range(9)))
def test_permute_rows_matches_indexing(order):
    matrix = np.arange(27, dtype=np.float32).reshape(9, 3)
    expected = matrix[order]
    permute_rows(matrix, np.array(order))
    assert_array_equal(matrix, expected)


def test_row_hash_depends_only_on_values():
    hashes = hash_rows(np.float32([[0, np.nan, 1], [-0.0, -np.nan, 1], [1, np.nan, 0], [0, 0, 1]]))
    assert hashes[0] == hashes[1]
    assert len(set(hashes)) == 3
