"""Inputs that other ranking tools are known to misread."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ltr_cli.core.errors import UserError
from ltr_cli.data.load import load_dataset, read_split
from ltr_cli.data.normalisation import Normaliser
from ltr_cli.data.options import DatasetOptions

FLOAT32_MAX = np.finfo(np.float32).max
CLEAN = "2 qid:a 1:0.5 2:7 #docid = d1\n0 qid:a 2:-1 #docid = d2\n1 qid:b 1:3 #docid = d3\n"


@pytest.fixture
def load_texts(write_file):
    def load_texts(train, test, valid="1 qid:v 1:1\n", **options):
        files = {"train": train, "valid": valid, "test": test}
        return load_dataset(
            DatasetOptions(
                **{split: write_file(split, text) for split, text in files.items()}, **options
            )
        )

    return load_texts


@pytest.mark.parametrize("order", ["1212", "2211"])
def test_interleaved_rows_are_grouped_by_query(write_file, order):
    split, _ = read_split(
        write_file("f", "".join(f"{n} qid:{q} 1:{n}\n" for n, q in enumerate(order)))
    )
    assert split.query_ids.tolist() == list(dict.fromkeys(order))
    assert split.offsets.tolist() == [0, 2, 4]
    assert [order[row] for row in split.input_rows] == np.repeat(split.query_ids, 2).tolist()
    assert_array_equal(split.documents.features[:, 0], split.input_rows)
    assert_array_equal(split.labels, split.input_rows)


def test_query_ids_are_opaque_text(write_file):
    ids = ["q-17", "72048431380967004", "72048431380967005", "007", "7", "café:1"]
    split, _ = read_split(write_file("f", "".join(f"0 qid:{id} 1:1\n" for id in ids)))
    assert split.query_ids.tolist() == ids


def test_all_splits_share_one_feature_numbering(load_texts):
    dataset = load_texts("1 qid:a 1:1 3:3\n", "1 qid:b 1:5\n1 qid:b 4:4\n")
    assert dataset.columns.ids == [1, 2, 3, 4]
    assert dataset.train.documents.features.tolist() == [[1, 0, 3, 0]]
    assert dataset.valid.documents.features.tolist() == [[1, 0, 0, 0]]
    assert dataset.test.documents.features.tolist() == [[5, 0, 0, 0], [0, 0, 0, 4]]


def test_feature_zero_in_one_split_does_not_shift_ids(load_texts):
    dataset = load_texts("1 qid:a 0:5 1:7\n", "1 qid:b 1:7\n")
    assert dataset.train.documents.features.tolist() == [[5, 7]]
    assert dataset.test.documents.features.tolist() == [[0, 7]]


def test_unusual_values_and_unordered_ids_load(write_file):
    row = "1 qid:1 7:-inf 6:1.79769313486e+308 2:nan 1:NULL 3:3e-06 4:-0 5:.5\n"
    features = read_split(write_file("f", row))[0].documents.features
    assert_array_equal(
        features[0], np.float32([np.nan, np.nan, 3e-6, 0, 0.5, FLOAT32_MAX, -FLOAT32_MAX])
    )


def test_absent_feature_equals_zero_after_normalisation(write_file):
    features = read_split(write_file("f", "1 qid:1 1:4\n0 qid:1 1:4 2:0\n0 qid:1 1:1 2:9\n"))[
        0
    ].documents.features
    normalised = Normaliser.fit(features).transform(features)
    assert normalised[0, 1] == normalised[1, 1] < 0


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(" ", "\t"),
        CLEAN.replace(" ", "  "),
        CLEAN.replace("\n", "  \n "),
        CLEAN.replace("\n", "\n\n \t\r\n"),
        "# A title 1:2\n" + CLEAN.replace("\n", "\n  # 3 qid:c 1:1\n"),
        CLEAN.replace(" #", "#").replace("qid", "QID"),
        CLEAN.rstrip(),
    ],
)
def test_whitespace_and_encoding_variants_parse_equally(write_file, text):
    split, _ = read_split(write_file("f", text))
    assert split.documents.features.tolist() == [[0.5, 7], [0, -1], [3, 0]]
    assert split.labels.tolist() == [2, 0, 1]
    assert split.query_ids.tolist() == ["a", "b"]
    assert split.doc_ids.tolist() == ["d1", "d2", "d3"]
    assert split.input_rows.tolist() == [0, 1, 2]


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1 1:2", "no `qid:`"),
        ("qid:3 1:2", "no label"),
        ("1 qid:3 1:2 2:2 1:3", "repeats a feature id"),
        ("1 qid:3 4:", "cut off"),
        ("1 qid:3 4", "not a feature"),
        ("1 qid:3 4:1e", "no readable value"),
        ("1 qid:3 4:0,5", "decimal point"),
        ("1 qid:3 -4:1", "not a feature"),
        ("1 qid:", "or second query id"),
        ("1 qid:3 qid:4", "or second query id"),
        ("nan qid:3 1:1", "not a label"),
        ("good qid:3 1:1", "not a label"),
        ("1 qid:3 2000000000:1", "limit of 100,000"),
        ("1 qid:3 18446744073709551617:1", "limit of 100,000"),
        (f"1 qid:{'x' * 1001} 1:1", "limit of 1,000"),
    ],
)
def test_invalid_row_error_names_file_and_line(write_file, row, message, line_end):
    with pytest.raises(UserError, match=f"bad.txt, line 4: .*{message}"):
        read_split(write_file("bad.txt", line_end.join(["# A title", "1 qid:1 1:1", "", row])))


def test_high_feature_id_exceeds_density_limit(write_file):
    with pytest.raises(UserError, match="too sparse"):
        read_split(write_file("f", "1 qid:1 1:1\n" * 20_000 + "1 qid:1 99999:1\n"))


def test_negative_label_is_unjudged(write_file, ltr):
    path = write_file("f", "-1 qid:1 1:1\n0 qid:1 1:2\n")
    assert read_split(path)[0].labels.tolist() == [-1, 0]
    report = ltr("data", "check", path, "--json").out
    assert '"unjudged_rows": 1' in report
    assert '"queries_without_relevant": 1' in report


def test_test_query_in_training_is_refused(load_texts, format_queries):
    with pytest.raises(UserError, match=r"leakage: train and test share 1 .*\(3\)"):
        load_texts(format_queries([1, 2, 3]), format_queries([3, 4], offset=1))


def test_test_query_in_validation_is_refused(load_texts, format_queries):
    with pytest.raises(UserError, match="leakage: valid and test"):
        load_texts(format_queries([1, 2]), format_queries([5, 6]), valid=format_queries([5, 6]))


def test_allow_overlap_logs_warning(load_texts, format_queries, caplog):
    assert load_texts(
        format_queries([2, 3]), format_queries([3]), allow_overlap=True
    ).test.query_ids.tolist() == ["3"]
    assert "leakage" in caplog.text


def test_files_with_ordinal_ids_are_compared_by_content(load_texts, format_queries):
    assert (
        load_texts(
            format_queries([1, 2, 3]), format_queries([1, 2], offset=5)
        ).test.documents.query_count
        == 2
    )
    renumbered = "".join(reversed(format_queries([3]).replace("qid:3", "qid:1").splitlines(True)))
    with pytest.raises(UserError, match="leakage: train and test share 1"):
        load_texts(format_queries([1, 2, 3]), renumbered)
