"""The ranking metrics. Each returns an array of shape (queries,).

With tied scores, a value is the expectation over the orders of the ties, in closed form (McSherry
and Najork 2008). In the formulas, y_r is the grade at rank r, rel_r is 1 if that document is
relevant, k is the cut-off, and R is the number of relevant documents, retrieved or not.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ltr_cli.core.arrays import (
    Floats,
    Ints,
    compute_local_indices,
    compute_offsets,
    divide_or_default,
    repeat_segments,
    sum_segments,
)
from ltr_cli.core.errors import UserError
from ltr_cli.core.kernels import compile_kernel
from ltr_cli.evaluation.ordering import sum_rank_weights
from ltr_cli.evaluation.ranking import Hits, Ranking

RECALL_LEVELS = [level / 10 for level in range(11)]


def _sum_discounted_gains(ranking: Ranking, hits: Hits, cutoff: int | None) -> Floats:
    hits, last_ranks = hits.apply_cutoff(cutoff)
    discount = (
        sum_rank_weights(ranking.convention.discount, hits.rank_start, last_ranks) / hits.tie_sizes
    )
    return hits.sum_by_query(ranking.compute_gains(hits.grades) * discount)


def compute_dcg(ranking: Ranking, cutoff: int | None) -> Floats:
    """DCG@k = sum_{r<=k} gain(y_r) / log2(1 + r) (Järvelin and Kekäläinen 2002; Burges 2005)."""
    return _sum_discounted_gains(ranking, ranking.graded, cutoff)


def compute_ndcg(ranking: Ranking, cutoff: int | None) -> Floats:
    """NDCG@k = DCG@k / DCG@k of all judged documents by grade (Järvelin and Kekäläinen 2002)."""
    values = divide_or_default(
        compute_dcg(ranking, cutoff),
        _sum_discounted_gains(ranking, ranking.build_ideal_hits(cutoff), None),
    )
    if cutoff and ranking.convention.short_lists == "zero":
        values[ranking.sizes < cutoff] = 0
    return values


def compute_average_precision(ranking: Ranking, cutoff: int | None) -> Floats:
    """AP@k = sum_{r<=k} rel_r P@r / R (Buckley and Voorhees 2000).

    With ties, a hit at the t-th rank of its group has on average (t - 1) * density of the group's
    other hits above it (McSherry and Najork 2008).
    """
    hits, last_ranks = ranking.relevant.apply_cutoff(cutoff)
    hit_numbers = compute_local_indices(hits.offsets) + 1
    precisions = hit_numbers / last_ranks
    is_tied = hits.tie_sizes > 1
    if is_tied.any():
        ties, last_ranks = hits.select(is_tied), last_ranks[is_tied]
        density = (repeat_segments(np.diff(ties.group_offsets), ties.group_offsets) - 1) / (
            ties.tie_sizes - 1
        )
        intercept = (
            hit_numbers[is_tied]
            - compute_local_indices(ties.group_offsets)
            - density * (ties.rank_start + 1)
        )
        reciprocals = sum_rank_weights("reciprocal", ties.rank_start, last_ranks)
        precisions[is_tied] = (
            intercept * reciprocals + density * (last_ranks - ties.rank_start)
        ) / ties.tie_sizes
    divisor = ranking.relevant_count
    if cutoff and ranking.convention.map_divisor == "reachable":
        divisor = np.minimum(divisor, cutoff)
    return divide_or_default(hits.sum_by_query(precisions), divisor)


def _compute_first_hit_distribution(
    ranking: Ranking, cutoff: int | None
) -> tuple[Ints, Floats, Ints]:
    """Returns the possible ranks of the first hit, their probabilities, and query offsets."""
    hits, last_ranks = ranking.relevant.apply_cutoff(cutoff)
    hit_queries = np.flatnonzero(np.diff(hits.offsets))
    first = hits.offsets[hit_queries]
    rank_start, tie_sizes = hits.rank_start[first], hits.rank_stop[first] - hits.rank_start[first]
    hit_counts = hits.group_offsets[np.searchsorted(hits.group_offsets, first) + 1] - first
    rank_counts = np.zeros(len(ranking.sizes), np.int64)
    rank_counts[hit_queries] = np.minimum(
        last_ranks[first] - rank_start, tie_sizes - hit_counts + 1
    )
    offsets = compute_offsets(rank_counts)
    rank_start, tie_sizes, hit_counts = np.repeat(
        [rank_start, tie_sizes, hit_counts], rank_counts[hit_queries], axis=1
    )
    miss_counts = compute_local_indices(offsets)
    log_factorial = np.append(0, np.cumsum(np.log(np.arange(1, tie_sizes.max(initial=0) + 1))))
    miss_probabilities = np.exp(
        (
            log_factorial[tie_sizes - hit_counts]
            - log_factorial[tie_sizes - hit_counts - miss_counts]
        )
        - (log_factorial[tie_sizes] - log_factorial[tie_sizes - miss_counts])
    )
    return (
        rank_start + miss_counts + 1,
        miss_probabilities * hit_counts / (tie_sizes - miss_counts),
        offsets,
    )


def compute_reciprocal_rank(ranking: Ranking, cutoff: int | None) -> Floats:
    """RR@k = 1 / min{r <= k: rel_r = 1}, or 0 if there is none (Voorhees 1999)."""
    ranks, probabilities, offsets = _compute_first_hit_distribution(ranking, cutoff)
    return sum_segments(probabilities / ranks, offsets)


def compute_success(ranking: Ranking, cutoff: int | None) -> Floats:
    """Success@k = max_{r<=k} rel_r, as in trec_eval."""
    _, probabilities, offsets = _compute_first_hit_distribution(ranking, cutoff)
    return sum_segments(probabilities, offsets)


@compile_kernel
def _accumulate_cascade(
    continuation: Floats,
    rank_start: Ints,
    rank_stop: Ints,
    last_ranks: Ints,
    group_offsets: Ints,
    survival: Floats,
    values: Floats,
) -> None:
    """Adds to `values`, per tie group, the expected reciprocal rank given that it is reached.

    survival[t] is the probability of continuing past t documents sampled from those added so far.
    """
    for group in range(len(values)):
        first, stop = group_offsets[group], group_offsets[group + 1]
        doc_count = rank_stop[first] - rank_start[first] - (stop - first)
        depth = last_ranks[first] - rank_start[first]
        for sample_size in range(depth + 1):
            survival[sample_size] = 1.0
        for hit in range(first, stop):
            doc_count += 1
            max_size = depth if depth < doc_count else doc_count
            for sample_size in range(max_size, 0, -1):
                fraction = sample_size / doc_count
                survival[sample_size] += fraction * (
                    continuation[hit] * survival[sample_size - 1] - survival[sample_size]
                )
            # Dropping ranks of negligible probability keeps a large tie group subquadratic.
            while survival[max_size - 1] < 1e-18:
                max_size -= 1
                depth = max_size
        for sample_size in range(depth):
            values[group] += (survival[sample_size] - survival[sample_size + 1]) / (
                rank_start[first] + sample_size + 1
            )


def compute_err(ranking: Ranking, cutoff: int | None) -> Floats:
    """ERR@k = sum_{r<=k} p_r / r * prod_{i<r} (1 - p_i) (Chapelle et al. 2009).

    The stop probability is p_r = (2^y_r - 1) / 2^top_grade.
    """
    top_grade = ranking.convention.top_grade or ranking.max_grade
    if ranking.max_grade > np.float32(top_grade):
        raise UserError(
            f"the grade {ranking.max_grade:g} is above ERR's top grade, {top_grade:g}. Raise the "
            "convention's `top_grade`"
        )
    hits, last_ranks = ranking.graded.apply_cutoff(cutoff)
    continuation = np.maximum(
        1 - np.exp2(hits.grades.astype(np.float64) - top_grade) + 2.0**-top_grade, 1e-30
    )
    values = np.zeros(len(hits.group_offsets) - 1)
    scratch = np.empty(hits.tie_sizes.max(initial=0) + 1)
    _accumulate_cascade(
        continuation,
        hits.rank_start,
        hits.rank_stop,
        last_ranks,
        hits.group_offsets,
        scratch,
        values,
    )
    offsets = np.searchsorted(hits.group_offsets, hits.offsets)
    log_survival = np.append(0, np.cumsum(np.log(continuation)))
    reach_probabilities = np.exp(
        log_survival[hits.group_offsets[:-1]]
        - repeat_segments(log_survival[hits.offsets[:-1]], offsets)
    )
    return sum_segments(reach_probabilities * values, offsets)


def _count_hits(ranking: Ranking, cutoff: int | None) -> Floats:
    hits, last_ranks = ranking.relevant.apply_cutoff(cutoff)
    return hits.sum_by_query((last_ranks - hits.rank_start) / hits.tie_sizes)


def compute_precision(ranking: Ranking, cutoff: int | None) -> Floats:
    """P@k = sum_{r<=k} rel_r / k, where k defaults to the list's length, as in trec_eval."""
    return compute_f_measure(ranking, cutoff, 0)


