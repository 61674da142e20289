"""Summarises the distribution of each training feature, so that a ranker can be explained and
approximated without its training data."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from ltr_cli.core.arrays import Floats, Ints, divide_or_default, repeat_segments
from ltr_cli.core.rng import create_rng
from ltr_cli.data.dataset import FLOAT32_MAX, Documents
from ltr_cli.data.normalisation import Normaliser

QUANTILE_COUNT = 65
SAMPLE_SIZE = 4096
_LEVELS = np.linspace(0, 1, QUANTILE_COUNT)
_NORMAL_QUANTILES = np.array([NormalDist().inv_cdf(p) for p in _LEVELS.clip(1e-3, 1 - 1e-3)])


def invert_normalisation(normaliser: Normaliser, values: Floats, columns: int | slice) -> Floats:
    """Returns the raw values of `columns` that normalise to `values`, before any clipping."""
    gain, scale = normaliser.gain[columns], normaliser.scale[columns]
    values = normaliser.centre[columns] + values.astype(np.float64) / np.where(scale > 0, scale, 1)
    magnitudes = np.expm1(np.abs(values).clip(0, 170)) / np.where(gain > 0, gain, 1)
    raw_values = np.where(gain > 0, np.copysign(magnitudes, values), values)
    return np.asarray(raw_values.clip(-FLOAT32_MAX, FLOAT32_MAX), np.float32)


@dataclass(frozen=True)
class FeatureProfile:
    quantiles: Floats
    """Evenly spaced quantiles of the values that are present, (QUANTILE_COUNT, features)."""
    missing_fractions: Floats
    """The fraction of missing values, (features,). Positive if any training value is missing."""
    query_correlations: Floats
    """The correlation between two documents of one query, (features,); 1 for a query feature."""

    @classmethod
    def fit(cls, features: Floats, offsets: Ints, rows: Ints | None = None) -> FeatureProfile:
        """Profiles a sample of `rows`. Extremes and missing values are found in all `features`."""
        rng, row_count = create_rng(0, "profile"), int(offsets[-1])
        indices = np.sort(rng.choice(row_count, min(row_count, SAMPLE_SIZE), replace=False))
        queries = np.searchsorted(offsets, indices, "right") - 1
        starts, sizes = offsets[queries], np.diff(offsets)[queries]
        partners = starts + (indices - starts + rng.integers(1, np.maximum(sizes, 2))) % sizes
        sample, partner_sample = (
            features[selected if rows is None else rows[selected]]
            for selected in (indices, partners)
        )
        sorted_sample = np.sort(sample, axis=0)  # NaN sorts last.
        present_counts = np.count_nonzero(~np.isnan(sample), axis=0)
        ranks = np.rint(_LEVELS[:, None] * np.maximum(present_counts - 1, 0)).astype(np.int64)
        quantiles = np.take_along_axis(sorted_sample, ranks, axis=0)
        # Clipping to the outer quantiles keeps outliers from dominating the correlation.
        first, second = (
            values.clip(quantiles[1], quantiles[-2]).astype(np.float64)
            for values in (sample, partner_sample)
        )
        within = np.nansum(np.square(first - second), axis=0)
        total = np.nansum(np.square(first - first[rng.permutation(len(first))]), axis=0)
        correlations = (1 - divide_or_default(within, total, 1.0)).clip(0, 1)
        quantiles[0], quantiles[-1] = np.fmin.reduce(features), np.fmax.reduce(features)
        missing_fractions = np.maximum(
            1 - present_counts / len(sample), np.isnan(features.min(axis=0)) / len(features)
        )
        quantiles = np.nan_to_num(np.fmax.accumulate(quantiles))
        return cls(quantiles, missing_fractions, correlations)

    @classmethod
    def from_normaliser(cls, normaliser: Normaliser) -> FeatureProfile:
        """For a ranker stored without a profile: assumes that normalised values are Gaussian."""
        values = _NORMAL_QUANTILES[:, None] * (normaliser.scale > 0)
        zeros = np.zeros(len(normaliser.scale))
        return cls(invert_normalisation(normaliser, values, slice(None)), zeros, zeros)

    def generate_documents(
        self, query_count: int, list_length: int, categorical_groups: list[list[int]]
    ) -> Documents:
        """Returns synthetic lists whose features follow the profile independently.

        Each of `categorical_groups` lists indicator columns, of which exactly one is 1.
        """
        rng, feature_count = create_rng(0, "profile lists"), self.quantiles.shape[1]
        offsets = np.arange(query_count + 1) * list_length
        shape = int(offsets[-1]), feature_count
        query_terms = repeat_segments(rng.normal(size=(query_count, feature_count)), offsets)
        latent = np.sqrt(self.query_correlations) * query_terms
        latent += np.sqrt(1 - self.query_correlations) * rng.normal(size=shape)
        # The nearest quantile, so that a discrete feature takes only values that it has.
        positions = np.interp(latent, _NORMAL_QUANTILES, np.arange(QUANTILE_COUNT))
        features = np.take_along_axis(self.quantiles, np.rint(positions).astype(np.int64), axis=0)
        features[rng.random(shape) < self.missing_fractions] = np.nan
        for columns in categorical_groups:
            frequencies = np.cumsum(self.quantiles[:, columns].mean(axis=0) + 1e-9)
            levels = np.interp(latent[:, columns[0]], _NORMAL_QUANTILES, _LEVELS)
            categories = np.searchsorted(frequencies / frequencies[-1], levels)
            is_missing = np.isnan(features[:, columns[:1]])
            features[:, columns] = np.where(is_missing, np.nan, np.eye(len(columns))[categories])
        return Documents(features, offsets)
