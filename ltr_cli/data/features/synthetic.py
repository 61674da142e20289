"""Seeded synthetic ranking data, with skewed grades, mixed scales and nonlinear relevance.

Each document has latent factors. A family of features measures one factor, with noise, a shift
per query and its own scale. Some features are pure noise, or depend only on the query.
Relevance is a weighted sum of the factors, plus interactions, saturation, query-dependent
weights, the query's difficulty, and noise that is independent of the features.
"""

from dataclasses import dataclass, replace

import numpy as np

from ltr_cli.core.arrays import Floats, Ints, compute_offsets, compute_segment_ids
from ltr_cli.core.errors import UserError
from ltr_cli.core.rng import create_rng
from ltr_cli.core.threads import map_parallel
from ltr_cli.data.dataset import Columns, Dataset, Documents, Split
from ltr_cli.data.features.layout import assign_feature_names, select_features
from ltr_cli.data.options import SYNTHETIC, DatasetOptions

MAX_VALUE_COUNT = 4_000_000_000
BATCH_VALUE_COUNT = 1 << 20
DOCUMENT_FACTOR_COUNT = 12
QUERY_FACTOR_COUNT = 2
SCALES = ("real", "heavy", "count", "ratio", "flag")


@dataclass(frozen=True)
class DatasetShape:
    feature_count: int
    mean_list_length: float
    grade_fractions: tuple[float, ...] = (0.515, 0.325, 0.134, 0.018, 0.008)
    scale_fractions: tuple[float, ...] = (0.25, 0.25, 0.2, 0.22, 0.08)
    """The fraction of features on each of `SCALES`."""
    used_fraction: float = 1.0
    """The fraction of feature ids that occur."""
    density: float = 1.0
    """The mean fraction of those that are non-zero in a row."""


SHAPES = {
    None: DatasetShape(50, 40),
    "mslr": DatasetShape(136, 120),
    "yahoo": DatasetShape(
        699, 23.7, (0.26, 0.36, 0.285, 0.076, 0.019), (0, 0, 0, 0.95, 0.05), 519 / 699, 223 / 519
    ),
}


