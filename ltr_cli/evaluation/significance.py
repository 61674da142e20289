"""Intervals and paired tests on per-query values, shaped (queries,) or (seeds, queries).

NaN marks a skipped query or a missing run. If the queries of several folds are concatenated,
`fold_sizes` gives the number in each. `variance.py` has the model.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit

from ltr_cli.core.arrays import Floats
from ltr_cli.core.errors import UserError
from ltr_cli.core.rng import create_rng
from ltr_cli.evaluation.variance import TOLERANCE, MeanEstimate, compute_nan_mean, estimate_mean


def _convert_to_matrix(values: Floats) -> Floats:
    return np.atleast_2d(np.asarray(values, np.float64))


def _estimate_difference(
    first: Floats, second: Floats, fold_sizes: Sequence[int] | None = None
) -> MeanEstimate:
    """Pairs the queries, and also the seeds if both sides have equally many."""
    first, second = _convert_to_matrix(first), _convert_to_matrix(second)
    if first.shape[1] != second.shape[1]:
        raise UserError(
            f"a paired test needs the same queries, not {first.shape[1]} and {second.shape[1]}"
        )
    if len(first) == len(second):
        return estimate_mean([first - second], fold_sizes)
    differences = [first - compute_nan_mean(second, 0), compute_nan_mean(first, 0) - second]
    return estimate_mean(differences, fold_sizes)


def interval(
    values: Floats,
    level: float = 0.95,
    bounds: tuple[float, float] = (-np.inf, np.inf),
    *,
    fold_sizes: Sequence[int] | None = None,
) -> tuple[float, float, float]:
    """Returns the mean and its confidence limits, clipped to `bounds` (see `get_metric_range`).

    A single query gives limits equal to its value.
    """
    estimate = estimate_mean([_convert_to_matrix(values)], fold_sizes)
    mean, margin = estimate.mean, estimate.compute_margin(1 - level)
    return mean, max(mean - margin, bounds[0]), min(mean + margin, bounds[1])


def paired_t_test(
    first: Floats, second: Floats, *, fold_sizes: Sequence[int] | None = None
) -> float:
    """Returns the two-sided p-value for equal means; with one run each, Student's paired test."""
    return _estimate_difference(first, second, fold_sizes).compute_p_value()


def randomisation_test(
    first: Floats,
    second: Floats,
    resamples: int = 10_000,
    seed: int = 0,
    *,
    fold_sizes: Sequence[int] | None = None,
) -> float:
    """Returns the two-sided p-value from flipping the sign of each query's difference (Fisher).

    It is exact when there are at most `resamples` sign patterns. Flips cannot detect the effect of
    a run or a fold on all its queries, so the observed sum is first reduced to the one that has the
    same t-test p-value without those effects.
    """
    estimate = _estimate_difference(first, second, fold_sizes)
    differences = estimate.query_means
    observed_sum = abs(differences.sum())
    if estimate.training_terms:
        count = len(differences)
        squared_t = max(stdtrit(count - 1, estimate.compute_p_value() / 2) ** 2, TOLERANCE)
        equivalent_sum = np.sqrt(count * (differences**2).sum() / (1 + (count - 1) / squared_t))
        observed_sum = min(observed_sum, equivalent_sum)
    differences = differences[abs(differences) > TOLERANCE]
    if len(differences) <= np.log2(resamples):
        sums = _enumerate_signs(len(differences)) @ differences
        return float(np.mean(abs(sums) >= observed_sum - TOLERANCE))
    # One random byte selects the signs of eight queries, whose 256 sums are precomputed.
    tables = np.pad(differences, (0, -len(differences) % 8)).reshape(-1, 8) @ _enumerate_signs(8).T
    rng = create_rng(seed, "randomisation test")
    sums = np.zeros(resamples)
    for table in tables:
        sums += table.take(rng.integers(256, size=resamples, dtype=np.uint8))
    return float((np.sum(abs(sums) >= observed_sum - TOLERANCE) + 1) / (resamples + 1))


def _enumerate_signs(count: int) -> Floats:
    """Returns all 2^count patterns of -1 and 1, shaped (2^count, count)."""
    return 2.0 * (np.arange(2**count)[:, None] >> np.arange(count) & 1) - 1


def holm(p_values: Sequence[float] | Floats) -> list[float]:
    """Adjusts `p_values` to control the family-wise error rate (Holm 1979)."""
    raw_values = np.asarray(p_values, np.float64)
    order = np.argsort(raw_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(raw_values[order] * np.arange(len(order), 0, -1))
    return [min(float(value), 1.0) for value in adjusted]


def wins_ties_losses(first: Floats, second: Floats) -> tuple[int, int, int]:
    """Counts the queries whose mean over seeds is higher, equal and lower in `first`."""
    differences = _estimate_difference(first, second).query_means
    wins, losses = int(np.sum(differences > TOLERANCE)), int(np.sum(differences < -TOLERANCE))
    return wins, len(differences) - wins - losses, losses
