"""Converts nested logs to flat tables: objects, one row a page with lists, and Metarank streams."""

from collections.abc import Collection
from dataclasses import replace

import polars as pl

from ltr_cli.core.errors import UserError
from ltr_cli.io.roles import find_candidates
from ltr_cli.io.tables import LINE_COLUMN, MAX_COLUMN_COUNT, Table
from ltr_cli.io.times import infer_time_parser

LIST_INDEX = "\0list order"
"""In an exploded table, the 1-based index of each result in its page's list."""
CLICKED_DOCS, CLICKED_POSITIONS = "\0clicked ids", "\0clicked positions"
"""In an exploded table, the page's list of clicked documents or positions, if it has one."""
SAMPLE_ROW_COUNT = 1000
_RESULT_LIST_NAMES = (
    *("query_response_hit_ids", "query_response_object_ids", "doc_ids", "docs", "documents"),
    *("item_ids", "items", "product_ids", "products", "skus", "result_ids", "results", "hit_ids"),
    *("hits", "hits.hits", "urls", "impressions", "ranking", "shown"),
)
_CLICK_LIST_NAMES = ("clicked_docs", "clicked_doc_ids", "clicked_ids", "clicked_items")
_CLICKED_POSITION_NAMES = ("clicked_positions", "click_positions", "clicked_ranks")
_SINGLE_CLICK_NAMES = {
    CLICKED_DOCS: ("clicked_doc", "clicked_doc_id", "clicked_id", "clicked_item"),
    CLICKED_POSITIONS: ("clicked_position", "click_position", "clicked_rank"),
}
_LIST_ITEM_PATTERN = r""""[^"]*"|'[^']*'|[^\s,\[\]]+"""
_FLAGS = ("0", "1", "0.0", "1.0", "true", "false")


def replace_rows(table: Table, rows: pl.LazyFrame) -> Table:
    return replace(table, rows=rows, schema=dict(rows.drop(LINE_COLUMN).collect_schema()))


def read_sample(table: Table, column: pl.Expr) -> pl.Series:
    sample = table.rows.head(SAMPLE_ROW_COUNT).select(column)
    return table.collect(sample).to_series().drop_nulls()


def flatten_objects(table: Table, requested_names: Collection[str]) -> Table:
    """Adds a column `a.b` for each field `b` of an object `a`, and `b` if that name is free.

    A list of `{name, value}` objects counts as an object. The fields of an indexed document
    (`hits._source.date`) get a short name only if it is in `requested_names`.
    """
    while fields := _list_fields(table):
        rows = table.rows.with_columns(value.alias(name) for name, value in fields.items())
        parents = [name for name in table.schema if _is_object(table.schema[name])]
        table = replace_rows(table, rows.drop(parents))
    aliases: dict[str, str] = {}
    for name in sorted(table.schema, key=lambda name: (name.count("."), name)):
        short_name = name.rpartition(".")[2]
        is_eligible = "._source." not in name or short_name in requested_names
        if is_eligible and short_name and short_name not in table.schema:
            aliases.setdefault(short_name, name)
    rows = table.rows.with_columns(pl.col(name).alias(alias) for alias, name in aliases.items())
    return replace_rows(table, rows) if aliases else table


def _is_object(dtype: pl.DataType) -> bool:
    if isinstance(dtype, pl.List) and isinstance(dtype.inner, pl.Struct):
        return {field.name for field in dtype.inner.fields} == {"name", "value"}
    return isinstance(dtype, pl.Struct)


def _list_fields(table: Table) -> dict[str, pl.Expr]:
    fields = {}
    for name, dtype in table.schema.items():
        if isinstance(dtype, pl.Struct):
            for field in dtype.fields:
                fields[f"{name}.{field.name}"] = pl.col(name).struct.field(field.name)
        elif _is_object(dtype):
            key, value = (pl.element().struct.field(field) for field in ("name", "value"))
            keys = table.rows.select(pl.col(name).list.eval(key)).explode(name).drop_nulls()
            for field_name in sorted(table.collect(keys.unique()).to_series()):
                matches = pl.col(name).list.eval(value.filter(key == field_name))
                fields[f"{name}.{field_name}"] = matches.list.first()
    if len(fields) > MAX_COLUMN_COUNT:
        raise UserError(f"{table.path} has more than the limit of {MAX_COLUMN_COUNT:,} fields")
    return fields


def parse_list(table: Table, name: str) -> pl.Expr | None:
    """Returns column `name` as lists, also from text such as `["a", "b"]`; None if it has none."""
    dtype = table.schema[name]
    if isinstance(dtype, pl.List | pl.Array):
        return pl.col(name).cast(pl.List(dtype.inner))
    if dtype != pl.String:
        return None
    sample = read_sample(table, table.parse_text(name))
    if not (len(sample) and sample.str.contains(r"(?s)^\[[^{]*\]$").all()):
        return None
    items = pl.col(name).str.extract_all(_LIST_ITEM_PATTERN)
    return items.list.eval(pl.element().str.strip_chars("\"'"))


def find_result_list(table: Table, doc_name: str | None) -> str | None:
    """Returns the column that lists each page's results, if the table has one row a page."""
    if doc_name:
        names = [doc_name, doc_name.rpartition(".")[0]]
        if column := table.find_column(doc_name):
            return column if parse_list(table, column) is not None else None
    else:
        names = find_candidates(table.schema, "doc", use_fallbacks=True)
        if names and parse_list(table, names[0]) is None:
            return None
    columns = filter(None, map(table.find_column, (*names, *_RESULT_LIST_NAMES)))
    return next((name for name in columns if parse_list(table, name) is not None), None)


