import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest

from ltr_cli.data.features import readers, tables
from ltr_cli.data.load import load_dataset, read_split
from ltr_cli.data.options import DatasetOptions


@pytest.fixture
def path(write_file, format_queries):
    return write_file("large.txt", format_queries(range(2000)))


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("LTR_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "parsed"


def read_last_row(path):
    return read_split(path)[0].documents.features[-1].tolist()


def test_warm_load_repeats_data_and_messages_without_parsing(
    tmp_path, frame, monkeypatch, log, assert_same_splits
):
    padded = frame.with_columns(title=pl.lit("x" * 400), rank=1, colour=pl.Series(["a", "b"] * 90))
    padded.write_csv(tmp_path / "f.csv")
    cold = load_dataset(DatasetOptions(path=tmp_path / "f.csv"))
    cold_messages = list(log.messages)
    log.clear()
    monkeypatch.setattr(tables, "read_feature_table", None)
    warm = load_dataset(DatasetOptions(path=tmp_path / "f.csv"))
    assert "outcomes: rank" in log.text
    assert log.messages == cold_messages
    assert (warm.checksums, warm.columns) == (cold.checksums, cold.columns)
    assert_same_splits(warm, cold)


def test_training_split_is_mapped_without_a_copy(path, write_file, format_queries, monkeypatch):
    valid, test = (write_file(f"{query}", format_queries([query])) for query in (3000, 3001))
    options = DatasetOptions(train=path, valid=valid, test=test)
    train = load_dataset(options).train
    assert isinstance(train.documents.features.base, np.memmap)
    assert np.array_equal(train.documents.features[:, 1], train.input_rows // 3)
    assert np.array_equal(train.labels, train.input_rows % 3)


def test_writing_to_matrix_does_not_change_cache(path, monkeypatch):
    read_split(path)[0].documents.features[:] = 0
    monkeypatch.setattr(readers, "read_svmlight", None)
    assert read_last_row(path) == [2, 1999]


def test_change_with_equal_size_and_mtime_replaces_entry(path, cache_directory):
    assert read_last_row(path) == [2, 1999]
    status = path.stat()
    while path.stat().st_ctime_ns == status.st_ctime_ns:  # The file clock has a coarse resolution.
        path.write_text(path.read_text().replace("2:1999", "2:7777"))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert read_last_row(path) == [2, 7777]
    assert len(list(cache_directory.iterdir())) == 1


def test_changed_group_file_invalidates_entry(write_file):
    path = write_file("f", "1 1:1\n" * 20_000)
    for size in (5, 7):
        write_file("f.query", f"{size}\n{20_000 - size}\n")
        assert read_split(path)[0].offsets[1] == size


def test_concurrent_readers_store_one_entry(path, cache_directory):
    with ThreadPoolExecutor(4) as executor:
        assert list(executor.map(read_last_row, [path] * 4)) == [[2, 1999]] * 4
    assert len(list(cache_directory.iterdir())) == 1
