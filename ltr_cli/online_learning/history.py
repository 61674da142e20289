"""Sums the click logs of successive batches on the same documents."""

from collections.abc import Iterator, Sequence
from dataclasses import fields, replace

import numpy as np

from ltr_cli.clicks.bias import Bias, BrowsingProbabilities
from ltr_cli.clicks.log import ClickLog, ResultLists, aggregate_cells
from ltr_cli.core.arrays import Ints, compute_offsets

type Batch = tuple[ClickLog, Bias]


def merge_counts(batches: Sequence[Batch]) -> Batch:
    """Returns the summed cell counts, and each rank's bias averaged over its impressions."""
    return _merge_cells(batches)[0]


def merge_batches(batches: Sequence[Batch]) -> Batch:
    """As `merge_counts`, but also keeps lists, sessions and each cell's browsing probabilities."""
    (merged_log, merged_bias), cell_maps = _merge_cells(batches)
    logs = [log for log, _ in batches]
    parts = [(log.lists, cells) for log, cells in zip(logs, cell_maps, strict=True) if log.lists]
    merged_lists = ResultLists(
        compute_offsets(np.concatenate([np.diff(lists.offsets) for lists, _ in parts])),
        np.concatenate([cells[lists.cells] for lists, cells in parts]),
        np.concatenate([lists.clicks for lists, _ in parts]),
    )

    def iterate_sessions() -> Iterator[ResultLists]:
        for log, cells in zip(logs, cell_maps, strict=True):
            for block in log.iterate_session_blocks():
                yield replace(block, cells=cells[block.cells].astype(np.int32))

    _, first_records = np.unique(np.concatenate(cell_maps), return_index=True)
    browsing = BrowsingProbabilities(
        *(
            np.concatenate([getattr(bias.browsing, field.name) for _, bias in batches])[
                first_records
            ]
            for field in fields(BrowsingProbabilities)
        )
    )
    merged_log = replace(merged_log, lists=merged_lists, sessions=iterate_sessions)
    return merged_log, replace(merged_bias, browsing=browsing)


def _merge_cells(batches: Sequence[Batch]) -> tuple[Batch, list[Ints]]:
    """Also returns, for each batch, the merged cell of each of its cells."""
    logs = [log for log, _ in batches]
    columns = (
        np.concatenate([getattr(log, name) for log in logs])
        for name in ("rows", "ranks", "impressions", "clicks", "randomised")
    )
    query_sessions = np.sum([log.query_sessions for log in logs], axis=0)
    merged_log, cells = aggregate_cells(logs[0].offsets, query_sessions, *columns)
    sums = np.zeros((2, merged_log.depth))
    for log, bias in batches:
        sums[:, : log.depth] += log.sum_by_rank(log.impressions) * [bias.examination, bias.offset]
    examination, offset = sums / merged_log.sum_by_rank(merged_log.impressions)
    cell_maps = np.split(cells, np.cumsum([len(log.rows) for log in logs])[:-1])
    return (merged_log, Bias("known", examination, offset)), cell_maps
