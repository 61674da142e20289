"""Dueling bandit gradient descent (Yue and Joachims 2009) and its multileaved form (Schuth 2016).

Each session multileaves the linear ranker w with candidates w + u, for random unit vectors u. If
w is not among the teams with the most clicks, w += learning_rate * the mean u of those teams.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ltr_cli.core.arrays import Floats, Ints
from ltr_cli.core.kernels import compile_vectorised_kernel
from ltr_cli.core.rng import create_rng
from ltr_cli.learners.training import LearnerResult
from ltr_cli.online_learning.context import OnlineContext
from ltr_cli.online_learning.options import DuelingBanditOptions
from ltr_cli.online_learning.team_draft import run_team_draft
from ltr_cli.online_learning.users import Users


@compile_vectorised_kernel
def run_dueling_sessions(
    weights: Floats,
    features: Floats,
    offsets: Ints,
    candidate_count: int,
    learning_rate: float,
    rng: np.random.Generator,
    users: Users,
    queries: Ints,
    shown_rows: Ints,
) -> None:
    team_count, feature_count = candidate_count + 1, len(weights)
    directions, credits = np.zeros((team_count, feature_count)), np.empty(team_count, np.int64)
    for session in range(len(queries)):
        start, stop = offsets[queries[session]], offsets[queries[session] + 1]
        scores = np.empty((team_count, stop - start))
        for team in range(team_count):
            direction = directions[team]
            if team:  # Team 0 is the current ranker.
                for column in range(feature_count):
                    direction[column] = rng.standard_normal()
                direction /= np.sqrt((direction**2).sum())
            for candidate in range(stop - start):
                row, score = features[start + candidate], 0.0
                for column in range(feature_count):
                    score += (weights[column] + direction[column]) * row[column]
                scores[team, candidate] = score
        run_team_draft(scores, start, users, shown_rows[session, : stop - start], credits, rng)
        if credits[0] < credits.max():
            winners = np.flatnonzero(credits == credits.max())
            for winner in winners:
                weights += learning_rate / len(winners) * directions[winner]


def run_dueling_bandit(
    context: OnlineContext, options: DuelingBanditOptions
) -> Iterator[LearnerResult]:
    traffic, rng = context.traffic, create_rng(context.seed, "online learner")
    features = context.build_unit_features()
    weights = features.convert_from_normalised(context.fit_initial_weights())
    run_sessions = partial(
        run_dueling_sessions,
        weights,
        features.values,
        traffic.documents.offsets,
        options.candidates if options.method == "mgd" else 1,
        options.learning_rate,
        rng,
    )
    for query_sessions in traffic.periods:
        traffic.serve_sessions(run_sessions, query_sessions, rng)
        yield context.build_linear_result(features.convert_to_normalised(weights)[0])
