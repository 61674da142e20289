"""Fits DCM, simplified DBN and DBN by expectation maximisation (EM).

Everything above a page's last click was examined, so it is counted once. Only the suffix from the
last click is latent, and each iteration makes a backward and a forward pass over the distinct
suffixes. The E-step leaves the session's own contribution out of each estimate (collapsed
variational Bayes), which would otherwise overfit the documents that were seen only a few times.
"""

from typing import NamedTuple

import numpy as np

from ltr_cli.clicks.fitting.pages import PageCounts, sum_by_group
from ltr_cli.clicks.fitting.prior import (
    DEFAULT_STRENGTH,
    BetaEstimate,
    estimate_probabilities,
    fit_prior_strength,
)
from ltr_cli.core.arrays import Bools, Floats, Ints, repeat_segments
from ltr_cli.core.kernels import compile_kernel

MAX_ITERATIONS = 256
TOLERANCE = 1e-4
"""EM stops when the mean absolute change of each parameter array is below this."""


class SequentialFit(NamedTuple):
    attraction: BetaEstimate
    satisfaction: BetaEstimate
    persistence: float


class _Suffixes(NamedTuple):
    offsets: Ints
    documents: Ints
    groups: Ints
    """Each slot's index into the satisfaction parameters."""
    clicks: Bools
    """Only the first slot of a suffix can have a click."""
    session_counts: Ints


@compile_kernel
def _add_expected_counts(
    suffixes: _Suffixes,
    attraction: Floats,
    satisfaction: Floats,
    persistence: float,
    posteriors: Floats,
    attraction_trials: Floats,
    satisfaction_successes: Floats,
) -> tuple[float, float]:
    """Runs one E-step, and returns the expected successes and trials of `persistence`.

    `attraction` and `satisfaction` hold posterior Beta parameters, shaped (2, parameters): alpha,
    and alpha + beta. `posteriors` holds P(satisfied) for a clicked slot and P(examined) for any
    other; it is read as the previous contribution of the session, and updated.
    """
    continuations = opportunities = 0.0
    for page in range(len(suffixes.session_counts)):
        start, stop = suffixes.offsets[page], suffixes.offsets[page + 1]
        weight, first_skip = suffixes.session_counts[page], start + suffixes.clicks[start]
        # Backward: posteriors[slot] becomes P(the slot is examined | the slot above is).
        no_click = 1.0
        for slot in range(stop - 1, first_skip - 1, -1):
            document = suffixes.documents[slot]
            click_rate = attraction[0, document] / (attraction[1, document] - posteriors[slot])
            continues = persistence * (1 - click_rate) * no_click
            no_click = 1 - persistence + continues + 1e-300
            posteriors[slot] = continues / no_click
        is_active = 1.0
        if suffixes.clicks[start]:
            group = suffixes.groups[start]
            rate = (satisfaction[0, group] - posteriors[start]) / (satisfaction[1, group] - 1)
            posteriors[start] = rate / (rate + (1 - rate) * no_click)
            satisfaction_successes[group] += weight * posteriors[start]
            is_active -= posteriors[start]
        for slot in range(first_skip, stop):
            if slot > start:
                opportunities += weight * is_active
                is_active *= posteriors[slot]
                continuations += weight * is_active
            posteriors[slot] = is_active
            attraction_trials[suffixes.documents[slot]] += weight * is_active
    return continuations, opportunities


def fit_sequential_model(
    pages: PageCounts, cell_groups: Ints, group_count: int, has_persistence: bool = False
) -> SequentialFit:
    """A click on cell c satisfies with probability satisfaction[cell_groups[c]].

    An unsatisfied user continues with probability `persistence`, which is 1 unless it is fitted.
    """
    click_counts = np.cumsum(pages.clicks)
    is_suffix = click_counts == repeat_segments(click_counts[pages.offsets[1:] - 1], pages.offsets)
    has_successor = np.ones(len(is_suffix), bool)
    has_successor[pages.offsets[1:] - 1] = False
    documents, weights = pages.cell_documents[pages.cells], pages.slot_weights
    clicks = sum_by_group(documents, weights * pages.clicks, pages.document_count)
    known_trials = sum_by_group(documents, weights * (pages.clicks | ~is_suffix), len(clicks))
    known_continuations = float(weights @ ~is_suffix)
    # A click on a page's last slot is no evidence about satisfaction.
    is_trial = pages.clicks & has_successor
    stop_trials = sum_by_group(cell_groups[pages.cells[is_trial]], weights[is_trial], group_count)
    is_latent = is_suffix & (has_successor | ~pages.clicks)
    suffix_pages = pages.select_slots(is_latent)
    suffixes = _Suffixes(
        suffix_pages.offsets,
        pages.cell_documents[suffix_pages.cells],
        cell_groups[suffix_pages.cells],
        suffix_pages.clicks,
        suffix_pages.session_counts,
    )

    # The initial posteriors are interior, because 0 and 1 are fixed points of EM.
    is_clickless = repeat_segments(~suffixes.clicks[suffixes.offsets[:-1]], suffixes.offsets)
    posteriors = np.where(suffixes.clicks, 0.5, is_clickless * 0.5 + 0.25)
    expected_counts = posteriors * suffix_pages.slot_weights
    trials: Floats = known_trials + sum_by_group(
        suffixes.documents, expected_counts * ~suffixes.clicks, len(clicks)
    )
    stops = sum_by_group(suffixes.groups, expected_counts * suffixes.clicks, group_count)
    persistence = 0.9 if has_persistence else 1.0
    attraction = estimate_probabilities(clicks, trials, DEFAULT_STRENGTH)
    satisfaction = estimate_probabilities(stops, stop_trials, DEFAULT_STRENGTH)
    for iteration in range(1, MAX_ITERATIONS + 1):
        previous = SequentialFit(attraction, satisfaction, persistence)
        attraction_beta = _compute_beta_parameters(attraction, trials)
        satisfaction_beta = _compute_beta_parameters(satisfaction, stop_trials)
        trials, stops = known_trials.copy(), np.zeros(group_count)
        continuations, opportunities = _add_expected_counts(
            suffixes, attraction_beta, satisfaction_beta, persistence, posteriors, trials, stops
        )
        if has_persistence:
            persistence = (known_continuations + continuations + 0.5) / (
                known_continuations + opportunities + 1
            )
        attraction_strength, satisfaction_strength = attraction.strength, satisfaction.strength
        if iteration.bit_count() == 1 and iteration > 1:  # The strengths are costly, and stable.
            attraction_strength = fit_prior_strength(clicks, trials, attraction.mean)
            satisfaction_strength = fit_prior_strength(stops, stop_trials, satisfaction.mean)
        attraction = estimate_probabilities(clicks, trials, attraction_strength)
        satisfaction = estimate_probabilities(stops, stop_trials, satisfaction_strength)
        change = max(
            np.abs(attraction.values - previous.attraction.values).mean(),
            np.abs(satisfaction.values - previous.satisfaction.values).mean(),
            abs(persistence - previous.persistence),
        )
        if change < TOLERANCE and iteration >= 8:
            break
    return SequentialFit(attraction, satisfaction, persistence)


def _compute_beta_parameters(estimate: BetaEstimate, trials: Floats) -> Floats:
    totals = trials + estimate.strength
    return np.array([estimate.values * totals, totals])