def compute_recall(ranking: Ranking, cutoff: int | None) -> Floats:
    """Recall@k = sum_{r<=k} rel_r / R, as in trec_eval."""
    return divide_or_default(_count_hits(ranking, cutoff), ranking.relevant_count)


def compute_f_measure(ranking: Ranking, cutoff: int | None, beta: float) -> Floats:
    """F = (1 + beta^2) P Recall / (beta^2 P + Recall) (van Rijsbergen 1979)."""
    divisor = beta**2 * ranking.relevant_count + (cutoff or ranking.sizes)
    return divide_or_default((1 + beta**2) * _count_hits(ranking, cutoff), divisor)


def compute_r_precision(ranking: Ranking) -> Floats:
    """R-precision = P@R, as in trec_eval."""
    hits = ranking.relevant
    ranks_within = np.clip(
        repeat_segments(ranking.relevant_count, hits.offsets) - hits.rank_start, 0, hits.tie_sizes
    )
    return divide_or_default(
        hits.sum_by_query(ranks_within / hits.tie_sizes), ranking.relevant_count
    )


def compute_bpref(ranking: Ranking) -> Floats:
    """bpref = sum_r rel_r (1 - min(n_r, R) / min(N, R)) / R (Buckley and Voorhees 2004).

    N is the number of judged irrelevant documents, and n_r the number of them above rank r.
    """
    hits = ranking.relevant
    cumulative = compute_offsets(ranking.is_irrelevant(ranking.grades).astype(np.int64))
    irrelevant_count = np.diff(cumulative[ranking.offsets]) + ranking.count_unretrieved(
        ranking.is_irrelevant
    )
    start = repeat_segments(ranking.offsets[:-1], hits.offsets)
    min_count, max_count = (
        cumulative[start + hits.rank_start] - cumulative[start],
        cumulative[start + hits.rank_stop] - cumulative[start],
    )
    cap = repeat_segments(ranking.relevant_count, hits.offsets)
    # n_r is uniform on `min_count` to `max_count`.
    low, high = np.minimum(min_count, cap), np.minimum(max_count, cap)
    capped = high - (high - low) * (high - low + 1) / 2 / (max_count - min_count + 1)
    penalty = divide_or_default(
        capped, np.minimum(repeat_segments(irrelevant_count, hits.offsets), cap)
    )
    return divide_or_default(hits.sum_by_query(1 - penalty), ranking.relevant_count)


