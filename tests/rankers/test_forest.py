import re

import lightgbm
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ltr_cli.rankers.models.forest import Forest

SPECIAL_VALUES = np.float32([np.nan, 0, -0.0, 1e-36, -1e-36, 1e-35, 3e38, -3e38])


def train_booster(seed):
    """Trees on columns that are dense, often missing, mostly zero and coarse."""
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(500, 4)).astype(np.float32)
    labels = features.sum(axis=1) + rng.normal(size=500)
    features[rng.random(500) < 0.3, 1] = np.nan
    features[:, 2] *= rng.random(500) < 0.3
    features[:, 3] = features[:, 3].round()
    parameters = {"num_leaves": int(rng.integers(2, 80)), "min_data_in_leaf": 2, "verbosity": -1}
    return lightgbm.train(parameters, lightgbm.Dataset(features, labels), 10), features, rng


@pytest.mark.parametrize("seed", range(5))
def test_forest_scores_equal_lightgbm_exactly(seed):
    booster, features, rng = train_booster(seed)
    rows = features[rng.integers(500, size=rng.integers(1, 5000))]
    is_special = rng.random(rows.shape) < 0.2
    rows[is_special] = rng.choice(SPECIAL_VALUES, is_special.sum())
    assert_array_equal(Forest.parse(booster.model_to_string()).score(rows), booster.predict(rows))


@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [
        (r"left_child=\S+", "left_child=0"),
        (r"left_child=\S+", "left_child=5000"),
        (r"right_child=\S+", "right_child=-5000"),
        (r"split_feature=\S+", "split_feature=4"),
        (r"split_feature=\S+", "split_feature=-1"),
        (r"leaf_value=\S+ ", "leaf_value="),
        (r"\nthreshold=", "\nthreshold=1 "),
    ],
)
def test_corrupt_tree_raises_before_scoring(pattern, replacement):
    booster, features, _ = train_booster(0)
    text = re.sub(pattern, replacement, booster.model_to_string(), count=1)
    with pytest.raises(ValueError, match="tree"):
        Forest.parse(text).score(features)
