"""Exploration is recognised, and gives the bias with a calibrated error, on synthetic logs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ltr_cli.clicks.log import aggregate_cells
from ltr_cli.clicks.simulation.options import SimulationOptions
from ltr_cli.clicks.simulation.simulator import simulate_clicks
from ltr_cli.debiasing.bias_selection import BiasEvidence, select_test_evidence
from ltr_cli.debiasing.bootstrap import compute_curve_interval, resample_curves
from ltr_cli.debiasing.diagnosis import diagnose_identifiability
from ltr_cli.debiasing.exploration import classify_moves
from ltr_cli.debiasing.propensity import estimate_propensities
from ltr_cli.debiasing.stopping import estimate_stop_probability

DEPTH = 6
SWAPS, SHUFFLES = {"policy": "swap", "explore": 0.1}, {"policy": "shuffle", "explore": 0.1}


def simulate_log(seed=0, query_count=300, logger_count=1, depth=DEPTH, is_flagged=True, **keys):
    """Returns a log whose rankers see the grades through noise, and its true bias."""
    rng = np.random.default_rng(seed)
    grades = rng.choice([0.0, 1.0, 2.0], query_count * depth, p=[0.6, 0.25, 0.15])
    scores = [grades + rng.normal(size=len(grades)) for _ in range(logger_count)]
    options = SimulationOptions(**{"sessions": 30_000, "top_k": depth} | keys)
    offsets = np.arange(query_count + 1) * depth
    log, bias = simulate_clicks(scores, grades, offsets, 2.0, options, rng)
    if not is_flagged:
        counts = log.rows, log.ranks, log.impressions, log.clicks, log.randomised & False
        log, _ = aggregate_cells(offsets, log.query_sessions, *counts)
    return log, bias


def build_evidence(**keys):
    return BiasEvidence([simulate_log(**keys)[0]], None, DEPTH)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, "fixed"),
        (SHUFFLES, "fixed"),
        (SWAPS, "swaps"),
        (SWAPS | {"sessions": 900}, "swaps"),
        ({"policy": "swap"}, "swaps"),
        (SHUFFLES | {"is_flagged": False}, "shuffles"),
        ({"policy": "shuffle", "lists": 100, "is_flagged": False}, "uniform"),
        ({"logger_count": 3}, "observational"),
        ({"policy": "plackett_luce", "lists": 100}, "observational"),
    ],
)
def test_classify_moves_recognises_logging_policy(keys, expected):
    assert classify_moves(simulate_log(**keys)[0]) == expected


@pytest.mark.parametrize("keys", [{}, {"logger_count": 3}])
def test_bias_is_not_identified_without_exploration(keys):
    assert not build_evidence(**keys).build_range(30).is_identified


@pytest.mark.parametrize("exploration", [SWAPS, SHUFFLES])
@pytest.mark.parametrize("users", [{"curve": "ai"}, {"model": "trust", "eta": 0.7}])
def test_posterior_recovers_slopes(exploration, users):
    log, truth = simulate_log(sessions=10**7, lists=500, **exploration, **users)
    slopes = BiasEvidence([log], None, DEPTH).central_bias.examination
    assert_allclose(slopes / slopes[1], truth.examination / truth.examination[1], rtol=0.06)


@pytest.mark.parametrize(
    "keys", [SWAPS, {"policy": "shuffle", "explore": 0.3, "query_count": 4000, "sessions": 4000}]
)
def test_posterior_errors_are_calibrated(keys):
    z_scores = []
    for seed in range(20):
        posterior = build_evidence(seed=seed, **keys).posterior
        contrasts = posterior.basis.matrix[[1, DEPTH - 1, DEPTH]]
        errors = np.sqrt(np.diag(contrasts @ posterior.covariance @ contrasts.T))
        z_scores.append((contrasts @ posterior.mean + np.log([2, DEPTH, 1])) / errors)
    assert 0.5 < np.sqrt(np.mean(np.square(z_scores))) < 1.3


@pytest.mark.parametrize("exploration", [SHUFFLES, {}])
def test_test_evidence_is_separate_only_if_its_bias_differs(exploration):
    training = build_evidence(**SHUFFLES)
    same, steeper = (build_evidence(seed=1, eta=eta, **exploration) for eta in (1, 1.6))
    assert len(select_test_evidence(training, same, False).logs) == 2
    assert select_test_evidence(training, steeper, False) is steeper


@pytest.mark.parametrize(
    ("users", "expected"),
    [({}, 0), ({"model": "cascade"}, 1), ({"model": "dcm", "eta": 0, "return_rate": 0.6}, 0.4)],
)
def test_stop_probability_matches_click_model(users, expected):
    log, _ = simulate_log(**users)
    estimate = estimate_stop_probability(log, next(log.iterate_session_blocks()))
    assert estimate == pytest.approx(expected, abs=0.04)


def test_sparse_power_law_is_unbiased_and_covered():
    rng, estimates, is_covered = np.random.default_rng(0), [], []
    for seed in range(30):
        log, _ = simulate_log(seed, 134, depth=30, sessions=134, policy="shuffle")
        propensities = estimate_propensities(log, None, "randomisation", "power_law")
        curves = resample_curves(log, None, propensities, "power_law", 50, rng)
        low, high = compute_curve_interval(curves)
        estimates.append(propensities.curve[29])
        is_covered.append(low[29] <= 1 / 30 <= high[29])
    assert np.median(estimates) == pytest.approx(1 / 30, rel=0.2)
    assert np.mean(is_covered) >= 0.8


@pytest.mark.parametrize(
    ("policy", "has_features", "expected"),
    [
        ("fixed", False, ("no", None)),
        ("fixed", True, ("by model", "regression")),
        ("shuffle", False, ("yes", "randomisation")),
        ("swap", True, ("yes", "all_pairs")),
    ],
)
def test_diagnosis_matches_logging_policy(policy, has_features, expected):
    assert diagnose_identifiability(simulate_log(policy=policy)[0], has_features)[:2] == expected
