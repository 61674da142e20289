"""Warns of features whose missing rate or range differs from that in training.

A change is reported only if it is large and chance cannot explain it. The documents of one query
are correlated, so the evidence grows with the number of queries more than with the rows.
"""

from collections.abc import Mapping

import numpy as np

from ltr_cli.core.arrays import Bools, Floats, divide_or_default
from ltr_cli.core.formatting import format_truncated
from ltr_cli.core.progress import log_warning
from ltr_cli.data.dataset import Columns, Documents
from ltr_cli.rankers.profile import QUANTILE_COUNT, FeatureProfile

MAX_SAMPLE_ROWS = 10_000
MIN_ROW_COUNT = 5
MIN_RATE_CHANGE = 0.25
MIN_EVIDENCE = 12.0
"""The negative logarithm of a Chernoff bound on the probability of the observed rate."""
MIN_RATE = 1e-6
MAX_ROWS_PER_QUERY = 500
"""A longer list, such as a file without query ids, counts as several queries."""
MIN_QUERY_CORRELATION = 0.2
MAX_QUERY_CORRELATION = 0.5
"""Above this, a feature describes the query, and may be constant in a file."""
FENCE_RATIO = 4.0
TAIL_RATE = 1 / (QUANTILE_COUNT - 1)
MAX_LISTED_FEATURES = 5


def _is_significant(rates: Floats, expected: Floats | float, sample_sizes: Floats | float) -> Bools:
    rates, expected = (np.clip(values, MIN_RATE, 1 - MIN_RATE) for values in (rates, expected))
    divergences = rates * np.log(rates / expected)
    divergences += (1 - rates) * np.log((1 - rates) / (1 - expected))
    is_large = abs(rates - expected) >= MIN_RATE_CHANGE
    return np.asarray(is_large & (sample_sizes * divergences >= MIN_EVIDENCE))


def _mark_outliers(values: Floats, lower: Floats, upper: Floats, margin: float) -> Bools:
    """Marks values over `margin` widths outside a range, or far closer to 0 than the range is."""
    distance, ratio = margin * (upper - lower), FENCE_RATIO * max(margin, 1)
    low = np.maximum(lower - distance, np.where(lower > 0, lower / ratio, -np.inf))
    high = np.minimum(upper + distance, np.where(upper < 0, upper / ratio, np.inf))
    is_outside: Bools = (values < low) | (values > high)
    return np.asarray(is_outside & (values != 0))  # 0 often means no match.


def _mark_shrunk_features(values: Floats, profile: FeatureProfile, query_counts: Floats) -> Bools:
    """Marks features that have become 0, or far smaller, within a range that includes 0."""
    minima, maxima = np.fmin.reduce(values), np.fmax.reduce(values)
    limits = FENCE_RATIO * np.maximum(-minima, maxima).astype(np.float64)
    expected_rates = (abs(profile.quantiles) <= limits).mean(axis=0) + TAIL_RATE
    may_be_constant = profile.query_correlations > MAX_QUERY_CORRELATION
    is_shrunk = _is_significant(np.ones(len(limits)), expected_rates, query_counts)
    return np.asarray(is_shrunk & ~(may_be_constant & (minima == maxima)))


def find_drift(profile: FeatureProfile, columns: Columns, documents: Documents) -> dict[str, str]:
    """Returns a description of the change in each input feature that has drifted, by name."""
    row_count = len(documents.features)
    if row_count < MIN_ROW_COUNT:
        return {}
    values = documents.features[:: 1 + row_count // MAX_SAMPLE_ROWS]
    quantiles = profile.quantiles.astype(np.float64)
    # Kish's effective sample size, for a value that is constant within each query.
    list_length = min(np.square(np.diff(documents.offsets)).sum() / row_count, MAX_ROWS_PER_QUERY)
    query_count = row_count / list_length
    present_counts = np.count_nonzero(~np.isnan(values), axis=0)
    missing_rates = 1 - present_counts / len(values)
    has_missing_drift = _is_significant(missing_rates, profile.missing_fractions, query_count)

    def compute_outlier_rates(index: int, margin: float) -> Floats:
        outliers = _mark_outliers(values, quantiles[index], quantiles[-1 - index], margin)
        return divide_or_default(outliers.sum(axis=0), present_counts)

    correlations = np.maximum(profile.query_correlations, MIN_QUERY_CORRELATION)
    sample_sizes = (1 - missing_rates) * row_count / (1 + (list_length - 1) * correlations)
    has_range_drift = _is_significant(compute_outlier_rates(1, 1.0), 2 * TAIL_RATE, sample_sizes)
    # Even one query is evidence if it is far outside everything that training had.
    has_range_drift |= (compute_outlier_rates(0, 3.0) > 0.5) & (quantiles[1] < quantiles[-2])
    has_range_drift &= (present_counts >= MIN_ROW_COUNT) & (profile.missing_fractions < 1)
    has_range_drift |= _mark_shrunk_features(values, profile, (1 - missing_rates) * query_count)

    names, indicators, changes = list_feature_names(columns), columns.indicators, {}
    for index in np.flatnonzero(has_missing_drift | has_range_drift):
        name = names[index]
        if has_missing_drift[index]:
            changes[indicators[name][0] if name in indicators else name] = (
                f"is {'missing or unseen' if name in indicators else 'missing'} in "
                f"{missing_rates[index]:.0%} of rows ({profile.missing_fractions[index]:.0%} in "
                "training)"
            )
        elif name not in indicators:
            actual, expected = _format_range(values[:, index]), _format_range(quantiles[:, index])
            changes[name] = f"is {actual} ({expected} in training)"
    return changes


def list_feature_names(columns: Columns) -> list[str]:
    return columns.names or [f"feature_{feature_id}" for feature_id in columns.ids or []]


def _format_range(values: Floats) -> str:
    minimum, median, maximum = np.nanquantile(values, [0, 0.5, 1], method="nearest")
    if minimum == maximum:
        return f"always {minimum:.6g}"
    return f"{minimum:.6g} to {maximum:.6g}, median {median:.6g}"


def report_drift(
    profile: FeatureProfile | None, columns: Columns, documents: Documents, source: object
) -> None:
    """Logs one warning for `source`. A ranker that was stored without a profile has no check."""
    if profile and (changes := find_drift(profile, columns, documents)):
        descriptions = [f"{name} {change}" for name, change in changes.items()]
        others = list(changes)[MAX_LISTED_FEATURES:]
        suffix = f"; also {format_truncated(others, MAX_LISTED_FEATURES)}" if others else ""
        log_warning(
            f"feature drift in {source}: {'; '.join(descriptions[:MAX_LISTED_FEATURES])}{suffix}. "
            "Check the units, and how the features are computed"
        )


def report_split_drift(columns: Columns, splits: Mapping[str, Documents]) -> None:
    """Compares each of `splits` with `train`, and reports the features that `train` lacks."""
    profile = FeatureProfile.fit(splits["train"].features, splits["train"].offsets)
    names = list_feature_names(columns)
    empty_names = [
        names[index]
        for index in np.flatnonzero(profile.missing_fractions == 1)
        if np.isnan(splits["train"].features[:, index]).all()
    ]
    if empty_names:
        log_warning(
            f"features that are missing in every training row have no effect: "
            f"{format_truncated(empty_names, MAX_LISTED_FEATURES)}. Fill or remove them"
        )
    for name, documents in splits.items():
        if name != "train":
            report_drift(profile, columns, documents, f"the {name} split")
