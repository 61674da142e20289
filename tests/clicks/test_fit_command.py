"""`ltr clicks fit-models`, and specs that use its file."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from benchmarks.sogou import read_sogou_log
from ltr_cli.clicks.model_file import read_fitted_bias
from ltr_cli.clicks.models import CLICK_MODELS
from ltr_cli.runs.directory import Run
from tests.clicks.simulation_fixtures import simulate_single_query

SPEC = """
dataset: {name: synthetic, queries: 30, documents: 8, features: 4}
clicks: {sessions: 6000, top_k: 4, policy: shuffle, eta: 1.5}
learners: {linear: {method: regression}}
skyline: null
"""


@pytest.fixture
def log(ltr):
    Path("spec.yaml").write_text(SPEC)
    ltr("clicks", "simulate", "spec.yaml", "--out", "log.parquet")
    frame = pl.read_parquet("log.parquet").drop("row")
    frame.filter(pl.col("session") % 4 > 0).write_csv("train.csv")
    frame.filter(pl.col("session") % 4 == 0).write_csv("test.csv")
    return frame


def run_fit_models(ltr, *arguments):
    return json.loads(ltr("clicks", "fit-models", *arguments, "--json").out)


def test_test_log_is_scored_but_not_used_for_selection(ltr, log):
    summary = run_fit_models(ltr, "train.csv")
    test = pl.read_csv("test.csv").with_columns(click=(pl.col("position") == 4).cast(pl.Int8))
    test.write_csv("test.csv")
    tested = run_fit_models(ltr, "train.csv", "--test", "test.csv")
    assert summary["best_model"] == tested["best_model"] == "pbm"
    assert summary["parameters"] == tested["parameters"]
    rate = pl.read_csv("train.csv")["click"].mean()
    expected = np.log(np.where(test["click"], rate, 1 - rate)).mean()
    assert tested["models"]["global_ctr"]["log_likelihood"] == pytest.approx(expected, rel=1e-3)


def test_test_documents_are_matched_by_id(ltr, log):
    seen = run_fit_models(ltr, "train.csv", "--test", "test.csv")["models"]
    test = pl.read_csv("test.csv").with_columns(doc=pl.format("a{}", "doc"))
    test.write_csv("test.csv")
    unseen = run_fit_models(ltr, "train.csv", "--test", "test.csv")["models"]
    assert seen["pbm"]["log_likelihood"] > seen["rank_ctr"]["log_likelihood"] + 0.01
    assert unseen["pbm"]["log_likelihood"] == pytest.approx(
        unseen["rank_ctr"]["log_likelihood"], abs=0.002
    )


def test_result_is_independent_of_row_order_and_format(ltr, log):
    log.sample(fraction=1, shuffle=True, seed=0).write_csv("shuffled.tsv", separator="\t")
    assert run_fit_models(ltr, "shuffled.tsv") == run_fit_models(ltr, "log.parquet")


def test_log_of_counts_fits_models_with_independent_clicks(ltr, log):
    counts = log.group_by("query", "doc", "position").agg(pl.sum("click"), impressions=pl.len())
    counts.write_csv("counts.csv")
    summary = run_fit_models(ltr, "counts.csv")
    assert summary["models"].keys() & CLICK_MODELS.keys() == {"pbm", "trust"}
    assert_allclose(summary["examination"], np.arange(1, 5) ** -1.5, atol=0.03)
    error = ltr("clicks", "fit-models", "counts.csv", "--model", "ubm", status=2).err
    assert "no single sessions" in error


def test_spec_simulates_from_and_corrects_with_fitted_file(ltr, log):
    assert "Best model: pbm" in ltr("clicks", "fit-models", "log.parquet", "--out", "m.json").out
    overrides = "clicks.model=m.json", "clicks.eta=1", "learners.linear.propensity=m.json"
    ltr("run", "spec.yaml", *overrides, "--out", "run")
    details = Run(Path("run")).details
    assert_allclose(details["clicks"]["examination"], np.arange(1, 5) ** -1.5, atol=0.03)
    assert_allclose(details["rankers"]["linear"]["examination"], details["clicks"]["examination"])


@pytest.mark.parametrize("model", CLICK_MODELS)
def test_stored_model_reproduces_true_bias(ltr, model):
    Path("spec.yaml").write_text(SPEC.replace(", eta: 1.5", f", model: {model}"))
    ltr("clicks", "simulate", "spec.yaml", "clicks.sessions=2e4", "--out", "log.parquet")
    ltr("clicks", "fit-models", "log.parquet", "--model", model, "--out", "m.json")
    grades = [2, 2, 2, 2, 2]
    true_log = simulate_single_query(grades, model=model, top_k=4, sessions=1e6, noise=0.3)[0]
    log, _ = simulate_single_query(grades, model="m.json", sessions=1e6, noise=0.3)
    assert_allclose(log.compute_click_rates()[1:4], true_log.compute_click_rates()[1:], atol=0.07)
    bias = read_fitted_bias(Path("m.json"), log)
    assert bias.offset.any() == (model == "trust")
    assert (bias.browsing.after_click < 1).all() == (model in ("cascade", "dcm", "sdbn", "dbn"))


def test_fixed_ranking_is_reported_as_unidentifiable(ltr):
    Path("spec.yaml").write_text(SPEC.replace("shuffle", "fixed"))
    ltr("clicks", "simulate", "spec.yaml", "--out", "log.csv")
    assert "cannot separate" in ltr("clicks", "fit-models", "log.csv", "--out", "m.json").err
    assert json.loads(Path("m.json").read_text())["identifiable"] is False


@pytest.mark.parametrize("content", ["{", "[]", '{"examination": [1]}', None])
def test_invalid_model_file_raises_user_error(ltr, content):
    Path("spec.yaml").write_text(SPEC)
    if content:
        Path("m.json").write_text(content)
    assert "fit-models" in ltr("run", "spec.yaml", "clicks.model=m.json", status=2).err


def test_ubm_is_selected_on_sogou(ltr, public_data):
    for name in ("train", "test"):
        read_sogou_log(public_data / f"sogou-pscm/{name}_data").write_parquet(f"{name}.parquet")
    summary = run_fit_models(ltr, "train.parquet", "--test", "test.parquet")
    values = {name: figures["log_likelihood"] for name, figures in summary["models"].items()}
    assert summary["best_model"] == max(values, key=values.get) == "ubm"
    assert values["pbm"] > max(values["rank_ctr"], values["document_ctr"]) + 0.005
