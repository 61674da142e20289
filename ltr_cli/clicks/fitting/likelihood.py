"""The log-likelihood and the perplexity of any `Behaviour` on held-out pages."""

from typing import NamedTuple

import numpy as np

from ltr_cli.clicks.bias import expand_behaviour
from ltr_cli.clicks.fitting.pages import PageCounts, sum_by_group
from ltr_cli.clicks.models import Behaviour
from ltr_cli.core.arrays import Bools, Floats, Ints, divide_or_default, sum_segments
from ltr_cli.core.kernels import compile_kernel

MIN_PROBABILITY = 1e-6
"""The floor for an event that a model rules out, such as a second click under `cascade`."""


class Likelihood(NamedTuple):
    log_likelihood: float
    """The mean over impressions of ln P(click or skip | the page's earlier clicks)."""
    perplexity_by_rank: Floats
    """exp(-mean ln P(click or skip)), not conditioned on other clicks. NaN at an absent rank."""
    page_log_likelihoods: Floats
    """The sum over each page's slots."""

    @property
    def perplexity(self) -> float:
        return float(np.nanmean(self.perplexity_by_rank))


@compile_kernel
def _run_forward_pass(
    offsets: Ints,
    cells: Ints,
    clicks: Bools,
    cell_ranks: Ints,
    probabilities: Floats,
    after_click: Floats,
    after_skip: Floats,
) -> Floats:
    rates, state_count = np.empty((2, len(cells))), probabilities.shape[1]
    state_mass = np.empty(state_count)
    for page in range(len(offsets) - 1):
        reach, state = 1.0, 0
        state_mass[:] = 0
        state_mass[0] = 1
        for slot in range(offsets[page], offsets[page + 1]):
            cell = cells[slot]
            click_state = min(cell_ranks[cell], state_count - 1)
            rates[0, slot] = rate = reach * probabilities[cell, state]
            if clicks[slot]:
                reach, state = after_click[cell], click_state
            else:
                reach = after_skip[cell] * ((reach - rate) / (1 - rate) if rate < 1 else 1.0)
            marginal_rate = 0.0
            for other_state in range(click_state + 1):
                click_mass = state_mass[other_state] * probabilities[cell, other_state]
                marginal_rate += click_mass
                state_mass[other_state] = (state_mass[other_state] - click_mass) * after_skip[cell]
            state_mass[click_state] += marginal_rate * after_click[cell]
            rates[1, slot] = marginal_rate
    return rates


def compute_click_rates(behaviour: Behaviour, pages: PageCounts) -> Floats:
    """Returns each slot's P(click) given the earlier clicks, and marginally: shaped (2, slots).

    `behaviour` has one entry for each cell of `pages`.
    """
    probabilities, browsing = expand_behaviour(behaviour, len(pages.cell_ranks))
    return _run_forward_pass(
        pages.offsets,
        pages.cells,
        pages.clicks,
        pages.cell_ranks,
        probabilities,
        browsing.after_click.copy(),
        browsing.after_skip.copy(),
    )


def evaluate_behaviour(behaviour: Behaviour, pages: PageCounts) -> Likelihood:
    rates = compute_click_rates(behaviour, pages)
    conditional, marginal = np.log(np.where(pages.clicks, rates, 1 - rates).clip(MIN_PROBABILITY))
    rank_indices, weights = pages.cell_ranks[pages.cells] - 1, pages.slot_weights
    mean_marginal = divide_or_default(
        sum_by_group(rank_indices, weights * marginal, pages.depth),
        sum_by_group(rank_indices, weights, pages.depth),
        np.nan,
    )
    return Likelihood(
        float(weights @ conditional / weights.sum()),
        np.exp(-mean_marginal),
        sum_segments(conditional, pages.offsets),
    )
