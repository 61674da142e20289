"""A text collection whose judgments are validated against its queries and documents."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path

import polars as pl

from ltr_cli.core.errors import UserError
from ltr_cli.core.progress import log_info, log_warning
from ltr_cli.data.corpora.options import CollectionOptions, TextFileOptions
from ltr_cli.data.corpora.synthetic import generate_synthetic_texts
from ltr_cli.data.corpora.texts import TextSet, expand_directories, read_texts
from ltr_cli.data.options import SYNTHETIC
from ltr_cli.data.trec import read_qrels
from ltr_cli.io.ids import validate_id_join
from ltr_cli.io.streams import compute_checksum

_CRANFIELD_SIGNATURE = (225, ["1", "2", "4", "8", "9"], "365")
"""The number of Cranfield's queries as distributed, their first ids, and their last id."""


@dataclass(frozen=True)
class Collection:
    name: str
    documents: TextSet
    queries: TextSet
    """All queries in the file, judged or not."""
    qrels: pl.DataFrame
    checksums: dict[str, str]

    def select_judged_queries(self) -> TextSet:
        judged_ids = set(self.qrels["query"].unique())
        rows = [row for row, query_id in enumerate(self.queries.ids) if query_id in judged_ids]
        return self.queries.select_rows(rows)

    def compute_corpus_digest(self) -> str:
        digest = sha256()
        for doc_id, text in zip(self.documents.ids, self.documents.iterate_texts(), strict=True):
            digest.update(f"{doc_id}\0{text}\0".encode())
        return digest.hexdigest()


def read_queries(path: Path, options: TextFileOptions, judged_ids: Sequence[str] = ()) -> TextSet:
    """Renumbers Cranfield's queries as in its judgments, unless `judged_ids` are the file's ids.

    Judged queries must have the fields in `topic_fields`; other queries may be plain texts.
    """
    require_topic_fields = bool(judged_ids) and options.topic_fields != ["title"]
    queries = read_texts([path], options, "queries", require_topic_fields=require_topic_fields)
    ids = [query_id.lstrip("0") for query_id in queries.ids]
    ordinals = [str(row + 1) for row in range(len(ids))]
    if (len(ids), ids[:5], ids[-1]) != _CRANFIELD_SIGNATURE or not set(judged_ids) <= set(ordinals):
        return queries
    log_info(f"{path} holds Cranfield's queries, which are numbered 1 to 225 as in its judgments")
    return replace(queries, ids=ordinals)


def _find_unknown_ids(source: Path, ids: pl.Series, known_ids: list[str], kind: str) -> list[str]:
    """Refuses an id that differs from a known one only in letter case or leading zeros."""
    validate_id_join(ids, pl.Series(known_ids), source, "the collection")
    unknown_ids = sorted(set(ids) - set(known_ids))
    spellings = {known_id.casefold(): known_id for known_id in known_ids} if unknown_ids else {}
    for unknown_id in unknown_ids:
        if spelling := spellings.get(unknown_id.casefold()):
            raise UserError(
                f"{source} names the {kind} {unknown_id!r}, which the collection calls "
                f"{spelling!r}. Ids are case-sensitive; use the same ones in both"
            )
    return unknown_ids


def validate_references(
    source: Path, rows: pl.DataFrame, query_ids: list[str], doc_ids: list[str]
) -> None:
    """Refuses judgments or a run, `rows`, whose ids do not refer to these queries and documents."""
    ids = rows["query"].unique()
    if unknown_ids := _find_unknown_ids(source, ids, query_ids, "query"):
        raise UserError(
            f"{source}: {len(unknown_ids)} of its {len(ids)} queries, such as {unknown_ids[0]!r}, "
            f"are not in the file of queries, whose ids run from {query_ids[0]!r} to "
            f"{query_ids[-1]!r}. If the files number the queries differently, renumber one; "
            "otherwise add those queries or remove their lines"
        )
    ids = rows["doc"].unique()
    if unknown_ids := _find_unknown_ids(source, ids, doc_ids, "document"):
        message = (
            f"{source}: {len(unknown_ids)} of its {len(ids)} documents, such as "
            f"{unknown_ids[0]!r}, are not in the corpus, which has ids such as {doc_ids[0]!r}"
        )
        if 2 * len(unknown_ids) > len(ids):
            raise UserError(f"{message}. Name the whole corpus that it was made for")
        log_warning(f"{message}, so no ranker can retrieve them")


def load_collection(options: CollectionOptions) -> Collection:
    if options.queries is None or options.qrels is None:
        return Collection(SYNTHETIC, *generate_synthetic_texts(options), {})
    files = expand_directories([*options.corpus, options.queries, options.qrels])
    qrels = read_qrels(options.qrels)
    queries = read_queries(options.queries, options, qrels["query"].to_list())
    documents = read_texts(options.corpus, options, "documents", options.columns).sort_by_content()
    validate_references(options.qrels, qrels, queries.ids, documents.ids)
    if unjudged_count := len(queries) - qrels["query"].n_unique():
        log_info(
            f"{options.queries}: {unjudged_count:,} queries have no judgments and are not used"
        )
    first_path = options.corpus[0].absolute()
    name = options.name or (first_path if first_path.is_dir() else first_path.parent).name
    checksums = {str(file): compute_checksum(file) for file in files}
    return Collection(name, documents, queries, qrels, checksums)
