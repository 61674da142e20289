import io
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import ltr_cli


@pytest.fixture
def run(ltr):
    """A ranker that prefers large `x` and small `y`."""
    x, y = np.random.default_rng(0).random((2, 200))
    columns = {"qid": np.arange(200) // 10, "label": (x > y).astype(int), "x": x, "y": y}
    pl.DataFrame(columns).write_csv("data.csv")
    spec = {"dataset": {"path": "data.csv"}, "learners": {"svm": {"method": "ranksvm"}}}
    Path("new.csv").write_text("y,qid,doc,x\n1,b,d1,0\n0,007,d1,0\n0,b,d2,1\n0,007,d2,1\n")
    return ltr_cli.run(spec, out="run")


def test_predictions_keep_input_order_in_every_format(ltr, run):
    expected = run.load_ranker().predict([[0, 1], [0, 0], [1, 0], [1, 0]]).tolist()
    rows = pl.read_csv("new.csv")
    rows.write_parquet("new.parquet")
    rows.drop("qid", "doc").write_ndjson("no_ids.jsonl")
    Path("new.txt").write_text("0 qid:b 2:1\n0 qid:007\n0 qid:b 1:1\n0 qid:007 1:1\n")
    Path("no_ids.txt").write_text("2:1\n1:0\n1:1\n1:1\n")
    for file in ("new.csv", "new.parquet", "no_ids.jsonl", "new.txt", "no_ids.txt"):
        assert list(map(float, ltr("predict", "run", file).out.split())) == expected
    table = pl.read_csv(io.StringIO(ltr("predict", "run", "new.csv", "--format", "csv").out))
    expected_ranks = [("b", "d1", 2), ("007", "d1", 2), ("b", "d2", 1), ("007", "d2", 1)]
    assert table.drop("score").rows() == expected_ranks
    lines = ltr("predict", "run", "new.txt", "--format", "trec").out.splitlines()
    assert [line.split()[:4] for line in lines[:2]] == [
        ["b", "Q0", "2", "1"],
        ["b", "Q0", "0", "2"],
    ]


def test_csv_predictions_escape_formulas(ltr, run):
    Path("new.csv").write_text("qid,doc,x,y\n=1+1,@a,0,1\n=1+1,-5,1,0\n")
    lines = ltr("predict", "run", "new.csv", "--format", "csv").out.splitlines()
    assert [line.split(",")[:2] for line in lines[1:]] == [["'=1+1", "'@a"], ["'=1+1", "-5"]]
