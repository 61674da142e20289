"""The likelihood of P(click) = examination[state] * a + offset[state], integrated over a ~ Beta.

Each document's integral uses the Beta density with the mode and curvature of its posterior. That
is exact if examination = 1 and offset = 0.
"""

from typing import NamedTuple

import numpy as np

from ltr_cli.clicks.fitting.pages import sum_by_group
from ltr_cli.core.arrays import Floats, Ints, repeat_segments
from ltr_cli.core.kernels import compile_kernel


class StateCounts(NamedTuple):
    """Document d has the entries offsets[d]:offsets[d + 1], one for each observed state."""

    offsets: Ints
    states: Ints
    clicks: Floats
    skips: Floats


@compile_kernel
def update_modes(
    counts: StateCounts,
    slopes: Floats,
    intercepts: Floats,
    alpha: float,
    beta: float,
    modes: Floats,
) -> None:
    """Maximises likelihood * a^alpha * (1 - a)^beta for each document, by safeguarded Newton."""
    for document in range(len(modes)):
        mode, lower, upper = modes[document], 0.0, 1.0
        for _ in range(100):
            gradient = alpha / mode - beta / (1 - mode)
            curvature = alpha / mode**2 + beta / (1 - mode) ** 2
            for entry in range(counts.offsets[document], counts.offsets[document + 1]):
                slope = slopes[counts.states[entry]]
                probability = intercepts[counts.states[entry]] + slope * mode
                click_term, skip_term = slope / probability, slope / (1 - probability)
                gradient += counts.clicks[entry] * click_term - counts.skips[entry] * skip_term
                curvature += (
                    counts.clicks[entry] * click_term**2 + counts.skips[entry] * skip_term**2
                )
            lower, upper = (mode, upper) if gradient > 0 else (lower, mode)
            # The step is for the root of a * (1 - a) * gradient, which is nearly linear in a.
            variance = mode * (1 - mode)
            step = gradient / (curvature - gradient * (1 - 2 * mode) / variance)
            if abs(step) < 1e-6 * variance:
                mode += step
                break
            mode = mode + step if lower < mode + step < upper else (lower + upper) / 2
        modes[document] = min(max(mode, 1e-13), 1 - 1e-13)


def compute_marginal_likelihood(
    counts: StateCounts,
    multiplicities: Floats,
    examination: Floats,
    offset: Floats,
    alpha: float,
    beta: float,
    modes: Floats,
) -> tuple[float, Floats, Floats, float, float]:
    """Returns the log-likelihood, and its gradient in `examination`, `offset`, `alpha`, `beta`.

    Document d counts `multiplicities[d]` times. `modes` is the warm start, and is updated.
    """
    from scipy.special import betaln, digamma

    update_modes(counts, examination, offset, alpha, beta, modes)
    documents = repeat_segments(np.arange(len(modes)), counts.offsets)
    slopes, attraction, complement = examination[counts.states], modes[documents], 1 - modes
    click_rate = offset[counts.states] + slopes * attraction
    skip_rate = 1 - click_rate
    # Each entry's first three derivatives in the click probability, the last two negated.
    click_term, skip_term = counts.clicks / click_rate, counts.skips / skip_rate
    first = click_term - skip_term
    click_term, skip_term = click_term / click_rate, skip_term / skip_rate
    second, third = click_term + skip_term, 2 * (skip_term / skip_rate - click_term / click_rate)
    squares = slopes * slopes
    alpha_term, beta_term = alpha / modes**2, beta / complement**2
    curvature = sum_by_group(documents, squares * second, len(modes)) + alpha_term + beta_term
    curvature_slope = sum_by_group(documents, squares * slopes * third, len(modes))
    curvature_slope += 2 * (beta_term / complement - alpha_term / modes)

    # The posterior is approximated by Beta(strength * mode, strength * (1 - mode)).
    variance, log_mode, log_complement = modes * complement, np.log(modes), np.log(complement)
    strength = variance * curvature
    successes, failures = strength * modes, strength * complement
    entry_weights = multiplicities[documents]
    value = entry_weights @ (counts.clicks * np.log(click_rate) + counts.skips * np.log(skip_rate))
    value += multiplicities @ (
        (alpha - successes) * log_mode
        + (beta - failures) * log_complement
        + betaln(successes, failures)
        - betaln(alpha, beta)
    )

    # Parameters also act through the curvature, and through the mode's stationarity condition.
    success_gap, failure_gap = digamma(successes) - log_mode, digamma(failures) - log_complement
    by_strength = modes * success_gap + complement * failure_gap - digamma(strength)
    by_curvature = by_strength * variance
    by_mode = strength * (success_gap - failure_gap)
    by_mode += by_strength * ((1 - 2 * modes) * curvature + variance * curvature_slope)
    by_gradient = by_mode / curvature
    entry_by_curvature, entry_by_gradient = by_curvature[documents], by_gradient[documents]
    by_offset = first + entry_by_curvature * squares * third - entry_by_gradient * slopes * second
    by_slope = attraction * by_offset + 2 * entry_by_curvature * slopes * second
    by_slope += entry_by_gradient * first
    by_alpha = log_mode + by_curvature / modes**2 + by_gradient / modes
    by_beta = log_complement + by_curvature / complement**2 - by_gradient / complement
    return (
        float(value),
        sum_by_group(counts.states, entry_weights * by_slope, len(examination)),
        sum_by_group(counts.states, entry_weights * by_offset, len(examination)),
        float(multiplicities @ (by_alpha + digamma(alpha + beta) - digamma(alpha))),
        float(multiplicities @ (by_beta + digamma(alpha + beta) - digamma(beta))),
    )
