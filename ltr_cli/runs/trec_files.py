"""A run's test rankings and judgments, as TREC files in the run directory."""

from functools import partial

import polars as pl

from ltr_cli.core.arrays import Floats
from ltr_cli.data.dataset import Texts
from ltr_cli.data.trec import write_qrels, write_run
from ltr_cli.runs.directory import get_ranker_file_stem
from ltr_cli.runs.results import FileWriters


def build_trec_writers(runs: dict[str, pl.DataFrame], qrels: pl.DataFrame) -> FileWriters:
    writers: FileWriters = {"trec/qrels": partial(write_qrels, qrels)}
    for name, run in runs.items():
        writers[f"trec/{get_ranker_file_stem(list(runs), name)}.run"] = partial(
            write_run, run, tag=name
        )
    return writers


def build_trec_writers_from_rows(
    queries: Texts, docs: Texts, grades: Floats, scores: dict[str, Floats]
) -> FileWriters:
    """For rankers that all score the same rows. Each array has one value per row."""
    rows = pl.DataFrame({"query": queries, "doc": docs})
    runs = {name: rows.with_columns(score=values) for name, values in scores.items()}
    return build_trec_writers(runs, rows.with_columns(grade=grades))
