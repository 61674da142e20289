"""Each shown document's relevance from its clicks, shrunk by empirical Bayes, with a range."""

from typing import NamedTuple

import numpy as np

from ltr_cli.clicks.bias import Bias
from ltr_cli.clicks.log import ClickLog
from ltr_cli.clicks.models import index_curve
from ltr_cli.core.arrays import Floats, Ints, divide_or_default
from ltr_cli.debiasing.bias_range import BiasRange

MAX_GRADE = 3
MIN_RELATIVE_VARIANCE, MAX_RELATIVE_VARIANCE = 0.1, 4.0
_MIN_RELEVANCE = 1e-3


class Judgments(NamedTuple):
    """Relevance relative to the log's mean, with 95% bounds. Each has shape (rows,)."""

    relevance: Floats
    lower: Floats
    upper: Floats


def estimate_relative_relevance(log: ClickLog, bias: Bias) -> tuple[Floats, Floats, float]:
    """Returns the posterior mean and variance of g_d / m for each row, and the log's mean m.

    The mean is (1 + v * precision * y) / (1 + v * precision), where y is the intervention-aware
    estimate over m and v its variance between documents. Under PBM this is the gamma-Poisson
    posterior mean. Clicks that trust explains lower the precision.
    """
    exposure, trusted = (
        log.by_row(log.impressions * index_curve(curve, log.ranks))
        for curve in (bias.examination, bias.offset)
    )
    adjusted_clicks = log.by_row(log.clicks) - trusted
    mean = float(max(adjusted_clicks.sum(), 0.1 * log.clicks.sum()) / exposure.sum())
    precisions = divide_or_default((mean * exposure) ** 2, mean * exposure + trusted.clip(0))
    deviations = divide_or_default(adjusted_clicks, mean * exposure, 1.0) - 1
    weights = precisions / (1 + precisions) ** 2
    variance = np.clip(
        weights @ (precisions * deviations**2 - 1) / (weights @ precisions),
        MIN_RELATIVE_VARIANCE,
        MAX_RELATIVE_VARIANCE,
    )
    total_precisions = precisions + 1 / variance
    relevance = np.maximum(1 + precisions * deviations / total_precisions, _MIN_RELEVANCE)
    noise = divide_or_default(
        relevance * mean * exposure + trusted.clip(0), mean * exposure + trusted.clip(0), 1.0
    )
    return relevance, noise / total_precisions, mean


def _compute_gamma_bounds(means: Floats, variances: Floats) -> tuple[Floats, Floats]:
    """The 95% interval of a gamma distribution, by the Wilson-Hilferty approximation."""
    terms = np.minimum(variances / means**2, 4) / 9
    lower, upper = (means * (1 - terms + z * np.sqrt(terms)).clip(0) ** 3 for z in (-1.96, 1.96))
    return lower, np.maximum(upper, means + 1.96 * np.sqrt(variances))


def estimate_judgments(log: ClickLog, biases: BiasRange) -> Judgments:
    """The bounds cover the click noise and every bias of `biases`."""
    relevance, variance, _ = estimate_relative_relevance(log, biases.central)
    lower, upper = _compute_gamma_bounds(relevance, variance)
    for bias in biases.alternatives:
        other_relevance, other_variance, _ = estimate_relative_relevance(log, bias)
        if biases.is_sample:
            variance = variance + (other_relevance - relevance) ** 2 / len(biases.alternatives)
        else:
            bounds = _compute_gamma_bounds(other_relevance, other_variance)
            lower, upper = np.minimum(lower, bounds[0]), np.maximum(upper, bounds[1])
    if biases.is_sample:
        lower, upper = _compute_gamma_bounds(relevance, variance)
    return Judgments(relevance, lower, upper)


def compute_grades(relevance: Floats) -> Ints:
    """Grade 1 is the log's mean relevance, and each further grade doubles it."""
    grades = np.rint(1 + np.log2(np.maximum(relevance, _MIN_RELEVANCE)))
    return np.asarray(grades.clip(0, MAX_GRADE), np.int64)
