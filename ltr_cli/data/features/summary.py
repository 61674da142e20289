"""Summary statistics of ranking data, for `ltr data check`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ltr_cli.core.arrays import split_row_blocks
from ltr_cli.data.dataset import Columns, Split
from ltr_cli.data.features.leakage import find_overlaps
from ltr_cli.data.features.query_index import BLOCK_ROW_COUNT, QueryIndex


class _SplitStatistics:
    """The statistics of one split, in a form that can be combined across splits."""

    def __init__(self, split: Split) -> None:
        features = split.documents.features
        self.labels = split.labels
        self.sizes = np.diff(split.offsets)
        self.max_labels = np.maximum.reduceat(split.labels, split.offsets[:-1])
        self.minima = np.fmin.reduce(features)
        self.maxima = np.fmax.reduce(features)
        blocks = split_row_blocks(len(features), BLOCK_ROW_COUNT)
        self.missing_counts = np.sum([np.isnan(features[rows]).sum(0) for rows in blocks], axis=0)


def _combine_statistics(splits: Sequence[_SplitStatistics], columns: Columns) -> dict[str, Any]:
    labels = np.concatenate([split.labels for split in splits])
    sizes = np.concatenate([split.sizes for split in splits])
    minima = np.fmin.reduce([split.minima for split in splits])
    maxima = np.fmax.reduce([split.maxima for split in splits])
    missing_counts = np.sum([split.missing_counts for split in splits], axis=0)
    names = columns.ids or columns.names or []
    grades, counts = np.unique(labels[labels >= 0], return_counts=True)
    return {
        "rows": len(labels),
        "queries": len(sizes),
        "features": columns.feature_count,
        "grades": {
            np.format_float_positional(abs(grade), trim="-"): int(count)
            for grade, count in zip(grades, counts, strict=True)
        },
        "unjudged_rows": int((labels < 0).sum()),
        "list_lengths": {
            "min": int(sizes.min()),
            "median": float(np.median(sizes)),
            "mean": float(sizes.mean()),
            "max": int(sizes.max()),
        },
        "queries_without_relevant": sum(int((split.max_labels <= 0).sum()) for split in splits),
        "missing_values": {
            str(names[index]): int(missing_counts[index])
            for index in np.flatnonzero(missing_counts)
        },
        "constant_features": [names[index] for index in np.flatnonzero(~(minima < maxima))],
    }


def summarise_splits(indices: Mapping[str, QueryIndex], id_scope: str | None) -> dict[str, Any]:
    """Returns the statistics of all splits together and of each, and their shared queries."""
    columns = next(iter(indices.values())).columns
    statistics = {name: _SplitStatistics(index.build_split()) for name, index in indices.items()}
    return _combine_statistics(list(statistics.values()), columns) | {
        "splits": {
            name: _combine_statistics([split], columns) for name, split in statistics.items()
        },
        "overlap": [
            {
                "splits": [overlap.first_split, overlap.second_split],
                "query_ids": overlap.query_ids.tolist(),
            }
            for overlap in find_overlaps(indices, id_scope)
        ],
    }
