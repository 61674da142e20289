"""Reads feature files of any format, through the cache."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

import numpy as np

from ltr_cli.core.arrays import Floats, Ints
from ltr_cli.core.cache import MIN_CACHED_FILE_BYTES, get_file_signature, load_cached_arrays
from ltr_cli.core.errors import UserError
from ltr_cli.core.npz import Arrays
from ltr_cli.core.progress import log_info, log_status
from ltr_cli.data.benchmarks.layouts import list_group_files, list_ultra_files
from ltr_cli.data.dataset import Columns
from ltr_cli.data.features.gains import apply_gains
from ltr_cli.data.features.hashing import count_distinct, hash_ids, hash_rows
from ltr_cli.data.features.layout import validate_stored_ids
from ltr_cli.data.features.precision import measure_precision
from ltr_cli.data.features.query_index import ParsedFile, presort_rows
from ltr_cli.data.features.rows import ParsedRows, normalise_id_array
from ltr_cli.data.features.svmlight import read_svmlight, read_svmlight_head
from ltr_cli.data.options import ColumnOptions
from ltr_cli.io.formats import is_table_file, read_head
from ltr_cli.io.streams import strip_compression_suffix

MIN_DISTINCT_ID_FRACTION = 0.5


def read_feature_files(
    paths: Sequence[Path],
    options: ColumnOptions,
    stored: Columns | None = None,
    presorted_paths: Collection[Path] = (),
    gains: dict[str, float] | None = None,
) -> list[ParsedFile]:
    """Tables are read with the `stored` columns of a ranker, or else with the first table's.

    The rows of `presorted_paths` are cached in content order rather than in file order.
    """
    files, columns = [], stored
    gains = gains or (stored.gains if stored else {})
    for path in paths:
        rows = _read_cached_rows(path, options, columns, path in presorted_paths, gains)
        if columns is None and rows.columns.ids is None:
            columns = rows.columns
        if stored is not None and rows.columns.ids is not None:
            validate_stored_ids(path, rows.columns.ids, len(rows.features), stored)
        if rows.run_ids is not None:
            files.append(ParsedFile(path, rows, rows.run_ids))
        elif stored is not None:
            log_info(f"{path} has no query ids, so its rows are scored as one list")
            files.append(ParsedFile(path, replace(rows, has_generated_ids=True), np.array(["1"])))
        elif columns and rows.columns.ids is None:
            raise UserError(f"{path} has no column {columns.query!r} of query ids. Add it")
        else:
            raise UserError(
                f"{path} has no query ids. Give each row a `qid:`, or list the query sizes in "
                f"{strip_compression_suffix(path).name}.query beside it"
            )
    return files


def _read_cached_rows(
    path: Path,
    options: ColumnOptions,
    columns: Columns | None,
    presort: bool,
    gains: dict[str, float],
) -> ParsedRows:
    if not path.exists() or path.is_dir():
        problem = "is a directory" if path.is_dir() else "does not exist"
        raise UserError(f"{path} {problem}. Name a data file; paths start at {Path.cwd()}")
    ultra_paths = list_ultra_files(path)
    is_table = not ultra_paths and (is_table_file(path) or _has_table_header(path))
    group_path = next(filter(Path.is_file, list_group_files(path)), None)
    group_content = group_path.read_bytes() if group_path else b""

    def parse_file() -> Arrays:
        if path.stat().st_size >= MIN_CACHED_FILE_BYTES:
            log_status(f"Reading {path}")
        if ultra_paths:
            from ltr_cli.data.features.ultra import read_ultra_split  # Imports polars.

            return apply_gains(path, read_ultra_split(path), gains).to_arrays()
        if is_table:
            from ltr_cli.data.features.tables import read_feature_table  # Imports polars.

            rows = read_feature_table(path, options, columns, gains)
        else:
            rows = apply_gains(path, read_svmlight(path), gains)
        if rows.run_ids is None and group_path:
            rows = _apply_group_sizes(path, rows, group_path, group_content)
        if not is_table:
            rows = _resolve_comment_ids(path, rows)
        return prepare_rows(path, rows, presort).to_arrays()

    signatures = [get_file_signature(file) for file in ultra_paths if file.is_file()]
    inputs = (
        str(path),
        presort,
        group_content,
        signatures,
        gains,
        (options, columns) if is_table else None,
    )
    return ParsedRows.from_arrays(load_cached_arrays("parsed", inputs, parse_file, path))


def prepare_rows(path: Path, rows: ParsedRows, presort: bool) -> ParsedRows:
    """Runs the passes over all features whose results the cache stores."""
    is_svmlight = rows.columns.ids is not None
    if presort and rows.run_ids is not None:
        measured = _measure_svmlight_precision(path, rows) if is_svmlight else rows
        return presort_rows(measured, rows.run_ids)
    return replace(rows, hashes=hash_rows(rows.features)) if is_svmlight else rows


def _resolve_comment_ids(path: Path, rows: ParsedRows) -> ParsedRows:
    """Discards comments that mostly repeat on different rows of a query, such as its text."""
    if rows.doc_ids is None:
        return rows
    keys = hash_ids(rows.doc_ids)
    if rows.run_ids is not None:
        keys += 3 * np.repeat(hash_ids(rows.run_ids), rows.run_sizes)
        key_count = count_distinct(keys)
        if key_count < len(keys) and key_count < MIN_DISTINCT_ID_FRACTION * count_distinct(
            keys + hash_rows(rows.features)
        ):
            log_info(f"{path}: the comments repeat within queries, so they are not document ids")
            return replace(rows, doc_ids=None)
    return replace(rows, doc_ids=normalise_id_array(rows.doc_ids, path))


def _has_table_header(path: Path) -> bool:
    """Returns whether a text file starts with delimited column names, as no svmlight file does."""
    return bool(re.match(rb'\s*"?[A-Za-z_][^\n:#]*[,;\t|][^\n:#]*\n', read_head(path)))


def _measure_svmlight_precision(path: Path, rows: ParsedRows) -> ParsedRows:
    def read_exact(indices: Ints, row_count: int) -> Floats:
        ids, values = read_svmlight_head(path, np.float64)
        exact = np.zeros((len(values), rows.columns.feature_count))
        start = ids.start - (rows.columns.ids or [1])[0]
        exact[:, start : start + len(ids)] = values
        return exact[:row_count, indices]

    return measure_precision(rows, read_exact)


def _apply_group_sizes(
    path: Path, rows: ParsedRows, group_path: Path, content: bytes
) -> ParsedRows:
    """Numbers the queries from the sizes in a `.query` or `.group` file."""
    sizes = []
    for line, text in enumerate(content.decode("utf-8-sig", "replace").splitlines(), 1):
        if word := text.strip():
            if not word.isdecimal() or len(word) > 12:
                raise UserError(
                    f"{group_path}, line {line}: {word[:40]!r} is not a row count. Write one "
                    "integer per query"
                )
            sizes.append(int(word))
    if sum(sizes) != len(rows.features):
        raise UserError(
            f"{group_path} adds up to {sum(sizes):,} rows, but {path} has {len(rows.features):,}. "
            "Write the two files together again"
        )
    queries = np.flatnonzero(sizes)
    return replace(
        rows,
        run_ids=np.array([str(query + 1) for query in queries]),
        run_sizes=np.array(sizes)[queries],
        checksum=sha256(rows.checksum.encode() + content).hexdigest(),
        has_generated_ids=True,
    )
