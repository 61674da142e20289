"""Simulated clicks from a spec, through `ltr run` and `ltr clicks simulate`."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from ltr_cli.clicks.simulation.policies import compute_production_scores
from ltr_cli.runs.directory import Run

SPEC = """
dataset: {path: data.csv}
clicks: {sessions: 500, top_k: 4}
learners: {linear: {method: regression}}
skyline: null
"""


@pytest.fixture
def dataset(ltr):
    rng = np.random.default_rng(0)
    features = rng.integers(5, size=(360, 2))
    frame = pl.DataFrame(
        {
            "query": np.repeat([f"q{index}" for index in range(60)], 6),
            "doc": [f"={index}+1" for index in range(360)],
            "label": np.digitize(features[:, 0] + 2 * rng.normal(size=360), [2, 4]),
            "a": features[:, 0],
            "b": features[:, 1],
        }
    )
    frame.write_csv("data.csv")
    Path("spec.yaml").write_text(SPEC)
    return frame


def test_production_scores_add_standardised_terms():
    rng, offsets = np.random.default_rng(0), np.arange(2001) * 50
    model_scores, labels = 7 * rng.normal(size=100_000), rng.integers(3, size=100_000) * 2.0
    scores = compute_production_scores(model_scores, labels, offsets, 0.5, 0.3, rng)
    residuals = scores - model_scores / 7 - 0.5 * (labels - 2) / np.sqrt(8 / 3)
    assert_allclose([residuals.mean(), residuals.std()], [0, 0.3], atol=0.01)


def test_hidden_knowledge_reaches_clicks_and_initial_row(ltr, dataset):
    knowledge = "initial_ranker.hidden_knowledge=50"
    ltr("run", "spec.yaml", knowledge, "trec_files=true", "--out", "run")
    assert Run(Path("run")).metrics["initial"]["ndcg@10"] == pytest.approx(1)
    assert "no model" in ltr("predict", "run", "data.csv", "--ranker", "initial", status=2).err
    ltr("clicks", "simulate", "spec.yaml", knowledge, "--out", "log.parquet")
    impressions = pl.read_parquet("log.parquet").join(dataset, on="doc").sort("session", "position")
    assert impressions.select(pl.col("label").diff().over("session").max()).item() == 0


def test_simulate_protects_existing_files(ltr, dataset):
    command = "clicks", "simulate", "spec.yaml", "--out"
    assert "is an input" in ltr(*command, "data.csv", "--force", status=2).err
    assert pl.read_csv("data.csv").equals(dataset)
    Path("notes.csv").write_text("a\n")
    assert "--force" in ltr(*command, "notes.csv", status=2).err
    ltr(*command, "notes.csv", "--force")
    ltr(*command, "notes.csv")


def test_simulate_escapes_formulas_in_csv(ltr, dataset):
    ltr("clicks", "simulate", "spec.yaml", "--out", "log.csv")
    assert pl.read_csv("log.csv")["doc"].str.starts_with("'=").all()


@pytest.mark.parametrize("override", ["initial_ranker.c=2", "skyline={method: ranksvm}"])
def test_click_section_without_clicks_is_reported(ltr, dataset, override):
    result = ltr("run", "spec.yaml", "clicks=null", "learners={m: {method: regression}}", override)
    assert "does nothing without `clicks`" in result.err


def test_ignored_keys_are_reported(ltr, dataset):
    command = "clicks", "simulate", "spec.yaml", "--out", "log.csv", "clicks.eta=2"
    assert "no effect" not in ltr(*command).err
    overrides = "clicks.model=cascade", "clicks.explore=0.1", "initial_ranker={feature: a, c: 2}"
    warnings = ltr(*command, *overrides).err
    for key in ("clicks.eta", "clicks.explore", "initial_ranker.c"):
        assert f"`{key}` has no effect" in warnings


@pytest.mark.parametrize("split", ["train", "test"])
def test_clicks_are_independent_of_row_order(ltr, dataset, split):
    overrides = "initial_ranker={noise: 0.5, hidden_knowledge: 0.5}", "clicks.policy=swap"
    logs = []
    for seed in range(2):
        dataset.sample(fraction=1, shuffle=True, seed=seed).write_csv("data.csv")
        ltr("clicks", "simulate", "spec.yaml", *overrides, "--split", split, "--out", "log.csv")
        logs.append(pl.read_csv("log.csv").drop("row"))
    assert logs[0].equals(logs[1])
