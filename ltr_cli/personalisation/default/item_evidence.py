"""What users did with an item before a page was shown. No later click reaches a page."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ltr_cli.core.arrays import (
    Floats,
    Ints,
    compute_offsets,
    repeat_segments,
    select_segments,
)
from ltr_cli.core.kernels import compile_kernel
from ltr_cli.personalisation.default.residuals import ClickResiduals
from ltr_cli.personalisation.default.tastes import compute_page_covariance, compute_whitening
from ltr_cli.personalisation.histories import Histories

FACTOR_COUNT = 8
_SNAPSHOT_COUNT = 8
_FACTOR_SHRINKAGE = 10.0
_FACTOR_PRIOR_VARIANCE = 0.1
"""Relative to the noise of one page. The learner's coefficient rescales the resulting score."""
_MAX_FACTOR_PAGES = 200_000


@compile_kernel
def _sum_earlier_pages(
    offsets: Ints,
    rows: Ints,
    examination: Floats,
    residuals: Floats,
    row_items: Ints,
    times: Floats,
    source_pages: Ints,
    target_pages: Ints,
    output_starts: Ints,
    totals: Floats,
    output: Floats,
) -> None:
    """Both lists of pages are in time order. `totals` starts at 0, with one row per item."""
    next_source = 0
    for index in range(len(target_pages)):
        page = target_pages[index]
        while next_source < len(source_pages) and times[source_pages[next_source]] < times[page]:
            source = source_pages[next_source]
            for slot in range(offsets[source], offsets[source + 1]):
                totals[row_items[rows[slot]], 0] += residuals[slot]
                totals[row_items[rows[slot]], 1] += examination[slot]
            next_source += 1
        for step in range(offsets[page + 1] - offsets[page]):
            item = row_items[rows[offsets[page] + step]]
            output[0, output_starts[index] + step] = totals[item, 0]
            output[1, output_starts[index] + step] = totals[item, 1]


def estimate_item_shrinkage(residuals: ClickResiduals, row_items: Ints) -> float:
    """Returns noise variance / item variance: the examination that the prior is worth."""
    items = row_items[residuals.rows]

    def sum_pair_products(values: Floats) -> float:
        return float(
            np.square(np.bincount(items, values)).sum() - np.square(values, dtype=np.float64).sum()
        )

    item_variance = sum_pair_products(residuals.values) / (
        sum_pair_products(residuals.examination) or 1
    )
    return float(np.clip(residuals.noise_variance / max(item_variance, 1e-9), 1, 1000))


@dataclass(frozen=True)
class ItemEvidence:
    histories: Histories
    residuals: ClickResiduals
    source_pages: Ints
    """The training pages, whose clicks may be used for pages of a later time."""
    start_times: Floats
    """The times at which episodes start. Their quantiles are the times of the factor snapshots."""

    @cached_property
    def _sorted_pages(self) -> Ints:
        return self.source_pages[np.argsort(self.histories.times[self.source_pages], kind="stable")]

    def sum_before(self, pages: Ints, row_items: Ints) -> Floats:
        """Returns the item's earlier residual and examination sums, (2, slots of `pages`)."""
        residuals, times = self.residuals, self.histories.times
        offsets = compute_offsets(np.diff(residuals.offsets)[pages])
        order, output = np.argsort(times[pages]), np.empty((2, offsets[-1]), np.float32)
        slot_data = residuals.offsets, residuals.rows, residuals.examination, residuals.values
        page_data = times, self._sorted_pages, pages[order], offsets[order]
        _sum_earlier_pages(
            *slot_data, row_items, *page_data, np.zeros((row_items.max() + 1, 2)), output
        )
        return output

    @cached_property
    def snapshots(self) -> dict[float, Floats]:
        """The document factors by time, in ascending order."""
        shares = np.arange(_SNAPSHOT_COUNT) / _SNAPSHOT_COUNT
        times = np.unique(np.quantile(self.start_times, shares, method="lower"))
        return {float(time): self.compute_factors(time) for time in times}

    def compute_factors(self, time: float) -> Floats:
        """Returns (documents, factors) from an SVD of the user by document clicks before `time`."""
        from scipy.sparse import csr_array
        from sklearn.utils.extmath import randomized_svd

        histories, items = self.histories, self.histories.items
        page_count = np.searchsorted(histories.times[self._sorted_pages], time)
        pages = self._sorted_pages[:page_count][-_MAX_FACTOR_PAGES:]
        slots, offsets = select_segments(histories.offsets, pages)
        factors = np.zeros((len(items.doc_ids), FACTOR_COUNT), np.float32)
        if not (clicks := histories.clicks[slots]).any():
            return factors
        page_users = np.searchsorted(histories.user_offsets, pages, "right")
        users = repeat_segments(np.unique(page_users, return_inverse=True)[1], offsets)
        documents = items.row_docs[histories.rows[slots]]
        user_scale, doc_scale = (
            1 / np.sqrt(np.bincount(indices) + _FACTOR_SHRINKAGE) for indices in (users, documents)
        )
        users, documents = users[clicks], documents[clicks]
        shape = len(user_scale), len(doc_scale)
        matrix = csr_array((user_scale[users] * doc_scale[documents], (users, documents)), shape)
        components = randomized_svd(matrix, FACTOR_COUNT, n_iter=4, random_state=0)[2]
        factors[: len(doc_scale), : len(components)] = components.T * doc_scale[:, None]
        sample = self.residuals.take(pages)
        covariance = compute_page_covariance(
            factors, replace(sample, rows=items.row_docs[sample.rows])
        )
        whitening = compute_whitening(covariance)[1] * np.sqrt(_FACTOR_PRIOR_VARIANCE)
        padding = (0, 0), (0, FACTOR_COUNT - whitening.shape[1])
        return np.asarray(factors @ np.pad(whitening, padding), np.float32)
