"""`ltr predict` for every kind of ranker."""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from ltr_cli.core.arrays import Floats, compute_local_indices, compute_segment_ids
from ltr_cli.core.csv_text import escape_csv_frame
from ltr_cli.core.errors import UserError
from ltr_cli.core.progress import log_info
from ltr_cli.data.corpora.collection import read_queries
from ltr_cli.data.corpora.options import TextFileOptions
from ltr_cli.data.dataset import Split
from ltr_cli.data.load import read_split
from ltr_cli.data.trec import write_run
from ltr_cli.evaluation.ordering import sort_by_score
from ltr_cli.personalisation.default.ranker import DefaultRanker
from ltr_cli.personalisation.ranker import PersonalRanker
from ltr_cli.rankers.drift import report_drift
from ltr_cli.rankers.ranker import Ranker
from ltr_cli.runs.directory import Run
from ltr_cli.runs.rankers import load_ranker

_ROWS_PER_BLOCK = 200_000


@dataclass(frozen=True)
class PredictRequest:
    """The arguments of `ltr predict`."""

    run: Run
    model_path: Path
    file: Path
    plugins: list[str]
    user: str | None = None
    format: str | None = None

    @property
    def tag(self) -> str:
        """The ranker's name in a TREC run."""
        return self.model_path.stem.partition("-")[2]


def predict_file(request: PredictRequest) -> None:
    """Writes the predictions of a ranker of any kind to standard output."""
    if request.user is not None and request.run.summary["kind"] != "personal":
        raise UserError(f"{request.run.path} has no users, so --user does not apply. Remove it")
    ranker = load_ranker(request.model_path, request.plugins)
    if isinstance(ranker, Ranker):
        split = ranker.validate_split(read_split(request.file, ranker.columns)[0])
        report_drift(ranker.profile, ranker.columns, split.documents, request.file)
        write_predictions(request, split, ranker.score(split.documents))
    elif isinstance(ranker, PersonalRanker | DefaultRanker):
        split, _ = read_split(request.file, ranker.base.columns)
        report_drift(ranker.base.profile, ranker.base.columns, split.documents, request.file)
        if request.user is None or not ranker.has_user(request.user):
            cause = "No --user is given" if request.user is None else f"{request.user!r} is unknown"
            log_info(
                f"{cause}, so these are the global scores. The run's users.parquet lists its users"
            )
        write_predictions(request, split, ranker.score_split(split, request.user))
    else:
        if request.format not in (None, "trec"):
            raise UserError(
                "a text ranker searches its corpus and writes a TREC run. Remove --format"
            )
        options = TextFileOptions(topic_fields=request.run.spec["dataset"]["topic_fields"])
        queries = read_queries(request.file, options)
        texts = dict(zip(queries.ids, queries.iterate_texts(), strict=True))
        write_run(ranker.predict(texts), None, request.tag)


def write_predictions(request: PredictRequest, split: Split, scores: Floats) -> None:
    """Writes to standard output. A document without an id is identified by its 0-based row."""
    rows = pl.DataFrame({"score": scores})
    if request.format in ("csv", "trec"):
        rows = rows.select(
            query=pl.Series(split.query_ids).gather(compute_segment_ids(split.offsets)),
            doc=split.input_rows if split.doc_ids is None else split.doc_ids,
            score="score",
        )
    if request.format == "trec":
        duplicates = rows.filter(pl.struct("query", "doc").is_duplicated())
        if len(duplicates):
            query, doc, _ = duplicates.row(0)
            raise UserError(
                f"{request.file} has document {doc!r} twice for query {query!r}, which a TREC run "
                "cannot hold. Keep one row, or use --format csv"
            )
        write_run(rows.with_columns(pl.col("doc").cast(pl.String)), None, request.tag)
        return
    if request.format == "csv":
        ranks = np.empty(len(scores), np.int64)
        ranks[sort_by_score(scores, split.offsets)] = compute_local_indices(split.offsets) + 1
        rows = rows.with_columns(rank=ranks)
    rows = rows[np.argsort(split.input_rows, kind="stable")]
    for index, block in enumerate(rows.iter_slices(_ROWS_PER_BLOCK)):
        text = escape_csv_frame(block).write_csv(
            include_header=request.format == "csv" and not index
        )
        sys.stdout.buffer.write(text.encode())
    sys.stdout.buffer.flush()
