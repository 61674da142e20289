"""The default click learner removes position bias, on synthetic data."""

import numpy as np
import pytest

from ltr_cli.clicks.log import aggregate_cells
from ltr_cli.data.dataset import Columns, Documents
from ltr_cli.data.normalisation import Normaliser
from ltr_cli.debiasing.click_training_data import ClickDataBuilder
from ltr_cli.debiasing.evidence import ClickData
from ltr_cli.learners.options import LearnerOptions
from ltr_cli.learners.training import train_learner

QUERY_COUNT, DEPTH, SESSION_COUNT = 150, 6, 200


def simulate_split(rng):
    """Production sorts by feature 0, which is noise. Only feature 1 determines relevance."""
    features = rng.random((QUERY_COUNT * DEPTH, 2), np.float32)
    logged_ranks = (-features[:, 0]).reshape(-1, DEPTH).argsort().argsort().ravel() + 1
    rows = np.repeat(np.arange(len(features)), DEPTH + 1)
    ranks = np.column_stack([logged_ranks, np.tile(np.arange(1, DEPTH + 1), (len(features), 1))])
    impressions = np.tile([SESSION_COUNT - 3 * DEPTH] + [3] * DEPTH, len(features))
    clicks = rng.binomial(impressions, (0.3 + 0.3 * features[rows, 1]) / ranks.ravel())
    offsets, sessions = np.arange(QUERY_COUNT + 1) * DEPTH, np.full(QUERY_COUNT, SESSION_COUNT)
    log, _ = aggregate_cells(
        offsets, sessions, rows, ranks.ravel(), impressions, clicks, impressions == 3
    )
    return ClickData(Documents(features, offsets), Normaliser.fit(features), log)


def compute_relevance_correlation(**settings):
    rng = np.random.default_rng(0)
    builder = ClickDataBuilder(simulate_split(rng), simulate_split(rng))
    columns = Columns(None, ["noise", "relevance"])
    result = train_learner(LearnerOptions(**settings), builder.build_training_data, columns, 0)
    features = rng.random((2000, 2))
    return np.corrcoef(result.ranker.predict(features), features[:, 1])[0, 1]


@pytest.mark.parametrize("propensity", ["estimated", (1 / np.arange(1, DEPTH + 1)).tolist()])
def test_default_learner_ranks_by_relevance(propensity):
    assert compute_relevance_correlation(propensity=propensity) > 0.85


def test_naive_learner_ranks_by_position():
    assert compute_relevance_correlation(estimator="naive") < 0.5
