"""LightGBM's and XGBoost's own debiasing, trained on session rows."""

from typing import NamedTuple

import numpy as np

from ltr_cli.core.arrays import select_segments, sum_segments
from ltr_cli.core.threads import get_thread_count

TREES, LEAVES, LEARNING_RATE = 100, 31, 0.1


class Sessions(NamedTuple):
    rows: np.ndarray
    clicks: np.ndarray
    positions: np.ndarray
    sizes: np.ndarray

    @classmethod
    def from_log(cls, log):
        """The log's sessions, without the clickless ones, which give these objectives no pair."""
        parts = []
        for block in log.iterate_session_blocks():
            clicked = np.flatnonzero(sum_segments(block.clicks, block.offsets))
            slots, offsets = select_segments(block.offsets, clicked)
            parts.append((block.cells[slots], block.clicks[slots], np.diff(offsets)))
        cells, clicks, sizes = map(np.concatenate, zip(*parts, strict=True))
        return cls(log.rows[cells], clicks, log.ranks[cells] - 1, sizes)


def fit_lightgbm_with_positions(features, sessions):
    """Takes the features of each impression. Returns predict(features, trees)."""
    import lightgbm

    parameters = {"objective": "lambdarank", "num_leaves": LEAVES, "learning_rate": LEARNING_RATE}
    parameters |= {"num_threads": get_thread_count(), "verbosity": -1}
    data = lightgbm.Dataset(
        features, sessions.clicks, group=sessions.sizes, position=sessions.positions
    )
    booster = lightgbm.train(parameters, data, TREES)
    return lambda features, trees=TREES: booster.predict(features, num_iteration=trees)


def fit_unbiased_xgboost(features, sessions):
    import xgboost

    parameters = {"objective": "rank:ndcg", "lambdarank_unbiased": True, "eta": LEARNING_RATE}
    parameters |= {"grow_policy": "lossguide", "max_leaves": LEAVES, "max_depth": 0}
    data = xgboost.QuantileDMatrix(features, sessions.clicks, group=sessions.sizes)
    booster = xgboost.train(parameters | {"nthread": get_thread_count()}, data, TREES)
    return lambda features, trees=TREES: booster.inplace_predict(
        features, iteration_range=(0, trees)
    )


PEERS = {
    "LightGBM with positions": fit_lightgbm_with_positions,
    "XGBoost unbiased": fit_unbiased_xgboost,
}
