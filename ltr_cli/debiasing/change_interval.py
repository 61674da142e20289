"""Intervals for a relative change: under one bias, and combined over many."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from ltr_cli.core.arrays import Floats, divide_or_default

ALPHA = 0.05
_DECIMALS = 9
"""Rounding keeps floating-point error from making an unchanged order `better`."""

type Conclusion = Literal["better", "worse", "inconclusive"]


class Change(NamedTuple):
    relative_change: float
    lower_bound: float
    upper_bound: float

    @property
    def conclusion(self) -> Conclusion:
        if self.lower_bound > 0:
            return "better"
        return "worse" if self.upper_bound < 0 else "inconclusive"

    def extend_to(self, other: Change) -> Change:
        """Returns the same point estimate, with bounds that also cover those of `other`."""
        lower, upper = (
            min(self.lower_bound, other.lower_bound),
            max(self.upper_bound, other.upper_bound),
        )
        return Change(self.relative_change, lower, upper)

    def to_dict(self) -> dict[str, Any]:
        return self._asdict() | {"conclusion": self.conclusion}


class RatioInterval(NamedTuple):
    """The estimates under one bias. `lower` and `upper` differ only where support is lacking."""

    central: float
    lower: float
    upper: float
    lower_margin: float
    upper_margin: float


def _estimate_with_margin(
    totals: Floats, baseline: Floats, quantile: float, side: int
) -> tuple[float, float]:
    """Returns sum(totals) / sum(baseline) - 1, and its jackknife margin on one `side` (-1 or 1).

    A sum of heavy-tailed terms errs further on the side of its skew, so that margin is widened by
    the first Cornish-Fisher term of the t statistic (Johnson 1978).
    """
    ratio, count = float(divide_or_default(totals.sum(), baseline.sum(), 1.0)), len(totals)
    remainders = np.maximum(baseline.sum() - baseline, 0.01 * baseline.sum())
    influences = divide_or_default(totals - ratio * baseline, remainders)
    influences -= influences.mean()
    norm = np.linalg.norm(influences)
    skew = float((divide_or_default(influences, norm) ** 3).sum())
    widening = max(0.0, side * skew) * (2 * min(quantile, 2.5) ** 2 + 1) / 6
    return ratio - 1, float((quantile + widening) * norm * np.sqrt((count - 1) / count))


def estimate_ratio(
    totals: Sequence[Floats], baseline: Sequence[Floats], sessions: Floats, alpha: float
) -> RatioInterval:
    """`totals` and `baseline` each hold lower, central and upper sums with shape (queries,).

    Head queries leave fewer degrees of freedom than there are queries: Kish's effective number.
    """
    from scipy.special import stdtrit

    degrees = max(1.0, sessions.sum() ** 2 / (sessions @ sessions) - 1)
    quantile = float(stdtrit(degrees, 1 - alpha / 2))
    lower, lower_margin = _estimate_with_margin(totals[0], baseline[2], quantile, -1)
    upper, upper_margin = _estimate_with_margin(totals[2], baseline[0], quantile, 1)
    central = float(divide_or_default(totals[1].sum(), baseline[1].sum(), 1.0)) - 1
    return RatioInterval(central, lower, upper, lower_margin, upper_margin)


def _compute_mixture_bound(estimates: Floats, margins: Floats, alpha: float) -> float:
    """Returns the upper 1 - `alpha` / 2 quantile of a mixture of normal distributions.

    Few draws understate a tail, so the result is at least that of one normal with the same moments.
    """
    from scipy.optimize import brentq
    from scipy.special import ndtr, ndtri

    quantile = ndtri(1 - alpha / 2)
    errors = np.maximum(margins / quantile, 1e-12)
    bound = float(estimates.mean() + quantile * np.sqrt(estimates.var() + np.mean(errors**2)))

    def compute_excess_tail(limit: float) -> float:
        return float(ndtr((estimates - limit) / errors).mean() - alpha / 2)

    if compute_excess_tail(bound) <= 0:
        return bound
    return float(brentq(compute_excess_tail, bound, (estimates + 10 * errors).max()))


def combine_intervals(intervals: Sequence[RatioInterval], is_sample: bool, alpha: float) -> Change:
    """`intervals` starts with the central bias. The others are draws, or scenarios."""
    central, lower, upper, lower_margin, upper_margin = np.array(intervals).T
    if is_sample:
        lower_bound = -_compute_mixture_bound(-lower[1:], lower_margin[1:], alpha)
        upper_bound = _compute_mixture_bound(upper[1:], upper_margin[1:], alpha)
    else:
        lower_bound, upper_bound = (lower - lower_margin).min(), (upper + upper_margin).max()
    point = max(central[0], -1)
    values = point, max(min(lower_bound, point), -1), max(upper_bound, point)
    return Change(*(round(float(value), _DECIMALS) + 0.0 for value in values))
