"""Team-draft interleaving (Radlinski et al. 2008) and multileaving (Schuth et al. 2014)."""

import numpy as np

from ltr_cli.core.arrays import Floats, Ints
from ltr_cli.core.kernels import compile_kernel
from ltr_cli.online_learning.users import Users, sample_clicks


@compile_kernel
def run_team_draft(
    scores: Floats,
    first_row: int,
    users: Users,
    shown_rows: Ints,
    credits: Ints,
    rng: np.random.Generator,
) -> None:
    """Simulates one session on a query whose candidates start at `first_row`.

    `scores` is shaped (teams, candidates). In each round the teams, in random order, add their
    best unused candidate to `shown_rows`. `credits` becomes each team's number of clicks. Tied
    scores are ordered at random, in the same way for all teams.
    """
    team_count, candidate_count = len(scores), len(scores[0])
    tie_breakers = rng.random(candidate_count)  # Set to -1 once a candidate is shown.
    turns, teams = np.arange(team_count), np.empty(len(shown_rows), np.int64)
    for index in range(len(shown_rows)):
        turn = index % team_count
        other_turn = turn + int(rng.random() * (team_count - turn))
        turns[turn], turns[other_turn] = turns[other_turn], turns[turn]
        team, best = turns[turn], -1
        for candidate in range(candidate_count):
            if tie_breakers[candidate] >= 0 and (
                best < 0
                or (scores[team, candidate], tie_breakers[candidate])
                > (scores[team, best], tie_breakers[best])
            ):
                best = candidate
        tie_breakers[best] = -1
        shown_rows[index], teams[index] = first_row + best, team
    clicks = np.empty(len(shown_rows), np.bool_)
    credits[:] = 0
    for index in range(sample_clicks(users, shown_rows, clicks, rng) + 1):
        credits[teams[index]] += clicks[index]
