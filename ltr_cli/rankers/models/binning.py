"""Bins raw features into LightGBM datasets."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ltr_cli.core.arrays import Floats, Ints
from ltr_cli.core.kernels import compile_kernel
from ltr_cli.core.rng import create_rng
from ltr_cli.core.threads import get_thread_count
from ltr_cli.rankers.task import FeatureView

if TYPE_CHECKING:
    import lightgbm

BIN_SAMPLE_SIZE = 20_000
"""The number of random rows from which bin boundaries are computed."""
MIN_SAMPLE_COUNT = 12
"""A value with fewer rows in one sample may have none in another."""
MIN_COMMON_COUNT = BIN_SAMPLE_SIZE // 100
MAX_OUTLIERS_PER_SIDE = 16


@compile_kernel
def _collect_outlier_rows(features: Floats, low: Floats, high: Floats, outliers: Ints) -> None:
    """Fills `outliers`, (features, 3, limit), with rows below `low`, above `high`, and missing."""
    counts = np.zeros(outliers.shape[:2], np.int64)
    for row in range(len(features)):
        values = features[row]
        for column in range(len(values)):
            value = values[column]
            if not low[column] <= value <= high[column]:
                side = 2 if value != value else int(value > high[column])
                if counts[column, side] < outliers.shape[2]:
                    outliers[column, side, counts[column, side]] = row
                    counts[column, side] += 1


def select_rare_value_sample(features: Floats) -> Ints | None:
    """Returns a sample of rows that includes the rare values, or None if there is none.

    A rare value is a missing one in a column that seldom has any, or one beyond a common extreme
    value, such as the 1 of a flag. Without it in the sample, it would share its neighbour's bin.
    """
    rows = create_rng(0, "bins").choice(len(features), BIN_SAMPLE_SIZE, replace=False)
    sample = np.sort(features[np.sort(rows)].T.copy())  # (features, rows), with NaN last.
    counts = np.count_nonzero(~np.isnan(sample), axis=1)

    def get_sorted_values(indices: Ints | int) -> Floats:
        return np.asarray(sample[np.arange(len(sample)), np.clip(indices, 0, counts - 1)])

    low, high = get_sorted_values(MIN_SAMPLE_COUNT), get_sorted_values(counts - MIN_SAMPLE_COUNT)
    is_seldom_present = counts < 2 * MIN_SAMPLE_COUNT
    low[is_seldom_present] = np.inf  # Every value that is present is an outlier.
    outliers = np.full((len(sample), 3, MAX_OUTLIERS_PER_SIDE), -1)
    _collect_outlier_rows(features, low, high, outliers)
    is_rare = np.column_stack(
        [
            is_seldom_present | (low == get_sorted_values(MIN_COMMON_COUNT)),
            is_seldom_present | (high == get_sorted_values(counts - MIN_COMMON_COUNT)),
            counts > BIN_SAMPLE_SIZE - MIN_SAMPLE_COUNT,
        ]
    )
    rare_rows = outliers[is_rare[:, :, None] & (outliers >= 0)]
    return np.union1d(rows, rare_rows) if len(rare_rows) else None


@compile_kernel
def _hash_columns(bits: Ints, hashes: Ints) -> None:
    for row in range(len(bits)):
        values = bits[row]
        for column in range(len(values)):
            mixed = (hashes[column] ^ values[column]) * np.uint64(0x9E3779B97F4A7C15)
            hashes[column] = mixed ^ (mixed >> np.uint64(32))


def sort_columns_by_content(features: Floats) -> Ints:
    """Returns a column order that does not depend on the given one.

    LightGBM draws features and thresholds, and breaks ties, by column index.
    """
    hashes = np.zeros(features.shape[1], np.uint64)
    _hash_columns(np.require(features, np.float32, ["C", "W"]).view(np.uint32), hashes)
    return np.argsort(hashes, kind="stable")


@dataclass(frozen=True)
class _ReorderedRows:
    """A `lightgbm.Sequence`, which reorders the columns one block of rows at a time."""

    features: Floats
    column_order: Ints
    batch_size: int = 8192

    def __len__(self) -> int:
        return len(self.features)

    def __getitem__(self, rows: int | slice) -> Floats:
        values = self.features[rows].take(self.column_order, axis=-1)
        return values if isinstance(rows, slice) else values.astype(np.float64)


@dataclass(frozen=True)
class BinnedData:
    dataset: lightgbm.Dataset
    column_order: Ints
    """The ranker's column for each of the dataset's."""
    training_data: BinnedData | None


def get_binned_data(
    inputs: FeatureView, bin_count: int, training_data: BinnedData | None = None
) -> BinnedData:
    """Returns the cached bins of `inputs`. Validation data takes those of `training_data`."""
    key = bin_count, training_data is None
    if key not in inputs.binned or inputs.binned[key].training_data is not training_data:
        inputs.binned[key] = _bin_features(inputs.get_raw_features(), bin_count, training_data)
    return cast(BinnedData, inputs.binned[key])


def _bin_features(features: Floats, bin_count: int, training_data: BinnedData | None) -> BinnedData:
    import lightgbm

    lightgbm.Sequence.register(_ReorderedRows)
    reference: lightgbm.Dataset | None
    if training_data:
        reference, order = training_data.dataset, training_data.column_order
        parameters = training_data.dataset.params or {}
    else:
        reference, order = None, sort_columns_by_content(features)
        parameters = {
            "max_bin": bin_count,
            "bin_construct_sample_cnt": BIN_SAMPLE_SIZE,
            "min_data_in_bin": 1,
            "feature_pre_filter": False,
            "is_enable_sparse": False,
            "data_random_seed": 1,
            "num_threads": get_thread_count(),
            "verbosity": -1,
        }
        rows = select_rare_value_sample(features) if len(features) > BIN_SAMPLE_SIZE else None
        if rows is not None:  # Only then, because a dataset with a reference trains more slowly.
            parameters["bin_construct_sample_cnt"] = len(rows)
            reference = lightgbm.Dataset(features[np.ix_(rows, order)], params=parameters)
    # A dataset from a Sequence ignores `verbosity` and warns on stdout, so an empty one sets it.
    lightgbm.Dataset(np.zeros((1, 1)), params={"verbosity": -1}).construct()
    sequence: Any = _ReorderedRows(features, order)
    dataset = lightgbm.Dataset(sequence, reference=reference, params=parameters)
    return BinnedData(dataset.construct(), order, training_data)


def restore_column_order(text: str, column_order: Ints) -> str:
    """Rewrites the model file of a `BinnedData` so that it reads the ranker's columns."""

    def rewrite_line(match: re.Match[str]) -> str:
        key, values = match[1], match[2].split()
        if key == "tree_sizes":  # Optional byte counts, which the rewrite invalidates.
            return ""
        if key == "split_feature":
            values = [str(column_order[int(value)]) for value in values]
        else:
            values = [values[index] for index in np.argsort(column_order)]
        return f"{key}={' '.join(values)}\n"

    text = re.sub(r"(?m)^feature_importances:\n(.+\n)*", "", text)
    return re.sub(
        r"(?m)^(tree_sizes|split_feature|feature_infos|monotone_constraints)=(.*)\n",
        rewrite_line,
        text,
    )
