"""The sampling error of a propensity curve, by a bootstrap over queries."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np

from ltr_cli.clicks.log import ClickLog
from ltr_cli.clicks.models import index_curve
from ltr_cli.core.arrays import Floats, Ints
from ltr_cli.core.errors import UserError
from ltr_cli.core.progress import log_status
from ltr_cli.debiasing.propensity import FeatureLoader, Propensities, estimate_propensities
from ltr_cli.debiasing.regression import linearise_regression
from ltr_cli.debiasing.smoothing import Smoothing, smooth_curve

MIN_LINEARISED_ROWS, MIN_LINEARISED_ROWS_PER_FEATURE = 5000, 20
"""From this size on, one Newton step replaces each refit of the regression."""
MAX_MISSING_FRACTION = 0.1


def _build_resample_estimator(
    log: ClickLog, load_features: FeatureLoader, method: str, smoothing: Smoothing
) -> Callable[[Ints], Floats]:
    """Returns a function from resampled query indices to their curve."""
    features = load_features() if load_features and method == "regression" else None
    if features is not None and len(features) < features.shape[1]:
        # An orthogonal rotation gives the same ridge regression in fewer columns.
        features = np.asarray(np.linalg.qr(features.T, mode="r")).T

    def refit_curve(query_indices: Ints) -> Floats:
        sample, rows = log.take(query_indices)
        load_sample = None if features is None else partial(np.take, features, rows, 0)
        return estimate_propensities(sample, load_sample, method, smoothing).curve

    if features is None or len(features) < max(
        MIN_LINEARISED_ROWS, MIN_LINEARISED_ROWS_PER_FEATURE * features.shape[1]
    ):
        return refit_curve
    update_estimate = linearise_regression(log, features)

    def update_curve(query_indices: Ints) -> Floats:
        multiplicities = np.bincount(query_indices, minlength=len(query_indices))
        return smooth_curve(update_estimate(multiplicities), smoothing)

    return update_curve


def resample_curves(
    log: ClickLog,
    load_features: FeatureLoader,
    propensities: Propensities,
    smoothing: Smoothing,
    resample_count: int,
    rng: np.random.Generator,
) -> Floats:
    """Returns shape (`resample_count`, ranks), with NaN where a resample cannot estimate a rank."""
    log = log.select_shown_rows()
    estimate_curve = _build_resample_estimator(log, load_features, propensities.method, smoothing)
    query_count = len(log.query_sessions)
    curves = np.full((resample_count, log.depth), np.nan)
    for index, curve in enumerate(curves):
        log_status(f"resample {index + 1} of {resample_count}")
        with suppress(UserError):
            estimate = estimate_curve(rng.integers(query_count, size=query_count))
            curve[: len(estimate)] = estimate
            if smoothing != "none":
                curve[:] = index_curve(estimate, np.arange(1, log.depth + 1))
    return curves


def compute_curve_interval(curves: Floats) -> tuple[Floats, Floats]:
    """Returns the 95% percentile interval by rank; NaN where too many resamples have no value."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        bounds = np.nanquantile(curves, [0.025, 0.975], axis=0)
    bounds[:, np.isnan(curves).mean(axis=0) > MAX_MISSING_FRACTION] = np.nan
    return bounds[0], bounds[1]
