"""`ltr interleave`: the statistics, the simulation and real logs."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy import stats

from ltr_cli.online_learning.comparison import analyse_ab_test, analyse_interleaving
from ltr_cli.online_learning.comparison_simulation import simulate_comparison
from tests.online_learning.test_online_runs import create_pipeline

SPEC = """
dataset: {name: synthetic, queries: 100, features: 6, documents: 15}
initial_ranker: {method: random}
clicks: {sessions: 2000}
learners: {linear: {method: regression}}
skyline: null
"""


def run_interleave(ltr, *arguments):
    return json.loads(ltr("interleave", *arguments, "--json").out)


def create_comparison(*overrides, session_count):
    """Returns traffic, and the scores of a random and of the ideal ranker."""
    pipeline = create_pipeline(*overrides)
    traffic, labels = pipeline.create_traffic("train"), pipeline.data.train.labels
    traffic.periods[0] = np.full(len(traffic.query_ids), session_count // len(traffic.query_ids))
    return traffic, np.array([np.random.default_rng(0).random(len(labels)), labels])


@pytest.fixture
def interleaving_log():
    """30 wins for B, 10 for A and 20 ties. The top result is common to both rankers."""
    clicks = [[1, 0, 1]] * 30 + [[0, 1, 0]] * 10 + [[0, 1, 1]] * 5 + [[1, 0, 0]] * 15
    return pl.DataFrame(
        {
            "session": np.repeat(np.arange(60), 3),
            "position": np.tile([1, 2, 3], 60),
            "team": [None, "A", "B"] * 60,
            "click": np.ravel(clicks),
        }
    )


@pytest.fixture
def ab_log():
    """Each of 200 users repeats one click count in five sessions."""
    users = np.repeat(np.arange(200), 5)
    clicks = np.random.default_rng(0).poisson(1 + np.arange(200) % 2 * 0.8)
    variants = np.where(users % 2, "candidate", "Control")
    return pl.DataFrame({"user_id": users, "variant": variants, "clicks": clicks[users]})


@pytest.mark.parametrize(
    "users", ["{noise: 1}", "{noise: 1, model: cascade}", "{noise: 1, top_k: 3}"]
)
def test_relevance_blind_clicks_give_no_preference(users):
    traffic, scores = create_comparison(f"clicks={users}", session_count=100_000)
    result = simulate_comparison(traffic, scores, np.random.default_rng(0))["interleaving"]
    assert abs(result["preference"]) < 4 * 0.5 / np.sqrt(100_000)
    assert result["wins"] > 20_000


def test_simulated_aa_tests_reject_five_percent():
    traffic, scores = create_comparison(session_count=400)
    rng = np.random.default_rng(0)
    results = [simulate_comparison(traffic, scores[[0, 0]], rng) for _ in range(600)]
    for design in ("interleaving", "ab_test"):
        rate = np.mean([result[design]["conclusion"] != "inconclusive" for result in results])
        assert 0.025 < rate < 0.075, design


def test_aa_tests_with_returning_users_reject_five_percent():
    rng, rejections = np.random.default_rng(0), []
    for _ in range(1000):
        users = np.repeat(np.arange(200), rng.geometric(0.15, 200))
        clicks, is_candidate = (
            rng.poisson(rng.gamma(1, 1, 200)[users]),
            rng.random(200)[users] < 0.5,
        )
        differences = np.rint(rng.normal(size=200)[users] + rng.normal(size=len(users)))
        results = (
            analyse_ab_test(clicks, is_candidate, users),
            analyse_interleaving(differences, users),
            analyse_ab_test(clicks, is_candidate, np.arange(len(users))),
        )
        rejections.append([result["conclusion"] != "inconclusive" for result in results])
    ab_rate, interleaving_rate, unclustered_rate = np.mean(rejections, axis=0)
    assert 0.03 < ab_rate < 0.07
    assert 0.03 < interleaving_rate < 0.07
    assert unclustered_rate > 0.3


@pytest.mark.parametrize("design", ["interleaving", "ab_test"])
def test_sessions_needed_give_eighty_percent_power(design):
    traffic, scores = create_comparison("clicks.noise=0.6", session_count=200_000)
    rng, query_count = np.random.default_rng(0), len(traffic.query_ids)
    session_count = simulate_comparison(traffic, scores, rng)[design]["sessions_needed"]
    conclusions = []
    for _ in range(300):
        traffic.periods[0] = rng.multinomial(session_count, np.ones(query_count) / query_count)
        conclusions.append(simulate_comparison(traffic, scores, rng)[design]["conclusion"])
    assert conclusions.count("better") / 300 == pytest.approx(0.8, abs=0.09)


def test_spec_and_run_give_the_same_simulation(ltr):
    Path("spec.yaml").write_text(SPEC)
    ltr("run", "spec.yaml", "--out", "run")
    summary = run_interleave(ltr, "run", "--sessions", "1e4")
    assert summary == run_interleave(ltr, "spec.yaml", "--sessions", "1e4")
    assert (summary["baseline"], summary["candidate"]) == ("initial", "linear")
    assert summary["interleaving"]["conclusion"] == summary["ab_test"]["conclusion"] == "better"
    printed = ltr("interleave", "run", "clicks.model=dbn", "--sessions", "1e4").out
    assert "Simulated dbn users" in printed


def test_interleaving_log_matches_sign_test(ltr, interleaving_log):
    interleaving_log.write_csv("log.csv")
    result = run_interleave(ltr, "log.csv")
    assert [result[key] for key in ("wins", "losses", "ties")] == [30, 10, 20]
    assert result["preference"] == pytest.approx((30 + 20 / 2) / 60 - 0.5)
    assert result["p_value"] == pytest.approx(stats.binomtest(30, 40).pvalue)
    assert (result["candidate"], result["conclusion"]) == ("b", "better")
    assert run_interleave(ltr, "log.csv", "--baseline", "B")["conclusion"] == "worse"


def test_interleaving_log_with_click_rows_gives_the_same_result(ltr, interleaving_log):
    interleaving_log.write_csv("log.csv")
    click_rows = interleaving_log.filter(click=1).with_columns(pl.col("team").str.to_lowercase())
    rows = pl.concat([interleaving_log.with_columns(pl.col("click") * 0), click_rows])
    rows.sample(fraction=1, shuffle=True, seed=0).rename({"team": "picker"}).write_parquet(
        "e.parquet"
    )
    assert run_interleave(ltr, "e.parquet", "-c", "team=picker") == run_interleave(ltr, "log.csv")


def test_ab_interval_is_clustered_by_user(ltr, ab_log):
    ab_log.write_csv("log.csv")
    result, users = run_interleave(ltr, "log.csv"), ab_log.unique()
    expected = stats.ttest_ind(
        *(users.filter(variant=name)["clicks"] for name in ("candidate", "Control"))
    )
    bounds = result["lower_bound"], result["upper_bound"]
    assert bounds == pytest.approx(expected.confidence_interval(), abs=0.003)
    assert (result["baseline"], result["conclusion"]) == ("control", "better")
    assert (
        result["sample_ratio"].items()
        >= {"unit": "users", "candidate": 100, "mismatch": False}.items()
    )
    assert "as planned" in ltr("interleave", "log.csv").out


def test_sample_ratio_mismatch_withholds_conclusion(ltr, ab_log):
    ab_log.filter((pl.col("variant") == "Control") | (pl.col("user_id") < 80)).write_csv("log.csv")
    assert "Sample ratio mismatch" in ltr("interleave", "log.csv").err
    assert run_interleave(ltr, "log.csv")["conclusion"] == "inconclusive"
    assert run_interleave(ltr, "log.csv", "--share", "0.3")["conclusion"] == "better"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("session,click\n1,0\n", "--column team=NAME"),
        ("session,team,click\n1,A,0\n1,B,maybe\n", "line 3"),
        ("session,team,click\n1,A,0\n1,B,1\n1,C,0\n", "--baseline and --candidate"),
        ("session,team,click\n1,A,0\n1,B,\n", "has no click"),
        ("team,click\nA,0\nB,1\n", "no session column"),
        ("session,team,click\n1,A,1\n2,B,1\n", "--column variant=team"),
        ("session,variant,click\n1,A,1\n1,B,0\n", "--column team=variant"),
        ("session,variant,click\n1,A,1\n2,B,0\n3,B,0\n", "at least two"),
        ("session,position,team,click\n1,1,A,0\n1,1,B,1\n", "more than once"),
    ],
)
def test_invalid_log_raises_user_error(ltr, text, message):
    Path("log.csv").write_text(text)
    assert message in ltr("interleave", "log.csv", status=2).err
