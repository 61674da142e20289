"""Refuses a log's feature whose values float32 merges, such as timestamps seconds apart."""

import numpy as np
import polars as pl

from ltr_cli.click_logs.log_table import LogTable
from ltr_cli.core.errors import UserError
from ltr_cli.data.dataset import Columns
from ltr_cli.data.features.encoding import build_feature_expressions
from ltr_cli.data.features.precision import MIN_REFUSED_FRACTION, find_merged_values

MAX_SAMPLE_CELL_COUNT = 100_000
ASSUMED_LIST_LENGTH = 10
_LIST_ROLES = ("page_view", "session", "user", "query")


def validate_feature_precision(log_table: LogTable, columns: Columns, batch: pl.DataFrame) -> None:
    """Compares the values that the first rows of `batch` have within each list of results."""
    sample = batch.head(max(ASSUMED_LIST_LENGTH, MAX_SAMPLE_CELL_COUNT // columns.feature_count))
    if "doc" not in log_table.columns or sample.is_empty():
        return
    if names := [log_table.columns[role] for role in _LIST_ROLES if role in log_table.columns]:
        list_keys = sample.select(*dict.fromkeys(names)).hash_rows().to_numpy()
    else:  # A table of documents has no lists, so take rows at equal intervals.
        list_keys = np.arange(len(sample)) % max(1, len(sample) // ASSUMED_LIST_LENGTH)
    list_indices = np.unique(list_keys, return_inverse=True)[1]
    for column in sample.select(build_feature_expressions(log_table.table, columns)):
        fraction, pair = find_merged_values(column.to_numpy(), list_indices)
        if fraction >= MIN_REFUSED_FRACTION:
            raise UserError(
                f"{log_table.table.path}: float32 merges {fraction:.0%} of the adjacent values of "
                f"feature {column.name!r} within lists, such as {pair[0]:.16g} and {pair[1]:.16g}. "
                f"Subtract a constant such as {np.nanmin(column.to_numpy()):.16g} from it, here "
                "and at prediction, or remove it from the features"
            )
