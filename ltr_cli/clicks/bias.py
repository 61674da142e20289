"""Position bias, as a simulator defines it or a learner assumes it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ltr_cli.clicks.models import CLICK_MODELS, Behaviour, ShownResults
from ltr_cli.clicks.models.stored import is_model_path, read_stored_model
from ltr_cli.clicks.options import ClickModelOptions
from ltr_cli.core.arrays import Floats
from ltr_cli.core.errors import UserError
from ltr_cli.core.plugins import resolve_component


@dataclass(frozen=True)
class BrowsingProbabilities:
    """A click model's probabilities for each result, except its attraction."""

    examination: Floats
    """Shaped (results, states). With several states, the state is the latest clicked rank."""
    offset: Floats
    after_click: Floats
    after_skip: Floats


@dataclass(frozen=True)
class Bias:
    """P(click at rank k) = examination[k - 1] * relevance + offset[k - 1]."""

    source: str
    examination: Floats
    """NaN at a rank that cannot be estimated."""
    offset: Floats
    browsing: BrowsingProbabilities | None = None
    """For each cell of one log, if a complete click model is known or assumed."""
    by_cell: Floats | None = None
    """Each cell's examination, if the log records it."""

    @classmethod
    def from_curve(cls, source: str, examination: Floats) -> Bias:
        return cls(source, examination, np.zeros(len(examination)))


def expand_behaviour(
    behaviour: Behaviour, result_count: int
) -> tuple[Floats, BrowsingProbabilities]:
    """Returns P(click | reached), shaped (results, states), and the browsing probabilities."""

    def broadcast_values(values: Floats | float) -> Floats:
        return np.broadcast_to(np.asarray(values, np.float64), result_count)

    examination = np.asarray(behaviour.examination, np.float64)
    browsing = BrowsingProbabilities(
        examination if examination.ndim == 2 else broadcast_values(examination)[:, None],
        broadcast_values(behaviour.offset),
        broadcast_values(behaviour.after_click),
        broadcast_values(behaviour.after_skip),
    )
    attraction = broadcast_values(behaviour.attraction)
    return browsing.examination * attraction[:, None] + browsing.offset[:, None], browsing


def compute_click_probabilities(
    results: ShownResults, options: ClickModelOptions
) -> tuple[Floats, BrowsingProbabilities]:
    """As `expand_behaviour`, for the click model that `options` names."""
    if is_model_path(options.model):
        behaviour = read_stored_model(Path(options.model))(results, options)
    else:
        behaviour = resolve_component("click model", options.model, CLICK_MODELS)(results, options)
    click_probabilities, browsing = expand_behaviour(behaviour, len(results.ranks))
    for values in (click_probabilities, browsing.after_click, browsing.after_skip):
        if not ((values >= -1e-9) & (values <= 1 + 1e-9)).all():
            raise UserError(f"the click model {options.model} gave a probability outside 0 to 1")
    return click_probabilities.clip(0, 1), browsing
