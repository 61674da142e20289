"""Converts a fit to a stored click model, and a stored click model to a bias."""

from pathlib import Path

import numpy as np

from ltr_cli.clicks.bias import Bias, expand_behaviour
from ltr_cli.clicks.fitting.likelihood import compute_click_rates
from ltr_cli.clicks.fitting.pages import PageCounts, sum_by_group
from ltr_cli.clicks.log import ClickLog
from ltr_cli.clicks.models import CLICK_MODELS, ShownResults
from ltr_cli.clicks.models.base import ModelFit
from ltr_cli.clicks.models.parameters import ClickModelKeys
from ltr_cli.clicks.models.stored import StoredClickModel, StoredPrior, parse_stored_model
from ltr_cli.core.files import read_json


def build_stored_model(
    name: str, fit: ModelFit, pages: PageCounts, identifiable: bool
) -> StoredClickModel:
    """`examination` is each rank's mean over `pages` and over their possible earlier clicks."""
    parameters = fit.get_parameters(pages.cell_documents)
    behaviour = CLICK_MODELS[name].build_behaviour(pages.cell_ranks, parameters)
    slot_offsets = expand_behaviour(behaviour, len(pages.cell_ranks))[1].offset[pages.cells]
    slot_examination = compute_click_rates(behaviour, pages)[1] - slot_offsets
    slot_examination /= parameters["attraction"][pages.cells]
    rank_indices, weights = pages.cell_ranks[pages.cells] - 1, pages.slot_weights
    impressions = sum_by_group(rank_indices, weights, pages.depth)
    shown_ranks = np.flatnonzero(impressions)
    examination, offset = (
        np.interp(  # Fills in the ranks that the log never shows.
            np.arange(pages.depth),
            shown_ranks,
            sum_by_group(rank_indices, weights * values, pages.depth)[shown_ranks]
            / impressions[shown_ranks],
        )
        for values in (slot_examination, slot_offsets)
    )
    return StoredClickModel(
        click_model=name,
        parameters={key: values.tolist() for key, values in fit.parameters.items()},
        priors={
            key: StoredPrior(mean=estimate.mean, strength=estimate.strength)
            for key, estimate in fit.document_parameters.items()
        },
        examination=examination.clip(1e-12, 1).tolist(),
        offset=offset.clip(0, 1).tolist(),
        identifiable=identifiable,
    )


def read_fitted_bias(path: Path, log: ClickLog) -> Bias | None:
    """Returns the bias of a stored click model on `log`; None if `path` holds no click model."""
    try:
        content = read_json(path)
    except OSError, ValueError:
        return None
    if not isinstance(content, dict) or "click_model" not in content:
        return None
    model = parse_stored_model(content, path)
    behaviour = model(ShownResults(log.ranks, np.zeros(len(log.ranks)), 1.0), ClickModelKeys())
    browsing = expand_behaviour(behaviour, len(log.ranks))[1]
    source = f"fitted {model.click_model}"
    return Bias(source, np.array(model.examination), np.array(model.offset), browsing)
