"""Readers of the line-based formats of documents and queries: SMART, and rows without a header."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import chain, dropwhile
from pathlib import Path
from typing import NamedTuple

from ltr_cli.core.errors import UserError
from ltr_cli.io.streams import open_bytes

type Lines = Iterable[tuple[int, str]]
"""The non-blank lines of a file, with their 1-based numbers."""

MAX_LINE_LENGTH = 1 << 26
NUMBERED_QUERY = re.compile(r"\s*(\d+):(?:\d:)?(.*)")
_SMART_MARKER = re.compile(r"\.(?:I\s+(\S+)|([A-HJ-Z]))\s*$")


class TextRecord(NamedTuple):
    line: int
    id: str
    title: str
    text: str


def read_text_lines(path: Path, encoding: str = "utf-8") -> Iterator[tuple[int, str]]:
    """Yields the non-blank lines with their 1-based numbers."""
    with open_bytes(path) as stream:
        file = io.TextIOWrapper(stream, "utf-8-sig" if encoding == "utf-8" else encoding)
        try:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_LENGTH), ""), 1):
                if len(line) == MAX_LINE_LENGTH:
                    raise UserError(
                        f"{path}, line {number} is longer than the limit of "
                        f"{MAX_LINE_LENGTH >> 20} MB. Split it"
                    )
                if not line.isspace():
                    yield number, line
        except UnicodeDecodeError as error:
            raise UserError(
                f"{path} is not {encoding} text. Save it as UTF-8, or set dataset.encoding"
            ) from error


def parse_smart(path: Path, lines: Lines) -> Iterator[TextRecord]:
    """`.I` starts a record. Its title is `.T`, and its text is `.W` and `.K`."""
    start_line, text_id, field = 0, "", ""
    fields: dict[str, list[str]] = {}
    for number, line in chain(lines, [(0, ".I end")]):
        marker = _SMART_MARKER.match(line)
        if not marker:
            if line.strip() == ".I":
                raise UserError(f"{path}, line {number}: `.I` has no id. Write it as `.I 12`")
            fields.setdefault(field, []).append(line)
        elif marker[2]:
            field = marker[2]
        else:
            if start_line:
                title, text, keywords = ("".join(fields.get(key, [])) for key in "TWK")
                yield TextRecord(start_line, text_id, title.strip(), f"{text} {keywords}".strip())
            start_line, text_id = number, re.sub(r"^0+(?=\d+$)", "", marker[1])
            field, fields = "", {}


def parse_tab_separated(path: Path, lines: Lines) -> Iterator[TextRecord]:
    """Parses `id<TAB>text` without a header. Quotes in the text are literal."""
    for number, line in dropwhile(lambda item: re.fullmatch(r"#[^\t]*", item[1]), lines):
        text_id, separator, text = line.partition("\t")
        if not separator:
            raise UserError(
                f"{path}, line {number}: expected an id, a tab and the text, not "
                f"{line.strip()[:60]!r}. Keep each text on one line"
            )
        yield TextRecord(number, text_id.strip().strip('"'), "", text.strip())


def find_pair_separator(head: list[str]) -> str | None:
    """Returns the separator if each line of `head` is an id without spaces and one CSV cell."""
    for separator in ",;":
        rows = csv.reader(head, delimiter=separator)
        if all(len(row) == 2 and len(row[0].split()) == 1 for row in rows):
            return separator
    return None


def parse_csv_pairs(path: Path, lines: Lines, separator: str) -> Iterator[TextRecord]:
    """Parses `id,text` without a header, one record per line."""
    for number, line in lines:
        match = re.fullmatch(rf'([^{separator}]*){separator}\s*+(".*"|[^"].*|)', line.strip())
        if not match:
            raise UserError(
                f"{path}, line {number}: expected an id, {separator!r} and the text on one line. "
                "Add the header `id,text` if a text has several lines"
            )
        text = match[2][1:-1].replace('""', '"') if match[2].startswith('"') else match[2]
        yield TextRecord(number, match[1].strip('"'), "", text)


def parse_numbered_queries(path: Path, lines: Lines) -> Iterator[TextRecord]:
    """Parses `number:text` and `number:priority:text`, as in TREC's Million Query track."""
    for number, line in lines:
        if not (match := NUMBERED_QUERY.match(line)):
            raise UserError(
                f"{path}, line {number}: expected `number:text`. Add the query's number"
            )
        yield TextRecord(number, match[1], "", match[2].strip())
