"""The per-session kernels, against autograd and closed forms."""

from itertools import permutations

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ltr_cli.clicks.models import CLICK_MODELS
from ltr_cli.clicks.options import ClickModelOptions
from ltr_cli.online_learning.dueling_bandit import run_dueling_sessions
from ltr_cli.online_learning.pdgd import Scorer, run_pdgd_sessions, sample_ranking
from ltr_cli.online_learning.team_draft import run_team_draft
from ltr_cli.online_learning.users import build_users, sample_clicks
from tests.clicks.test_simulation import GRADES, PATTERN_PROBABILITIES, PATTERNS, assert_binomial

FIRST_QUERY = np.zeros(1, np.int64)


def build_deterministic_users(is_relevant, depth):
    return build_users(np.array(is_relevant, float), 1.0, depth, ClickModelOptions(eta=0, noise=0))


@pytest.mark.parametrize("model", CLICK_MODELS)
def test_sampled_clicks_match_closed_form(model):
    users = build_users(np.array(GRADES), 4.0, 4, ClickModelOptions(model=model))
    rng, rows, clicks = np.random.default_rng(0), np.arange(4), np.empty((4000, 4), bool)
    for session_clicks in clicks:
        sample_clicks(users, rows, session_clicks, rng)
    expected = np.array([PATTERN_PROBABILITIES[model](tuple(pattern)) for pattern in PATTERNS])
    assert_binomial(np.bincount(clicks @ [8, 4, 2, 1], minlength=16), expected, len(clicks))


def test_sampled_rankings_match_plackett_luce():
    rng, weights, rankings = np.random.default_rng(0), np.array([1, 3, 6]), np.empty((4000, 2), int)
    for ranking in rankings:
        sample_ranking(np.log(weights), ranking, np.empty((2, 2)), rng)
    pairs = list(permutations(range(3), 2))
    counts = np.array([(rankings == pair).all(axis=1).sum() for pair in pairs])
    expected = [
        weights[first] / 10 * weights[second] / (10 - weights[first]) for first, second in pairs
    ]
    assert_binomial(counts, np.array(expected), len(rankings))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("width", [0, 4], ids=["linear", "mlp"])
def test_pdgd_update_matches_autograd(width, seed):
    import torch

    rng = np.random.default_rng(seed)
    features, is_relevant = rng.random((9, 3), np.float32), np.arange(9) % 2 == 0
    scorer = Scorer(
        rng.normal(size=(width or 1, 3)), rng.random(width or 1), rng.normal(size=width)
    )
    weights, biases, output = (torch.tensor(values, requires_grad=True) for values in scorer)
    users, shown_rows = build_deterministic_users(is_relevant, 6), np.zeros((1, 6), np.int64)
    run_pdgd_sessions(scorer, features, np.array([0, 9]), 0.1, rng, users, FIRST_QUERY, shown_rows)

    hidden = torch.tensor(features).double() @ weights.T + biases
    scores, ranking = hidden.relu() @ output if width else hidden[:, 0], shown_rows[0].tolist()

    def compute_probability(rows):
        masses = scores.detach().exp().numpy()
        return np.prod(masses[rows] / (masses.sum() - np.cumsum(masses[rows]) + masses[rows]))

    objective, observed_rows = 0, ranking[: np.flatnonzero(is_relevant[ranking])[-1] + 2]
    for clicked, skipped in permutations(observed_rows, 2):
        if is_relevant[clicked] and not is_relevant[skipped]:
            swapped = [{clicked: skipped, skipped: clicked}.get(row, row) for row in ranking]
            weight = 1 / (1 + compute_probability(ranking) / compute_probability(swapped))
            objective += weight * torch.sigmoid(scores[clicked] - scores[skipped])
    objective.backward()
    assert weights.grad.any()
    for actual, parameter in zip(scorer, (weights, biases, output), strict=True):
        if parameter.grad is not None:
            assert_allclose(actual, (parameter + 0.1 * parameter.grad).detach(), atol=1e-12)


def test_team_draft_alternates_best_unused_documents():
    rng, users = np.random.default_rng(0), build_deterministic_users([1, 1, 0, 0, 0], 4)
    scores = np.array([[5.0, 4, 3, 2, 1], [1, 2, 3, 4, 5]])
    shown_rows, credits = np.empty((400, 4), np.int64), np.empty(2, np.int64)
    for rows in shown_rows:
        run_team_draft(scores, 0, users, rows, credits, rng)
        assert credits.tolist() == [2, 0]
    rankings, counts = np.unique(shown_rows, axis=0, return_counts=True)
    assert rankings.tolist() == [[0, 4, 1, 3], [0, 4, 3, 1], [4, 0, 1, 3], [4, 0, 3, 1]]
    assert_binomial(counts, np.full(4, 0.25), 400)


def test_dbgd_steps_only_towards_a_winning_candidate():
    rng, users = np.random.default_rng(0), build_deterministic_users([0, 1], 1)
    features, offsets, steps = np.eye(2, dtype=np.float32), np.array([0, 2]), []
    for _ in range(100):
        weights, shown_rows = np.array([1e-9, 0]), np.zeros((1, 1), np.int64)
        run_dueling_sessions(
            weights, features, offsets, 1, 0.01, rng, users, FIRST_QUERY, shown_rows
        )
        assert np.linalg.norm(weights) == pytest.approx(0.01 * shown_rows[0, 0], abs=1e-8)
        steps.append(weights[1] - weights[0])
    assert min(steps) > -1e-8 < 0.005 < max(steps)
