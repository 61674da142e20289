"""The benchmarks with real clicks, on synthetic files in their layouts."""

import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import ltr_cli
from ltr_cli.click_logs.load import import_log
from ltr_cli.core.errors import UserError
from ltr_cli.data.benchmarks.archives import add_benchmark
from ltr_cli.data.load import load_dataset, read_split
from ltr_cli.data.options import DatasetOptions
from ltr_cli.experiments.kinds import read_spec
from tests.click_benchmark_files import (
    BAIDU_FEATURES,
    SESSION_COUNT,
    WRITERS,
    write_baidu_files,
    write_ultra_files,
)

DOWNLOAD = Path("download")


@pytest.fixture(autouse=True)
def use_working_directory(ltr, monkeypatch):
    monkeypatch.delenv("LTR_DATA", raising=False)


def import_spec(content):
    spec = read_spec(content)
    return import_log(spec.clicks, spec.dataset)


def count_sessions(imported, *splits):
    return sum(imported.splits[split].log.query_sessions.sum() for split in splits)


@pytest.mark.parametrize("name", WRITERS)
def test_added_benchmark_trains_on_clicks_and_tests_on_grades(name, ltr):
    spec = {"dataset": {"name": name}, "learners": {"ips": {"method": "propensity_svm"}}}
    with pytest.raises(UserError, match=f"ltr data add {name}"):
        import_spec(spec)
    WRITERS[name](DOWNLOAD)
    ltr("data", "add", name, shutil.make_archive("archive", "zip", ".", DOWNLOAD))
    states = {e["name"]: e["state"] for e in json.loads(ltr("data", "list", "--json").out)}
    assert states[name] == "present"
    run = ltr_cli.run(spec)
    assert run.summary["dataset"] == name
    assert run.metrics["ips"]["ndcg@10"] > 0.9  # A random order scores about 0.7.
    assert read_spec(run.spec).clicks == read_spec(spec).clicks
    assert "sessions" in ltr("clicks", "check", name).out.lower()


@pytest.mark.parametrize(
    ("name", "missing_file"),
    [("baidu-ultr", "parts/validation.feather"), ("tiangong-ultr", "train/train.labels")],
)
def test_incomplete_download_is_refused(name, missing_file):
    WRITERS[name](DOWNLOAD)
    (DOWNLOAD / missing_file).unlink()
    with pytest.raises(UserError, match=Path(missing_file).name):
        add_benchmark(name, DOWNLOAD)
    assert not Path("data", name).exists()


def test_baidu_parts_keep_their_pages_and_position_gaps():
    write_baidu_files(DOWNLOAD)
    imported = import_spec({"clicks": {"log": str(DOWNLOAD)}})
    assert imported.columns.names == BAIDU_FEATURES
    assert count_sessions(imported, "train", "valid") == 2 * SESSION_COUNT
    assert count_sessions(imported, "test") == SESSION_COUNT
    log, rows = imported.splits["test"].log, pl.read_ipc(DOWNLOAD / "parts/part-0_split-0.feather")
    expected = np.bincount(rows["position"], rows["click"])[1:]
    assert log.sum_by_rank(log.clicks).tolist() == expected.tolist()
    labels = pl.read_ipc(DOWNLOAD / "parts/validation.feather")["label"].to_numpy()
    assert (imported.labelled.labels == labels[imported.labelled.input_rows]).all()


def test_baidu_features_may_be_the_embedding_but_not_an_outcome():
    write_baidu_files(DOWNLOAD, parts=[0], embedding_size=768)
    dataset = {"name": "baidu-ultr", "path": str(DOWNLOAD)}
    clicks = {"features": ["bm25", "query_document_embedding"]}
    imported = import_spec({"dataset": dataset, "clicks": clicks})
    assert count_sessions(imported, "train", "valid") == SESSION_COUNT
    for split in (imported.splits["train"].split, imported.labelled):
        features = split.documents.features
        assert features.shape[1] == 769
        np.testing.assert_allclose(features[:, -1], features[:, 0], atol=2e-3)
    with pytest.raises(UserError, match="'displayed_time' is recorded after the click"):
        read_spec({"dataset": dataset, "clicks": {"features": ["bm25", "displayed_time"]}})


def write_ultra_split(features, lists, labels):
    for suffix, text in {"feature": features, "init_list": lists, "labels": labels}.items():
        Path(f"x.{suffix}").write_text(text)


def test_ultra_lists_select_feature_lines():
    features = "a 1:1 2:5 3:7 4:9\r\nb\r\nunlisted 1:3\r\na 1:4\r\n"
    write_ultra_split(features, "q 3 1 0\r\nempty\r\nr 1 \r\n\r\n", "q 2.0 0 1\nempty\nr 3\n")
    Path("settings.json").write_text('{"feature_size": 3, "removed_feature_ids": [2]}')
    split, columns = read_split("x.feature")
    assert (columns.ids, split.query_ids.tolist()) == ([1, 2, 3], ["q", "r"])
    assert split.documents.features.tolist() == [[4, 0, 0], [0, 0, 0], [1, 0, 7], [0, 0, 0]]
    assert split.labels.tolist() == [2, 0, 1, 3]
    assert sorted(split.doc_ids[:3]) == ["a", "a@2", "b"]


@pytest.mark.parametrize(
    ("lists", "labels", "message"),
    [
        ("q 0 2\n", "q 0 1\n", "x.init_list, line 1 has an index outside 0 to 1"),
        ("q 0 b\n", "q 0 1\n", "x.init_list, line 1 has a value that is not an integer"),
        ("q 0\nr 1\n", "q 0\nr 1 1\n", "x.labels, line 2 does not match"),
        ("q 0\nr 1\n", "r 0\nq 1\n", "x.labels, line 1 does not match"),
        ("q 0\nr 1\n", "q 0\n", "x.labels has 1 lines"),
        ("", "", "lists no documents"),
    ],
)
def test_inconsistent_ultra_files_are_refused(lists, labels, message):
    write_ultra_split("a 1:1\nb 1:2\n", lists, labels)
    with pytest.raises(UserError, match=message):
        read_split("x.feature")


def test_ultra_directory_of_clicks_is_a_log():
    write_ultra_files(DOWNLOAD)
    imported = import_spec({"clicks": {"log": str(DOWNLOAD)}})
    assert count_sessions(imported, "train", "valid") == SESSION_COUNT
    logs = [split.log for split in imported.splits.values()]
    expected = np.loadtxt(DOWNLOAD / "train/train.labels")[:, 1:].sum(axis=0)
    assert sum(log.sum_by_rank(log.clicks) for log in logs).tolist() == expected.tolist()
    with pytest.raises(UserError, match=r"they are clicks.*clicks\.log"):
        load_dataset(DatasetOptions(path=DOWNLOAD, query_ids="per_file"))


def test_ultra_directory_of_grades_is_a_dataset():
    write_ultra_files(DOWNLOAD, has_clicks=False)
    dataset = load_dataset(DatasetOptions(path=DOWNLOAD, query_ids="per_file"))
    expected = np.loadtxt(DOWNLOAD / "test/test.labels")[:, 1:].ravel()
    assert dataset.test.labels.tolist() == expected.tolist()
    with pytest.raises(UserError, match=r"not a click.*dataset\.path"):
        import_spec({"clicks": {"log": str(DOWNLOAD)}})
