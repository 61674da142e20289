"""Reads a split in the format of the ULTRA toolbox (Tran et al. 2021).

`X.feature` has lines `DOC_ID id:value ...`. `X.init_list` has lines `QUERY_ID LINE ...`, with
0-based lines of `X.feature` in display order. `X.labels` has one grade or click for each of them.
"""

import json
from collections.abc import Iterator
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

import numpy as np
import polars as pl

from ltr_cli.core.arrays import Floats, Ints
from ltr_cli.core.errors import UserError
from ltr_cli.core.formatting import format_truncated
from ltr_cli.core.progress import log_info
from ltr_cli.data.benchmarks.layouts import list_ultra_files
from ltr_cli.data.dataset import Columns
from ltr_cli.data.features.hashing import hash_rows
from ltr_cli.data.features.rows import ParsedRows, find_run_starts
from ltr_cli.data.features.svmlight import parse_svmlight_blocks
from ltr_cli.io.ids import normalise_ids
from ltr_cli.io.streams import compute_checksum, iterate_line_blocks, read_bytes


def read_ultra_results(path: Path) -> tuple[pl.DataFrame, ParsedRows]:
    """Returns one row for each listed result of the feature file `path`, and its feature lines.

    The columns are `list` (the line in `X.init_list`), `query`, `position` (from 1), `row` (the
    feature line), `doc` and `label`.
    """
    list_path, label_path, *settings_paths = list_ultra_files(path)
    for required_path in (path, list_path, label_path):
        if not required_path.is_file():
            raise UserError(
                f"{required_path} does not exist. A split in ULTRA's format has the files "
                f"{path.name}, {list_path.name} and {label_path.name}"
            )
    lines, doc_ids = _read_feature_lines(path)
    if settings_path := next(filter(Path.is_file, settings_paths), None):
        lines = _apply_settings(lines, settings_path)
    lists, labels = _read_lists(list_path, pl.Int64), _read_lists(label_path, pl.Float32)
    if len(lists) != len(labels):
        raise UserError(
            f"{label_path} has {len(labels):,} lines, but {list_path} has {len(lists):,}. Write "
            "one line of labels for each list"
        )
    differs = (lists["query"] != labels["query"]) | (lists["size"] != labels["size"])
    _validate_lines(label_path, labels.filter(differs), f"does not match its list in {list_path}")
    is_outside = pl.col("values").list.eval(~pl.element().is_between(0, len(doc_ids) - 1))
    problem = f"has an index outside 0 to {len(doc_ids) - 1}, the lines of {path}"
    _validate_lines(list_path, lists.filter(is_outside.list.any()), problem)
    results = (
        lists.with_columns(label=labels["values"], position=pl.int_ranges(1, pl.col("size") + 1))
        .filter(pl.col("size") > 0)
        .select("query", "position", "label", list="line", row="values")
        .explode("position", "row", "label")
    )
    if results.is_empty():
        raise UserError(f"{list_path} lists no documents. Check that it is the right file")
    documents = _identify_documents(results, doc_ids, lines.features)
    return results.join(documents, on=["query", "row"], maintain_order="left"), lines


def read_ultra_split(path: Path) -> ParsedRows:
    """Returns one row for each query and document. Clicks that vary by session are no labels."""
    results, lines = read_ultra_results(path)
    documents = (
        results.group_by("query", "doc", maintain_order=True)
        .agg(pl.first("row", "label"), has_one_label=pl.min("label") == pl.max("label"))
        .with_columns(pl.col("query", "doc").cast(pl.String))
    )
    query_ids = documents["query"].to_numpy().astype(np.str_)
    starts = find_run_starts(query_ids)
    checksums = [
        compute_checksum(file) for file in [path, *list_ultra_files(path)] if file.exists()
    ]
    return ParsedRows(
        lines.features[documents["row"].to_numpy()],
        lines.columns,
        documents["label"].to_numpy(writable=True) if documents["has_one_label"].all() else None,
        query_ids[starts],
        np.diff(starts, append=len(documents)),
        documents["doc"].to_numpy().astype(np.str_),
        sha256("".join(checksums).encode()).hexdigest(),
    )


