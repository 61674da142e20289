"""Simulates a click log as counts, so that its cost does not grow with the number of sessions."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ltr_cli.clicks.bias import Bias, BrowsingProbabilities, compute_click_probabilities
from ltr_cli.clicks.log import ClickLog, ResultLists, aggregate_cells
from ltr_cli.clicks.models import ShownResults
from ltr_cli.clicks.options import ClickModelOptions
from ltr_cli.clicks.simulation.options import SimulationOptions
from ltr_cli.clicks.simulation.policies import POLICIES, LoggingRanker, SampledRanking, sample_fixed
from ltr_cli.clicks.simulation.sessions import propagate_sessions, sample_sessions
from ltr_cli.core.arrays import (
    Bools,
    Floats,
    Ints,
    compute_local_indices,
    compute_offsets,
    divide_or_default,
    repeat_segments,
    select_segments,
)
from ltr_cli.core.errors import UserError


def sample_query_weights(
    has_candidates: Bools, options: SimulationOptions, rng: np.random.Generator
) -> Floats:
    """Returns the probability that a session issues each query."""
    weights = has_candidates.astype(np.float64)
    if options.frequency == "zipf":
        weights /= (1.0 + rng.permutation(len(weights))) ** options.zipf_exponent
    return np.asarray(weights / weights.sum())


def sample_query_sessions(weights: Floats, session_count: int, rng: np.random.Generator) -> Ints:
    """Returns a multinomial sample, in which a query of weight 0 gets exactly no session."""
    session_counts = np.zeros(len(weights), np.int64)
    session_counts[weights > 0] = rng.multinomial(session_count, weights[weights > 0])
    return session_counts


def select_judged_candidates(labels: Floats, offsets: Ints) -> tuple[Ints, Ints]:
    """Returns the rows that can be displayed, and each query's offsets into them."""
    judged_rows = np.flatnonzero(labels >= 0)
    if not len(judged_rows):
        raise UserError("a split has no judged document, so no click can be simulated on it")
    return judged_rows, np.searchsorted(judged_rows, offsets)


def _sample_rankings(
    ranker: LoggingRanker, session_counts: Ints, options: SimulationOptions
) -> Iterator[SampledRanking]:
    exploring_counts = ranker.rng.binomial(session_counts, options.explore)
    yield from POLICIES[options.policy].sample_rankings(ranker, exploring_counts)
    yield from sample_fixed(ranker, session_counts - exploring_counts)


def simulate_clicks(
    logger_scores: Sequence[Floats],
    labels: Floats,
    offsets: Ints,
    top_grade: float,
    options: SimulationOptions,
    rng: np.random.Generator,
    query_sessions: Ints | None = None,
) -> tuple[ClickLog, Bias]:
    """Returns the clicks on one split, and the true bias. Unjudged documents are never shown.

    The rankers in `logger_scores` share the sessions equally. `query_sessions` fixes the number
    of sessions of each query; by default `options.sessions` are sampled by `options.frequency`.
    """
    judged_rows, judged_offsets = select_judged_candidates(labels, offsets)
    if query_sessions is None:
        weights = sample_query_weights(np.diff(judged_offsets) > 0, options, rng)
        query_sessions = sample_query_sessions(weights, options.sessions, rng)
    ranker_count = len(logger_scores)
    ranker_sessions = rng.multinomial(query_sessions, np.ones(ranker_count) / ranker_count)
    policy_settings = options.top_k, options.lists, options.temperature
    parts = []
    for scores, session_counts in zip(logger_scores, ranker_sessions.T, strict=True):
        ranker = LoggingRanker(scores[judged_rows], judged_offsets, *policy_settings, rng)
        for ranking in _sample_rankings(ranker, session_counts, options):
            queries = np.flatnonzero(ranking.session_counts)
            slots, page_offsets = select_segments(ranker.page_offsets, queries)
            parts.append(
                (
                    ranking.session_counts[queries],
                    np.diff(page_offsets),
                    np.full(len(queries), ranking.randomised),
                    judged_rows[ranking.rows[slots]],
                )
            )
    list_sessions, sizes, randomised, rows = map(np.concatenate, zip(*parts, strict=True))

    list_offsets = compute_offsets(sizes)
    log, cells = aggregate_cells(
        offsets,
        query_sessions,
        rows,
        compute_local_indices(list_offsets) + 1,
        repeat_segments(list_sessions, list_offsets),
        np.zeros(len(rows), np.int64),
        repeat_segments(randomised, list_offsets),
    )
    results = ShownResults(log.ranks, labels[log.rows].astype(np.float64), top_grade)
    probabilities = compute_click_probabilities(results, options)
    transitions = propagate_sessions(
        list_offsets, cells, list_sessions, *probabilities, rng.binomial
    )
    lists = ResultLists(list_offsets, cells, transitions.click.sum(axis=1))
    session_seed = int(rng.integers(2**63))
    log = replace(
        log,
        clicks=np.bincount(cells, lists.clicks).astype(np.int64),
        lists=lists,
        sessions=partial(sample_sessions, lists, list_sessions, transitions, session_seed),
    )
    return log, compute_mean_bias("known", list_offsets, cells, list_sessions, *probabilities)


def compute_mean_bias(
    source: str,
    offsets: Ints,
    cells: Ints,
    session_counts: Ints,
    click_probabilities: Floats,
    browsing: BrowsingProbabilities,
) -> Bias:
    """Returns each rank's examination and offset, averaged over the lists and earlier clicks."""
    arrivals = propagate_sessions(
        offsets,
        cells,
        session_counts.astype(np.float64),
        click_probabilities,
        browsing,
        np.multiply,
    ).arrive
    indices = compute_local_indices(offsets)
    impressions = np.bincount(indices, repeat_segments(session_counts, offsets))
    examinations = np.bincount(indices, (arrivals * browsing.examination[cells]).sum(axis=1))
    offset_clicks = np.bincount(indices, arrivals.sum(axis=1) * browsing.offset[cells])
    return Bias(
        source,
        divide_or_default(examinations, impressions),
        divide_or_default(offset_clicks, impressions),
        browsing,
    )


def compute_assumed_bias(log: ClickLog, options: ClickModelOptions) -> Bias:
    """Returns the bias of a click model if every document has grade 1 on a scale of 0 to 4."""

    def compute_probabilities(ranks: Ints) -> tuple[Floats, BrowsingProbabilities]:
        return compute_click_probabilities(ShownResults(ranks, np.ones(len(ranks)), 4.0), options)

    cells, offsets = np.arange(log.depth), np.array([0, log.depth])
    bias = compute_mean_bias(
        f"assumed {options.model}", offsets, cells, np.array([1]), *compute_probabilities(cells + 1)
    )
    return replace(bias, browsing=compute_probabilities(log.ranks)[1])
