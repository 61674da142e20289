"""Fits P(click) = examination[state] * attraction[document] + offset[state]: PBM, trust and UBM.

L-BFGS maximises the marginal likelihood over the state parameters and the prior of attraction.
EM on the same counts converges slowly if few documents change rank.
"""

from typing import Literal, NamedTuple

import numpy as np

from ltr_cli.clicks.fitting.marginal_likelihood import (
    StateCounts,
    compute_marginal_likelihood,
    update_modes,
)
from ltr_cli.clicks.fitting.pages import PageCounts, sum_by_group
from ltr_cli.clicks.fitting.prior import (
    DEFAULT_STRENGTH,
    MAX_STRENGTH,
    MIN_STRENGTH,
    STRENGTH_PENALTY,
    BetaEstimate,
)
from ltr_cli.core.arrays import Floats, Ints, compute_offsets, repeat_segments, select_segments
from ltr_cli.core.rng import create_rng

MAX_ITERATIONS = 300
TOLERANCE = 1e-2
"""L-BFGS stops when an iteration gains fewer nats than this, over the whole log."""
PSEUDO_CLICKS = 0.5
"""The weight of a rank's click rate in each of its states, which keeps rare states above 0."""


class AffineFit(NamedTuple):
    examination: Floats
    offset: Floats
    attraction: BetaEstimate


def _merge_documents(counts: StateCounts) -> tuple[StateCounts, Ints, Floats]:
    """Returns the distinct count profiles, each document's profile and each one's multiplicity.

    In a sparse log most documents share a profile, such as one skip at rank 7.
    """
    hashes = np.zeros(len(counts.states), np.uint64)
    multipliers = create_rng(0, "profile hashes").integers(2**64, size=3, dtype=np.uint64)
    for column, multiplier in zip(counts[1:], multipliers | np.uint64(1), strict=True):
        hashes = (hashes + column.astype(np.uint64) + np.uint64(1)) * multiplier
        hashes ^= hashes >> np.uint64(29)
    cumulative_hashes = np.append(np.uint64(0), np.cumsum(hashes))
    _, documents, profiles, multiplicities = np.unique(
        np.diff(cumulative_hashes[counts.offsets]),
        return_index=True,
        return_inverse=True,
        return_counts=True,
    )
    entries, offsets = select_segments(counts.offsets, documents)
    merged = StateCounts(offsets, *(column[entries] for column in counts[1:]))  # type: ignore[arg-type]
    return merged, profiles, multiplicities.astype(np.float64)


def build_state_counts(
    document_count: int, documents: Ints, states: Ints, clicks: Floats, impressions: Floats
) -> StateCounts:
    """`documents` must be ascending. Entries without impressions are dropped."""
    entries = np.flatnonzero(impressions)
    offsets = compute_offsets(np.bincount(documents[entries], minlength=document_count))
    return StateCounts(offsets, states[entries], clicks[entries], (impressions - clicks)[entries])


def count_by_rank(pages: PageCounts) -> StateCounts:
    """The state is the 0-based rank."""
    return build_state_counts(
        pages.document_count, pages.cell_documents, pages.cell_ranks - 1, *pages.cell_counts
    )


