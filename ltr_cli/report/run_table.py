"""The result table of one run."""

from collections.abc import Sequence

from rich.console import Group, RenderableType
from rich.text import Text

from ltr_cli.core.progress import Message
from ltr_cli.evaluation.convention import Convention
from ltr_cli.evaluation.names import get_metric_range
from ltr_cli.evaluation.significance import holm, interval, paired_t_test
from ltr_cli.report.labels import (
    ORACLE_NOTE,
    SIGNIFICANCE_LEVEL,
    format_dataset_name,
    get_metric_sign,
    get_sample_unit,
    is_offline_estimate,
    is_ranking_metric,
    mark_oracle_rows,
)
from ltr_cli.report.terminal import format_cell, render_table
from ltr_cli.runs.directory import Run
from ltr_cli.runs.results import ReportTable

type TableColumn = list[str | float | int | None]

_GAP_COLUMN = "gap closed"


def _list_metrics(run: Run) -> list[str]:
    return list(next(iter(run.metrics.values())))


def _compute_significance_marks(run: Run, metric: str) -> dict[str, str]:
    """Returns + or - for each ranker whose mean is significantly above or below the floor's."""
    floor = run.summary["floor"]
    names = [name for name in run.metrics if floor and name != floor]
    p_values = [
        paired_t_test(run.per_query(name, metric), run.per_query(floor, metric)) for name in names
    ]
    return {
        name: "+" if run.metrics[name][metric] > run.metrics[floor][metric] else "-"
        for name, p_value in zip(names, holm(p_values), strict=True)
        if p_value < SIGNIFICANCE_LEVEL
    }


def _build_tested_columns(run: Run, metric: str) -> dict[str, TableColumn]:
    means = {name: values[metric] for name, values in run.metrics.items()}
    marks, bounds = _compute_significance_marks(run, metric), get_metric_range(metric)
    intervals = [interval(run.per_query(name, metric), bounds=bounds) for name in means]
    columns: dict[str, TableColumn] = {
        metric: [f"{mean:.4f}{marks.get(name, ' ')}" for name, mean in means.items()],
        "95% interval": [f"{low:.3f} to {high:.3f}" for _, low, high in intervals],
    }
    floor, skyline = run.summary["floor"], run.summary["skyline"]
    if floor and skyline:
        gap = means[skyline] - means[floor]
        # The ratio is noise unless its denominator is significantly different from 0.
        is_significant = marks.get(skyline) == ("+" if get_metric_sign(metric) > 0 else "-")
        columns[_GAP_COLUMN] = [
            f"{(mean - means[floor]) / gap:z.0%}" if is_significant else None
            for mean in means.values()
        ]
    return columns


def build_run_table(run: Run) -> ReportTable:
    columns: dict[str, TableColumn] = {"ranker": list(run.metrics)}
    for index, metric in enumerate(_list_metrics(run)):
        if index == 0 and not is_offline_estimate(metric):
            columns |= _build_tested_columns(run, metric)
        else:
            columns[metric] = [means[metric] for means in run.metrics.values()]
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    return ReportTable(f"{run.spec['name']}: {format_dataset_name(run)}", list(columns), rows)


def _build_run_notes(run: Run, table: ReportTable) -> list[str]:
    summary, metric = run.summary, _list_metrics(run)[0]
    sample = f"{summary['queries']['scored']:,} {get_sample_unit(run, metric)}"
    if skipped_count := summary["queries"]["skipped"]:
        sample += f", {skipped_count:,} skipped"
    if is_ranking_metric(metric):
        sample += f"; convention {Convention.model_validate(summary['convention']).describe()}"
    notes = [f"{sample}."]
    if summary["floor"] and not is_offline_estimate(metric):
        notes.append(
            f"+ and -: above and below {summary['floor']} "
            f"(paired t, Holm, p < {SIGNIFICANCE_LEVEL})."
        )
    if _GAP_COLUMN in table.header and table.rows[0][table.header.index(_GAP_COLUMN)] is None:
        notes.append("The gap is blank, as the skyline is not significantly better than the floor.")
    if run.oracle_rankers:
        notes.append(ORACLE_NOTE)
    return [*notes, *summary["notes"]]


def format_messages(messages: Sequence[Message]) -> list[str]:
    return [
        format_cell(f"warning: {line}" if level == "warning" else line)
        for level, text in messages
        for line in text.splitlines()
    ]


def render_run(run: Run, include_messages: bool = False) -> RenderableType:
    main_table = mark_oracle_rows(build_run_table(run), run.oracle_rankers)
    parts = [render_table(main_table, _build_run_notes(run, main_table))]
    for table in run.tables:
        parts += [Text(), render_table(mark_oracle_rows(table, run.oracle_rankers))]
    if include_messages and run.messages:
        parts += [Text("\nMessages", style="bold"), *map(Text, format_messages(run.messages))]
    return Group(*parts)
