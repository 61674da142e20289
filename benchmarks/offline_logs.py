"""Synthetic click logs whose production ranker knows more than the features, and their truth."""

import os
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

from ltr_cli.clicks.simulation.options import SimulationOptions
from ltr_cli.clicks.simulation.policies import compute_production_scores
from ltr_cli.clicks.simulation.simulator import simulate_clicks
from ltr_cli.clicks.simulation.tables import iterate_session_frames
from ltr_cli.core.arrays import compute_local_indices, compute_offsets, repeat_segments
from ltr_cli.data.dataset import Documents, Split
from ltr_cli.data.load import read_split
from ltr_cli.evaluation.ordering import sort_by_score

MAX_GRADE, PAGE_LENGTH = 2.0, 10
EXPLORATION = {
    "none": {},
    "swaps": {"policy": "swap", "explore": 0.1},
    "shuffles": {"policy": "shuffle", "explore": 0.1},
}


@dataclass(frozen=True)
class Scenario:
    hidden_knowledge: float
    exploration: str
    users: dict = field(default_factory=dict)
    """Keys of `SimulationOptions`. By default PBM, with examination 1/rank^0.7."""
    sessions_per_query: float = 60
    period_count: int = 1
    """Production draws new noise in each period, so several periods act as several rankers."""
    drift: float = 0.0
    """The fraction of documents whose relevance is redrawn in each period."""
    has_unshown_candidates: bool = False
    is_flagged: bool = True


@cache
def load_dataset(name, query_count=800):
    """Returns MQ2008, or synthetic queries whose 12 features explain part of the grade."""
    if name == "mq2008":
        directory = Path(os.environ["LTR_TEST_DATA"], "mq2008")
        return read_split(sorted(directory.glob("S?.txt")))[0]
    rng = np.random.default_rng(0)
    offsets = compute_offsets(rng.integers(6, 25, query_count))
    features = rng.normal(size=(offsets[-1], 12)).astype(np.float32)
    signal = features[:, :4].sum(axis=1) / 2 + 0.4 * features[:, 0] * features[:, 4]
    latent = 0.55 * signal + 0.7 * rng.normal(size=len(signal))
    latent += repeat_segments(0.4 * rng.normal(size=query_count), offsets)
    labels = np.digitize(latent, [0.8, 1.5]).astype(np.float32)
    query_ids = np.arange(query_count).astype(str)
    return Split(Documents(features, offsets), labels, query_ids, np.arange(len(labels)))


def compute_ranks(scores, offsets):
    ranks = np.empty(len(scores), np.int64)
    ranks[sort_by_score(scores, offsets)] = compute_local_indices(offsets) + 1
    return ranks


class SimulatedLog:
    """Production is a ridge regression on 1% of the rows, plus noise and its hidden knowledge."""

    def __init__(self, data, scenario, seed):
        rng, self.data, self.scenario = np.random.default_rng(seed), data, scenario
        features, offsets = data.documents.features.astype(np.float64), data.offsets
        rows = rng.choice(len(features), max(len(features) // 100, 60), replace=False)
        sample = features[rows] - features[rows].mean(axis=0)
        gram = sample.T @ sample
        gram += np.eye(len(gram)) * np.trace(gram) / len(gram)
        model_scores = features @ np.linalg.solve(gram, sample.T @ data.labels[rows])
        sessions = scenario.sessions_per_query * len(data.query_ids) / scenario.period_count
        keys = {"eta": 0.7, "top_k": PAGE_LENGTH, "sessions": int(sessions)} | scenario.users
        self.options = SimulationOptions(**keys | EXPLORATION[scenario.exploration])
        self.periods, self.logs, self.is_candidate = [], [], np.zeros(len(features), bool)
        for _ in range(scenario.period_count):
            is_redrawn = rng.random(len(features)) < scenario.drift
            labels = np.where(is_redrawn, rng.permutation(data.labels), data.labels)
            scores = compute_production_scores(
                model_scores, labels, offsets, scenario.hidden_knowledge, 1.0, rng
            )
            log = simulate_clicks([scores], labels, offsets, MAX_GRADE, self.options, rng)[0]
            self.periods.append((labels, scores))
            self.logs.append(log)
            self.is_candidate |= log.shown | scenario.has_unshown_candidates
        self.query_sessions = sum(log.query_sessions for log in self.logs)

    def write(self, directory):
        """Writes one row per impression and a table of features. Returns a spec for them."""
        data, split = self.data, replace(self.data, doc_ids=None)
        pl.concat(
            frame.drop("row").with_columns(pl.col("session") + period * 10**9)
            for period, log in enumerate(self.logs)
            for frame in iterate_session_frames(log, split)
        ).drop([] if self.scenario.is_flagged else "randomised").write_parquet(
            directory / "log.parquet"
        )
        table = pl.DataFrame(data.documents.features)
        keys = {"query": repeat_segments(data.query_ids, data.offsets), "doc": data.input_rows}
        rows = table.hstack(pl.DataFrame(keys)).filter(self.is_candidate)
        rows.write_parquet(directory / "features.parquet")
        dataset = {"train": directory / "features.parquet", "columns": {"features": table.columns}}
        return {"clicks": {"log": directory / "log.parquet"}, "dataset": dataset}

    def _compute_expected_clicks(self, scores, labels):
        """Returns each query's clicks per session, from 10^12 simulated sessions."""
        options = self.options.model_copy(
            update={"sessions": 10**12, "policy": "fixed", "frequency": "uniform"}
        )
        labels, rng = np.where(self.is_candidate, labels, -1), np.random.default_rng(0)
        log = simulate_clicks([scores], labels, self.data.offsets, MAX_GRADE, options, rng)[0]
        clicks = np.bincount(log.queries, log.clicks, len(log.query_sessions))
        return clicks / np.maximum(log.query_sessions, 1)

    def compute_true_change(self, ranker, query_ids):
        """Returns the relative change in expected clicks on the traffic of `query_ids`."""
        features, totals = self.data.documents.features, np.zeros(2)
        weights = self.query_sessions * np.isin(self.data.query_ids, query_ids)
        for labels, production_scores in self.periods:
            inputs = features
            if "production_rank" in ranker.columns.names:
                ranks = compute_ranks(production_scores, self.data.offsets)
                inputs = np.column_stack([features, ranks])
            for index, scores in enumerate((ranker.predict(inputs), production_scores)):
                totals[index] += weights @ self._compute_expected_clicks(scores, labels)
        return totals[0] / totals[1] - 1
