"""Formats an offline A/B test as rows, a table, notes and files."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from ltr_cli.click_logs.splits import LogSplit
from ltr_cli.core.files import write_json
from ltr_cli.debiasing.bias_posterior import EXPLORATION_SOURCE
from ltr_cli.debiasing.change_interval import Change
from ltr_cli.debiasing.curves import serialize_curve
from ltr_cli.evaluation.evaluate import Evaluation
from ltr_cli.experiments.logged.offline_evaluation import OfflineEvaluation
from ltr_cli.experiments.logged.segments import Segment
from ltr_cli.experiments.logged.spec import LOGGED
from ltr_cli.learners.training import LearnerResult
from ltr_cli.runs.results import FileWriters, RankerResult, ReportTable

MIN_FULL_SUPPORT = 1 - 1e-6
MIN_EFFECTIVE_CLICKS = 100


def build_ranker_results(
    evaluation: OfflineEvaluation, learners: Mapping[str, LearnerResult]
) -> dict[str, RankerResult]:
    query_count = int(np.count_nonzero(evaluation.overall.test.query_sessions))
    skipped_count = len(evaluation.overall.test.query_sessions) - query_count
    results = {}
    for name, estimates in evaluation.estimates.items():
        test = Evaluation(estimates.per_query, estimates.means, query_count, skipped_count)
        results[name] = RankerResult(test)
        if learner := learners.get(name):
            results[name] = RankerResult(
                test, learner.validation, learner.curve, learner.ranker, learner.details
            )
    return results


def format_change(change: Change) -> list[str]:
    bounds = f"{change.lower_bound:+.1%} to {change.upper_bound:+.1%}"
    return [f"{change.relative_change:+.1%}", bounds, change.conclusion]


def _build_table(evaluation: OfflineEvaluation, objective: str) -> ReportTable:
    rows: list[list[str | float | int | None]] = []
    for name in evaluation.overall.placements:
        support, effective_clicks = evaluation.estimates[name][2:]
        support_text = f"{min(support, 0.999):.1%}" if support < MIN_FULL_SUPPORT else "full"
        cells = format_change(evaluation.overall.changes[objective][name, LOGGED])
        rows.append([name, *cells, support_text, round(effective_clicks)])
    header = ["ranker", "change", "95% range", "conclusion", "support", "effective clicks"]
    return ReportTable(f"Offline A/B test: change in {objective} against {LOGGED}", header, rows)


def _describe_segment_bias(evaluation: OfflineEvaluation, segment: Segment) -> str:
    biases = evaluation.segments[segment].biases
    if not biases.is_identified:
        return "not identified"
    if biases.central.source != EXPLORATION_SOURCE:
        return "assumed"
    return "own" if segment in evaluation.separate_segments else "shared"


def _build_segment_table(evaluation: OfflineEvaluation, objective: str) -> ReportTable:
    rows: list[list[str | float | int | None]] = [
        [
            name,
            f"{column}={value}",
            *format_change(segment.changes[objective][name, LOGGED]),
            _describe_segment_bias(evaluation, (column, value)),
        ]
        for name in evaluation.overall.placements
        for (column, value), segment in evaluation.segments.items()
    ]
    header = ["ranker", "segment", "change", "joint 95% range", "conclusion", "bias"]
    return ReportTable(f"Change in {objective} by segment", header, rows, 2)


def build_tables(evaluation: OfflineEvaluation) -> list[ReportTable]:
    builders = [_build_table, _build_segment_table] if evaluation.segments else [_build_table]
    objectives = list(reversed(evaluation.overall.changes))
    return [build(evaluation, objective) for build in builders for objective in objectives]


def describe_conflicts(evaluation: OfflineEvaluation) -> list[str]:
    """Returns a line for each ranker whose estimated clicks rise while its value falls."""
    changes, lines = evaluation.overall.changes, []
    for name in evaluation.overall.placements if "value" in changes else ():
        clicks, value = changes["clicks"][name, LOGGED], changes["value"][name, LOGGED]
        if clicks.relative_change > 0 > value.relative_change:
            lines.append(
                f"{name}: clicks rise by {clicks.relative_change:.1%} ({clicks.conclusion}), but "
                f"value falls by {-value.relative_change:.1%} ({value.conclusion})."
            )
    return lines


def build_file_writers(evaluation: OfflineEvaluation) -> FileWriters:
    rankers = {name: evaluation.describe_ranker(name) for name in evaluation.overall.placements}
    return {"offline_evaluation.json": partial(write_json, content={"rankers": rankers})}


def build_details(evaluation: OfflineEvaluation) -> dict[str, Any]:
    bias, names = evaluation.overall.biases.central, evaluation.overall.placements
    rankers = {
        name: {
            "support": evaluation.estimates[name].support,
            "effective_clicks": evaluation.estimates[name].effective_clicks,
            "against": {
                other: evaluation.overall.describe_change(name, other)
                for other in names
                if other != name
            },
        }
        for name in names
    }
    segments = [
        {
            "column": column,
            "value": value,
            "bias": _describe_segment_bias(evaluation, (column, value)),
            "examination": serialize_curve(comparison.biases.central.examination),
        }
        for (column, value), comparison in evaluation.segments.items()
    ]
    return {
        "split": evaluation.split_name,
        "propensity": bias.source,
        "identified": evaluation.overall.biases.is_identified,
        "examination": serialize_curve(bias.examination),
        "offset": serialize_curve(bias.offset),
        "stop_probability": evaluation.overall.test.stop_probability,
        "rankers": rankers,
        "segments": segments,
    }


def build_notes(evaluation: OfflineEvaluation) -> list[str]:
    slots, estimates = evaluation.overall.test.slots, evaluation.estimates
    notes = [
        "Estimates of clicks per session from held-out clicks, not measures of relevance. "
        f"{evaluation.overall.biases.description}."
    ]
    if evaluation.split_name == "valid":
        notes.append(
            "No test clicks are held out, so the offline test uses the validation clicks and "
            "never concludes `better`. Set clicks.test_fraction for an independent test."
        )
    if slots.log.randomised[slots.cells].any():
        notes.append(f"The held-out pages are shuffled, so {LOGGED} is a random order.")
    elif slots.log.randomised.any():
        notes.append(f"Shuffled pages are evidence, but not part of {LOGGED} or of its traffic.")
    if stop_probability := evaluation.overall.test.stop_probability:
        notes.append(
            f"Users stop after {stop_probability:.0%} of clicks, so a better order moves clicks "
            "more than it adds them. The ranges cover the estimates with and without this effect."
        )
    if unsupported := [
        f"{name} {1 - estimate.support:.1%}"
        for name, estimate in estimates.items()
        if estimate.support < MIN_FULL_SUPPORT
    ]:
        notes.append(
            "The log lacks full support. Exposure on documents that it did not show: "
            f"{', '.join(unsupported)}. Each lower bound gives those documents no clicks."
        )
    if sparse := [n for n, e in estimates.items() if e.effective_clicks < MIN_EFFECTIVE_CLICKS]:
        notes.append(f"Fewer than {MIN_EFFECTIVE_CLICKS} effective clicks: {', '.join(sparse)}.")
    changes = evaluation.overall.changes["clicks"]
    if any(
        changes[name, LOGGED].conclusion == "inconclusive" for name in evaluation.overall.placements
    ):
        notes.append("`ltr clicks plan-exploration` sizes an experiment for what is inconclusive.")
    return notes


def describe_splits(splits: Mapping[str, LogSplit]) -> str:
    sizes = (
        f"{name} {split.log.clicks.sum():,} in {split.log.query_sessions.sum():,}"
        for name, split in splits.items()
    )
    return f"Logged clicks and sessions: {'; '.join(sizes)}."
