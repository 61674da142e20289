import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from ltr_cli.core.errors import UserError
from ltr_cli.data.dataset import Columns
from ltr_cli.data.features.arrays import build_prediction_split, build_training_splits

COLUMNS = Columns(None, ["bm25", "page_rank"])
FRAME = pd.DataFrame({"PAGE RANK": pd.array([1, pd.NA], "Int64"), "extra": "x", "BM25": [0.5, 2]})


def parse_features(features, columns=COLUMNS):
    return build_prediction_split(features, None, columns).documents.features


def test_frames_are_matched_by_name():
    import pyarrow as pa

    values = FRAME[["BM25", "PAGE RANK"]].astype(object).to_numpy()
    inputs = [FRAME, pa.Table.from_pandas(FRAME), FRAME.to_dict("records"), FRAME.to_dict("list")]
    for features in [*inputs, values, pd.DataFrame(values), [[0.5, 1], [2, None]]]:
        assert_array_equal(parse_features(features), [[0.5, 1], [2, np.nan]])


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (pd.DataFrame({"a": [1], "b": [2]}), "unknown column 'bm25'"),
        (FRAME.drop(columns="BM25"), "unknown column 'bm25'"),
        (FRAME.assign(BM25="high"), "'high' cannot be read"),
        ([["a", 1]], "array of numbers"),
        ([[1], [2, 3]], "array of numbers"),
        (np.ones((2, 3)), "takes 2 features"),
        (np.ones(2), "shape"),
    ],
)
def test_invalid_features_raise_user_error(features, message):
    with pytest.raises(UserError, match=message):
        parse_features(features)


@pytest.mark.parametrize("features", [[], np.zeros((0, 2)), FRAME[:0], pd.DataFrame()])
def test_no_candidates_give_empty_split(features):
    assert build_prediction_split(features, [], COLUMNS).documents.features.shape == (0, 2)


@pytest.mark.parametrize(
    "queries", [[7, 8, 7], [7.0, 8.0, 7.0], ["7", 8, " 7"], np.array([7, 8, 7])]
)
def test_query_ids_are_normalised_as_in_files(queries):
    split = build_prediction_split(np.ones((3, 2)), queries, COLUMNS)
    assert (split.query_ids.tolist(), split.input_rows.tolist()) == (["7", "8"], [0, 2, 1])


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA, ""])
def test_missing_query_id_is_refused(missing):
    with pytest.raises(UserError, match="query id is missing"):
        build_prediction_split(np.ones((2, 2)), ["a", missing], COLUMNS)


def test_missing_label_is_unjudged():
    labels = pd.Series([1, pd.NA] * 10, dtype="Int64")
    train, _, _ = build_training_splits(np.eye(20), labels, np.arange(20) // 2, None, 0)
    assert set(train.labels) == {-1, 1}


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([f"text {row}" for row in range(180)], "holds text"),
        (pd.date_range("2024-01-01", periods=180), "dates"),
        (np.arange(180) + 1_700_000_000, "Subtract"),
    ],
)
def test_unusable_training_column_is_refused(frame, values, message):
    features = pd.DataFrame({"signal": frame["signal"], "other": values})
    with pytest.raises(UserError, match=message):
        build_training_splits(features, frame["label"], frame["qid"], None, 0)
