import errno
import logging
import shutil
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ltr_cli
from ltr_cli.debiasing.estimators import ESTIMATORS
from ltr_cli.runs import writing
from ltr_cli.runs.directory import Run
from tests.helpers import read_npz

SPEC = """
dataset: {train: train.txt, valid: valid.txt, test: test.txt}
clicks: {sessions: 5000, top_k: 5}
learners:
  ips: {method: ranknet, model: linear, estimator: ips}
  default: {}
"""


def write_split(name, first_query, query_count, relabel=lambda grades: grades):
    rng = np.random.default_rng(first_query)
    features = rng.normal(size=(query_count * 8, 3))
    grades = relabel(np.digitize(features @ [1, -1, 0] + rng.normal(size=len(features)), [0.5, 2]))
    # Queries are interleaved, so that input order differs from grouped order.
    lines = [
        f"{grade} qid:{first_query + row % query_count} 1:{x:.4f} 2:{y:.4f} 3:{z:.4f}\n"
        for row, (grade, (x, y, z)) in enumerate(zip(grades, features, strict=True))
    ]
    Path(name).write_text("".join(lines))
    return features.round(4)


@pytest.fixture
def held_out_features(ltr):
    Path("spec.yaml").write_text(SPEC)
    write_split("train.txt", 0, 100)
    write_split("valid.txt", 1000, 30)
    return write_split("test.txt", 2000, 40)


def test_original_and_stored_spec_give_identical_metrics(ltr, held_out_features):
    table = ltr("run", "spec.yaml", "--out", "a").out
    ltr("run", "a/spec.yaml", "--out", "b")
    ltr("run", "spec.yaml", "seed=1", "--out", "c")
    first, repeated, other = (Path(name, "metrics.json").read_bytes() for name in "abc")
    assert first == repeated != other
    assert all(word in table for word in ("initial", "skyline", "gap closed", "95% interval"))


def test_added_learner_does_not_change_other_rows(held_out_features):
    expected = ltr_cli.run("spec.yaml").metrics
    learners = "{first: {method: lambdamart, propensity: estimated}, default: {}}"
    actual = ltr_cli.run("spec.yaml", f"learners={learners}").metrics
    assert all(actual[name] == expected[name] for name in ("initial", "default", "skyline"))


def test_models_are_independent_of_test_labels(held_out_features):
    before = ltr_cli.run("spec.yaml")
    write_split("test.txt", 2000, 40, lambda grades: 4 - grades)
    after = ltr_cli.run("spec.yaml")
    assert after.metrics != before.metrics
    for name in before.metrics:
        assert_array_equal(
            after.load_ranker(name).predict(held_out_features),
            before.load_ranker(name).predict(held_out_features),
        )


def test_predict_matches_evaluated_scores(ltr, held_out_features):
    run = ltr_cli.run("spec.yaml", "trec_files=true")
    Path("scores").write_text(ltr("predict", run.path, "test.txt", "--ranker", "default").out)
    assert_allclose(
        np.loadtxt("scores"), ltr_cli.load(run.path).predict(held_out_features), atol=1e-9
    )
    ndcg = f"{run.metrics['default']['ndcg@10']:.4f}"
    assert ndcg in ltr("eval", "--data", "test.txt", "--scores", "scores", "-m", "ndcg@10").out
    trec = "--qrels", run.path / "trec/qrels", "--run", run.path / "trec/2-default.run"
    assert ndcg in ltr("eval", *trec, "--convention", "default", "-m", "ndcg@10").out


@pytest.mark.parametrize("file", ["sessions.csv", "sessions.parquet"])
def test_simulated_sessions_match_training_clicks(ltr, held_out_features, file):
    counts = read_npz(ltr_cli.run("spec.yaml", "skyline=null").path / "clicks/train.npz")
    ltr("clicks", "simulate", "spec.yaml", "--out", file)
    rows = pl.read_csv(file) if file.endswith("csv") else pl.read_parquet(file)
    assert rows.columns == ["session", "query", "doc", "row", "position", "click"]
    assert rows["session"].n_unique() == 5000
    assert (rows["query"].cast(int) == rows["row"] % 100).all()
    summed = rows.group_by("row", "position").agg(pl.len(), pl.col("click").sum())
    stored = zip(
        *(counts[key] for key in ("row", "position", "impressions", "clicks")), strict=True
    )
    assert set(summed.rows()) == set(stored)


@pytest.mark.parametrize("model", ["linear", "trees", "mlp"])
def test_every_estimator_improves_on_a_random_ranking(held_out_features, model):
    keys = ", rounds: 10" * (model == "mlp")
    learners = ", ".join(
        f"{name}: {{model: {model}, estimator: {name}{keys}}}" for name in ESTIMATORS
    )
    overrides = "initial_ranker.method=random", "skyline=null", "clicks.model=dcm"
    means = ltr_cli.run("spec.yaml", f"learners={{{learners}}}", *overrides).metrics
    floor = means.pop("initial")["ndcg@10"]
    assert not {name for name, values in means.items() if values["ndcg@10"] < floor + 0.15}


def test_tuning_selects_best_validation_score(held_out_features):
    run = ltr_cli.run(
        "spec.yaml", "clicks=null", "learners={a: {model: trees, tune: {leaves: [2, 8]}}}"
    )
    details = run.details["rankers"]["a"]
    best = max(details["trials"], key=lambda trial: trial["validation"])
    untuned = f"learners={{a: {{model: trees, leaves: {best['settings']['leaves']}}}}}"
    assert details["chosen"] == best["settings"]
    assert ltr_cli.run("spec.yaml", "clicks=null", untuned).metrics == run.metrics


