"""The users of a real log."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ltr_cli.click_logs.sessions import UserSessions
from ltr_cli.clicks.log import ClickLog, aggregate_cells
from ltr_cli.core.arrays import (
    Bools,
    Ints,
    compute_offsets,
    compute_segment_ids,
    select_segments,
)
from ltr_cli.core.errors import UserError
from ltr_cli.data.splitting import split_ids
from ltr_cli.personalisation.histories import Histories
from ltr_cli.personalisation.items import Items, get_row_ids
from ltr_cli.personalisation.options import PopulationOptions
from ltr_cli.personalisation.population import count_tuning_users

MIN_USER_COUNT = 4


@dataclass(frozen=True)
class LoggedUsers:
    sessions: UserSessions
    options: PopulationOptions

    @cached_property
    def _session_order(self) -> Ints:
        """The sessions, by user, time and query."""
        return np.lexsort((self.sessions.queries, self.sessions.times, self.sessions.users))

    @cached_property
    def histories(self) -> Histories:
        """With raw features, and no position bias yet."""
        sessions, order = self.sessions, self._session_order
        user_ids, sizes = np.unique(sessions.users, return_counts=True)
        user_offsets, times = compute_offsets(sizes), sessions.times[order]
        testable_users = np.flatnonzero(times[user_offsets[1:] - 1] > times[user_offsets[:-1]])
        if len(testable_users) < MIN_USER_COUNT:
            raise UserError(
                f"only {len(testable_users)} of the log's {len(user_ids):,} users have queries "
                f"at two times, and at least {MIN_USER_COUNT} must. Check "
                "clicks.columns.user and .time"
            )
        user_count = len(testable_users)
        fractions = {"test": 1 - count_tuning_users(user_count, self.options) / user_count}
        test_users = split_ids(user_ids[testable_users], fractions, self.options.seed)["test"]
        is_tuning = np.ones(len(user_ids), bool)
        is_tuning[testable_users[test_users]] = False
        slots, offsets = select_segments(sessions.offsets, order)
        queries = np.unique(sessions.split.query_ids, return_inverse=True)[1][sessions.queries]
        slot_data = sessions.rows[slots], sessions.ranks[slots], sessions.clicks[slots] > 0
        page_data = queries[order], times, offsets, *slot_data
        features, items = (
            sessions.split.documents.features,
            Items.from_row_ids(*get_row_ids(sessions.split, "log")),
        )
        return Histories(user_ids, is_tuning, user_offsets, *page_data, features, np.ones(1), items)

    def aggregate_clicks(self, page_mask: Bools, pooled: bool = False) -> ClickLog:
        """Counts the clicks on the pages in `page_mask`, by row of the log's documents.

        `pooled` counts by query and document, even where each session has its own rows.
        """
        sessions, split, session_indices = (
            self.sessions,
            self.sessions.split,
            self._session_order[page_mask],
        )
        slots, _ = select_segments(sessions.offsets, session_indices)
        offsets, list_indices, rows = (
            split.offsets,
            sessions.queries[session_indices],
            sessions.rows[slots],
        )
        query_ids, queries = np.unique(split.query_ids, return_inverse=True)
        if pooled and len(query_ids) < len(queries) and split.doc_ids is not None:
            doc_ids, docs = np.unique(split.doc_ids, return_inverse=True)
            keys = queries[compute_segment_ids(offsets)] * len(doc_ids) + docs
            keys, pooled_rows = np.unique(keys, return_inverse=True)
            offsets = compute_offsets(np.bincount(keys // len(doc_ids)))
            list_indices, rows = queries[list_indices], pooled_rows[rows]
        query_sessions, impressions = (
            np.bincount(list_indices, minlength=len(offsets) - 1),
            np.ones(len(slots), np.int64),
        )
        cells = (
            sessions.ranks[slots],
            impressions,
            sessions.clicks[slots],
            sessions.randomised[slots],
        )
        return aggregate_cells(offsets, query_sessions, rows, *cells)[0]
