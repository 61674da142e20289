"""Value, segments, `ltr gate`, judgments and exploration plans, on synthetic logs."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import ltr_cli
from benchmarks.offline_logs import Scenario, load_dataset
from benchmarks.offline_planning import MARGIN, check_forecasts
from benchmarks.offline_value import Shop
from tests.experiments.shop_fixtures import FEATURES, generate_log, generate_rows


@pytest.fixture(scope="module")
def shop_run(tmp_path_factory):
    shop, directory = Shop(0, 300, 30_000), tmp_path_factory.mktemp("shop")
    learners = {"default": {}, "clicks": {"objective": "clicks"}}
    return shop, ltr_cli.run(
        shop.build_spec(directory) | {"learners": learners}, out=directory / "run"
    )


def test_value_ranges_cover_truth_overall_and_by_segment(shop_run):
    shop, run = shop_run
    entries, queries = run.read_json("offline_evaluation")["rankers"], run.query_ids.astype(int)
    truths = {}
    for name in ("default", "clicks"):
        scores, entry = run.load_ranker(name).predict(shop.features), entries[name]
        truths[name] = shop.compute_true_change(scores, queries)
        assert entry["value"]["lower_bound"] < truths[name] < entry["value"]["upper_bound"]
        assert entry["segments"]["device"].keys() == {"desktop", "mobile"}
        for device, segment in entry["segments"]["device"].items():
            truth = shop.compute_true_change(scores, queries, [device])
            assert segment["value"]["lower_bound"] < truth < segment["value"]["upper_bound"]
    assert truths["default"] > truths["clicks"] + 0.1
    desktop, mobile = entries["default"]["segments"]["device"].values()
    assert mobile["value"]["relative_change"] > 1.5 * desktop["value"]["relative_change"]


def test_gate_exit_status_follows_ranker_objective(ltr, shop_run):
    path = shop_run[1].path
    decision = json.loads(ltr("gate", path, "--json").out)
    assert (decision["objective"], decision["conclusion"]) == ("value", "better")
    assert "better" in ltr("gate", path, "--ranker", "clicks", "--against", "default").out
    assert "unknown baseline" in ltr("gate", path, "--against", "defualt", status=2).err
    assert "not a finished run" in ltr("gate", ".", status=2).err


@pytest.fixture
def two_item_log(ltr):
    """Production shows the item that earns more first, and the other one gets more clicks."""
    rows = [
        (query, doc, position, flag, count, clicks, clicks * price, doc)
        for query in range(30)
        for doc, (rate, price) in enumerate([(0.2, 100), (0.5, 10)])
        for position, flag, count in ((doc + 1, 0, 4000), (1, 1, 600), (2, 1, 600))
        for clicks in [round(count * rate / position)]
    ]
    names = ["query", "doc", "position", "randomised", "impressions", "clicks", "revenue", "cheap"]
    log = pl.DataFrame(rows, names, orient="row")
    log.write_csv("log.csv")
    Path("spec.yaml").write_text(
        "clicks: {log: log.csv, features: cheap, columns: {value: revenue}}"
    )
    return log


def test_run_reports_rising_clicks_with_falling_value(ltr, two_item_log):
    output = ltr("run", "spec.yaml", "learners.a.objective=clicks", "--out", "run")
    assert "a: clicks rise by 33" in output.err
    entry = ltr_cli.Run(Path("run")).read_json("offline_evaluation")["rankers"]["a"]
    assert entry["value"]["relative_change"] == pytest.approx(15 / 22.5 - 1, abs=0.01)
    assert (entry["conclusion"], entry["value"]["conclusion"]) == ("better", "worse")
    ltr("gate", "run", "--ranker", "reranker", status=3)


def test_gate_exits_with_1_for_worse_ranker(ltr, two_item_log):
    two_item_log.with_columns(query=pl.col("query") + 100, cheap=1 - pl.col("cheap")).write_csv(
        "test.csv"
    )
    ltr("run", "spec.yaml", "clicks.test=test.csv", "--out", "run")
    assert "worse: default changes value" in ltr("gate", "run", status=1).out


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["learners.a.method=dla"], "objective: clicks"),
        (["clicks.columns.value=null", "learners.a.objective=value"], "clicks.columns.value"),
    ],
)
def test_inapplicable_objective_is_refused(ltr, two_item_log, overrides, message):
    assert message in ltr("run", "spec.yaml", *overrides, status=2).err


def test_judgments_match_attraction_in_each_format(ltr, two_item_log):
    ltr("clicks", "export-judgments", "log.csv", "--out", "judgments.csv")
    table = pl.read_csv("judgments.csv")
    first, second = table.filter(query=0).sort("docid").iter_rows(named=True)
    assert second["estimate"] / first["estimate"] == pytest.approx(2.5, rel=0.02)
    assert first["estimate_lower"] < first["estimate"] < first["estimate_upper"]
    assert (first["rating"], second["rating"]) == (0, 2)
    ltr("clicks", "export-judgments", "log.csv", "--out", "qrels.txt")
    assert Path("qrels.txt").read_text().splitlines()[:2] == ["0 0 0 0", "0 0 1 2"]
    Path("run.txt").write_text("0 Q0 0 1 2 a\n0 Q0 1 2 1 a\n1 Q0 1 1 2 a\n1 Q0 0 2 1 a\n")
    outputs = [
        ltr("eval", "--qrels", name, "--run", "run.txt").out
        for name in ("judgments.csv", "qrels.txt")
    ]
    assert outputs[0] == outputs[1]
    ltr("clicks", "export-judgments", "log.csv", "--out", "quepid.csv", "--format", "quepid")
    assert Path("quepid.csv").read_text().splitlines()[:2] == ["query,docid,rating", "0,0,0"]
    ltr("clicks", "export-judgments", "log.csv", "--out", "log.csv", "--force", status=2)


@pytest.mark.parametrize("is_explored", [True, False])
def test_judgment_bounds_cover_true_relevance(ltr, is_explored):
    rng = np.random.default_rng(0)
    relevance = rng.beta(2, 5, (200, 5))
    ranks = np.argsort(np.argsort(-relevance - 0.2 * rng.normal(size=(200, 5)))) + 1
    rows = [
        (query, doc, position, flag, count, rng.binomial(count, relevance[query, doc] / position))
        for query, doc in np.ndindex(200, 5)
        for position, flag, count in [(ranks[query, doc], 0, 300)]
        + [(k, 1, 6) for k in range(1, 6) if is_explored]
    ]
    names = ["query", "doc", "position", "randomised", "impressions", "clicks"]
    pl.DataFrame(np.array(rows), names).write_csv("log.csv")
    ltr("clicks", "export-judgments", "log.csv", "--out", "judgments.csv")
    table = pl.read_csv("judgments.csv").sort("query", "docid")
    expected = (relevance / np.average(relevance, weights=1 / ranks)).ravel()
    assert (
        pl.Series(expected).is_between(table["estimate_lower"], table["estimate_upper"]).mean()
        > 0.9
    )
    assert np.corrcoef(expected, table["estimate"])[0, 1] > 0.85


def test_planned_exploration_reaches_margin_at_forecast_cost():
    results = list(check_forecasts(load_dataset("synthetic", 300), Scenario(0, "none"), 8))
    assert {forecast.design.kind for forecast, _, _ in results} == {"swap", "shuffle"}
    for forecast, errors, loss in results:
        assert MARGIN / 10 < np.sqrt(np.mean(errors**2)) < MARGIN / 1.5
        assert 0.8 * forecast.min_loss <= loss <= 1.2 * forecast.max_loss


def test_plan_needs_sessions_only_without_exploration(ltr, two_item_log):
    assert "No more exploration" in ltr("clicks", "plan-exploration", "spec.yaml").out
    counts = pl.col("impressions", "clicks")
    two_item_log.filter(randomised=0).with_columns(counts // 10).write_csv("log.csv")
    loose, tight = (
        json.loads(ltr("clicks", "plan-exploration", "log.csv", "--json", "--margin", margin).out)
        for margin in (0.02, 0.01)
    )
    assert tight["recommended"]["sessions"] / loose["recommended"]["sessions"] == pytest.approx(
        4, rel=0.3
    )


def test_range_stays_narrow_when_feature_varies_by_session(tmp_path):
    """Every page is shuffled, so only the features can tell whether there is trust bias."""
    log = generate_log(generate_rows(), range(6))
    log.with_columns(noise=np.random.default_rng(0).normal(size=len(log))).write_parquet(
        tmp_path / "log.parquet"
    )
    clicks = {"log": tmp_path / "log.parquet", "features": [*FEATURES, "noise"], "test_days": 3}
    run = ltr_cli.run({"clicks": clicks | {"refit": False}}, out=tmp_path / "run")
    entry = run.read_json("offline_evaluation")["rankers"]["default"]
    assert entry["conclusion"] == "better"
    assert entry["upper_bound"] - entry["lower_bound"] < 0.35
