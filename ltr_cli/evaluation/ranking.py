"""Judged rankings, with the statistics that metrics share. Each is computed once, on demand."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ltr_cli.core.arrays import (
    Bools,
    Floats,
    Ints,
    compute_local_indices,
    compute_offsets,
    divide_or_default,
    repeat_segments,
    sum_segments,
)
from ltr_cli.core.errors import UserError
from ltr_cli.evaluation.convention import Convention
from ltr_cli.evaluation.ordering import mark_tie_starts

MAX_EXPONENTIAL_GRADE = 255
"""Keeps sums and variances of 2^grade far from overflow."""


@dataclass
class Hits:
    """Ranked documents, each with a rank uniform on `rank_start` + 1 to `rank_stop`."""

    grades: Floats
    rank_start: Ints
    rank_stop: Ints
    offsets: Ints

    @cached_property
    def tie_sizes(self) -> Ints:
        """The number of documents with each hit's score, itself included."""
        tie_sizes: Ints = self.rank_stop - self.rank_start
        return tie_sizes

    @cached_property
    def group_offsets(self) -> Ints:
        """Offsets of the groups of hits that tie with each other."""
        return np.flatnonzero(mark_tie_starts(self.rank_start, self.offsets))

    @cached_property
    def precisions(self) -> Floats:
        """i / the mean rank of the i-th hit."""
        hit_counts = repeat_segments(np.diff(self.group_offsets), self.group_offsets)
        ranks = self.rank_start + (compute_local_indices(self.group_offsets) + 1) * (
            self.tie_sizes + 1
        ) / (hit_counts + 1)
        return divide_or_default(compute_local_indices(self.offsets) + 1, ranks)

    def sum_by_query(self, values: Floats) -> Floats:
        """Sums `values`, which has one element per hit, over each query."""
        return sum_segments(values, self.offsets)

    def select(self, mask: Bools) -> Hits:
        indices = np.flatnonzero(mask)
        offsets = np.searchsorted(indices, self.offsets)
        return Hits(
            self.grades[indices], self.rank_start[indices], self.rank_stop[indices], offsets
        )

    def apply_cutoff(self, cutoff: int | None) -> tuple[Hits, Ints]:
        """Returns the hits that may rank within `cutoff`, and the last such rank of each."""
        if cutoff is None:
            return self, self.rank_stop
        hits = self.select(self.rank_start < cutoff)
        return hits, np.minimum(hits.rank_stop, cutoff)


@dataclass
class Ranking:
    grades: Floats
    """float32, in ranked order; negative where unjudged."""
    offsets: Ints
    tie_starts: Bools | None
    """Marks the first row of each group of tied rows, and the end; None if there are no ties."""
    unretrieved: tuple[Floats, Ints] | None
    """The grades and offsets of judged documents that are not in the ranking."""
    convention: Convention

    @cached_property
    def sizes(self) -> Ints:
        return np.diff(self.offsets)

    def select_hits(self, mask: Bools) -> Hits:
        rows = np.flatnonzero(mask)
        offsets = np.searchsorted(rows, self.offsets)
        rank_start = rows - repeat_segments(self.offsets[:-1], offsets)
        rank_stop = rank_start + 1
        if self.tie_starts is not None:
            tied_hits = np.flatnonzero(~(self.tie_starts[:-1] & self.tie_starts[1:])[rows])
            bounds = np.flatnonzero(self.tie_starts)
            group = np.searchsorted(bounds, rows[tied_hits], "right")
            rank_start[tied_hits] += bounds[group - 1] - rows[tied_hits]
            rank_stop[tied_hits] += bounds[group] - 1 - rows[tied_hits]
        return Hits(self.grades[rows], rank_start, rank_stop, offsets)

    def is_relevant(self, grades: Floats) -> Bools:
        threshold = self.convention.threshold
        return grades > 0 if threshold is None else grades >= threshold

    def is_irrelevant(self, grades: Floats) -> Bools:
        return (grades >= 0) & ~self.is_relevant(grades)

    @cached_property
    def graded(self) -> Hits:
        """The ranked documents with a gain."""
        return self.select_hits(self.grades > 0)

    @cached_property
    def relevant(self) -> Hits:
        if self.convention.threshold is None:
            return self.graded
        return self.graded.select(self.is_relevant(self.graded.grades))

    def count_unretrieved(self, predicate: Callable[[Floats], Bools]) -> Ints:
        if self.unretrieved is None:
            return np.zeros_like(self.sizes)
        grades, offsets = self.unretrieved
        return np.diff(np.searchsorted(np.flatnonzero(predicate(grades)), offsets))

    @cached_property
    def relevant_count(self) -> Ints:
        """The number of relevant documents of each query, ranked or not."""
        return np.diff(self.relevant.offsets) + self.count_unretrieved(self.is_relevant)

    @cached_property
    def graded_count(self) -> Ints:
        """The number of documents with a gain in each query, ranked or not."""
        return np.diff(self.graded.offsets) + self.count_unretrieved(lambda grades: grades > 0)

    @cached_property
    def max_grade(self) -> float:
        max_unretrieved = self.unretrieved[0].max(initial=0) if self.unretrieved else 0
        return float(max(self.grades.max(initial=0), max_unretrieved))

    @cached_property
    def _ideal_order_keys(self) -> Ints:
        keys = _compute_descending_keys(self.graded.grades, self.graded.offsets)
        if self.unretrieved is not None:
            grades, offsets = self.unretrieved
            keys = np.append(keys, _compute_descending_keys(grades, offsets)[grades > 0])
        keys.sort()
        return keys

    def build_ideal_hits(self, cutoff: int | None) -> Hits:
        """Returns the ranking by descending grade, down to `cutoff`."""
        counts = self.graded_count
        offsets = compute_offsets(counts if cutoff is None else np.minimum(counts, cutoff))
        rank_start = compute_local_indices(offsets)
        keys = self._ideal_order_keys[
            rank_start + repeat_segments(compute_offsets(counts)[:-1], offsets)
        ]
        return Hits((-keys).astype(np.int32).view(np.float32), rank_start, rank_start + 1, offsets)

    def compute_gains(self, grades: Floats) -> Floats:
        if self.convention.gain == "linear":
            return grades
        if self.max_grade > MAX_EXPONENTIAL_GRADE:
            raise UserError(
                f"the grade {self.max_grade:g} is too large for the gain 2^grade - 1 (the "
                f"limit is {MAX_EXPONENTIAL_GRADE}). Use linear gain: `evaluation.convention."
                "gain=linear` in a run, or `--gain linear` in `ltr eval`"
            )
        return np.exp2(grades, dtype=np.float64) - 1


def _compute_descending_keys(grades: Floats, offsets: Ints) -> Ints:
    """Returns keys that sort by query, then by descending grade (as float32 bit patterns)."""
    keys = repeat_segments(np.arange(len(offsets) - 1) << 32, offsets)
    keys -= grades.view(np.int32)
    return keys
