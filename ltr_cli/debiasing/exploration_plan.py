"""Forecasts how much exploration identifies position bias, and how many clicks it costs.

Each design is simulated on the log's own queries, under several biases that the log allows. Its
Fisher information I is proportional to the number of sessions n. With the gradient G of a ranker's
estimated change in the bias parameters, the bias adds 1.96 * sqrt(G' (n * I + prior)^-1 G) to each
side of the range. The plan is the smallest n at which that is within the margin under every bias.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ltr_cli.clicks.bias import Bias
from ltr_cli.clicks.log import ClickLog, aggregate_cells
from ltr_cli.core.arrays import (
    Floats,
    Ints,
    compute_local_indices,
    divide_or_default,
    repeat_segments,
)
from ltr_cli.core.rng import create_rng
from ltr_cli.debiasing.bias_posterior import BiasPosterior, fit_bias_posterior
from ltr_cli.debiasing.bias_selection import BiasEvidence
from ltr_cli.debiasing.change_interval import ALPHA, estimate_ratio
from ltr_cli.debiasing.exploration import compute_page_lengths, compute_production_ranks
from ltr_cli.debiasing.judgments import estimate_relative_relevance
from ltr_cli.debiasing.offline import PRODUCTION, OfflineTest
from ltr_cli.debiasing.placement import Slots
from ltr_cli.evaluation.ordering import sort_by_score

ASSUMED_BIASES = ((0.4, 0.0), (0.7, 0.0), (1.0, 0.0), (0.9, 2.0))
"""The part of the fall in click rate that position causes, and the parameter `trust`."""
SHUFFLE_DEPTHS = (3, 5, 10)
MAX_SESSIONS = 1e10
_SIMULATED_ROWS, _MAX_SIMULATED_CELLS = 40_000, 2_000_000
_MIN_SIMULATED_SESSIONS = 20_000
_DIFFERENCE_STEP = 0.01


class Design(NamedTuple):
    kind: str
    """`swap` exchanges one random pair of neighbours, or none. `shuffle` permutes the top."""
    depth: int


class Forecast(NamedTuple):
    design: Design
    sessions: int | None
    """Sessions in all, explored or not. None if no number reaches the margin."""
    min_sessions: int | None
    """The sessions that suffice under the most favourable of the assumed biases."""
    min_loss: float
    max_loss: float
    """The fraction of an explored session's clicks that is lost, over the assumed biases."""


class Plan(NamedTuple):
    forecasts: list[Forecast]
    """The lowest cost first."""
    sampling_margin: float
    """The half-width that the log's finite sample leaves even if the bias is known."""


@dataclass(frozen=True)
class _Pages:
    """A sample of queries, with the pages that production shows them."""

    log: ClickLog
    source_rows: Ints
    ranks: Ints
    """Each row's rank; 0 if it is not on the page."""

    def compute_transitions(self, design: Design) -> Floats:
        """Returns P(rank) in an explored session, shape (rows, ranks)."""
        ranks, targets = self.ranks[:, None], np.arange(1, self.ranks.max() + 1)
        lengths = np.maximum.reduceat(self.ranks, self.log.offsets[:-1])
        depths = np.minimum(repeat_segments(lengths, self.log.offsets), design.depth)[:, None]
        is_reachable = np.abs(targets - ranks) == 1 if design.kind == "swap" else targets != ranks
        moves = (is_reachable & (targets <= depths) & (ranks <= depths) & (ranks > 0)) / depths
        return np.asarray(moves + (targets == ranks) * (1 - moves.sum(axis=1, keepdims=True)))

    def simulate_log(self, design: Design, share: float, click_rates: Floats) -> ClickLog:
        """Draws each row independently. `click_rates` has shape (rows, ranks)."""
        rng, log, is_shown = create_rng(0, "exploration plan"), self.log, self.ranks > 0
        explored = repeat_segments(rng.binomial(log.query_sessions, share), log.offsets) * is_shown
        sessions = repeat_segments(log.query_sessions, log.offsets) * is_shown
        counts = rng.multinomial(explored, self.compute_transitions(design))
        moved_rows, indices = np.nonzero(counts)
        fixed_rows = np.flatnonzero(sessions - explored)
        rows = np.append(moved_rows, fixed_rows)
        ranks = np.append(indices + 1, self.ranks[fixed_rows])
        impressions = np.append(counts[moved_rows, indices], (sessions - explored)[fixed_rows])
        clicks = rng.binomial(impressions, click_rates[rows, ranks - 1])
        is_flagged = (np.arange(len(rows)) < len(moved_rows)) & (ranks <= design.depth)
        is_flagged &= design.kind == "shuffle"
        records = rows, ranks, impressions, clicks, is_flagged
        return aggregate_cells(log.offsets, log.query_sessions, *records)[0]


