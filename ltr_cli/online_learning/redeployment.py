"""Periodic redeployment of a counterfactual learner (Oosterhuis and de Rijke 2021).

A document's exposure is its sum over all rankers deployed so far, which is what adding their cell
counts gives.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ltr_cli.core.errors import UserError
from ltr_cli.core.progress import log_info
from ltr_cli.core.rng import create_rng
from ltr_cli.debiasing.click_training_data import ClickDataBuilder
from ltr_cli.debiasing.evidence import ClickData
from ltr_cli.learners.training import LearnerResult, train_learner
from ltr_cli.online_learning.context import OnlineContext
from ltr_cli.online_learning.history import Batch, merge_batches
from ltr_cli.online_learning.options import RedeploymentOptions

MIN_DEPLOYMENT_SESSIONS = 100


def select_deployment_checkpoints(checkpoints: list[int], deployment_count: int) -> list[int]:
    """Returns up to `deployment_count` checkpoints before the last, at about equal ratios."""
    eligible = [sessions for sessions in checkpoints[:-1] if sessions >= MIN_DEPLOYMENT_SESSIONS]
    count = min(deployment_count, len(eligible))
    return [eligible[(2 * index + 1) * len(eligible) // (2 * count)] for index in range(count)]


def run_redeployment(
    context: OnlineContext, options: RedeploymentOptions
) -> Iterator[LearnerResult]:
    traffics, rng = (
        (context.traffic, context.valid_traffic),
        create_rng(context.seed, "online learner"),
    )
    checkpoints = np.cumsum([period.sum() for period in context.traffic.periods]).tolist()
    deployment_checkpoints = select_deployment_checkpoints(checkpoints, options.deployments)
    histories: list[list[Batch]] = [[], []]

    def train_ranker() -> LearnerResult:
        logs, biases = zip(*map(merge_batches, histories), strict=True)
        train, valid = (
            ClickData(traffic.documents, context.normaliser, log)
            for traffic, log in zip(traffics, logs, strict=True)
        )
        factory = ClickDataBuilder(train, valid, known=biases).build_training_data
        return train_learner(options.to_learner_options(), factory, context.columns, context.seed)

    logging_scores = list(context.production_scores)
    result = context.build_linear_result(np.zeros(context.columns.feature_count))
    result = replace(result, ranker=context.initial_ranker or result.ranker)
    for period, checkpoint in enumerate(checkpoints):
        for traffic, scores, history in zip(traffics, logging_scores, histories, strict=True):
            history.append(traffic.serve_rankers(scores, traffic.periods[period], rng))
        if checkpoint == checkpoints[-1]:
            result = train_ranker()
        elif checkpoint in deployment_checkpoints:
            try:
                result = train_ranker()
            except UserError as error:  # Too few clicks so far. A lasting error recurs at the end.
                log_info(f"No deployment after {checkpoint:,} sessions: {error}")
            else:
                logging_scores = [[result.ranker.score(traffic.documents)] for traffic in traffics]
        yield result
