"""Evaluates a file of scores against the labels of a dataset."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from ltr_cli.core.arrays import Floats, repeat_segments
from ltr_cli.core.errors import UserError
from ltr_cli.data.dataset import Split
from ltr_cli.data.load import read_split
from ltr_cli.evaluation.convention import Convention
from ltr_cli.evaluation.evaluate import Evaluation, evaluate
from ltr_cli.io.record_layout import RecordFormat
from ltr_cli.io.records import read_records
from ltr_cli.io.streams import spool_pipe

_SCORES_FORMAT = RecordFormat(
    "one score a line, or RankLib's `query index score`",
    {1: ("score",), 3: ("query", "doc", "score")},
    id_roles=(),
    value_roles=("score",),
    optional_roles=("query", "doc"),
)


def evaluate_score_file(
    data_paths: list[Path], path: Path, metrics: Sequence[str], convention: Convention
) -> tuple[list[str], Evaluation]:
    """Returns the query ids and their evaluation."""
    with spool_pipe(path) as file_path:
        records = read_records(file_path, _SCORES_FORMAT)
    split, _ = read_split(data_paths)
    if len(records) != len(split.labels):
        raise UserError(
            f"{path} has {len(records)} scores for the {len(split.labels)} rows of "
            f"{', '.join(map(str, data_paths))}. Give one score for each row, in the same order"
        )
    scores = _align_scores(path, records, split)
    evaluation = evaluate(
        scores, split.labels, split.offsets, metrics, convention, doc_ids=split.doc_ids
    )
    return split.query_ids.tolist(), evaluation


def _align_scores(path: Path, records: pl.DataFrame, split: Split) -> Floats:
    """Joins by the ids in `records`; without ids, the n-th score belongs to the n-th data row."""
    in_data_order = records[split.input_rows]
    rows = pl.DataFrame(
        {"query": repeat_segments(split.query_ids, split.offsets), "row": split.input_rows}
    )
    keys = [name for name in ("query", "doc") if name in records.columns]
    if "doc" in keys:
        ranklib_index = pl.col("row").rank("ordinal").over("query") - 1
        candidates = [] if split.doc_ids is None else [rows.with_columns(doc=split.doc_ids)]
        candidates.append(rows.with_columns(doc=ranklib_index.cast(pl.String)))
        for candidate in candidates:
            if not candidate.select(keys).is_duplicated().any():
                joined = candidate.join(records, on=keys, how="left", maintain_order="left")
                if not joined["score"].has_nulls():
                    return joined["score"].to_numpy()
        # Otherwise the ids must repeat in the same order, as when a query's rows are not adjacent.
        is_consistent = records.select(keys).is_duplicated().any() and (
            split.doc_ids is None or (in_data_order["doc"] == candidates[0]["doc"]).all()
        )
        if not is_consistent:
            raise UserError(f"{path}: its query and document ids do not match those of the data")
    if "query" in keys and len(
        mismatches := in_data_order.filter(pl.col("query") != rows["query"])
    ):
        raise UserError(
            f"{path}, line {mismatches['line'][0]}: query {mismatches['query'][0]!r} is not the "
            "query of that data row. Give the scores in the order of the data"
        )
    return in_data_order["score"].to_numpy()
