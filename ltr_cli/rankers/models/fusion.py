"""Rank aggregation. Each feature is a rank in one input list: 1 is best, and NaN is absent."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ltr_cli.core.arrays import Floats, compute_segment_ids, repeat_segments
from ltr_cli.core.progress import log_warning
from ltr_cli.evaluation.ordering import sort_by_score
from ltr_cli.rankers.models.linear import Linear
from ltr_cli.rankers.task import FeatureView, TrainingResult, TrainingTask

RRF_CONSTANT = 60
_BORDA, _RECIPROCAL, _PRESENT = range(3)


@dataclass(frozen=True)
class Fusion(Linear):
    """A linear model over each list's Borda points, reciprocal rank and presence."""

    kind: ClassVar[str] = "fusion"

    @staticmethod
    def build_design_matrix(inputs: FeatureView) -> Floats:
        ranks, offsets = inputs.get_raw_features(), inputs.offsets
        is_present, query_ids = ~np.isnan(ranks), compute_segment_ids(offsets)
        ranks = np.where(is_present, ranks, np.inf)
        votes = np.zeros((3, *ranks.shape), np.float32)
        for column, values in enumerate(ranks.T):
            order = sort_by_score(-values, offsets)
            sorted_ranks = values[order]
            tie_groups = np.cumsum(
                np.r_[False, (sorted_ranks[1:] != sorted_ranks[:-1]) | (np.diff(query_ids) > 0)]
            )
            # Documents of equal rank share their points, so row order never matters.
            mean_positions = (
                np.bincount(tie_groups, np.arange(len(tie_groups))) / np.bincount(tie_groups)
            )[tie_groups]
            points = repeat_segments(offsets[1:], offsets) - mean_positions
            votes[_BORDA, order, column] = points / repeat_segments(np.diff(offsets), offsets)
        votes[_BORDA] *= is_present
        votes[_RECIPROCAL] = RRF_CONSTANT / (RRF_CONSTANT + np.maximum(ranks, 0))
        votes[_PRESENT] = is_present
        return np.hstack(list(votes))

    @classmethod
    def fit(cls, task: TrainingTask) -> TrainingResult:
        _warn_unless_ranks(task.train)
        return super().fit(task)


def _warn_unless_ranks(inputs: FeatureView) -> None:
    """A rank is a non-negative integer, or the mean of tied ranks."""
    values = inputs.get_raw_features()
    if (values < 0).any() or (values % 0.5 > 0).any():
        log_warning(
            "rank aggregation reads each feature as a rank, where smaller is better, but some "
            "values are negative or fractional. To combine scores, use `model: linear`"
        )


def _build_unweighted_fusion(task: TrainingTask, vote_kind: int) -> TrainingResult:
    _warn_unless_ranks(task.train)
    weights = np.zeros((3, task.train.source.shape[1]))
    weights[vote_kind] = 1 if task.train.excluded is None else ~task.train.excluded
    model = Fusion(np.append(weights, 0))
    return TrainingResult(model, model.score(task.valid), [])


def fit_borda(task: TrainingTask) -> TrainingResult:
    """Borda count: sum over lists of (n + 1 - rank) / n for n documents; 0 where absent."""
    return _build_unweighted_fusion(task, _BORDA)


def fit_reciprocal_rank_fusion(task: TrainingTask) -> TrainingResult:
    """Reciprocal rank fusion: sum over lists of 60 / (60 + rank) (Cormack et al. 2009)."""
    return _build_unweighted_fusion(task, _RECIPROCAL)