def fit_affine_model(
    counts: StateCounts, state_ranks: Ints, offset_kind: Literal["none", "shared", "by_state"]
) -> AffineFit:
    """`state_ranks` gives each state's 0-based rank; a rank's first state has no earlier click.

    Clicks identify examination only up to scale. The scale is fixed so that a document of
    attraction 1 is always clicked at the rank with the highest click rate.

    With `offset_kind` "shared", all states have one ratio of offset to examination. That is a
    lower bound on attraction, and is returned as part of it.
    """
    from scipy.optimize import minimize
    from scipy.special import expit, logit

    has_offset = offset_kind == "by_state"
    state_count, rank_count = len(state_ranks), state_ranks.max() + 1
    impressions = counts.clicks + counts.skips
    mean_rate = (counts.clicks.sum() + 0.5) / (impressions.sum() + 1)
    rank_clicks, rank_impressions = (
        sum_by_group(state_ranks[counts.states], values, rank_count)
        for values in (counts.clicks, impressions)
    )
    rank_rates = (rank_clicks + 1) / (rank_impressions + 1 / mean_rate)
    top_rank = np.argmax(rank_rates * (1 - 1 / np.sqrt(rank_clicks + 2)))
    initial_peak = np.minimum(rank_rates / rank_rates[top_rank], 1)[state_ranks]

    # Parameters are scaled by their approximate information, so that L-BFGS converges quickly.
    documents = repeat_segments(np.arange(len(counts.offsets) - 1), counts.offsets)
    document_clicks = sum_by_group(documents, counts.clicks, len(counts.offsets) - 1)
    entry_information = counts.clicks * (1 - counts.clicks / (document_clicks[documents] + 1))
    state_scale = np.sqrt(1 + sum_by_group(counts.states, entry_information, state_count))
    prior_scale = np.sqrt(1 + (document_clicks / (document_clicks + 1)).sum() / np.array([1, 4]))
    fraction_scale = state_scale if has_offset else prior_scale[:1]
    scale = np.concatenate([prior_scale, state_scale, fraction_scale])

    counts, profiles, multiplicities = _merge_documents(counts)
    modes: Floats = np.full(len(multiplicities), rank_rates[top_rank])

    def unpack_parameters(scaled: Floats) -> tuple[float, float, Floats, Floats]:
        """Returns the prior's mean and strength, peak = examination + offset, offset / peak."""
        values = scaled / scale
        log_peak, offset_fraction = np.split(values[2:], [state_count])
        return expit(values[0]), np.exp(values[1]), np.exp(log_peak), offset_fraction

    def compute_loss(scaled: Floats) -> tuple[float, Floats]:
        mean, strength, peak, fraction = unpack_parameters(scaled)
        alpha, beta = mean * strength, (1 - mean) * strength
        value, by_examination, by_offset, by_alpha, by_beta = compute_marginal_likelihood(
            counts, multiplicities, peak * (1 - fraction), peak * fraction, alpha, beta, modes
        )
        strength_gap = np.log(strength / DEFAULT_STRENGTH)
        mean_factor = fraction + (1 - fraction) * mean
        rate_ratios = peak * mean_factor / rank_rates[state_ranks]
        value += PSEUDO_CLICKS * (np.log(rate_ratios) - rate_ratios).sum()
        by_log_rate = PSEUDO_CLICKS * (1 - rate_ratios)
        value -= STRENGTH_PENALTY / 2 * strength_gap**2
        by_mean = (by_alpha - by_beta) * alpha * (1 - mean)
        by_mean += (by_log_rate * (1 - fraction) / mean_factor).sum() * mean * (1 - mean)
        by_strength = alpha * by_alpha + beta * by_beta - STRENGTH_PENALTY * strength_gap
        by_peak = peak * (by_examination * (1 - fraction) + by_offset * fraction)
        by_peak += by_log_rate
        by_fraction = peak * (by_offset - by_examination) + by_log_rate * (1 - mean) / mean_factor
        by_fraction = by_fraction if has_offset else by_fraction.sum(keepdims=True)
        return -value, -np.concatenate([[by_mean, by_strength], by_peak, by_fraction]) / scale

    peak_bounds = np.tile([-25.0, 0.0], (state_count, 1))
    peak_bounds[np.argmax(state_ranks == top_rank)] = 0
    fraction_bounds = np.tile(
        [0.0, 0.0 if offset_kind == "none" else 0.99], (len(fraction_scale), 1)
    )
    prior_bounds = np.array([[-20.0, 10.0], np.log([MIN_STRENGTH, MAX_STRENGTH])])
    initial_prior = [logit(rank_rates[top_rank]), np.log(DEFAULT_STRENGTH)]
    initial = np.concatenate([initial_prior, np.log(initial_peak), 0 * fraction_scale]) * scale
    relative_tolerance = TOLERANCE / max(1.0, abs(compute_loss(initial)[0]))
    solution = minimize(
        compute_loss,
        initial,
        jac=True,
        bounds=np.vstack([prior_bounds, peak_bounds, fraction_bounds]) * scale[:, None],
        options={"maxiter": MAX_ITERATIONS, "maxcor": 30, "ftol": relative_tolerance},
    )
    mean, strength, peak, fraction = unpack_parameters(solution.x)
    examination: Floats = peak * (1 - fraction)
    offset = peak * fraction
    update_modes(counts, examination, offset, mean * strength, (1 - mean) * strength, modes)
    if not has_offset:
        modes, mean = fraction + (1 - fraction) * modes, fraction[0] + (1 - fraction[0]) * mean
        examination, offset = peak, 0 * offset
    attraction = BetaEstimate(modes[profiles], float(mean), float(strength))
    return AffineFit(examination, offset, attraction)
