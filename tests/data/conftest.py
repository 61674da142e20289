import logging

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from ltr_cli.data.load import load_dataset
from ltr_cli.data.options import DatasetOptions


@pytest.fixture
def write_file(tmp_path):
    """Writes a file in the test's directory, exactly as given."""

    def write_file(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file


@pytest.fixture
def format_queries():
    """svmlight text with three documents for each id. Feature 2 is the id."""

    def format_queries(ids, offset=0):
        rows = (f"{doc} qid:{id} 1:{doc + offset} 2:{id}\n" for id in ids for doc in range(3))
        return "".join(rows)

    return format_queries


@pytest.fixture
def frame():
    """30 queries of 6 documents. `signal` is the label plus noise."""
    rng, rows = np.random.default_rng(0), np.arange(180)
    labels = rng.integers(3, size=180)
    return pl.DataFrame(
        {
            "qid": [f"q{row // 6}" for row in rows],
            "doc_id": [f"d{row % 6}" for row in rows],
            "label": labels,
            "signal": (labels + rng.normal(size=180)).round(3),
            "noise": rng.random(180).round(3),
        }
    )


@pytest.fixture
def load_frames(tmp_path):
    """Loads a dataset whose data frames are first saved as `suffix`. `txt` is svmlight."""

    def save_frame(name, frame, suffix):
        path = tmp_path / f"{name}.{suffix}"
        if suffix != "txt":
            writer = {"jsonl": "ndjson", "feather": "ipc"}.get(suffix, suffix)
            getattr(frame, f"write_{writer}")(path)
            return path
        features = frame.drop("qid", "doc_id", "label", strict=False)
        with path.open("w") as file:
            for row, values in zip(frame.iter_rows(named=True), features.rows(), strict=True):
                pairs = (f"{number}:{value}" for number, value in enumerate(values, 1))
                comment = f"# {row['doc_id']} a title" if "doc_id" in row else ""
                print(row["label"], f"qid:{row['qid']}", *pairs, comment, file=file)
        return path

    def load_frames(suffix="csv", **options):
        for key, value in options.items():
            if isinstance(value, pl.DataFrame):
                options[key] = save_frame(key, value, suffix)
        return load_dataset(DatasetOptions(**options))

    return load_frames


@pytest.fixture
def assert_same_splits():
    """Compares the features, labels and grouping of the named splits of two datasets."""

    def assert_same_splits(actual, expected, names=("train", "valid", "test")):
        for name in names:
            split, expected_split = getattr(actual, name), getattr(expected, name)
            assert_array_equal(split.documents.features, expected_split.documents.features)
            assert_array_equal(split.labels, expected_split.labels)
            assert_array_equal(split.offsets, expected_split.offsets)

    return assert_same_splits


@pytest.fixture
def log(caplog):
    caplog.set_level(logging.INFO, "ltr")
    return caplog
