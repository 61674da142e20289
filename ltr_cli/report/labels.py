"""How datasets, metrics and rankers are labelled in every table and figure."""

from collections.abc import Collection
from dataclasses import replace

from ltr_cli.core.errors import UserError
from ltr_cli.evaluation.evaluate import WEIGHTED_PREFIX, is_higher_better
from ltr_cli.evaluation.names import parse_metric
from ltr_cli.runs.directory import Run
from ltr_cli.runs.results import ReportTable

SIGNIFICANCE_LEVEL = 0.05
ORACLE_MARK = "†"
ORACLE_NOTE = (
    f"{ORACLE_MARK} Given the simulator's truth: its position bias or, for the skyline, its labels."
)


def format_dataset_name(run: Run) -> str:
    name = str(run.summary["dataset"])
    return f"{name} (synthetic)" if run.summary["synthetic"] and "synthetic" not in name else name


def get_sample_unit(run: Run, metric: str) -> str:
    """Returns what each per-query value of `metric` belongs to."""
    if metric.startswith("online_"):
        return "training queries"
    return "test users" if run.summary["kind"] == "personal" else "test queries"


def is_ranking_metric(metric: str) -> bool:
    """Whether `metric` is computed from labels under a convention."""
    try:
        parse_metric(metric)
    except UserError:
        return False
    return True


def is_offline_estimate(metric: str) -> bool:
    """Whether `metric` is estimated from a click log.

    Its mean is weighted by traffic, and its error is dominated by the assumed position bias. An
    interval or test over queries would therefore understate the uncertainty.
    """
    return metric.startswith("estimated_")


def get_metric_sign(metric: str) -> int:
    """Returns 1 if higher values are better, and -1 otherwise."""
    metric = metric.removeprefix(WEIGHTED_PREFIX)
    return -1 if is_ranking_metric(metric) and not is_higher_better(metric) else 1


def mark_oracle(label: str, is_oracle: bool) -> str:
    return f"{label} {ORACLE_MARK}" if is_oracle else label


def mark_oracle_rows(table: ReportTable, oracle_rankers: Collection[str]) -> ReportTable:
    """Marks each of `oracle_rankers` in the header and in the label columns."""
    rows = [
        [
            mark_oracle(cell, cell in oracle_rankers)
            if isinstance(cell, str) and index < table.labels
            else cell
            for index, cell in enumerate(row)
        ]
        for row in table.rows
    ]
    header = [mark_oracle(title, title in oracle_rankers) for title in table.header]
    return replace(table, header=header, rows=rows)
