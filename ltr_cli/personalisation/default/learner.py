"""Fits the default model on the tuning users, and scores episodes with it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ltr_cli.core.arrays import (
    Floats,
    Ints,
    repeat_segments,
    select_segments,
)
from ltr_cli.personalisation.context import AdaptationContext, project_features
from ltr_cli.personalisation.default.item_evidence import ItemEvidence, estimate_item_shrinkage
from ltr_cli.personalisation.default.model import SIGNALS, DefaultModel, RowData
from ltr_cli.personalisation.default.population import PopulationModel
from ltr_cli.personalisation.default.residuals import ClickResiduals
from ltr_cli.personalisation.default.tastes import (
    estimate_taste_basis,
)
from ltr_cli.personalisation.histories import Episodes, concatenate_ranges
from ltr_cli.rankers.losses.pointwise import center_segments_by_weight

_BLOCK_PAGES = 100_000
_PRIOR_COEFFICIENTS = np.array([0, 1, 0.5, 0.5, 0.5, 1, 0])
_PRIOR_COEFFICIENT_ERROR = 0.5
"""Few clicks leave the coefficients near their values under the model's assumptions."""


class DefaultLearner:
    def __init__(self, context: AdaptationContext, tuning_episodes: Episodes) -> None:
        """Reads only the tuning users' clicks. Their test pages decide only the coefficients."""
        self.context, self.histories = context, context.histories
        histories, items = self.histories, self.histories.items
        first_pages = histories.user_offsets[tuning_episodes.users]
        history_pages, _ = concatenate_ranges(first_pages, tuning_episodes.test_start)
        self.population = PopulationModel.fit(histories, history_pages, context.global_weights)
        click_rates = self.population.predict(histories.features)
        self.residuals = ClickResiduals.from_histories(histories, click_rates)
        users = np.flatnonzero(histories.is_tuning)
        self.tuning_pages, user_offsets = select_segments(histories.user_offsets, users)
        tuning_residuals = self.residuals.take(self.tuning_pages)
        basis = estimate_taste_basis(histories.features, tuning_residuals, user_offsets)
        shrinkages = [estimate_item_shrinkage(tuning_residuals, keys) for keys in items.row_keys]
        design = project_features(histories.features, basis)
        self.row_data = RowData(context.global_scores, click_rates, design, items.row_docs)
        self.model = DefaultModel(basis, np.array(shrinkages), _PRIOR_COEFFICIENTS)
        self.tuning_evidence = self.build_evidence(self.tuning_pages, tuning_episodes)
        coefficients = self._fit_coefficients(tuning_episodes, tuning_residuals.noise_variance)
        self.model = replace(self.model, coefficients=coefficients)

    def _fit_coefficients(self, episodes: Episodes, noise_variance: float) -> Floats:
        from scipy.optimize import nnls

        penalty = np.full(len(SIGNALS), noise_variance / _PRIOR_COEFFICIENT_ERROR**2)
        matrix, vector = np.diag(penalty), penalty * _PRIOR_COEFFICIENTS
        for block, signals in self.iterate_signals(episodes, self.tuning_evidence):
            slots, offsets = self.context.select_test_slots(block)
            examination = self.histories.propensities[slots]
            centred = np.array(
                [center_segments_by_weight(row, examination, offsets) for row in signals]
            )
            matrix += centred * examination @ centred.T
            vector += centred @ self.histories.clicks[slots]
        factor = np.linalg.cholesky(matrix)
        coefficients = np.asarray(nnls(factor.T, np.linalg.solve(factor, vector))[0])
        coefficients[0] += 1e-6  # The global score breaks ties.
        return coefficients

    def build_evidence(self, source_pages: Ints, episodes: Episodes) -> ItemEvidence:
        start_times = self.histories.times[episodes.test_start]
        return ItemEvidence(self.histories, self.residuals, source_pages, start_times)

    def iterate_signals(
        self, episodes: Episodes, evidence: ItemEvidence
    ) -> Iterator[tuple[Episodes, Floats]]:
        """Yields blocks of episodes, in no fixed order, with the signals of their test slots."""
        start_times = self.histories.times[episodes.test_start]
        snapshot_indices = np.searchsorted(list(evidence.snapshots), start_times, "right") - 1
        for index, factors in enumerate(evidence.snapshots.values()):
            group = episodes.take(snapshot_indices == index)
            if not len(group):
                continue
            item_sums = np.array(
                [
                    evidence.sum_before(group.test_pages, keys)
                    for keys in self.histories.items.row_keys
                ]
            )
            start = 0
            for block in group.iterate_blocks(_BLOCK_PAGES):
                slots, offsets = self.context.select_test_slots(block)
                signals = self.model.compute_signals(
                    self.row_data,
                    self.residuals,
                    (block.history_start, block.test_start),
                    self.histories.rows[slots],
                    repeat_segments(block.page_episodes, offsets),
                    item_sums[..., start : start + len(slots)],
                    factors,
                )
                start += len(slots)
                yield block, signals

    def compute_scores(self, episodes: Episodes, evidence: ItemEvidence) -> Floats:
        """Returns the scores of the episodes' test slots."""
        scores = np.empty(len(self.histories.rows))
        for block, signals in self.iterate_signals(episodes, evidence):
            scores[self.context.select_test_slots(block)[0]] = np.einsum(
                "s,si->i", self.model.coefficients, signals
            )
        return scores[self.context.select_test_slots(episodes)[0]]
