"""Scores the exported files with row-by-row interpreters of each engine's documented rules."""

import json
import math
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy import float32
from numpy.testing import assert_allclose

import ltr_cli
from ltr_cli.core.errors import UserError
from ltr_cli.export import solr
from ltr_cli.export.additive_trees import AdditiveTrees
from ltr_cli.rankers.models.controls import RandomScorer, SingleFeature

STORED_RUN = Path(__file__).parents[1] / "stored/ranking"
each_ranker = pytest.mark.parametrize("name", ["linear", "trees", "default"])


def export_files(ltr, run_path, engine, *options):
    output = ltr("export", run_path, "--format", engine, "--out", engine, *options)
    files = (json.loads(Path(engine, f"{n}.json").read_bytes()) for n in ("model", "features"))
    return *files, output


def score_in_solr(model, row):
    values = {}
    for feature, value in zip(model["features"], row, strict=True):
        norm = feature.get("norm", {"params": {"avg": 0, "std": 1}})["params"]
        values[feature["name"]] = (value - float32(norm["avg"])) / float32(norm["std"])
    score = float32(0)
    for tree in model["params"]["trees"]:
        node = tree["root"]
        while "feature" in node:
            value, threshold = values[node["feature"]], float32(node["threshold"]) + float32(1e-6)
            side = node["missing"] if np.isnan(value) else "left" if value <= threshold else "right"
            node = node[side]
        score += float32(tree["weight"]) * float32(node["value"])
    return score


def score_query(query, document):
    """Returns the score of an OpenSearch query, or None if it does not match."""
    ((kind, body),) = query.items()
    if kind in ("match_all", "exists"):
        return 1 if kind == "match_all" or document[body["field"]] is not None else None
    if kind in ("term", "terms"):
        ((field, values),) = body.items()
        return 1 if document[field] in (values if kind == "terms" else [values]) else None
    if score_query(body.get("filter") or body["query"], document) is None:
        return None
    if kind == "function_score":
        value = document[body["field_value_factor"]["field"]]
        return body["field_value_factor"]["missing"] if value is None else value
    return 1 if kind == "constant_score" else score_query(body["should"], document) or 0


def score_in_opensearch(trees, features, document, absent_value):
    """`missing` is ignored, as it is before version 3.8."""
    values = {}
    for feature in features["featureset"]["features"]:
        if feature["template_language"] == "mustache":
            value = score_query(feature["template"], document)
        else:
            condition, if_true, if_false = re.split(r"[?:]", feature["template"])
            value = eval(f"{if_true} if {condition} else {if_false}", {}, values)
        values[feature["name"]] = float32(absent_value if value is None else value)
    score = float32(0)
    for node in trees:
        while "leaf" not in node:
            assert [child["nodeid"] for child in node["children"]] == [node["yes"], node["no"]]
            assert node.keys() >= {"nodeid", "depth"}
            is_less = values[node["split"]] < float32(node["split_condition"])
            node = node["children"][0 if is_less else 1]
        score += float32(node["leaf"])
    return score


def get_tolerance(name, scores):
    return 2e-5 if name == "trees" else 0.02 * scores.std()


@each_ranker
def test_solr_model_matches_ranker(name, ltr, run, frame):
    model, features, _ = export_files(ltr, run.path, "solr", "--ranker", name, "--store", "s")
    ranker = run.load_ranker(name)
    assert [feature["name"] for feature in model["features"]] == ranker.columns.names
    assert [feature["name"] for feature in features] == ranker.columns.names
    assert {(f["store"], f["params"]["defaultValue"]) for f in features} == {("s", "NaN")}
    assert (model["store"], model["params"]["isNullSameAsZero"]) == ("s", False)
    rows = ranker.build_split(frame[:100]).documents.features.copy()
    rows[np.random.default_rng(0).random(rows.shape) < 0.1] = np.nan
    expected = ranker.predict(rows)
    actual = [score_in_solr(model, row) for row in rows]
    assert_allclose(actual, expected, atol=get_tolerance(name, expected))


