"""Reads svmlight and LETOR text: `label qid:ID feature:value ... #docid = ID`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from hashlib import sha256
from itertools import chain, repeat
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from ltr_cli.core.arrays import Floats, Ints
from ltr_cli.core.errors import UserError
from ltr_cli.data.dataset import Columns, Texts
from ltr_cli.data.features import svmlight_scanner as scanner
from ltr_cli.data.features.rows import (
    MAX_ID_BYTES,
    ParsedRows,
    concatenate_ids,
    find_run_starts,
    normalise_id_array,
    validate_density,
)
from ltr_cli.io.streams import map_buffered, read_blocks, strip_compression_suffix

PROBE_ROW_COUNT = 64
"""Parsed first, to find the range of feature ids."""
MAX_RESERVED_VALUES = 1 << 31
_ERROR_MESSAGES = {
    scanner.BAD_LABEL: "{} is not a label. A row reads like `2 qid:7 1:0.5 2:13`, in UTF-8 "
    "text; a delimited table needs a name that ends in .csv or .tsv",
    scanner.BAD_QUERY: "{} is an empty, damaged or second query id. Give each row one",
    scanner.BAD_PAIR: "{} is not a feature. Write `id:value` with an integer id, and "
    "put `#` before a comment",
    scanner.BAD_VALUE: "{} has no readable value. Write a number with a decimal point, or NULL; "
    "if the file was cut off, copy it again",
    scanner.DUPLICATE_ID: "{} repeats a feature id of the same row. Keep one of the two",
    scanner.ID_TOO_LARGE: "{} has a feature id above the limit of "
    f"{scanner.MAX_FEATURE_ID:,}. Number the features from 1 without large gaps",
}
_WORD = re.compile(rb"[^ \t\r\n]{0,40}")
_DOC_ID = re.compile(rb"#[ \t]*(?:doc_?id[ \t]*[=:][ \t]*(\S+)|([^\s=]+)(?=\s)(?![ \t]*=))", re.I)


class _ParseError(Exception):
    """Its arguments are a block's text, an offset into it, and the error message."""


@dataclass
class _Block:
    text: Ints
    line_count: int
    row_ends: Ints
    ids: range
    features: Floats
    labels: Floats
    """NaN where a row has none."""
    query_ids: Texts
    """Empty where a row has none."""
    doc_ids: Texts | None


def _decode_spans(text: Ints, starts: Ints, stops: Ints) -> Texts:
    sizes = stops - starts
    width = int(sizes.max(initial=1))
    if width > MAX_ID_BYTES:
        message = f"an id is longer than the limit of {MAX_ID_BYTES:,} bytes. Shorten it"
        raise _ParseError(text, starts[sizes.argmax()], message)
    steps = np.arange(width)
    characters = text.take(starts[:, None] + steps, mode="clip") * (steps < sizes[:, None])
    if characters.max(initial=0) < 128:  # ASCII bytes are their own code points.
        return characters.astype(np.uint32).view(f"U{width}").ravel()
    return np.strings.decode(characters.view(f"S{width}").ravel(), "utf-8", "backslashreplace")


def _parse_doc_ids(text: Ints, row_ends: Ints) -> Texts | None:
    """Reads LETOR's `#docid = ID`, or RankLib's `# ID ...`, if every row has one."""
    spans, data = [], text.data
    for offset in row_ends.tolist():
        if not (match := _DOC_ID.match(data, offset)):
            return None
        spans.append(match.span(match.lastindex or 0))
    return _decode_spans(text, *np.reshape(spans, (-1, 2)).T) if spans else None


def _merge_ranges(first: range, second: range) -> range:
    return range(min(first.start, second.start), max(first.stop, second.stop))


class _BlockParser:
    """Parses blocks in any order, each with a column for every feature id seen so far."""

    def __init__(self, path: Path, dtype: DTypeLike = np.float32) -> None:
        self.path = path
        self.dtype = dtype
        self.ids = range(1, 1)

    def __call__(self, text: Ints) -> _Block:
        line_count, max_row_count = scanner.count_lines(text)
        capacities = chain(
            [] if self.ids else [min(max_row_count, PROBE_ROW_COUNT)], repeat(max_row_count)
        )
        for capacity in capacities:
            ids = self.ids
            validate_density(self.path, capacity, len(ids), len(text))
            features = np.zeros((capacity, len(ids)), self.dtype)
            labels = np.full(capacity, np.nan, np.float32)
            spans = np.zeros((capacity, 3), np.int64)
            last_row_by_id = np.zeros(scanner.MAX_FEATURE_ID + 1, np.int32)
            error_code, row_count, offset = scanner.scan_lines(
                text, ids.start, features, labels, spans, last_row_by_id
            )
            if error_code:
                word = _WORD.findall(text[offset : offset + 40].tobytes())[0].decode(
                    errors="replace"
                )
                raise _ParseError(text, offset, _ERROR_MESSAGES[error_code].format(repr(word)))
            if last_row_by_id[: ids.start].any() or last_row_by_id[ids.stop :].any():
                used_ids = np.flatnonzero(last_row_by_id)
                self.ids = _merge_ranges(self.ids, range(used_ids[0], used_ids[-1] + 1))
            elif capacity == max_row_count:
                break
        query_starts, query_stops, ends = spans[:row_count].T
        query_ids, doc_ids = (
            _decode_spans(text, query_starts, query_stops),
            _parse_doc_ids(text, ends),
        )
        return _Block(
            text,
            line_count,
            ends,
            ids,
            features[:row_count],
            labels[:row_count],
            query_ids,
            doc_ids,
        )


