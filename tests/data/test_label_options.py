"""Gains, amounts, query weights and splits by time, on labelled data."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

import ltr_cli
from ltr_cli.core.errors import UserError
from ltr_cli.experiments.kinds import read_spec

GAINS = {"E": 1, "S": 0.1, "C": 0.01, "I": 0}
QUERY_NUMBER = pl.col("qid").str.slice(1).cast(int)
SPLITS = ("train", "valid", "test")


def list_query_numbers(split):
    return [int(query_id[1:]) for query_id in split.query_ids]


def build_pairs(label_pairs):
    """Returns a query of two documents, with `premium` 0 and 1, for each pair of labels."""
    labels = np.ravel(label_pairs)
    queries, premium = np.divmod(np.arange(len(labels)), 2)
    return pl.DataFrame({"qid": queries, "premium": premium, "label": labels})


def prefers_premium(run, name):
    scores = ltr_cli.load(run.path, name).predict({"premium": [0, 1]})
    return scores[1] > scores[0]


@pytest.mark.parametrize("suffix", ["csv", "parquet", "txt"])
def test_numeric_grades_are_replaced_by_gains(frame, load_frames, suffix):
    frame = frame.with_columns(frame["label"].cast(float).scatter(0, -1))
    dataset = load_frames(suffix, path=frame, gains={0: 0, 1: 0.5, 2: 40})
    expected = np.array([0, 0.5, 40, -1])[frame["label"].cast(int).to_numpy()]
    for split in (getattr(dataset, name) for name in SPLITS):
        assert split.labels.tolist() == expected[split.input_rows].tolist()
    with pytest.raises(UserError, match="has no gain"):
        load_frames(suffix, path=frame, gains={0: 0, 1: 1})


def test_letter_grades_give_ndcg_of_their_gains(ltr):
    frame = build_pairs([("S", " e")] * 30 + [("E", "C")] * 10)
    frame.write_csv("esci.csv")
    spec = {"dataset": {"path": "esci.csv"}, "learners": {"trees": {"method": "lambdamart"}}}
    with pytest.raises(UserError, match="gains: "):
        ltr_cli.run(spec)
    spec["dataset"]["gains"] = GAINS
    run = ltr_cli.run(spec)
    discount = 1 / np.log2(3)
    reversed_ndcg = (0.01 + discount) / (1 + 0.01 * discount)
    expected = [1 if int(query_id) < 30 else reversed_ndcg for query_id in run.query_ids]
    np.testing.assert_allclose(run.per_query("trees", "ndcg@10"), expected, rtol=1e-6)
    assert len(ltr("predict", run.path, "esci.csv").out.splitlines()) == len(frame)


def test_value_objective_ranks_by_expected_amount(ltr):
    """`premium` sells half as often, for five times as much."""
    frame = build_pairs([(10, 0), (10, 0), (0, 50)] * 60)
    frame.write_csv("sales.csv")
    learners = {
        "grades": {"method": "lambdamart", "gain": "linear"},
        "trees": {"method": "lambdamart", "objective": "value"},
        "default": {"objective": "value"},
    }
    run = ltr_cli.run({"dataset": {"path": "sales.csv"}, "learners": learners})
    assert [prefers_premium(run, name) for name in learners] == [False, True, True]
    assert run.metrics["default"]["dcg@10"] > run.metrics["grades"]["dcg@10"]
    assert read_spec(run.spec).learners["default"].objective == "value"
    ranker = ltr_cli.fit(
        frame.select("premium"), frame["label"], frame["qid"], method="ranksvm", objective="value"
    )
    assert np.diff(ranker.predict({"premium": [0, 1]})) > 0


def test_query_weights_change_training_and_add_a_weighted_metric(ltr):
    frame = build_pairs([(1, 0), (1, 0), (0, 1)] * 60)
    frame.with_columns(query_weight=1 + 9 * (pl.col("qid") % 3 == 2)).write_csv("weighted.csv")
    learners = {name: {"method": name} for name in ("default", "ranksvm", "regression")}
    spec = {"dataset": {"path": "weighted.csv"}, "learners": learners}
    run = ltr_cli.run(spec)
    assert all(prefers_premium(run, name) for name in learners)
    weights = [10 if int(query_id) % 3 == 2 else 1 for query_id in run.query_ids]
    expected = np.average(run.per_query("default", "ndcg@10"), weights=weights)
    assert run.metrics["default"]["weighted_ndcg@10"] == pytest.approx(expected)
    assert "weighted_ndcg@10" in ltr("show", run.path).out
    spec["dataset"]["columns"] = {"ignore": "query_weight"}
    assert not prefers_premium(
        ltr_cli.run(spec | {"learners": {"svm": learners["ranksvm"]}}), "svm"
    )


@pytest.mark.parametrize("source", ["column", "row file", "query file"])
def test_weights_follow_their_queries(frame, load_frames, write_file, source):
    frame = frame.sample(fraction=1, shuffle=True, seed=0)
    if source == "column":
        frame = frame.with_columns(searches=QUERY_NUMBER)
        dataset = load_frames(path=frame, columns={"weight": "searches"})
        assert dataset.columns.names == ["signal", "noise"]
    else:
        rows = frame if source == "row file" else frame.unique("qid", maintain_order=True)
        write_file("path.txt.weight", rows.select(QUERY_NUMBER).write_csv(include_header=False))
        dataset = load_frames("txt", path=frame)
    for split in (getattr(dataset, name) for name in SPLITS):
        assert split.query_weights.tolist() == list_query_numbers(split)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1\n2\n" * 90, "only whole queries"),
        ("1\n" * 31, "has 31 weights"),
        ("-1\n" + "1\n" * 29, "'q0' has a weight that is missing, negative"),
        ("0\n" * 30, "the weight 0"),
        ("high\n", "one weight per line"),
    ],
)
def test_invalid_weights_are_refused(frame, load_frames, write_file, content, message):
    write_file("path.txt.weight", content)
    with pytest.raises(UserError, match=message):
        load_frames("txt", path=frame)


@pytest.mark.parametrize("keys", [{"test_days": 5}, {"test_from": date(2026, 11, 26)}])
@pytest.mark.parametrize("pattern", ["%Y-%m-%d", "%d/%m/%Y", "%s"])
def test_latest_queries_are_held_out(frame, load_frames, keys, pattern):
    days = [date(2026, 11, 1) + timedelta(row // 6) for row in range(len(frame))]
    days[0] = days[-1]  # Query 0 spans both periods.
    frame = frame.with_columns(judged=pl.Series(days).cast(pl.Datetime).dt.strftime(pattern))
    frame = frame.sample(fraction=1, shuffle=True, seed=0)
    dataset = load_frames(path=frame, columns={"time": "judged"}, **keys)
    assert dataset.columns.names == ["signal", "noise"]
    actual = [sorted(list_query_numbers(getattr(dataset, name))) for name in SPLITS]
    assert actual == [[*range(1, 20)], [*range(20, 25)], [0, *range(25, 30)]]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"test_days": 40}, "leaves a split empty"),
        ({"test_days": 5, "folds": 3}, "conflicts with `test_days`"),
        ({"columns": {"time": "date"}}, "needs `test_from` or `test_days`"),
        ({"test_days": 5, "columns": {"time": "doc_id"}}, "time"),
    ],
)
def test_invalid_time_split_is_refused(frame, load_frames, keys, message):
    with pytest.raises((UserError, ValueError), match=message):
        load_frames(path=frame.with_columns(date=pl.date(2026, 11, QUERY_NUMBER + 1)), **keys)
