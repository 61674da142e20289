"""The offline A/B test: what a ranker would have gained over production on held-out traffic.

A ranker fills the slots that the log showed, in its own order. With the notation of `corrections`,
its clicks are sum_d (E_d * R_d + B_d), where E_d and B_d sum alpha and beta over the impressions
that it gives d, and R_d is the intervention-aware estimate. The estimate is repeated under each
bias of a `BiasRange`. A value objective multiplies each document's clicks by its value per click.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ltr_cli.clicks.bias import Bias
from ltr_cli.core.arrays import Floats, Ints, divide_or_default, repeat_segments
from ltr_cli.debiasing.bias_range import BiasRange
from ltr_cli.debiasing.change_interval import ALPHA, Change, combine_intervals, estimate_ratio
from ltr_cli.debiasing.evidence import compute_click_values, compute_effective_clicks
from ltr_cli.debiasing.mixed_bias import compute_cell_bias
from ltr_cli.debiasing.placement import Placement, Slots
from ltr_cli.debiasing.stopping import compute_page_effects

PRODUCTION = "logged"
METRICS = ("estimated_clicks_dr", "estimated_clicks_ips", "estimated_clicks_snips")


class QueryTotals(NamedTuple):
    """A ranker's clicks or value on each query, for three assumptions on unsupported exposure."""

    lower: Floats
    """It gets no clicks."""
    central: Floats
    """It gets the clicks that the features predict."""
    upper: Floats
    """It gets the highest of that prediction, the log's mean and the row's own estimate."""


class PointEstimates(NamedTuple):
    means: dict[str, float]
    """Clicks per session over all traffic, by metric."""
    per_query: dict[str, Floats]
    """Each query's clicks per session, by metric; NaN for one with only shuffled sessions."""
    support: float
    """The fraction of the ranker's exposure on documents that the log showed."""
    effective_clicks: float


class _BiasTerms(NamedTuple):
    slot_examination: Floats
    slot_offsets: Floats
    logged_exposure: Floats
    relevance: Floats
    cell_relevance: Floats | None
    predictions: Floats
    optimistic_predictions: Floats