def _validate_blocks(path: Path, blocks: Iterator[_Block]) -> Iterator[_Block]:
    """Yields non-empty blocks. Either all rows or none have a label; likewise a query id."""
    lines_before = 0
    expected: dict[str, bool] = {}
    try:
        for block in blocks:
            if len(block.labels):
                presence = {"label": ~np.isnan(block.labels), "`qid:`": block.query_ids != ""}
                for part, present in presence.items():
                    is_inconsistent = present != expected.setdefault(part, present[0])
                    if is_inconsistent.any():
                        actual, expected_word = ("no", "one") if expected[part] else ("a", "none")
                        raise _ParseError(
                            block.text,
                            block.row_ends[is_inconsistent.argmax()],
                            f"this row has {actual} {part}, but the first row has "
                            f"{expected_word}. Give every row one",
                        )
                yield block
            lines_before += block.line_count
    except _ParseError as error:
        text, offset, message = error.args
        line = lines_before + len(text[: offset + 1].tobytes().splitlines())
        raise UserError(f"{path}, line {line}: {message}") from None


class _MatrixBuilder:
    """Concatenates blocks of rows in one buffer, so that the matrix is in memory only once."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.values = np.empty(0, np.float32)
        self.shapes: list[tuple[int, range]] = []
        self.ids = range(1, 1)
        self.row_count = self.value_count = self.bytes_read = 0

    def append_block(self, block: _Block) -> None:
        self.shapes.append((len(block.features), block.ids))
        self.ids = _merge_ranges(self.ids, block.ids)
        self.row_count += len(block.features)
        self.bytes_read += len(block.text)
        validate_density(self.path, self.row_count, len(self.ids), self.bytes_read)
        start, self.value_count = self.value_count, self.value_count + block.features.size
        if not start:
            # Pages cost nothing until written, and a large first allocation gets huge pages.
            block_count = (
                self.path.stat().st_size / len(block.text)
                if strip_compression_suffix(self.path) == self.path
                else 0
            )
            self.values = np.empty(
                min(int(1.5 * block_count * self.value_count), MAX_RESERVED_VALUES), np.float32
            )
        if self.value_count > len(self.values):
            self.values.resize(self.value_count, refcheck=False)
        self.values[start : self.value_count] = block.features.ravel()

    def build_matrix(self) -> Floats:
        """Widens, in place and last first, the blocks parsed before the highest id occurred."""
        ids, stop, last = self.ids, self.value_count, self.row_count
        self.values.resize(self.row_count * len(ids), refcheck=False)
        matrix = self.values.reshape(self.row_count, len(ids))
        for row_count, block_ids in reversed(self.shapes):
            start, first = stop - row_count * len(block_ids), last - row_count
            if block_ids != ids or start != first * len(ids):
                block = self.values[start:stop].reshape(row_count, len(block_ids)).copy()
                matrix[first:last] = 0
                matrix[first:last, block_ids.start - ids.start : block_ids.stop - ids.start] = block
            stop, last = start, first
        return matrix


def read_svmlight(path: Path) -> ParsedRows:
    digest = sha256()
    rows = parse_svmlight_blocks(path, read_blocks(path, digest.update))
    return replace(rows, checksum=digest.hexdigest())


def parse_svmlight_blocks(path: Path, texts: Iterator[Ints]) -> ParsedRows:
    """Parses `texts`, which are byte arrays of whole lines. The result has no checksum."""
    matrix = _MatrixBuilder(path)
    labels, run_ids, run_sizes, doc_ids = [], [], [], []
    for block in _validate_blocks(path, map_buffered(_BlockParser(path), texts)):
        matrix.append_block(block)
        labels.append(block.labels)
        starts = find_run_starts(block.query_ids)
        run_ids.append(block.query_ids[starts])
        run_sizes.append(np.diff(starts, append=len(block.labels)))
        doc_ids.append(block.doc_ids)
    if not labels:
        raise UserError(f"{path} has no data rows. Check that it is the right file")
    return ParsedRows(
        matrix.build_matrix(),
        Columns(list(matrix.ids), None),
        None if np.isnan(labels[0][0]) else np.concatenate(labels),
        normalise_id_array(np.concatenate(run_ids), path) if run_ids[0][0] else None,
        np.concatenate(run_sizes),
        concatenate_ids(doc_ids),
        checksum="",
    )


def read_svmlight_head(path: Path, dtype: DTypeLike = np.float32) -> tuple[range, Floats]:
    """Returns the feature ids and the feature matrix of the first non-empty block of `path`."""
    parser = _BlockParser(path, dtype)
    for block in _validate_blocks(path, map(parser, read_blocks(path, lambda _: None))):
        return block.ids, block.features
    raise UserError(f"{path} has no data rows. Check that it is the right file")
