"""Generates the rows on which an export is compared with its ranker."""

import numpy as np

from ltr_cli.core.arrays import Floats
from ltr_cli.core.rng import create_rng
from ltr_cli.rankers.models.trees import Trees
from ltr_cli.rankers.profile import invert_normalisation
from ltr_cli.rankers.ranker import Ranker

PROBE_COUNT = 4096
MAX_SPECIAL_FRACTION = 0.3


def generate_probe_rows(ranker: Ranker) -> Floats:
    """Returns (PROBE_COUNT, features) values: across each feature's range, on and just above its
    split thresholds, zero, missing and infinite."""
    rng, shape = create_rng(0, "probes"), (PROBE_COUNT, ranker.feature_count)
    rows = invert_normalisation(ranker.normaliser, rng.normal(size=shape), slice(None))
    for forest in (model.forest for _, model in ranker.members if isinstance(model, Trees)):
        for column in np.unique(forest.columns):
            thresholds = rng.choice(forest.thresholds[forest.columns == column], PROBE_COUNT)
            successors = np.nextafter(thresholds, np.float32(np.inf))
            boundaries = np.where(rng.random(PROBE_COUNT) < 0.5, thresholds, successors)
            rows[:, column] = np.where(rng.random(PROBE_COUNT) < 0.5, boundaries, rows[:, column])
    is_special = rng.random(shape) < np.linspace(0, MAX_SPECIAL_FRACTION, PROBE_COUNT)[:, None]
    rows[is_special] = rng.choice([np.nan, np.nan, 0, 0, np.inf, -np.inf], is_special.sum())
    return rows
