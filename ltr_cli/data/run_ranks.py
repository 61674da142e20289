"""Distinguishes the rank and score columns of a run, and checks that they agree."""

from pathlib import Path

import numpy as np
import polars as pl

from ltr_cli.core.errors import UserError
from ltr_cli.core.progress import log_info, log_warning


def assign_value_roles(path: Path | str, run: pl.DataFrame) -> pl.DataFrame:
    """Renames the unnamed `value` and `second value` columns to `position` and `score`.

    A rank column holds each query's integers from 0 or 1, or increasing integers with gaps.
    """
    names: list[str] = [name for name in ("value", "second value") if name in run.columns]
    rank_names, is_ambiguous = [], False
    for name in names:
        value = pl.col(name)
        is_whole = bool(run.select(((value == value.floor()) & (value >= 0)).all()).item())
        if not is_whole:
            continue
        queries = run.group_by("query").agg(
            is_sequence=(value.min() <= 1)
            & (value.n_unique() == pl.len())
            & (value.max() - value.min() == pl.len() - 1),
            is_increasing=(value.diff() > 0).all(),
            is_decreasing=(value.diff() < 0).all(),
        )
        is_sequence, is_increasing, is_decreasing = queries.select(pl.exclude("query").all()).row(0)
        starts_at_top = bool((run[name] <= 1).any())
        if (is_increasing and starts_at_top) or (is_sequence and not is_decreasing):
            rank_names.append(name)
        elif is_sequence or not is_decreasing:
            is_ambiguous = True
    if not rank_names and (is_ambiguous or len(names) > 1):
        raise UserError(
            f"{path}: the numbers after the ids could be ranks or scores. Add a header that names "
            "the columns, such as `query doc rank` or `query doc score`"
        )
    roles = {name: "position" if name in rank_names[:1] else "score" for name in names}
    log_info(f"{path}: columns query, doc, {', '.join(roles.values()).replace('position', 'rank')}")
    return run.rename(roles)


def validate_ranks(path: Path | str, run: pl.DataFrame) -> None:
    """Refuses swapped rank and score columns, and warns if the scores contradict the ranks."""
    query, rank, score = pl.col("query"), pl.col("position"), pl.col("score")
    run = run.select(query, rank, score).drop_nulls("position")
    if run.select((rank != rank.floor()).any()).item() and (run["score"] % 1 == 0).all():
        raise UserError(
            f"{path}: the ranks have fractions and the scores have none, so the two columns seem "
            "swapped. Name the columns in a header, or write `query Q0 doc rank score tag`"
        )
    query_starts = run["query"].ne_missing(run["query"].shift())
    continues_query, rank_steps = ~query_starts.to_numpy()[1:], np.diff(run["position"].to_numpy())
    if (rank_steps[continues_query] < 0).any() or not run["query"].filter(
        query_starts
    ).is_unique().all():
        run = run.sort(query, rank)
        continues_query = run["query"].eq_missing(run["query"].shift()).to_numpy()[1:]
        rank_steps = np.diff(run["position"].to_numpy())
    is_next_rank, scores = continues_query & (rank_steps > 0), run["score"].to_numpy()
    inverted_count = run["query"][1:].filter(is_next_rank & (scores[1:] > scores[:-1])).n_unique()
    is_constant = is_next_rank.any() and not (is_next_rank & (scores[1:] != scores[:-1])).any()
    if inverted_count or is_constant:
        cause = "are constant" if is_constant else f"increase in {inverted_count:,} queries"
        log_warning(
            f"{path}: the scores contradict the ranks: they {cause}. Documents are ordered by "
            "descending score; `ltr eval --order rank` uses the ranks"
        )
