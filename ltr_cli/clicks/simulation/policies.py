"""Logging policies: the distribution of the lists that a ranker displays."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ltr_cli.core.arrays import (
    Floats,
    Ints,
    center_segments,
    compute_local_indices,
    compute_offsets,
)
from ltr_cli.evaluation.ordering import sort_by_score, sort_with_random_ties


class SampledRanking(NamedTuple):
    """One list for each query."""

    session_counts: Ints
    """How many sessions see each query's list."""
    rows: Ints
    """The displayed rows, segmented by `LoggingRanker.page_offsets`."""
    randomised: bool = False


def compute_within_query_deviation(scores: Floats, offsets: Ints) -> float:
    """Returns the standard deviation of `scores` about their query's mean, or 1 if that is 0."""
    return float(np.std(center_segments(scores, offsets))) or 1.0


def compute_production_scores(
    model_scores: Floats,
    labels: Floats,
    offsets: Ints,
    hidden_knowledge: float,
    noise: float,
    rng: np.random.Generator,
) -> Floats:
    """Returns z(model_scores) + noise * N(0, 1) + hidden_knowledge * z(labels), shaped (rows,).

    This simulates a production ranker that knows more than the logged features. `model_scores`
    are standardised within queries, and `labels` over the judged rows. Unjudged rows get z = 0.
    """
    if not hidden_knowledge and not noise:
        return model_scores
    is_judged, label_scores = labels >= 0, np.zeros(len(labels))
    if is_judged.any():
        grades = labels[is_judged].astype(np.float64)
        label_scores[is_judged] = (grades - grades.mean()) / (grades.std() or 1.0)
    scores = model_scores / compute_within_query_deviation(model_scores, offsets)
    return scores + noise * rng.standard_normal(len(scores)) + hidden_knowledge * label_scores


@dataclass
class LoggingRanker:
    """The scores of a production ranker, and the page that they give for each query."""

    scores: Floats
    offsets: Ints
    top_k: int | None
    max_list_count: int
    """The most lists that a stochastic policy samples for one query."""
    temperature: float
    rng: np.random.Generator

    def __post_init__(self) -> None:
        sizes = np.diff(self.offsets)
        depth = self.top_k or sizes.max()
        self.page_offsets = compute_offsets(np.minimum(sizes, depth))
        self.page_indices = np.flatnonzero(compute_local_indices(self.offsets) < depth)
        order = sort_with_random_ties(self.scores, self.offsets, self.rng)
        self.page_rows = order[self.page_indices]

    def split_sessions(self, session_counts: Ints) -> Iterator[Ints]:
        """Divides each query's sessions evenly among its sampled lists."""
        quotient, remainder = np.divmod(session_counts, self.max_list_count)
        for index in range(min(self.max_list_count, int(session_counts.max()))):
            yield quotient + (index < remainder)


def sample_fixed(ranker: LoggingRanker, session_counts: Ints) -> Iterator[SampledRanking]:
    """Yields the ranking by score."""
    yield SampledRanking(session_counts, ranker.page_rows)


def sample_shuffles(ranker: LoggingRanker, session_counts: Ints) -> Iterator[SampledRanking]:
    """Yields uniformly random permutations of the top k (Wang et al. 2016)."""
    for list_sessions in ranker.split_sessions(session_counts):
        order = sort_by_score(ranker.rng.random(len(ranker.page_rows)), ranker.page_offsets)
        yield SampledRanking(list_sessions, ranker.page_rows[order], randomised=True)


def sample_swaps(ranker: LoggingRanker, session_counts: Ints) -> Iterator[SampledRanking]:
    """Yields the ranking with each adjacent pair swapped, and unchanged, all equally likely."""
    sizes, starts = np.diff(ranker.page_offsets), ranker.page_offsets[:-1]
    for lower_index in range(sizes.max() - 1, 0, -1):
        has_pair = sizes > lower_index
        list_sessions = ranker.rng.binomial(session_counts, has_pair / (lower_index + 1))
        session_counts = session_counts - list_sessions
        rows, slots = ranker.page_rows.copy(), starts[has_pair] + lower_index
        rows[slots], rows[slots - 1] = rows[slots - 1], rows[slots]
        yield SampledRanking(list_sessions, rows)
    yield SampledRanking(session_counts, ranker.page_rows)


def sample_plackett_luce(ranker: LoggingRanker, session_counts: Ints) -> Iterator[SampledRanking]:
    """Yields rankings of all candidates, sampled in proportion to exp(score / temperature)."""
    deviation = compute_within_query_deviation(ranker.scores, ranker.offsets)
    logits = ranker.scores / (deviation * ranker.temperature)
    for list_sessions in ranker.split_sessions(session_counts):
        order = sort_by_score(logits + ranker.rng.gumbel(size=len(logits)), ranker.offsets)
        yield SampledRanking(list_sessions, order[ranker.page_indices])


class Policy(NamedTuple):
    sample_rankings: Callable[[LoggingRanker, Ints], Iterator[SampledRanking]]
    keys: tuple[str, ...] = ()
    """The spec keys that affect this policy."""


POLICIES = {
    "fixed": Policy(sample_fixed),
    "shuffle": Policy(sample_shuffles, ("explore", "lists")),
    "swap": Policy(sample_swaps, ("explore",)),
    "plackett_luce": Policy(sample_plackett_luce, ("explore", "lists", "temperature")),
}