def compute_average_relevant_position(ranking: Ranking) -> Floats:
    """ARP = sum_r r y_r / sum_r y_r, or NaN if all y_r are 0 (after Joachims et al. 2017)."""
    hits = ranking.graded
    ranks = (hits.rank_start + 1 + hits.rank_stop) / 2
    return divide_or_default(
        hits.sum_by_query(hits.grades * ranks), hits.sum_by_query(hits.grades), np.nan
    )


def compute_interpolated_precision(ranking: Ranking, level: float) -> Floats:
    """max{P@r: Recall@r >= level}, as in trec_eval.

    A maximum has no closed-form expectation over tie orders, so each relevant document takes its
    expected rank (Cooper's expected search length).
    """
    hits = ranking.relevant
    required_hits = level * ranking.relevant_count
    is_nearest = ranking.convention.recall_levels == "nearest"
    required_hits = np.floor(required_hits + 0.5) if is_nearest else np.ceil(required_hits - 1e-9)
    starts = hits.offsets[:-1] + np.maximum(required_hits.astype(np.int64) - 1, 0)
    is_reached = starts < hits.offsets[1:]
    spans = np.column_stack([starts, hits.offsets[1:]])[is_reached].ravel()
    values = np.zeros(len(starts))
    values[is_reached] = np.maximum.reduceat(np.append(hits.precisions, 0), spans)[::2]
    return values


