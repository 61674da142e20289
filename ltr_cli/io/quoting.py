"""Repairs the quotes of delimited text that does not follow RFC 4180.

polars opens or closes a quoted field at every `"`, so two stray quotes merge all the rows between
them. Lines with such quotes are rewritten with their quotes escaped.
"""

import re
from pathlib import Path

import numpy as np

from ltr_cli.core.arrays import Ints
from ltr_cli.core.errors import UserError
from ltr_cli.core.formatting import format_truncated
from ltr_cli.core.progress import log_info
from ltr_cli.io.delimited import Dialect, split_line
from ltr_cli.io.streams import iterate_line_blocks, read_bytes

_QUOTE = ord('"')


def repair_quotes(path: Path, dialect: Dialect) -> bytes | None:
    """Returns the content of `path` with stray quotes escaped, or None if it has none."""
    line_starts: list[int] = []
    block_offset = 0
    for block in iterate_line_blocks(path):
        if b'"' in block:
            line_starts += (block_offset + _find_irregular_lines(block, dialect)).tolist()
        block_offset += len(block)
    if not line_starts:
        return None

    content, line_end = read_bytes(path), dialect.line_end.encode()
    separator = re.escape(dialect.separator).encode()
    field = rb'(?:"(?:[^"]++|"")*+"|[^"\r\n%b]*+)' % separator
    record_pattern = re.compile(rb"%b(?:%b%b)*+(?=[\r\n]|\Z)" % (field, separator, field))
    pieces, repaired_lines = [], []
    copied_offset = record_end = previous_start = 0
    line_number = 1
    for start in line_starts:
        line_number += content.count(line_end, previous_start, start)
        previous_start = start
        if start < record_end or line_number <= dialect.title_line_count:
            continue
        location = f"{path}, line {line_number}"
        record = record_pattern.match(content, start)
        if record and not _spans_rows(record[0].decode(), dialect, location):
            record_end = record.end()
            continue
        end = content.find(line_end, start)
        end = len(content) if end < 0 else end
        pieces += [content[copied_offset:start], _requote(content[start:end], dialect, location)]
        copied_offset = end
        repaired_lines.append(line_number)
    if not pieces:
        return None
    log_info(f"{path}: read stray quotes as text on lines {format_truncated(repaired_lines)}")
    return b"".join([*pieces, content[copied_offset:]])


def _find_irregular_lines(block: bytes, dialect: Dialect) -> Ints:
    """Returns the offsets of lines with an unpaired quote, or one that is not at a field's edge."""
    line_end = dialect.line_end.encode()
    codes = np.frombuffer(line_end + block + line_end, np.uint8)
    quotes, line_ends = np.flatnonzero(codes == _QUOTE), np.flatnonzero(codes == ord(line_end))
    is_interior = np.ones(256, bool)
    is_interior[list(f'"\r\n{dialect.separator}'.encode())] = False
    quote_offsets = np.searchsorted(quotes, line_ends)
    quote_counts = np.diff(quote_offsets)
    is_irregular = quote_counts % 2 == 1
    if is_irregular.any():  # Leave those lines out, so that the other quotes alternate.
        quotes = quotes[~np.repeat(is_irregular, quote_counts)]
    for neighbours in (quotes[::2] - 1, quotes[1::2] + 1):
        is_irregular[np.searchsorted(line_ends, neighbours[is_interior[codes[neighbours]]]) - 1] = 1
    return np.compress(is_irregular, line_ends[:-1])


def _spans_rows(record: str, dialect: Dialect, location: str) -> bool:
    """Returns whether a multi-line record is really several rows between two stray quotes."""
    lines = [line for line in record.split(dialect.line_end) if line.strip()]
    column_count = len(dialect.names)
    if len(lines) < 2 or len(split_line(lines[0], dialect.separator)) != column_count:
        return False
    rows = [split_line(line, dialect.separator) for line in lines]
    complete_rows = [cells for cells in rows if len(cells) == column_count]
    if len(complete_rows) < 0.8 * len(rows):
        return False
    for cells in zip(*complete_rows, strict=True):
        # A column of numbers, or of ids such as d12, is not a coincidence of prose.
        if all(re.fullmatch(r"\S*\d\S*", cell) for cell in cells):
            return True
    if dialect.separator == "\t" or column_count < 3:
        return dialect.separator == "\t"
    raise UserError(
        f"{location}: a quote opens a cell of {len(lines)} lines, which could also be "
        f'{len(lines)} rows. Enclose a cell that contains a quote in quotes, and double it: """a"'
    )


def _requote(line: bytes, dialect: Dialect, location: str) -> bytes:
    cells = split_line(line.decode().rstrip("\r"), dialect.separator)
    if len(cells) != len(dialect.names) and any(cell.startswith('"') for cell in cells):
        raise UserError(f"{location}: a quote opens a cell and is never closed. Close or remove it")
    quoted_cells = ('"' + cell.replace('"', '""') + '"' if cell else "" for cell in cells)
    return dialect.separator.join(quoted_cells).encode()
