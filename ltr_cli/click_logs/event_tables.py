"""Reads tables of events into arrays that use the codes of the log's impressions."""

from collections import defaultdict
from operator import methodcaller
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ltr_cli.click_logs import shapes
from ltr_cli.click_logs.encoding import ValueEncoder, find_codes
from ltr_cli.click_logs.impressions import PAGE_ID_ROLES, ColumnArrays, Impressions
from ltr_cli.click_logs.log_table import LogTable
from ltr_cli.click_logs.options import LogOptions
from ltr_cli.click_logs.reading import MAX_STORED_POSITION, hash_ids
from ltr_cli.click_logs.times import attach_time_parsers, combine_date_and_time
from ltr_cli.core.errors import UserError
from ltr_cli.core.formatting import format_truncated
from ltr_cli.core.progress import log_info
from ltr_cli.io.ids import validate_id_join
from ltr_cli.io.roles import describe_roles, resolve_roles
from ltr_cli.io.tables import Table, normalise_column_name

type Events = ColumnArrays
"""`doc`, `position` and `is_click`; where known, `time`, `value`, and each id with `has_<id>`."""

ANY_DOCUMENT = -2
"""The `doc` of an event that has only a position. A document that the log lacks is -1."""
_CLICK_PATTERN = "click|^(tap|selectitem)$"
_PURCHASE_PATTERN = "purchase|order|conver|transaction|^buy"
_METARANK_COLUMNS = {"id": "ranking", "item": "item", "type": "type"}


def open_event_tables(
    sources: list[Table], impressions: Impressions, options: LogOptions
) -> list[LogTable]:
    log_columns = impressions.tables[0].columns
    id_roles = [role for role in (*PAGE_ID_ROLES, "query") if role in impressions.pages]
    named = options.event_columns.model_dump(exclude_none=True)
    if unusable := sorted(named.keys() & {*PAGE_ID_ROLES, "time"} - log_columns.keys()):
        role = unusable[0]
        raise UserError(f"clicks.event_columns.{role} is set, but the log has no {role} column")
    tables = []
    for table in sources:
        if shapes.is_metarank_stream(table):
            table = shapes.select_metarank_events(table, "interaction", _METARANK_COLUMNS)
            if "type" not in table.schema:
                continue
        table = combine_date_and_time(shapes.flatten_objects(table, ()))
        roles = [*id_roles, "doc", "position", "event", "click"]
        roles += ["time"] if "time" in impressions.rows else []
        requested = {
            role: named.get(role) or table.find_column(*filter(None, [log_columns.get(role)]))
            for role in roles
        }
        requested["event"] = requested["event"] or options.columns.event
        if value_column := options.columns.value and table.find_column(options.columns.value):
            requested["value"] = value_column
        columns = resolve_roles(table, requested, "clicks.event_columns", use_fallbacks=True)
        names_one_result = (
            "page_view" in columns and impressions.page_count == impressions.row_count
        )
        if not (columns.keys() & {"doc", "position"} or names_one_result):
            raise table.build_missing_column_error("doc", ["doc"], "clicks.event_columns.doc")
        if not columns.keys() & set(id_roles):
            key = f"clicks.event_columns.{id_roles[0]}"
            raise table.build_missing_column_error(id_roles[0], [log_columns[id_roles[0]]], key)
        tables.append(LogTable(table, columns))
    if not tables:
        raise UserError("the log has no events, and so no clicks. Check clicks.log")
    has_values = any("value" in table.columns for table in tables)
    if options.columns.value and not has_values and "value" not in impressions.rows:
        raise UserError(
            f"neither the log nor its events have a column {options.columns.value!r}. Check "
            "clicks.columns.value"
        )
    for description in dict.fromkeys(describe_roles(table.columns) for table in tables):
        log_info(f"Event columns: {description}")
    if not any("time" in table.columns for table in tables):
        return tables
    return attach_time_parsers(tables, options, requires_time=False)


