"""A practitioner's baseline: one LightGBM model on the features, with history and item features."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ltr_cli.core.arrays import (
    Floats,
    Ints,
    center_segments,
    repeat_segments,
    sum_segments,
)
from ltr_cli.core.search import Trial, search_hyperparameters
from ltr_cli.core.threads import get_thread_count
from ltr_cli.data.splitting import split_ids
from ltr_cli.personalisation.context import AdaptationContext
from ltr_cli.personalisation.default.item_evidence import ItemEvidence
from ltr_cli.personalisation.default.population import train_booster
from ltr_cli.personalisation.default.residuals import ClickResiduals, sum_history_by_item
from ltr_cli.personalisation.default.tastes import compute_page_gradients
from ltr_cli.personalisation.histories import Episodes, compute_user_scores, concatenate_ranges
from ltr_cli.personalisation.tuning import UserGainMetric

_BLOCK_PAGES = 20_000
_MAX_TRAINING_PAGES = 50_000
_SMOOTHING = 5.0


class LightGBMBaseline:
    """It learns from the same pages as the default learner, and sees the same earlier clicks."""

    def __init__(self, context: AdaptationContext, tuning_episodes: Episodes) -> None:
        self.context, self.histories = context, context.histories
        histories = self.histories
        self.residuals = ClickResiduals.from_histories(histories, np.zeros(len(histories.features)))
        stride = 1 + len(tuning_episodes.test_pages) // _MAX_TRAINING_PAGES
        episodes = tuning_episodes.take(slice(None, None, stride))
        splits = split_ids(episodes.users, {"valid": 0.25}, context.source.seed, unit="users")
        train, valid = (episodes.take(splits[name]) for name in ("train", "valid"))
        source_pages = np.flatnonzero(repeat_segments(histories.is_tuning, histories.user_offsets))
        features = [
            np.vstack(list(self._iterate_features(part, source_pages))) for part in (train, valid)
        ]
        metric = UserGainMetric(context, valid)

        def run_trial(objective: str) -> Trial[Any]:
            booster = self._train_booster(objective, [train, valid], features)
            gain = metric.compute_gains(booster.predict(features[1])).mean()
            return Trial({"objective": objective}, float(gain), booster)

        self.best, self.trials = search_hyperparameters(["regression", "lambdarank"], run_trial)

    def _train_booster(self, objective: str, splits: list[Episodes], features: list[Floats]) -> Any:
        import lightgbm

        datasets = []
        for episodes, matrix in zip(splits, features, strict=True):
            slots, offsets = self.context.select_test_slots(episodes)
            examination = self.histories.propensities[slots]
            if objective == "regression":
                targets = self.residuals.values[slots] / examination
                datasets.append(lightgbm.Dataset(matrix, targets, weight=examination))
            else:  # The rank's known effect is an initial score, which predictions leave out.
                clicks, sizes = self.histories.clicks[slots].astype(np.int8), np.diff(offsets)
                datasets.append(
                    lightgbm.Dataset(matrix, clicks, group=sizes, init_score=np.log(examination))
                )
        return train_booster(*datasets, objective=objective, eval_at=10)

    def _iterate_features(self, episodes: Episodes, source_pages: Ints) -> Iterator[Floats]:
        histories, residuals = self.histories, self.residuals
        evidence = ItemEvidence(histories, residuals, source_pages, np.zeros(0))
        item_sums = [
            evidence.sum_before(episodes.test_pages, keys) for keys in histories.items.row_keys
        ]
        start = 0
        for block in episodes.iterate_blocks(_BLOCK_PAGES):
            slots, offsets = self.context.select_test_slots(block)
            rows, indices = histories.rows[slots], repeat_segments(block.page_episodes, offsets)
            history_pages = block.history_start, block.test_start
            pages, history_offsets = concatenate_ranges(*history_pages)
            gradients = compute_page_gradients(histories.features, residuals.take(pages))
            page_counts = np.diff(history_offsets)
            profiles = sum_segments(gradients, history_offsets) / (
                page_counts[:, None] + _SMOOTHING
            )
            profile_scores = compute_user_scores(histories.features, rows, profiles, indices)
            global_scores = self.context.global_scores[rows]
            columns = [global_scores, profile_scores, page_counts[indices]]
            columns += [
                center_segments(values, offsets) for values in (global_scores, profile_scores)
            ]
            user_sums = sum_history_by_item(
                residuals, *history_pages, histories.items.row_docs, rows, indices
            )
            block_sums = (sums[:, start : start + len(rows)] for sums in item_sums)
            for residual_sums, examination in (user_sums, *block_sums):
                columns += [residual_sums / (examination + _SMOOTHING), examination]
            start += len(rows)
            yield np.column_stack([histories.features[rows], np.array(columns, np.float32).T])

    def compute_scores(self, episodes: Episodes, source_pages: Ints) -> Floats:
        """Returns the scores of the episodes' test slots."""
        blocks = self._iterate_features(episodes, source_pages)
        return np.concatenate(
            [self.best.result.predict(block, num_threads=get_thread_count()) for block in blocks]
        )
