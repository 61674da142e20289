"""Run directories of format 1, from synthetic data, which every later version must open whole.

Never write them again. When a format changes, add directories beside them.
"""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

import ltr_cli
from ltr_cli.data.load import read_split

STORED = Path(__file__).parents[1] / "stored"
PREDICTIONS = json.loads((STORED / "predictions.json").read_bytes())

parametrize_runs = pytest.mark.parametrize("name", PREDICTIONS)


def read_stored_means(name):
    return json.loads((STORED / name / "metrics.json").read_bytes())["rankers"]


@parametrize_runs
def test_show_prints_stored_means(name, ltr):
    table = ltr("show", STORED / name).out.splitlines()
    values = list(csv.DictReader(ltr("show", STORED / name, "--per-query").out.splitlines()))
    for ranker, means in read_stored_means(name).items():
        row = next(line for line in table if line.startswith(f"{ranker} "))
        for metric, mean in means.items():
            assert f"{mean:.4f}" in row
            ranker_values = [
                float(row[metric] or "nan") for row in values if row["ranker"] == ranker
            ]
            assert np.nanmean(ranker_values) == pytest.approx(mean)


@parametrize_runs
def test_compare_and_report_include_every_ranker(name, ltr):
    table = ltr("compare", STORED / name).out
    ltr("report", STORED / name, "--out", "report.html")
    page = Path("report.html").read_text(encoding="utf-8")
    for ranker, means in read_stored_means(name).items():
        for text in (ranker, f"{next(iter(means.values())):.4f}"):
            assert text in table
            assert text in page
    assert list(Path("report-files").glob("*.pdf"))


@parametrize_runs
def test_stored_spec_is_valid(name, ltr):
    assert f"name: {name}\n" in ltr("run", STORED / name / "spec.yaml", "--dry-run").out


def assert_same_output(output, stored):
    """Scores, alone or in a TREC run, agree to rounding. Everything else is equal."""
    for word, expected in zip(output.split(), " ".join(stored).split(), strict=True):
        assert word == expected or float(word) == pytest.approx(float(expected), abs=1e-4)


@parametrize_runs
def test_predict_reproduces_stored_scores(name, ltr, monkeypatch):
    monkeypatch.chdir(STORED / "inputs")
    for arguments, lines in PREDICTIONS[name].items():
        assert_same_output(ltr("predict", STORED / name, *arguments.split()).out, lines)
    rankers = {arguments.split()[2] for arguments in PREDICTIONS[name]}
    assert rankers == {path.stem.partition("-")[2] for path in (STORED / name).glob("models/*")}


def test_stored_sweep_gives_its_stored_comparison(ltr):
    expected = json.loads((STORED / "sweep-comparison.json").read_bytes())["rows"]
    actual = json.loads(ltr("compare", STORED / "sweep", "--json").out)["rows"]
    assert len(actual) == len(expected) == 4
    for actual_row, expected_row in zip(actual, expected, strict=True):
        assert actual_row["settings"] == expected_row["settings"]
        for metric, estimate in expected_row["metrics"].items():
            assert actual_row["metrics"][metric]["mean"] == pytest.approx(estimate["mean"])
    assert "4 done" in ltr("show", STORED / "sweep").out


def test_stored_propensity_file_supplies_its_curve(ltr):
    path = STORED / "propensity.json"
    learners = f"learners={{svm: {{method: ranksvm, propensity: '{path}'}}}}"
    ltr("run", STORED / "sweep/clicks.eta=1,seed=0/spec.yaml", learners, "--out", "run")
    details = json.loads(Path("run/details.json").read_bytes())["rankers"]["svm"]
    assert details["examination"] == json.loads(path.read_bytes())["examination"]


def test_load_opens_and_saves_a_personal_ranker(tmp_path):
    ranker = ltr_cli.load(STORED / "personal", "adapted")
    ranker.save(tmp_path / "ranker.npz")
    split, _ = read_split(STORED / "inputs/rows.txt", ranker.base.columns)
    features = split.documents.features[np.argsort(split.input_rows)]
    arguments = next(key for key in PREDICTIONS["personal"] if "adapted --user" in key)
    scores = ltr_cli.load(tmp_path / "ranker.npz").predict(features, user=arguments.split()[4])
    assert_same_output(" ".join(map(str, scores)), PREDICTIONS["personal"][arguments])


def test_load_opens_and_saves_a_text_ranker_with_its_index(tmp_path):
    ltr_cli.load(STORED / "text", "default").save(tmp_path / "ranker.npz")
    lines = (STORED / "inputs/queries.tsv").read_text().splitlines()
    run = ltr_cli.load(tmp_path / "ranker.npz").predict(dict(line.split("\t") for line in lines))
    expected = [line.split() for line in PREDICTIONS["text"]["queries.tsv --ranker default"]]
    assert run.select("query", "doc").rows() == [(fields[0], fields[2]) for fields in expected]
