from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ltr_cli.clicks.models import CLICK_MODELS
from ltr_cli.clicks.simulation import sessions
from ltr_cli.clicks.simulation.options import SimulationOptions
from ltr_cli.clicks.simulation.policies import POLICIES
from ltr_cli.clicks.simulation.simulator import simulate_clicks
from tests.clicks.simulation_fixtures import simulate_queries, simulate_single_query

GRADES = [1, 3, 0, 2]
ATTRACTION = [0.16, 0.52, 0.10, 0.28]
NAVIGATIONAL = [0.3, 0.7, 0.05, 0.5], [0.3, 0.7, 0.2, 0.5]
UBM = {(1, 0): 1, (2, 1): 0.98, (2, 0): 1, (3, 2): 1, (3, 1): 0.62, (3, 0): 0.95}
UBM |= {(4, 3): 1, (4, 2): 0.77, (4, 1): 0.42, (4, 0): 0.82}


def build_independent_model(probabilities):
    return lambda clicks: np.prod(np.where(clicks, probabilities, 1 - np.array(probabilities)))


def build_cascade_model(attraction, after_click, after_skip):
    def compute_probability(clicks, k=0):
        if k == len(clicks):
            return 1
        event_probability, continuation = (
            (attraction[k], after_click[k]) if clicks[k] else (1 - attraction[k], after_skip)
        )
        return event_probability * (
            continuation * compute_probability(clicks, k + 1)
            + (1 - continuation) * (not any(clicks[k + 1 :]))
        )

    return compute_probability


def compute_ubm_probability(clicks):
    previous_clicks = [max([0] + [j + 1 for j in range(k) if clicks[j]]) for k in range(4)]
    return build_independent_model(
        [UBM[k + 1, previous_clicks[k]] * ATTRACTION[k] for k in range(4)]
    )(clicks)


RANKS = np.arange(1, 5)
PATTERN_PROBABILITIES = {
    "pbm": build_independent_model(ATTRACTION / RANKS),
    "trust": build_independent_model(
        ((1 - (RANKS + 1) / 100) * ATTRACTION + 0.65 / RANKS * (1 - np.array(ATTRACTION))) / RANKS
    ),
    "cascade": build_cascade_model(ATTRACTION, [0] * 4, 1),
    "dcm": build_cascade_model(ATTRACTION, 0.6 / RANKS, 1),
    "dbn": build_cascade_model(NAVIGATIONAL[0], 0.9 * (1 - np.array(NAVIGATIONAL[1])), 0.9),
    "sdbn": build_cascade_model(NAVIGATIONAL[0], 1 - np.array(NAVIGATIONAL[1]), 1),
    "ubm": compute_ubm_probability,
}
PATTERNS = np.array(list(product([0, 1], repeat=4)))


def assert_binomial(counts, probabilities, sessions):
    standard_error = np.sqrt(sessions * probabilities * (1 - probabilities))
    assert (np.abs(counts - sessions * probabilities) <= 4.5 * standard_error + 1e-6).all()


@pytest.mark.parametrize("model", CLICK_MODELS)
def test_counts_and_sessions_match_closed_form(model):
    probabilities = np.array([PATTERN_PROBABILITIES[model](tuple(pattern)) for pattern in PATTERNS])
    assert probabilities.sum() == pytest.approx(1)
    assert_binomial(
        simulate_single_query(GRADES, model=model, sessions=1e12)[0].clicks,
        probabilities @ PATTERNS,
        1e12,
    )
    log, _ = simulate_single_query(GRADES, model=model, sessions=200_000)
    clicks = np.concatenate([block.clicks for block in log.sessions()]).reshape(-1, 4)
    assert_binomial(np.bincount(clicks @ [8, 4, 2, 1], minlength=16), probabilities, 200_000)


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("model", CLICK_MODELS)
def test_session_blocks_sum_to_counts(model, policy, monkeypatch):
    monkeypatch.setattr(sessions, "MAX_BLOCK_SLOTS", 700)
    keys = {"model": model, "policy": policy, "explore": 0.5, "top_k": 5, "sessions": 3000}
    log = simulate_queries(queries=7, loggers=2, **keys)[0].log
    blocks = list(log.sessions())
    cells = np.concatenate([block.cells for block in blocks])
    clicks = np.concatenate([block.clicks for block in blocks])
    assert len(blocks) > 10
    assert sum(len(block.offsets) - 1 for block in blocks) == log.query_sessions.sum() == 3000
    assert_array_equal(np.bincount(cells), log.impressions)
    assert_array_equal(np.bincount(cells, clicks), log.clicks)
    assert_array_equal(np.concatenate([block.clicks for block in log.sessions()]), clicks)


