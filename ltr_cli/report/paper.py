"""The files of `ltr paper`: the table, the figures, and a document that previews them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ltr_cli.core.progress import log_status, log_warning
from ltr_cli.report.charts import MetricCharts, build_series, list_varying_keys, validate_plot_keys
from ltr_cli.report.formats import escape_latex
from ltr_cli.report.labels import ORACLE_MARK, ORACLE_NOTE
from ltr_cli.report.paper_formats import format_latex_table
from ltr_cli.report.paper_table import DATASET_KEY, PaperTable
from ltr_cli.report.plots import FigureLayout, Palette, render_chart
from ltr_cli.runs.directory import slugify
from ltr_cli.runs.results import Chart

_FONT_SIZE = 8
_MAX_COLUMN_WIDTH = 3.4
"""In inches. A wider figure spans both columns of the preview."""
_PREVIEW_DOCUMENT = r"""\documentclass[twocolumn]{article}
\usepackage[textwidth=7in,columnsep=0.2in,vmargin=1in]{geometry}
\usepackage{booktabs,graphicx}
\extrafloats{1000}
\begin{document}
\input{table}
\input{figures}
\end{document}
"""
# pdfLaTeX's default encoding has most of Latin-1 and Latin Extended-A, dashes and quotes.
_UNSUPPORTED_CHARACTER = re.compile(r"[^\x00-\u017f\u2013\u2014\u2018\u2019\u201c\u201d]")


@dataclass(frozen=True)
class FigureOptions:
    keys: Sequence[str]
    x_label: str | None
    y_label: str | None
    width: float


def _build_dataset_chart(table: PaperTable, metric: str) -> Chart:
    """Plots each method on each dataset, or on the x axis if there is one dataset."""
    columns = [column for column in table.columns if column.metric == metric]
    series = []
    for method in table.methods:
        label = table.format_method(method)
        points = {
            table.format_settings({DATASET_KEY: column.dataset} | column.settings): cell.estimate
            for column in columns
            if (cell := column.cells.get(method))
        }
        x_values = list(points) if len(columns) > 1 else [label]
        series.append(build_series(label, x_values, list(points.values())))
    title = table.format_dataset(columns[0].dataset) if len(columns) == 1 else ""
    return Chart(metric, title, "", table.get_display_name(metric), series, "scatter")


def _build_charts(table: PaperTable, requested_keys: Sequence[str]) -> list[Chart]:
    charts = []
    for metric, estimates in table.estimates.items():
        keys = [key for key in list_varying_keys(list(estimates)) if key != DATASET_KEY]
        validate_plot_keys(requested_keys, keys)
        builder = MetricCharts(metric, estimates, table.get_display_name, table.format_settings)
        key_charts = builder.build_key_charts(requested_keys, keys)
        charts += key_charts or [_build_dataset_chart(table, metric)]
    return charts


def _format_latex_figure(chart: Chart, file_name: str, width: float, bar_meaning: str) -> str:
    subject = f"{chart.y_label} by {chart.x_label or 'method'}"
    notes = [f"{subject}: {chart.title}." if chart.title else f"{subject}."]
    if any(bound is not None for series in chart.series for bound in series.low or []):
        notes.append(f"Bars are {bar_meaning}; series are offset for legibility.")
    if any(series.label.endswith(ORACLE_MARK) for series in chart.series):
        notes.append(ORACLE_NOTE)
    environment = "figure*" if width > _MAX_COLUMN_WIDTH else "figure"
    lines = [
        rf"\begin{{{environment}}}",
        r"\centering",
        rf"\includegraphics{{{file_name}}}",
        rf"\caption{{{' '.join(map(escape_latex, notes))}}}",
        rf"\end{{{environment}}}",
    ]
    return "\n".join(lines) + "\n"


def build_paper_files(table: PaperTable, options: FigureOptions, digits: int) -> dict[str, bytes]:
    """Returns the content of each file by name."""
    floors, skylines = (
        [table.get_display_name(method.ranker) for method in table.methods if method.role == role]
        for role in ("floor", "skyline")
    )
    palette = Palette(floors, skylines)
    layout = FigureLayout(options.width, _FONT_SIZE, is_for_print=True)
    images: dict[str, bytes] = {}
    figures = []
    bar_meaning = "standard deviations over seeds" if table.has_seed_deviations else "95% intervals"
    for chart in _build_charts(table, options.keys):
        log_status(f"Drawing {chart.name}")
        chart = replace(
            chart,
            x_label=chart.x_label if options.x_label is None else options.x_label,
            y_label=chart.y_label if options.y_label is None else options.y_label,
        )
        stem = re.sub(r"[^A-Za-z0-9]+", "-", slugify(chart.name)).strip("-")
        if f"{stem}.pdf" in images:
            stem += f"-{len(images)}"
        images[f"{stem}.pdf"] = render_chart(chart, palette, ["pdf"], layout=layout)["pdf"]
        figures.append(_format_latex_figure(chart, f"{stem}.pdf", options.width, bar_meaning))
    texts = {
        "table.tex": format_latex_table(table, digits),
        "figures.tex": "\n".join(figures),
        "preview.tex": _PREVIEW_DOCUMENT,
    }
    if match := _UNSUPPORTED_CHARACTER.search("".join(texts.values())):
        log_warning(
            f"pdfLaTeX cannot typeset {match[0]!r} by default. Use LuaLaTeX with a font that has "
            "it, or set a display name"
        )
    return {name: text.encode() for name, text in texts.items()} | images
