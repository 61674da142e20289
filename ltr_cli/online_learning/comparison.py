"""The statistics of interleaving experiments and A/B tests.

Each estimate is a ratio of sums over sessions. Its variance comes from the delta method, with one
independent term for each cluster: a user, or a session if users are unknown.
"""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from scipy.special import bdtr, ndtri, stdtr, stdtrit

from ltr_cli.core.arrays import Bools, Floats, Ints
from ltr_cli.core.errors import UserError

ALPHA, POWER = 0.05, 0.8
SAMPLE_RATIO_ALPHA = 0.001


@dataclass(frozen=True)
class Inference:
    lower_bound: float
    upper_bound: float
    p_value: float
    sessions_needed: int | None
    """For `POWER` at level `ALPHA` if the true effect equals the estimate; None if that is 0."""


def infer_effect(estimate: float, influences: Floats, clusters: Ints) -> Inference:
    """`influences` has each session's term of the estimate's error. `clusters` count from 0."""
    cluster_sums = np.bincount(clusters, influences)
    degrees_of_freedom = len(cluster_sums) - 1
    if degrees_of_freedom < 1:
        raise UserError("the log has one user or session; an interval needs at least two")
    error = float(np.sqrt(cluster_sums @ cluster_sums * len(cluster_sums) / degrees_of_freedom))
    margin = float(stdtrit(degrees_of_freedom, 1 - ALPHA / 2) * error)
    if abs(estimate) < 1e-12:
        return Inference(-margin, margin, 1.0, None)
    p_value = 2 * float(stdtr(degrees_of_freedom, -abs(estimate) / error)) if error else 0.0
    variance_ratio = ((ndtri(1 - ALPHA / 2) + ndtri(POWER)) * error / estimate) ** 2
    sessions_needed = max(2, int(np.ceil(len(influences) * variance_ratio)))
    return Inference(estimate - margin, estimate + margin, p_value, sessions_needed)


def compute_binomial_p_value(successes: int, failures: int, probability: float = 0.5) -> float:
    """Twice the smaller tail. With probability 0.5 this is the exact sign test."""
    trials = successes + failures
    tails = bdtr(successes, trials, probability), bdtr(failures, trials, 1 - probability)
    return min(1.0, 2 * float(min(tails)))


def _draw_conclusion(estimate: float, p_value: float) -> str:
    if p_value >= ALPHA:
        return "inconclusive"
    return "better" if estimate > 0 else "worse"


def analyse_interleaving(credit_differences: Floats | Ints, clusters: Ints) -> dict[str, Any]:
    """The candidate's preference is (wins + ties / 2) / sessions - 1/2 (Chapelle et al. 2012).

    `credit_differences` has each session's clicks for the candidate minus those for the baseline.
    """
    outcomes = np.sign(credit_differences) / 2
    preference, session_count = float(outcomes.mean()), len(outcomes)
    wins, losses = int((outcomes > 0).sum()), int((outcomes < 0).sum())
    inference = infer_effect(preference, (outcomes - preference) / session_count, clusters)
    # The sign test assumes independent sessions, and the t-test many decided ones.
    p_value = compute_binomial_p_value(wins, losses)
    if clusters.max() + 1 < session_count:
        p_value = max(p_value, inference.p_value)
    return {
        "design": "interleaving",
        "sessions": session_count,
        "wins": wins,
        "losses": losses,
        "ties": session_count - wins - losses,
        "preference": preference,
        "lower_bound": max(inference.lower_bound, -0.5),
        "upper_bound": min(inference.upper_bound, 0.5),
        "p_value": p_value,
        "conclusion": _draw_conclusion(preference, p_value),
        "sessions_needed": inference.sessions_needed,
    }


def analyse_ab_test(clicks: Floats | Ints, is_candidate: Bools, clusters: Ints) -> dict[str, Any]:
    """The difference is the candidate's clicks per session minus the baseline's."""
    means, influences = [], []
    for in_arm in (~is_candidate, is_candidate):
        if np.count_nonzero(np.bincount(clusters[in_arm])) < 2:
            raise UserError("each variant needs at least two users or sessions for an interval")
        means.append(float(clicks[in_arm].mean()))
        influences.append(in_arm * (clicks - means[-1]) / in_arm.sum())
    difference = means[1] - means[0]
    inference = infer_effect(difference, influences[1] - influences[0], clusters)
    relative_change = None
    if means[0]:
        ratio = means[1] / means[0]
        bounds = infer_effect(
            ratio - 1, (influences[1] - ratio * influences[0]) / means[0], clusters
        )
        relative_change = {
            "estimate": ratio - 1,
            "lower_bound": max(bounds.lower_bound, -1.0),
            "upper_bound": bounds.upper_bound,
        }
    return {
        "design": "ab_test",
        "sessions": len(clicks),
        "clicks_per_session": {"baseline": means[0], "candidate": means[1]},
        "difference": difference,
        **asdict(inference),
        "conclusion": _draw_conclusion(difference, inference.p_value),
        "relative_change": relative_change,
    }


def check_sample_ratio(baseline_count: int, candidate_count: int, share: float) -> dict[str, Any]:
    """Tests whether the candidate got `share` of the randomised units."""
    p_value = compute_binomial_p_value(candidate_count, baseline_count, share)
    return {
        "baseline": baseline_count,
        "candidate": candidate_count,
        "expected_share": share,
        "p_value": p_value,
        "mismatch": p_value < SAMPLE_RATIO_ALPHA,
    }