@pytest.mark.parametrize("policy", POLICIES)
def test_short_list_has_no_impression_past_its_length(policy):
    log, _ = simulate_single_query([4, 4], top_k=10, policy=policy, sessions=1000)
    assert_array_equal(log.sum_by_rank(log.impressions), [1000, 1000])


def test_cascade_clicks_once_among_perfect_documents():
    assert_array_equal(
        simulate_single_query([4] * 4, model="cascade", sessions=99)[0].clicks, [99, 0, 0, 0]
    )


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, [1, 1 / 2, 1 / 3]),
        ({"eta": 2}, [1, 1 / 4, 1 / 9]),
        ({"curve": "ai"}, [0.68, 0.61, 0.48]),
        ({"curve": "exponential", "decay": 0.5}, [1, 0.5, 0.25]),
        ({"curve": [0.9, 0.3]}, [0.9, 0.3, 0.3]),
        ({"model": "cascade"}, [1, 0.84, 0.84 * 0.48]),
    ],
)
def test_true_bias_matches_examination_curve(keys, expected):
    assert_allclose(simulate_single_query(GRADES, top_k=3, **keys)[1].examination, expected)


@pytest.mark.parametrize(
    ("relevance", "expected"),
    [("graded", [0.1, 0.4, 1]), ("binary", [0.1, 0.1, 1]), ("linear", [0.1, 0.55, 1])],
)
def test_attraction_scales_with_top_grade(relevance, expected):
    log, _ = simulate_single_query(
        [0, 1, 2], top_grade=2.0, eta=0, relevance=relevance, sessions=1e12
    )
    assert_allclose(log.clicks / 1e12, expected, atol=1e-5)


def test_unjudged_documents_are_never_shown():
    assert_array_equal(simulate_single_query([-1, 2, -1, 0], top_k=None)[0].rows, [1, 3])


def test_logging_ranker_breaks_ties_randomly():
    labels, offsets = np.tile([4.0, 0], 2000), np.arange(2001) * 2
    options, rng = SimulationOptions(top_k=1), np.random.default_rng(0)
    log, _ = simulate_clicks([np.zeros(4000)], labels, offsets, 4.0, options, rng)
    assert labels[log.rows].mean() == pytest.approx(2, abs=0.2)


def test_plackett_luce_matches_softmax():
    log, _ = simulate_single_query(
        [0, 0, 0], policy="plackett_luce", top_k=1, sessions=3000, lists=3000
    )
    weights = np.exp(-np.arange(3) / np.std([0, 1, 2]))
    assert_binomial(log.impressions, weights / weights.sum(), 3000)


def test_query_frequencies_match_zipf():
    log = simulate_queries(queries=5, frequency="zipf", sessions=1e9)[0].log
    weights = 1 / np.arange(1, 6)
    assert_binomial(np.sort(log.query_sessions)[::-1], weights / weights.sum(), 1e9)


def test_perfect_user_matches_three_grade_table():
    keys = {"model": "sdbn", "user": "perfect", "sessions": 1e12}
    log, _ = simulate_single_query([0, 1, 2], top_grade=2.0, **keys)
    assert_allclose(log.clicks / 1e12, [0, 0.5, 1], atol=1e-5)
