"""Warnings for features and click rates that differ from those in training."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import ltr_cli
from ltr_cli.click_logs.load import import_log
from ltr_cli.click_logs.options import LogOptions
from ltr_cli.data.dataset import Columns, Documents
from ltr_cli.data.load import load_dataset
from ltr_cli.data.options import DatasetOptions
from ltr_cli.rankers.drift import find_drift
from ltr_cli.rankers.profile import FeatureProfile

NAMES = ["price", "rating", "discount", "distance"]


def generate_documents(seed, query_count, list_length=10):
    """`price` is heavy-tailed, `discount` mostly 0, and `distance` is set, or missing, by query."""
    rng, shape = np.random.default_rng(seed), (query_count, list_length)
    distances = np.where(rng.random(query_count) < 0.3, np.nan, rng.lognormal(size=query_count))
    columns = [
        rng.lognormal(3, 1, shape),
        rng.uniform(0, 5, shape),
        rng.random(shape) * (rng.random(shape) < 0.3),
        np.repeat(distances, list_length),
    ]
    features = np.column_stack([column.ravel() for column in columns]).astype(np.float32)
    return Documents(features, np.arange(query_count + 1) * list_length)


def find_changes(documents):
    train = generate_documents(0, 200)
    profile = FeatureProfile.fit(train.features, train.offsets)
    return find_drift(profile, Columns(None, NAMES), documents)


@pytest.mark.parametrize(
    ("name", "factor", "query_count", "expected"),
    [
        ("price", np.nan, 1, "is missing in 100% of rows (0% in training)"),
        ("distance", np.nan, 30, "is missing in 100% of rows"),
        ("price", 100, 1, "median"),
        ("price", 0.01, 30, "median"),
        ("rating", 20, 1, "median"),
        ("rating", 0.01, 30, "median"),
        ("rating", 0, 30, "is always 0"),
        ("discount", 100, 100, "median"),
    ],
)
def test_changed_feature_is_reported(name, factor, query_count, expected):
    documents = generate_documents(1, query_count, list_length=20)
    documents.features[:, NAMES.index(name)] *= factor
    changes = find_changes(documents)
    assert list(changes) == [name]
    assert expected in changes[name]


def test_unchanged_features_are_not_reported():
    for seed in range(1, 121):
        query_count, list_length = [(1, 5), (1, 100), (3, 10), (100, 10)][seed % 4]
        assert find_changes(generate_documents(seed, query_count, list_length)) == {}


@pytest.mark.parametrize("name", ["mq2008", "mq2008-agg", "mslr-sample"])
def test_public_splits_and_single_queries_are_not_reported(name, public_data):
    dataset = load_dataset(DatasetOptions(path=public_data / name))
    profile = FeatureProfile.fit(dataset.train.documents.features, dataset.train.offsets)
    queries = np.arange(len(dataset.test.query_ids))[:, None]
    for split in (dataset.valid, dataset.test, *map(dataset.test.take, queries)):
        assert find_drift(profile, dataset.columns, split.documents) == {}


def test_run_and_predict_warn_of_drift(ltr, caplog):
    for seed, name in enumerate(["train", "test"]):
        frame = pl.DataFrame(generate_documents(seed, 40).features, NAMES).with_columns(
            qid=np.arange(400) // 10 + 100 * seed,
            label=(pl.col("rating") > 3).cast(pl.Int8),
            price=pl.col("price") * 100**seed,
            stock=pl.lit(np.nan),
        )
        frame.write_parquet(f"{name}.parquet")
    dataset = {"train": "train.parquet", "test": "test.parquet"}
    run = ltr_cli.run({"dataset": dataset, "learners": {"svm": {"method": "ranksvm"}}})
    assert "drift in the test split: price is" in caplog.text
    assert "the valid split" not in caplog.text
    assert "missing in every training row have no effect: stock" in caplog.text
    assert "drift" not in ltr("predict", run.path, "train.parquet").err
    result = ltr("predict", run.path, "test.parquet")
    assert "drift in test.parquet: price is" in result.err

    (model_path,) = run.path.rglob("*svm.npz")
    replace(ltr_cli.load(model_path), profile=None).save("old.npz")
    Path("old.npz").replace(model_path)
    unchecked = ltr("predict", run.path, "test.parquet")
    assert unchecked.out == result.out
    assert "drift" not in unchecked.err


@pytest.mark.parametrize(
    ("sessions_per_day", "outage_days", "expected"),
    [
        (40, [], None),
        (1, [], None),
        (40, [10, 11, 12], "2026-03-11 to 2026-03-13 (no clicks in 600 impressions)"),
        (40, range(10, 30), "2026-03-11 to 2026-03-30 (no clicks in 4,000 impressions)"),
    ],
)
def test_days_without_clicks_are_reported(sessions_per_day, outage_days, expected):
    sessions, ranks = np.divmod(np.arange(30 * sessions_per_day * 5), 5)
    days = sessions // sessions_per_day
    rates = 0.3 / (ranks + 1) * np.where(days % 7 < 2, 1.5, 1) * ~np.isin(days, outage_days)
    log = {"session": sessions, "query": sessions % 9, "doc": ranks, "position": ranks + 1}
    log["click"] = np.random.default_rng(0).random(len(days)) < rates
    log["time"] = np.datetime64("2026-03-01T12", "ms") + days.astype("timedelta64[D]")
    notes = import_log(LogOptions(log=pl.DataFrame(log))).statistics.notes
    assert [expected in note for note in notes] == ([True] if expected else [])
