"""Formats a comparison: as a table for readers, and as CSV or JSON for programs."""

import json
from collections.abc import Callable
from io import StringIO
from typing import Any

from ltr_cli.core.csv_text import write_csv_rows
from ltr_cli.report.comparison import Comparison
from ltr_cli.report.entries import list_keys
from ltr_cli.report.estimates import Estimate
from ltr_cli.report.formats import format_latex, format_markdown
from ltr_cli.report.labels import SIGNIFICANCE_LEVEL, is_ranking_metric
from ltr_cli.runs.results import ReportTable
from ltr_cli.sweeps.grid import format_value

FORMAT_VERSION = 1
_MIN_PRINTED_P_VALUE = 0.001
_DETAIL_COLUMNS = ("95% interval", "diff", "p", "win/tie/loss")


def _format_mean(estimate: Estimate) -> str:
    mark = " "
    if estimate.adjusted_p_value is not None and estimate.adjusted_p_value < SIGNIFICANCE_LEVEL:
        mark = "+" if (estimate.difference or 0) > 0 else "-"
    return f"{estimate.mean:.4f}{mark}"


def _format_details(estimate: Estimate) -> dict[str, str]:
    """Returns the cell of each of `_DETAIL_COLUMNS` for which `estimate` has a value."""
    cells = {}
    if estimate.lower_bound is not None:
        cells["95% interval"] = f"{estimate.lower_bound:.3f} to {estimate.upper_bound:.3f}"
    if estimate.difference is not None:
        cells["diff"] = f"{estimate.difference:+z.4f}"
    if (p_value := estimate.adjusted_p_value) is not None:
        cells["p"] = f"{p_value:.3f}" if p_value >= _MIN_PRINTED_P_VALUE else "<0.001"
    if estimate.win_count is not None:
        cells["win/tie/loss"] = f"{estimate.win_count}/{estimate.tie_count}/{estimate.loss_count}"
    return cells


def build_comparison_table(comparison: Comparison) -> ReportTable:
    keys = list_keys(row.run_settings for row in comparison.rows)
    header = [*keys, "ranker"]
    lines: list[list[Any]] = []
    previous_settings = None
    for row in comparison.rows:
        settings = [format_value(row.run_settings.get(key, "n/a")) for key in keys]
        starts_block, previous_settings = row.run_settings != previous_settings, row.run_settings
        lines.append([*(settings if starts_block else [""] * len(keys)), row.marked_label])
    for metric, estimates in comparison.estimates.items():
        details = [_format_details(estimates[row]) for row in comparison.rows]
        titles = [title for title in _DETAIL_COLUMNS if any(title in cells for cells in details)]
        header += [metric, *titles]
        for line, row, cells in zip(lines, comparison.rows, details, strict=True):
            line.append(_format_mean(estimates[row]) if titles else estimates[row].mean)
            line += [cells.get(title, "") for title in titles]
    return ReportTable(comparison.title, header, lines, labels=len(keys) + 1)


def _build_records(comparison: Comparison) -> list[dict[str, Any]]:
    has_convention = is_ranking_metric(comparison.tested_metrics[0])
    return [
        {
            "name": row.first_run.spec["name"],
            "dataset": row.dataset,
            "convention": row.convention.describe() if has_convention else None,
            "settings": row.settings,
            "ranker": row.ranker,
            "seeds": len(row.seeds),
            "folds": len(row.folds),
            "baseline": comparison.format_baseline(row),
            "simulator_truth": row.is_oracle,
            "metrics": {
                metric: estimates[row].to_dict()
                for metric, estimates in comparison.estimates.items()
            },
        }
        for row in comparison.rows
    ]


def _format_json(comparison: Comparison) -> str:
    content = {
        "format": FORMAT_VERSION,
        "title": comparison.title,
        "test": comparison.test_name,
        "rows": _build_records(comparison),
        "notes": comparison.notes,
    }
    return json.dumps(content, indent=2, allow_nan=False) + "\n"


def _format_csv(comparison: Comparison) -> str:
    """One line for each row and metric."""
    records = _build_records(comparison)
    keys = [key for key in list_keys(record["settings"] for record in records) if key != "name"]
    header = ["name", "dataset", "convention", *keys, "ranker", "seeds", "folds", "baseline"]
    header += ["metric", *Estimate(0).to_dict(), "simulator_truth"]
    lines = [
        list(map((record["settings"] | record | estimate | {"metric": metric}).get, header))
        for record in records
        for metric, estimate in record["metrics"].items()
    ]
    write_csv_rows([header, *lines], buffer := StringIO())
    return buffer.getvalue()


FORMATTERS: dict[str, Callable[[Comparison], str]] = {
    "markdown": lambda result: format_markdown(build_comparison_table(result), result.notes),
    "latex": lambda result: format_latex(build_comparison_table(result), result.notes),
    "csv": _format_csv,
    "json": _format_json,
}
