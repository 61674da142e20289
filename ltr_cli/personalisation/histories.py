"""Users' result pages in time order, and their splits into history and test pages."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from ltr_cli.clicks.models import index_curve
from ltr_cli.core.arrays import (
    Bools,
    Floats,
    Ints,
    compute_offsets,
    compute_segment_ids,
    repeat_segments,
    split_row_blocks,
)
from ltr_cli.data.dataset import Texts
from ltr_cli.personalisation.items import Items
from ltr_cli.personalisation.options import ProtocolOptions

MIN_PROPENSITY = 0.05
"""As a share of the largest. It bounds the weight of a click at a low rank."""
MIN_TUNING_QUERIES = 30
_BLOCK_VALUES = 1 << 20


def concatenate_ranges(starts: Ints, stops: Ints) -> tuple[Ints, Ints]:
    """Returns the concatenated ranges `starts[i]:stops[i]`, and their offsets."""
    offsets = compute_offsets(stops - starts)
    return np.arange(offsets[-1]) + repeat_segments(starts - offsets[:-1], offsets), offsets


def compute_user_scores(
    features: Floats, rows: Ints, weights: Floats, user_indices: Ints
) -> Floats:
    """Returns `features[rows[i]] @ weights[user_indices[i]]` for each i."""
    scores, float32_weights = np.empty(len(rows)), weights.astype(np.float32)
    for block in split_row_blocks(len(rows), 1 + _BLOCK_VALUES // features.shape[1]):
        scores[block] = np.einsum(
            "ij,ij->i", features[rows[block]], float32_weights[user_indices[block]]
        )
    return scores


@dataclass(frozen=True)
class Histories:
    """User u owns pages user_offsets[u]:user_offsets[u + 1], and page p owns the slots
    offsets[p]:offsets[p + 1], best rank first. It holds no grades."""

    user_ids: Texts
    is_tuning: Bools
    """For each user, whether settings are chosen on them. The others are test users."""
    user_offsets: Ints
    queries: Ints
    """Each page's query."""
    times: Floats
    """Each page's time, on a clock that all users share."""
    offsets: Ints
    rows: Ints
    """Each slot's document, as a row of `features`."""
    ranks: Ints
    clicks: Bools
    features: Floats
    """Normalised."""
    examination: Floats
    """By rank, from 1. NaN where it cannot be estimated."""
    items: Items

    @cached_property
    def starts_new_time(self) -> Bools:
        """Marks a user's first page at each time. Pages with the same time stay in one split."""
        starts_new_time = np.diff(self.times, prepend=0) > 0
        starts_new_time[self.user_offsets[:-1]] = True
        return starts_new_time

    @cached_property
    def rank_propensities(self) -> Floats:
        """Each rank's examination probability, relative to the largest and clipped below."""
        estimated_ranks = np.flatnonzero(~np.isnan(self.examination))
        curve = np.interp(
            np.arange(len(self.examination)), estimated_ranks, self.examination[estimated_ranks]
        )
        return np.asarray(np.maximum(curve / (curve.max() or 1), MIN_PROPENSITY))

    @cached_property
    def propensities(self) -> Floats:
        """One per slot."""
        return index_curve(self.rank_propensities, self.ranks)

    @cached_property
    def is_repeated(self) -> Bools:
        """For each page, whether its user had issued its query before."""
        keys = compute_segment_ids(self.user_offsets) * (self.queries.max() + 1) + self.queries
        is_repeated = np.ones(len(keys), bool)
        is_repeated[np.unique(keys, return_index=True)[1]] = False
        return is_repeated


@dataclass(frozen=True)
class Episodes:
    """Episode e trains on pages history_start[e]:test_start[e] of user users[e], and is tested on
    pages test_start[e]:stop[e].
    """

    users: Ints
    history_start: Ints
    test_start: Ints
    stop: Ints

    def __len__(self) -> int:
        return len(self.users)

    def take(self, selection: Ints | Bools | slice) -> Episodes:
        return Episodes(
            self.users[selection],
            self.history_start[selection],
            self.test_start[selection],
            self.stop[selection],
        )

    def iterate_blocks(self, page_count: int) -> Iterator[Episodes]:
        """Yields consecutive episodes with about `page_count` history pages in total."""
        page_offsets = compute_offsets(self.test_start - self.history_start)
        boundaries = np.searchsorted(page_offsets, np.arange(0, page_offsets[-1], page_count))
        for start, stop in pairwise(sorted({0, *boundaries.tolist(), len(self)})):
            yield self.take(slice(start, stop))

    def limit_history(self, page_count: int) -> Episodes:
        """Keeps only the latest `page_count` history pages of each episode."""
        return Episodes(
            self.users,
            np.maximum(self.history_start, self.test_start - page_count),
            self.test_start,
            self.stop,
        )

    @cached_property
    def test_pages(self) -> Ints:
        return concatenate_ranges(self.test_start, self.stop)[0]

    @cached_property
    def page_episodes(self) -> Ints:
        """The episode of each of `test_pages`."""
        return np.repeat(np.arange(len(self)), self.stop - self.test_start)


def split_batch_episodes(
    histories: Histories, user_mask: Bools, options: ProtocolOptions
) -> Episodes:
    """Returns one episode per user in `user_mask` who has both history and test pages."""
    history_start, stop = histories.user_offsets[:-1], histories.user_offsets[1:]
    time_starts = np.append(np.flatnonzero(histories.starts_new_time), stop[-1])
    target_start = stop - np.minimum(options.test_queries, (stop - history_start) // 2)
    test_start = time_starts[np.searchsorted(time_starts, target_start)]
    test_start = np.where(
        test_start < stop, test_start, time_starts[np.searchsorted(time_starts, stop) - 1]
    )
    episodes = Episodes(np.arange(len(history_start)), history_start, test_start, stop)
    return episodes.take(user_mask & (test_start > history_start)).limit_history(
        options.adapt_queries
    )


def split_tuning_episodes(histories: Histories, options: ProtocolOptions) -> Episodes:
    """Tests on more pages per user than the final evaluation, since clicks are noisy."""
    tuning_options = options.model_copy(
        update={"test_queries": max(options.test_queries, MIN_TUNING_QUERIES)}
    )
    return split_batch_episodes(histories, histories.is_tuning, tuning_options)


def split_online_episodes(
    histories: Histories, user_mask: Bools, options: ProtocolOptions
) -> Episodes:
    """Returns one episode per distinct time of a user, except the first."""
    test_start = np.flatnonzero(histories.starts_new_time)
    user_indices, stop = (
        compute_segment_ids(histories.user_offsets)[test_start],
        np.append(test_start[1:], len(histories.starts_new_time)),
    )
    episodes = Episodes(user_indices, histories.user_offsets[user_indices], test_start, stop)
    return episodes.take(
        user_mask[user_indices] & (test_start > episodes.history_start)
    ).limit_history(options.adapt_queries)


def build_full_episodes(histories: Histories, options: ProtocolOptions) -> Episodes:
    """Returns one episode per user, with no test pages."""
    history_start, stop = histories.user_offsets[:-1], histories.user_offsets[1:]
    return Episodes(np.arange(len(history_start)), history_start, stop, stop).limit_history(
        options.adapt_queries
    )


PROTOCOLS = {"batch": split_batch_episodes, "online": split_online_episodes}
