"""Builds training targets from the logged order, without using clicks."""

import numpy as np

from ltr_cli.core.arrays import divide_or_default, repeat_segments, sum_segments
from ltr_cli.debiasing.evidence import ClickData
from ltr_cli.rankers.objective import Targets
from ltr_cli.rankers.task import FeatureView

_MAX_SAMPLE_ROWS = 20_000


def build_logged_order(clicks: ClickData) -> tuple[FeatureView, Targets]:
    """Samples queries, and labels each candidate with the normal score of its mean rank.

    Candidates that were never shown share the ranks below the last one shown.
    """
    from scipy.special import ndtri

    issued_queries = np.flatnonzero(sum_segments(clicks.log.shown, clicks.log.offsets))
    stride = max(1, int(np.diff(clicks.log.offsets)[issued_queries].sum()) // _MAX_SAMPLE_ROWS)
    log, rows = clicks.log.take(issued_queries[:: min(stride, max(1, len(issued_queries) // 200))])
    candidate_counts = repeat_segments(np.diff(log.offsets), log.offsets)
    impressions = log.by_row(log.impressions)
    sessions = repeat_segments(log.query_sessions, log.offsets)
    page_lengths = repeat_segments(sum_segments(impressions, log.offsets), log.offsets) / sessions
    unshown_sessions = np.maximum(sessions - impressions, 0)
    rank_sums = (
        log.by_row(log.impressions * log.ranks)
        + unshown_sessions * (page_lengths + 1 + candidate_counts) / 2
    )
    ranks = divide_or_default(rank_sums, impressions + unshown_sessions)
    slot_counts = np.maximum(
        candidate_counts, repeat_segments(np.maximum.reduceat(ranks, log.offsets[:-1]), log.offsets)
    )
    inputs = FeatureView(clicks.documents.features, log.offsets, clicks.normaliser, rows)
    return inputs, Targets.from_labels(-ndtri((ranks - 0.5) / slot_counts), log.offsets)
