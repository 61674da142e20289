"""Opens the sources of a log, detects their shape and resolves the role of each column."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from ltr_cli.click_logs import shapes
from ltr_cli.click_logs.benchmark_tables import adapt_baidu_table, open_ultra_log
from ltr_cli.click_logs.click_lists import resolve_click_list
from ltr_cli.click_logs.log_table import LogTable
from ltr_cli.click_logs.options import LogOptions
from ltr_cli.click_logs.page_roles import resolve_page_roles
from ltr_cli.click_logs.sources import FrameSource
from ltr_cli.click_logs.statistics import ImportStatistics
from ltr_cli.click_logs.times import attach_time_parsers, combine_date_and_time
from ltr_cli.core.errors import UserError
from ltr_cli.core.formatting import format_truncated
from ltr_cli.core.progress import log_info, log_warning
from ltr_cli.data.benchmarks.layouts import ULTRA_LIST_SUFFIX
from ltr_cli.io.feature_logs import expand_feature_logs
from ltr_cli.io.nested import expand_nested_columns
from ltr_cli.io.roles import describe_roles, find_candidates, resolve_roles
from ltr_cli.io.tables import Table, open_table

_OPTIONAL_ROLES = ("user", "page", "offset")
"""Roles whose cells may be empty, so that a file may lack the column."""


def open_source(source: Path | FrameSource) -> Table:
    if isinstance(source, Path) and source.suffix == ULTRA_LIST_SUFFIX:
        return open_ultra_log(source)
    return open_table(source.frame if isinstance(source, FrameSource) else source)


def _skip_empty_files(sources: list[Path]) -> list[Path]:
    """A day without traffic may leave a file of no bytes."""
    empty_files = [
        s for s in sources if isinstance(s, Path) and s.is_file() and not s.stat().st_size
    ]
    if len(empty_files) in (0, len(sources)):
        return sources
    log_warning(f"skipped empty files: {format_truncated(empty_files)}")
    return [source for source in sources if source not in empty_files]


def open_log_tables(
    options: LogOptions, requires_time: bool, statistics: ImportStatistics
) -> tuple[list[LogTable], list[Table]]:
    """Returns the flat tables of impressions, and the tables of events."""
    requested = options.columns.model_dump() | {"doc": options.columns.row or options.columns.doc}
    del requested["row"]
    other_names = [*options.features, *getattr(options, "segments", ())]
    names = {*other_names, *filter(None, requested.values())}
    sources = [
        (split, adapt_baidu_table(open_source(source), options.features))
        for split, group in enumerate(options.get_split_sources())
        for source in _skip_empty_files(group)
    ]
    event_sources = list(map(open_source, _skip_empty_files(options.events)))
    streams = [table for _, table in sources if shapes.is_metarank_stream(table)]
    tables = []
    for split, source in sources:
        table, event_table = _separate_events(source, requested)
        event_sources += filter(None, [event_table])
        if table is not None:
            table = shapes.flatten_objects(table, names)
            table, roles = _explode_results(table, requested, other_names, statistics)
            table, logged_features = expand_feature_logs(table)
            if any(table.schema[n].is_nested() for n in map(table.find_column, other_names) if n):
                table = expand_nested_columns(table)
            table = table if requested["time"] else combine_date_and_time(table)
            if shapes.is_metarank_stream(source):
                table = shapes.join_metarank_metadata(table, streams, other_names)
                roles = _select_metarank_roles(table, roles)
            tables.append(LogTable(table, roles, split, None, tuple(logged_features)))
    if not tables:
        raise UserError(
            f"{sources[0][1].path} has events but no results that were shown. Name the table of "
            "impressions or result pages in clicks.log, and this one in clicks.events or --events"
        )
    tables = _resolve_all_roles(tables, options, requested, bool(event_sources))
    tables = [resolve_click_list(table, statistics) for table in tables]
    tables = attach_time_parsers(tables, options, requires_time)
    for description in dict.fromkeys(_describe_columns(table) for table in tables):
        log_info(f"Log columns: {description}")
    return tables, event_sources


def _separate_events(
    table: Table, requested: dict[str, str | None]
) -> tuple[Table | None, Table | None]:
    """Splits a stream of typed events into its impressions and its other events."""
    if shapes.is_metarank_stream(table):
        rankings = shapes.select_metarank_events(table, "ranking", {"id": "id", "items": "items"})
        return rankings if "items" in table.schema else None, table
    column = requested["event"] or next(iter(find_candidates(table.schema, "event", True)), None)
    has_clicks = requested["click"] or find_candidates(table.schema, "click")
    if column is None or (has_clicks and not requested["event"]):
        return table, None
    column = table.require_column("event", column, (), "clicks.columns.event")
    if table.schema[column] != pl.String:
        return table, None
    types = table.collect(table.rows.select(column).unique()).to_series().drop_nulls()
    shown = types.filter(types.str.contains("(?i)impression"))
    shown = shown if len(shown) else types.filter(types.str.contains("(?i)^(view|shown?)$"))
    if not types.str.contains("(?i)click").any() and not requested["event"]:
        return table, None
    if not len(shown):
        return None, table
    is_shown = pl.col(column).is_in(shown.implode()).fill_null(False)
    log_info(f"{table.path}: rows whose {column} is {' or '.join(sorted(shown))} are impressions")
    impressions, events = (table.rows.filter(mask) for mask in (is_shown, ~is_shown))
    return replace(table, rows=impressions), replace(table, rows=events)


def _explode_results(
    table: Table, requested: dict[str, str | None], names: list[str], statistics: ImportStatistics
) -> tuple[Table, dict[str, str]]:
    """If each row is a page, returns a row for each result, and the roles that this settles."""
    result_list = shapes.find_result_list(table, requested["doc"])
    if result_list is None:
        return table, {}
    results = shapes.parse_list(table, result_list)
    assert results is not None
    is_empty = results.list.len().fill_null(0) == 0
    query = requested["query"] or table.find_column("user_query", "query")
    if query := query and table.find_column(query):
        is_empty |= table.parse_id(query).is_null()
    if empty_count := table.collect(table.rows.select(is_empty.sum())).item():
        statistics.add_note(
            f"{table.path}: {empty_count:,} pages with no results or no query are left out."
        )
        table = replace(table, rows=table.rows.filter(~is_empty))
    item_type = getattr(table.schema[result_list], "inner", None)
    table = shapes.explode_pages(table, result_list, requested, names)
    roles = {}
    if not requested["doc"]:
        if not isinstance(item_type, pl.Struct):
            roles["doc"] = result_list
        elif not find_candidates([field.name for field in item_type.fields], "doc"):
            id_name = table.find_column(f"{result_list}.id", f"{result_list}._id")
            roles |= {"doc": id_name} if id_name else {}
    if not (requested["position"] or find_candidates(table.schema, "position")):
        roles["position"] = shapes.LIST_INDEX
    for name in (shapes.CLICKED_DOCS, shapes.CLICKED_POSITIONS):
        if name in table.schema:
            roles["click"] = name
    return table, roles


def _select_metarank_roles(table: Table, roles: dict[str, str]) -> dict[str, str]:
    """A ranking with no query, such as a list of recommendations, is a query of its own."""
    has_query = find_candidates(table.schema, "query", use_fallbacks=True)
    return roles | {"page_view": "id"} | ({} if has_query else {"query": "id"})


def _resolve_all_roles(
    tables: list[LogTable], options: LogOptions, requested: dict[str, str | None], has_events: bool
) -> list[LogTable]:
    resolved = []
    for log_table, page_roles in zip(
        tables, resolve_page_roles(tables, requested, options.features), strict=True
    ):
        table = log_table.table
        roles = {role: name for role, name in requested.items() if role != "event"}
        roles |= {role: name for role, name in page_roles.items() if not requested[role]}
        roles |= {r: name for r, name in log_table.columns.items() if r == "click" or not roles[r]}
        if has_events and roles["value"] and not table.find_column(roles["value"]):
            roles["value"] = None
        # A session's row is one impression, so a column `impressions` counts something else.
        has_sessions = roles["session"] or find_candidates(table.schema, "session")
        settled = {"page_view", "page", "offset", "value"}
        settled |= (
            {"impressions"} if has_sessions or has_events or log_table.has_page_rows else set()
        )
        if not (roles["doc"] or find_candidates(table.schema, "doc", use_fallbacks=True)):
            engine_ids = ("_id", "id") if log_table.logged_features else ()
            roles["doc"] = table.find_column("row", *engine_ids)
        if not (has_events or roles["click"] or find_candidates(table.schema, "click")):
            raise UserError(
                f"{table.path} has no click column. Name it in clicks.columns.click, or a table "
                f"of events in clicks.events or --events; the columns are {_list_columns(table)}"
            )
        # A feature is never inferred to have a role, unless the log cannot be read without it.
        outcomes = [find_candidates(table.schema, role) for role in ("position", "click")]
        needed = [names[0] for names in outcomes if len(names) == 1]
        features = [*options.features, *log_table.logged_features]
        columns = resolve_roles(
            table,
            {role: name for role, name in roles.items() if name or role not in settled},
            "clicks.columns",
            required=("query", "doc", "position"),
            exclude=[name for name in features if table.find_column(name) not in needed],
            use_fallbacks=True,
        )
        _validate_columns(table, columns)
        resolved.append(replace(log_table, columns=columns))
        resolved[-1].validate_feature_names(options.features, "clicks.features")
    return _align_roles(resolved)


def _list_columns(table: Table) -> str:
    return ", ".join(name for name in list(table.schema)[:30] if not name.startswith("\0"))


def _validate_columns(table: Table, columns: dict[str, str]) -> None:
    for name in columns.values():
        if table.schema[name].is_nested() and not name.startswith("\0"):
            raise UserError(
                f"{table.path}: the column {name!r} holds lists, but the documents are not a "
                "list. Name the column with each page's results in clicks.columns.doc"
            )
    for first, second in (("click", "position"), ("query", "doc"), ("click", "impressions")):
        if first in columns and columns[first] == columns.get(second):
            raise UserError(f"{table.path}: {columns[first]!r} cannot be both {first} and {second}")


def _align_roles(tables: list[LogTable]) -> list[LogTable]:
    """Gives every table the same logged features and roles, apart from `time` and `click`."""
    examples = {role: log_table for log_table in tables for role in log_table.columns}
    feature_names = sorted({name for log_table in tables for name in log_table.logged_features})
    aligned = []
    for log_table in tables:
        table, columns = log_table.table, dict(log_table.columns)
        for role in sorted(examples.keys() - columns.keys() - {"time", "click"}):
            if role not in _OPTIONAL_ROLES:
                raise UserError(
                    f"{examples[role].table.path} has a {role} column, but {table.path} has none. "
                    "Give a log's files the same columns"
                )
            columns[role] = f"\0no {role}"
            empty_column = pl.lit(None, pl.String).alias(columns[role])
            table = shapes.replace_rows(table, table.rows.with_columns(empty_column))
        if log_table.logged_features:  # A feature that a sparse log omits is 0.
            zeros = {name: pl.lit("0") for name in feature_names if name not in table.schema}
            table = shapes.replace_rows(table, table.rows.with_columns(**zeros))
        aligned.append(LogTable(table, columns, log_table.split, None, tuple(feature_names)))
    return aligned


def _describe_columns(log_table: LogTable) -> str:
    columns = {role: name.replace("\0", "") for role, name in log_table.columns.items()}
    shape = " (one row a page)" if log_table.has_page_rows else ""
    return describe_roles(columns) + shape
