"""Online experiments, from a spec to a run directory."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ltr_cli
from ltr_cli.clicks.models import CLICK_MODELS
from ltr_cli.core.errors import UserError
from ltr_cli.evaluation.evaluate import evaluate
from ltr_cli.experiments.kinds import read_spec
from ltr_cli.experiments.online.pipeline import LEARNERS, OnlinePipeline
from ltr_cli.online_learning.history import merge_batches
from ltr_cli.online_learning.redeployment import select_deployment_checkpoints
from ltr_cli.online_learning.traffic import list_checkpoints
from ltr_cli.runs.results import RunContext
from tests.clicks.simulation_fixtures import simulate_single_query

ONLINE = "online_ndcg@10"
METHODS = {
    "default": {},
    "estimated": {"propensity": "estimated", "document_effects": False},
    "pdgd": {"method": "pdgd"},
    "pdgd_mlp": {"method": "pdgd", "model": "mlp", "hidden": 8},
    "dbgd": {"method": "dbgd"},
    "mgd": {"method": "mgd"},
    "redeployed": {"method": "regression", "deployments": 2},
}
SPEC = {
    "dataset": {"name": "synthetic", "queries": 60, "features": 6, "documents": 15},
    "clicks": {"sessions": 3000},
    "online_learning": {},
    "skyline": None,
}


def create_pipeline(*overrides, **sections):
    return OnlinePipeline(read_spec(SPEC | sections, overrides), RunContext())


def train_online_ranker(pipeline):
    (options,) = pipeline.spec.learners.values()
    *_, result = LEARNERS[type(options)](pipeline.create_context(), options)
    return result


def test_every_method_learns_from_scratch(ltr):
    spec = SPEC | {"learners": METHODS, "initial_ranker": {"method": "random"}}
    run = ltr_cli.run(spec, "online_learning.start=scratch")
    floor = run.metrics["initial"]
    for name in METHODS:
        assert run.metrics[name]["ndcg@10"] > floor["ndcg@10"] + 0.1, name
        assert run.metrics[name][ONLINE] > floor[ONLINE] + 0.03, name
        assert np.nanmean(run.per_query(name, ONLINE)) == pytest.approx(run.metrics[name][ONLINE])
        assert run.details["rankers"][name]["online"]["test"][-1] == run.metrics[name]["ndcg@10"]
        assert np.ptp(run.load_ranker(name).predict(np.eye(6))) > 0
    assert ltr_cli.run(run.path / "spec.yaml").metrics == run.metrics


@pytest.mark.parametrize("model", CLICK_MODELS)
def test_learners_improve_under_every_click_model(ltr, model):
    spec = SPEC | {"learners": {name: METHODS[name] for name in ("estimated", "pdgd")}}
    overrides = "initial_ranker.method=random", f"clicks.model={model}"
    floor, *learners = (
        means["ndcg@10"] for means in ltr_cli.run(spec, *overrides).metrics.values()
    )
    assert min(learners) > floor + 0.1


@pytest.mark.parametrize("name", METHODS)
def test_learner_sees_labels_only_through_clicks(name):
    """With noise 1, clicks ignore the labels, so other labels must give the same ranker."""
    overrides = "clicks.noise=1", "clicks.sessions=300", "online_learning.start=scratch"
    pipeline, scores = create_pipeline(*overrides, learners={name: METHODS[name]}), []
    for _ in range(2):
        data = pipeline.data
        scores.append(train_online_ranker(pipeline).ranker.score(data.test.documents))
        train, valid = (
            replace(part, labels=part.labels[::-1]) for part in (data.train, data.valid)
        )
        pipeline.data = replace(data, train=train, valid=valid)
    assert_array_equal(*scores)


@pytest.mark.parametrize("name", ["pdgd", "pdgd_mlp", "dbgd"])
def test_learner_starts_from_initial_ranker(name):
    pipeline = create_pipeline(
        "clicks.sessions=1", learners={name: METHODS[name] | {"learning_rate": 1e-9}}
    )
    documents = pipeline.data.train.documents
    scores = train_online_ranker(pipeline).ranker.score(documents)
    assert np.corrcoef(scores, pipeline.initial_rankers[0].score(documents))[0, 1] > 0.999


@pytest.mark.parametrize("convention", ["default", "trec_eval", "lightgbm", "letor"])
def test_online_metric_matches_evaluation_of_shown_lists(convention):
    pipeline = create_pipeline(f"evaluation.convention={convention}")
    train, rng = pipeline.data.train, np.random.default_rng(0)
    train.labels[: train.offsets[2]] = 0
    scores, traffic = rng.random(len(train.labels)), pipeline.create_traffic("train")

    def show_rankings(users, queries, shown_rows):
        for rows, query in zip(shown_rows, queries, strict=True):
            start, stop = train.offsets[query : query + 2]
            rows[: stop - start] = start + np.argsort(-scores[start:stop])[:10]

    traffic.serve_rankers([scores], traffic.periods[3], rng)
    traffic.serve_sessions(show_rankings, traffic.periods[4], rng)
    expected = evaluate(
        scores, train.labels, train.offsets, ["ndcg@10"], pipeline.spec.evaluation.convention
    ).per_query["ndcg@10"]
    session_counts = traffic.periods[3] + traffic.periods[4]
    assert_allclose(traffic.compute_ndcg_sums(), expected * session_counts, rtol=1e-5)


@pytest.mark.parametrize("eta", [0.5, 1.5])
def test_default_estimates_position_bias(eta):
    overrides = f"clicks.eta={eta}", "clicks.sessions=1e6", "dataset.queries=200"
    pipeline = create_pipeline(*overrides, learners={"default": {"propensity": "estimated"}})
    examination = train_online_ranker(pipeline).details["examination"]
    slope = np.polyfit(np.log(np.arange(1, 11)), np.log(examination), 1)[0]
    assert -slope == pytest.approx(eta, abs=0.2)


def test_merged_batches_keep_sessions_and_browsing():
    keys = {"model": "dcm", "policy": "swap", "sessions": 50}
    batches = [simulate_single_query(seed=seed, **keys) for seed in range(3)]
    log, bias = merge_batches(batches)
    cells, clicks = np.hstack([[block.cells, block.clicks] for block in log.sessions()])
    assert log.query_sessions.tolist() == [150]
    assert_array_equal(np.bincount(cells), log.impressions)
    assert_array_equal(np.bincount(cells, clicks), log.clicks)
    assert_array_equal(np.bincount(log.lists.cells, log.lists.clicks), log.clicks)
    assert_allclose(bias.browsing.after_click, 0.6 / log.ranks)


def test_deployments_are_spread_over_checkpoints():
    checkpoints = list_checkpoints(100_000)
    assert select_deployment_checkpoints(checkpoints, 0) == []
    assert select_deployment_checkpoints(checkpoints, 3) == [200, 2000, 20_000]
    assert select_deployment_checkpoints(checkpoints, 99) == checkpoints[3:-1]


def test_sweep_compares_online_metric(ltr):
    Path("spec.yaml").write_text(
        "dataset: {name: synthetic, queries: 40, features: 4, documents: 12}\n"
        "clicks: {sessions: 2000}\nonline_learning: {}\nskyline: null\n"
        "initial_ranker: {method: random}\nlearners: {pdgd: {method: pdgd}}\n"
    )
    ltr("sweep", "spec.yaml", "--seeds", "2", "--jobs", "1", "--out", "sweep")
    table = ltr("compare", "sweep", "--metric", ONLINE).out
    runs = [ltr_cli.Run(path.parent) for path in Path("sweep").rglob("metrics.json")]
    assert f"{np.mean([run.metrics['pdgd'][ONLINE] for run in runs]):.4f}" in table


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("learners.a={method: pdg}", "Did you mean 'pdgd'"),
        ("learners.a={method: pdgd, hidden: 8}", "only to `model: mlp`"),
        ("learners.a={method: dbgd, candidates: 3}", "only to `method: mgd`"),
        ("learners.a={method: pdgd, estimator: ips}", "unknown key 'estimator'"),
        ("learners.a={propensity: all_pairs}", "propensity: estimated"),
        ("clicks.sessions=1e12", "limited to"),
        ("clicks=null", "clicks"),
    ],
)
def test_invalid_spec_raises_user_error(override, message):
    with pytest.raises(UserError, match=message):
        read_spec(SPEC | {"learners": {"b": {"method": "pdgd"}}}, [override])


def test_redeployed_learner_is_tuned():
    learner = METHODS["redeployed"] | {"tune": {"c": [0.01, 1]}}
    result = train_online_ranker(create_pipeline("clicks.sessions=200", learners={"a": learner}))
    assert [trial["settings"] for trial in result.details["trials"]] == [{"c": 0.01}, {"c": 1}]
