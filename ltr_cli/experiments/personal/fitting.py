"""Fits each kind of personalisation learner, and scores the test pages with it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ltr_cli.core.arrays import Floats, Ints, repeat_segments
from ltr_cli.core.npz import Storable
from ltr_cli.personalisation.adaptation import adapt_rankers, compute_adapted_scores
from ltr_cli.personalisation.context import AdaptationContext
from ltr_cli.personalisation.default.learner import DefaultLearner
from ltr_cli.personalisation.default.model import SIGNALS
from ltr_cli.personalisation.default.ranker import DefaultRanker
from ltr_cli.personalisation.histories import Episodes, build_full_episodes
from ltr_cli.personalisation.lightgbm_baseline import LightGBMBaseline
from ltr_cli.personalisation.options import (
    DEFAULT,
    LIGHTGBM,
    METHODS,
    AdapterOptions,
    Hyperparameters,
    ProtocolOptions,
)
from ltr_cli.personalisation.pooled import PooledClickData, fit_pooled_weights
from ltr_cli.personalisation.ranker import PersonalRanker
from ltr_cli.personalisation.tuning import TuningResult, UserGainMetric, select_hyperparameters
from ltr_cli.rankers.models.linear import Linear
from ltr_cli.rankers.ranker import Ranker
from ltr_cli.rankers.solver import compute_linear_scores


@dataclass(frozen=True)
class FittedLearner:
    scores: Floats
    """Of the test slots."""
    validation_gain: float
    details: dict[str, Any]
    model: Storable | None = None
    compute_scores: Callable[[Episodes], Floats] | None = None
    """Scores a subset of the test episodes, for the curve over history lengths."""
    equals_global: bool = False


@dataclass
class LearnerFitter:
    context: AdaptationContext
    global_ranker: Ranker
    protocol: ProtocolOptions
    tuning_episodes: Episodes
    test_episodes: Episodes

    def fit_learner(self, options: AdapterOptions) -> FittedLearner:
        if options.method == DEFAULT:
            return self._fit_default()
        if options.method == LIGHTGBM:
            return self._fit_lightgbm()
        return (self._fit_pooled if METHODS[options.method].pooled else self._fit_per_user)(options)

    @cached_property
    def _tuning_metric(self) -> UserGainMetric:
        return UserGainMetric(self.context, self.tuning_episodes)

    @cached_property
    def evidence_pages(self) -> Ints:
        """The pages whose clicks may inform later test pages. Online, every page is one."""
        is_source = np.ones(len(self.context.histories.times), bool)
        is_source[self.test_episodes.test_pages] = self.protocol.kind == "online"
        return np.flatnonzero(is_source)

    def _fit_default(self) -> FittedLearner:
        learner = DefaultLearner(self.context, self.tuning_episodes)
        tuning_scores = learner.compute_scores(self.tuning_episodes, learner.tuning_evidence)
        evidence = learner.build_evidence(self.evidence_pages, self.test_episodes)
        compute_scores = partial(learner.compute_scores, evidence=evidence)
        all_pages = np.arange(len(self.context.histories.times))
        details = {
            "coefficients": dict(zip(SIGNALS, learner.model.coefficients.tolist(), strict=True)),
            "taste_rank": learner.model.taste_basis.shape[1],
        }
        return FittedLearner(
            compute_scores(self.test_episodes),
            float(self._tuning_metric.compute_gains(tuning_scores).mean()),
            details,
            DefaultRanker.from_learner(
                learner, self.global_ranker, self.protocol.adapt_queries, all_pages
            ),
            compute_scores,
        )

    def _fit_lightgbm(self) -> FittedLearner:
        baseline = LightGBMBaseline(self.context, self.tuning_episodes)
        scores = baseline.compute_scores(self.test_episodes, self.evidence_pages)
        details = {"chosen": baseline.best.settings, "trials": baseline.trials}
        return FittedLearner(scores, baseline.best.validation_score, details)

    @cached_property
    def pooled_data(self) -> tuple[PooledClickData, PooledClickData]:
        """The pages that pooled learners train on in tuning and in the test; never a tested one."""
        histories = self.context.histories
        is_tuning = repeat_segments(histories.is_tuning, histories.user_offsets)
        # Online, a test user has one untested page, so the tuning users' pages are added.
        is_final = ~is_tuning | (self.protocol.kind == "online")
        is_tuning[self.tuning_episodes.test_pages] = is_final[self.test_episodes.test_pages] = False
        tuning_data = PooledClickData(self.context, np.flatnonzero(is_tuning))
        return tuning_data, PooledClickData(self.context, np.flatnonzero(is_final))

    def _fit_pooled(self, options: AdapterOptions) -> FittedLearner:
        tuning_data, final_data = self.pooled_data

        def compute_scores(weights: Floats, episodes: Episodes) -> Floats:
            row_scores = compute_linear_scores(self.context.histories.features, weights)
            return row_scores[self.context.select_test_rows(episodes)]

        def score_candidate(candidate: Hyperparameters) -> Floats:
            return compute_scores(fit_pooled_weights(tuning_data, candidate), self.tuning_episodes)

        tuning = select_hyperparameters(options, self._tuning_metric, score_candidate)
        weights = fit_pooled_weights(final_data, tuning.hyperparameters)
        model = replace(self.global_ranker, members=[(1.0, Linear(weights))])
        return self._describe(options, tuning, compute_scores(weights, self.test_episodes), model)

    def _fit_per_user(self, options: AdapterOptions) -> FittedLearner:
        context, histories = self.context, self.context.histories
        score_candidate = partial(compute_adapted_scores, context, episodes=self.tuning_episodes)
        tuning = select_hyperparameters(options, self._tuning_metric, score_candidate)
        compute_scores = partial(compute_adapted_scores, context, tuning.hyperparameters)
        full_episodes = build_full_episodes(histories, self.protocol)
        rankers = adapt_rankers(context, tuning.hyperparameters, full_episodes)
        model = PersonalRanker(self.global_ranker, histories.user_ids, rankers)
        result = self._describe(options, tuning, compute_scores(self.test_episodes), model)
        return replace(result, compute_scores=compute_scores)

    def _describe(
        self, options: AdapterOptions, tuning: TuningResult, scores: Floats, model: Storable
    ) -> FittedLearner:
        best = tuning.hyperparameters
        details = {"chosen": options.get_varied_values(best), "trials": tuning.trials}
        if "grouping" in options.get_used_keys() and best.c:
            columns, groups = self.global_ranker.columns, self.context.get_groups(best)
            names = np.array(columns.names or columns.ids)
            details["groups"] = [names[groups == group].tolist() for group in np.unique(groups)]
        return FittedLearner(scores, tuning.gain, details, model, equals_global=not best.c)
