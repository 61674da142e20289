import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ltr_cli.core.errors import UserError
from ltr_cli.data.load import load_dataset
from ltr_cli.data.normalisation import Normaliser
from ltr_cli.data.options import DatasetOptions


def load_synthetic(**options):
    return load_dataset(DatasetOptions(name="synthetic", **options))


def test_data_depends_only_on_seed(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    first = load_synthetic().train.documents.features
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert_array_equal(load_synthetic().train.documents.features, first)
    assert not np.array_equal(load_synthetic(seed=1).train.documents.features[0], first[0])


def test_grades_are_skewed_and_lists_vary():
    train = load_synthetic().train
    fractions = np.bincount(train.labels.astype(int)) / len(train.labels)
    assert_allclose(fractions, [0.515, 0.325, 0.134, 0.018, 0.008], rtol=0.15)
    sizes = np.diff(train.offsets)
    assert sizes.min() < 5 < 38 < sizes.mean() < 42 < 100 < sizes.max()


def test_yahoo_shape_is_sparse_in_unit_interval():
    features = load_synthetic(like="yahoo", queries=100).train.documents.features
    assert features.shape[1] == 699
    assert (features.min(), features.max()) == (0, 1)
    assert 510 <= features.any(axis=0).sum() <= 519
    assert 200 < np.count_nonzero(features) / len(features) < 240


@pytest.mark.parametrize("features", [1, 2, 13])
def test_sizes_match_options(features):
    dataset = load_synthetic(queries=20, features=features, documents=3)
    assert dataset.synthetic
    assert dataset.test.documents.features.shape[1] == dataset.columns.feature_count == features
    assert dataset.train.documents.query_count == 20


def test_relevance_is_learnable_but_noisy():
    dataset = load_synthetic()
    normaliser = Normaliser.fit(dataset.train.documents.features)
    train, valid = (
        normaliser.transform(split.documents.features) for split in (dataset.train, dataset.valid)
    )
    weights = np.linalg.lstsq(train, dataset.train.labels)[0]
    assert 0.4 < np.corrcoef(valid @ weights, dataset.valid.labels)[0, 1] < 0.8


def test_oversized_dataset_is_refused():
    with pytest.raises(UserError, match="limit"):
        load_synthetic(queries=10_000_000)
