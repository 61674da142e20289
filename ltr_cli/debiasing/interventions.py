"""Propensities from documents that were shown at several ranks. These need no features.

All assume the position-based model, and return theta_k / theta_1 with shape (ranks,).
"""

from typing import NamedTuple

import numpy as np

from ltr_cli.clicks.log import ClickLog
from ltr_cli.core.arrays import Bools, Floats, compute_offsets, divide_or_default
from ltr_cli.debiasing.smoothing import CurveEstimate

MAX_HARVESTED_RANK = 100
"""The number of rank pairs is quadratic in the depth. Smoothing extrapolates to lower ranks."""
_MAX_ITERATIONS = 2000


def _build_estimate(curve: Floats, clicks: Floats) -> CurveEstimate:
    """A rank without a click gets NaN, not 0."""
    curve = np.pad(curve, (0, len(clicks) - len(curve)))
    return CurveEstimate(np.where(curve > 0, curve, np.nan), clicks)


def estimate_by_randomisation(log: ClickLog) -> CurveEstimate:
    """RandTop (Wang 2016), shape (ranks,).

    theta_k / theta_1 = CTR_k / CTR_1 over shuffled sessions, with CTR_1 from the same queries.
    """
    is_top = log.randomised & (log.ranks == 1)
    top_clicks, top_impressions = (
        np.bincount(log.queries[is_top], counts[is_top], len(log.query_sessions))
        for counts in (log.clicks, log.impressions)
    )
    is_usable = log.randomised & (top_impressions[log.queries] > 0)
    clicks = log.sum_by_rank(log.clicks * is_usable)
    top_rates = divide_or_default(top_clicks, top_impressions)[log.queries]
    unbiased_clicks = log.sum_by_rank(log.impressions * is_usable * top_rates)
    estimate = _build_estimate(divide_or_default(clicks, unbiased_clicks), clicks)
    return estimate._replace(unbiased_clicks=unbiased_clicks)


class InterventionalSets(NamedTuple):
    """Sums over S(k, l), the documents shown at both ranks k and l (Agarwal 2019)."""

    rates: Floats
    """C(k; l), the sum of their click rates at k, shape (ranks, ranks)."""
    document_counts: Floats
    """The size of S(k, l), shape (ranks, ranks)."""
    clicks: Floats
    """At each rank, the clicks on documents that were also shown at another, shape (ranks,)."""


def harvest_interventions(log: ClickLog) -> InterventionalSets:
    from scipy.sparse import csr_array

    # Shuffled and unshuffled sessions at one rank are one observation.
    is_first = log.mark_distinct_placements()
    clicks, impressions = (
        np.bincount(np.cumsum(is_first) - 1, counts) for counts in (log.clicks, log.impressions)
    )
    rows, rank_indices = log.rows[is_first], log.ranks[is_first] - 1
    depth = min(log.depth, MAX_HARVESTED_RANK)
    is_moved = (np.bincount(rows, rank_indices < depth)[rows] > 1) & (rank_indices < depth)
    shape = log.offsets[-1], depth
    layout = (
        rank_indices[is_moved],
        compute_offsets(np.bincount(rows[is_moved], minlength=shape[0])),
    )
    indicators = csr_array((np.ones(is_moved.sum()), *layout), shape)
    rates = csr_array(((clicks / impressions)[is_moved], *layout), shape, copy=True)
    rates.eliminate_zeros()
    off_diagonal = 1 - np.eye(depth)
    return InterventionalSets(
        (rates.T @ indicators).toarray() * off_diagonal,
        (indicators.T @ indicators).toarray() * off_diagonal,
        np.bincount(rank_indices[is_moved], clicks[is_moved], log.depth).astype(np.float64),
    )


def find_ranks_linked_to_top(adjacency: Floats) -> Bools:
    """Marks the ranks in the connected component of rank 1."""
    from scipy.sparse.csgraph import connected_components

    _, components = connected_components(adjacency > 0, directed=False)
    return np.asarray(components == components[0])


def estimate_by_pivot(log: ClickLog) -> CurveEstimate:
    """The pivot estimator (Agarwal 2019), shape (ranks,): theta_k / theta_1 = C(k; 1) / C(1; k)."""
    sets = harvest_interventions(log)
    ratios = divide_or_default(sets.rates[1:, 0], sets.rates[0, 1:])
    return _build_estimate(np.append(1, ratios), sets.clicks)


def estimate_by_chain(log: ClickLog) -> CurveEstimate:
    """The adjacent-chain estimator (Agarwal 2019), shape (ranks,); RandPair on swaps (Wang 2018).

    theta_k / theta_1 = the product over l < k of C(l + 1; l) / C(l; l + 1).
    """
    sets = harvest_interventions(log)
    ratios = divide_or_default(np.diag(sets.rates, -1), np.diag(sets.rates, 1))
    return _build_estimate(np.cumprod(np.append(1, ratios)), sets.clicks)


def _maximise_relevance(examination: Floats, successes: Floats, failures: Floats) -> Floats:
    """Returns each pair's most likely z in (0, 1], given arguments of shape (2, pairs).

    The likelihood's derivative is 0 at the smaller root of a z^2 - b z + c.
    """
    c = successes.sum(axis=0)
    a = examination.prod(axis=0) * (c + failures.sum(axis=0))
    b = ((c + failures) * examination).sum(axis=0)
    relevance = 2 * c / (b + np.sqrt(np.maximum(b * b - 4 * a * c, 0)))
    return np.asarray(np.minimum(relevance, 1))


def estimate_by_all_pairs(log: ClickLog) -> CurveEstimate:
    """The all-pairs estimator (Agarwal 2019), shape (ranks,).

    Maximises the sum over k != l of C(k; l) * log(p) + (|S(k, l)| - C(k; l)) * log(1 - p), where
    p = theta_k * z_kl, with one relevance z for each unordered pair of ranks. Given theta, z has a
    closed form, so the optimiser has one parameter per rank.
    """
    from scipy.optimize import minimize

    sets = harvest_interventions(log)
    has_clicks = sets.rates.any(axis=1)
    set_sizes = sets.document_counts * np.outer(has_clicks, has_clicks)
    is_linked = find_ranks_linked_to_top(set_sizes)
    upper, lower = np.nonzero(np.triu(set_sizes * is_linked * (sets.rates + sets.rates.T)))
    if not len(upper):
        return _build_estimate(np.eye(1, log.depth)[0], sets.clicks)
    rank_indices = np.array([upper, lower])
    successes = sets.rates[rank_indices, rank_indices[::-1]]
    failures = set_sizes[upper, lower] - successes
    # Parameters are logarithms, scaled by their information so that L-BFGS converges quickly.
    scale = np.sqrt(1 + sets.rates.sum(axis=1))

    def compute_loss(scaled_parameters: Floats) -> tuple[float, Floats]:
        examination = np.exp(scaled_parameters / scale)[rank_indices]
        rates = examination * _maximise_relevance(examination, successes, failures)
        loss = -(successes * np.log(rates) + failures * np.log1p(-rates)).sum()
        gradient = failures * rates / (1 - rates) - successes
        return float(loss), np.bincount(rank_indices.ravel(), gradient.ravel(), len(scale)) / scale

    bounds = np.column_stack([-30 * scale, -1e-9 * scale])
    options = {"maxiter": _MAX_ITERATIONS, "ftol": 1e-14}
    solution = minimize(compute_loss, -scale, jac=True, bounds=bounds, options=options).x / scale
    return _build_estimate(np.exp(solution - solution[0]) * is_linked, sets.clicks)
