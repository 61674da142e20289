"""`ltr run` on a click log: the offline test and `reranker`, on synthetic users."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import polars as pl
import pytest
from numpy.testing import assert_allclose

import ltr_cli
from benchmarks.offline_coverage import evaluate_log
from benchmarks.offline_logs import Scenario, SimulatedLog, load_dataset
from ltr_cli.experiments.kinds import read_spec

LINEAR = {"model": "linear", "loss": "ranknet"}
DATA = load_dataset("synthetic", 300)


def write_spec(name, **content):
    Path(name).write_text(json.dumps(content, default=str))
    return name


@pytest.mark.parametrize(
    ("scenario", "expected_conclusion", "min_reranker_change"),
    [
        (Scenario(1, "none"), "inconclusive", -0.01),
        (Scenario(0, "none"), "inconclusive", 0.03),
        (Scenario(1, "swaps", sessions_per_query=150), "worse", -0.01),
        (Scenario(0, "shuffles"), "better", 0.03),
        (Scenario(1, "shuffles", {"model": "trust"}), "worse", -0.01),
        (Scenario(0, "shuffles", {"model": "cascade"}), "inconclusive", -0.01),
        (Scenario(1, "none", period_count=3, drift=0.3), "inconclusive", -0.01),
        (Scenario(0.5, "shuffles", has_unshown_candidates=True), "inconclusive", -0.01),
    ],
)
def test_ranges_cover_truth_and_reranker_is_safe(
    scenario, expected_conclusion, min_reranker_change
):
    default, reranker = evaluate_log(DATA, scenario, seed=0)
    for row in (default, reranker):
        assert row["lower_bound"] - 1e-4 <= row["truth"] <= row["upper_bound"] + 1e-4
    assert default["conclusion"] == expected_conclusion
    assert reranker["truth"] > min_reranker_change


@pytest.fixture
def random_order_log(ltr):
    """1,000 queries with one session each, whose four results are in a random order."""
    rng = np.random.default_rng(0)
    relevance, position = rng.random(4000), np.tile([1, 2, 3, 4], 1000)
    columns = {"query": np.arange(4000) // 4, "doc": np.arange(4000), "position": position}
    columns |= {"click": rng.random(4000) < relevance / position, "quality": relevance}
    pl.DataFrame(columns | {"p": 1 / position}).write_csv("log.csv")
    return {"log": "log.csv", "features": "quality"}


def test_logged_propensities_give_closed_form_change(ltr, random_order_log):
    write_spec(
        "spec.yaml",
        clicks=random_order_log | {"columns": {"propensity": "p"}},
        learners={"ips": LINEAR | {"propensity": "known"}, "naive": LINEAR},
        offline={"propensity": "known"},
    )
    output = ltr("run", "spec.yaml", "--out", "run").out
    run = ltr_cli.Run(Path("run"))
    assert list(run.metrics) == ["logged", "naive", "ips", "reranker"]
    assert all(name.startswith("estimated_") for name in run.metrics["ips"])
    assert "not measures of relevance" in " ".join(output.split())
    assert "better" in output
    change = run.read_json("offline_evaluation")["rankers"]["ips"]
    assert list(change) == ["relative_change", "lower_bound", "upper_bound", "conclusion"]
    # The best order has mean relevance 0.8, 0.6, 0.4 and 0.2 at ranks 1 to 4, against 0.5.
    expected = np.average([0.8, 0.6, 0.4, 0.2], weights=1 / np.arange(1, 5)) / 0.5 - 1
    assert change["lower_bound"] < expected < change["upper_bound"]
    assert read_spec("run/spec.yaml") == read_spec("spec.yaml")
    # With one session, a query's value under production is the number of its clicks.
    clicks = dict(pl.read_csv("log.csv").group_by("query").agg(pl.sum("click")).rows())
    expected_clicks = [clicks[int(query)] for query in run.query_ids]
    assert_allclose(run.per_query("logged", "estimated_clicks_dr"), expected_clicks, atol=1e-9)


def test_reranker_predicts_and_exports(ltr, random_order_log):
    ltr("run", write_spec("spec.yaml", clicks=random_order_log), "--out", "run")
    candidates = pl.DataFrame({"production_rank": [1, 2, 4, 5], "quality": [0.1, 0.1, 0.9, 1.0]})
    candidates.write_csv("candidates.csv")
    scores = np.array(
        ltr("predict", "run", "candidates.csv", "--ranker", "reranker").out.split(), float
    )
    assert np.argsort(-scores).tolist() == [2, 0, 1, 3]  # The log never showed rank 5.
    assert_allclose(ltr_cli.load("run", "reranker").predict(candidates), scores, rtol=1e-6)
    ltr("export", "run", "--ranker", "reranker", "--out", "reranker.onnx")
    session = onnxruntime.InferenceSession("reranker.onnx", providers=["CPUExecutionProvider"])
    rows = candidates.select("quality", "production_rank").to_numpy().astype(np.float32)
    assert_allclose(session.run(None, {session.get_inputs()[0].name: rows})[0], scores, atol=1e-4)
    candidates.drop("production_rank").write_csv("candidates.csv")
    error = ltr("predict", "run", "candidates.csv", "--ranker", "reranker", status=2).err
    assert "production_rank" in error


def test_test_clicks_affect_no_ranker(ltr, tmp_path):
    spec = SimulatedLog(DATA, Scenario(0.5, "shuffles", sessions_per_query=20), 0).write(tmp_path)
    log, is_test = pl.read_parquet("log.parquet"), pl.col("query").cast(int) < 60
    log.filter(~is_test).write_parquet("log.parquet")
    log.filter(is_test).write_parquet("first.parquet")
    log.filter(is_test).with_columns(click=1 - pl.col("click")).write_parquet("second.parquet")
    first, second = (ltr_cli.run(spec, f"clicks.test={n}.parquet") for n in ("first", "second"))
    rows = 1 + 2 * np.random.default_rng(0).random((20, 13))
    for name, inputs in (("default", rows[:, :12]), ("reranker", rows)):
        assert_allclose(*(run.load_ranker(name).predict(inputs) for run in (first, second)))
    assert first.read_json("offline_evaluation") != second.read_json("offline_evaluation")


def test_test_log_uses_its_own_curve(ltr):
    for name, examination in (("train", 0.5), ("test", 0.15)):
        rows = [
            (
                query,
                doc,
                position,
                flag,
                count,
                round(count * rate * examination ** (position - 1)),
                doc,
            )
            for query in range(30)
            for doc, rate in enumerate((0.2, 0.5))
            for position, flag, count in ((doc + 1, 0, 4000), (1, 1, 600), (2, 1, 600))
        ]
        names = ["query", "doc", "position", "randomised", "impressions", "clicks", "quality"]
        pl.DataFrame(rows, names, orient="row").write_csv(f"{name}.csv")
    run = ltr_cli.run({"clicks": {"log": "train.csv", "test": "test.csv", "features": "quality"}})
    change = run.read_json("offline_evaluation")["rankers"]["default"]
    assert change["relative_change"] == pytest.approx(0.53 / 0.275 - 1, abs=0.03)


def test_split_by_time_refits_on_latest_clicks(ltr):
    rng = np.random.default_rng(0)
    queries, positions = np.repeat(np.arange(600), 3), np.tile([1, 2, 3], 600)
    quality, is_on_sale = rng.random(1800), (queries >= 420) & (rng.random(1800) < 0.3)
    clicks = rng.random(1800) < np.where(is_on_sale, 0.95, 0.4 * quality / positions)
    columns = {"query": queries, "time": queries, "doc": np.arange(1800), "position": positions}
    features = {"quality": quality, "sale": is_on_sale.astype(int)}
    pl.DataFrame(columns | features | {"click": clicks}).write_csv("log.csv")
    spec = {"clicks": {"log": "log.csv", "features": list(features), "split": "time"}}
    refitted, tested = ltr_cli.run(spec), ltr_cli.run(spec, "clicks.refit=false")
    assert refitted.metrics == tested.metrics
    candidates = np.array([[0.5, 0], [0.5, 1]])
    assert np.diff(refitted.load_ranker().predict(candidates)) > 0.1
    assert np.diff(tested.load_ranker().predict(candidates)) == 0


def test_validation_clicks_never_confirm_gain(ltr):
    dataset = {"name": "synthetic", "queries": 100, "features": 6, "documents": 5}
    clicks = {"sessions": 20_000, "policy": "shuffle", "explore": 0.3}
    write_spec("simulation.yaml", dataset=dataset, clicks=clicks)
    ltr("clicks", "simulate", "simulation.yaml", "--out", "log.csv")
    run = ltr_cli.run({"dataset": dataset, "clicks": {"log": "log.csv"}, "trec_files": True})
    assert run.metrics["reranker"]["ndcg@10"] > 0.5
    changes = run.read_json("offline_evaluation")["rankers"]
    assert changes.keys() == {"naive", "default", "reranker"}
    assert all(change["lower_bound"] <= 0 for change in changes.values())


def test_curve_file_from_regression_does_not_identify_bias(ltr, random_order_log):
    Path("exact.json").write_text('{"examination": [1, 0.5, 0.33, 0.25]}')
    ltr("propensity", write_spec("s.yaml", clicks=random_order_log), "--out", "regression.json")
    for name, expected in (("exact", "better"), ("regression", "inconclusive")):
        run = ltr_cli.run("s.yaml", f"offline.propensity={name}.json")
        assert run.read_json("offline_evaluation")["rankers"]["default"]["conclusion"] == expected


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("evaluation.metrics=map", "`evaluation` needs labelled test data"),
        ("offline.smoothing=shrunk", "applies only if `propensity` names a method"),
        ("clicks.columns.propensity=p", "nothing uses clicks.columns.propensity"),
        ("learners.reranker.method=ranksvm", "reranker"),
    ],
)
def test_ineffective_key_is_refused(override, message, ltr, random_order_log):
    write_spec("spec.yaml", clicks=random_order_log)
    assert message in " ".join(ltr("run", "spec.yaml", override, status=2).err.split())


def test_expedia_is_inconclusive_and_exports(ltr, public_data):
    spec = Path(ltr_cli.__file__).parents[1] / "configs/expedia.yaml"
    Path("data").mkdir()
    Path("data/expedia").symlink_to(public_data / "expedia-icdm2013")
    ltr("run", spec, "--out", "run")
    changes = ltr_cli.Run(Path("run")).read_json("offline_evaluation")["rankers"]
    assert {change["conclusion"] for change in changes.values()} == {"inconclusive"}
    ltr("export", "run", "--out", "ranker.onnx")
    assert len(ltr("predict", "run", "data/expedia/test_df.csv").out.split()) == 2108
