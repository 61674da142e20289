"""Simulates an interleaving experiment and an A/B test of two rankers."""

from typing import Any

import numpy as np

from ltr_cli.core.arrays import Floats, Ints
from ltr_cli.core.kernels import compile_kernel
from ltr_cli.online_learning.comparison import analyse_ab_test, analyse_interleaving
from ltr_cli.online_learning.team_draft import run_team_draft
from ltr_cli.online_learning.traffic import Traffic, split_sessions
from ltr_cli.online_learning.users import Users


@compile_kernel
def _run_sessions(
    scores: Floats,
    offsets: Ints,
    rng: np.random.Generator,
    users: Users,
    queries: Ints,
    shown_rows: Ints,
) -> Ints:
    credits = np.empty((len(queries), len(scores)), np.int64)
    for session in range(len(queries)):
        start, stop = offsets[queries[session]], offsets[queries[session] + 1]
        rows = shown_rows[session, : stop - start]
        run_team_draft(scores[:, start:stop], start, users, rows, credits[session], rng)
    return credits


def simulate_credits(
    traffic: Traffic, scores: Floats, query_sessions: Ints, rng: np.random.Generator
) -> Ints:
    """Returns clicks, shaped (sessions, teams). `scores` is shaped (teams, rows)."""
    blocks, offsets = [], traffic.documents.offsets
    traffic.serve_sessions(
        lambda *block: blocks.append(_run_sessions(scores, offsets, rng, *block)),
        query_sessions,
        rng,
    )
    return np.concatenate(blocks)


def simulate_comparison(
    traffic: Traffic, scores: Floats, rng: np.random.Generator
) -> dict[str, dict[str, Any]]:
    """Runs both designs on the first period. `scores` has the baseline, then the candidate."""
    query_sessions = traffic.periods[0]
    sessions = np.arange(query_sessions.sum())
    credits = simulate_credits(traffic, scores, query_sessions, rng)
    # With one team, team-draft shows that ranker's own list.
    arm_clicks = [
        simulate_credits(traffic, scores[arm : arm + 1], arm_sessions, rng)[:, 0]
        for arm, arm_sessions in enumerate(split_sessions(query_sessions, [1, 1], rng))
    ]
    is_candidate = sessions >= len(arm_clicks[0])
    return {
        "interleaving": analyse_interleaving(credits[:, 1] - credits[:, 0], sessions),
        "ab_test": analyse_ab_test(np.concatenate(arm_clicks), is_candidate, sessions),
    }
