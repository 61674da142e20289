"""Click model estimation, against closed forms, quadrature and the simulator's parameters."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, stats

from ltr_cli.clicks.fitting.likelihood import evaluate_behaviour
from ltr_cli.clicks.fitting.marginal_likelihood import StateCounts, compute_marginal_likelihood
from ltr_cli.clicks.fitting.pages import count_pages
from ltr_cli.clicks.fitting.prior import fit_beta_binomial
from ltr_cli.clicks.fitting.selection import compare_click_models, evaluate_fit
from ltr_cli.clicks.models import CLICK_MODELS, ShownResults
from ltr_cli.clicks.options import ClickModelOptions
from tests.clicks.simulation_fixtures import simulate_queries, simulate_single_query
from tests.clicks.test_simulation import GRADES, PATTERN_PROBABILITIES, PATTERNS

COUNTS = StateCounts(
    np.array([0, 1, 3, 6]),
    np.array([1, 0, 1, 0, 1, 2]),
    np.array([0.0, 3, 1, 40, 11, 0]),
    np.array([1.0, 2, 9, 60, 50, 4]),
)
PARAMETERS = np.array([0.8, 0.4, 0.2, 0.1, 0.05, 0.01, 1.5, 3.0])


@cache
def simulate_pages(model, sessions=100_000, query_count=40, policy="shuffle", seed=0):
    data, _, grades = simulate_queries(
        query_count, size=6, model=model, sessions=sessions, policy=policy, seed=seed
    )
    return count_pages(data.log, np.arange(len(grades))), grades


def compute_likelihood(parameters):
    examination, offset, prior = np.split(parameters, [3, 6])
    modes = np.full(3, 0.5)
    return compute_marginal_likelihood(COUNTS, np.ones(3), examination, offset, *prior, modes)


def test_marginal_likelihood_matches_quadrature():
    def compute_density(attraction, entries):
        states = COUNTS.states[entries]
        rates = PARAMETERS[states] * attraction + PARAMETERS[3 + states]
        likelihood = np.prod(rates ** COUNTS.clicks[entries] * (1 - rates) ** COUNTS.skips[entries])
        return likelihood * stats.beta.pdf(attraction, *PARAMETERS[6:])

    expected = sum(
        np.log(integrate.quad(compute_density, 0, 1, args=(entries,), epsabs=0)[0])
        for entries in np.split(np.arange(6), COUNTS.offsets[1:-1])
    )
    assert compute_likelihood(PARAMETERS)[0] == pytest.approx(expected, abs=0.05)


def test_marginal_likelihood_gradient_matches_finite_differences():
    expected = optimize.approx_fprime(PARAMETERS, lambda point: compute_likelihood(point)[0], 1e-7)
    assert_allclose(np.hstack(compute_likelihood(PARAMETERS)[1:]), expected, atol=1e-3)


def test_beta_binomial_recovers_prior():
    rng = np.random.default_rng(0)
    trials = rng.integers(1, 12, size=9000)
    estimate = fit_beta_binomial(rng.binomial(trials, rng.beta(1, 4, 9000)) * 1.0, trials * 1.0)
    assert_allclose([estimate.mean, estimate.strength], [0.2, 5], rtol=0.1)


@pytest.mark.parametrize("model", CLICK_MODELS)
def test_likelihood_and_perplexity_match_closed_form(model):
    pages = count_pages(simulate_single_query(GRADES, model=model, sessions=500)[0], np.arange(4))
    results = ShownResults(np.arange(1, 5), np.array(GRADES, float), 4.0)
    likelihood = evaluate_behaviour(CLICK_MODELS[model](results, ClickModelOptions()), pages)
    compute_probability, clicks = PATTERN_PROBABILITIES[model], pages.clicks.reshape(-1, 4)
    page_values = np.log([compute_probability(tuple(pattern)) for pattern in clicks])
    assert likelihood.log_likelihood == pytest.approx(pages.session_counts @ page_values / 2000)
    rates = [compute_probability(tuple(pattern)) for pattern in PATTERNS] @ PATTERNS
    bits = pages.session_counts @ np.log2(np.where(clicks, rates, 1 - rates)) / 500
    assert_allclose(likelihood.perplexity_by_rank, 2**-bits)


@pytest.mark.parametrize("model", CLICK_MODELS)
def test_model_recovers_its_parameters(model):
    pages, grades = simulate_pages(model, sessions=300_000)
    results = ShownResults(pages.cell_ranks, grades[pages.cell_documents] * 1.0, 4.0)
    expected = CLICK_MODELS[model].configure_parameters(results, ClickModelOptions())
    actual = CLICK_MODELS[model].fit(pages).get_parameters(pages.cell_documents)
    if model == "trust":  # Attraction is identified only up to an affine map.
        slope, intercept = np.polyfit(expected["attraction"], actual["attraction"], 1)
        actual["attraction"] = (actual["attraction"] - intercept) / slope
        actual["offset"] = actual["offset"] + intercept * actual["examination"]
        actual["examination"] = slope * actual["examination"]
    if model == "ubm":
        expected["examination"] = expected["examination"][:6, :6]
    if model == "dcm":  # Nothing follows a click at the last rank.
        expected["continuation"], actual["continuation"] = (
            parameters["continuation"][:-1] for parameters in (expected, actual)
        )
    assert actual.keys() == expected.keys()
    for name, values in expected.items():
        tolerance = {"satisfaction": 0.05, "attraction": 0.02}.get(name, 0.01)
        assert np.abs(actual[name] - values).mean() < tolerance, name


@pytest.mark.parametrize("policy", ["fixed", "shuffle"])
@pytest.mark.parametrize("model", CLICK_MODELS)
def test_model_is_selected_on_its_own_clicks(model, policy):
    if policy == "fixed" and model in ("trust", "dbn"):
        policy = "swap"  # On one list per query, attraction absorbs offset and persistence.
    pages, _ = simulate_pages(model, policy=policy)
    assert compare_click_models(pages, None, [], seed=0).best_model == model


def test_pbm_recovers_curve_from_rare_swaps():
    data, _, grades = simulate_queries(50, size=6, policy="swap", explore=0.01, sessions=10**9)
    counts_only = count_pages(replace(data.log, sessions=None), np.arange(len(grades)))
    examination = CLICK_MODELS["pbm"].fit(counts_only).parameters["examination"]
    assert_allclose(examination, 1 / np.arange(1, 7), rtol=0.02)


@pytest.mark.parametrize("model", CLICK_MODELS)
def test_sparse_log_scores_close_to_true_model(model):
    """With two sessions a query, an unregularised estimate has an infinite loss."""
    data, _, grades = simulate_queries(1500, size=6, model=model, sessions=6000, policy="shuffle")
    pages = count_pages(data.log, np.arange(len(grades)))
    counts = np.random.default_rng(0).binomial(pages.session_counts, 0.5)
    train, test = map(pages.with_session_counts, (counts, pages.session_counts - counts))
    fit = CLICK_MODELS[model].fit(train)
    results = ShownResults(pages.cell_ranks, grades[pages.cell_documents] * 1.0, 4.0)
    true_parameters = CLICK_MODELS[model].configure_parameters(results, ClickModelOptions())
    # The reference knows every shared parameter, and the mean of each document parameter.
    for name in fit.document_parameters:
        true_parameters[name] = true_parameters[name].mean()
    reference = CLICK_MODELS[model].build_behaviour(pages.cell_ranks, true_parameters)
    expected = evaluate_behaviour(reference, test).log_likelihood
    assert evaluate_fit(model, fit, test).log_likelihood > expected - 0.001


def test_trust_does_not_overfit_ranks_without_clicks():
    data, _, grades = simulate_queries(3, size=200, top_k=None, sessions=600, policy="shuffle")
    pages = count_pages(data.log, np.arange(len(grades)))
    likelihoods = compare_click_models(pages, None, ["pbm", "trust"], seed=0).likelihoods
    assert likelihoods["trust"].log_likelihood > 1.03 * likelihoods["pbm"].log_likelihood
