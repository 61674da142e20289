"""Resolves the `offline` section to the biases behind `reranker` and behind the offline test."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy.special import ndtri

from ltr_cli.click_logs.splits import LogSplit
from ltr_cli.clicks.bias import Bias
from ltr_cli.core.arrays import Floats
from ltr_cli.core.progress import log_info
from ltr_cli.core.rng import create_rng
from ltr_cli.debiasing.bias_range import BiasRange, build_bias_envelope, fit_click_rate_curve
from ltr_cli.debiasing.bias_selection import BiasEvidence, select_test_evidence
from ltr_cli.debiasing.bootstrap import resample_curves
from ltr_cli.debiasing.click_training_data import ClickDataBuilder
from ltr_cli.debiasing.curves import read_curve_uncertainty
from ltr_cli.debiasing.evidence import ClickData, Evidence
from ltr_cli.debiasing.options import DebiasOptions
from ltr_cli.debiasing.propensity import select_estimation_log
from ltr_cli.debiasing.relevance import fit_relevance_model
from ltr_cli.experiments.logged.segments import LogSegments
from ltr_cli.experiments.logged.spec import LoggedSpec

MIN_SAMPLE_COUNT = 30


def _pool_scores(split: LogSplit, scores: Floats) -> Floats:
    """Returns the mean of `scores` for each row of `split.pooled`, sorted by query and document."""
    if split.pooled is split.log:
        return scores
    records = split.records.select("query", "doc", score=scores[split.records["row"].to_numpy()])
    means = records.group_by("query", "doc").mean().sort("query", "doc")
    return means["score"].to_numpy()


@dataclass(frozen=True)
class BiasResolver:
    spec: LoggedSpec
    splits: Mapping[str, LogSplit]
    click_data: Mapping[str, ClickData]
    builder: ClickDataBuilder

    @cached_property
    def sample_count(self) -> int:
        if self.spec.offline.resamples < MIN_SAMPLE_COUNT:
            log_info(f"offline.resamples is raised to {MIN_SAMPLE_COUNT}, which a range needs")
        return max(self.spec.offline.resamples, MIN_SAMPLE_COUNT)

    @cached_property
    def segments(self) -> LogSegments:
        return LogSegments(self.spec.clicks.segments, self.splits)

    @cached_property
    def depth(self) -> int:
        return max(split.log.depth for split in self.splits.values())

    @cached_property
    def predictions(self) -> dict[str, Floats]:
        """Each row's relevance by split, from a regression on the training clicks."""
        train = self.builder.train
        bias = build_bias_envelope(fit_click_rate_curve(train.log, train.log.depth)).central
        predict_split = fit_relevance_model(Evidence(train, bias))
        return {name: predict_split(data) for name, data in self.click_data.items()}

    def collect_evidence(self, splits: Mapping[str, LogSplit]) -> BiasEvidence:
        scores = [_pool_scores(split, self.predictions[name]) for name, split in splits.items()]
        return BiasEvidence([split.pooled for split in splits.values()], scores, self.depth)

    @cached_property
    def training_evidence(self) -> BiasEvidence:
        return self.collect_evidence({name: s for name, s in self.splits.items() if name != "test"})

    def collect_test_evidence(self, splits: Mapping[str, LogSplit]) -> BiasEvidence:
        """Returns the evidence on the test clicks' bias. `splits` may hold one segment."""
        training_splits = {name: split for name, split in splits.items() if name != "test"}
        if "test" not in splits or not any(s.log.clicks.any() for s in training_splits.values()):
            return self.collect_evidence(splits)
        training = self.training_evidence
        if splits is not self.splits:
            training = self.collect_evidence(training_splits)
        test, options = self.collect_evidence({"test": splits["test"]}), self.spec.clicks
        evidence = select_test_evidence(
            training, test, options.split == "query" and not options.test
        )
        if evidence is test and splits is self.splits:
            log_info("The test clicks show another position bias than the training clicks")
        return evidence

    def _estimate_curve(self) -> Floats | None:
        """The curve of `propensity: estimated`, which learners use even without exploration."""
        log = self.builder.train.log
        if not log.clicks[log.ranks == 1].any():
            return None
        return self.builder.estimate_propensities(DebiasOptions(propensity="estimated")).curve

    def _resample_method(self, options: DebiasOptions) -> list[Floats]:
        builder, estimate = self.builder, self.builder.estimate_propensities(options)
        log = select_estimation_log(builder.train.log, builder.pooled, estimate.method, True)
        rng = create_rng(self.spec.seed, "offline resamples")
        curves = resample_curves(log, None, estimate, estimate.smoothing, self.sample_count, rng)
        return [curve for curve in curves if not np.isnan(curve).all()]

    def _resolve_assumed_bias(self, split: LogSplit) -> Bias:
        """Returns the bias that an explicit `offline.propensity` gives `split`."""
        options = self.spec.offline.to_debias_options()
        if options.propensity == "known" and split.logged_bias:
            return split.logged_bias
        return replace(self.builder.resolve_biases(options)[0], browsing=None)

    def resolve_range(self, split: LogSplit, evidence: BiasEvidence) -> BiasRange:
        """Returns the biases for `split`, given the `evidence` that applies to it."""
        options = self.spec.offline.to_debias_options()
        if options.propensity == "estimated":
            return evidence.build_range(self.sample_count, self._estimate_curve)
        bias, curves = self._resolve_assumed_bias(split), []
        is_identified = options.propensity != "regression"
        if isinstance(options.propensity, str) and options.propensity.endswith(".json"):
            is_identified, bounds = read_curve_uncertainty(Path(options.propensity))
            if bounds is not None:
                widths = np.nan_to_num(np.log(bounds[1] / bounds[0].clip(1e-6)))
                z_scores = ndtri((np.arange(self.sample_count) + 0.5) / self.sample_count)
                curves = list(bias.examination * np.exp(np.outer(z_scores, widths / 3.92)))
        if not is_identified:
            return replace(evidence.build_envelope(bias.examination), central=bias)
        if options.estimates_propensities:
            curves = self._resample_method(options)
        samples = [replace(bias, examination=curve) for curve in curves]
        treatment = "include its sampling error" if len(samples) > 1 else "assume that it is exact"
        description = (
            f"The examination curve is set by `offline.propensity` ({bias.source}), and the "
            f"ranges {treatment}"
        )
        return BiasRange(bias, samples, len(samples) > 1, description)

    def resolve_training_bias(self, name: str) -> Bias:
        """Returns the bias that `reranker` corrects in the split `name`. It uses no test click."""
        if self.spec.offline.propensity == "estimated":
            return self.training_evidence.central_bias
        biases = self.resolve_range(self.splits[name], self.training_evidence)
        return (biases if biases.is_identified else self.training_evidence.build_envelope()).central
