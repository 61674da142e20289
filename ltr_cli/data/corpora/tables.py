"""Reads documents or queries from a table, and infers which columns hold the text."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from ltr_cli.core.errors import UserError
from ltr_cli.core.formatting import format_truncated
from ltr_cli.data.corpora.line_formats import TextRecord, read_text_lines
from ltr_cli.data.corpora.markup import TOPIC_FIELD_ALIASES
from ltr_cli.data.corpora.options import TextColumnOptions, TextFileOptions
from ltr_cli.io.formats import detect_format
from ltr_cli.io.roles import find_candidates, get_aliases, resolve_roles
from ltr_cli.io.scanning import read_json
from ltr_cli.io.streams import strip_compression_suffix
from ltr_cli.io.tables import LINE_COLUMN, Table, normalise_column_name, open_table

QUERY_TEXT_ALIASES = ("query", "question", "query_text", "user_query", "search_term")
_KEY = "dataset.columns"
# A run of white space, or one character of a script that is written without spaces.
_WORD_SEPARATOR = r"\s+|[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"


def load_table(path: Path, encoding: str) -> Table:
    """Returns the table in memory, with struct fields as columns named `struct.field`."""
    if encoding != "utf-8" and detect_format(path) not in ("parquet", "arrow"):
        with TemporaryDirectory() as directory:
            utf8_path = Path(directory, strip_compression_suffix(path).name)
            with utf8_path.open("w", encoding="utf-8") as file:
                file.writelines(line for _, line in read_text_lines(path, encoding))
            return replace(load_table(utf8_path, "utf-8"), path=path)
    content = read_json(path) if detect_format(path) == "json" else path
    if isinstance(content, dict):  # {"id": "text"}, {"id": {"text": ...}} or {"topics": [...]}
        values = list(content.values())
        if len(values) == 1 and isinstance(values[0], list):
            content = values[0]
        elif not all(isinstance(value, list) for value in values):
            content = [
                {"id": key} | (value if isinstance(value, dict) else {"text": value})
                for key, value in content.items()
            ]
    table = open_table(content)
    frame = table.collect(table.rows)
    while structs := [name for name, dtype in frame.schema.items() if dtype == pl.Struct]:
        frame = frame.unnest(structs, separator=".")
    schema = {name: dtype for name, dtype in frame.schema.items() if name != LINE_COLUMN}
    has_roles = any(find_candidates(schema, role) for role in ("text_id", "title", "text"))
    is_flat = all(dtype == pl.String for dtype in schema.values())
    if table.file_format == "jsonl" and len(frame) == 1 and is_flat and not has_roles:
        # {"id": "text", ...} on one line is also a JSON Lines file of one record.
        frame = frame.unpivot(index=LINE_COLUMN, variable_name="id", value_name="text")
        schema = {"id": pl.String(), "text": pl.String()}
    return replace(table, path=path, rows=frame.lazy(), schema=schema)


def _parse_text(table: Table, name: str) -> pl.Expr:
    """Joins a list of sentences or paragraphs."""
    if table.schema[name] == pl.List(pl.String):
        return pl.col(name).list.join(" ")
    if table.schema[name].is_nested():
        raise UserError(
            f"{table.path}: column {name!r} is {table.schema[name]}. Convert it to text"
        )
    return table.parse_text(name)


def _join_texts(table: Table, names: Sequence[str]) -> pl.Expr:
    texts = [_parse_text(table, name) for name in names] or [pl.lit("")]
    return pl.concat_str(texts, separator=" ", ignore_nulls=True)


def _compute_mean_word_count(table: Table, names: Sequence[str]) -> float:
    text = _join_texts(table, names)
    word_count = text.str.count_matches(_WORD_SEPARATOR) + (text != "")
    return float(table.collect(table.rows.select(word_count.mean())).item() or 0)


def _match_columns(table: Table, aliases: Sequence[str]) -> list[str]:
    """Returns the matching columns in the order of `aliases`."""
    keys = {name: normalise_column_name(name) for name in sorted(table.schema)}
    return [
        name for key in map(normalise_column_name, aliases) for name in keys if keys[name] == key
    ]


def _find_id_columns(table: Table, requested: str | None, hint: str) -> list[str]:
    """Returns several columns only if no row has different ids in them, as in merged files."""
    if requested:
        return [table.require_column("id", requested, (), f"{_KEY}.id")]
    names = find_candidates(table.schema, "text_id")
    if not names:
        raise UserError(
            f"{table.path} has no id column, only {format_truncated(table.schema, 20)}. {hint}"
        )
    ids = [table.parse_id(name) for name in names]
    differs = pl.any_horizontal(column != pl.coalesce(ids) for column in ids)
    if table.collect(table.rows.select(differs.any())).item():
        raise UserError(f"{table.path}: the id could be {' or '.join(map(repr, names))}. {hint}")
    return names


def _infer_text_columns(table: Table, excluded: list[str], has_title: bool) -> list[str]:
    """Returns the columns with a known name or, if there is none, the only one that holds prose."""
    aliases = [alias for alias in get_aliases("text") if alias not in QUERY_TEXT_ALIASES]
    candidates = _match_columns(table, aliases) or _match_columns(table, QUERY_TEXT_ALIASES)
    names: list[str] = []
    for name in candidates:
        text = _parse_text(table, name)
        comparisons = (text.eq_missing(_parse_text(table, other)).all() for other in names)
        is_copy = any(table.collect(table.rows.select(equal)).item() for equal in comparisons)
        if name not in excluded and not is_copy:
            names.append(name)
    other_columns = [
        name
        for name, dtype in sorted(table.schema.items())
        if name not in excluded + candidates
        and not name.startswith("metadata.")  # BEIR's authors, citations and URLs
        and dtype in (pl.String, pl.List(pl.String))
    ]
    min_word_count = max(_compute_mean_word_count(table, names), 2) if other_columns else 0
    prose_columns = [
        name for name in other_columns if _compute_mean_word_count(table, [name]) > min_word_count
    ]
    if len(prose_columns) + bool(names) > 1:
        raise UserError(
            f"{table.path}: the text could be in {format_truncated(names + prose_columns, 20)}. "
            f"List the columns to index in {_KEY}.text"
        )
    if not (names or prose_columns or has_title):
        raise UserError(
            f"{table.path} has no `text`, only {format_truncated(table.schema, 20)}. List the "
            f"columns to index in {_KEY}.text"
        )
    return names or prose_columns


def select_document_columns(table: Table, options: TextColumnOptions) -> dict[str, list[str]]:
    """Returns the columns of the id, the title and the text."""
    ids = _find_id_columns(table, options.id, f"Name it in {_KEY}.id")
    texts = [table.require_column("text", name, (), f"{_KEY}.text") for name in options.text]
    titles = list(resolve_roles(table, {"title": options.title}, _KEY, exclude=texts).values())
    texts = texts or _infer_text_columns(table, ids + titles, bool(titles))
    return {"id": ids, "title": titles, "text": texts}


def select_query_columns(
    table: Table, options: TextFileOptions, needs_ids: bool
) -> dict[str, list[str]]:
    """The topic field `title` stands for the `title` and `text` columns."""
    ids = _find_id_columns(table, None, "Call one column `id`") if needs_ids else []
    columns = resolve_roles(table, {"title": None, "text": None}, None)
    primary = list(columns.values()) or _match_columns(table, QUERY_TEXT_ALIASES)[:1]
    texts = []
    for field in options.topic_fields:
        names = (
            primary if field == "title" else _match_columns(table, TOPIC_FIELD_ALIASES[field])[:1]
        )
        texts += [name for name in names if name not in texts]
    if not (texts := texts or primary):
        raise UserError(
            f"{table.path} has no `text`, only {format_truncated(table.schema, 20)}. Rename the "
            "column of the queries"
        )
    return {"id": ids, "title": [], "text": texts}


def has_topic_fields(table: Table, fields: Sequence[str]) -> bool:
    aliases = (TOPIC_FIELD_ALIASES[field] for field in fields if field != "title")
    return all(_match_columns(table, names) for names in aliases)


def extract_records(table: Table, columns: dict[str, list[str]]) -> list[TextRecord]:
    ids = pl.coalesce(*map(table.parse_id, columns["id"]), pl.lit(""))
    title, text = (_join_texts(table, columns[role]) for role in ("title", "text"))
    frame = table.collect(table.rows.select(LINE_COLUMN, id=ids, title=title, text=text))
    return list(map(TextRecord._make, frame.iter_rows()))
