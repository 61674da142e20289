"""The mean, interval and paired test of a row in one metric."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from statistics import fmean

import numpy as np

from ltr_cli.core.errors import build_unknown_name_error
from ltr_cli.evaluation.names import get_metric_range
from ltr_cli.evaluation.significance import (
    holm,
    interval,
    paired_t_test,
    randomisation_test,
    wins_ties_losses,
)
from ltr_cli.report.entries import group_by
from ltr_cli.report.labels import get_metric_sign, is_offline_estimate
from ltr_cli.report.rows import Row

type PairedTest = Callable[..., float]

_PAIRED_TESTS: dict[str, PairedTest] = {"t": paired_t_test, "randomisation": randomisation_test}


def get_paired_test(name: str) -> PairedTest:
    if name not in _PAIRED_TESTS:
        raise build_unknown_name_error("--test", name, _PAIRED_TESTS)
    return _PAIRED_TESTS[name]


@dataclass
class Estimate:
    """One row's result in one metric. An untested metric has only `mean`."""

    mean: float
    query_count: int | None = None
    lower_bound: float | None = None
    upper_bound: float | None = None
    difference: float | None = None
    p_value: float | None = None
    adjusted_p_value: float | None = None
    win_count: int | None = None
    tie_count: int | None = None
    loss_count: int | None = None

    def to_dict(self) -> dict[str, float | None]:
        """The keys are those of the CSV and JSON output."""
        return {
            "mean": self.mean,
            "queries": self.query_count,
            "low": self.lower_bound,
            "high": self.upper_bound,
            "difference": self.difference,
            "p": self.p_value,
            "p_holm": self.adjusted_p_value,
            "wins": self.win_count,
            "ties": self.tie_count,
            "losses": self.loss_count,
        }


def compute_mean(row: Row, metric: str) -> float:
    """Each query counts once, however many of its seeds have run."""
    if len(row.folds) == 1 or is_offline_estimate(metric):
        return fmean(entry.run.metrics[row.ranker][metric] for entry in row.entries)
    values = row.load_values(metric)
    return float(np.nanmean(values[:, ~np.isnan(values).all(0)], 0).mean())


def compute_seed_deviation(row: Row, metric: str) -> float | None:
    """Returns the standard deviation of the mean over the seeds that have every fold."""
    seed_rows = [
        Row(row.ranker, {}, {}, entries)
        for entries in group_by(row.entries, lambda entry: entry.seed)
        if len(entries) == len(row.folds)
    ]
    if len(seed_rows) < 2:
        return None
    return float(np.std([compute_mean(seed_row, metric) for seed_row in seed_rows], ddof=1))


def compute_estimates(
    rows: list[Row], baselines: dict[Row, Row], metric: str, paired_test: PairedTest
) -> dict[Row, Estimate]:
    """Applies Holm's correction over the rows that share a baseline."""
    load_baseline_values = lru_cache(16)(lambda row: row.load_values(metric))
    estimates = {row: Estimate(compute_mean(row, metric)) for row in rows}
    is_testable = not is_offline_estimate(metric)
    for row, estimate in estimates.items():
        values, fold_sizes = row.load_values(metric), row.count_fold_queries(metric)
        estimate.query_count = int((~np.isnan(values)).any(0).sum())
        if is_testable:
            bounds = get_metric_range(metric)
            _, estimate.lower_bound, estimate.upper_bound = interval(
                values, bounds=bounds, fold_sizes=fold_sizes
            )
        if row not in baselines:
            continue
        baseline_values = load_baseline_values(baselines[row])
        estimate.difference = estimate.mean - estimates[baselines[row]].mean
        if is_testable:
            estimate.p_value = paired_test(values, baseline_values, fold_sizes=fold_sizes)
            counts = wins_ties_losses(values, baseline_values)[:: get_metric_sign(metric)]
            estimate.win_count, estimate.tie_count, estimate.loss_count = counts
    for family in group_by(baselines, baselines.get) if is_testable else []:
        p_values = holm([estimates[row].p_value or 0.0 for row in family])
        for row, p_value in zip(family, p_values, strict=True):
            estimates[row].adjusted_p_value = p_value
    return estimates
