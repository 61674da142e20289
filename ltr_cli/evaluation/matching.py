"""Checks that a run and its judgments identify queries and documents by the same ids."""

from math import sqrt

import polars as pl

from ltr_cli.core.errors import UserError
from ltr_cli.core.formatting import format_truncated
from ltr_cli.core.progress import log_info, log_warning
from ltr_cli.io.ids import validate_id_join

_MIN_UNMATCHED_QUERY_COUNT = 5
_MIN_SIGN_TEST_STATISTIC = 3.5
_PASSAGE_PATTERN = r"^(?<doc>.+?)(?<separator>(?:::|[#%_:./-])(?:p|passage|chunk)?[_-]?)\d+$"
_SAMPLE_ROW_COUNT = 10_000
_MIN_PATTERN_ID_COUNT = 20


def validate_zero_padding(run: pl.DataFrame, qrels: pl.DataFrame) -> None:
    hint = "Pass `--leading-zeros ignore` if they are the same, or `--leading-zeros keep` if not"
    for column in ("query", "doc"):
        validate_id_join(run[column], qrels[column], "the run", "the judgments", hint)


def validate_query_ids(run: pl.DataFrame, qrels: pl.DataFrame, keep_zeros: bool = False) -> None:
    """Reports queries that only one side has, and refuses evidence of two numberings."""
    run_ids, judged_ids = (set(rows["query"].unique()) for rows in (run, qrels))
    if run_ids == judged_ids and run_ids:
        return
    missing_ids, unjudged_ids = _sort_ids(judged_ids - run_ids), _sort_ids(run_ids - judged_ids)
    if _is_renumbered(run_ids, judged_ids) or _matches_by_index(run, qrels, run_ids, judged_ids):
        raise UserError(
            "the run and the judgments seem to number their queries differently: the run has "
            f"{_describe_range(run_ids)}, the judgments {_describe_range(judged_ids)}. Equal ids "
            "would be different queries. Give the run the judgments' ids (Cranfield's judgments "
            "number the queries by their order in cran.qry), or remove its unjudged queries if "
            "the ids do agree"
        )

    def simplify_id(query: str) -> str:
        return query.casefold() if keep_zeros else query.casefold().lstrip("0")

    near_matches = set(map(simplify_id, missing_ids)) & set(map(simplify_id, unjudged_ids))
    if near_matches or not run_ids & judged_ids:
        missing_ids, unjudged_ids = (
            [query for query in ids if simplify_id(query) in near_matches] or ids
            for ids in (missing_ids, unjudged_ids)
        )
        raise UserError(
            f"query ids do not match: the run has {_format_ids(unjudged_ids)} where the judgments "
            f"have {_format_ids(missing_ids)}. Ids are compared as text; use the same ones in both"
        )
    if missing_ids:
        log_warning(
            f"{len(missing_ids)} of {len(judged_ids)} judged queries are missing from the run and "
            f"score 0: {_format_ids(missing_ids)}"
        )
    if unjudged_ids:
        log_info(
            f"{len(unjudged_ids)} of the run's {len(run_ids)} queries have no judgments and are "
            f"left out: {_format_ids(unjudged_ids)}"
        )


def _is_renumbered(run_ids: set[str], judged_ids: set[str]) -> bool:
    """Returns whether one side counts from 0 and the other from 1, or only the judgments count."""
    sequences = [{str(start + index) for index in range(len(judged_ids))} for start in (0, 1)]
    if len(judged_ids) > 2 and [run_ids, judged_ids] in (sequences, sequences[::-1]):
        return True
    unmatched_count = min(len(run_ids - judged_ids), len(judged_ids - run_ids))
    return (
        judged_ids in sequences
        and unmatched_count >= _MIN_UNMATCHED_QUERY_COUNT
        and bool(run_ids & judged_ids)
    )


