"""Writes a log's sessions as a table, one row per impression."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from polars.io.plugins import register_io_source

from ltr_cli.clicks.log import ClickLog
from ltr_cli.core.csv_text import escape_csv_frame
from ltr_cli.core.errors import UserError
from ltr_cli.core.files import write_atomically
from ltr_cli.data.dataset import Split

SEPARATORS = {".csv": ",", ".tsv": "\t"}


def validate_table_suffix(path: Path) -> None:
    if path.suffix.lower() not in (*SEPARATORS, ".parquet"):
        raise UserError(f"{path}: the file's name must end in .csv, .tsv or .parquet")


def iterate_session_frames(
    log: ClickLog, split: Split, escape_text: bool = False
) -> Iterator[pl.DataFrame]:
    """Yields blocks of impressions. A document without an id is identified by its row."""
    rows = pl.Series(split.input_rows[log.rows])
    cells = pl.DataFrame(
        {
            "query": pl.Series(split.query_ids).gather(log.queries),
            "doc": rows if split.doc_ids is None else split.doc_ids[log.rows],
            "row": rows,
            "position": log.ranks.astype(np.int32),
        }
    )
    if log.randomised.any():
        cells = cells.with_columns(randomised=log.randomised.astype(np.int8))
    if escape_text:
        cells = escape_csv_frame(cells)
    session_count = 0
    for block in log.iterate_session_blocks():
        sizes = np.diff(block.offsets)
        session = pl.Series(
            "session", np.repeat(np.arange(session_count, session_count + len(sizes)), sizes)
        )
        columns = cells[block.cells].get_columns()
        yield pl.DataFrame([session, *columns[:4], pl.Series("click", block.clicks), *columns[4:]])
        session_count += len(sizes)


def write_sessions(log: ClickLog, split: Split, path: Path) -> None:
    separator = SEPARATORS.get(path.suffix.lower())

    def generate_frames(*_: Any) -> Iterator[pl.DataFrame]:
        return iterate_session_frames(log, split, escape_text=separator is not None)

    schema = {
        "session": pl.Int64,
        "query": pl.String,
        "doc": pl.Int64 if split.doc_ids is None else pl.String,
        "row": pl.Int64,
        "position": pl.Int32,
        "click": pl.Int8,
        **({"randomised": pl.Int8} if log.randomised.any() else {}),
    }
    table = register_io_source(generate_frames, schema=pl.Schema(schema))
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        if separator:
            table.sink_csv(file, separator=separator)
        else:
            table.sink_parquet(file)
