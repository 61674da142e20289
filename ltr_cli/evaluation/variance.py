"""Estimates the variance of a mean over queries, seeds and folds.

The value of query q in fold f under seed s is modelled with independent random effects:

    value[s, q] = mean + query[q] + fold[f] + run[s, f] + seed[s] + noise[s, q]

A run is one training, so its effect is nested in the fold and has folds * (seeds - 1) degrees of
freedom. With one fold, `run` and `seed` are the same effect and `fold` cannot be estimated.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import fdtrc, stdtr, stdtrit

from ltr_cli.core.arrays import Floats, divide_or_default
from ltr_cli.core.errors import UserError

TOLERANCE = 1e-9
"""Values closer than this are equal."""
_SHARED_SEED_ALPHA = 0.01
"""The level of the F-test that decides whether a seed has the same effect in every fold."""
_MIN_FOLD_COUNT = 3
"""With two folds the fold term has one degree of freedom, and widens intervals by chance."""
_MIN_LOG_P_VALUE = -30.0

type VarianceTerm = tuple[float, int]
"""A contribution to the variance of the mean, and its degrees of freedom."""


@dataclass(frozen=True)
class MeanEstimate:
    query_means: Floats
    """The mean over seeds of each query that has a value."""
    training_terms: list[VarianceTerm]
    """The variance that runs, seeds and folds add to that of the queries."""

    @property
    def mean(self) -> float:
        return float(self.query_means.mean())

    def compute_margin(self, alpha: float) -> float:
        """Returns the interval's half-width, sum(v_i t_i) / sqrt(sum(v_i)) (Cochran and Cox)."""
        count = len(self.query_means)
        if count < 2:
            return 0.0
        query_term = self.query_means.var(ddof=1) / count, count - 1
        variances, degrees_of_freedom = np.array([query_term, *self.training_terms]).T
        if not variances.any():
            return 0.0
        return float(variances @ -stdtrit(degrees_of_freedom, alpha / 2) / np.sqrt(variances.sum()))

    def compute_p_value(self) -> float:
        """Returns the `alpha` at which a limit of the interval is 0."""
        count, effect = len(self.query_means), abs(self.mean)
        if count < 2 or effect < TOLERANCE:
            return 1.0
        if not self.training_terms:
            standard_error = self.query_means.std(ddof=1) / np.sqrt(count)
            return float(2 * stdtr(count - 1, -effect / standard_error)) if standard_error else 0.0
        if self.compute_margin(10**_MIN_LOG_P_VALUE) <= effect:
            return float(10**_MIN_LOG_P_VALUE)
        from scipy.optimize import brentq  # A slow import that a single run does not need.

        log_p_value = brentq(
            lambda log_alpha: self.compute_margin(10**log_alpha) - effect, _MIN_LOG_P_VALUE, 0
        )
        return float(10**log_p_value)


def compute_nan_mean(values: Floats, axis: int) -> Floats:
    """Like `np.nanmean`, without a warning for an all-NaN slice."""
    return divide_or_default(np.nansum(values, axis), (~np.isnan(values)).sum(axis), np.nan)


def estimate_mean(samples: Sequence[Floats], fold_sizes: Sequence[int] | None) -> MeanEstimate:
    """`samples` are (seeds, queries) arrays with equal query means and independent seeds."""
    query_means = compute_nan_mean(samples[0], 0)
    is_present = ~np.isnan(query_means)
    if not is_present.any():
        raise UserError("no query has a value, so there is nothing to average or compare")
    sizes = [len(query_means)] if fold_sizes is None else fold_sizes
    if sum(sizes) != len(query_means):
        raise UserError(f"`fold_sizes` must sum to {len(query_means)} queries; got {sum(sizes)}")
    fold_ids = np.repeat(np.arange(len(sizes)), sizes)[is_present]
    query_means, fold_masks = query_means[is_present], fold_ids == np.unique(fold_ids)[:, None]
    weights = fold_masks.mean(1)

    present_indices, terms = np.flatnonzero(is_present), []
    for values in samples:
        if len(values) > 1:
            folds = [values[:, present_indices[mask]] for mask in fold_masks]
            terms += _estimate_seed_terms(folds, weights)
    if len(weights) >= _MIN_FOLD_COUNT:
        # The cluster-robust variance over folds, less the part that queries and runs explain.
        deviations = (
            np.array([query_means[mask].mean() for mask in fold_masks]) - query_means.mean()
        )
        variance = np.sum((weights * deviations) ** 2) * len(weights) / (len(weights) - 1)
        variance -= query_means.var(ddof=1) / len(query_means)
        variance -= sum(term[0] for term, is_nested in terms if is_nested)
        terms.append(((float(variance), len(weights) - 1), False))
    return MeanEstimate(query_means, [term for term, _ in terms if term[0] > TOLERANCE**2])


def _estimate_seed_terms(folds: list[Floats], weights: Floats) -> list[tuple[VarianceTerm, bool]]:
    """Returns the terms of the run and seed effects, and whether each is nested in the folds."""
    effects = np.column_stack(
        [compute_nan_mean(fold - compute_nan_mean(fold, 0), 1) for fold in folds]
    )
    variance, degrees_of_freedom = 0.0, 0
    for fold, run_effects, weight in zip(folds, effects.T, weights, strict=True):
        seed_count, query_count = np.count_nonzero(~np.isnan(run_effects)), fold.shape[1]
        if seed_count > 1 and query_count > 1:
            # Noise that differs between queries is already in the variance between queries.
            residuals = fold - compute_nan_mean(fold, 0) - run_effects[:, None]
            noise = np.nanmean(residuals**2) / (seed_count - 1) / (query_count - 1)
            variance += weight**2 * (np.nanvar(run_effects, ddof=1) / seed_count - noise)
            degrees_of_freedom += int(seed_count) - 1
    terms = [((max(float(variance), 0.0), degrees_of_freedom), True)]

    effects = effects[~np.isnan(effects).any(1)]
    seed_count, fold_count = effects.shape
    if seed_count > 1 and fold_count > 1:  # A two-way analysis of variance of the run effects.
        effects = effects - effects.mean(0)
        seed_square = fold_count * effects.mean(1).var(ddof=1)
        residual_freedom = (seed_count - 1) * (fold_count - 1)
        residual_square = np.sum((effects - effects.mean(1)[:, None]) ** 2) / residual_freedom
        ratio = seed_square / max(residual_square, TOLERANCE**2)
        if fdtrc(seed_count - 1, residual_freedom, ratio) < _SHARED_SEED_ALPHA:
            scale = seed_count * fold_count
            return [((float(seed_square / scale), seed_count - 1), False)]
    return terms
