"""Decides from the data which columns identify pages, since their names are ambiguous.

`query_id` is the id of a query in a benchmark, but of one page view in UBI. `page` may be a page
number, a page's id or an attribute of the document.
"""

from collections.abc import Collection

import polars as pl

from ltr_cli.click_logs.log_table import LogTable
from ltr_cli.click_logs.options import MAX_PAGE_LENGTH
from ltr_cli.io.roles import QUERY_TEXT_ALIASES, find_candidates

SAMPLE_ROW_COUNT = 100_000
MAX_ROWS_PER_SLOT = 2
"""Above this many rows for each id and result, an id recurs, and so is not a page view's."""
MIN_FIRST_PAGE_SHARE = 0.1
_QUERY_TEXT_NAMES = ("user_query", "query", *QUERY_TEXT_ALIASES.split(), "keyword")


def resolve_page_roles(
    tables: list[LogTable], requested: dict[str, str | None], feature_names: Collection[str]
) -> list[dict[str, str]]:
    """Returns for each table the columns of `page_view`, `page`, `offset` and perhaps `query`."""
    candidates = [_find_candidates(table, requested, feature_names) for table in tables]
    if not any(columns.keys() & {"page_view", "page", "offset"} for columns in candidates):
        return [{} for _ in tables]
    samples = [
        log_table.table.collect(
            log_table.table.rows.head(1 + SAMPLE_ROW_COUNT // len(tables)).select(
                *(log_table.table.parse_id(name).alias(role) for role, name in columns.items()),
                file=pl.lit(file),
            )
        )
        for file, (log_table, columns) in enumerate(zip(tables, candidates, strict=True))
    ]
    sample = pl.concat(samples, how="diagonal")
    roles = {role: role for role in ("page", "offset") if _is_pagination(sample, role)}
    if "page" in roles or requested["page"]:
        roles.pop("offset", None)
    id_role = "page_view" if "page_view" in sample.columns else "page"
    if id_role not in roles and _is_page_view(sample, id_role):
        roles["page_view"] = id_role
    resolved = [
        {role: columns[source] for role, source in roles.items() if source in columns}
        for columns in candidates
    ]
    for log_table, columns, page_roles in zip(tables, candidates, resolved, strict=True):
        id_name = page_roles.get("page_view")
        if id_name is None or "query" not in columns:
            page_roles.pop("page_view", None)
        elif id_name in find_candidates(log_table.table.schema, "query") and not requested["query"]:
            # The id outranks the text as the query, unless the same text has several ids.
            has_several_ids = sample["page_view"].n_unique() > sample["query"].n_unique()
            if has_several_ids or log_table.has_page_rows:
                page_roles["query"] = columns["query"]
            else:
                del page_roles["page_view"]
    return resolved


def _find_candidates(
    log_table: LogTable, requested: dict[str, str | None], feature_names: Collection[str]
) -> dict[str, str]:
    table, columns = log_table.table, {}
    reserved = [*filter(None, requested.values()), *feature_names, *log_table.logged_features]
    reserved_columns = set(map(table.find_column, reserved))
    available = [
        name
        for name in table.schema.keys() - reserved_columns
        if not table.schema[name].is_nested()
    ]
    for role in ("page_view", "page", "offset", "position", "session", "user", "doc"):
        names = [] if requested[role] else find_candidates(available, role, use_fallbacks=True)
        if role in ("position", "session", "user") and requested[role]:
            names = [table.require_column(role, requested[role], (), f"clicks.columns.{role}")]
        if name := log_table.columns.get(role) or next(iter(names), None):
            columns[role] = name
    others = [name for name in available if name != columns.get("page_view")]
    query_names = [requested["query"]] if requested["query"] else _QUERY_TEXT_NAMES
    query = table.find_column(*query_names) or next(iter(find_candidates(others, "query")), None)
    return columns | ({"query": query} if query else {})


def _is_page_view(sample: pl.DataFrame, role: str) -> bool:
    if role not in sample.columns or "position" not in sample.columns:
        return False
    slot = "doc" if "doc" in sample.columns else "position"
    keys = [role, slot, "file", *({"page", "offset"} & set(sample.columns) - {role})]
    identified = sample.drop_nulls(role)
    return 0 < len(identified) <= MAX_ROWS_PER_SLOT * identified.n_unique(keys)


def _is_pagination(sample: pl.DataFrame, role: str) -> bool:
    """A page number or offset is a small integer that is shared by the rows of a page."""
    if role not in sample.columns or "position" not in sample.columns:
        return False
    numbers = sample[role].cast(pl.Int64, strict=False)
    limit = MAX_PAGE_LENGTH * (100 if role == "offset" else 1)
    if numbers.null_count() > sample[role].null_count() or not numbers.is_between(0, limit).all():
        return False
    first_number = 0 if role == "offset" or (numbers == 0).any() else 1
    first_pages = sample.filter((numbers == first_number).fill_null(True))
    if len(first_pages) < MIN_FIRST_PAGE_SHARE * len(sample):
        return False
    id_roles = [name for name in ("page_view", "session", "user") if name in sample.columns]
    position_count = first_pages["position"].n_unique()
    if not id_roles:  # With a single list numbered 0 or 1, the numbers are ids.
        return len(first_pages) > position_count > 1
    return position_count > 1 and sample.n_unique([*id_roles, role]) <= 0.75 * len(sample)