def _read_feature_lines(path: Path) -> tuple[ParsedRows, pl.Series]:
    """Parses the lines as svmlight, with a label in place of each document id."""
    doc_ids = []

    def iterate_blocks() -> Iterator[Ints]:
        for block in filter(None, iterate_line_blocks(path)):
            lines = []
            for line in block.splitlines():
                doc_id, *pairs = line.split(maxsplit=1) or [b"(empty)"]
                doc_ids.append(doc_id.decode(errors="backslashreplace"))
                lines.append(b" ".join([b"0", *pairs, b"\n"]))
            yield np.frombuffer(bytearray().join(lines), np.uint8)

    rows = parse_svmlight_blocks(path, iterate_blocks())
    return rows, pl.Series(doc_ids)


def _apply_settings(lines: ParsedRows, path: Path) -> ParsedRows:
    """Zeroes the features that ULTRA drops: `removed_feature_ids`, and ids past `feature_size`."""
    try:
        settings = json.loads(read_bytes(path))
        feature_count = int(settings["feature_size"])
        removed_ids = set(map(int, settings.get("removed_feature_ids", [])))
    except (ValueError, TypeError, KeyError) as error:
        example = '{"feature_size": 33, "max_label": 4}'
        raise UserError(f"{path} cannot be read ({error!r}). Write it like {example}") from error
    ids = [id_ for id_ in lines.columns.ids or [] if id_ <= feature_count]
    features = np.ascontiguousarray(lines.features[:, : len(ids)])
    features[:, np.isin(ids, list(removed_ids))] = 0
    unused_ids = [id_ for id_ in lines.columns.ids or [] if id_ in removed_ids or id_ not in ids]
    if unused_ids:
        log_info(f"{path} leaves out the features {format_truncated(unused_ids, 10)}")
    return replace(lines, features=features, columns=Columns(ids, None))


def _read_lists(path: Path, dtype: type[pl.DataType]) -> pl.DataFrame:
    """Returns the `line`, `query`, `values` and `size` of each line that is not empty."""
    text = pl.Series("text", read_bytes(path).decode(errors="replace").splitlines(), pl.String)
    words = pl.col("text").str.extract_all(r"\S+")
    lists = (
        text.to_frame()
        .lazy()
        .with_row_index("line", 1)
        .filter(words.list.len() > 0)
        .select(
            "line",
            query=normalise_ids(words.list.first()),
            values=words.list.slice(1).cast(pl.List(dtype), strict=False),
            size=words.list.len() - 1,
        )
        .collect(engine="streaming")
    )
    is_invalid = pl.col("values").list.eval(~pl.element().is_finite().fill_null(False)).list.any()
    kind = "an integer" if dtype.is_integer() else "a number"
    _validate_lines(path, lists.filter(is_invalid), f"has a value that is not {kind}")
    return lists.with_columns(pl.col("query").cast(pl.Categorical))


def _validate_lines(path: Path, invalid_lists: pl.DataFrame, problem: str) -> None:
    if len(invalid_lists):
        raise UserError(
            f"{path}, line {invalid_lists['line'][0]} {problem}. A line has a query id, then one "
            "value for each document"
        )


def _identify_documents(
    results: pl.DataFrame, doc_ids: pl.Series, features: Floats
) -> pl.DataFrame:
    """Returns the `doc` of each `query` and `row`. An id that has other features gets a suffix."""
    documents = results.select("query", "row").unique()
    rows = documents["row"].to_numpy()
    documents = documents.with_columns(doc=doc_ids.gather(rows), hash=hash_rows(features)[rows])
    variant = pl.col("hash").rank("dense").over("query", "doc")
    doc = pl.when(variant > 1).then(pl.format("{}@{}", "doc", variant)).otherwise("doc")
    return documents.select("query", "row", doc=normalise_ids(doc).cast(pl.Categorical))
