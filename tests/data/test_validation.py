"""Rows, labels, features and options that are resolved aloud or refused."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from ltr_cli.core.errors import UserError
from ltr_cli.data.dataset import Columns
from ltr_cli.data.load import read_split, read_test_split
from ltr_cli.data.options import DatasetOptions


def collect_labels(dataset):
    return np.concatenate([split.labels for split in (dataset.train, dataset.valid, dataset.test)])


def test_ids_and_outcomes_are_not_inferred_as_features(frame, load_frames, log):
    names = ["Rank", "clicks", "is_clicked", "was purchased", "shopId", "user_id", "fold"]
    features = ["paid", "click_rate_7d", "valid"]
    dataset = load_frames(path=frame.with_columns(**dict.fromkeys(names + features, "noise")))
    assert dataset.columns.names == ["signal", "noise", *features]
    assert "features (5): signal, noise" in log.text
    assert all(name in log.text for name in names)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("sample_weight", "only whole queries"),
        ("Weight", "sample weights"),
        ("ips_weight", "sample weights"),
    ],
)
def test_weight_column_is_refused_until_classified(frame, load_frames, name, message):
    frame = frame.rename({"noise": name})
    with pytest.raises(UserError, match=message):
        load_frames(path=frame)
    assert load_frames(path=frame, columns={"ignore": name}).columns.names == ["signal"]
    assert load_frames(path=frame, columns={"features": name}).columns.names == [name]
    assert load_frames(path=frame.with_columns(**{name: 1})).columns.names == ["signal"]


def test_recoded_label_is_reported(frame, load_frames, log):
    load_frames(path=frame.with_columns(code=pl.col("label").replace({0: 7, 1: 2, 2: 9})))
    assert "label leakage: code predicts" in log.text


def test_summary_row_with_an_unknown_name_is_dropped(frame, load_frames):
    summary = pl.DataFrame({"qid": "Mittelwert", "label": 1.53, "signal": 1.1, "noise": 0.5})
    dataset = load_frames(path=pl.concat([frame, summary], how="diagonal_relaxed"))
    assert sum(len(split.labels) for split in (dataset.train, dataset.valid, dataset.test)) == 180


def test_initial_score_file_is_refused(frame, load_frames, write_file):
    write_file("path.txt.init", "1\n2\n" * 90)
    with pytest.raises(UserError, match=r"path\.txt\.init holds initial scores"):
        load_frames("txt", path=frame)


@pytest.mark.parametrize(
    ("comments", "expected"),
    [
        (["# 7555\trambo", "# 1370 rambo 2", "#9"], ["7555", "1370", "9"]),
        (["# rambo 7555", "# rambo 1370", "# rambo 9"], None),
        (["# inc = 1", "# inc = 2", "# inc=3"], None),
    ],
)
def test_first_word_of_comment_is_document_id(write_file, comments, expected):
    text = "".join(f"1 qid:1 1:{index} {comment}\n" for index, comment in enumerate(comments))
    doc_ids = read_split(write_file("f", text))[0].doc_ids
    assert (None if doc_ids is None else doc_ids.tolist()) == expected


@pytest.mark.parametrize("suffix", ["csv", "parquet", "txt"])
@pytest.mark.parametrize(("origin", "step"), [(1_700_000_000, 10), (1.7e12, 1e3), (1, 1e-9)])
def test_values_that_float32_merges_are_refused(frame, load_frames, suffix, origin, step):
    frame = frame.with_columns(noise=origin + step * pl.int_range(180))
    with pytest.raises(UserError, match=f"Subtract a constant such as {origin:.0f} "):
        load_frames(suffix, path=frame)
    ignored = "2" if suffix == "txt" else "noise"
    assert load_frames(suffix, path=frame, columns={"ignore": ignored}).columns.feature_count == 1


def test_large_values_that_stay_distinct_load(frame, load_frames):
    timestamps = 1.7e9 + 3e7 * pl.col("noise") + 1
    rounding_errors = pl.Series([0.1 + 0.2, 0.3] * 90)
    dataset = load_frames(path=frame.with_columns(created=timestamps, constant=rounding_errors))
    assert dataset.columns.feature_count == 4


@pytest.mark.parametrize("suffix", ["csv", "txt"])
@pytest.mark.parametrize("name", ["Total", "Σύνολο", "Average"])
def test_summary_row_is_dropped(frame, load_frames, assert_same_splits, log, suffix, name):
    numbers = frame.drop("qid", "doc_id")
    summary = (numbers.mean() if name == "Average" else numbers.sum()).with_columns(
        qid=pl.lit(name)
    )
    frame = frame.drop("doc_id") if suffix == "txt" else frame
    actual = load_frames(suffix, path=pl.concat([frame, summary], how="diagonal_relaxed"))
    assert_same_splits(actual, load_frames(suffix, path=frame))
    assert (actual.train.doc_ids is not None) == (suffix == "csv")
    assert f"1 ({name})" in log.text


def test_subtotal_rows_are_dropped(frame, load_frames, assert_same_splits):
    subtotals = frame.drop("doc_id").group_by("qid").sum()
    expected = load_frames(path=frame)
    for names in ({"qid": pl.col("qid") + " Total"}, {"doc_id": pl.lit("Subtotal")}):
        rows = pl.concat([frame, subtotals.with_columns(**names)], how="diagonal")
        assert_same_splits(load_frames(path=rows), expected)


def test_query_named_total_is_kept(frame, load_frames):
    rows = pl.concat([frame, frame[:1].with_columns(qid=pl.lit("total"))])
    assert len(collect_labels(load_frames(path=rows))) == 181


def test_duplicate_rows_are_dropped_or_refused(frame, load_frames, assert_same_splits, log):
    expected, doubled = load_frames(path=frame), pl.concat([frame, frame])
    assert_same_splits(load_frames(path=doubled), expected)
    assert_same_splits(load_frames("txt", path=pl.concat([frame, frame[:7]])), expected)
    assert "dropped 7 duplicate rows" in log.text
    assert len(collect_labels(load_frames(path=doubled, duplicates="keep"))) == 360
    with pytest.raises(UserError, match="30 of 30 queries"):
        load_frames(path=doubled.drop("doc_id"))
    assert_same_splits(load_frames(path=doubled.drop("doc_id"), duplicates="drop"), expected)
    with pytest.raises(UserError, match=r"'d0' occurs twice in query 'q0'.*rows 1 and 181"):
        load_frames(path=pl.concat([frame, frame[:1].with_columns(noise=9.0)]))


def test_negative_labels_are_counted_or_shifted(frame, load_frames, log):
    expected = collect_labels(load_frames(path=frame))
    shifted = frame.with_columns(pl.col("label") - 1)
    assert collect_labels(load_frames(path=shifted)).min() == -1
    assert f"{(expected == 0).sum()} of 180 rows" in log.text
    assert_array_equal(
        collect_labels(load_frames(path=shifted, negative_labels="grades")), expected
    )
    signs = frame.with_columns(label=2 * (pl.col("label") > 0) - 1)
    assert set(collect_labels(load_frames("txt", path=signs))) == {0, 1}
    assert set(collect_labels(load_frames(path=signs, negative_labels="unjudged"))) == {-1, 1}


def test_missing_label_stays_unjudged(frame, load_frames):
    frame = frame.with_columns(label=pl.Series([None, 1, 1] * 60))
    assert (collect_labels(load_frames(path=frame, negative_labels="grades")) < 0).sum() == 60


@pytest.mark.parametrize("suffix", ["csv", "txt"])
def test_ids_in_scientific_notation_are_refused(frame, load_frames, suffix):
    with pytest.raises(UserError, match="scientific notation"):
        load_frames(suffix, path=frame.with_columns(pl.col("qid").replace("q3", "1.23471E+12")))


def test_shifted_feature_ids_are_refused(write_file, load_frames):
    paths = write_file("one", "1 qid:a 1:1 2:2\n"), write_file("zero", "1 qid:b 0:1 1:2\n")
    for train, test in (paths, paths[::-1]):
        with pytest.raises(UserError, match="shifted by one"):
            load_frames(train=train, test=test)
        with pytest.raises(UserError, match="shifted by one"):
            read_split(test, read_split(train)[1])


def test_file_without_a_dense_feature_is_refused(frame, load_frames):
    parts = {"train": frame[:120], "test": frame[120:].drop("noise")}
    with pytest.raises(UserError, match="never has the features 2"):
        load_frames("txt", **parts)
    assert load_frames("txt", **parts, columns={"ignore": 2}).columns.ids == [1]


@pytest.mark.parametrize(
    "header", ["f2,f1,f3", "Feature 2,Feature 1,Feature 3", "column_1,column_0,column_2"]
)
def test_table_columns_match_feature_ids_by_number(write_file, header):
    split, _ = read_split(
        write_file("f.csv", f"{header},bm25\n2,1,3,9\n"), Columns([1, 2, 3], None)
    )
    assert split.documents.features.tolist() == [[1, 2, 3]]


def test_table_is_never_matched_by_column_order(write_file):
    with pytest.raises(UserError, match="f1 to f2"):
        read_split(write_file("f.csv", "a,b\n1,2\n"), Columns([1, 2], None))


@pytest.mark.parametrize(
    "columns", [{"ignore": "signal"}, {"ignore": 1}, {"features": "noise"}, {"features": "2-2"}]
)
def test_svmlight_ablation_matches_table(frame, load_frames, assert_same_splits, columns):
    actual = load_frames("txt", path=frame, feature_names=["signal", "noise"], columns=columns)
    assert_same_splits(actual, load_frames(path=frame, columns={"ignore": "signal"}))
    assert (actual.columns.ids, actual.columns.names) == ([2], ["noise"])


def test_synthetic_features_can_be_ablated(load_frames):
    full, ablated = (
        load_frames(name="synthetic", queries=4, features=5, columns={"ignore": ignored}).test
        for ignored in ([], ["2-4"])
    )
    assert_array_equal(ablated.documents.features, full.documents.features[:, [0, 4]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"test_fraction": 0.5}, "`test_fraction` has no effect"),
        ({"test_fraction": 0.5, "folds": 2}, "`test_fraction` has no effect"),
        ({"valid_fraction": 0.5}, "`valid_fraction` has no effect"),
        ({"seed": 1}, "`seed` has no effect"),
        ({"columns": {"label": "x"}}, "only to tables"),
        ({"columns": {"ignore": "3"}}, "not a feature id from 1 to 2"),
        ({"columns": {"ignore": "1-2"}}, "no features"),
    ],
)
def test_key_without_effect_is_refused(frame, load_frames, options, message):
    with pytest.raises(UserError, match=message):
        load_frames("txt", train=frame[:60], valid=frame[60:120], test=frame[120:], **options)


def test_list_column_is_expanded(frame, load_frames, assert_same_splits):
    packed = frame.with_columns(v=pl.concat_list("signal", "noise"))
    actual = load_frames("parquet", path=packed, columns={"features": "v"})
    assert_same_splits(actual, load_frames(path=frame))


def test_numbers_with_unit_are_features(frame, load_frames, assert_same_splits):
    with_unit = frame.with_columns(noise=pl.col("noise").cast(pl.String) + " EUR")
    assert_same_splits(load_frames(path=with_unit), load_frames(path=frame))


def test_delimited_table_needs_no_suffix(frame, write_file):
    assert read_split(write_file("f.txt", frame.write_csv(separator="\t")))[1].feature_count == 2


def test_test_split_for_known_columns_is_cleaned(frame, write_file):
    path = write_file("f.csv", pl.concat([frame, frame]).write_csv())
    split = read_test_split(DatasetOptions(train=path, test=path), Columns(None, ["noise"]))
    assert_array_equal(split.documents.features[:, 0], frame["noise"].cast(pl.Float32))
