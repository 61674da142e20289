"""Losses over pairs, factorised into one gradient per document (Burges 2010).

On labels, a pair (i, j) counts when y_i > y_j. On corrected clicks every ordered pair counts, with
weight R_i, which keeps the loss unbiased.
"""

from dataclasses import replace

import numpy as np

from ltr_cli.core.arrays import Floats, Ints, divide_or_default, repeat_segments, sum_segments
from ltr_cli.core.kernels import compile_vectorised_kernel
from ltr_cli.core.threads import map_segments_parallel
from ltr_cli.evaluation.ordering import compute_rank_discounts, sort_by_score
from ltr_cli.rankers.losses.batch import Batch, Gradient, compute_shifted_exponentials
from ltr_cli.rankers.losses.sorted_hinge import compute_sorted_hinge_gradient

_LAMBDALOSS_MU = 10.0
_MAX_PAIRS_PER_ROW = 300
"""Above this, sorting is faster than visiting the pairs of the hinge loss."""
_SCORE, _EXPONENTIAL, _TARGET = range(3)
_FIRST, _SECOND, _NORM = range(3)


@compile_vectorised_kernel
def _sum_pairs(
    inputs: Floats,
    offsets: Ints,
    discounts: Floats,
    distance_weights: Floats,
    cutoff: int,
    use_hinge: bool,
    use_rank_weights: bool,
    is_corrected: bool,
    normalise: bool,
    sums: Floats,
) -> None:
    """Visits each pair once. Inner loops index slices from 0, which lets them vectorise."""
    for query in range(len(offsets) - 1):
        start, stop = offsets[query], offsets[query + 1]
        scale_by_margin = normalise and inputs[_SCORE, start] != inputs[_SCORE, stop - 1]
        for i in range(start, min(stop, start + cutoff)):
            score, exponential, target = (
                inputs[_SCORE, i],
                inputs[_EXPONENTIAL, i],
                inputs[_TARGET, i],
            )
            scores, exponentials = inputs[_SCORE][i + 1 : stop], inputs[_EXPONENTIAL][i + 1 : stop]
            targets = inputs[_TARGET][i + 1 : stop]
            other_gradients, other_hessians = (
                sums[_FIRST][i + 1 : stop],
                sums[_SECOND][i + 1 : stop],
            )
            discount, lower_discounts = discounts[i - start], discounts[i + 1 - start :]
            first = second = gradient_norm = 0.0
            for j in range(len(scores)):
                target_difference = target - targets[j]
                if is_corrected:
                    forward_weight, reverse_weight = target, targets[j]
                elif use_rank_weights:
                    forward_weight, reverse_weight = (
                        max(target_difference, 0.0),
                        max(-target_difference, 0.0),
                    )
                else:
                    forward_weight, reverse_weight = (
                        1.0 if target_difference > 0 else 0.0,
                        1.0 if target_difference < 0 else 0.0,
                    )
                margin = score - scores[j]
                weight = (
                    discount - lower_discounts[j] + distance_weights[j] if use_rank_weights else 1.0
                )
                if scale_by_margin:
                    weight /= 0.01 + abs(margin)
                if use_hinge:
                    pair_gradient = (reverse_weight if margin > -1 else 0.0) - (
                        forward_weight if margin < 1 else 0.0
                    )
                    pair_hessian = 0.25
                else:
                    inversion_probability = exponentials[j] / (exponential + exponentials[j])
                    pair_gradient = (
                        reverse_weight * (1 - inversion_probability)
                        - forward_weight * inversion_probability
                    )
                    pair_hessian = inversion_probability * (1 - inversion_probability)
                pair_gradient *= weight
                pair_hessian *= weight * (abs(forward_weight) + abs(reverse_weight))
                first += pair_gradient
                second += pair_hessian
                gradient_norm += abs(pair_gradient)
                other_gradients[j] -= pair_gradient
                other_hessians[j] += pair_hessian
            sums[_FIRST, i] += first
            sums[_SECOND, i] += second
            sums[_NORM, i] = gradient_norm


def _compute_pairwise_gradient(
    scores: Floats,
    batch: Batch,
    *,
    use_hinge: bool = False,
    use_rank_weights: bool = False,
    mu: float = 0.0,
    normalise: bool = False,
) -> Gradient:
    offsets = batch.offsets
    max_list_length = int(np.diff(offsets).max())
    order = sort_by_score(scores, offsets) if use_rank_weights else slice(None)
    inputs = np.empty((3, len(scores)))
    inputs[_SCORE] = scores[order]
    inputs[_EXPONENTIAL] = compute_shifted_exponentials(inputs[_SCORE], offsets)
    inputs[_TARGET] = (batch.gains if use_rank_weights else batch.targets)[order]
    discounts = compute_rank_discounts(np.arange(1, max_list_length + 2))
    distance_weights = -mu * np.diff(discounts)
    cutoff = batch.cutoff if use_rank_weights else max_list_length
    if not normalise:
        discounts[cutoff:] = 0
    normalise = normalise and not batch.corrected
    sums = np.zeros((3, len(scores)))
    arguments = (
        discounts,
        distance_weights,
        cutoff,
        use_hinge,
        use_rank_weights,
        batch.corrected,
        normalise,
    )
    map_segments_parallel(
        lambda start, stop: _sum_pairs(inputs, offsets[start : stop + 1], *arguments, sums), offsets
    )
    if normalise:
        gradient_norm = 2 * sum_segments(sums[_NORM], offsets)
        sums[:_NORM] *= repeat_segments(
            divide_or_default(np.log2(1 + gradient_norm), gradient_norm, 1.0), offsets
        )
    gradient = Gradient(np.empty(len(scores)), np.empty(len(scores)))
    gradient.first[order], gradient.second[order] = sums[_FIRST], sums[_SECOND]
    return gradient


