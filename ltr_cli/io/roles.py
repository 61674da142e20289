"""The roles that a table's columns can have, and the resolution of each role to a column.

columns = resolve_roles(table, {"query": None, "label": "stars"}, "dataset.columns", ["query"])
log_info(f"{table.path}: {describe_roles(columns)}")
"""

import re
from collections.abc import Collection, Iterable, Mapping
from functools import cache
from pathlib import Path

import polars as pl

from ltr_cli.core.errors import UserError
from ltr_cli.io.formats import read_head
from ltr_cli.io.tables import Table, normalise_column_name

MAX_TITLE_LINE_COUNT = 100
_LABELS = "label relevance grade rel relevance_label relevance_grade judgment judgement"
QUERY_TEXT_ALIASES = (
    "query_text user_query search_term search_terms search_query search_text search_string "
    "search_phrase search_keyword query_string"
)
ROLE_ALIASES: dict[str, tuple[str, ...]] = {
    # Each string is a group of aliases of equal priority. An earlier group takes priority.
    "query": ("qid query_id topic_id", "query", "search_id srch_id", "group_id"),
    "doc": (
        "docno",  # PyTerrier's `docid` is an internal index, and `docno` the id.
        "doc_id document_id corpus_id",
        "item_id product_id prop_id",
        "doc document",
    ),
    "label": (_LABELS, "target", "esci_label"),
    "weight": ("sample_weight query_weight instance_weight group_weight",),
    "score": ("score", "prediction predicted_score similarity sim"),
    "position": ("position rank pos",),
    "click": ("click clicked click_bool is_click is_clicked", "clicks"),
    "impressions": ("impressions",),
    "session": ("session session_id",),
    "user": ("user user_id",),
    "time": ("timestamp date_time event_time", "time date"),
    "propensity": (),
    "page_view": (),
    "page": (),
    "offset": (),
    "event": (),
    "team": ("team team_id",),
    "variant": ("variant variant_id", "arm bucket"),
    "randomised": ("randomised randomized random_bool",),
    "text_id": ("id", "docno", "doc_id document_id pid", "qid query_id topic_id"),
    "subtopic": ("subtopic subtopic_id intent_id iteration",),
    "title": ("title",),
    "text": ("text", "contents content body passage segment", "abstract", "query question"),
}
FALLBACK_ALIASES: dict[str, tuple[str, ...]] = {
    # Names that could be features, so they have the role only in runs, judgments and logs.
    "query": (QUERY_TEXT_ALIASES, "keyword topic"),
    "doc": ("pid passage_id", "item sku", "url", "object_id"),
    "position": ("ordinal",),
    "user": (
        "client_id visitor_id",
        "visitor customer_id member_id shopper_id",
        "user_pseudo_id anonymous_id anon_id user_hash user_name",
    ),
    "page_view": (
        "page_view_id page_view search_id srch_id request_id ranking_id serp_id",
        "query_id qid",
        "page_id impression_id",
    ),
    "page": ("page page_number page_num page_no page_index",),
    "offset": ("offset from start",),
    "event": ("action_name event_type event_name interaction_type", "event action", "type"),
    "label": ("rating", "score"),
}


def get_aliases(role: str, use_fallbacks: bool = False) -> list[str]:
    """Returns the aliases of `role`, in order of priority."""
    return " ".join(_get_alias_groups(role, use_fallbacks)).split()


def _get_alias_groups(role: str, use_fallbacks: bool) -> tuple[str, ...]:
    return ROLE_ALIASES[role] + (FALLBACK_ALIASES.get(role, ()) if use_fallbacks else ())


@cache
def _get_alias_priorities(role: str, use_fallbacks: bool) -> dict[str, tuple[int, int]]:
    """Maps each normalised alias to the index of its group and its index in that group."""
    return {
        normalise_column_name(alias): (group_index, index)
        for group_index, group in enumerate(_get_alias_groups(role, use_fallbacks))
        for index, alias in enumerate(group.split())
    }


def find_candidates(names: Iterable[str], role: str, use_fallbacks: bool = False) -> list[str]:
    """Returns the column `names` in the first alias group of `role` that matches any."""
    priorities = _get_alias_priorities(role, use_fallbacks)
    matches = sorted(
        (priorities[key], name)
        for name in names
        if (key := normalise_column_name(name)) in priorities
    )
    return [name for (group_index, _), name in matches if group_index == matches[0][0][0]]


def resolve_roles(
    table: Table,
    requested: Mapping[str, str | None],
    key: str | None,
    required: Collection[str] = (),
    exclude: Collection[str] = (),
    use_fallbacks: bool = False,
) -> dict[str, str]:
    """Returns the column of each requested role that has one.

    `requested` maps a role to the column that the user named, or to None to infer it. `key` is the
    spec section that names columns, such as `dataset.columns`, or None if there is none. Columns
    in `exclude` are never inferred. Two candidates of equal priority must have equal values.
    """
    columns = {
        role: table.require_column(role, name, (), f"{key}.{role}")
        for role, name in requested.items()
        if name
    }
    excluded = {table.find_column(name) for name in exclude}
    for role in requested:
        if role in columns:
            continue
        available = table.schema.keys() - excluded - set(columns.values())
        candidates = find_candidates(available, role, use_fallbacks)
        if len(candidates) > 1 and not _have_equal_values(table, candidates):
            hint = f"Name one in {key}.{role}" if key else "Rename or remove all but one"
            raise UserError(
                f"{table.path}: the {role} column is ambiguous: "
                f"{' and '.join(map(repr, candidates))} have different values. {hint}"
            )
        if candidates:
            columns[role] = candidates[0]
        elif role in required:
            aliases = get_aliases(role, use_fallbacks)
            raise table.build_missing_column_error(role, aliases, key and f"{key}.{role}")
    return {role: columns[role] for role in requested if role in columns}


def _have_equal_values(table: Table, names: list[str]) -> bool:
    if any(table.schema[name].is_nested() for name in names):
        return False
    first, *others = (table.parse_id(name).replace({"true": "1", "false": "0"}) for name in names)
    differs = pl.any_horizontal(first.ne_missing(other) for other in others)
    return not table.collect(table.rows.select(differs.any())).item()


def describe_roles(columns: Mapping[str, str]) -> str:
    """Formats the result of `resolve_roles` for a log line: `query = qid, label = grade`."""
    return ", ".join(f"{role} = {name}" for role, name in columns.items())


def has_header(path: Path, roles: Collection[str], use_fallbacks: bool = False) -> bool:
    """Returns whether one of the first lines of a text file names a column for each of `roles`."""
    for line in read_head(path).decode(errors="replace").splitlines()[: MAX_TITLE_LINE_COUNT + 1]:
        names = [name.strip(' "') for name in re.split(r"[,;|\t]", line)]
        if all(find_candidates(names, role, use_fallbacks) for role in roles):
            return True
    return False
