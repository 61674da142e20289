"""Reads the weight of each query, from a table's column or from `FILE.weight`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ltr_cli.core.arrays import Floats, repeat_segments
from ltr_cli.core.errors import UserError
from ltr_cli.core.progress import log_info
from ltr_cli.data.benchmarks.layouts import find_weight_file
from ltr_cli.data.dataset import Split
from ltr_cli.data.features.query_index import ParsedFile
from ltr_cli.io.streams import read_bytes


def read_row_weights(files: Sequence[ParsedFile], column: str | None) -> Floats | None:
    """Returns one weight for each data row of `files`, in file order; None if they have none."""
    parts = [_read_file_weights(file, column) for file in files]
    weights = [part for part in parts if part is not None]
    if weights and len(weights) < len(parts):
        path = next(file.path for file, part in zip(files, parts, strict=True) if part is None)
        raise UserError(f"{path} has no query weights, but another file of its split has. Add them")
    return np.concatenate(weights) if weights else None


def _read_file_weights(file: ParsedFile, column: str | None) -> Floats | None:
    if column:
        from ltr_cli.io.tables import open_table  # Imports polars.

        table = open_table(file.path)
        if name := table.find_column(column):
            return table.collect(table.rows.select(table.parse_number(name))).to_series().to_numpy()
    weight_path = find_weight_file(Path(file.path))
    if weight_path is None:
        return None
    try:
        weights = np.array(read_bytes(weight_path).split(), np.float64)
    except ValueError as error:
        raise UserError(f"{weight_path}: {error}. Write one weight per line") from error
    rows = file.rows
    if len(weights) == len(rows.features):  # LightGBM's form.
        return weights
    queries = repeat_segments(
        np.unique(file.run_ids, return_inverse=True)[1], np.append(0, np.cumsum(rows.run_sizes))
    )
    if rows.input_rows is not None:
        queries = queries[np.argsort(rows.input_rows)]
    first_rows = np.unique(queries, return_index=True)[1]
    if len(weights) != len(first_rows):
        raise UserError(
            f"{weight_path} has {len(weights):,} weights, but {file.path} has {len(queries):,} "
            f"rows in {len(first_rows):,} queries. Write one weight per row or per query"
        )
    return np.asarray(weights[np.argsort(np.argsort(first_rows))[queries]])  # XGBoost's form.


def attach_query_weights(split: Split, row_weights: Floats | None, source: str) -> Split:
    """`row_weights` is indexed by `split.input_rows`. Equal weights are no weights."""
    if row_weights is None:
        return split
    values, starts = row_weights[split.input_rows], split.offsets[:-1]
    weights, maxima = np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)
    problems = {
        "a weight that is missing, negative or not a finite number": ~(
            (weights >= 0) & np.isfinite(maxima)
        ),
        "rows with different weights, but only whole queries can be weighted": weights != maxima,
        "the weight 0, like every other query of the split": np.full(len(starts), not maxima.any()),
    }
    for problem, is_invalid in problems.items():
        if is_invalid.any():
            raise UserError(
                f"{source}: query {str(split.query_ids[is_invalid.argmax()])!r} has {problem}. To "
                "train without weights, add their column to dataset.columns.ignore, or rename "
                "their .weight file"
            )
    if weights.min() == weights.max():
        return split
    log_info(f"{source}: query weights range from {weights.min():g} to {weights.max():g}")
    return replace(split, query_weights=weights)
