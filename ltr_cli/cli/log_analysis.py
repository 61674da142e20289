"""`ltr clicks plan-exploration` and `ltr clicks export-judgments`."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from ltr_cli.cli.console import print_result
from ltr_cli.cli.logs import AsJson, ColumnNames, EventFiles, Settings, Source
from ltr_cli.cli.parameters import Force
from ltr_cli.core.errors import UserError
from ltr_cli.core.progress import log_info


class JudgmentFormat(StrEnum):
    qrels = "qrels"
    csv = "csv"
    quepid = "quepid"


def _format_range(values: list[float], template: str) -> str:
    return " to ".join(dict.fromkeys(map(template.format, values)))


def _format_design(design: dict[str, Any]) -> list[str | float | int | None]:
    is_swap = design["exploration"] == "swap"
    name = "neighbour swaps" if is_swap else f"top-{design['top_k']} shuffle"
    fraction = _format_range(design["lost_click_fraction"], "{:.2%}")
    if design["sessions"] is None:
        return [name, "never enough", None, fraction]
    sessions = _format_range([design["min_sessions"], design["sessions"]], "{:,}")
    return [name, sessions, _format_range(design["lost_clicks"], "{:,}"), fraction]


def _describe_plan(plan: dict[str, Any]) -> list[str]:
    best, margin = plan["recommended"], f"±{plan['bias_margin']:.1%}"
    if best is None:
        return [f"No design limits the error from position bias to {margin}. Raise --margin."]
    if best["sessions"] == 0:
        advice = f"No more exploration is needed: the log limits the error from bias to {margin}."
    else:
        name, _, lost_clicks, _ = _format_design(best)
        advice = (
            f"Lowest cost: {name} in {best['share']:.0%} of {best['sessions']:,} sessions, "
            f"{best['sessions'] / plan['logged_sessions']:,.1f} times this log's traffic, for "
            f"{lost_clicks} clicks. That limits the error from position bias to {margin}."
        )
        if best["min_sessions"] < best["sessions"]:
            advice += (
                f" Depending on the true bias, {best['min_sessions']:,} sessions may suffice: plan "
                "again after those, on the whole log."
            )
    return [
        advice,
        f"With the sampling error of a test set of this size (±{plan['sampling_margin']:.1%}), "
        f"an estimated change beyond ±{plan['detectable_change']:.1%} is then conclusive. "
        "Exploration does not reduce that error; a larger test set does.",
        "A swap exchanges one random pair of neighbours, and needs no flag. Flag each shuffled "
        "result in a `randomised` column.",
    ]


def plan_exploration(
    source: Source,
    settings: Settings = None,
    column: ColumnNames = None,
    events: EventFiles = None,
    share: Annotated[
        float, typer.Option(min=0.001, max=0.5, help="The fraction of sessions to explore in.")
    ] = 0.1,
    margin: Annotated[
        float,
        typer.Option(min=0.001, max=1, help="The error in the change in clicks to allow for bias."),
    ] = 0.03,
    ranker: Annotated[
        str | None, typer.Option(help="With a spec: the learner to plan for.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Size the swaps or shuffles that would settle an inconclusive offline test."""
    from ltr_cli.experiments.log_diagnostics import read_log_spec
    from ltr_cli.experiments.logged.analysis import build_exploration_plan
    from ltr_cli.report.terminal import render_table
    from ltr_cli.runs.results import ReportTable

    spec = read_log_spec(source, settings or [], column or [], events or [])
    plan = build_exploration_plan(spec, ranker, share, margin)
    if as_json:
        print_result(json.dumps(plan, indent=2))
        return
    title = (
        f"Exploration in {share:.0%} of the traffic, to test {plan['ranker'] or 'a typical ranker'}"
    )
    header = ["design", "sessions", "clicks lost", "of all clicks"]
    table = ReportTable(title, header, [_format_design(design) for design in plan["designs"]])
    print_result(render_table(table, _describe_plan(plan)))


def export_judgments(
    source: Source,
    output_path: Annotated[Path, typer.Option("--out", help="The file to write.")],
    settings: Settings = None,
    column: ColumnNames = None,
    events: EventFiles = None,
    file_format: Annotated[
        JudgmentFormat | None,
        typer.Option(
            "--format",
            help="csv has each grade's uncertainty; quepid has only query,docid,rating. By "
            "default csv for a .csv file, and otherwise qrels.",
        ),
    ] = None,
    min_impressions: Annotated[
        int, typer.Option(min=1, help="Leave out documents that were shown less often.")
    ] = 1,
    force: Force = False,
) -> None:
    """Write debiased grades from 0 to 3 for each query and document of a log."""
    from ltr_cli.core.csv_text import escape_csv_frame
    from ltr_cli.core.outputs import OutputGuard
    from ltr_cli.data.trec import write_qrels
    from ltr_cli.experiments.log_diagnostics import read_log_spec
    from ltr_cli.experiments.logged.analysis import build_judgment_table

    suffix = output_path.suffix.lower()
    if file_format is None and suffix in (".json", ".jsonl", ".parquet", ".xlsx", ".gz"):
        raise UserError(f"{output_path}: judgments are written as .csv or as plain-text qrels")
    file_format = file_format or (JudgmentFormat.csv if suffix == ".csv" else JudgmentFormat.qrels)
    spec = read_log_spec(source, settings or [], column or [], events or [])
    guard = OutputGuard("clicks export-judgments", [source, spec.clicks, spec.dataset], force=force)
    guard.validate(output_path)
    table = build_judgment_table(spec, min_impressions)
    with guard.write(output_path) as temporary_path:
        if file_format == JudgmentFormat.qrels:
            try:
                write_qrels(table.rename({"docid": "doc", "rating": "grade"}), temporary_path)
            except UserError as error:
                raise UserError(f"{error}, or write a .csv file") from error
        else:
            columns = table.columns[: 3 if file_format == JudgmentFormat.quepid else None]
            escape_csv_frame(table.select(columns)).write_csv(temporary_path)
    certain = (table["rating_lower"] == table["rating_upper"]).sum() / len(table)
    log_info(
        f"wrote {len(table):,} judgments of {table['query'].n_unique():,} queries to "
        f"{output_path}; for {certain:.0%} the 95% range is a single grade"
    )
