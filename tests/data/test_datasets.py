"""Layouts, splits and the options that choose them."""

import numpy as np
import pytest

from ltr_cli.core.errors import UserError
from ltr_cli.data.benchmarks.feature_names import FEATURE_NAMES
from ltr_cli.data.load import load_dataset
from ltr_cli.data.options import DatasetOptions


def load_from_options(**options):
    return load_dataset(DatasetOptions(**options))


def list_query_ids(dataset):
    return [
        sorted(map(int, split.query_ids)) for split in (dataset.train, dataset.valid, dataset.test)
    ]


@pytest.fixture(autouse=True)
def _enter_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("LTR_DATA", raising=False)


@pytest.mark.parametrize(
    ("fold", "expected"),
    [
        (1, [[11, 12, 13], [14], [15]]),
        (2, [[12, 13, 14], [15], [11]]),
        (5, [[11, 12, 15], [13], [14]]),
    ],
)
def test_letor_parts_rotate_by_fold(write_file, format_queries, fold, expected):
    for part in range(1, 6):
        write_file(f"data/MQ2008/S{part}.txt", format_queries([10 + part]))
    by_name, by_path = (
        load_from_options(name="mq2008", fold=fold),
        load_from_options(path="data/MQ2008", fold=fold),
    )
    assert list_query_ids(by_name) == list_query_ids(by_path) == expected
    assert by_name.name == by_path.name == f"mq2008-fold{fold}"


def test_fold_selects_directory(write_file, format_queries):
    for fold in (1, 2):
        for index, name in enumerate(["trainingset.TXT", "validationset.txt", "testset.txt"]):
            write_file(f"mine/inner/Fold{fold}/{name}", format_queries([10 * fold + index]))
    assert list_query_ids(load_from_options(path="mine", fold=2)) == [[20], [21], [22]]
    with pytest.raises(UserError, match="no file for Fold3/train"):
        load_from_options(path="mine", fold=3)


def test_name_selects_dataset_in_shared_directory(write_file, format_queries):
    for number in (1, 2):
        for index, split in enumerate(["train", "valid", "test"]):
            write_file(f"both/set{number}.{split}.txt", format_queries([10 * number + index]))
    assert list_query_ids(load_from_options(name="yahoo2", path="both")) == [[20], [21], [22]]
    with pytest.raises(UserError, match="could be the test file"):
        load_from_options(path="both")


def test_stand_in_replaces_only_absent_benchmark(write_file, format_queries, caplog):
    options = {"name": "yahoo", "stand_in": True, "like": "yahoo", "queries": 10}
    with pytest.raises(UserError, match="ltr data add yahoo"):
        load_from_options(name="yahoo")
    dataset = load_from_options(**options)
    assert dataset.synthetic
    assert "synthetic" in dataset.name
    assert "ltr data add yahoo" in caplog.text
    with pytest.raises(UserError, match="does not exist"):
        load_from_options(**options, path="elsewhere")
    write_file("data/yahoo/set1.train.txt", format_queries([5]))
    write_file("data/yahoo/set1.test.txt", format_queries([6]))
    with pytest.raises(UserError, match="no file for valid"):
        load_from_options(**options)
    write_file("data/yahoo/set1.valid.txt", format_queries([7]))
    assert not load_from_options(**options).synthetic


def test_validation_queries_are_held_out_of_training(write_file, format_queries):
    train, valid, test = list_query_ids(
        load_from_options(
            train=write_file("a", format_queries(range(50))),
            test=write_file("b", format_queries([99])),
        )
    )
    assert (len(valid), sorted(train + valid), test) == (10, list(range(50)), [99])


def test_single_training_query_is_not_held_out(write_file, format_queries):
    assert list_query_ids(
        load_from_options(
            train=write_file("a", format_queries([5])), test=write_file("b", format_queries([6]))
        )
    ) == [
        [5],
        [5],
        [6],
    ]


