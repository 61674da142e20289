"""`ltr paper`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from ltr_cli.cli.console import print_result
from ltr_cli.cli.parameters import Force
from ltr_cli.cli.results import MetricNames, PlotKeys, ResultDirectories, SelectVariants, TestName
from ltr_cli.core.errors import UserError


def create_paper_files(
    directories: ResultDirectories,
    output_directory: Annotated[
        Path, Option("--out", help="The directory for the table and the figures.")
    ] = Path("paper"),
    metrics: MetricNames = None,
    baselines: Annotated[
        list[str] | None,
        Option(
            "--baseline",
            metavar="RANKER",
            help="A ranker to test against; by default the floor. Repeatable.",
        ),
    ] = None,
    test_name: TestName = "t",
    select_variants: SelectVariants = False,
    name_assignments: Annotated[
        list[str] | None,
        Option("--name", metavar="NAME=TEXT", help="Adds to the spec's display_names. Repeatable."),
    ] = None,
    digits: Annotated[int, Option(min=1, max=6, help="Decimal places in the table.")] = 3,
    plot_keys: PlotKeys = None,
    x_label: Annotated[str | None, Option(help="The label of every figure's x axis.")] = None,
    y_label: Annotated[str | None, Option(help="The label of every figure's y axis.")] = None,
    width: Annotated[float, Option(min=2, max=12, help="Figure width in inches.")] = 3.3,
    force: Force = False,
) -> None:
    """Write a methods-by-datasets table as LaTeX, and figures at column width as PDF."""
    from ltr_cli.core.outputs import OutputGuard
    from ltr_cli.report.paper import FigureOptions, build_paper_files
    from ltr_cli.report.paper_builder import build_paper_table
    from ltr_cli.report.paper_formats import build_plain_table, build_table_notes
    from ltr_cli.report.terminal import render_table

    display_names = {}
    for assignment in name_assignments or []:
        name, _, text = assignment.rpartition("=")
        if not name or name in display_names:
            raise UserError(f"--name {assignment!r} must be NAME=TEXT, once for each NAME")
        display_names[name] = text
    table = build_paper_table(
        directories, metrics or [], baselines or [], test_name, select_variants, display_names
    )
    figure_options = FigureOptions(plot_keys or [], x_label, y_label, width)
    files = build_paper_files(table, figure_options, digits)
    guard = OutputGuard("paper", force=force)
    guard.write_files({output_directory / name: content for name, content in files.items()})
    print_result(render_table(build_plain_table(table, digits), build_table_notes(table)))
    print_result(f"Wrote {', '.join(files)} in {output_directory}")
