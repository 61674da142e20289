"""`ltr compare`, `ltr report`, `ltr list` and `ltr show`."""

import json
import sys
from dataclasses import replace
from pathlib import Path
from shutil import get_terminal_size
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ltr_cli.cli.console import print_result
from ltr_cli.cli.parameters import Force
from ltr_cli.core.errors import UserError, build_unknown_name_error
from ltr_cli.core.progress import log_info

if TYPE_CHECKING:
    from ltr_cli.report.comparison import Comparison

ResultDirectories = Annotated[
    list[Path], Argument(metavar="DIR...", help="Runs, sweeps, or directories that contain them.")
]
MetricNames = Annotated[
    list[str] | None,
    Option(
        "--metric", "-m", metavar="NAME", help="A metric to test; by default the first. Repeatable."
    ),
]
BaselineSelectors = Annotated[
    list[str] | None,
    Option(
        "--baseline",
        metavar="RANKER|KEY=VALUE",
        help="What to test against, such as naive or clicks.eta=0; by default the floor. "
        "Repeat it to give a ranker and a value.",
    ),
]
TestName = Annotated[str, Option("--test", help="The paired test: t or randomisation.")]
SelectVariants = Annotated[
    bool, Option("--choose", help="Keep each learner's best variant on validation data.")
]
AllowMixedData = Annotated[
    bool, Option("--apart", help="List different test sets together, with no test between them.")
]
PlotKeys = Annotated[
    list[str] | None,
    Option("--by", metavar="KEY", help="A key to plot against; by default all. Repeatable."),
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]

_COLUMN_GAP = 2


def print_comparison(comparison: Comparison) -> None:
    """In a narrow terminal, omits the columns of untested metrics from the right."""
    from ltr_cli.report.comparison_table import build_comparison_table
    from ltr_cli.report.terminal import format_cell, render_table

    table = build_comparison_table(comparison)
    widths = [
        max(len(format_cell(cell)) for cell in column) + _COLUMN_GAP
        for column in zip(table.header, *table.rows, strict=True)
    ]
    min_column_count = len(widths) - len(comparison.estimates) + len(comparison.tested_metrics)
    if sys.stdout.isatty():
        max_width = get_terminal_size().columns + _COLUMN_GAP
        while len(widths) > min_column_count and sum(widths) > max_width:
            widths.pop()
    rows = [row[: len(widths)] for row in table.rows]
    table = replace(table, header=table.header[: len(widths)], rows=rows)
    print_result(render_table(table, comparison.notes))


def compare_results(
    directories: ResultDirectories,
    metrics: MetricNames = None,
    baseline_selectors: BaselineSelectors = None,
    test_name: TestName = "t",
    select_variants: SelectVariants = False,
    allow_mixed_data: AllowMixedData = False,
    output_format: Annotated[
        str | None, Option("--format", help="terminal (the default), markdown, latex, csv or json.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """One table over runs or sweeps, with intervals and paired tests. Pools seeds and folds."""
    from ltr_cli.report.comparison import compare_runs, log_run_warnings
    from ltr_cli.report.comparison_table import FORMATTERS

    if as_json and output_format not in (None, "json"):
        raise UserError(f"--json contradicts --format {output_format}. Keep one")
    output_format = "json" if as_json else output_format or "terminal"
    if output_format not in (formats := ["terminal", *FORMATTERS]):
        raise build_unknown_name_error("--format", output_format, formats)
    comparison = compare_runs(
        directories,
        metrics or [],
        baseline_selectors or [],
        test_name,
        select_variants,
        allow_mixed_data,
    )
    log_run_warnings(comparison.rows)
    if output_format == "terminal":
        print_comparison(comparison)
        return
    if output_format == "csv":
        log_info("\n".join(comparison.notes))
    sys.stdout.write(FORMATTERS[output_format](comparison))


def create_report(
    directories: ResultDirectories,
    output_path: Annotated[
        Path | None, Option("--out", help="The page. By default DIR/report.html, for one DIR.")
    ] = None,
    plot_keys: PlotKeys = None,
    cell_name: Annotated[
        str | None, Option("--cell", help="The cell whose curves are shown.")
    ] = None,
    metrics: MetricNames = None,
    baseline_selectors: BaselineSelectors = None,
    test_name: TestName = "t",
    select_variants: SelectVariants = False,
    allow_mixed_data: AllowMixedData = False,
    force: Force = False,
) -> None:
    """Write one HTML page with the table and plots, and the plots as PDF and PNG."""
    from ltr_cli.core.outputs import OutputGuard
    from ltr_cli.report.comparison import compare_runs, log_run_warnings

    if output_path is None and len(directories) > 1:
        raise UserError("several directories need --out for the page, such as --out report.html")
    page_path = output_path or directories[0]
    if output_path is None or page_path.is_dir() or not page_path.suffix:
        page_path /= "report.html"
    elif page_path.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"--out {page_path} must end in .html, or be a directory")
    guard = OutputGuard("report", force=force)
    guard.validate(page_path)
    comparison = compare_runs(
        directories,
        metrics or [],
        baseline_selectors or [],
        test_name,
        select_variants,
        allow_mixed_data,
    )
    log_run_warnings(comparison.rows)
    from ltr_cli.report.page import write_report

    asset_directory = write_report(comparison, page_path, guard, plot_keys or [], cell_name)
    print_result(f"Wrote {page_path}, with its plots and tables in {asset_directory}")


def list_runs(
    directory: Annotated[Path | None, Argument(metavar="[DIR]", help="By default runs/.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the runs and sweeps in a directory."""
    from ltr_cli.report.browsing import build_listing_table
    from ltr_cli.report.terminal import render_table
    from ltr_cli.runs.directory import RUNS_DIRECTORY

    table = None
    if directory or RUNS_DIRECTORY.exists():
        table = build_listing_table(directory or RUNS_DIRECTORY)
    records = [dict(zip(table.header, row, strict=True)) for row in table.rows] if table else []
    if as_json:
        print_result(json.dumps(records, indent=2))
    elif table and records:
        print_result(render_table(table))
    else:
        log_info(f"No runs in {directory or RUNS_DIRECTORY} yet. Start one with `ltr run SPEC`")


def show_result(
    directory: Annotated[Path, Argument(metavar="DIR", help="A run or a sweep.")],
    per_query: Annotated[
        bool, Option("--per-query", help="Print every query's values as CSV.")
    ] = False,
) -> None:
    """Show a run's results and messages, or the state of a sweep's cells."""
    from ltr_cli.core.csv_text import write_csv_rows
    from ltr_cli.report.browsing import build_cell_table, iterate_per_query_rows
    from ltr_cli.report.run_table import render_run
    from ltr_cli.report.terminal import render_table
    from ltr_cli.runs.directory import RUNS_DIRECTORY, Run
    from ltr_cli.sweeps.directory import Sweep, is_sweep

    if not directory.exists() and (RUNS_DIRECTORY / directory).exists():
        directory = RUNS_DIRECTORY / directory
    result = Sweep(directory) if is_sweep(directory) else Run(directory)
    if per_query:
        write_csv_rows(iterate_per_query_rows(result), sys.stdout)
    elif isinstance(result, Sweep):
        print_result(render_table(build_cell_table(result)))
    else:
        print_result(render_run(result, include_messages=True))