def _compute_mean_ranks(slots: Slots) -> Floats:
    """Each row's mean production rank; past the page for a row that production never showed."""
    log, impressions = slots.log, slots.log.impressions * (slots.production_ranks > 0)
    totals = log.by_row(impressions * slots.production_ranks)
    return divide_or_default(totals, log.by_row(impressions), log.depth + 1.0)


def _sample_pages(slots: Slots) -> _Pages:
    log, mean_ranks = slots.log, _compute_mean_ranks(slots)
    queries = create_rng(0, "planned queries").permutation(np.flatnonzero(slots.list_sessions))
    row_count = min(_SIMULATED_ROWS, _MAX_SIMULATED_CELLS // log.depth)
    max_count = row_count / np.diff(log.offsets)[queries].mean()
    min_count = max(len(queries), _MIN_SIMULATED_SESSIONS / log.query_sessions[queries].mean())
    queries = np.resize(queries, int(np.ceil(min(max_count, min_count))))
    sample, rows = log.take(queries)
    ranks = np.empty(len(rows), np.int64)
    order = sort_by_score(-mean_ranks[rows], sample.offsets)
    ranks[order] = compute_local_indices(sample.offsets) + 1
    lengths = repeat_segments(compute_page_lengths(sample), sample.offsets)
    return _Pages(sample, rows, ranks * (ranks <= lengths))


def _list_assumptions(evidence: BiasEvidence) -> list[BiasPosterior]:
    posterior = evidence.posterior
    if posterior.is_identified:
        return [posterior]
    exponent = max(evidence.click_rates.exponent, 0.3)
    assumptions = []
    for fraction, trust in ASSUMED_BIASES:
        mean = np.append([trust, 0], np.full(len(posterior.mean) - 2, fraction * exponent))
        curve = np.exp(posterior.basis.matrix[: evidence.depth] @ mean)
        relevance = evidence.log.clicks.sum() / (
            evidence.log.impressions @ curve[evidence.log.ranks - 1]
        )
        assumptions.append(replace(posterior, mean=mean, mean_relevance=float(relevance)))
    return assumptions


def _estimate_page_relevance(pages: _Pages, log: ClickLog, bias: Bias, scores: Floats) -> Floats:
    """Shrunk estimates, rescaled so that each rank and each score quartile keeps its clicks."""
    sample, scores = pages.log, scores[pages.source_rows]
    relevance = estimate_relative_relevance(log, bias)[0][pages.source_rows]
    clicks = sample.by_row(sample.clicks - sample.impressions * bias.offset[sample.ranks - 1])
    exposure = sample.by_row(sample.impressions * bias.examination[sample.ranks - 1])
    quartiles = np.searchsorted(np.quantile(scores[sample.shown], [0.25, 0.5, 0.75]), scores)
    for groups in (pages.ranks, quartiles, pages.ranks):
        observed, expected = np.bincount(groups, clicks), np.bincount(groups, exposure * relevance)
        relevance = relevance * divide_or_default(observed, expected)[groups]
    return relevance


def _compute_sensitivity(
    test: OfflineTest, scores: Floats, assumption: BiasPosterior
) -> tuple[Floats, float]:
    """Returns the gradient of the change in the bias parameters, and its sampling margin."""
    steps = _DIFFERENCE_STEP * np.eye(len(assumption.mean) + 1, len(assumption.mean), -1)
    biases = [assumption.build_bias(parameters) for parameters in assumption.mean + steps]
    intervals = [
        estimate_ratio(totals["ranker"], totals[PRODUCTION], test.query_sessions, ALPHA)
        for totals in test.iterate_totals({"ranker": test.slots.place_rows(scores)}, biases)
    ]
    changes = np.array([interval.central for interval in intervals])
    margin = (intervals[0].lower_margin + intervals[0].upper_margin) / 2
    return (changes[1:] - changes[0]) / _DIFFERENCE_STEP, margin


def _find_session_count(
    assumption: BiasPosterior, session_information: Floats, gradient: Floats, margin: float
) -> float:
    """Returns the fewest sessions, to 5%, that identify the bias and reach `margin`; or inf."""
    for session_count in np.append(0, np.exp(np.arange(np.log(100), np.log(MAX_SESSIONS), 0.05))):
        information = assumption.information + session_count * session_information
        posterior = replace(assumption, information=information)
        if (
            1.96**2 * gradient @ posterior.covariance @ gradient <= margin**2
            and posterior.is_identified
        ):
            return float(session_count)
    return np.inf


def plan_exploration(log: ClickLog, scores: Floats | None, share: float, margin: float) -> Plan:
    """Plans for the ranker with `scores`, shape (rows,), exploring in a `share` of the sessions.

    Without `scores`, it assumes a ranker that departs from production by as much as production
    departs from a random order: its score is production's normal score plus as much noise.
    """
    from scipy.special import ndtri

    evidence = BiasEvidence([log], None if scores is None else [scores], log.depth)
    slots = Slots(log, compute_production_ranks(log, evidence.pattern))
    if scores is None:
        lengths = repeat_segments(compute_page_lengths(log), log.offsets)
        levels = np.minimum(_compute_mean_ranks(slots), lengths + 0.5) / (lengths + 1)
        scores = create_rng(0, "planned ranker").normal(size=len(levels)) - ndtri(levels)
    test = OfflineTest(slots, np.arange(len(log.query_sessions)), np.ones(len(scores)))
    pages, depths = _sample_pages(slots), {min(k, log.depth) for k in (*SHUFFLE_DEPTHS, log.depth)}
    designs = [Design("swap", log.depth), *(Design("shuffle", depth) for depth in sorted(depths))]
    row_sessions = repeat_segments(pages.log.query_sessions, pages.log.offsets) * (pages.ranks > 0)
    results, sampling_margins = {design: list[tuple[float, float]]() for design in designs}, []
    for assumption in _list_assumptions(evidence):
        gradient, sampling_margin = _compute_sensitivity(test, scores, assumption)
        sampling_margins.append(sampling_margin)
        bias, depth = assumption.build_bias(assumption.mean), pages.ranks.max()
        relevance = _estimate_page_relevance(pages, log, bias, scores)
        rates = (np.outer(relevance, bias.examination[:depth]) + bias.offset[:depth]).clip(0, 1)
        production_clicks = row_sessions @ rates[np.arange(len(rates)), pages.ranks - 1]
        for design in designs:
            simulated = pages.simulate_log(design, share, rates)
            posterior = fit_bias_posterior(simulated, "swaps", log.depth, scores[pages.source_rows])
            information = posterior.information / simulated.query_sessions.sum()
            clicks = row_sessions @ (pages.compute_transitions(design) * rates).sum(axis=1)
            session_count = _find_session_count(assumption, information, gradient, margin)
            results[design].append((session_count, 1 - clicks / production_clicks))
    forecasts = []
    for design, outcomes in results.items():
        counts, losses = np.array(outcomes).T
        sessions, min_sessions = (
            int(float(f"{count:.2g}")) if np.isfinite(count) else None
            for count in (counts.max(), counts.min())
        )
        min_loss, max_loss = max(0.0, float(losses.min())), max(0.0, float(losses.max()))
        forecasts.append(Forecast(design, sessions, min_sessions, min_loss, max_loss))
    forecasts.sort(key=lambda f: (f.sessions is None, (f.sessions or 0) * f.max_loss))
    return Plan(forecasts, max(sampling_margins))