@dataclass(frozen=True)
class OfflineTest:
    slots: Slots
    queries: Ints
    """The query of each list. A query's lists are not independent of each other."""
    predictions: Floats
    """Each row's relevance, up to a factor, by a model that did not see these clicks."""
    stop_probability: float = 0.0
    is_relevance_constant: bool = True
    """False if production may move a document because its relevance changes. Then each rank of a
    document has its own estimate, and the sessions that did not show it are unsupported."""
    cell_values: Floats | None = None
    """Each cell's total value. By default a click has the value 1."""

    @cached_property
    def _row_queries(self) -> Ints:
        return repeat_segments(self.queries, self.slots.log.offsets)

    def _sum_by_query(self, row_values: Floats) -> Floats:
        return np.bincount(self._row_queries, row_values).astype(np.float64)

    @cached_property
    def query_sessions(self) -> Floats:
        return np.bincount(self.queries, self.slots.list_sessions).astype(np.float64)

    @cached_property
    def _click_values(self) -> Floats | float:
        values = self.cell_values
        return 1.0 if values is None else compute_click_values(self.slots.log, values)

    @cached_property
    def _shown_fractions(self) -> Floats:
        """The fraction of its list's sessions that showed each row."""
        log = self.slots.log
        sessions = repeat_segments(log.query_sessions, log.offsets)
        return divide_or_default(log.by_row(log.impressions), sessions).clip(0, 1)

    @cached_property
    def _page_effects(self) -> list[Floats]:
        return compute_page_effects(self.slots.log, self.stop_probability)

    def _compute_terms(self, bias: Bias) -> _BiasTerms:
        log = self.slots.log
        examination, offsets = compute_cell_bias(bias, log)
        clicks = (log.clicks - log.impressions * offsets) * (examination > 0)
        exposure, total = log.by_row(log.impressions * examination), max(clicks.sum(), 0.0)
        relevance, cell_relevance = divide_or_default(log.by_row(clicks), exposure), None
        if not self.is_relevance_constant:
            cell_relevance = divide_or_default(clicks, log.impressions * examination)
            sums = (log.by_row(log.impressions * values) for values in (cell_relevance, 1))
            relevance = divide_or_default(next(sums), next(sums))
        predictions = self.predictions * divide_or_default(total, exposure @ self.predictions)
        mean = divide_or_default(total, exposure.sum())
        return _BiasTerms(
            self.slots.average_by_slot(examination),
            self.slots.average_by_slot(offsets),
            exposure,
            relevance,
            cell_relevance,
            predictions,
            np.maximum(np.maximum(predictions, mean), relevance),
        )

    def _compute_totals(
        self, terms: _BiasTerms, placement: Placement, slot_examination: Floats
    ) -> QueryTotals:
        slots, log = self.slots, self.slots.log
        if placement.is_by_cell and terms.cell_relevance is not None:
            clicks = log.by_row(placement.sum_by_item(slot_examination) * terms.cell_relevance)
            unsupported = np.zeros(1)
        else:
            exposure = slots.sum_by_row(placement, slot_examination)
            # Above this weight (Ionides 2008), too few impressions stand for too many.
            max_weight = max(1.0, np.sqrt(log.clicks.sum()))
            supported = exposure if self.is_relevance_constant else exposure * self._shown_fractions
            supported = np.minimum(supported, max_weight * terms.logged_exposure)
            clicks, unsupported = supported * terms.relevance, exposure - supported
        if terms.slot_offsets.any():
            clicks += slots.sum_by_row(placement, terms.slot_offsets)
        lower = self._sum_by_query(clicks * self._click_values)
        if not unsupported.any():
            return QueryTotals(lower, lower, lower)
        central, upper = (
            self._sum_by_query(unsupported * self._click_values * predictions)
            for predictions in (terms.predictions, terms.optimistic_predictions)
        )
        return QueryTotals(lower, lower + central, lower + upper)

    def iterate_totals(
        self, placements: Mapping[str, Placement], biases: Sequence[Bias], case: int = 0
    ) -> Iterator[dict[str, QueryTotals]]:
        """Yields the totals of production and of each placement, under each of `biases`.

        `case` indexes the results of `compute_page_effects`.
        """
        slots = self.slots
        slot_effects = slots.average_by_slot(self._page_effects[case][slots.log.ranks - 1])
        for terms in map(self._compute_terms, biases):
            totals = {
                name: self._compute_totals(terms, placement, terms.slot_examination * slot_effects)
                for name, placement in {PRODUCTION: slots.production, **placements}.items()
            }
            if self.stop_probability:  # Page effects give differences, so the level is restored.
                level = self._compute_totals(terms, slots.production, terms.slot_examination)
                shift = level.central - totals[PRODUCTION].central
                totals = {
                    name: QueryTotals(*(values + shift for values in bounds))
                    for name, bounds in totals.items()
                }
            yield totals

    def compare(
        self,
        placements: Mapping[str, Placement],
        biases: BiasRange,
        pairs: Sequence[tuple[str, str]],
        alpha: float = ALPHA,
    ) -> dict[tuple[str, str], Change]:
        """Returns the relative change for each (ranker, baseline) of `pairs`."""
        changes: dict[tuple[str, str], Change] = {}
        all_biases = [biases.central, *biases.alternatives]
        for case in range(len(self._page_effects)):
            ratios = [
                [estimate_ratio(totals[a], totals[b], self.query_sessions, alpha) for a, b in pairs]
                for totals in self.iterate_totals(placements, all_biases, case)
            ]
            for pair, intervals in zip(pairs, zip(*ratios, strict=True), strict=True):
                change = combine_intervals(intervals, biases.is_sample, alpha)
                changes[pair] = changes.get(pair, change).extend_to(change)
        return changes

    def estimate_clicks(
        self, placements: Mapping[str, Placement], bias: Bias
    ) -> dict[str, PointEstimates]:
        """Returns the three estimates of clicks per session under one `bias`, production first."""
        slots, terms, sessions = self.slots, self._compute_terms(bias), self.query_sessions
        doubly_robust = next(self.iterate_totals(placements, [bias]))
        row_clicks, estimates = slots.log.by_row(slots.log.clicks), {}
        for name, placement in {PRODUCTION: slots.production, **placements}.items():
            exposure = slots.sum_by_row(placement, terms.slot_examination)
            weights = divide_or_default(exposure, terms.logged_exposure)
            is_exact = placement.is_by_cell or self.is_relevance_constant
            fractions = terms.logged_exposure > 0 if is_exact else self._shown_fractions
            support = float(divide_or_default(exposure @ fractions, exposure.sum()))
            ips = self._sum_by_query(exposure * terms.relevance)
            snips = ips * divide_or_default(exposure.sum(), weights @ terms.logged_exposure)
            trusted = self._sum_by_query(slots.sum_by_row(placement, terms.slot_offsets))
            totals = np.array([doubly_robust[name].central, ips + trusted, snips + trusted])
            per_query = divide_or_default(totals.clip(0), sessions, np.nan)
            estimates[name] = PointEstimates(
                dict(zip(METRICS, (totals.sum(axis=1) / sessions.sum()).tolist(), strict=True)),
                dict(zip(METRICS, per_query, strict=True)),
                support,
                compute_effective_clicks(row_clicks, weights),
            )
        return estimates
