"""Selects the traffic of each segment of a log: by a column's value, or by query frequency."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ltr_cli.click_logs.splits import LogSplit, build_log_split
from ltr_cli.core.arrays import repeat_segments
from ltr_cli.data.dataset import Texts
from ltr_cli.data.segments import (
    FREQUENCY_CLASSES,
    QUERY_FREQUENCY,
    classify_frequencies,
)

type Segment = tuple[str, str]
"""A column and its value."""
type Splits = Mapping[str, LogSplit]


@dataclass(frozen=True)
class LogSegments:
    columns: Sequence[str]
    """`clicks.segments`."""
    splits: Splits
    _subsets: dict[Segment, Splits] = field(default_factory=dict)

    def is_logged(self, column: str) -> bool:
        """Whether the log has `column`. Otherwise it is the derived query frequency."""
        split = next(iter(self.splits.values()))
        return column != QUERY_FREQUENCY or column in split.segment_values

    @cached_property
    def _frequency_classes(self) -> dict[str, Texts]:
        """The class of each list by split, from its query's sessions in all splits."""
        splits = self.splits.values()
        query_ids = np.concatenate([split.split.query_ids for split in splits])
        queries = np.unique(query_ids, return_inverse=True)[1]
        sessions = np.bincount(queries, np.concatenate([s.log.query_sessions for s in splits]))
        classes = classify_frequencies(sessions.astype(np.float64), "sessions")[queries]
        ends = np.cumsum([len(split.split.query_ids) for split in splits])
        return dict(zip(self.splits, np.split(classes, ends[:-1]), strict=True))

    def _list_values(self, split_name: str, column: str) -> list[str]:
        split = self.splits[split_name]
        if self.is_logged(column):
            return split.segment_values[column]
        classes = self._frequency_classes[split_name][split.log.query_sessions > 0]
        return [name for name in FREQUENCY_CLASSES if name in classes]

    def list_segments(self, split_name: str) -> list[Segment]:
        """Returns the segments that have traffic in a split."""
        columns = dict.fromkeys(self.columns)
        return [(c, value) for c in columns for value in self._list_values(split_name, c)]

    def _select_split(self, split_name: str, column: str, value: str) -> LogSplit:
        split = self.splits[split_name]
        if self.is_logged(column):
            return split.select_segment(column, value)
        mask = repeat_segments(self._frequency_classes[split_name] == value, split.split.offsets)
        records = split.records.filter(mask[split.records["row"].to_numpy()])
        return build_log_split(split.split, records, split.recorded_rows)

    def select_splits(self, segment: Segment) -> Splits:
        """Returns the segment's clicks in each split that has any of its traffic."""
        if segment not in self._subsets:
            self._subsets[segment] = {
                name: self._select_split(name, *segment)
                for name in self.splits
                if segment[1] in self._list_values(name, segment[0])
            }
        return self._subsets[segment]