def _matches_by_index(
    run: pl.DataFrame, qrels: pl.DataFrame, run_ids: set[str], judged_ids: set[str]
) -> bool:
    """Tests whether pairing the n-th queries finds more relevant documents than pairing by id."""
    pairs = dict(zip(_sort_ids(run_ids), _sort_ids(judged_ids), strict=False))
    shifted_ids = [query for query in pairs if query != pairs[query] and query in judged_ids][:200]
    if not shifted_ids:
        return False
    top_rows = run.filter(pl.col("query").is_in(shifted_ids)).filter(
        pl.col("score").rank("ordinal", descending=True).over("query") <= 10
    )
    judgments = qrels.filter(pl.col("query").is_in([*shifted_ids, *map(pairs.get, shifted_ids)]))
    relevant = set(judgments.filter(pl.col("grade") > 0).select("query", "doc").rows())
    hit_differences = dict.fromkeys(shifted_ids, 0)
    for query, doc in top_rows.select("query", "doc").rows():
        hit_differences[query] += ((pairs[query], doc) in relevant) - ((query, doc) in relevant)
    signs = [1 if difference > 0 else -1 for difference in hit_differences.values() if difference]
    return sum(signs) > _MIN_SIGN_TEST_STATISTIC * sqrt(len(signs))


def validate_doc_ids(run: pl.DataFrame, qrels: pl.DataFrame, is_judged: pl.Series) -> None:
    """Refuses ids of passages, or of another scheme. `is_judged` marks the run's matched rows."""
    match_count = int(is_judged.head(_SAMPLE_ROW_COUNT).sum())
    unjudged = run.head(_SAMPLE_ROW_COUNT).filter(~is_judged.head(_SAMPLE_ROW_COUNT))
    doc = pl.col("doc")
    passages = unjudged.select("query", doc.str.extract_groups(_PASSAGE_PATTERN), passage=doc)
    passages = passages.unnest("doc").join(qrels, on=["query", "doc"], how="semi")
    if len(passages) > (match_count and max(match_count, 5)):
        _, parent, separator, passage = passages.sort("passage").row(0)
        raise UserError(
            f"the run ranks passages such as {passage!r}, but the judgments are of documents such "
            f"as {parent!r}. Pass `--passage-separator '{separator}'` to rank each document by its "
            "best passage"
        )
    if is_judged.any() or unjudged.is_empty():
        _report_case_mismatch(unjudged, qrels)
        return
    message = (
        "no document of the run is judged for its query: the run has ids such as "
        f"{unjudged['doc'][0]!r}, the judgments {qrels['doc'][0]!r}"
    )
    # `D-17.txt` and `d17` have the same key, and `D-17` and `D-5` the same pattern.
    key = doc.str.to_lowercase().str.replace_all(r"\.[a-z]{2,4}$|\W|_", "")
    run_keys, judged_keys = (rows.select("query", key) for rows in (unjudged, qrels))
    run_patterns, judged_patterns = (
        set(rows["doc"].str.replace_all(r"\d+", "0").unique()) for rows in (unjudged, qrels)
    )
    has_other_pattern = not run_patterns & judged_patterns and all(
        rows["doc"].n_unique() >= _MIN_PATTERN_ID_COUNT * len(patterns)
        for rows, patterns in ((unjudged, run_patterns), (qrels, judged_patterns))
    )
    if has_other_pattern or len(run_keys.join(judged_keys, on=["query", "doc"], how="semi")):
        raise UserError(f"{message}. Ids are compared as text; use the same ones in both")
    log_warning(message)


def _report_case_mismatch(unjudged: pl.DataFrame, qrels: pl.DataFrame) -> None:
    """Only warns, since some id schemes, such as base64, are case-sensitive."""
    relevant = qrels.filter(pl.col("grade") > 0).join(unjudged, on="query", how="semi")
    pairs = unjudged.join(relevant, on=["query", pl.col("doc").str.to_lowercase()])
    if len(pairs):
        run_id, judged_id = pairs.select("doc", "doc_right").sort(pl.all()).row(0)
        log_warning(
            f"documents count as unjudged because their ids differ in letter case, such as "
            f"{run_id!r} in the run and {judged_id!r} in the judgments"
        )


def _sort_ids(ids: set[str]) -> list[str]:
    return sorted(ids, key=lambda query: (len(query), query))


def _describe_range(ids: set[str]) -> str:
    sorted_ids = _sort_ids(ids)
    return f"{len(ids)} from {sorted_ids[0]!r} to {sorted_ids[-1]!r}"


def _format_ids(ids: list[str]) -> str:
    return format_truncated([repr(query) for query in ids])
