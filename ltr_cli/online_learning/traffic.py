"""The simulated traffic of an online experiment. It holds the labels, so that learners do not."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import count, takewhile

import numpy as np

from ltr_cli.clicks.bias import Bias
from ltr_cli.clicks.log import ClickLog
from ltr_cli.clicks.simulation.options import SimulationOptions
from ltr_cli.clicks.simulation.simulator import (
    sample_query_sessions,
    sample_query_weights,
    select_judged_candidates,
    simulate_clicks,
)
from ltr_cli.core.arrays import (
    Floats,
    Ints,
    compute_local_indices,
    divide_or_default,
    repeat_segments,
    select_rows,
    sum_segments,
)
from ltr_cli.data.dataset import Documents, Split
from ltr_cli.evaluation.convention import Convention
from ltr_cli.evaluation.evaluate import evaluate
from ltr_cli.evaluation.ordering import RANK_WEIGHTS, sort_by_score
from ltr_cli.online_learning.users import Users, build_users

CUTOFF = 10
MAX_BLOCK_SLOTS = 1 << 20

type SessionKernel = Callable[[Users, Ints, Ints], object]
"""Given the users and each session's query, fills a (sessions, depth) array with the shown rows."""


def list_checkpoints(session_count: int) -> list[int]:
    """Returns 10, 20, 50, 100, ... below `session_count`, and then `session_count`."""
    series = (step * 10**exponent for exponent in count(1) for step in (1, 2, 5))
    return [*takewhile(lambda checkpoint: checkpoint < session_count, series), session_count]


def split_sessions(
    query_sessions: Ints, sizes: Sequence[float], rng: np.random.Generator
) -> Iterator[Ints]:
    """Assigns each session to a batch at random, in proportion to `sizes`. Skips empty batches."""
    for size, remaining_size in zip(sizes, np.cumsum(sizes[::-1])[::-1], strict=True):
        batch = rng.binomial(query_sessions, size / remaining_size)
        query_sessions = query_sessions - batch
        if batch.any():
            yield batch


class Traffic:
    """The sessions on one split, and the NDCG@10 of the lists that they have been shown.

    `documents` has the judged rows only. Equal `rng` states give equal `periods`, so that
    learners are compared on the same queries.
    """

    def __init__(
        self,
        split: Split,
        top_grade: float,
        options: SimulationOptions,
        convention: Convention,
        period_sizes: Sequence[int],
        rng: np.random.Generator,
    ) -> None:
        self.rows = select_judged_candidates(split.labels, split.offsets)[0]
        queries, offsets = select_rows(split.offsets, split.labels >= 0)
        features = split.documents.features
        is_complete = len(self.rows) == len(features)
        self.documents = Documents(features if is_complete else features[self.rows], offsets)
        self.query_ids = split.query_ids[queries]
        self.depth = int(min(np.diff(offsets).max(), options.top_k or len(features)))
        weights = sample_query_weights(np.ones(len(queries), bool), options, rng)
        self.periods = [sample_query_sessions(weights, size, rng) for size in period_sizes]
        """For each period between two checkpoints, each query's number of sessions."""
        self._labels, self._top_grade = split.labels[self.rows], top_grade
        self._options, self._convention = options, convention
        self._discounts = RANK_WEIGHTS[convention.discount](np.arange(1, CUTOFF + 1))
        self._row_exposure = np.zeros(len(self.rows))
        self.query_sessions = np.zeros(len(queries), np.int64)
        """The sessions served so far."""

    def serve_rankers(
        self,
        scores: Sequence[Floats],
        query_sessions: Ints,
        rng: np.random.Generator,
        apply_policy: bool = True,
    ) -> tuple[ClickLog, Bias]:
        """Serves a batch as counts, shared equally by the rankers in `scores`."""
        options = self._options
        if not apply_policy:
            options = options.model_copy(update={"policy": "fixed", "explore": 0.0})
        offsets = self.documents.offsets
        log, bias = simulate_clicks(
            scores, self._labels, offsets, self._top_grade, options, rng, query_sessions
        )
        discounts = np.append(self._discounts, 0)[np.minimum(log.ranks - 1, CUTOFF)]
        self._row_exposure += log.by_row(log.impressions * discounts)
        self.query_sessions += query_sessions
        return log, bias

    def serve_sessions(
        self, run_sessions: SessionKernel, query_sessions: Ints, rng: np.random.Generator
    ) -> None:
        """Serves sessions one at a time, in random order."""
        block_count = 1 + int(query_sessions.sum()) * self.depth // MAX_BLOCK_SLOTS
        row_count = len(self.rows)
        for block in split_sessions(query_sessions, [1] * block_count, rng):
            queries = rng.permutation(np.repeat(np.arange(len(block)), block))
            shown_rows = np.full((len(queries), self.depth), row_count)
            run_sessions(self._users, queries, shown_rows)
            for rows, discount in zip(shown_rows.T, self._discounts, strict=False):
                self._row_exposure += discount * np.bincount(rows, minlength=row_count + 1)[:-1]
        self.query_sessions += query_sessions

    def compute_ndcg_sums(self) -> Floats:
        """Returns each query's sum of NDCG@10 over its sessions; NaN if the convention skips it."""
        gains, ideal_dcg, ideal_ndcg = self._ideal_ranking
        dcg_sums = sum_segments(gains * self._row_exposure, self.documents.offsets)
        ratios = np.where(
            ideal_dcg > 0, divide_or_default(dcg_sums, ideal_dcg), self.query_sessions
        )
        return np.asarray(ratios * ideal_ndcg)

    @cached_property
    def _users(self) -> Users:
        return build_users(self._labels, self._top_grade, self.depth, self._options)

    @cached_property
    def _ideal_ranking(self) -> tuple[Floats, Floats, Floats]:
        """Each row's gain, and each query's ideal DCG and the NDCG that the convention gives it."""
        gains, offsets = self._labels.astype(np.float64), self.documents.offsets
        ideal_ndcg = evaluate(gains, self._labels, offsets, ["ndcg@10"], self._convention)
        if self._convention.gain == "exponential":  # Scaled within each query, against overflow.
            top_grades = repeat_segments(np.maximum.reduceat(gains, offsets[:-1]), offsets)
            gains = np.exp2(gains - top_grades) - np.exp2(-top_grades)
        discounts = np.append(self._discounts, 0)[
            np.minimum(compute_local_indices(offsets), CUTOFF)
        ]
        ideal_dcg = sum_segments(gains[sort_by_score(gains, offsets)] * discounts, offsets)
        return gains, ideal_dcg, ideal_ndcg.per_query["ndcg@10"]
