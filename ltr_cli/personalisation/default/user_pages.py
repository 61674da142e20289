"""The latest pages of each user, as a stored ranker keeps them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ltr_cli.core.arrays import Floats, Ints, compute_offsets, repeat_segments, select_segments
from ltr_cli.data.dataset import Texts
from ltr_cli.personalisation.default.residuals import find_sorted_indices
from ltr_cli.personalisation.histories import concatenate_ranges


@dataclass(frozen=True)
class UserPages:
    """User u owns pages user_offsets[u]:user_offsets[u + 1]; the rest is as in `ClickResiduals`."""

    user_ids: Texts
    """Sorted."""
    user_offsets: Ints
    offsets: Ints
    rows: Ints
    examination: Floats
    residuals: Floats
    taste_design: Floats
    """With `doc_ids`, one entry per row."""
    doc_ids: Texts

    def select_user(self, user: str) -> Self:
        index = find_sorted_indices(self.user_ids, np.array(user))
        pages = (
            np.arange(*self.user_offsets[index : index + 2])
            if index < len(self.user_ids)
            else np.arange(0)
        )
        return self.select_pages(np.array([user]), np.array([0, len(pages)]), pages)

    def select_pages(self, user_ids: Texts, user_offsets: Ints, pages: Ints) -> Self:
        slots, offsets = select_segments(self.offsets, pages)
        used_rows, rows = np.unique(self.rows[slots], return_inverse=True)
        slot_data = rows, self.examination[slots], self.residuals[slots]
        return type(self)(
            user_ids,
            user_offsets,
            offsets,
            *slot_data,
            self.taste_design[used_rows],
            self.doc_ids[used_rows],
        )

    @classmethod
    def merge(cls, parts: Sequence[Self], max_pages: int) -> Self:
        """Keeps each user's latest `max_pages` pages. A later part holds later pages."""
        row_starts = compute_offsets(np.array([len(part.doc_ids) for part in parts]))
        page_users = np.concatenate(
            [repeat_segments(part.user_ids, part.user_offsets) for part in parts]
        )
        combined = cls(
            page_users,
            np.arange(len(page_users) + 1),
            compute_offsets(np.concatenate([np.diff(part.offsets) for part in parts])),
            np.concatenate(
                [part.rows + start for part, start in zip(parts, row_starts, strict=False)]
            ),
            np.concatenate([part.examination for part in parts]),
            np.concatenate([part.residuals for part in parts]),
            np.concatenate([part.taste_design for part in parts]),
            np.concatenate([part.doc_ids for part in parts]),
        )
        user_ids, page_counts = np.unique(page_users, return_counts=True)
        stops = np.cumsum(page_counts)
        kept, user_offsets = concatenate_ranges(stops - np.minimum(page_counts, max_pages), stops)
        return combined.select_pages(
            user_ids, user_offsets, np.argsort(page_users, kind="stable")[kept]
        )
