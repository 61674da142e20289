import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ltr_cli
from tests.helpers import read_npz

DATASET = {"name": "synthetic", "queries": 60, "features": 6, "documents": 12}
CLICKS = {"sessions": 3000, "top_k": 5, "policy": "shuffle", "explore": 0.3}
LINEAR = {"model": "linear", "loss": "ranknet"}


def write_spec(name, **content):
    Path(name).write_text(json.dumps(content))
    return name


@pytest.fixture
def simulate_logs(ltr):
    def simulate(learners=None, **files):
        keys = {"dataset": DATASET, "clicks": CLICKS, "skyline": None}
        write_spec("sim.yaml", learners=learners or {"default": {}}, **keys)
        for split, output_path in files.items():
            ltr("clicks", "simulate", "sim.yaml", "--split", split, "--out", output_path)

    return simulate


def test_imported_simulation_gives_same_counts_and_rankers(ltr, simulate_logs):
    learners = {
        "default": {"propensity": "estimated"},
        "ips": LINEAR | {"estimator": "ips", "propensity": [1, 0.5, 0.3]},
        "dla": {"model": "linear", "estimator": "dla", "rounds": 5},
        "pairs": {"model": "linear", "estimator": "pairwise_debiasing", "rounds": 5},
    }
    simulate_logs(learners, train="train.parquet", valid="valid.csv")
    clicks = {"log": "train.parquet", "valid": "valid.csv"}
    simulated_run = ltr_cli.run("sim.yaml")
    imported_run = ltr_cli.run({"dataset": DATASET, "clicks": clicks, "learners": learners})
    for split in ("train", "valid"):
        expected, actual = (
            read_npz(run.path / f"clicks/{split}.npz") for run in (simulated_run, imported_run)
        )
        for column in expected:
            assert_array_equal(actual[column], expected[column])
    rows = np.random.default_rng(0).random((50, 6))
    for name in learners:
        expected, actual = (
            run.load_ranker(name).predict(rows) for run in (simulated_run, imported_run)
        )
        assert_allclose(expected, actual, atol=0 if name in ("default", "ips") else 1e-4, rtol=0)
    assert imported_run.metrics["default"] == simulated_run.metrics["default"]
    assert imported_run.summary["floor"] == "naive"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("clicks.features=[]", "chooses no features"),
        ("learners.a.propensity=known", "clicks.columns.propensity"),
        ("learners.naive.estimator=ips", "corrects nothing"),
        ("clicks.columns.clik=x", "Did you mean 'click'"),
        ("clicks.test=log.csv", "listed twice"),
        ("clicks.split=time", "no column of times"),
        ("seed=1", "too few queries"),
    ],
)
def test_invalid_spec_raises_user_error(override, message, ltr, small_log):
    write_spec("real.yaml", clicks={"log": "log.csv", "features": "price"})
    assert message in ltr("run", "real.yaml", override, status=2).err


def test_check_summarises_log(ltr, small_log):
    small_log.rename({"doc": "sku"}).write_csv("log.csv")
    summary = json.loads(ltr("clicks", "check", "log.csv", "-c", "doc=sku", "--json").out)
    assert summary["by_rank"]["click_rate"] == [0.25, 0.5]
    assert summary["sessions_per_query"] == {"min": 1, "median": 2, "max": 3}
    assert (summary["documents"], summary["documents_at_several_ranks"]) == (4, 2)
    assert "identifiable: yes" in ltr("clicks", "check", "log.csv", "-c", "doc=sku").out


def test_propensity_file_is_usable_in_spec(ltr, simulate_logs):
    simulate_logs(train="log.csv")
    ltr("propensity", "log.csv", "--out", "curve.json", "--plot", "curve.svg")
    curve = json.loads(Path("curve.json").read_text())
    assert curve["method"] == "randomisation"
    assert_allclose(curve["examination"], 1 / np.arange(1, 6), rtol=0.25)
    assert curve["low"][4] < 0.2 < curve["high"][4]
    assert "<svg" in Path("curve.svg").read_text()
    learners = {"custom": LINEAR | {"propensity": "curve.json"}}
    run = ltr_cli.run({"dataset": DATASET, "clicks": CLICKS, "learners": learners, "skyline": None})
    assert run.details["rankers"]["custom"]["examination"] == curve["examination"]


def test_propensity_rejects_unidentifiable_log(ltr, small_log):
    small_log.filter(session="s1").write_csv("log.csv")
    assert "cannot identify position bias" in ltr("propensity", "log.csv", status=2).err


def test_sogou_curve_decreases(ltr, public_data):
    lines = (public_data / "sogou-pscm/train_data").read_text().splitlines()
    rows = [
        (session, query, doc, position, click)
        for session, (query, docs, clicks, *_) in enumerate(line.split("\t") for line in lines)
        for position, (doc, click) in enumerate(zip(docs.split(), clicks.split(), strict=True))
    ]
    names = ["session", "query", "doc", "position", "click"]
    pl.DataFrame(rows, names, orient="row").write_csv("sogou.csv")
    curve = json.loads(ltr("propensity", "sogou.csv", "--resamples", 0, "--json").out)
    assert curve["method"] == "all_pairs"
    assert 0 < curve["examination"][9] < curve["examination"][2] < 1


def test_check_joins_events_from_option(ltr, small_log):
    small_log.drop("click").write_csv("log.csv")
    clicks = small_log.filter(click=1).select("session", "doc")
    clicks.vstack(pl.DataFrame({"session": "s9", "doc": "a"})).write_csv("events.csv")
    result = ltr("clicks", "check", "log.csv", "--events", "events.csv", "--json")
    summary = json.loads(result.out)
    assert (summary["clicks"], summary["events"], summary["events_without_page"]) == (3, 4, 1)
    assert "1 have no page" in result.err


def test_check_accepts_personalisation_spec(ltr, small_log):
    small_log.with_columns(user="session", time=1).write_csv("log.csv")
    clicks = {"log": "log.csv", "features": "price", "propensity": [1]}
    write_spec("users.yaml", users={}, clicks=clicks, learners={"adapted": {}})
    assert json.loads(ltr("clicks", "check", "users.yaml", "--json").out)["sessions"] == 4


def test_propensity_never_replaces_inputs_or_foreign_files(ltr, small_log):
    Path("log.json").write_text(json.dumps(small_log.to_dicts()))
    arguments = "propensity", "log.json", "--resamples", 0, "--out"
    assert "is an input" in ltr(*arguments, "log.json", "--force", status=2).err
    Path("curve.json").write_text("{}")
    assert "--force" in ltr(*arguments, "curve.json", status=2).err
    ltr(*arguments, "curve.json", "--force")
    ltr(*arguments, "curve.json")


@pytest.mark.parametrize("command", [["clicks", "check"], ["interleave"]])
def test_role_with_two_columns_is_refused(ltr, small_log, command):
    result = ltr(*command, "log.csv", "-c", "query=query", "-c", "query=session", status=2)
    assert "two columns, query and session" in result.err


def test_data_check_refuses_repeated_key(ltr, small_log):
    keys = ["--set", "duplicates=keep", "--set", "dataset.duplicates=drop"]
    assert "two values" in ltr("data", "check", "log.csv", *keys, status=2).err
