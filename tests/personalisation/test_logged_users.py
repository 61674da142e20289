from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from ltr_cli import api
from ltr_cli.core.errors import UserError
from ltr_cli.evaluation.significance import interval
from ltr_cli.experiments.kinds import read_spec

FEATURES = ["quality", "price", "noise"]


@pytest.fixture(scope="module")
def tables():
    """Everyone likes quality. Even users like a high price, and odd users a low one."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(60 * 6, 3)).round(3)
    documents = pl.DataFrame(values, schema=FEATURES).with_columns(
        query=np.repeat(np.arange(60), 6), doc=np.arange(360), label=(values[:, 0] > 0) * 1
    )
    users, pages = np.divmod(np.repeat(np.arange(200 * 12), 6), 12)
    queries = np.repeat(rng.integers(60, size=2400), 6)
    rows = queries * 6 + rng.permuted(np.tile(np.arange(6), (2400, 1)), axis=1).ravel()
    positions = np.tile(np.arange(1, 7), 2400)
    attraction = 1 / (1 + np.exp(-values[rows, 0] - 2 * (-1) ** users * values[rows, 1]))
    log = (
        documents[rows]
        .drop("label")
        .with_columns(
            user=pl.Series([f"é {user}" for user in users]),
            time=pl.Series([datetime(2024, 1, 1) + timedelta(int(page)) for page in pages]),
            position=positions,
            click=(rng.random(len(rows)) < attraction / positions) * 1,
        )
    )
    return documents, log


@pytest.fixture
def spec(tables, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tables[0].write_csv("labelled.csv")
    tables[0].drop("label").write_csv("features.csv")
    tables[1].write_csv("log.csv")
    clicks = {"log": "log.csv", "features": FEATURES}
    return {"users": None, "clicks": clicks, "learners": {"adapted": {"groups": 3, "rho": 1}}}


JOINED = "clicks.features=[]", f"dataset.columns.features={FEATURES}"


@pytest.mark.parametrize(
    ("changes", "source"),
    [
        ((), "earlier clicks"),
        (("dataset.train=labelled.csv",), "labels"),
        (("dataset.train=labelled.csv", *JOINED), "labels"),
        (("dataset.train=features.csv", *JOINED), "earlier clicks"),
    ],
)
def test_adaptation_recovers_logged_user_tastes(spec, ltr, changes, source):
    run = api.run(spec, *changes, out="run")
    assert not run.summary["synthetic"]
    assert source in run.summary["notes"][0]
    assert "do not measure relevance" in " ".join(run.summary["notes"])
    assert interval(run.per_query("adapted", "map") - run.per_query("global", "map"))[1] > 0
    np.testing.assert_allclose(run.details["examination"], 1 / np.arange(1, 7), atol=0.1)
    assert read_spec(run.spec).to_resolved_dict() == run.spec

    pl.DataFrame({"query": 1, "quality": 0, "price": [-1, 1], "noise": 0}).write_csv("new.csv")

    def compute_score_difference(user):
        out = ltr("predict", "run", "new.csv", "--ranker", "adapted", "--user", f"é {user}").out
        return np.diff(np.loadtxt(out.split()))[0]

    assert np.mean([compute_score_difference(user) * (-1) ** user > 0 for user in range(12)]) > 0.8


def test_results_are_independent_of_row_order(spec, tables):
    first = api.run(spec, out="first")
    tables[1].sample(fraction=1, shuffle=True, seed=0).write_csv("log.csv")
    assert api.run(spec, out="second").summary == first.summary


def test_tuning_is_independent_of_test_user_clicks(spec, tables):
    first = api.run(spec, out="first")
    tested = pl.col("user").is_in(first.query_ids.tolist())
    click = pl.when(tested).then(1 - pl.col("click")).otherwise("click")
    tables[1].with_columns(click=click).write_csv("log.csv")
    second = api.run(spec, out="second")
    assert second.summary["test_digest"] != first.summary["test_digest"]
    for key in ("rankers", "examination"):
        assert second.details[key] == first.details[key]


def test_online_protocol_accepts_time_varying_features(spec, tables):
    drift = pl.col("noise") + pl.col("time").dt.day() / 100
    tables[1].with_columns(drift).write_csv("log.csv")
    run = api.run(spec, "protocol.kind=online", out="run")
    assert "all_pairs" in run.summary["notes"][0]
    assert run.metrics["adapted"]["map"] > run.metrics["global"]["map"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("users.tastes=shared", "come from the log"),
        ("clicks.features=[]", "chooses no features"),
        ("learners={clrank: {}}", "needs labelled queries"),
        ("clicks.propensity=known", "only simulated users"),
        ("clicks.columns.user=time", "only 0 of"),
    ],
)
def test_invalid_spec_raises_user_error(spec, change, message):
    with pytest.raises(UserError, match=message):
        api.run(spec, "clicks.columns.time=time", change, out="run")
