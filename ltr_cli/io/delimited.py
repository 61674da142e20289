"""Detects the separator, the header and the line ending of delimited text from its first rows."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path
from statistics import median_low

from ltr_cli.core.errors import UserError
from ltr_cli.io.frames import validate_unique_names
from ltr_cli.io.streams import open_bytes, strip_compression_suffix

SAMPLE_BYTES = 1 << 22
SAMPLE_ROW_COUNT = 200
SEPARATORS = ",\t;|"
UNNAMED_PREFIX = "\0"
"""Starts the internal name of a column with an empty header cell, such as pandas' index."""

type NumberedRows = list[tuple[int, list[str]]]
"""The 0-based line index and the cells of each non-empty row."""


@dataclass(frozen=True)
class Dialect:
    separator: str
    line_end: str
    title_line_count: int
    """The number of lines above the header."""
    names: list[str]


@cache
def _compile_field_pattern(separator: str) -> re.Pattern[str]:
    escaped = re.escape(separator)
    end = rf"(?={escaped}|\Z)"
    return re.compile(
        rf'{escaped}(?: *"((?:[^"]|"")*+)" *{end}| *"((?:[^"\\]|\\.)*+)" *{end}|([^{escaped}]*))'
    )


def split_line(line: str, separator: str) -> list[str]:
    """Splits one line into cells. Quotes are text unless they enclose a whole cell.

    Inside a quoted cell, a quote is escaped as `""` (RFC 4180) or with a backslash (Spark).
    """
    if '"' not in line:
        return line.split(separator)
    return [
        doubled.replace('""', '"') or re.sub(r'\\(["\\])', r"\1", backslashed) or unquoted
        for doubled, backslashed, unquoted in _compile_field_pattern(separator).findall(
            separator + line
        )
    ]


def _count_cells(cells: Sequence[str]) -> int:
    """Counts the cells up to the last non-empty one."""
    return next((count for count in range(len(cells), 0, -1) if cells[count - 1].strip()), 0)


def _parse_sample(text: str, separator: str) -> NumberedRows:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, strict=True)
    rows = zip(iter(lambda: reader.line_num, None), reader, strict=False)
    try:
        return list(islice((row for row in rows if _count_cells(row[1])), SAMPLE_ROW_COUNT))
    except csv.Error:  # A stray quote, or the wrong separator.
        lines = (line.rstrip("\r\n") for line in io.StringIO(text, newline=""))
        split_rows = enumerate(split_line(line, separator) for line in lines)
        return list(islice((row for row in split_rows if _count_cells(row[1])), SAMPLE_ROW_COUNT))


def _score_separator(text: str, separator: str) -> tuple[float, Dialect]:
    """Scores how well `separator` fits. The header is the first row of at least median width."""
    rows = _parse_sample(text, separator) or [(0, [])]
    median_width = median_low(_count_cells(cells) for _, cells in rows[len(rows) // 2 :])
    body = rows[
        next(i for i, (_, cells) in enumerate(rows) if _count_cells(cells) >= median_width) :
    ]
    title_line_count, header = body[0]
    consistency = sum(len(cells) == len(header) for _, cells in body) / len(rows)
    word_count = sum(bool(re.match(r'[\s"]*[^\W\d]', name)) for name in header)
    names = [
        re.sub(r'^"(.*)"$', r"\1", name.strip()) or f"{UNNAMED_PREFIX}{index}"
        for index, name in enumerate(header)
    ]
    line_end = "\r" if "\r" in text and "\n" not in text else "\n"
    score = consistency + (word_count > 1) if len(header) > 1 else 0.0
    return score, Dialect(separator, line_end, title_line_count, names)


def detect_dialect(path: Path) -> Dialect:
    # With the wrong separator, a whole line is one field.
    csv.field_size_limit(max(csv.field_size_limit(), 2 * SAMPLE_BYTES))
    with open_bytes(path) as stream:
        text = (stream.read(SAMPLE_BYTES) + stream.readline(SAMPLE_BYTES)).decode("utf-8-sig")
    separators = [separator for separator in SEPARATORS if separator in text] or [","]
    candidates = (_score_separator(text, separator) for separator in separators)
    _, dialect = max(candidates, key=lambda candidate: candidate[0])
    if all(re.fullmatch(rf"[\d{UNNAMED_PREFIX}.,+-]*", name) for name in dialect.names):
        raise UserError(f"{path} has no header. Put the names of the columns on its first line")
    validate_unique_names(dialect.names, path)
    if path == strip_compression_suffix(path):
        _validate_last_line(path, dialect)
    return dialect


def _validate_last_line(path: Path, dialect: Dialect) -> None:
    """Spreadsheets omit trailing empty cells, but only a truncated file also lacks a line end."""
    with path.open("rb") as stream:
        stream.seek(max(0, path.stat().st_size - SAMPLE_BYTES))
        last_line = stream.read().rpartition(dialect.line_end.encode())[2]
    cell_count = last_line.count(dialect.separator.encode()) + 1
    if last_line.strip() and b'"' not in last_line and cell_count < len(dialect.names):
        raise UserError(
            f"{path}: the last line has {cell_count} of {len(dialect.names)} cells, so the file "
            "seems cut off. Copy it again, or remove that line"
        )


def build_long_row_error(path: Path) -> UserError:
    """Locates the first row with more cells than the header, which polars does not report."""
    dialect = detect_dialect(path)
    with open_bytes(path) as stream:
        lines = io.TextIOWrapper(stream, "utf-8", "replace", newline="")
        reader = csv.reader(lines, delimiter=dialect.separator)
        next((cells for cells in reader if len(cells) > len(dialect.names)), None)
    return UserError(
        f"{path}, line {reader.line_num}: this row has more cells than the header's "
        f"{len(dialect.names)}. Put quotes round cells that contain {dialect.separator!r}"
    )
