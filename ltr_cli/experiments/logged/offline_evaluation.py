"""Runs the offline A/B test on the rankers of an experiment, overall and by segment."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import permutations
from typing import Any

import numpy as np

from ltr_cli.click_logs.splits import LogSplit
from ltr_cli.core.formatting import format_truncated
from ltr_cli.core.progress import log_info
from ltr_cli.data.dataset import Documents
from ltr_cli.debiasing.bias_range import BiasRange
from ltr_cli.debiasing.change_interval import ALPHA, Change
from ltr_cli.debiasing.exploration import MovePattern, compute_production_ranks
from ltr_cli.debiasing.offline import OfflineTest, PointEstimates
from ltr_cli.debiasing.placement import Placement, Slots
from ltr_cli.debiasing.stopping import estimate_stop_probability
from ltr_cli.experiments.logged.baselines import is_reranker
from ltr_cli.experiments.logged.biases import BiasResolver
from ltr_cli.experiments.logged.segment_biases import SegmentBiases, mix_ranges
from ltr_cli.experiments.logged.segments import Segment
from ltr_cli.experiments.logged.spec import LOGGED
from ltr_cli.learners.reranker import append_rank_column
from ltr_cli.rankers.ranker import Ranker

type Pair = tuple[str, str]
"""A ranker and its baseline."""


@dataclass(frozen=True)
class Comparison:
    """The offline test on one subset of the traffic."""

    test: OfflineTest
    biases: BiasRange
    placements: dict[str, Placement]
    changes: dict[str, dict[Pair, Change]]
    """By objective: `clicks`, and `value` if the log has values."""

    def extend_to(self, other: Comparison) -> Comparison:
        changes = {
            key: {pair: c.extend_to(other.changes[key][pair]) for pair, c in by_pair.items()}
            for key, by_pair in self.changes.items()
        }
        return replace(self, changes=changes)

    def describe_change(self, name: str, baseline: str = LOGGED) -> dict[str, Any]:
        entries = {key: changes[name, baseline].to_dict() for key, changes in self.changes.items()}
        return entries.pop("clicks") | entries


@dataclass(frozen=True)
class OfflineEvaluation:
    split_name: str
    overall: Comparison
    estimates: dict[str, PointEstimates]
    segments: dict[Segment, Comparison] = field(default_factory=dict)
    separate_segments: Collection[Segment] = ()
    """The segments that have their own bias."""

    def describe_ranker(self, name: str) -> dict[str, Any]:
        """Returns a ranker's entry in offline_evaluation.json."""
        entry = self.overall.describe_change(name)
        for (column, value), comparison in self.segments.items():
            values = entry.setdefault("segments", {}).setdefault(column, {})
            values[value] = comparison.describe_change(name)
        return entry


def get_evaluated_split_name(splits: Mapping[str, LogSplit]) -> str:
    return "test" if "test" in splits else "valid"


def _place_ranker(slots: Slots, documents: Documents, ranker: Ranker) -> Placement:
    if not is_reranker(ranker):
        return slots.place_rows(ranker.score(documents))
    features = documents.features[slots.log.rows[slots.cells]]
    ranks, offsets = slots.production_ranks[slots.cells], np.arange(len(features) + 1)
    return slots.place_cells(ranker.score(append_rank_column(features, ranks, offsets)))


def _build_test(
    resolver: BiasResolver,
    split: LogSplit,
    pattern: MovePattern,
    default_stop_probability: float = 0.0,
) -> OfflineTest:
    """`split` may be a segment that is too small to show that users stop."""
    stop_probability = 0.0
    if split.log.sessions:
        sessions = next(split.log.iterate_session_blocks())
        stop_probability = estimate_stop_probability(split.log, sessions)
    is_estimated = resolver.spec.offline.propensity == "estimated"
    return OfflineTest(
        Slots(split.log, compute_production_ranks(split.log, pattern)),
        np.unique(split.split.query_ids, return_inverse=True)[1],
        resolver.predictions[get_evaluated_split_name(resolver.splits)],
        stop_probability or default_stop_probability,
        is_relevance_constant=not (is_estimated and pattern == "observational"),
    )


def _compare_rankers(
    test: OfflineTest,
    biases: BiasRange,
    split: LogSplit,
    rankers: Mapping[str, tuple[Ranker, Documents]],
    pairs: list[Pair],
    alpha: float,
    is_validation: bool,
) -> Comparison:
    placements = {
        name: _place_ranker(test.slots, documents, ranker)
        for name, (ranker, documents) in rankers.items()
    }
    changes = {"clicks": test.compare(placements, biases, pairs, alpha)}
    if split.values is not None:
        value_test = replace(test, cell_values=split.values)
        changes["value"] = value_test.compare(placements, biases, pairs, alpha)
    if is_validation:  # These clicks selected the rankers, so they cannot confirm a gain.
        for by_pair in changes.values():
            by_pair |= {
                pair: c._replace(lower_bound=min(c.lower_bound, 0.0)) for pair, c in by_pair.items()
            }
    return Comparison(test, biases, placements, changes)


def evaluate_offline(
    resolver: BiasResolver,
    rankers: Mapping[str, Ranker],
    inputs: Mapping[str, Documents] | None = None,
) -> OfflineEvaluation:
    """Uses the test clicks, or the validation clicks if none are held out.

    `inputs` gives that split's documents with other features, for the rankers that need them.
    """
    split_name, segment_biases = get_evaluated_split_name(resolver.splits), SegmentBiases(resolver)
    split, is_validation = resolver.splits[split_name], split_name == "valid"
    scorers = {n: (r, (inputs or {}).get(n, split.split.documents)) for n, r in rankers.items()}
    whole = resolver.collect_test_evidence(resolver.splits)
    separate_evidence = segment_biases.collect_test_evidence(split_name, whole)
    mixed_ranges = segment_biases.select_mixed_ranges(whole, separate_evidence)
    biases = mix_ranges(split, resolver.resolve_range(split, whole), mixed_ranges)
    test, pairs = _build_test(resolver, split, whole.pattern), [(name, LOGGED) for name in rankers]
    all_pairs = [*pairs, *permutations(rankers, 2)]
    overall = _compare_rankers(test, biases, split, scorers, all_pairs, ALPHA, is_validation)
    estimates = test.estimate_clicks(overall.placements, biases.central)
    segments, comparisons, skipped = resolver.segments.list_segments(split_name), {}, []
    for segment in segments:
        subset = resolver.segments.select_splits(segment)[split_name]
        clicked_queries = subset.split.query_ids[subset.log.queries[subset.log.clicks > 0]]
        if len(np.unique(clicked_queries)) < 2:
            skipped.append("=".join(segment))
            continue
        evidence = separate_evidence.get(segment, whole)
        segment_test = _build_test(resolver, subset, evidence.pattern, test.stop_probability)
        ranges = [] if evidence is whole else [resolver.resolve_range(subset, evidence)]
        # Another column's biases apply too, so a segment that also has its own covers both.
        if evidence is whole or (mixed_ranges and segment not in mixed_ranges):
            ranges.append(mix_ranges(subset, resolver.resolve_range(subset, whole), mixed_ranges))
        alpha = ALPHA / len(segments)  # Bonferroni.
        comparisons[segment] = reduce(
            Comparison.extend_to,
            (
                _compare_rankers(segment_test, b, subset, scorers, pairs, alpha, is_validation)
                for b in ranges
            ),
        )
    if skipped:
        log_info(
            "Segments with clicks on fewer than two test queries have no range: "
            + format_truncated(skipped, 10)
        )
    return OfflineEvaluation(split_name, overall, estimates, comparisons, list(separate_evidence))
