"""Adds the quality of the shown lists, and curves over time, to an experiment's results."""

from dataclasses import dataclass, field, replace

import numpy as np

from ltr_cli.core.arrays import Floats, divide_or_default
from ltr_cli.core.errors import UserError
from ltr_cli.data.dataset import Texts
from ltr_cli.online_learning.traffic import Traffic
from ltr_cli.runs.results import Chart, ExperimentResult, RankerResult, Series, compute_digest

ONLINE_METRIC = "online_ndcg@10"
TRAINING_QUERY_PREFIX = "train:"


@dataclass
class OnlineTrace:
    """One ranker's figures at each checkpoint, and by training query at the last."""

    sessions: list[int] = field(default_factory=list)
    test_values: list[float | None] = field(default_factory=list)
    online_values: list[float | None] = field(default_factory=list)
    """The mean NDCG@10 of all lists shown so far."""
    query_ids: Texts = field(default_factory=lambda: np.zeros(0, np.str_))
    query_values: Floats = field(default_factory=lambda: np.zeros(0))
    """The linearised ratio: their mean is the session mean, and their variance is its variance."""

    def record_checkpoint(self, traffic: Traffic, test_value: float) -> None:
        sums = traffic.compute_ndcg_sums()
        is_scored = ~np.isnan(sums) & (traffic.query_sessions > 0)
        sums, counts = sums[is_scored], traffic.query_sessions[is_scored]
        mean = float(divide_or_default(sums.sum(), counts.sum()))
        self.sessions.append(int(traffic.query_sessions.sum()))
        self.test_values.append(test_value)
        self.online_values.append(mean if is_scored.any() else None)
        self.query_ids, self.query_values = traffic.query_ids, np.full(len(is_scored), np.nan)
        self.query_values[is_scored] = mean + (sums - mean * counts) * len(sums) / max(
            1, counts.sum()
        )


def _add_online_metric(result: RankerResult, trace: OnlineTrace, test_count: int) -> RankerResult:
    if (mean := trace.online_values[-1]) is None:
        raise UserError(
            f"none of the {trace.sessions[-1]} sessions issued a query with a relevant document, "
            f"so {ONLINE_METRIC} is undefined. Raise clicks.sessions"
        )
    per_query = {
        metric: np.append(values, np.full(len(trace.query_ids), np.nan))
        for metric, values in result.test.per_query.items()
    }
    per_query[ONLINE_METRIC] = np.append(np.full(test_count, np.nan), trace.query_values)
    test = replace(
        result.test, per_query=per_query, means=result.test.means | {ONLINE_METRIC: mean}
    )
    curves = {"sessions": trace.sessions, "test": trace.test_values, "shown": trace.online_values}
    return replace(result, test=test, details=result.details | {"online": curves})


def add_online_results(
    result: ExperimentResult, traces: dict[str, OnlineTrace], test_metric: str
) -> ExperimentResult:
    """Per-query values gain the training queries, on which only `ONLINE_METRIC` is defined."""
    first_trace = next(iter(traces.values()))
    query_ids = np.append(
        result.query_ids, np.strings.add(TRAINING_QUERY_PREFIX, first_trace.query_ids)
    )
    sessions = [float(session_count) for session_count in first_trace.sessions]
    test_series = [Series(name, sessions, trace.test_values) for name, trace in traces.items()]
    online_series = [Series(name, sessions, trace.online_values) for name, trace in traces.items()]
    return replace(
        result,
        query_ids=query_ids,
        test_digest=compute_digest(np.array([result.test_digest, *query_ids.tolist()])),
        rankers={
            name: _add_online_metric(ranker, traces[name], len(result.query_ids))
            for name, ranker in result.rankers.items()
        },
        extra_metrics=[ONLINE_METRIC],
        charts=[
            Chart("online-test", "Test quality over time", "sessions", test_metric, test_series),
            Chart(
                "online-shown",
                "Quality of all lists shown so far",
                "sessions",
                ONLINE_METRIC,
                online_series,
            ),
        ],
    )
