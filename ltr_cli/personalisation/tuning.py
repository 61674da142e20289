"""Chooses a learner's settings on the tuning users' later clicks."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from ltr_cli.core.arrays import Floats, sum_segments
from ltr_cli.core.progress import log_status
from ltr_cli.core.search import Trial, search_hyperparameters
from ltr_cli.evaluation.ordering import compute_discounts
from ltr_cli.personalisation.context import AdaptationContext
from ltr_cli.personalisation.histories import Episodes
from ltr_cli.personalisation.options import AdapterOptions, Hyperparameters

VALIDATION_METRIC_NAME = "gain in debiased click DCG"
CONFIDENCE = 0.99
"""Where not adapting is a choice, a setting must beat it with this confidence."""


class TuningResult(NamedTuple):
    hyperparameters: Hyperparameters
    gain: float
    trials: list[dict[str, Any]]


class UserGainMetric:
    """Measures scores against the global ranker's, by DCG on inverse-propensity weighted clicks."""

    def __init__(self, context: AdaptationContext, episodes: Episodes) -> None:
        histories, (slots, self.pages) = context.histories, context.select_test_slots(episodes)
        self.weighted_clicks = histories.clicks[slots] / histories.propensities[slots]
        self.global_discounts = compute_discounts(
            context.global_scores[histories.rows[slots]], self.pages
        )
        self.users = np.unique(episodes.users, return_inverse=True)[1][episodes.page_episodes]

    def compute_gains(self, scores: Floats) -> Floats:
        """One value per user. Their mean is the gain per query; their spread gives its error.

        A user weighs the root of their number of queries. Equal weights would be noisy, and weights
        in proportion would choose settings that suit only heavy users.
        """
        page_gains = sum_segments(
            self.weighted_clicks * (compute_discounts(scores, self.pages) - self.global_discounts),
            self.pages,
        )
        page_counts = np.bincount(self.users)
        user_gains, weights = (
            np.bincount(self.users, page_gains) / page_counts,
            np.sqrt(page_counts),
        )
        mean = np.average(user_gains, weights=weights)
        return np.asarray(mean + (user_gains - mean) * weights / weights.mean())


def select_hyperparameters(
    options: AdapterOptions,
    validation_metric: UserGainMetric,
    compute_scores: Callable[[Hyperparameters], Floats],
) -> TuningResult:
    candidates = list(options.iterate_hyperparameters())

    def run_trial(index: int) -> Trial[Hyperparameters]:
        log_status(f"setting {index + 1} of {len(candidates)}")
        candidate = candidates[index]
        gains = validation_metric.compute_gains(compute_scores(candidate))
        gain, error = float(gains.mean()), float(gains.std(ddof=1) / np.sqrt(len(gains)))
        is_eligible = 0 not in options.c or gain >= stdtrit(len(gains) - 1, CONFIDENCE) * error
        return Trial(
            options.get_varied_values(candidate), gain, candidate, is_eligible, {"error": error}
        )

    best, trials = search_hyperparameters(range(len(candidates)), run_trial)
    return TuningResult(best.result, best.validation_score, trials)
