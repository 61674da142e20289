"""Estimates examination by rank from a log alone, assuming the position-based model."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ltr_cli.clicks.log import ClickLog
from ltr_cli.core.arrays import Bools, Floats
from ltr_cli.core.errors import UserError
from ltr_cli.debiasing import interventions
from ltr_cli.debiasing.regression import estimate_by_regression
from ltr_cli.debiasing.smoothing import CurveEstimate, Smoothing, smooth_curve

type FeatureLoader = Callable[[], Floats] | None
"""Returns the normalised features of the shown rows, if the log has any."""

MIN_INTERVENTION_CLICKS = 100
"""An intervention is used when this many clicks come from it, or the log has no features."""


def _estimate_by_regression(log: ClickLog, load_features: FeatureLoader) -> CurveEstimate:
    if load_features is None:
        raise UserError(
            "position bias cannot be estimated from this log without features, because no clicked "
            "document was shown at two ranks. Give features, or log some shuffled traffic"
        )
    return estimate_by_regression(log, load_features())


PROPENSITY_METHODS: dict[str, Callable[[ClickLog, FeatureLoader], CurveEstimate]] = {
    "randomisation": lambda log, _: interventions.estimate_by_randomisation(log),
    "all_pairs": lambda log, _: interventions.estimate_by_all_pairs(log),
    "pivot": lambda log, _: interventions.estimate_by_pivot(log),
    "chain": lambda log, _: interventions.estimate_by_chain(log),
    "regression": _estimate_by_regression,
}


class Propensities(NamedTuple):
    method: str
    curve: Floats
    """Relative to rank 1. NaN at a rank that has no estimate, even after smoothing."""
    unsmoothed: Floats
    smoothing: Smoothing

    @property
    def estimable(self) -> Bools:
        """Whether the log identifies each rank. Smoothing interpolates the others."""
        return ~np.isnan(self.unsmoothed)


def select_propensity_method(log: ClickLog, has_features: bool) -> str:
    """Prefers shuffled traffic, then documents shown at several ranks, then regression."""
    min_clicks = min(MIN_INTERVENTION_CLICKS, log.clicks.sum() / 2) if has_features else 1
    if (
        log.clicks[log.randomised].sum() >= min_clicks
        and log.clicks[log.randomised & (log.ranks == 1)].any()
    ):
        return "randomisation"
    if len(log.rows) > log.shown.sum():
        sets = interventions.harvest_interventions(log)
        linked_ranks = np.flatnonzero(interventions.find_ranks_linked_to_top(sets.rates))
        linked_fraction = log.sum_by_rank(log.clicks)[linked_ranks].sum() / log.clicks.sum()
        if (
            sets.clicks[linked_ranks].sum() >= min_clicks
            and len(linked_ranks) > 1
            and (linked_fraction > 0.8 or not has_features)
        ):
            return "all_pairs"
    return "regression"


def select_estimation_log(
    log: ClickLog, pooled: ClickLog | None, method: str, has_features: bool
) -> ClickLog:
    """If each session has separate rows, only `pooled` shows a document at several ranks."""
    if pooled is None or pooled is log:
        return log
    method = select_propensity_method(pooled, has_features) if method == "estimated" else method
    return log if method == "regression" else pooled


def estimate_propensities(
    log: ClickLog,
    load_features: FeatureLoader,
    method: str = "estimated",
    smoothing: Smoothing | None = None,
) -> Propensities:
    if not log.clicks[log.ranks == 1].any():
        raise UserError("position bias cannot be estimated, because rank 1 has no click")
    if method == "estimated":
        method, smoothing = (
            select_propensity_method(log, load_features is not None),
            smoothing or "shrunk",
        )
    estimate = PROPENSITY_METHODS[method](log, load_features)
    if log.depth > 1 and np.isnan(estimate.curve[1:]).all() and method != "regression":
        requirement = (
            "shuffled sessions" if method == "randomisation" else "documents shown at two ranks"
        )
        raise UserError(
            f"propensity `{method}` can estimate no rank, because it needs clicks on "
            f"{requirement}. Use `estimated`, or a logging policy that randomises"
        )
    smoothing = smoothing or "none"
    return Propensities(method, smooth_curve(estimate, smoothing), estimate.curve, smoothing)