def test_initial_ranker_samples_queries_with_two_grades(held_out_features):
    write_split("train.txt", 0, 100, lambda grades: grades * (np.arange(800) % 100 == 7))
    scores = (
        ltr_cli.run("spec.yaml", "skyline=null").load_ranker("initial").predict(held_out_features)
    )
    assert np.corrcoef(scores, held_out_features @ [1, -1, 0])[0, 1] > 0.3


def test_initial_ranker_can_be_one_feature(held_out_features):
    run = ltr_cli.run("spec.yaml", "initial_ranker.feature=2", "skyline=null")
    assert_allclose(
        run.load_ranker("initial").predict(held_out_features), held_out_features[:, 1], atol=1e-6
    )


def test_runs_never_overwrite_each_other(ltr, held_out_features):
    arguments = "spec.yaml", "clicks=null", "learners={a: {method: regression}}", "name=../[b]x"
    paths = {ltr_cli.run(*arguments).path for _ in range(3)}
    assert paths == set(Path("runs").iterdir())
    assert len(paths) == 3
    assert "already exists" in ltr("run", *arguments, "--out", paths.pop(), status=2).err
    assert "../[b]x" in ltr("run", *arguments).out


@pytest.mark.parametrize(
    ("error", "status"), [(OSError(errno.ENOSPC, "No space left"), 2), (KeyboardInterrupt(), 130)]
)
def test_failed_write_leaves_no_directory(ltr, held_out_features, monkeypatch, error, status):
    def raise_error(path, content):
        raise error

    monkeypatch.setattr(writing, "write_json", raise_error)
    ltr("run", "spec.yaml", "skyline=null", status=status)
    assert not list(Path("runs").iterdir())


def test_plugins_train_and_are_imported_only_when_named(ltr):
    shutil.copytree(Path(__file__).parents[2] / "docs/examples", ".", dirs_exist_ok=True)
    ltr("run", "my_methods.yaml", "skyline=null", "--out", "run")
    run = Run(Path("run"))
    assert run.details["clicks"]["examination"][2:4] == pytest.approx([1, 0.2])
    floor, *learners = (means["ndcg@10"] for means in run.metrics.values())
    assert min(learners) > floor
    Path("new.txt").write_text("0 qid:1 1:0.5 2:3\n")
    arguments = "predict", "run", "new.txt", "--ranker", "my_scorer"
    assert "--plugin my_methods:Gated" in ltr(*arguments, status=2).err
    assert np.isfinite(float(ltr(*arguments, "--plugin", "my_methods:Gated").out))


def test_ineffective_keys_are_reported(ltr, held_out_features):
    overrides = ["clicks=null", "learners={a: {method: ranksvm}}", "initial_ranker.fraction=0.5"]
    assert "`initial_ranker` does nothing" in ltr("run", "spec.yaml", *overrides).err
    smoothed = ["learners.ips.smoothing=monotone", "skyline=null"]
    assert "`smoothing` does nothing" in ltr("run", "spec.yaml", *smoothed).err


def test_impossible_clicks_are_refused(ltr, held_out_features):
    zero_curve = "learners.ips.propensity={curve: [0]}"
    assert "0 at every rank" in ltr("run", "spec.yaml", zero_curve, status=2).err
    write_split("valid.txt", 1000, 30, lambda grades: grades * 0 - 1)
    assert "no judged document" in ltr("run", "spec.yaml", status=2).err


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_unjudged_query_has_no_sessions(ltr, held_out_features):
    write_split("train.txt", 0, 100, lambda grades: np.where(np.arange(800) % 100, grades, -1))
    ltr("run", "spec.yaml", "clicks.policy=plackett_luce", "skyline=null", "--out", "a")
    with np.load("a/clicks/train.npz") as counts:
        assert counts["query_ids"][counts["query_sessions"] == 0].tolist() == ["0"]


LABEL_RUN = ("spec.yaml", "clicks=null", "learners={a: {method: regression}}")


def test_run_fills_existing_empty_directory_in_place(held_out_features):
    (directory := Path("empty")).mkdir()
    inode = directory.stat().st_ino
    assert ltr_cli.run(*LABEL_RUN, out=directory).metrics.keys() == {"a"}
    assert directory.stat().st_ino == inode
    assert not list(directory.glob(".*"))


@pytest.mark.parametrize("exists_at_start", [False, True])
def test_run_keeps_directory_filled_by_other_process(
    held_out_features, monkeypatch, exists_at_start
):
    def write_json_and_fill_directory(path, content):
        Path("output").mkdir(exist_ok=True)
        Path("output/spec.yaml").write_text("other")
        write_json(path, content)

    if exists_at_start:
        Path("output").mkdir()
    write_json = writing.write_json
    monkeypatch.setattr(writing, "write_json", write_json_and_fill_directory)
    with pytest.raises(ltr_cli.UserError, match="another process"):
        ltr_cli.run(*LABEL_RUN, out="output")
    assert [path.read_text() for path in Path("output").iterdir()] == ["other"]


def test_messages_are_stored_at_any_logger_level(ltr, held_out_features, caplog):
    caplog.set_level(logging.CRITICAL, "ltr")
    run = ltr_cli.run(*LABEL_RUN, "dataset.valid=[]", "seed=1", "seed=2")
    assert "replaces an earlier one" in run.messages[0].text
    assert any("for validation" in text for _, text in run.messages)
    output = ltr("show", run.path).out
    assert all(text in output for _, text in run.messages)


@pytest.mark.skipif(sys.platform != "linux", reason="other file systems require Unicode names")
def test_run_stores_file_name_that_is_not_utf8(held_out_features):
    Path("train.txt").rename(name := "caf\udce9.txt")
    run = ltr_cli.run(*LABEL_RUN, f"dataset.train={name}")
    assert run.spec["dataset"]["train"] == [name]
    assert name in run.provenance["checksums"]
