"""Selects the biases that a log allows, from its exploration or from its click rates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ltr_cli.clicks.bias import Bias
from ltr_cli.clicks.log import ClickLog
from ltr_cli.core.arrays import Floats
from ltr_cli.core.rng import create_rng
from ltr_cli.debiasing.bias_posterior import BiasPosterior, fit_bias_posterior
from ltr_cli.debiasing.bias_range import (
    BiasRange,
    ClickRateCurve,
    build_bias_envelope,
    fit_click_rate_curve,
)
from ltr_cli.debiasing.exploration import MovePattern, classify_moves, concatenate_logs

MIN_EXPONENT_DIFFERENCE, MIN_Z_SCORE = 0.2, 3.0
MIN_SEGMENT_DIFFERENCE, MIN_SEGMENT_Z_SCORE = 0.05, 2.0
_MOVE_NAMES = {
    "swaps": "neighbour swaps",
    "shuffles": "unflagged shuffles",
    "uniform": "uniformly random orders",
}


@dataclass(frozen=True)
class BiasEvidence:
    """What some splits of a log say about position bias at ranks 1 to `depth`."""

    logs: Sequence[ClickLog]
    """Counts by query and document."""
    feature_scores: Sequence[Floats] | None
    """A prediction of relevance for each row of each log."""
    depth: int

    @cached_property
    def log(self) -> ClickLog:
        return concatenate_logs(self.logs)

    @cached_property
    def pattern(self) -> MovePattern:
        return classify_moves(self.log)

    @cached_property
    def posterior(self) -> BiasPosterior:
        scores = np.concatenate(self.feature_scores) if self.feature_scores else None
        return fit_bias_posterior(self.log, self.pattern, self.depth, scores)

    @cached_property
    def click_rates(self) -> ClickRateCurve:
        return fit_click_rate_curve(self.log, self.depth)

    @cached_property
    def central_bias(self) -> Bias:
        if self.posterior.is_identified:
            return self.posterior.build_bias(self.posterior.mean)
        return self.build_envelope().central

    def merge(self, other: BiasEvidence) -> BiasEvidence:
        scores = None
        if self.feature_scores and other.feature_scores:
            scores = [*self.feature_scores, *other.feature_scores]
        return BiasEvidence([*self.logs, *other.logs], scores, self.depth)

    def build_envelope(self, estimated_curve: Floats | None = None) -> BiasRange:
        envelope = build_bias_envelope(self.click_rates, estimated_curve)
        if self.pattern != "observational":
            return envelope
        note = (
            ". Documents do change rank, but not in the pattern of swaps or shuffles; if those "
            "changes are unrelated to relevance, set `offline.propensity: all_pairs`"
        )
        return replace(envelope, description=envelope.description + note)

    def build_range(
        self, sample_count: int, estimate_curve: Callable[[], Floats | None] = lambda: None
    ) -> BiasRange:
        """`estimate_curve` may give a curve that an envelope must also span."""
        posterior = self.posterior
        if not posterior.is_identified:
            return self.build_envelope(estimate_curve())
        sources = ["shuffled pages"] if self.log.randomised.any() else []
        sources += [_MOVE_NAMES[self.pattern]] if self.pattern in _MOVE_NAMES else []
        trust, error = posterior.mean[0], np.sqrt(posterior.covariance[0, 0])
        finding = "show" if trust > 2 * error else "show no significant"
        description = (
            f"The examination curve comes from {' and '.join(sources)}, which {finding} trust "
            "bias. Each range includes the uncertainty of both"
        )
        samples = posterior.sample_biases(sample_count, create_rng(0, "bias samples"))
        return BiasRange(self.central_bias, samples, True, description)


def compare_click_rates(first: BiasEvidence, second: BiasEvidence) -> tuple[float, float]:
    """Returns the absolute difference of the click rate exponents, and its standard error."""
    curves = first.click_rates, second.click_rates
    error = np.hypot(curves[0].exponent_error, curves[1].exponent_error)
    return abs(curves[0].exponent - curves[1].exponent), float(error)


def has_own_bias(segment: BiasEvidence, whole: BiasEvidence, uses_click_rates: bool) -> bool:
    """Whether the bias of `segment` differs from that of `whole`, the traffic that includes it.

    Sharing a wrong curve gives a wrong range, but a needless own curve only a wider one. So a
    different fall in click rate suffices with `uses_click_rates`, though relevance may cause it.
    """
    if not segment.log.clicks.any():
        return False
    if segment.posterior.is_identified and (
        not whole.posterior.is_identified or segment.posterior.differs_from(whole.posterior)
    ):
        return True
    difference, error = compare_click_rates(segment, whole)
    return uses_click_rates and difference > max(
        MIN_SEGMENT_DIFFERENCE, MIN_SEGMENT_Z_SCORE * error
    )


def select_test_evidence(
    training: BiasEvidence, test: BiasEvidence, is_random_split: bool
) -> BiasEvidence:
    """Returns both splits' evidence, or `test` alone if it shows another bias than `training`."""
    if is_random_split:
        differs = False
    elif test.posterior.is_identified:
        differs = test.posterior.differs_from(training.posterior)
    else:
        difference, error = compare_click_rates(training, test)
        differs = difference > max(MIN_EXPONENT_DIFFERENCE, MIN_Z_SCORE * error)
    return test if differs else training.merge(test)