def compute_hinge_gradient(scores: Floats, batch: Batch) -> Gradient:
    """RankSVM: sum_{y_i > y_j} max(0, 1 - (s_i - s_j)) (Joachims 2002).

    On corrected clicks it is Propensity SVM-Rank (Joachims, Swaminathan and Schnabel 2017).
    `scores` (s), `batch.targets` (y) and both results are (rows,).
    """
    sizes = np.diff(batch.offsets)
    if sizes @ sizes > _MAX_PAIRS_PER_ROW * len(scores):
        return compute_sorted_hinge_gradient(scores, batch)
    return _compute_pairwise_gradient(scores, batch, use_hinge=True)


def compute_ranknet_gradient(scores: Floats, batch: Batch) -> Gradient:
    """RankNet: sum_{y_i > y_j} log(1 + exp(s_j - s_i)) (Burges et al. 2005).

    `scores` (s), `batch.targets` (y) and both results are (rows,).
    """
    return _compute_pairwise_gradient(scores, batch)


def compute_lambdarank_gradient(scores: Floats, batch: Batch) -> Gradient:
    """LambdaRank: sum_{G_i > G_j} w_ij log(1 + exp(s_j - s_i)) (Burges, Ragno and Le 2006).

    w_ij = |G_i - G_j| |D_i - D_j| is the change in NDCG@cutoff from swapping i and j, where D is
    1 / log2(1 + rank) down to `batch.cutoff` and 0 below it.
    `scores` (s), `batch.gains` (G) and both results are (rows,).
    """
    return _compute_pairwise_gradient(scores, batch, use_rank_weights=True)


def compute_lambdamart_gradient(scores: Floats, batch: Batch) -> Gradient:
    """LambdaRank's gradient (Burges 2010), with LightGBM's truncation and `lambdarank_norm`.

    w_ij is divided by 0.01 + |s_i - s_j|, and each query is scaled by log2(1 + L) / L, where L is
    twice the sum of its absolute pair gradients. Clicks skip both, which are not affine in R.
    `scores` (s), `batch.gains` and both results are (rows,).
    """
    return _compute_pairwise_gradient(scores, batch, use_rank_weights=True, normalise=True)


def compute_lambdaloss_gradient(scores: Floats, batch: Batch) -> Gradient:
    """NDCG-Loss2++: LambdaRank with |D_i - D_j| + mu (D(h) - D(h + 1)) (Wang et al. 2018).

    h is the difference between the two ranks, D(h) is 1 / log2(1 + h), and mu is 10.
    `scores` (s), `batch.gains` and both results are (rows,).
    """
    return _compute_pairwise_gradient(scores, batch, use_rank_weights=True, mu=_LAMBDALOSS_MU)


@compile_vectorised_kernel
def _sum_hinges(scores: Floats, offsets: Ints, hinges: Floats) -> None:
    for query in range(len(offsets) - 1):
        query_scores = scores[offsets[query] : offsets[query + 1]]
        for i in range(len(query_scores)):
            total = -1.0  # Cancels the pair of a document with itself.
            for j in range(len(query_scores)):
                total += max(0.0, 1 - query_scores[i] + query_scores[j])
            hinges[offsets[query] + i] = total


def compute_propdcg_gradient(scores: Floats, batch: Batch) -> Gradient:
    """PropDCG: -sum_i G_i / log2(2 + H_i) (Agarwal et al. 2019).

    H_i = sum_{j != i} max(0, 1 - (s_i - s_j)), so 1 + H_i is an upper bound on the rank of i.
    `scores` (s), `batch.gains` (G) and both results are (rows,).
    """
    hinges = np.empty(len(scores))
    map_segments_parallel(
        lambda start, stop: _sum_hinges(scores, batch.offsets[start : stop + 1], hinges),
        batch.offsets,
    )
    rank_gradients = np.log(2) / ((2 + hinges) * np.log(2 + hinges) ** 2)
    return compute_hinge_gradient(
        scores, replace(batch, targets=batch.gains * rank_gradients, corrected=True)
    )
