"""Scans each table format into a lazy frame, and converts read failures to `UserError`."""

import csv
import io
import json
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl

from ltr_cli.core.errors import UserError
from ltr_cli.core.progress import log_info
from ltr_cli.io.delimited import UNNAMED_PREFIX, Dialect, build_long_row_error
from ltr_cli.io.formats import ARROW_STREAM_MAGIC, FileFormat, read_head
from ltr_cli.io.frames import convert_to_polars, simplify_types
from ltr_cli.io.quoting import repair_quotes
from ltr_cli.io.streams import open_bytes, read_bytes, strip_compression_suffix

LINE_COLUMN = "\0line"
"""The column with each row's line number in delimited text, or else its row number from 1."""


@contextmanager
def translate_read_errors(path: Path | str, file_format: FileFormat | None) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8") from error
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, csv.Error, OSError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        if file_format == "csv" and "more fields" in cause:
            raise build_long_row_error(Path(path)) from error
        if file_format == "jsonl":
            _validate_json_lines(Path(path))
        hints = {"csv": "Save it again as UTF-8", None: "Give it columns of one length and type"}
        hint = hints.get(file_format, "Write or copy it again")
        raise UserError(f"{path} cannot be read: {cause}. {hint}") from error


def _validate_json_lines(path: Path) -> None:
    """Locates the line that polars could not parse, which its own message does not name."""
    with open_bytes(path) as stream:
        for line_number, line in enumerate(stream, 1):
            try:
                # `int` refuses NaN and Infinity, which are not JSON.
                is_valid = line.isspace() or isinstance(json.loads(line, parse_constant=int), dict)
            except ValueError, RecursionError:
                is_valid = False
            if not is_valid:
                raise UserError(
                    f"{path}, line {line_number} is not a JSON object. Write one whole object per "
                    "line, in UTF-8, with null for NaN"
                )


def _get_scan_source(path: Path, is_text: bool) -> Path | bytes:
    """Returns `path` if polars can stream it, and otherwise its decompressed content."""
    is_streamable = path == strip_compression_suffix(path) or (
        is_text and path.suffix.lower() == ".gz"
    )
    if is_streamable and str(path.absolute()).isprintable():  # polars needs a UTF-8 path.
        return path.absolute()
    return read_bytes(path)


def read_json(path: Path) -> Any:
    """Parses a JSON file. A repeated key is refused, because it would replace a value silently."""

    def build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(mapping := dict(pairs)) < len(pairs):
            [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
            raise ValueError(f"the key {key!r} occurs twice in one object")
        return mapping

    content = read_bytes(path)
    try:
        return json.loads(content, object_pairs_hook=build_object)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON: {error}") from error


def scan_typed_rows(source: Any, file_format: FileFormat | None) -> pl.LazyFrame:
    """Scans Parquet, Arrow or JSON from a path; or, with no `file_format`, an in-memory table."""
    if file_format is None:
        rows = convert_to_polars(source)
    elif file_format == "json":
        rows = convert_to_polars(read_json(source))
    elif file_format == "parquet":
        rows = pl.scan_parquet(_get_scan_source(source, False), glob=False)
    elif read_head(source).startswith(ARROW_STREAM_MAGIC):
        rows = pl.read_ipc_stream(read_bytes(source)).lazy()
    else:
        rows = pl.scan_ipc(_get_scan_source(source, False), glob=False)
    return simplify_types(rows).with_row_index(LINE_COLUMN, 1)


def scan_json_lines(path: Path) -> pl.LazyFrame:
    """Reads scalars as text, because one key may hold numbers, text or both."""
    with open_bytes(path) as stream:
        has_byte_order_mark = stream.read(len(BOM_UTF8)) == BOM_UTF8
    source = read_bytes(path) if has_byte_order_mark else _get_scan_source(path, True)
    # An open file, because polars would treat `[` or `*` in a name as a glob pattern.
    with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file:
        dtypes = pl.scan_ndjson(file, infer_schema_length=None).collect_schema()
        schema = {name: dtype if dtype.is_nested() else pl.String for name, dtype in dtypes.items()}
        return pl.scan_ndjson(file, schema=schema).with_row_index(LINE_COLUMN, 1)


def scan_delimited(path: Path, dialect: Dialect) -> pl.LazyFrame:
    """Reads every cell as text. Omits empty rows, repeats of the header and unnamed columns."""
    rows = pl.scan_csv(
        repair_quotes(path, dialect) or _get_scan_source(path, True),
        glob=False,
        separator=dialect.separator,
        eol_char=dialect.line_end,
        skip_lines=dialect.title_line_count,
        new_columns=dialect.names,
        infer_schema=False,
    ).with_row_index(LINE_COLUMN, dialect.title_line_count + 2)
    names = [name for name in dialect.names if not name.startswith(UNNAMED_PREFIX)]
    if unnamed_count := len(dialect.names) - len(names):
        log_info(f"{path}: columns without a name are left out: {unnamed_count}")
    # ASCII spaces sort before any other character, so the maximum is blank only in a blank row.
    is_data = pl.max_horizontal(names).str.contains(r"[^ \t\r\n]")
    if len(names) > 1:  # Concatenated files repeat their header.
        is_data &= pl.any_horizontal(pl.col(name).ne_missing(name) for name in names[:3])
    return rows.filter(is_data).select(LINE_COLUMN, *names)
