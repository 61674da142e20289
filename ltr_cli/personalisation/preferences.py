"""Turns the clicks on a page into pairs: one result is preferred to another."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ltr_cli.core.arrays import Bools, Floats, Ints, repeat_segments
from ltr_cli.personalisation.histories import Histories, concatenate_ranges

type PairingRule = Callable[[Histories, Ints, Ints], tuple[Bools, Floats | float, Floats | float]]
"""From a clicked slot and another on its page: whether they pair, the weight and margin offset."""


@dataclass(frozen=True)
class Preferences:
    """Page p owns pairs offsets[p]:offsets[p + 1]."""

    offsets: Ints
    preferred: Ints
    """With `other`, a slot."""
    other: Ints
    weights: Floats
    margin_offsets: Floats
    """The part of the margin that position explains, so that the scores need not."""


def pair_by_click_rules(
    histories: Histories, clicked_slots: Ints, other_slots: Ints
) -> tuple[Bools, float, float]:
    """A click beats each skipped result above it, and the next if unclicked (Joachims 2005)."""
    return (
        ~histories.clicks[other_slots]
        & (histories.ranks[other_slots] <= histories.ranks[clicked_slots] + 1),
        1.0,
        0.0,
    )


def pair_with_ips_weights(
    histories: Histories, clicked_slots: Ints, other_slots: Ints
) -> tuple[Bools, Floats, float]:
    """A click beats every other result, weighted by its inverse propensity (Joachims 2017)."""
    return (
        clicked_slots != other_slots,
        histories.propensities.mean() / histories.propensities[clicked_slots],
        0.0,
    )


def pair_with_position_offset(
    histories: Histories, clicked_slots: Ints, other_slots: Ints
) -> tuple[Bools, float, Floats]:
    """A click beats every unclicked result, with the log ratio of their propensities as offset.

    If a click's odds are propensity * exp(score), RankNet's loss is then the likelihood of which
    of the two was clicked. No pair weighs more than another, which matters in a short history.
    """
    log_propensities = np.log(histories.propensities)
    return (
        ~histories.clicks[other_slots],
        1.0,
        log_propensities[clicked_slots] - log_propensities[other_slots],
    )


RULES: dict[str, PairingRule] = {
    "position": pair_with_position_offset,
    "ips": pair_with_ips_weights,
    "rules": pair_by_click_rules,
}


def extract_preferences(histories: Histories, rule: str) -> Preferences:
    clicked = np.flatnonzero(histories.clicks)
    pages = np.searchsorted(histories.offsets, clicked, "right") - 1
    other_slots, offsets = concatenate_ranges(
        histories.offsets[pages], histories.offsets[pages + 1]
    )
    preferred = repeat_segments(clicked, offsets)
    is_pair, *values = RULES[rule](histories, preferred, other_slots)
    weights, margin_offsets = (
        np.broadcast_to(value, is_pair.shape)[is_pair].astype(np.float32) for value in values
    )
    preferred, other_slots = preferred[is_pair], other_slots[is_pair]
    offsets = np.searchsorted(preferred, histories.offsets)
    return Preferences(offsets, preferred, other_slots, weights, margin_offsets)
