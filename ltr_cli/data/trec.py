"""Runs and qrels, as frames with text `query` and `doc` columns and a `score` or a `grade`."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal, TypeGuard

import numpy as np
import polars as pl

from ltr_cli.core.errors import UserError
from ltr_cli.core.files import write_atomically
from ltr_cli.core.progress import log_info, log_warning
from ltr_cli.data.run_ranks import assign_value_roles, validate_ranks
from ltr_cli.io.formats import detect_format
from ltr_cli.io.record_layout import RecordFormat
from ltr_cli.io.records import read_records, read_table_records
from ltr_cli.io.scanning import read_json
from ltr_cli.io.streams import spool_pipe
from ltr_cli.io.tables import Table, open_table

_RUN_FORMAT = RecordFormat(
    "lines of `query Q0 doc rank score tag` or `query doc rank [score]`",
    {
        6: ("query", "iteration", "doc", "position", "score", "tag"),
        5: ("query", "iteration", "doc", "position", "score"),
        4: ("query", "doc", "value", "second value"),
        3: ("query", "doc", "value"),
    },
    id_roles=("query", "doc"),
    value_roles=("score", "position"),
)
_QRELS_FORMAT = RecordFormat(
    "lines of `query 0 doc grade` or `query doc [grade]`",
    {4: ("query", "subtopic", "doc", "label"), 3: ("query", "doc", "label"), 2: ("query", "doc")},
    id_roles=("query", "doc"),
    value_roles=("label",),
    optional_roles=("subtopic",),
)
_CRANFIELD_GRADE_COUNTS = {1: 128, 2: 387, 3: 734, 4: 363}
"""The frequency of each grade in Cranfield's judgments as distributed, where 1 is the best."""
_MAX_GRADE = 1e38


def read_run(source: object, order: Literal["score", "rank"] = "score") -> pl.DataFrame:
    """Returns `query`, `doc` and `score`. As in trec_eval, scores take priority over ranks.

    `source` is a path or an in-memory table. With `order="rank"`, and without a score column,
    `score` is the negated rank.
    """
    path, run = _read_rows(source, _RUN_FORMAT)
    if run["doc"].head(1000).is_in(["0", "Q0"]).all() and "second value" in run.columns:
        raise UserError(f"{path} has the layout of qrels. Expected {_RUN_FORMAT.description}")
    _validate_unique_pairs(path, run, "is ranked twice")
    if "value" in run.columns:
        run = assign_value_roles(path, run)
    if order == "rank" or "score" not in run.columns:
        if "position" not in run.columns or run["position"].has_nulls():
            raise UserError(f"{path} does not give every document a rank. Order it by score")
        run = run.with_columns(score=-pl.col("position"))
    elif "position" in run.columns:
        validate_ranks(path, run)
    return run.select("query", "doc", "score")


def read_qrels(source: object) -> pl.DataFrame:
    """Returns `query`, `doc` and `grade`. A higher grade is always better, also in Cranfield."""
    path, qrels = _read_rows(source, _QRELS_FORMAT)
    qrels, grade = qrels.rename({"label": "grade"}, strict=False), pl.col("grade")
    if {"subtopic", "grade"} <= set(qrels.columns) and (qrels["doc"] == "0").all():
        if (qrels["grade"] == 0).all():  # SMART's `query doc 0 0`.
            qrels = qrels.select("query", "line", doc="subtopic")
        elif not qrels["subtopic"].is_in(["0", "Q0"]).all():
            log_info(f"{path}: columns query, doc, 0, grade")
            qrels = qrels.select("query", "grade", "line", doc="subtopic")
    if "grade" not in qrels.columns:
        log_info(f"{path} lists a query and a document without a grade: each has grade 1")
        qrels = qrels.with_columns(grade=1.0)
    if unrated_count := qrels["grade"].null_count():
        log_info(f"{path}: rows without a grade are unjudged: {unrated_count:,} of {len(qrels):,}")
        qrels = qrels.drop_nulls("grade")
    if len(too_large := qrels.filter(grade.abs() > _MAX_GRADE)):
        raise UserError(
            f"{path}, line {too_large['line'][0]}: the grade is too large. Use, say, 0 to 4"
        )
    if not (qrels["grade"] > 0).any():
        raise UserError(f"{path} has no grade above 0. Expected {_QRELS_FORMAT.description}")
    if _may_have_duplicate_pairs(qrels):
        qrels = _merge_duplicate_judgments(path, qrels)
    if dict(qrels.filter(grade > 0)["grade"].value_counts().rows()) == _CRANFIELD_GRADE_COUNTS:
        log_info(
            f"{path} holds Cranfield's judgments, where 1 is best: grades 1 to 4 count as 4 to 1"
        )
        qrels = qrels.with_columns(grade=pl.when(grade > 0).then(5 - grade).otherwise(grade))
    return qrels.select("query", "doc", "grade")


def _read_rows(source: object, record_format: RecordFormat) -> tuple[Path | str, pl.DataFrame]:
    """Returns the name of `source` for messages, and its records."""
    if isinstance(source, str | PathLike):
        path = Path(source)
        with spool_pipe(path) as file_path:
            content = read_json(file_path) if detect_format(file_path) == "json" else None
            if not isinstance(content, dict):
                return path, read_records(file_path, record_format)
        table = _flatten_mapping(path, content, record_format)
    elif isinstance(source, dict) and all(isinstance(docs, dict) for docs in source.values()):
        table = _flatten_mapping("the dict", source, record_format)
    else:
        table = open_table(source)
    return table.path, read_table_records(table, record_format)


