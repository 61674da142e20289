"""Reads documents or queries from files of any supported format."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from hashlib import sha256
from itertools import chain, islice
from pathlib import Path
from typing import Literal

import polars as pl

from ltr_cli.core.errors import UserError
from ltr_cli.core.formatting import format_truncated
from ltr_cli.core.progress import log_info, log_status
from ltr_cli.data.corpora import markup, tables
from ltr_cli.data.corpora.line_formats import (
    NUMBERED_QUERY,
    TextRecord,
    find_pair_separator,
    parse_csv_pairs,
    parse_numbered_queries,
    parse_smart,
    parse_tab_separated,
    read_text_lines,
)
from ltr_cli.data.corpora.options import TextColumnOptions, TextFileOptions
from ltr_cli.io.formats import detect_format
from ltr_cli.io.ids import normalise_id_series, validate_ids
from ltr_cli.io.roles import find_candidates
from ltr_cli.io.tables import normalise_column_name

MAX_ID_LENGTH = 1000
HEAD_LINE_COUNT = 20
_MAX_TITLE_LINE_COUNT = 5
_QUERY_HEADINGS = set(map(normalise_column_name, ("text", *tables.QUERY_TEXT_ALIASES)))

type TextKind = Literal["documents", "queries", "training queries"]
"""Training queries need no ids."""


@dataclass(frozen=True)
class TextSet:
    """Documents or queries."""

    ids: list[str]
    titles: list[str]
    bodies: list[str]

    def __len__(self) -> int:
        return len(self.ids)

    def iterate_texts(self) -> Iterator[str]:
        return map(" ".join, zip(self.titles, self.bodies, strict=True))

    def select_rows(self, rows: Sequence[int]) -> TextSet:
        return TextSet(*([column[row] for row in rows] for column in vars(self).values()))

    def sort_by_content(self) -> TextSet:
        """Sorts by a hash of the text, so that neither file order nor ids affect sampling."""
        keys = [sha256(" ".join(text.split()).encode()).digest() for text in self.iterate_texts()]
        return self.select_rows(
            sorted(range(len(self)), key=lambda row: (keys[row], self.ids[row]))
        )


@dataclass(frozen=True)
class _ParsedFile:
    records: Iterable[TextRecord]
    description: str
    """The format and the fields that are read."""
    has_topic_fields: bool = False
    """Whether the file has every field in `topic_fields`."""


def _has_header(head: list[str], kind: TextKind) -> bool:
    """Returns whether a line of `head` names columns. Prose with a comma must not count."""
    for index, line in enumerate(head[:-1]):
        separator = "\t" if "\t" in line else max(",;|", key=line.count)
        names = [name.strip().strip('"') for name in line.split(separator)]
        if len(names) == 1:
            continue
        has_id = bool(find_candidates(names, "text_id"))
        has_text = bool(find_candidates(names, "text") or find_candidates(names, "title"))
        has_query = not _QUERY_HEADINGS.isdisjoint(map(normalise_column_name, names))
        is_near_top = index < _MAX_TITLE_LINE_COUNT
        if kind != "training queries":
            if has_id and (has_text or is_near_top):
                return True
        elif is_near_top and (has_query or (has_id and has_text)):
            rows = head[index + 1 :]
            return sum(separator in row for row in rows) >= 0.9 * len(rows)
    return False


def _parse_table(
    path: Path, options: TextFileOptions, kind: TextKind, requested: TextColumnOptions
) -> _ParsedFile:
    table = tables.load_table(path, options.encoding)
    if kind == "documents":
        columns = tables.select_document_columns(table, requested)
    else:
        columns = tables.select_query_columns(table, options, kind == "queries")
    roles = [f"{role} = {' + '.join(names)}" for role, names in columns.items() if names]
    description = f"a table with {', '.join(roles)}"
    if unused := sorted(table.schema.keys() - set(chain(*columns.values()))):
        description += f"; not read: {format_truncated(unused, 10)}"
    records = tables.extract_records(table, columns)
    return _ParsedFile(records, description, tables.has_topic_fields(table, options.topic_fields))


def _parse_markup(
    path: Path, lines: Iterable[tuple[int, str]], head: list[str], options: TextFileOptions
) -> _ParsedFile:
    element = markup.find_record_element("".join(head))
    if element is None:
        raise UserError(
            f"{path} is XML without a <doc>, <document>, <top>, <topic> or <query> element in its "
            f"first {HEAD_LINE_COUNT} lines. Rename the element of each text"
        )
    if element.lower() in markup.DOCUMENT_ELEMENTS:
        return _ParsedFile(markup.parse_documents(path, lines, element), f"<{element}> elements")
    records, tags = markup.parse_topics(path, lines, element, options.topic_fields)
    return _ParsedFile(records, f"<{element}> elements with text = {' + '.join(tags)}", True)


def _parse_headerless(
    path: Path, lines: Iterable[tuple[int, str]], head: list[str], kind: TextKind
) -> _ParsedFile:
    rows = [line.rstrip().split("\t") for line in head]
    is_tabular = 2 * sum("\t" in line for line in head) > len(head)
    if is_tabular and kind != "documents" and all(len(cells) > 2 for cells in rows):
        raise UserError(
            f"{path} has {len(rows[0])} columns and no header. Add one that names `id` and `text`"
        )
    has_counts = is_tabular and all(
        cells[-1].strip().isdecimal() and not cells[0].strip().isdecimal() for cells in rows
    )
    if has_counts and kind == "training queries":
        records = (TextRecord(number, "", "", line.partition("\t")[0]) for number, line in lines)
        return _ParsedFile(records, "`text<TAB>count`; the counts are not read")
    if is_tabular or (kind != "training queries" and "\t" in "".join(head)):
        return _ParsedFile(parse_tab_separated(path, lines), "`id<TAB>text`")
    if kind != "documents" and all(map(NUMBERED_QUERY.match, head)):
        return _ParsedFile(parse_numbered_queries(path, lines), "`number:text`")
    if kind != "training queries" and (separator := find_pair_separator(head)):
        return _ParsedFile(parse_csv_pairs(path, lines, separator), f"`id{separator}text`")
    has_commas = all("," in line or ";" in line for line in head)
    if kind != "training queries" or (has_commas and detect_format(path) == "csv"):
        raise UserError(
            f"{path} starts with {head[0][:60]!r}, which is none of TREC, XML, SMART, JSON, "
            "`id<TAB>text` and a table with the header `id,text`. Save it as one of them"
        )
    header_count = int(normalise_column_name(head[0].strip().strip('"')) in _QUERY_HEADINGS)
    records = (
        TextRecord(number, "", "", line) for number, line in islice(lines, header_count, None)
    )
    return _ParsedFile(records, "one query per line")


def _parse_file(
    path: Path, options: TextFileOptions, kind: TextKind, columns: TextColumnOptions
) -> _ParsedFile:
    file_format = detect_format(path)
    if file_format in ("parquet", "arrow"):
        return _parse_table(path, options, kind, columns)
    remaining_lines = read_text_lines(path, options.encoding)
    numbered_head = list(islice(remaining_lines, HEAD_LINE_COUNT))
    lines, head = chain(numbered_head, remaining_lines), [line[:1000] for _, line in numbered_head]
    if not head:
        return _ParsedFile([], "")
    is_markup = file_format == "xml" or re.match(r"\s*(<[^<>]+>\s*$|<[^<>]+><)", head[0])
    if file_format in ("json", "jsonl") or columns != TextColumnOptions():
        if is_markup or file_format == "smart":
            raise UserError(f"{path} is not a table, so dataset.columns does not apply. Remove it")
        return _parse_table(path, options, kind, columns)
    if is_markup:
        return _parse_markup(path, lines, head, options)
    if file_format == "smart":
        return _ParsedFile(parse_smart(path, lines), "SMART with title = .T, text = .W + .K")
    if _has_header(head, kind):
        return _parse_table(path, options, kind, columns)
    return _parse_headerless(path, lines, head, kind)


def expand_directories(paths: Sequence[Path]) -> list[Path]:
    """Replaces each directory with the files below it, except hidden files and READMEs."""
    files = []
    for path in paths:
        if not path.exists():
            raise UserError(f"{path} does not exist. Check its name; paths start at {Path.cwd()}")
        descendants = [
            file
            for file in sorted(path.rglob("*"))
            if file.is_file()
            and not re.search(r"(^|/)(\.|readme)", file.relative_to(path).as_posix().lower())
        ]
        files += descendants or [path]
    return files


def _normalise_record_ids(path: Path, records: list[TextRecord]) -> list[TextRecord]:
    ids = normalise_id_series(pl.Series([record.id for record in records], dtype=pl.String))
    validate_ids(ids, path)
    for record, text_id in zip(records, ids, strict=True):
        if not text_id or len(text_id) > MAX_ID_LENGTH:
            raise UserError(
                f"{path}, line {record.line}: the id is missing, or longer than {MAX_ID_LENGTH} "
                "characters. Give every text an id"
            )
    return [record._replace(id=text_id) for record, text_id in zip(records, ids, strict=True)]


def read_texts(
    paths: Sequence[Path],
    options: TextFileOptions,
    kind: TextKind = "documents",
    columns: TextColumnOptions | None = None,
    require_topic_fields: bool = False,
) -> TextSet:
    """Returns the texts in file order, without exact repeats, and logs how each file was read."""
    records_by_key: dict[object, TextRecord] = {}
    descriptions: dict[str, None] = {}
    record_count = 0
    for path in expand_directories(paths):
        log_status(f"reading {path}")
        parsed_file = _parse_file(path, options, kind, columns or TextColumnOptions())
        descriptions[parsed_file.description] = None
        if require_topic_fields and not parsed_file.has_topic_fields:
            raise UserError(
                f"{path} is read as {parsed_file.description}, which lacks the fields in "
                f"dataset.topic_fields ({', '.join(options.topic_fields)}). Remove the key"
            )
        records = list(parsed_file.records)
        if records and " " in records[0].id and not (records[0].title or records[0].text):
            del records[0]  # A title above a spreadsheet's rows
        if not records:
            raise UserError(f"{path} holds no document or query. Name a file that does")
        if kind != "training queries":
            records = _normalise_record_ids(path, records)
        record_count += len(records)
        for record in records:
            key = record.text.strip() if kind == "training queries" else record.id
            first = records_by_key.setdefault(key, record)
            if kind != "training queries" and first[2:] != record[2:]:
                raise UserError(
                    f"{path}, line {record.line}: the id {record.id!r} already belongs to "
                    "another text. Give each text its own id"
                )
    _, ids, titles, bodies = map(list, zip(*records_by_key.values(), strict=True))
    message = f"{format_truncated(paths)}: {len(ids):,} {kind}, from {'; '.join(descriptions)}"
    if repeat_count := record_count - len(ids):
        message += f". Exact repeats dropped: {repeat_count:,}"
    if empty_count := sum(not (title or body) for title, body in zip(titles, bodies, strict=True)):
        message += f". Without text: {empty_count:,}"
    log_info(message)
    return TextSet(ids, titles, bodies)