class SyntheticDataGenerator:
    """The distribution of one synthetic dataset, from which all of its splits are sampled."""

    def __init__(self, shape: DatasetShape, seed: int) -> None:
        self.shape, self.seed = shape, seed
        rng = create_rng(seed, "synthetic world")
        self.used_columns = np.sort(
            rng.permutation(shape.feature_count - 1)[: self._used_feature_count - 1]
        )
        self.used_columns = np.append(self.used_columns, shape.feature_count - 1)
        feature_count = len(self.used_columns)

        # Of every ten features, seven measure a document factor, one the query, and two are noise.
        permutation = rng.permutation(feature_count)
        is_document_feature, is_query_feature = permutation % 10 < 7, permutation % 10 == 7
        family = (np.cumsum(np.arange(feature_count) % 10 < 7) - 1)[
            permutation
        ] % DOCUMENT_FACTOR_COUNT
        factor_count = DOCUMENT_FACTOR_COUNT + QUERY_FACTOR_COUNT
        loadings = rng.normal(0, 0.15, (factor_count, feature_count)) * is_document_feature
        loadings[family, np.arange(feature_count)] += is_document_feature * rng.choice(
            [1, -1], feature_count, p=[0.8, 0.2]
        )
        loadings[
            DOCUMENT_FACTOR_COUNT + permutation // 10 % QUERY_FACTOR_COUNT, np.arange(feature_count)
        ] += is_query_feature
        self.loadings = loadings.astype(np.float32)
        self.noise_scales = (rng.uniform(0.4, 1.2, feature_count) * ~is_query_feature).astype(
            np.float32
        )
        self.shift = rng.uniform(0.1, 0.7, feature_count).astype(np.float32)
        self.scale_indices = rng.choice(len(SCALES), feature_count, p=shape.scale_fractions)
        self.unit = (10 ** rng.uniform(-1, 3, feature_count)).astype(np.float32)
        density_range = min(shape.density, 1 - shape.density)
        self.densities = (shape.density + density_range * rng.uniform(-1, 1, feature_count)).astype(
            np.float32
        )

        self.weights = 0.8 ** np.arange(DOCUMENT_FACTOR_COUNT)
        self.weights /= np.linalg.norm(self.weights)
        relevance = self._sample_relevance(
            rng, rng.standard_normal((50_000, factor_count)), np.arange(50_000)
        )
        self.grade_thresholds = np.quantile(relevance, np.cumsum(shape.grade_fractions)[:-1])

    @property
    def _used_feature_count(self) -> int:
        return max(1, round(self.shape.feature_count * self.shape.used_fraction))

    def _sample_relevance(
        self, rng: np.random.Generator, factors: Floats, query_indices: Ints
    ) -> Floats:
        document_factors, query_factors = (
            factors.T[:DOCUMENT_FACTOR_COUNT],
            factors.T[DOCUMENT_FACTOR_COUNT:],
        )
        nonlinear_terms = (
            0.3 * document_factors[0] * document_factors[3]
            + 0.35 * np.tanh(2 * document_factors[1])
            + 0.4 * np.minimum(document_factors[2], document_factors[5])
            - 0.35 * np.abs(document_factors[4])
            + 0.3 * np.tanh(2 * query_factors[0]) * document_factors[6]
        )
        difficulty = (
            0.25 * query_factors[1] + rng.normal(0, 0.5, query_indices[-1] + 1)[query_indices]
        )
        return np.asarray(
            self.weights @ document_factors
            + nonlinear_terms
            + difficulty
            + rng.normal(0, 0.7, len(query_indices))
        )

    def _apply_scales(self, values: Floats) -> Floats:
        for scale_index, scale in enumerate(SCALES):
            columns = np.flatnonzero(self.scale_indices == scale_index)
            part = values[:, columns]
            if scale == "real":
                part *= self.unit[columns]
            elif scale == "heavy":
                part = np.exp(1.3 * part) * self.unit[columns]
            elif scale == "count":
                part = np.floor(np.exp(part))
            elif scale == "ratio":
                part = 1 / (1 + np.exp(-part))
            else:
                part = np.heaviside(part - 0.5, 0)
            values[:, columns] = part
        return values

    def sample_list_sizes(self, split: str, query_count: int) -> Ints:
        """Returns gamma-distributed list lengths, skewed like those of the public benchmarks."""
        rng = create_rng(self.seed, f"synthetic sizes {split}")
        return (1.5 + rng.gamma(2.5, (self.shape.mean_list_length - 1) / 2.5, query_count)).astype(
            np.int64
        )

    def split_batches(self, sizes: Ints) -> list[slice]:
        """Returns the ranges of queries that are sampled together."""
        step = max(
            1, int(BATCH_VALUE_COUNT / (self.shape.mean_list_length * self.shape.feature_count))
        )
        return [slice(start, min(start + step, len(sizes))) for start in range(0, len(sizes), step)]

    def generate_batch(self, split: str, sizes: Ints, batch: slice) -> tuple[Floats, Floats]:
        """Returns the features and grades of one batch of queries."""
        rng = create_rng(self.seed, f"synthetic {split} {batch.start}")
        query_indices = compute_segment_ids(compute_offsets(sizes[batch]))
        query_count, row_count, feature_count = (
            query_indices[-1] + 1,
            len(query_indices),
            len(self.used_columns),
        )
        query_factors = rng.standard_normal((query_count, QUERY_FACTOR_COUNT), np.float32)
        factors = np.hstack(
            [
                rng.standard_normal((row_count, DOCUMENT_FACTOR_COUNT), np.float32),
                query_factors[query_indices],
            ]
        )
        values = rng.standard_normal((row_count, feature_count), np.float32) * self.noise_scales
        values += np.einsum("rh,hf->rf", factors, self.loadings)  # BLAS rounds by thread count.
        values += (rng.standard_normal((query_count, feature_count), np.float32) * self.shift)[
            query_indices
        ]
        values = self._apply_scales(values)
        if self.shape.density < 1:
            values *= rng.random((row_count, feature_count), np.float32) < self.densities
        features = np.zeros((row_count, self.shape.feature_count), np.float32)
        features[:, self.used_columns] = values
        grades = np.searchsorted(
            self.grade_thresholds, self._sample_relevance(rng, factors, query_indices)
        )
        return features, grades.astype(np.float32)

    def generate_split(self, name: str, query_count: int, columns: Ints) -> Split:
        """Returns a split that has only the features with the indices `columns`."""
        sizes = self.sample_list_sizes(name, query_count)
        offsets = compute_offsets(sizes)
        features = np.empty((offsets[-1], len(columns)), np.float32)
        labels = np.empty(offsets[-1], np.float32)

        def fill_batch(batch: slice) -> None:
            rows = slice(offsets[batch.start], offsets[batch.stop])
            values, labels[rows] = self.generate_batch(name, sizes, batch)
            values.take(columns, axis=1, out=features[rows], mode="clip")

        map_parallel(fill_batch, self.split_batches(sizes))
        query_ids = np.array([f"{name}-{index + 1}" for index in range(query_count)])
        return Split(Documents(features, offsets), labels, query_ids, np.arange(offsets[-1]))


def generate_synthetic_dataset(options: DatasetOptions) -> Dataset:
    if options.folds or options.fold > 1:
        raise UserError("synthetic data has no folds. Vary dataset.seed to sample other data")
    shape = SHAPES[options.like]
    shape = replace(
        shape,
        feature_count=options.features or shape.feature_count,
        mean_list_length=options.documents or shape.mean_list_length,
    )
    if options.queries * shape.mean_list_length * shape.feature_count > MAX_VALUE_COUNT:
        raise UserError(
            f"dataset.queries x documents x features is above the limit of {MAX_VALUE_COUNT:,} "
            "values. Lower one of them"
        )
    generator = SyntheticDataGenerator(shape, options.seed)
    columns = Columns(list(range(1, shape.feature_count + 1)), None)
    if options.feature_names:
        columns = assign_feature_names(columns, options.feature_names)
    columns = select_features(columns, options.columns)
    indices = np.array(columns.ids) - 1
    return Dataset(
        f"{SYNTHETIC}-{options.like}-like" if options.like else SYNTHETIC,
        generator.generate_split("train", options.queries, indices),
        generator.generate_split("valid", max(2, options.queries // 4), indices),
        generator.generate_split("test", max(2, options.queries // 2), indices),
        columns,
        synthetic=True,
    )
