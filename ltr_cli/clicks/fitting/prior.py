"""Empirical Bayes estimates of many probabilities that share a Beta prior."""

from dataclasses import dataclass

import numpy as np

from ltr_cli.core.arrays import Floats, Ints

MIN_STRENGTH, MAX_STRENGTH = 0.1, 1e5
DEFAULT_STRENGTH = 5.0
STRENGTH_PENALTY = 0.25
"""The precision of a normal hyperprior on log(strength). It matters only if the counts do not."""
MAX_STRENGTH_SAMPLE = 10_000


@dataclass(frozen=True)
class BetaEstimate:
    """Posterior means under the prior Beta(strength * mean, strength * (1 - mean))."""

    values: Floats
    mean: float
    strength: float

    def get_values(self, indices: Ints) -> Floats:
        """An index past the end of `values` is unseen, and gets the prior mean."""
        return np.append(self.values, self.mean)[np.minimum(indices, len(self.values))]


def estimate_probabilities(successes: Floats, trials: Floats, strength: float) -> BetaEstimate:
    """The prior mean is the precision-weighted mean of successes / trials, slightly smoothed."""
    weights = (strength + 1) / (strength + np.maximum(trials, 1))
    mean = float((weights @ successes + 0.05) / (weights @ trials + 0.1))
    return BetaEstimate((successes + strength * mean) / (trials + strength), mean, strength)


def fit_prior_strength(successes: Floats, trials: Floats, mean: float) -> float:
    """Maximises the beta-binomial likelihood. The counts may be fractional."""
    from scipy.optimize import minimize_scalar
    from scipy.special import betaln

    indices = np.flatnonzero(trials > 0)
    indices = indices[:: 1 + len(indices) // MAX_STRENGTH_SAMPLE]
    successes, failures = successes[indices], (trials - successes)[indices].clip(0)

    def compute_loss(log_strength: float) -> float:
        alpha, beta = np.exp(log_strength) * mean, np.exp(log_strength) * (1 - mean)
        log_likelihood = (betaln(alpha + successes, beta + failures) - betaln(alpha, beta)).sum()
        penalty = STRENGTH_PENALTY / 2 * (log_strength - np.log(DEFAULT_STRENGTH)) ** 2
        return float(penalty - log_likelihood)

    bounds = np.log(MIN_STRENGTH), np.log(MAX_STRENGTH)
    return float(np.exp(minimize_scalar(compute_loss, bounds=bounds, options={"xatol": 0.02}).x))


def fit_beta_binomial(successes: Floats, trials: Floats) -> BetaEstimate:
    """Fits the prior's mean and strength in turn."""
    estimate = estimate_probabilities(successes, trials, DEFAULT_STRENGTH)
    for _ in range(2):
        strength = fit_prior_strength(successes, trials, estimate.mean)
        estimate = estimate_probabilities(successes, trials, strength)
    return estimate
