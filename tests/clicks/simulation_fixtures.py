"""Small simulated click logs with known parameters."""

import numpy as np

from ltr_cli.clicks.simulation.options import SimulationOptions
from ltr_cli.clicks.simulation.simulator import simulate_clicks
from ltr_cli.data.dataset import Documents
from ltr_cli.data.normalisation import Normaliser
from ltr_cli.debiasing.evidence import ClickData

GRADES = np.array([1, 3, 0, 2, 4, 1], float)
ATTRACTION = 0.1 + 0.9 * (2**GRADES - 1) / 15


def simulate_single_query(grades=GRADES, seed=0, top_grade=4.0, **keys):
    """Returns the log and the true bias of one query that is ranked in row order."""
    scores, offsets = -np.arange(len(grades), dtype=float), np.array([0, len(grades)])
    options, rng = SimulationOptions(**keys), np.random.default_rng(seed)
    return simulate_clicks([scores], np.array(grades, float), offsets, top_grade, options, rng)


def attach_features(log, features=None):
    if features is None:
        features = np.random.default_rng(0).normal(size=(log.offsets[-1], 2))
    features = features.astype(np.float32)
    return ClickData(Documents(features, log.offsets), Normaliser.fit(features), log)


def simulate_queries(queries=400, size=12, loggers=1, seed=0, **keys):
    """Returns the click data, the true bias and the grades, under weak logging rankers."""
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(queries * size, 3))
    grades = np.digitize(features[:, 0] + 0.5 * rng.normal(size=len(features)), [0, 0.7, 1.3, 2])
    scores = [features @ [0.5, np.cos(2 * index), np.sin(2 * index)] for index in range(loggers)]
    offsets, options = np.arange(queries + 1) * size, SimulationOptions(**keys)
    log, bias = simulate_clicks(scores, grades.astype(float), offsets, 4.0, options, rng)
    return attach_features(log, features), bias, grades


def iterate_sessions(log):
    """Yields (cells, clicks) for each session."""
    for block in log.iterate_session_blocks():
        boundaries = block.offsets[1:-1]
        yield from zip(
            np.split(block.cells, boundaries), np.split(block.clicks, boundaries), strict=True
        )