def explode_pages(
    table: Table, result_list: str, roles: dict[str, str | None], feature_names: Collection[str]
) -> Table:
    """Returns one row for each result. Lists of positions, clicks and features run in parallel."""
    results = parse_list(table, result_list)
    assert results is not None
    names = {*feature_names, *filter(None, roles.values())}
    names |= {"positions", "ranks", "[features]", "features"}
    for role in ("position", "click", "randomised"):
        names.update(find_candidates(table.schema, role))
    columns = set(filter(None, map(table.find_column, names))) - {result_list}
    lists = {name: items for name in columns if (items := parse_list(table, name)) is not None}
    clicked = _extract_click_list(table, lists, roles["click"], results)
    for name, items in sorted(lists.items()):
        is_misaligned = items.list.len() != results.list.len()
        lines = table.collect(table.rows.filter(is_misaligned).select(LINE_COLUMN).head(1))
        if len(lines):
            problem = f"does not have one value for each result in {result_list!r}"
            raise table.build_cell_error(name, lines.item(), problem)
    # An absent parallel list stands for missing values, so it is padded with nulls.
    indices = pl.int_ranges(0, results.list.len().fill_null(0))
    lists = {
        name: items.fill_null([]).list.gather(indices, null_on_oob=True)
        for name, items in lists.items()
    }
    lists |= {result_list: results, LIST_INDEX: indices}
    rows = table.rows.filter(results.list.len() > 0).with_columns(**lists, **clicked)
    rows = rows.explode(list(lists)).with_columns(pl.col(LIST_INDEX) + 1)
    for role in ("click", "position"):  # A page's own click or rank says nothing of a result.
        names_of_role = [roles[role]] if roles.get(role) else find_candidates(table.schema, role)
        page_columns = set(map(table.find_column, filter(None, names_of_role))) - lists.keys()
        rows = rows.drop(filter(None, page_columns))
    for plural in filter(None, map(table.find_column, ("positions", "ranks"))):
        if plural in lists and not find_candidates(table.schema, "position"):
            rows = rows.with_columns(position=plural)
    return flatten_objects(replace_rows(table, rows), names)


def _extract_click_list(
    table: Table, lists: dict[str, pl.Expr], click_name: str | None, results: pl.Expr
) -> dict[str, pl.Expr]:
    """Finds a list that names the clicked results. It is removed from the parallel `lists`."""
    names = [click_name] if click_name else find_candidates(lists, "click")
    for name in map(table.find_column, (*names, *_CLICK_LIST_NAMES, *_CLICKED_POSITION_NAMES)):
        if name is None or (items := parse_list(table, name)) is None:
            continue
        items = items.cast(pl.List(pl.String))
        has_flags = items.list.eval(pl.element().str.to_lowercase().is_in(_FLAGS)).list.all()
        is_parallel = items.list.len() == results.list.len()
        shares = table.rows.select(is_parallel.mean().alias("a"), has_flags.all().alias("b"))
        parallel_share, has_only_flags = table.collect(shares).row(0)
        if name in lists and (parallel_share or 0) >= (0.5 if has_only_flags else 1):
            return {}
        lists.pop(name, None)
        is_by_position = name == table.find_column(*_CLICKED_POSITION_NAMES)
        return {CLICKED_POSITIONS if is_by_position else CLICKED_DOCS: items}
    for key, aliases in _SINGLE_CLICK_NAMES.items():
        if name := table.find_column(*aliases):
            return {key: pl.concat_list(table.parse_id(name)).list.drop_nulls()}
    return {}


def is_metarank_stream(table: Table) -> bool:
    if table.schema.get("event") != pl.String:
        return False
    has_rankings = isinstance(table.schema.get("items"), pl.List) and "id" in table.schema
    return has_rankings or table.schema.keys() >= {"ranking", "item", "type"}


def select_metarank_events(table: Table, kind: str, columns: dict[str, str]) -> Table:
    """Returns the events of one `kind`, with their fields and the renamed `columns`."""
    columns |= {name: name for name in ("timestamp", "user", "session", "fields")}
    selected = {new: old for new, old in columns.items() if old in table.schema}
    rows = table.rows.filter(pl.col("event") == kind).select(LINE_COLUMN, **selected)
    return replace_rows(table, rows)


def join_metarank_metadata(
    impressions: Table, streams: list[Table], feature_names: Collection[str]
) -> Table:
    """Adds the features that `item` and `user` events last set at or before each ranking."""
    rows, time = impressions.rows, "\0time"
    for kind, key in (("item", "items.id"), ("user", "user")):
        updates = [
            flatten_objects(select_metarank_events(stream, kind, {kind: kind}), ())
            for stream in streams
        ]
        for name in feature_names:
            history = [
                table.rows.select(
                    table.parse_id(kind).alias(key),
                    _parse_timestamp(table).alias(time),
                    pl.col(f"fields.{name}").cast(pl.String).alias(name),
                ).drop_nulls()
                for table in updates
                if f"fields.{name}" in table.schema
            ]
            if history and name not in rows.collect_schema():
                keys = impressions.parse_id(key), _parse_timestamp(impressions).alias(time)
                rows = rows.with_columns(keys).sort(time, maintain_order=True)
                rows = rows.join_asof(
                    pl.concat(history).sort(time, name), on=time, by=key, check_sortedness=False
                )
    if rows is impressions.rows:
        return impressions
    return replace_rows(impressions, impressions.collect(rows.drop(time)).lazy())


def _parse_timestamp(table: Table) -> pl.Expr:
    name = table.require_column("time", None, ["timestamp"], "clicks.columns.time")
    return infer_time_parser(table, name, None, "clicks.time_format")[0]