def compute_eleven_point_precision(ranking: Ranking) -> Floats:
    """The mean of the interpolated precision at recall 0, 0.1, ..., 1, as in trec_eval."""
    curve = [compute_interpolated_precision(ranking, level) for level in RECALL_LEVELS]
    return np.asarray(np.mean(curve, axis=0))


@dataclass(frozen=True)
class MetricDefinition:
    compute: Callable[..., Floats]
    """Takes a Ranking, and `cutoff`, `beta` or `level` as listed in `parameters`."""
    parameters: tuple[str, ...] = ("cutoff",)
    is_graded: bool = False
    """Uses every grade above 0, whatever the relevance threshold."""
    one_if_empty: bool = False
    """Follows `empty: one`."""
    higher_is_better: bool = True
    aggregation: Literal["mean", "geometric", "sum"] = "mean"
    value_range: tuple[float, float] = (0.0, 1.0)


METRICS = {
    "ndcg": MetricDefinition(compute_ndcg, is_graded=True, one_if_empty=True),
    "dcg": MetricDefinition(compute_dcg, is_graded=True, value_range=(0.0, np.inf)),
    "err": MetricDefinition(compute_err, is_graded=True),
    "map": MetricDefinition(compute_average_precision, one_if_empty=True),
    "mrr": MetricDefinition(compute_reciprocal_rank),
    "precision": MetricDefinition(compute_precision),
    "recall": MetricDefinition(compute_recall),
    "f1": MetricDefinition(compute_f_measure, ("cutoff", "beta")),
    "success": MetricDefinition(compute_success),
    "rprec": MetricDefinition(compute_r_precision, ()),
    "bpref": MetricDefinition(compute_bpref, ()),
    "arp": MetricDefinition(
        compute_average_relevant_position,
        (),
        is_graded=True,
        higher_is_better=False,
        value_range=(1.0, np.inf),
    ),
    "iprec": MetricDefinition(compute_interpolated_precision, ("level",)),
    "11pt_avg": MetricDefinition(compute_eleven_point_precision, ()),
    "gm_map": MetricDefinition(compute_average_precision, aggregation="geometric"),
    "num_q": MetricDefinition(
        lambda ranking: np.ones(len(ranking.sizes)),
        (),
        aggregation="sum",
        value_range=(0.0, np.inf),
    ),
    "num_ret": MetricDefinition(
        lambda ranking: 1.0 * ranking.sizes, (), aggregation="sum", value_range=(0.0, np.inf)
    ),
    "num_rel": MetricDefinition(
        lambda ranking: 1.0 * ranking.relevant_count,
        (),
        aggregation="sum",
        value_range=(0.0, np.inf),
    ),
    "num_rel_ret": MetricDefinition(_count_hits, aggregation="sum", value_range=(0.0, np.inf)),
}
