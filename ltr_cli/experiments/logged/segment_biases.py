"""Gives a segment its own position bias where the log shows that it differs."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ltr_cli.click_logs.splits import LogSplit
from ltr_cli.clicks.bias import Bias
from ltr_cli.clicks.models import index_curve
from ltr_cli.core.errors import UserError
from ltr_cli.core.formatting import format_truncated
from ltr_cli.core.progress import log_info
from ltr_cli.debiasing.bias_range import BiasRange
from ltr_cli.debiasing.bias_selection import BiasEvidence, compare_click_rates, has_own_bias
from ltr_cli.debiasing.mixed_bias import mix_biases
from ltr_cli.debiasing.options import DebiasOptions
from ltr_cli.debiasing.propensity import estimate_propensities, select_estimation_log
from ltr_cli.experiments.logged.biases import BiasResolver
from ltr_cli.experiments.logged.segments import LogSegments, Segment
from ltr_cli.rankers.training_data import TrainingData

MAX_UNIDENTIFIED_FRACTION = 0.1
"""Up to this fraction of the clicks, the scenarios of unidentified segments count as draws."""

type SegmentEvidence = Mapping[Segment, BiasEvidence]


def _format_segments(segments: Iterable[Segment]) -> str:
    return format_truncated([f"{column}={value}" for column, value in segments], 10)


@dataclass(frozen=True)
class SegmentBiases:
    resolver: BiasResolver

    @property
    def segments(self) -> LogSegments:
        return self.resolver.segments

    def _select_column(self, evidence: SegmentEvidence, whole: BiasEvidence) -> SegmentEvidence:
        """Columns overlap, so only the logged one whose click rates differ most is corrected."""
        deviations = defaultdict[str, float](float)
        for (column, _), part in evidence.items():
            if self.segments.is_logged(column):
                deviations[column] += (
                    part.log.clicks.sum() * compare_click_rates(part, whole)[0] ** 2
                )
        column = max(deviations, key=lambda name: deviations[name], default="")
        return {segment: part for segment, part in evidence.items() if segment[0] == column}

    def _mix_biases(self, name: str, pooled: Bias, biases: Mapping[Segment, Bias]) -> Bias:
        subsets = ((self.segments.select_splits(segment), b) for segment, b in biases.items())
        parts = [(splits[name].log, bias) for splits, bias in subsets if name in splits]
        return mix_biases(self.resolver.splits[name].log, pooled, parts) if parts else pooled

    @cached_property
    def _training_evidence(self) -> SegmentEvidence:
        """The segments that have their own bias in training. It uses no test click."""
        resolver, evidence = self.resolver, {}
        for segment in self.segments.list_segments("train"):
            if self.segments.is_logged(segment[0]):
                splits = self.segments.select_splits(segment)
                part = resolver.collect_evidence({n: s for n, s in splits.items() if n != "test"})
                if has_own_bias(part, resolver.training_evidence, True):
                    evidence[segment] = part
        if not evidence:
            return {}
        selected = self._select_column(evidence, resolver.training_evidence)
        log_info(f"Training estimates a separate position bias for {_format_segments(selected)}")
        return selected

    def resolve_reranker_bias(self, name: str) -> Bias:
        """Returns the bias that `reranker` corrects in the split `name`."""
        pooled = self.resolver.resolve_training_bias(name)
        if self.resolver.spec.offline.propensity != "estimated":
            return pooled
        biases = {segment: part.central_bias for segment, part in self._training_evidence.items()}
        return self._mix_biases(name, pooled, biases)

    def _estimate_segment_bias(
        self, segment: Segment, options: DebiasOptions, pooled: Bias
    ) -> Bias:
        """Returns the learner's estimate on the segment, with `pooled` at ranks that have none."""
        split, method = self.segments.select_splits(segment)["train"], str(options.propensity)
        data = replace(self.resolver.builder.train, log=split.log)
        log = select_estimation_log(split.log, split.pooled, method, True)
        try:
            estimate = estimate_propensities(
                log, lambda: data.shown.normalised, method, options.smoothing
            )
        except UserError as error:
            log_info(f"{segment[0]}={segment[1]} uses the curve of all traffic: {error}")
            return pooled
        fallback = index_curve(pooled.examination, np.arange(1, len(estimate.curve) + 1))
        curve = np.where(np.isnan(estimate.curve), fallback, estimate.curve)
        return Bias.from_curve(estimate.method, curve)

    def build_training_data(self, options: DebiasOptions) -> TrainingData:
        builder = self.resolver.builder
        if not options.corrects_estimated_bias or not self._training_evidence:
            return builder.build_training_data(options)
        pooled = builder.resolve_biases(options)[0]
        biases = {
            s: self._estimate_segment_bias(s, options, pooled) for s in self._training_evidence
        }
        valid_name = "valid" if "valid" in self.resolver.splits else "train"
        train, valid = (self._mix_biases(name, pooled, biases) for name in ("train", valid_name))
        return builder.build_training_data(options, (train, valid))

    def collect_test_evidence(self, split_name: str, whole: BiasEvidence) -> SegmentEvidence:
        """Returns the segments of a split whose bias differs from that of `whole`."""
        evidence = {}
        for segment in self.segments.list_segments(split_name):
            part = self.resolver.collect_test_evidence(self.segments.select_splits(segment))
            # Head and tail differ in how well production ranks them, so in their click rates.
            if has_own_bias(part, whole, self.segments.is_logged(segment[0])):
                evidence[segment] = part
        return evidence

    def select_mixed_ranges(
        self, whole: BiasEvidence, evidence: SegmentEvidence
    ) -> dict[Segment, BiasRange]:
        """Returns the segments of `evidence` whose biases also enter every other range."""
        if (
            self.resolver.spec.offline.propensity != "estimated"
            or not whole.posterior.is_identified
        ):
            return {}
        selected = self._select_column(evidence, whole)
        return {s: part.build_range(self.resolver.sample_count) for s, part in selected.items()}


def mix_ranges(
    split: LogSplit, pooled: BiasRange, ranges: Mapping[Segment, BiasRange]
) -> BiasRange:
    """Returns the biases of `split`: `ranges` on their segments, and `pooled` elsewhere."""
    ranges = {s: biases for s, biases in ranges.items() if s[1] in split.segment_values[s[0]]}
    if not ranges:
        return pooled
    parts = [(split.select_segment(*s).log, biases.central) for s, biases in ranges.items()]
    central, components = mix_biases(split.log, pooled.central, parts), [*ranges.values(), pooled]
    # Every posterior uses the same random draws. The shift makes their errors independent.
    alternatives = [
        central.replace_components(
            [
                biases.alternatives[(index + shift * biases.is_sample) % len(biases.alternatives)]
                for shift, biases in enumerate(components)
            ]
        )
        for index in range(max(len(biases.alternatives) for biases in components))
    ]
    unidentified_clicks = central.clicks @ [not biases.is_identified for biases in components]
    is_identified = bool(unidentified_clicks <= MAX_UNIDENTIFIED_FRACTION * central.clicks.sum())
    description = f"{pooled.description}. These have their own curve: {_format_segments(ranges)}"
    if unidentified := [s for s, biases in ranges.items() if not biases.is_identified]:
        description += (
            f". Too little exploration identifies that of {_format_segments(unidentified)}"
        )
    return BiasRange(central, alternatives, is_identified, description, is_identified)
