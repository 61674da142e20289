"""Refitting the stored rankers on all the data."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from ltr_cli.data.features.arrays import build_training_splits
from ltr_cli.data.normalisation import Normaliser
from ltr_cli.evaluation.options import EvaluationOptions
from ltr_cli.learners.options import LearnerOptions
from ltr_cli.learners.training import train_learner
from ltr_cli.rankers.training_data import build_label_training_data
from tests.experiments.shop_fixtures import FEATURES, generate_log, generate_rows, run_spec

CANDIDATES = [
    dict.fromkeys(FEATURES, 0.0) | {"sale": sale, "production_rank": 1} for sale in (0, 1)
]


def add_sale(rows, is_active):
    is_on_sale = is_active & (pl.col("doc") % 4 == 0)
    return rows.with_columns(
        sale=is_on_sale.cast(int), label=pl.when(is_on_sale).then(3).otherwise("label")
    )


def compute_sale_effect(run, name):
    return np.diff(run.load_ranker(name).predict(CANDIDATES))[0]


@pytest.mark.parametrize(
    "learner",
    [
        {},
        {"method": "lambdamart", "tune": {"leaves": [2, 6]}},
        {"method": "ranksvm"},
        {"model": "linear", "loss": "approx_ndcg"},
    ],
)
def test_selection_reproduces_fit_without_validation_data(learner):
    rows, options = generate_rows(), LearnerOptions(**learner)
    train, valid, columns = build_training_splits(
        rows[FEATURES], rows["label"], rows["query"], None, 0
    )
    normaliser = Normaliser.fit(train.documents.features)
    data, in_sample_data = (
        build_label_training_data(train, split, normaliser, EvaluationOptions())
        for split in (valid, train)
    )
    tested = train_learner(options, lambda _: data, columns, 0)
    refitted = train_learner(options, lambda _: in_sample_data, columns, 0, tested.selection)
    assert np.array_equal(*(r.ranker.score(valid.documents) for r in (tested, refitted)))


def test_labels_are_refitted_after_split_by_date(ltr):
    days = pl.Series([date(2026, 11, 1) + timedelta(row // 48) for row in range(480)])
    rows = add_sale(generate_rows().with_columns(date=days), pl.col("date") >= date(2026, 11, 9))
    rows.drop("vendor", "brand").write_csv("rows.csv")
    dataset = {"path": "rows.csv", "test_days": 2}
    refitted = run_spec(ltr, "a", dataset=dataset)
    tested = run_spec(ltr, "b", dataset=dataset | {"refit": False}, baselines={"a": {"run": "a"}})
    assert refitted.metrics["default"] == tested.metrics["default"]
    assert compute_sale_effect(tested, "default") == 0 < compute_sale_effect(refitted, "default")
    assert "belongs to the tested fit" in refitted.summary["notes"][-1]
    assert "may have been trained on part of the test data" in tested.summary["notes"][0]


def test_log_is_refitted_after_split_by_time(ltr):
    earlier, later = (add_sale(generate_rows(), pl.lit(flag)) for flag in (False, True))
    logs = generate_log(earlier, range(5)), generate_log(later, range(5, 7), seed=1)
    pl.concat(logs).write_parquet("log.parquet")
    clicks = {"log": "log.parquet", "features": [*FEATURES, "sale"], "test_days": 2}
    refitted, tested = (run_spec(ltr, str(r), clicks=clicks | {"refit": r}) for r in (None, False))
    assert refitted.read_json("offline_evaluation") == tested.read_json("offline_evaluation")
    for name in ("default", "naive", "reranker"):
        assert compute_sale_effect(tested, name) == 0 < compute_sale_effect(refitted, name)


def test_random_split_refits_only_on_request(ltr):
    dataset = {"name": "synthetic", "queries": 20, "features": 4, "documents": 8}
    learners = {"default": {"method": "regression"}}
    tested, refitted = (
        run_spec(ltr, str(r), dataset=dataset | {"refit": r}, learners=learners)
        for r in (None, True)
    )
    assert tested.metrics == refitted.metrics
    assert "refit" not in tested.details
    assert tested.load_ranker().predict([[1] * 4]) != refitted.load_ranker().predict([[1] * 4])
    assert "simulated" in run_spec(ltr, "c", 2, dataset=dataset | {"refit": True}, clicks={})
