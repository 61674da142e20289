"""Formats the table of `ltr paper` as LaTeX and as plain text."""

from itertools import groupby
from typing import Any

from ltr_cli.report.comparison import describe_sample, format_names
from ltr_cli.report.formats import escape_latex, format_latex_float, format_latex_row
from ltr_cli.report.labels import (
    ORACLE_NOTE,
    SIGNIFICANCE_LEVEL,
    get_metric_sign,
    is_offline_estimate,
)
from ltr_cli.report.paper_table import Method, PaperCell, PaperColumn, PaperTable
from ltr_cli.runs.results import ReportTable

_MAX_NARROW_COLUMN_COUNT = 2
"""A table with more data columns spans both columns of the page."""


def _build_header_rows(table: PaperTable) -> list[list[str]]:
    """Returns the dataset, settings and metric of each column, where they vary."""
    columns = table.columns
    datasets = [table.format_dataset(column.dataset) for column in columns]
    settings = [table.format_settings(column.settings) for column in columns]
    metrics = [table.get_display_name(column.metric) for column in columns]
    return [row for row in (datasets, settings, metrics) if len(set(row)) > 1] or [metrics]


def _format_title(table: PaperTable) -> str:
    metrics = ", ".join(map(table.get_display_name, table.estimates))
    datasets = format_names(table.format_dataset(column.dataset) for column in table.columns)
    return f"{metrics} on {datasets}"


def _format_method_label(table: PaperTable, method: Method) -> tuple[str, str]:
    """Returns the label, and the letter if the method is a baseline of any test."""
    letter = table.baseline_letters.get(method) if _has_tests(table) else None
    return table.format_method(method), f" ({letter})" if letter else ""


def _has_tests(table: PaperTable) -> bool:
    return bool(table.baseline_letters) and not all(map(is_offline_estimate, table.estimates))


def build_table_notes(table: PaperTable, is_latex: bool = False) -> list[str]:
    cells = [cell for column in table.columns for cell in column.cells.values()]
    samples = (describe_sample(estimates, metric) for metric, estimates in table.estimates.items())
    notes = list(dict.fromkeys(samples))
    if any(cell.seed_deviation is not None for cell in cells):
        notes.append("± is the standard deviation over seeds.")
    has_skyline = any(method.role == "skyline" for method in table.methods)
    notes.append(
        f"{'Bold' if is_latex else '*'}: the best in its column"
        + (", apart from the skyline." if has_skyline else ".")
    )
    if _has_tests(table):
        marks = "A superscript (subscript)" if is_latex else "+a (-a)"
        notes.append(
            f"{marks} marks a result that is better (worse) than that baseline's: paired "
            f"{table.test_name} test, with Holm's correction in each column, "
            f"p < {SIGNIFICANCE_LEVEL}."
        )
    if any(map(is_offline_estimate, table.estimates)):
        notes.append("Estimates from a log rest on an assumed position bias, and are not tested.")
    if any(method.is_oracle for method in table.methods):
        notes.append(ORACLE_NOTE)
    return notes + table.notes


def _find_best_methods(column: PaperColumn, digits: int) -> list[Method]:
    """Methods that tie at the printed precision are all best."""
    scores = {
        method: get_metric_sign(column.metric) * round(cell.estimate.mean, digits)
        for method, cell in column.cells.items()
        if method.role != "skyline"
    }
    return [method for method, score in scores.items() if score == max(scores.values())]


def _format_plain_cell(cell: PaperCell, is_best: bool, digits: int) -> str:
    parts = [f"{cell.estimate.mean:.{digits}f}{'*' if is_best else ''}"]
    if cell.seed_deviation is not None:
        parts.append(f"±{cell.seed_deviation:.{digits}f}")
    for sign, letters in (("+", cell.better_than), ("-", cell.worse_than)):
        if letters:
            parts.append(sign + "".join(sorted(letters)))
    return " ".join(parts)


def build_plain_table(table: PaperTable, digits: int) -> ReportTable:
    header = [
        "method",
        *(", ".join(titles) for titles in zip(*_build_header_rows(table), strict=True)),
    ]
    rows: list[list[Any]] = [
        ["".join(_format_method_label(table, method))] for method in table.methods
    ]
    for column in table.columns:
        best_methods = _find_best_methods(column, digits)
        for row, method in zip(rows, table.methods, strict=True):
            cell = column.cells.get(method)
            row.append(_format_plain_cell(cell, method in best_methods, digits) if cell else "")
    return ReportTable(_format_title(table), header, rows, labels=len(header))


def _format_latex_cell(cell: PaperCell, is_best: bool, digits: int) -> str:
    text = f"{cell.estimate.mean:.{digits}f}"
    if is_best:
        text = rf"\textbf{{{text}}}"
    if cell.seed_deviation is not None:
        text += rf"{{\scriptsize\,$\pm$\,{cell.seed_deviation:.{digits}f}}}"
    scripts = [
        f"{operator}{{{''.join(sorted(letters))}}}"
        for operator, letters in (("^", cell.better_than), ("_", cell.worse_than))
        if letters
    ]
    return f"{text}${''.join(scripts)}$" if scripts else text


def _format_latex_header(table: PaperTable) -> list[str]:
    """Each title of an upper row spans its columns, above a rule."""
    *upper_rows, last_row = _build_header_rows(table)
    lines = []
    for depth in range(1, len(upper_rows) + 1):
        cells, rules, start = [""], [], 2
        for titles, group in groupby(zip(*upper_rows[:depth], strict=True)):
            span = len(list(group))
            cells.append(rf"\multicolumn{{{span}}}{{c}}{{{escape_latex(titles[-1])}}}")
            rules.append(rf"\cmidrule(lr){{{start}-{start + span - 1}}}")
            start += span
        lines += [format_latex_row(cells), "".join(rules)]
    return [*lines, format_latex_row(["Method", *map(escape_latex, last_row)])]


def format_latex_table(table: PaperTable, digits: int) -> str:
    best_methods = [_find_best_methods(column, digits) for column in table.columns]
    lines: list[str] = []
    for method in table.methods:
        label, letter = _format_method_label(table, method)
        cells = [
            _format_latex_cell(column.cells[method], method in best, digits)
            if method in column.cells
            else "--"
            for column, best in zip(table.columns, best_methods, strict=True)
        ]
        if method.role == "skyline" and lines:
            lines.append(r"\midrule")
        lines.append(format_latex_row([escape_latex(label) + letter, *cells]))
    notes = [f"{_format_title(table)}.", *build_table_notes(table, is_latex=True)]
    caption = " ".join(map(escape_latex, notes)) + r"\label{tab:results}"
    environment = "table*" if len(table.columns) > _MAX_NARROW_COLUMN_COUNT else "table"
    alignment = "l" * (1 + len(table.columns))
    return format_latex_float(caption, alignment, _format_latex_header(table), lines, environment)
