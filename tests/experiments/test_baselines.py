"""Existing models as rows, and `ltr eval` of stored rankers."""

import json
import pickle
from pathlib import Path

import lightgbm
import polars as pl
import pytest

import ltr_cli
from ltr_cli.runs.baselines import load_baseline
from ltr_cli.specs.baseline_options import BaselineOptions
from tests.experiments.shop_fixtures import FEATURES, generate_log, generate_rows, run_spec

ROWS = generate_rows()
LINEAR = {"default": {"method": "regression"}}
VENDOR = {"vendor": {"column": "vendor"}}


def train_lightgbm(names, path="model.txt", has_names=True, **parameters):
    data = lightgbm.Dataset(
        ROWS[names].to_numpy(),
        ROWS["label"].to_numpy(),
        feature_name=names if has_names else "auto",
    )
    booster = lightgbm.train({"verbosity": -1, "min_data_in_leaf": 5} | parameters, data, 20)
    booster.save_model(path)
    return booster


def load_model(path):
    return load_baseline(BaselineOptions(model=path)).ranker


@pytest.mark.parametrize(
    "parameters", [{}, {"objective": "poisson"}, {"zero_as_missing": True}, {"linear_tree": True}]
)
def test_lightgbm_file_gives_library_scores(parameters, tmp_path):
    booster = train_lightgbm(FEATURES, path := tmp_path / "model.txt", **parameters)
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    features = generate_rows(1)[FEATURES].to_numpy()
    assert load_model(path).predict(features) == pytest.approx(booster.predict(features), abs=1e-6)


