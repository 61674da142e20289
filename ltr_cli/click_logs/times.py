"""Finds the times of a log's rows, in one format for all of its files."""

import re
from dataclasses import replace

import polars as pl

from ltr_cli.click_logs import shapes
from ltr_cli.click_logs.log_table import LogTable
from ltr_cli.click_logs.options import LogOptions
from ltr_cli.core.errors import UserError
from ltr_cli.core.progress import log_info, log_warning
from ltr_cli.io.tables import Table
from ltr_cli.io.times import infer_time_parser, needs_all_values, read_distinct_times

_PATH_DATE = "date in the file name"


def combine_date_and_time(table: Table) -> Table:
    """Adds `timestamp` to a table that has `date` and `time`, which may be a time of day."""
    date, time = table.find_column("date"), table.find_column("time")
    if not (date and time) or table.find_column("timestamp", "date_time", "event_time"):
        return table
    timestamp = pl.col(time)
    if shapes.read_sample(table, table.parse_text(time)).str.contains(r"^\d\d?:\d\d").all():
        timestamp = table.parse_text(date) + " " + table.parse_text(time)
    return shapes.replace_rows(table, table.rows.with_columns(timestamp=timestamp))


def attach_time_parsers(
    tables: list[LogTable], options: LogOptions, requires_time: bool
) -> list[LogTable]:
    """Infers the time format from all files. Unless it is required, an ambiguous time is unused."""
    if options.time_format and not any("time" in table.columns for table in tables):
        raise UserError("clicks.time_format is set, but the log has no time column. Remove it")
    if requires_time:
        tables = [
            _add_path_date(table) if "time" not in table.columns else table for table in tables
        ]
    timed = [(table.table, table.columns["time"]) for table in tables if "time" in table.columns]
    siblings = [
        read_distinct_times(table, name)
        for table, name in timed
        if not options.time_format and needs_all_values(table, name)
    ]
    try:
        parsers = [
            infer_time_parser(table, name, options.time_format, "clicks.time_format", siblings)
            for table, name in timed
        ]
    except UserError as error:
        if requires_time:
            raise
        log_warning(f"times are not used, because {error}")
        return [
            replace(table, columns={r: n for r, n in table.columns.items() if r != "time"})
            for table in tables
        ]
    if parsers:
        log_info(f"Times: {', '.join(dict.fromkeys(description for _, description in parsers))}")
    expressions = (parser for parser, _ in parsers)
    return [
        replace(table, time_parser=next(expressions)) if "time" in table.columns else table
        for table in tables
    ]


def _add_path_date(log_table: LogTable) -> LogTable:
    """Daily files often have their date only in the path, such as `date=2026-11-01/part-0.csv`."""
    table = log_table.table
    dates = re.findall(r"(?<!\d)(20\d\d)[-_/]?([01]\d)[-_/]?([0-3]\d)(?!\d)", str(table.path))
    if dates:
        rows = table.rows.with_columns(pl.lit("-".join(dates[-1])).alias(_PATH_DATE))
        columns = log_table.columns | {"time": _PATH_DATE}
        return replace(log_table, table=shapes.replace_rows(table, rows), columns=columns)
    if log_table.split > 0:  # A file of held-out clicks is not split.
        return log_table
    raise UserError(
        f"{table.path} has no column of times, which a split by time and personalisation need. "
        "Name it in clicks.columns.time"
    )
