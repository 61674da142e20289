"""Definitions of segments that logs and labelled data share."""

import numpy as np

from ltr_cli.core.arrays import Floats
from ltr_cli.core.errors import UserError
from ltr_cli.core.progress import log_info
from ltr_cli.data.dataset import Texts

MAX_SEGMENT_COUNT = 50
MISSING_SEGMENT = "(missing)"
QUERY_FREQUENCY = "query_frequency"
"""A segment column that is derived, unless the data has a column of this name."""
FREQUENCY_CLASSES = ("head", "torso", "tail")


def validate_segment_count(count: int, key: str) -> None:
    if count > MAX_SEGMENT_COUNT:
        raise UserError(
            f"{key} gives {count:,} segments, past the limit of {MAX_SEGMENT_COUNT}. Choose "
            "columns with fewer values"
        )


def classify_frequencies(frequencies: Floats, unit: str) -> Texts:
    """Returns each query's class. Each class has about a third of the total of `frequencies`.

    Queries of equal frequency share a class: the one that contains the midpoint of their total.
    """
    _, groups = np.unique(-frequencies, return_inverse=True)
    shares = np.bincount(groups, frequencies) / frequencies.sum()
    indices = np.searchsorted([1 / 3, 2 / 3], np.cumsum(shares) - shares / 2)[groups]
    descriptions = [
        f"{name} has {len(values):,} queries ({unit}: {values.min():,.10g} to {values.max():,.10g})"
        for index, name in enumerate(FREQUENCY_CLASSES)
        if len(values := frequencies[indices == index])
    ]
    log_info(f"Query frequency: {'; '.join(descriptions)}")
    return np.array(FREQUENCY_CLASSES)[indices]