@pytest.mark.parametrize(
    ("suffix", "parameters"),
    [
        ("json", {"objective": "rank:ndcg"}),
        ("ubj", {"objective": "reg:squarederror", "tree_method": "exact", "gamma": 2}),
        ("ubj", {"objective": "binary:logistic", "booster": "dart", "rate_drop": 0.3}),
        ("json", {"objective": "count:poisson"}),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_xgboost_file_gives_library_scores(suffix, parameters, tmp_path):
    xgboost = pytest.importorskip("xgboost")
    data = xgboost.DMatrix(ROWS[FEATURES].to_numpy(), ROWS["label"] > 1, qid=ROWS["query"])
    booster = xgboost.train(parameters | {"nthread": 1}, data, 20)
    booster.save_model(path := tmp_path / f"model.{suffix}")
    load_model(path).save(tmp_path / "ranker.npz")
    features = generate_rows(1)[FEATURES].to_numpy()
    expected = booster.predict(xgboost.DMatrix(features))
    assert ltr_cli.load(tmp_path / "ranker.npz").predict(features) == pytest.approx(
        expected, abs=1e-5
    )
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(ltr_cli.UserError, match="damaged"):
        load_model(path)


@pytest.mark.parametrize("holdout", [{}, {"folds": 3, "fold": 2}])
def test_baselines_on_labels_change_no_learner(ltr, holdout):
    ROWS.sample(fraction=1, shuffle=True, seed=0).write_csv("rows.csv")
    booster = train_lightgbm(names := ["rating", "vendor", "unit price"])
    dataset = {"path": "rows.csv"} | holdout
    earlier = run_spec(
        ltr, "a", dataset=dataset | {"columns": {"ignore": "vendor"}}, learners=LINEAR
    )
    baselines = VENDOR | {"last_week": {"run": "a"}, "production": {"model": "model.txt"}}
    run = run_spec(ltr, "b", dataset=dataset, learners=LINEAR, baselines=baselines, trec_files=True)
    assert run.metrics["default"] == run.metrics["last_week"] == earlier.metrics["default"]
    assert run.metrics["vendor"]["ndcg@10"] == pytest.approx(1)
    assert "vendor" not in run.load_ranker().feature_names
    assert not run.summary["notes"]
    lines = [line.split() for line in Path("b/trec/3-production.run").read_text().splitlines()]
    expected = booster.predict(ROWS[names].to_numpy())[[int(line[2]) for line in lines]]
    assert [float(line[4]) for line in lines] == pytest.approx(expected, abs=1e-5)
    assert ltr_cli.run("b/spec.yaml").metrics == run.metrics


def test_unnamed_model_and_feature_id_are_rows_of_online_experiment(ltr):
    train_lightgbm(FEATURES, has_names=False)
    baselines = {"bm25": {"column": 4}, "production": {"model": "model.txt"}}
    dataset = {"name": "synthetic", "queries": 20, "features": 4, "documents": 8}
    keys = {"clicks": {"sessions": 100}, "online_learning": {}, "skyline": None}
    run = run_spec(ltr, "run", dataset=dataset, baselines=baselines, **keys)
    assert (
        run.load_ranker("default").columns.ids
        == run.load_ranker("production").columns.ids
        == [1, 2, 3]
    )
    assert 0 < run.metrics["bm25"]["online_ndcg@10"] < 1


@pytest.mark.parametrize("source", ["log", "table"])
def test_baselines_are_rows_of_offline_test(ltr, source):
    log, features = generate_log(ROWS, range(6)), [*FEATURES, "brand"]
    keys = {"clicks": {"log": "log.parquet", "features": features}, "learners": LINEAR}
    if source == "table":
        ROWS.drop("label").write_csv("features.csv")
        dataset = {"train": "features.csv", "columns": {"features": features}}
        log, keys = (
            log.drop(*features, "vendor"),
            keys | {"clicks": {"log": "log.parquet"}, "dataset": dataset},
        )
    log.write_parquet("log.parquet")
    earlier = run_spec(ltr, "a", **keys)
    baselines = VENDOR | {
        "last_week": {"run": "a"},
        "reordered": {"run": "a", "ranker": "reranker"},
    }
    run = run_spec(ltr, "b", baselines=baselines, **keys)
    entries = run.read_json("offline_evaluation")["rankers"]
    assert entries["default"] == entries["last_week"]
    assert run.metrics["default"] == earlier.metrics["default"]
    assert entries["reranker"] == entries["reordered"]
    assert "vendor" not in run.load_ranker().feature_names
    ltr("gate", "b", "--against", "vendor", status=1)
    ltr("gate", "b", "--against", "last_week", status=3)
    ltr("explain", "b")


def test_earlier_text_run_is_row(ltr):
    keys = {"dataset": {"name": "synthetic", "documents": 200}, "weak_labels": {}, "learners": {}}
    earlier = run_spec(ltr, "a", bm25={"k1": 0.1}, **keys)
    run = run_spec(
        ltr, "b", baselines={"old": {"run": "a", "ranker": "bm25"}}, trec_files=True, **keys
    )
    assert run.metrics["old"] == earlier.metrics["bm25"] != run.metrics["bm25"]


def test_earlier_global_ranker_is_row_of_personalisation(ltr):
    dataset = {"name": "synthetic", "queries": 40, "features": 4, "documents": 8}
    learners = {"adapted": {"c": 1}}
    keys = {"dataset": dataset, "users": {"count": 20}, "learners": learners}
    run_spec(ltr, "a", **keys)
    run = run_spec(ltr, "b", baselines={"old": {"run": "a", "ranker": "global"}}, **keys)
    assert run.metrics["old"] == run.metrics["global"]


def test_eval_scores_stored_rankers_on_newer_labels(ltr):
    ROWS.write_csv("old.csv")
    newer = generate_rows(1).with_columns(pl.col("brand").replace("nova", "new"))
    newer.select(reversed(newer.columns)).write_csv("new.csv")
    run_spec(ltr, "a", dataset={"path": "old.csv"}, learners=LINEAR, baselines=VENDOR)
    dataset = {"train": "old.csv", "test": "new.csv"}
    run = run_spec(ltr, "b", dataset=dataset, learners=LINEAR, baselines={"a": {"run": "a"}})
    result = ltr("eval", "a", "--data", "new.csv", "--json")
    metrics = json.loads(result.out)
    assert metrics["default"] == pytest.approx(run.metrics["a"])
    assert metrics["vendor"]["ndcg@10"] == pytest.approx(1)
    assert "trained on" not in result.err
    result = ltr("eval", "--run", "a", "--data", "old.csv", "--ranker", "vendor", "-m", "mrr")
    assert result.out.split() == ["runid", "all", "vendor", "mrr", "all", "1.0000"]
    assert "may have been trained on" in result.err


def test_eval_runs_offline_test_on_newer_log(ltr):
    generate_log(ROWS, range(6)).write_parquet("old.parquet")
    rows = ROWS.with_columns(label=3 - pl.col("label"))
    generate_log(rows, range(6, 9), seed=1).write_parquet("reversed.parquet")
    generate_log(ROWS, range(6, 9), seed=2).write_parquet("same.parquet")
    clicks = {"log": "old.parquet", "features": FEATURES, "test_days": 2}
    run_spec(ltr, "run", clicks=clicks, learners=LINEAR)
    for name, conclusion in (("same", "better"), ("reversed", "worse")):
        result = ltr("eval", "run", "--log", f"{name}.parquet", "--json")
        assert json.loads(result.out)["rankers"]["default"]["conclusion"] == conclusion
        assert "trained on" not in result.err
    result = ltr("eval", "run", "--log", "old.parquet", "--ranker", "reranker")
    assert "reranker may have been trained on" in result.err
    assert "change in clicks" in result.out


@pytest.mark.parametrize(
    ("baselines", "message"),
    [
        ({"x": {"model": "model.pkl"}}, "baselines.x: model.pkl: it is not a model file"),
        ({"x": {"model": "cut.txt"}}, "damaged"),
        ({"x": {"model": "absent.txt"}}, "absent.txt is not a file"),
        ({"x": {"model": "model.txt"}}, "3 inputs without names"),
        ({"x": {"model": "model.txt", "features": ["text", "rating", "age"]}}, "'age'"),
        ({"x": {"column": "vendr"}}, "baselines.x.column"),
        ({"x": {"column": "vendor", "run": "a"}}, "exactly one"),
        ({"x": {"column": "vendor", "ranker": "a"}}, "`ranker` does not apply"),
        ({"default": {"column": "vendor"}}, "another ranker named 'default'"),
    ],
)
def test_invalid_baseline_is_refused(ltr, baselines, message):
    ROWS.write_csv("rows.csv")
    Path("model.pkl").write_bytes(pickle.dumps(train_lightgbm(FEATURES, has_names=False)))
    Path("cut.txt").write_bytes(Path("model.txt").read_bytes()[:2000])
    assert message in run_spec(ltr, "run", 2, dataset={"path": "rows.csv"}, baselines=baselines)