def test_single_file_split_is_independent_of_row_order(write_file, format_queries):
    dataset = load_from_options(path=write_file("a", format_queries(range(50))))
    train, valid, test = list_query_ids(dataset)
    assert (len(valid), len(test), sorted(train + valid + test)) == (8, 10, list(range(50)))
    assert np.array_equal(dataset.test.documents.features[:, 1], np.repeat(test, 3))
    assert np.array_equal(dataset.test.input_rows // 3, np.repeat(test, 3))
    assert (
        sorted(
            list_query_ids(
                load_from_options(path=write_file("b", format_queries(range(49, -1, -1))))
            )[2]
        )
        == test
    )
    assert list_query_ids(load_from_options(path="a", seed=1))[2] != test


def test_cross_validation_tests_each_query_once(write_file, format_queries):
    files = {
        "train": write_file("a", format_queries(range(20))),
        "test": write_file("b", format_queries([20, 21, 22])),
    }
    folds = [
        list_query_ids(load_from_options(**files, folds=4, fold=fold)) for fold in (1, 2, 3, 4)
    ]
    assert sorted(query for _, _, test in folds for query in test) == list(range(23))
    assert all(sorted(train + valid + test) == list(range(23)) for train, valid, test in folds)


def test_dataset_name_is_independent_of_working_directory(write_file, format_queries, monkeypatch):
    path = write_file("sub/shop.txt", format_queries(range(9)))
    name_from_parent = load_from_options(path=path, folds=3, fold=2).name
    monkeypatch.chdir("sub")
    assert (
        name_from_parent
        == load_from_options(path="shop.txt", folds=3, fold=2).name
        == "shop-fold2of3"
    )


def test_feature_names_are_assigned_in_id_order(write_file, format_queries):
    assert len(set(FEATURE_NAMES["mslr"])) == 136
    assert [FEATURE_NAMES["mslr"][id - 1] for id in (110, 130)] == ["bm25_document", "pagerank"]
    assert len(set(FEATURE_NAMES["letor4"])) == 46
    path = write_file("a", format_queries(range(9)))
    assert load_from_options(path=path, feature_names=["x", "y"]).columns.names == ["x", "y"]
    with pytest.raises(UserError, match="has 2 features"):
        load_from_options(path=path, feature_names="mslr")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "give `train`"),
        ({"name": "yaho"}, "Did you mean 'yahoo'"),
        ({"test": "a"}, "need `train`"),
        ({"path": "a", "train": "a"}, "not both"),
        ({"path": "a", "name": "synthetic"}, "reads no files"),
        ({"path": "a", "queries": 5}, "only to synthetic"),
        ({"path": "a", "folds": 2, "fold": 3}, "only 2 `folds`"),
        ({"path": "a", "fold": 2}, "has no folds"),
        ({"path": "a"}, "too few queries"),
        ({"train": ["a", "./a"]}, "listed twice"),
        ({"path": "unlabelled"}, "has no labels"),
        ({"path": "."}, "no file for train"),
    ],
)
def test_invalid_options_raise_user_error(write_file, format_queries, options, message):
    write_file("a", format_queries([1, 2]))
    write_file("unlabelled", "qid:1 1:1\n")
    with pytest.raises(ValueError, match=message):
        load_from_options(**options)


@pytest.mark.parametrize("keys", [{"name": "synthetic", "queries": 9}, {"train": "a", "test": "b"}])
def test_resolved_options_round_trip(keys):
    options = DatasetOptions(**keys)
    assert DatasetOptions(**options.model_dump(mode="json")) == options


@pytest.mark.parametrize(
    ("directory", "queries", "rows", "features"),
    [
        ("mq2008", 784, 15_211, 46),
        ("mq2008-agg", 784, 15_211, 25),
        ("lightgbm-rank", 251, 3773, 300),
    ],
)
def test_public_datasets_match_published_sizes(public_data, directory, queries, rows, features):
    dataset = load_from_options(path=public_data / directory)
    splits = (dataset.train, dataset.valid, dataset.test)
    assert sum(split.documents.query_count for split in splits) == queries
    assert sum(len(split.labels) for split in splits) == rows
    assert dataset.columns.feature_count == features
    assert np.isnan(dataset.test.documents.features).any() == (directory == "mq2008-agg")
