"""Fits every click model to a log, and selects one on held-out sessions."""

from dataclasses import dataclass

import numpy as np

from ltr_cli.clicks.fitting.likelihood import Likelihood, evaluate_behaviour
from ltr_cli.clicks.fitting.pages import PageCounts
from ltr_cli.clicks.models import CLICK_MODELS
from ltr_cli.clicks.models.base import FittableModel, ModelFit
from ltr_cli.clicks.models.baselines import BASELINES
from ltr_cli.core.errors import UserError
from ltr_cli.core.progress import log_info, log_status
from ltr_cli.core.rng import create_rng

MODELS: dict[str, FittableModel] = {**BASELINES, **CLICK_MODELS}
VALIDATION_FRACTION = 0.2
MIN_SESSION_COUNT = 10
MIN_STANDARD_ERRORS, MIN_RELATIVE_GAIN = 2.0, 1e-3
"""A more general model is selected only if its gain in log-likelihood exceeds both."""


@dataclass(frozen=True)
class ModelComparison:
    best_model: str
    best_fit: ModelFit
    """Fitted to the whole log."""
    likelihoods: dict[str, Likelihood]
    evaluation_pages: PageCounts


def _list_applicable_models(pages: PageCounts, requested: list[str]) -> list[str]:
    names = []
    skipped_names: dict[str, list[str]] = {}
    for name, model in MODELS.items():
        if requested and name not in (*requested, *BASELINES):
            continue
        if (reason := model.explain_inapplicability(pages)) is None:
            names.append(name)
        elif name in requested:
            raise UserError(f"cannot fit {name}: {reason}")
        else:
            skipped_names.setdefault(reason, []).append(name)
    for reason, reason_names in skipped_names.items():
        log_info(f"Not fitted ({', '.join(reason_names)}): {reason}")
    return names


def _split_sessions(pages: PageCounts, seed: int) -> tuple[PageCounts, PageCounts]:
    """Samples from the counts, since aggregated sessions have no ids to split by."""
    rng, counts = create_rng(seed, "click model validation"), pages.session_counts
    if counts.sum() < MIN_SESSION_COUNT:
        raise UserError(
            f"the log has {counts.sum()} sessions; click models need {MIN_SESSION_COUNT} or more"
        )
    while True:
        validation_counts = rng.binomial(counts, VALIDATION_FRACTION)
        if 0 < validation_counts.sum() < counts.sum():
            training_pages = pages.with_session_counts(counts - validation_counts)
            return training_pages, pages.with_session_counts(validation_counts)


def evaluate_fit(name: str, fit: ModelFit, pages: PageCounts) -> Likelihood:
    parameters = fit.get_parameters(pages.cell_documents)
    return evaluate_behaviour(MODELS[name].build_behaviour(pages.cell_ranks, parameters), pages)


def _fit_model(name: str, pages: PageCounts) -> ModelFit:
    log_status(f"Fitting {name}")
    return MODELS[name].fit(pages)


def select_model(likelihoods: dict[str, Likelihood], pages: PageCounts) -> str:
    """Returns the best model, unless an earlier, simpler one is not clearly worse."""
    best = max(likelihoods.values(), key=lambda likelihood: likelihood.log_likelihood)
    weights = pages.session_counts
    min_gain = -MIN_RELATIVE_GAIN * np.average(best.page_log_likelihoods, weights=weights)

    def is_equivalent(name: str) -> bool:
        gains = best.page_log_likelihoods - likelihoods[name].page_log_likelihoods
        mean_gain = np.average(gains, weights=weights)
        variance = np.average((gains - mean_gain) ** 2, weights=weights) / weights.sum()
        return bool(mean_gain <= max(MIN_STANDARD_ERRORS * np.sqrt(variance), min_gain))

    return next(filter(is_equivalent, likelihoods))


def compare_click_models(
    pages: PageCounts, test_pages: PageCounts | None, requested: list[str], seed: int
) -> ModelComparison:
    """Selects among the `requested` click models, or all of them, without using `test_pages`.

    The reported likelihoods are those of `test_pages` under fits to all of `pages`; without
    `test_pages`, they are the validation figures. Baselines are reported, but never selected.
    """
    if not pages.clicks.any():
        raise UserError("the log has no click, so no click model can be fitted")
    names = _list_applicable_models(pages, requested)
    training_pages, validation_pages = _split_sessions(pages, seed)
    likelihoods = {
        name: evaluate_fit(name, _fit_model(name, training_pages), validation_pages)
        for name in names
    }
    candidates = {name: likelihoods[name] for name in names if name in CLICK_MODELS}
    best_model = select_model(candidates, validation_pages)
    best_fit = _fit_model(best_model, pages)
    if test_pages is None:
        return ModelComparison(best_model, best_fit, likelihoods, validation_pages)
    for name in names:
        fit = best_fit if name == best_model else _fit_model(name, pages)
        likelihoods[name] = evaluate_fit(name, fit, test_pages)
    return ModelComparison(best_model, best_fit, likelihoods, test_pages)