def _flatten_mapping(
    path: Path | str, content: dict[str, object], record_format: RecordFormat
) -> Table:
    """Converts `{query: {doc: value}}`, or `{query: [result, ...]}`.

    A result is a `[doc, value]` pair, an object with named fields, or an id (a run's best first).
    """
    value_role = record_format.value_roles[0]
    if all(_is_list_of(results, dict) for results in content.values()) and any(content.values()):
        records = [{"qid": query, "results": results} for query, results in content.items()]
        return replace(open_table(records), path=path)
    rows: list[tuple[str, object, object]] = []
    for query, docs in content.items():
        if _is_list_of(docs, str, int):
            rows += [(query, doc, 1 if value_role == "label" else -i) for i, doc in enumerate(docs)]
        elif _is_list_of(docs, list) and all(len(pair) == 2 for pair in docs):
            rows += [(query, doc, value) for doc, value in docs]
        elif isinstance(docs, dict):
            rows += [(query, doc, value) for doc, value in docs.items()]
        else:
            raise UserError(f"{path}: query {query!r} must map document ids to numbers")
    if not rows:
        raise UserError(f"{path} has no records. Expected {{query: {{doc: {value_role}}}}}")
    columns = dict(zip(("query", "doc", value_role), zip(*rows, strict=True), strict=True))
    return replace(open_table(columns), path=path)


def _is_list_of(value: object, *item_types: type) -> TypeGuard[list[Any]]:
    return isinstance(value, list) and all(isinstance(item, item_types) for item in value)


def _merge_duplicate_judgments(path: Path | str, qrels: pl.DataFrame) -> pl.DataFrame:
    """Keeps each document's highest grade over subtopics. Other conflicts are refused."""
    keys = [name for name in ("query", "doc", "subtopic") if name in qrels.columns]
    distinct = qrels.unique([*keys, "grade"], keep="first", maintain_order=True)
    _validate_unique_pairs(path, distinct, "has two different grades", keys)
    merged = distinct.group_by("query", "doc", maintain_order=True).agg(
        pl.col("grade").max(), has_conflict=pl.col("grade").n_unique() > 1
    )
    if conflict_count := merged["has_conflict"].sum():
        log_warning(
            f"{path}: {conflict_count:,} documents have different grades under different values of "
            "the subtopic column (the second). Each takes its highest grade"
        )
    else:
        log_info(f"{path}: repeated judgments count once: {len(qrels) - len(merged):,}")
    return merged


def _may_have_duplicate_pairs(rows: pl.DataFrame) -> bool:
    """Compares sorted hashes, which is several times faster than grouping by text."""
    hashes = np.sort((rows["query"].hash(1) ^ rows["doc"].hash(2)).to_numpy())
    return bool((hashes[1:] == hashes[:-1]).any())


def _validate_unique_pairs(
    path: Path | str, rows: pl.DataFrame, problem: str, keys: Sequence[str] = ("query", "doc")
) -> None:
    if not _may_have_duplicate_pairs(rows):
        return
    rows = rows.with_columns(first_line=pl.col("line").first().over(keys))
    if len(duplicates := rows.filter(pl.col("line") != pl.col("first_line"))):
        query, doc, first_line, line = duplicates.select("query", "doc", "first_line", "line").row(
            0
        )
        raise UserError(
            f"{path}, lines {first_line} and {line}: document {doc!r} {problem} for query "
            f"{query!r}. Keep one of the lines"
        )


def write_run(run: pl.DataFrame, path: Path | None, tag: str = "ltr") -> None:
    """Writes to `path`, or to standard output. Ties keep their row order.

    Other tools ignore the rank column, break ties in their own ways and may read scores in single
    precision. So scores are written as float32, with ties separated by one unit in the last place.
    """
    if run["score"].cast(pl.Float64).fill_null(np.nan).is_nan().any():
        raise UserError("a score is NaN, so the run cannot be ranked")
    query_index = (
        pl.col("query").cast(pl.Enum(run["query"].unique(maintain_order=True))).to_physical()
    )
    run = run.sort(query_index, "score", descending=[False, True], maintain_order=True)
    # Consecutive float32 values map to consecutive integer steps.
    bits = np.clip(run["score"].to_numpy(), -1e38, 1e38).astype(np.float32).view(np.int32)
    steps = np.where(bits < 0, -(bits & 0x7FFFFFFF), bits).astype(np.int64)
    run = run.with_columns(step=steps, rank=pl.int_range(1, pl.len() + 1).over("query"))
    distinct_steps = (pl.col("step") + pl.col("rank")).cum_min().over("query") - pl.col("rank")
    steps = run.select(distinct_steps).to_series().to_numpy()
    scores = np.copysign(np.abs(steps).astype(np.int32).view(np.float32), steps, dtype=np.float32)
    tag_column = pl.lit("_".join(tag.split()) or "ltr").alias("tag")
    _write_records(
        run.select("query", pl.lit("Q0"), "doc", "rank", pl.Series("score", scores), tag_column),
        path,
    )


def write_qrels(qrels: pl.DataFrame, path: Path | None) -> None:
    """Writes to `path`, or to standard output."""
    grade = pl.col("grade").cast(pl.String).str.strip_suffix(".0")
    _write_records(qrels.select("query", pl.lit(0), "doc", grade), path)


def _write_records(rows: pl.DataFrame, path: Path | None) -> None:
    for column in ("query", "doc"):
        invalid_ids = rows[column].filter(rows[column].str.contains(r"^$|\s"))
        if len(invalid_ids):
            raise UserError(
                f"the {column} id {invalid_ids[0]!r} is empty or holds a space, which TREC "
                "files cannot express. Use ids without spaces"
            )
    if path is None:
        for block in rows.iter_slices(100_000):
            sys.stdout.write(
                block.write_csv(include_header=False, separator=" ", quote_style="never")
            )
        return
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        rows.write_csv(file, include_header=False, separator=" ", quote_style="never")
