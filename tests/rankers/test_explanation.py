import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import ltr_cli
from ltr_cli.rankers.explanation import attribute_score_difference
from ltr_cli.rankers.models.linear import Linear

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Synthetic labels rise with `quality`, fall with `price`, and vary by query with `season`."""
    rng, directory = np.random.default_rng(0), tmp_path_factory.mktemp("explain")
    quality, price, noise = rng.normal(size=(3, 1500))
    season, brand = rng.normal(size=100).repeat(15), rng.choice(["a", "b"], 1500, p=[0.7, 0.3])
    utility = 2 * quality - price + season + 1.5 * (brand == "b")
    features = {
        "noise": noise,
        "price": price,
        "quality": quality,
        "season": season,
        "brand": brand,
    }
    ids = {"qid": np.arange(1500) // 15, "doc": [f"d{row % 15}" for row in range(1500)]}
    labels = {"label": np.digitize(utility + rng.normal(size=1500), [0, 1, 2, 3])}
    pl.DataFrame(ids | labels | features).write_csv(directory / "data.csv")
    dataset = {"path": directory / "data.csv", "columns": {"features": list(features)}}
    return ltr_cli.run({"dataset": dataset}, out=directory / "run")


def read_tables(ltr, *arguments):
    tables = json.loads(ltr("explain", *arguments, "--json").out)["tables"]
    return [[dict(zip(t["header"], row, strict=True)) for row in t["rows"]] for t in tables]


@pytest.mark.parametrize("use_data", [False, True])
def test_importance_and_effects_match_the_generating_model(use_data, ltr, run):
    options = ["--data", run.path.parent / "data.csv"] if use_data else []
    rows, categories = read_tables(ltr, run.path, *options)
    features = {row["feature"]: row for row in rows}
    assert list(features) == ["quality", "price", "brand", "noise", "season"]
    assert features["season"]["importance"] == 0
    assert sum(row["importance"] for row in rows) == pytest.approx(1)
    assert (features["quality"]["effect"], features["price"]["effect"]) == (
        "increasing",
        "decreasing",
    )
    assert float(features["price"]["high"]) == pytest.approx(1.645, abs=0.15)
    assert [(row["category"], row["score"] > 0) for row in categories] == [
        ("a", False),
        ("b", True),
    ]


def test_contributions_sum_to_the_score_difference(ltr, run):
    query = pl.read_csv(run.path.parent / "data.csv").filter(qid=7)
    scores = run.load_ranker().predict(query)
    (rows,) = read_tables(ltr, run.path, "--query", 7, "--doc", "d3", "--doc", "d9")
    assert sum(row["contribution"] for row in rows) == pytest.approx(abs(scores[3] - scores[9]))
    assert "season" not in [row["feature"] for row in rows]
    best, second = np.argsort(-scores)[:2]
    output = ltr("explain", run.path, "--query", 7).out
    assert output.index(f"d{best} (rank 1") < output.index(f"is above d{second} (rank 2")


def test_linear_contributions_equal_weighted_differences(run):
    weights = np.array([0.5, -1, 2, 0, 0, 0, 9])
    ranker = replace(run.load_ranker(), members=[(1.0, Linear(weights))])
    features = ranker.generate_documents(1, 2).features
    first, second = ranker.normaliser.transform(features)
    expected = dict(zip(ranker.columns.names[:3], weights[:3] * (first - second)[:3], strict=True))
    actual = attribute_score_difference(ranker, features, 0, 1)
    assert {name: actual[name] for name in expected} == pytest.approx(expected, abs=1e-5)


def test_listwise_contributions_sum_to_the_score_difference():
    ranks = np.random.default_rng(0).random((20, 6, 3)).argsort(axis=1).reshape(-1, 3) + 1
    ranker = ltr_cli.fit(ranks, ranks[:, 0] < 3, np.arange(120) // 6, method="fusion")
    scores = ranker.predict(ranks[:6], [0] * 6)
    contributions = attribute_score_difference(ranker, ranks[:6].astype(np.float32), 1, 4)
    assert sum(contributions.values()) == pytest.approx(scores[1] - scores[4], abs=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--query", "none"], "no query 'none'"),
        (["--query", "7", "--doc", "d99"], "no document 'd99'"),
        (["--doc", "d1"], "needs --query"),
    ],
)
def test_invalid_options_raise_user_error(options, message, ltr, run):
    assert message in ltr("explain", run.path, *options, status=2).err


def test_rankers_stored_without_profile_are_explained(ltr):
    (rows,) = read_tables(ltr, STORED / "ranking")
    assert len(rows) == ltr_cli.load(STORED / "ranking").feature_count
    assert sum(row["importance"] for row in rows) == pytest.approx(1)
    assert "cannot be explained" in ltr("explain", STORED / "text", status=2).err
