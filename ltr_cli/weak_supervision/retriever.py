"""Defines `Retriever`, which `ltr_cli.load` returns for a text run."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from ltr_cli.core.errors import UserError
from ltr_cli.core.formatting import format_truncated
from ltr_cli.core.npz import Arrays, Storable, load_arrays, select_by_prefix
from ltr_cli.core.progress import log_warning
from ltr_cli.weak_supervision.index import Index
from ltr_cli.weak_supervision.ranker import QueryBatch, TextRanker, build_run

type Queries = str | Iterable[str] | Mapping[str, str]


def _index_queries(queries: Queries) -> dict[str, str]:
    if hasattr(queries, "columns"):  # Iterating over a table would yield its column names.
        raise UserError("`queries` is a table. Pass dict(zip(ids, texts)), or a list of texts")
    texts = [queries] if isinstance(queries, str) else queries
    pairs = texts.items() if isinstance(texts, Mapping) else enumerate(texts)
    texts_by_id = {str(query_id): text for query_id, text in pairs}
    for query_id, text in texts_by_id.items():
        if not isinstance(text, str):
            raise UserError(f"query {query_id!r} must be a string; got {type(text).__name__}")
    return texts_by_id


@dataclass(frozen=True)
class Retriever(Storable):
    """A text ranker with the index that it searches. `save` writes both to one file."""

    is_compressible = False
    ranker: TextRanker
    index: Index

    def predict(self, queries: Queries) -> pl.DataFrame:
        """Returns the columns query, doc and score, with each query's best document first.

        `queries` is a text, a list of texts, or a mapping from ids to texts. Without ids, a
        query's id is its 0-based index.
        """
        texts = _index_queries(queries)
        query_ids, embeddings = list(texts), None
        if self.ranker.uses_encoder and self.index.encoder:
            embeddings = self.index.encoder.embed_texts(texts.values(), "query")
        batch = QueryBatch(self.index.count_terms(texts.values()), embeddings)
        ranking = self.ranker.rank_documents(self.index, batch)
        if unmatched := [query_ids[row] for row in np.flatnonzero(np.diff(ranking.indptr) == 0)]:
            log_warning(
                f"{len(unmatched)} of {len(texts)} queries share no word with the corpus and get "
                f"no documents: {format_truncated(unmatched)}"
            )
        run = build_run(ranking, query_ids, self.index)
        return run.sort(pl.col("query").rle_id(), -pl.col("score"), maintain_order=True)

    def to_arrays(self) -> Arrays:
        index = self.index
        if not self.ranker.uses_encoder:
            index = replace(index, encoder=None, embeddings=None)
        index_arrays = {f"index/{name}": array for name, array in index.to_arrays().items()}
        return self.ranker.to_arrays() | index_arrays

    @classmethod
    def from_arrays(cls, arrays: Arrays, index_path: Path) -> Self:
        """`index_path` is read only if `arrays` holds no index, as in a run directory."""
        ranker_arrays = {name: arrays[name] for name in arrays if not name.startswith("index/")}
        ranker = TextRanker.from_arrays(ranker_arrays)
        if index_arrays := select_by_prefix("index", arrays):
            return cls(ranker, Index.from_arrays(index_arrays))
        with load_arrays(index_path, "an index") as index_arrays:
            return cls(ranker, Index.from_arrays(index_arrays))
