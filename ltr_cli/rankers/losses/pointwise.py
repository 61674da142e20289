"""Losses that compare each score with its own target."""

import numpy as np

from ltr_cli.core.arrays import Floats, Ints, divide_or_default, repeat_segments, sum_segments
from ltr_cli.rankers.losses.batch import Batch, Gradient


def center_segments_by_weight(values: Floats, weights: Floats, offsets: Ints) -> Floats:
    """Subtracts its segment's weighted mean from each of `values`."""
    means = divide_or_default(
        sum_segments(weights * values, offsets), sum_segments(weights, offsets)
    )
    return np.asarray(values - repeat_segments(means, offsets))


def compute_regression_gradient(scores: Floats, batch: Batch) -> Gradient:
    """Squared error: sum_i w_i (s_i - t_i)^2 / 2 (Cossock and Zhang 2006).

    `scores` (s), `batch.targets` (t), `batch.precision` (w) and both results are (rows,).
    """
    return Gradient(batch.precision * (scores - batch.targets), batch.precision)


def compute_centred_regression_gradient(scores: Floats, batch: Batch) -> Gradient:
    """min_b sum_i w_i (s_i - t_i - b)^2 / 2, with one intercept b per query.

    This is the within estimator of a fixed-effects model (Mundlak 1961).
    `scores` (s), `batch.targets` (t), `batch.precision` (w) and both results are (rows,).
    """
    errors = center_segments_by_weight(scores - batch.targets, batch.precision, batch.offsets)
    return Gradient(batch.precision * errors, batch.precision)
