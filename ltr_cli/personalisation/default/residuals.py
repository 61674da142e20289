"""Click residuals, and the per-user statistics that are computed from them."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ltr_cli.core.arrays import (
    Bools,
    Floats,
    Ints,
    compute_segment_ids,
    select_segments,
    split_row_blocks,
)
from ltr_cli.core.kernels import compile_vectorised_kernel
from ltr_cli.core.threads import map_parallel
from ltr_cli.personalisation.histories import Histories, concatenate_ranges
from ltr_cli.rankers.losses.pointwise import center_segments_by_weight

_BLOCK_HISTORIES = 1024


@dataclass(frozen=True)
class ClickResiduals:
    """Page p owns the slots offsets[p]:offsets[p + 1]. Its `values` sum to 0."""

    offsets: Ints
    rows: Ints
    examination: Floats
    values: Floats
    """click - examination * (predicted click rate + the page's intercept)."""

    @classmethod
    def from_clicks(
        cls, offsets: Ints, rows: Ints, examination: Floats, clicks: Bools, predictions: Floats
    ) -> Self:
        """`predictions` holds each slot's click rate once examined."""
        errors = center_segments_by_weight(clicks / examination - predictions, examination, offsets)
        values = (examination * errors).astype(np.float32)
        return cls(offsets, rows, examination.astype(np.float32), values)

    @classmethod
    def from_histories(
        cls, histories: Histories, click_rates: Floats, pages: Ints | None = None
    ) -> Self:
        """`click_rates` holds one prediction per row. `pages` defaults to every page."""
        slots: Ints | slice = slice(None)
        offsets = histories.offsets
        if pages is not None:
            slots, offsets = select_segments(offsets, pages)
        rows, examination = histories.rows[slots], histories.propensities[slots]
        return cls.from_clicks(
            offsets, rows, examination, histories.clicks[slots], click_rates[rows]
        )

    def take(self, pages: Ints) -> Self:
        slots, offsets = select_segments(self.offsets, pages)
        return type(self)(offsets, self.rows[slots], self.examination[slots], self.values[slots])

    @property
    def noise_variance(self) -> float:
        """The variance of a residual per unit of examination."""
        squares = np.square(self.values).sum(dtype=np.float64)
        return float(squares / self.examination.sum(dtype=np.float64)) or 1.0


@compile_vectorised_kernel
def _accumulate_normal_equations(
    design: Floats,
    offsets: Ints,
    rows: Ints,
    examination: Floats,
    residuals: Floats,
    starts: Ints,
    stops: Ints,
    matrices: Floats,
    vectors: Floats,
) -> None:
    size = design.shape[1]
    mean, centred = np.empty(size), np.empty(size)
    for history in range(len(starts)):
        for page in range(starts[history], stops[history]):
            mean[:] = 0
            total = 0.0
            for slot in range(offsets[page], offsets[page + 1]):
                total += examination[slot]
                for i in range(size):
                    mean[i] += examination[slot] * design[rows[slot], i]
            for slot in range(offsets[page], offsets[page + 1]):
                for i in range(size):
                    centred[i] = design[rows[slot], i] - mean[i] / total
                for i in range(size):
                    vectors[history, i, 0] += residuals[slot] * centred[i]
                    matrix_row, weight = matrices[history, i], examination[slot] * centred[i]
                    for j in range(size):
                        matrix_row[j] += weight * centred[j]


def solve_user_weights(
    design: Floats, residuals: ClickResiduals, starts: Ints, stops: Ints
) -> Floats:
    """Returns the posterior mean weights, (histories, columns), of the pages starts[i]:stops[i].

    It solves (I + Z' E Z) w = Z' r, where Z holds the rows of `design` centred within each page,
    E their examination and r their residuals. `design` is scaled to make the prior N(0, I).
    """
    size = design.shape[1]
    slot_data = residuals.offsets, residuals.rows, residuals.examination, residuals.values

    def solve_block(block: slice) -> Floats:
        history_count = len(starts[block])
        matrices = np.tile(np.eye(size), (history_count, 1, 1))
        vectors = np.zeros((history_count, size, 1))
        _accumulate_normal_equations(
            design, *slot_data, starts[block], stops[block], matrices, vectors
        )
        return np.linalg.solve(matrices, vectors)[..., 0].astype(np.float32)

    return np.concatenate(
        map_parallel(solve_block, split_row_blocks(len(starts), _BLOCK_HISTORIES))
    )


def sum_history_by_item(
    residuals: ClickResiduals,
    starts: Ints,
    stops: Ints,
    row_items: Ints,
    rows: Ints,
    histories: Ints,
) -> Floats:
    """Returns the residual and examination sums of the item of `rows[i]` in `histories[i]`."""
    slots, offsets = concatenate_ranges(residuals.offsets[starts], residuals.offsets[stops])
    item_count = int(row_items.max()) + 1
    history_keys = compute_segment_ids(offsets) * item_count + row_items[residuals.rows[slots]]
    keys, groups = np.unique(history_keys, return_inverse=True)
    indices = find_sorted_indices(keys, histories * item_count + row_items[rows])
    slot_values = residuals.values[slots], residuals.examination[slots]
    return np.array([np.bincount(groups, values, len(keys) + 1)[indices] for values in slot_values])


def find_sorted_indices(sorted_keys: NDArray[Any], keys: NDArray[Any]) -> Ints:
    """Returns the index of each key, or `len(sorted_keys)` for one that is absent."""
    indices = np.searchsorted(sorted_keys, keys)
    is_present = np.searchsorted(sorted_keys, keys, "right") > indices
    return np.where(is_present, indices, len(sorted_keys))