def read_events(tables: list[LogTable], impressions: Impressions, options: LogOptions) -> Events:
    """Returns the events that are clicks or have a value. The others are counted and reported."""
    roles = {role for table in tables for role in table.columns}
    if "page_view" in roles:
        roles -= {"session", "user", "query"}
        # Without values, times only choose among pages that share an id.
        if "time" in roles and "value" not in roles:
            has_unique_ids = (
                pl.Series(impressions.pages["page_view"]).n_unique() == impressions.page_count
            )
            roles -= {"time"} if has_unique_ids else set()
    batches: dict[str, list[NDArray[Any]]] = defaultdict(list)
    encoders: dict[str, ValueEncoder] = {
        role: ValueEncoder() for role in ("doc", "query", "user", "event") if role in roles
    }
    for file, table in enumerate(tables):
        for batch in table.iterate_batches():
            for name, values in _parse_batch(file, table, batch, roles, encoders).items():
                batches[name].append(values)
    if not batches:
        raise UserError(f"{tables[0].table.path} has no events. Check clicks.events")
    events = {name: np.concatenate(batches.pop(name)) for name in list(batches)}
    impressions.statistics.events = len(events["is_click"])
    for role in encoders.keys() - {"event"}:
        ids, dictionary = encoders[role].get_values().to_series(), impressions.dictionaries[role]
        validate_id_join(ids.drop_nulls(), dictionary.drop_nulls(), "the events", "the log")
        codes = find_codes(dictionary, ids)
        codes[ids.is_null().to_numpy()] = ANY_DOCUMENT
        events[role] = codes[events[role]]
        events[f"has_{role}"] = events[role] != ANY_DOCUMENT
    events.setdefault("doc", np.full(len(events["is_click"]), ANY_DOCUMENT, np.int32))
    if "line" in impressions.rows and (events["position"] == 0).any():
        origin = impressions.rows["position"].min()  # The order of a list counts from 1.
        events["position"][events["position"] >= 0] += origin
    if "event" in encoders:
        types = encoders["event"].get_values().to_series()
        _classify_events(events, types, options, impressions)
    elif options.click_events:
        raise UserError("clicks.click_events needs event types. Name clicks.event_columns.event")
    is_used = events["is_click"] | (events.get("value", 0) > 0)
    return events if is_used.all() else {name: values[is_used] for name, values in events.items()}


def _parse_batch(
    file: int,
    table: LogTable,
    batch: pl.DataFrame,
    roles: set[str],
    encoders: dict[str, ValueEncoder],
) -> Events:
    """A role that `table` lacks gets missing values."""
    events: Events = {"is_click": np.ones(len(batch), bool)}
    if "click" in table.columns:
        events["is_click"] = table.parse_valid(batch, "click").to_numpy() > 0
    for role in (roles | {"position"}) - {"click"}:
        name = table.columns.get(role, "\0missing")
        frame = batch if role in table.columns else batch.with_columns(pl.lit(None).alias(name))
        ids = table.table.parse_id(name) if role in table.columns else pl.col(name).cast(pl.String)
        if role in encoders:
            events[role] = encoders[role].encode(
                file, frame, [name], methodcaller("select", id=ids)
            )
        elif role in PAGE_ID_ROLES:
            events[role] = hash_ids(frame.select(ids).to_series(), table.table.path)
            events[f"has_{role}"] = events[role] != 0
        elif role not in table.columns:
            default = {"position": np.int32(-1), "time": np.inf, "value": 0.0}[role]
            events[role] = np.full(len(batch), default)
        elif role == "position":
            positions = table.parse_role(role).fill_null(-1).cast(pl.Int64)
            positions = positions.clip(upper_bound=MAX_STORED_POSITION).cast(pl.Int32)
            events[role] = batch.select(positions).to_series().to_numpy()
        elif role == "time":  # An event with no time goes to the latest page.
            events[role] = (
                batch.select(table.parse_role(role).fill_null(np.inf)).to_series().to_numpy()
            )
        else:
            events[role] = table.parse_valid(batch, role).to_numpy()
    return events


def _classify_events(
    events: Events, types: pl.Series, options: LogOptions, impressions: Impressions
) -> None:
    """Clears `is_click` for other types, and `value` for all but purchases if there are any."""
    keys = pl.Series([name and normalise_column_name(name) for name in types], dtype=pl.String)
    click_keys = list(map(normalise_column_name, options.click_events))
    is_click = keys.is_in(click_keys) if click_keys else keys.str.contains(_CLICK_PATTERN)
    counts = dict(zip(types, np.bincount(events["event"], minlength=len(types)), strict=True))
    unknown = [name for name in options.click_events if normalise_column_name(name) not in keys]
    known_types = format_truncated(sorted(types.drop_nulls()), 10)
    if unknown or not (is_click.any() or types.has_nulls()):
        raise UserError(
            f"no event has the type {(unknown or ['click'])[0]!r}. List the types that are clicks "
            f"in clicks.click_events; the events have {known_types}"
        )
    # A table without types lists clicks.
    events["is_click"] &= is_click.fill_null(True).to_numpy()[events["event"]]
    is_purchase = keys.str.contains(_PURCHASE_PATTERN).fill_null(False)
    if "value" in events and is_purchase.any():
        events["value"] = events["value"] * is_purchase.to_numpy()[events["event"]]
        log_info(f"Values come from events of type {', '.join(sorted(types.filter(is_purchase)))}")
    log_info(f"Events that count as clicks: {', '.join(sorted(types.filter(is_click)))}")
    if others := [f"{counts[name]:,} {name}" for name in sorted(types.filter(~is_click))]:
        impressions.statistics.add_note(
            f"Events that are not clicks: {format_truncated(others, 10)}. To count a type as a "
            "click, list it in clicks.click_events."
        )
