"""Finds inferred features that reveal the label, whatever their names."""

import numpy as np

from ltr_cli.core.arrays import Bools, Floats, compute_segment_ids
from ltr_cli.core.formatting import format_truncated
from ltr_cli.core.progress import log_warning
from ltr_cli.core.rng import create_rng
from ltr_cli.data.dataset import Columns, Split

SAMPLE_PAIR_COUNT = 10_000
MIN_PAIR_COUNT = 20
MIN_SEPARATED_FRACTION = 0.3
MIN_ROWS_PER_VALUE = 10
MIN_CONCORDANCE = 0.995


def _mark_recoded_labels(features: Floats, labels: Floats) -> Bools:
    """Marks the features with a few values, each of which has one label, in any order."""
    is_recoded = np.zeros(features.shape[1], bool)
    _, grade_counts = np.unique(labels, return_counts=True)
    if len(labels) - grade_counts.max(initial=0) < MIN_PAIR_COUNT:
        return is_recoded
    max_value_count = min(2 * len(grade_counts), len(labels) // MIN_ROWS_PER_VALUE)
    for index, column in enumerate(features.T):
        values, first_rows, codes = np.unique(column, return_index=True, return_inverse=True)
        is_recoded[index] = (
            len(values) <= max_value_count and (labels[first_rows][codes] == labels).all()
        )
    return is_recoded


def report_label_leakage(split: Split, columns: Columns) -> None:
    """Warns of a feature that orders every pair it separates as the labels do, or in reverse.

    Pairs are sampled among the documents of a query that have different labels; those with an
    irrelevant document are also tested alone. A missing value counts as the lowest, since an
    outcome such as revenue is often present only after a click.
    """
    rng, labels, offsets = create_rng(0, "label leakage"), split.labels, split.offsets
    first = rng.integers(len(labels), size=SAMPLE_PAIR_COUNT)
    queries = compute_segment_ids(offsets)[first]
    pairs = np.stack([first, rng.integers(offsets[queries], offsets[queries + 1])])
    pairs = pairs[:, (labels[pairs[0]] > labels[pairs[1]]) & (labels[pairs[1]] >= 0)]
    higher, lower = np.unique(pairs, axis=1)
    features = split.documents.features
    higher_values, lower_values = (np.fmax(features[rows], -np.inf) for rows in (higher, lower))
    agreements = np.stack([higher_values > lower_values, higher_values < lower_values])
    is_leak = np.zeros(features.shape[1], bool)
    for mask in (np.ones(len(higher), bool), labels[lower] == 0):
        counts = agreements[:, mask].sum(axis=1)
        separated = counts.sum(axis=0)
        is_informative = separated >= max(MIN_PAIR_COUNT, MIN_SEPARATED_FRACTION * len(higher))
        is_leak |= is_informative & (counts.max(axis=0) >= MIN_CONCORDANCE * separated)
    rows = np.unique(first[labels[first] >= 0])
    is_leak |= _mark_recoded_labels(features[rows], labels[rows])
    if is_leak.any() and columns.names:
        names = [columns.names[index] for index in np.flatnonzero(is_leak)]
        log_warning(
            f"possible label leakage: {format_truncated(names, 20)} predicts the label exactly. "
            "Add a column that is unknown at ranking time to "
            "dataset.columns.ignore, or confirm the features in dataset.columns.features"
        )
