"""Diagnoses whether a log identifies position bias."""

from typing import Literal, NamedTuple

import numpy as np

from ltr_cli.clicks.log import ClickLog
from ltr_cli.core.formatting import format_truncated
from ltr_cli.debiasing import interventions
from ltr_cli.debiasing.propensity import MIN_INTERVENTION_CLICKS, select_propensity_method


class Diagnosis(NamedTuple):
    identifiable: Literal["yes", "partly", "by model", "no"]
    method: str | None
    """The method that `propensity: estimated` selects."""
    reason: str
    ranks_not_identified: list[int]
    """The ranks that no shuffle or change of rank connects to rank 1."""


def diagnose_identifiability(log: ClickLog, has_features: bool) -> Diagnosis:
    is_shown = log.sum_by_rank(log.impressions) > 0
    lower_ranks = (np.flatnonzero(is_shown[1:]) + 2).tolist()
    if not log.clicks[log.ranks == 1].any():
        return Diagnosis("no", None, "Rank 1 has no click to compare the others with.", lower_ranks)
    if not lower_ranks:
        return Diagnosis("no", None, "Only rank 1 is ever shown.", lower_ranks)
    method = select_propensity_method(log, has_features)
    if method == "regression":
        cause = "Too few clicks come from shuffled pages, or from documents seen at several ranks"
        if has_features:
            reason = (
                f"{cause}. Rank and relevance can be separated only through the features, so the "
                "curve is wrong if production uses anything else. `ltr clicks plan-exploration` "
                "sizes an experiment that identifies it."
            )
            return Diagnosis("by model", method, reason, lower_ranks)
        hint = "Shuffle some traffic; or give features, for an estimate that rests on a model."
        return Diagnosis("no", None, f"{cause}. {hint}", lower_ranks)
    if method == "randomisation":
        estimate, source = interventions.estimate_by_randomisation(log), "on shuffled pages"
    else:
        estimate = interventions.estimate_by_all_pairs(log)
        source = "on documents seen at several ranks, if relevance did not change with the rank"
    missing_ranks = (np.flatnonzero(np.isnan(estimate.curve) & is_shown) + 1).tolist()
    reason = f"From {estimate.clicks.sum():,.0f} clicks {source}."
    if (median_clicks := np.median(estimate.clicks[is_shown])) < MIN_INTERVENTION_CLICKS:
        reason += (
            f" The median rank has {median_clicks:,.0f}, so expect a noisy curve, and smooth it."
        )
    if missing_ranks:
        reason += f" Nothing connects these ranks to rank 1: {format_truncated(missing_ranks, 12)}."
    return Diagnosis("partly" if missing_ranks else "yes", method, reason, missing_ranks)