def test_solr_slack_does_not_move_split_ties(ltr, run, frame):
    model, *_ = export_files(ltr, run.path, "solr", "--ranker", "trees")
    ranker = run.load_ranker("trees")
    forest = ranker.members[0][1].forest
    roots = [root for root in forest.offsets[:-1] if 1e-30 < abs(forest.thresholds[root]) < 1e30]
    assert {ranker.columns.names[forest.columns[root]] for root in roots} >= {"pagerank", "price"}
    rows = ranker.build_split(frame[: len(roots)]).documents.features.copy()
    for values in (forest.thresholds[roots], np.nextafter(forest.thresholds[roots], float32(1e38))):
        rows[np.arange(len(roots)), forest.columns[roots]] = values
        assert_allclose([score_in_solr(model, r) for r in rows], ranker.predict(rows), atol=2e-5)


@each_ranker
@pytest.mark.parametrize("absent_value", [0, math.nan], ids=["version 2", "version 3"])
def test_opensearch_model_is_ranker_plus_positive_shift(name, absent_value, ltr, run, frame):
    model, features, output = export_files(ltr, run.path, "opensearch", "--ranker", name)
    assert model["model"]["model"]["type"] == "model/xgboost+json"
    assert "trend can be negative" in output.err
    trees = json.loads(model["model"]["model"]["definition"])
    documents = frame[:80].to_dicts()
    documents[0]["brand"], documents[1]["brand"], documents[2]["rating"] = None, "unseen", 0.0
    expected = run.load_ranker(name).predict(documents)
    actual = np.array([score_in_opensearch(trees, features, d, absent_value) for d in documents])
    shift = float(re.search(r"plus (\S+),", output.out)[1])
    assert expected.min() < 0 < actual.min()
    assert_allclose(actual - shift, expected, atol=1e-4 + get_tolerance(name, expected))


def test_stated_loss_grows_as_steps_are_removed(ltr, run):
    def read_error(*options):
        output = export_files(ltr, run.path, "solr", "--ranker", "linear", *options)[2].out
        assert "NDCG@10 is" in output
        return float(re.search(r"by more than (\S+)\.", output)[1])

    assert read_error("--max-steps", 30) > 20 * read_error()


def test_verification_detects_ignored_slack(ltr, run, monkeypatch):
    monkeypatch.setattr(solr, "_subtract_slack", lambda threshold: threshold)
    monkeypatch.setattr(solr, "_compute_feature_scales", lambda model: np.ones(99, float32)[:8])
    arguments = "export", run.path, "--ranker", "trees", "--format", "solr", "--out", "solr"
    assert "nothing was written" in ltr(*arguments, status=2).err
    assert not Path("solr").exists()


@pytest.mark.parametrize("engine", ["solr", "opensearch"])
def test_ranker_stored_without_profile_exports(engine, ltr):
    assert "top ten keep" in export_files(ltr, STORED_RUN, engine)[2].out
    arguments = "export", STORED_RUN, "--format", engine, "--out", "network", "--ranker", "mlp"
    assert "neural network" in ltr(*arguments, status=2).err


@pytest.mark.parametrize(
    ("model", "reason"), [(RandomScorer(0), "random control"), (SingleFeature(0), "one feature")]
)
def test_control_rankers_are_refused(model, reason, run):
    with pytest.raises(UserError, match=reason):
        AdditiveTrees.from_ranker(replace(run.load_ranker(), members=[(1.0, model)]))


def test_export_keeps_existing_files_and_refuses_unused_options(ltr, run):
    Path("solr").mkdir()
    Path("solr/features.json").write_text("edited")
    arguments = "export", run.path, "--ranker", "trees", "--out"
    assert "--force" in ltr(*arguments, "solr", "--format", "solr", status=2).err
    assert [path.read_text() for path in Path("solr").iterdir()] == ["edited"]
    assert "is a file" in ltr(*arguments, "solr/features.json", "--format", "solr", status=2).err
    assert "does not apply" in ltr(*arguments, "m.onnx", "--store", "s", status=2).err


def test_default_learner_loses_little_ndcg_on_mslr(ltr, public_data):
    ltr_cli.run({"dataset": {"path": public_data / "mslr-sample"}}, out="run")
    output = export_files(ltr, "run", "solr")[2].out
    assert abs(float(re.search(r"a loss of (\S+)\.", output)[1])) < 0.005
