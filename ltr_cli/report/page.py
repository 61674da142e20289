"""The HTML report: one self-contained page, with its plots and tables as files beside it."""

from base64 import b64encode
from collections.abc import Sequence
from importlib.resources import files
from itertools import islice
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from ltr_cli.core.errors import UserError, build_unknown_name_error
from ltr_cli.core.outputs import OutputGuard
from ltr_cli.core.progress import log_status
from ltr_cli.rankers.ranker import Ranker
from ltr_cli.report.charts import (
    MAX_PANEL_COUNT,
    MetricCharts,
    build_run_charts,
    iterate_learning_curves,
    list_varying_keys,
    validate_plot_keys,
)
from ltr_cli.report.comparison import Comparison
from ltr_cli.report.comparison_table import FORMATTERS, build_comparison_table
from ltr_cli.report.labels import ORACLE_MARK, format_dataset_name, mark_oracle, mark_oracle_rows
from ltr_cli.report.plots import Palette, render_chart
from ltr_cli.report.run_table import format_messages
from ltr_cli.report.terminal import format_cell
from ltr_cli.runs.directory import SPEC_FILE, Run, slugify
from ltr_cli.runs.explanation import build_explanation_tables
from ltr_cli.runs.results import Chart, ReportTable

_TABLE_FILES = {"latex": "table.tex", "markdown": "table.md", "csv": "table.csv"}


def _build_result_charts(comparison: Comparison, keys: Sequence[str]) -> list[Chart]:
    varying_keys = list_varying_keys(comparison.rows)
    validate_plot_keys(keys, varying_keys)
    charts: list[Chart] = []
    for metric in comparison.tested_metrics:
        builder = MetricCharts(metric, comparison.estimates[metric])
        key_charts = builder.build_key_charts(keys, varying_keys)
        charts += key_charts or islice(builder.iterate_ranker_charts(), MAX_PANEL_COUNT)
    return charts


def _select_detailed_run(comparison: Comparison, cell_name: str | None) -> Run:
    """By default from the middle of the grid, whose ends are often degenerate."""
    if cell_name is None:
        return comparison.rows[len(comparison.rows) // 2].folds[0][0].run
    runs = {entry.run.path.name: entry.run for row in comparison.rows for entry in row.entries}
    if Path(cell_name).name not in runs:
        raise build_unknown_name_error("--cell", cell_name, runs)
    return runs[Path(cell_name).name]


def _build_explanation(run: Run) -> tuple[str, list[ReportTable]]:
    """Returns the name and the `ltr explain` tables of the run's main ranker of features."""
    if run.summary["kind"] in ("text", "personal"):
        return "", []
    try:
        name = run.get_default_ranker_name()
        ranker = run.load_ranker(name)
    except UserError:  # No single main ranker, or a plug-in scorer, which is never imported.
        return "", []
    if not isinstance(ranker, Ranker):
        return "", []
    log_status(f"Explaining {name}")
    return mark_oracle(name, name in run.oracle_rankers), build_explanation_tables(ranker)


def write_report(
    comparison: Comparison,
    page_path: Path,
    guard: OutputGuard,
    plot_keys: Sequence[str] = (),
    cell_name: str | None = None,
) -> Path:
    """Returns the directory of plots and tables, which is named after the page."""
    run = _select_detailed_run(comparison, cell_name)
    result_charts = _build_result_charts(comparison, plot_keys)
    asset_directory = page_path.with_name(f"{page_path.stem}-files")
    palette = Palette([run.summary["floor"]], [run.summary["skyline"]])
    assets = {
        file_name: FORMATTERS[table_format](comparison).encode()
        for table_format, file_name in _TABLE_FILES.items()
    }

    def add_figure(chart: Chart, source: str) -> dict[str, str]:
        log_status(f"Drawing {chart.name}")
        if any(series.label.endswith(ORACLE_MARK) for series in chart.series):
            source = f"{ORACLE_MARK} given the simulator's truth. {source}"
        images = render_chart(chart, palette, ["svg", "pdf", "png"], source)
        stem = slugify(chart.name)
        if f"{stem}.pdf" in assets:
            stem += f"-{len(assets)}"
        assets.update({f"{stem}.{suffix}": images[suffix] for suffix in ("pdf", "png")})
        description = f"{chart.title}: {chart.y_label} by {chart.x_label or 'ranker'}"
        return {"stem": stem, "description": description, "svg": b64encode(images["svg"]).decode()}

    explained_ranker, explanation_tables = _build_explanation(run)
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters["cell"] = format_cell
    template = environment.from_string((files(__package__) / "page.html").read_text("utf-8"))
    html = template.render(
        table=build_comparison_table(comparison),
        notes=comparison.notes,
        result_figures=[add_figure(chart, comparison.dataset) for chart in result_charts],
        run=run,
        run_figures=[
            add_figure(chart, format_dataset_name(run)) for chart in build_run_charts(run)
        ],
        run_tables=[mark_oracle_rows(table, run.oracle_rankers) for table in run.tables],
        explained_ranker=explained_ranker,
        explanation_tables=explanation_tables,
        messages=format_messages(run.messages),
        has_learning_curves=any(iterate_learning_curves(run)),
        run_count=len({entry.run.path for row in comparison.rows for entry in row.entries}),
        spec=(run.path / SPEC_FILE).read_text("utf-8"),
        asset_directory=asset_directory.name,
    )
    contents = {asset_directory / name: content for name, content in assets.items()}
    guard.write_files(contents | {page_path: html.encode()})
    return asset_directory
