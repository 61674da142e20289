"""Per-user rankers: the global score plus a correction fitted to the user's clicks."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from ltr_cli.core.arrays import (
    Bools,
    Floats,
    Ints,
    compute_offsets,
    compute_segment_ids,
    repeat_segments,
    select_segments,
)
from ltr_cli.evaluation.ordering import compute_discounts
from ltr_cli.personalisation.context import AdaptationContext
from ltr_cli.personalisation.histories import Episodes, compute_user_scores, concatenate_ranges
from ltr_cli.personalisation.options import Hyperparameters
from ltr_cli.personalisation.solver import PairwiseProblems, solve_hinge, solve_ranknet

LAMBDA_ROUNDS = 3
_BLOCK_PAGES = 8192
_JITTER = 1e-8


@dataclass(frozen=True)
class AdaptedRankers:
    """Ranker e scores anchor * global score + correction, or the global score if it has no data.

    It owns the rows offsets[e]:offsets[e + 1] of `vectors`: its weights in the basis, or with a
    kernel its support documents, which `coefficients` weigh.
    """

    basis: Floats
    anchor: float
    gamma: float
    """0 for a linear correction."""
    offsets: Ints
    vectors: Floats
    coefficients: Floats

    @property
    def has_data(self) -> Bools:
        return np.diff(self.offsets) > 0

    def compute_scores(
        self, global_scores: Floats, reduced_features: Floats, rows: Ints, ranker_indices: Ints
    ) -> Floats:
        """Scores `rows[i]` with ranker `ranker_indices[i]`; `ranker_indices` must be sorted."""
        scores = global_scores[rows]
        adapted_indices = np.flatnonzero(self.has_data[ranker_indices])
        rows, ranker_indices = rows[adapted_indices], ranker_indices[adapted_indices]
        scores[adapted_indices] *= self.anchor
        if not self.gamma:
            scores[adapted_indices] += compute_user_scores(
                reduced_features, rows, self.vectors, self.offsets[ranker_indices]
            )
            return scores
        for start, stop in pairwise(
            [*np.flatnonzero(np.diff(ranker_indices, prepend=-1)), len(adapted_indices)]
        ):
            support = slice(*self.offsets[ranker_indices[start] : ranker_indices[start] + 2])
            similarity = compute_rbf_kernel(
                reduced_features[rows[start:stop]], self.vectors[support], self.gamma
            )
            scores[adapted_indices[start:stop]] += np.einsum(
                "ij,j->i", similarity, self.coefficients[support]
            )
        return scores


def compute_rbf_kernel(left: Floats, right: Floats, gamma: float) -> Floats:
    from scipy.spatial.distance import cdist

    return np.asarray(np.exp(-gamma * cdist(left, right, "sqeuclidean")))


def get_anchor_weight(hyperparameters: Hyperparameters) -> float:
    """Returns the global score's coefficient.

    RA-RankSVM's two penalties sum to |w - rho * global weights|^2 / 2 plus a constant.
    """
    return 0.0 if hyperparameters.method == "tar_ranksvm" else hyperparameters.rho


def build_problems(
    context: AdaptationContext,
    hyperparameters: Hyperparameters,
    reduced_features: Floats,
    pairs: Ints,
    pair_offsets: Ints,
) -> PairwiseProblems:
    """Problem e holds the preferences `pairs[pair_offsets[e]:pair_offsets[e + 1]]`."""
    preferences, rows = context.get_preferences(hyperparameters.preferences), context.histories.rows
    preferred, other = rows[preferences.preferred[pairs]], rows[preferences.other[pairs]]
    base_margins = get_anchor_weight(hyperparameters) * (
        context.global_scores[preferred] - context.global_scores[other]
    )
    costs = hyperparameters.c * preferences.weights[pairs].astype(np.float64)
    return PairwiseProblems(
        reduced_features,
        pair_offsets,
        preferred,
        other,
        costs,
        base_margins + preferences.margin_offsets[pairs],
    )


def _solve_lambdarank(
    context: AdaptationContext,
    hyperparameters: Hyperparameters,
    problems: PairwiseProblems,
    pairs: Ints,
    episodes: Episodes,
) -> Floats:
    """RankNet, each pair weighted by the change in DCG from swapping it in the last round."""
    histories, preferences = context.histories, context.get_preferences(hyperparameters.preferences)
    slots, pages = select_segments(
        histories.offsets, concatenate_ranges(episodes.history_start, episodes.test_start)[0]
    )
    starts = histories.offsets[episodes.history_start]
    slot_offsets = compute_offsets(histories.offsets[episodes.test_start] - starts)
    slot_shift, rows = (
        repeat_segments(slot_offsets[:-1] - starts, problems.offsets),
        histories.rows[slots],
    )
    weights: Floats = np.zeros((len(episodes), problems.features.shape[1]))
    for _ in range(LAMBDA_ROUNDS):
        corrections = compute_user_scores(
            problems.features, rows, weights, compute_segment_ids(slot_offsets)
        )
        discounts = compute_discounts(
            hyperparameters.rho * context.global_scores[rows] + corrections, pages
        )
        dcg_changes = np.abs(
            discounts[preferences.preferred[pairs] + slot_shift]
            - discounts[preferences.other[pairs] + slot_shift]
        )
        weights = solve_ranknet(replace(problems, costs=problems.costs * dcg_changes)).weights
    return weights


def _solve_kernel_svm(problems: PairwiseProblems, gamma: float) -> tuple[Ints, Floats, Floats]:
    """Kernel RankSVM. The rows of the Gram matrix's Cholesky factor serve as features."""
    sizes = np.zeros(len(problems.offsets) - 1, np.int64)
    rows, coefficients = [np.zeros(0, np.int64)], [np.zeros(0)]
    for problem in np.flatnonzero(np.diff(problems.offsets)):
        pairs = slice(*problems.offsets[problem : problem + 2])
        pair_rows = np.array([problems.preferred[pairs], problems.other[pairs]])
        documents, (preferred, other) = np.unique(pair_rows, return_inverse=True)
        points, document_count = problems.features[documents], len(documents)
        gram = compute_rbf_kernel(points, points, gamma) + _JITTER * np.eye(document_count)
        factor = np.ascontiguousarray(np.linalg.cholesky(gram), np.float32)
        pair_data = preferred, other, problems.costs[pairs], problems.base_margins[pairs]
        duals = solve_hinge(
            PairwiseProblems(factor, np.array([0, len(preferred)]), *pair_data)
        ).duals
        weights = np.bincount(preferred, duals, document_count) - np.bincount(
            other, duals, document_count
        )
        rows.append(documents[weights != 0])
        coefficients.append(weights[weights != 0])
        sizes[problem] = len(rows[-1])
    return sizes, problems.features[np.concatenate(rows)], np.concatenate(coefficients)


def adapt_rankers(
    context: AdaptationContext, hyperparameters: Hyperparameters, episodes: Episodes
) -> AdaptedRankers:
    """Fits one ranker per episode to its history (Wang et al. 2013).

    The weights are rho * global weights + basis @ w, where w solves a `PairwiseProblems`.
    """
    basis, preferences = (
        context.build_basis(hyperparameters),
        context.get_preferences(hyperparameters.preferences),
    )
    reduced_features, gamma = (
        context.project(basis),
        hyperparameters.gamma if hyperparameters.kernel == "rbf" else 0.0,
    )

    def fit_block(block: Episodes) -> tuple[Ints, Floats, Floats]:
        history_stop = block.test_start if hyperparameters.c else block.history_start
        pairs, offsets = concatenate_ranges(
            preferences.offsets[block.history_start], preferences.offsets[history_stop]
        )
        problems = build_problems(context, hyperparameters, reduced_features, pairs, offsets)
        if gamma:
            return _solve_kernel_svm(problems, gamma)
        if hyperparameters.loss == "lambdarank":
            weights = _solve_lambdarank(context, hyperparameters, problems, pairs, block)
        else:
            weights = (solve_hinge if hyperparameters.loss == "hinge" else solve_ranknet)(
                problems
            ).weights
        has_data = np.diff(offsets) > 0
        return has_data.astype(np.int64), weights[has_data].astype(np.float32), np.zeros(0)

    block_results = [fit_block(block) for block in episodes.iterate_blocks(_BLOCK_PAGES)]
    sizes, vectors, coefficients = map(np.concatenate, zip(*block_results, strict=True))
    return AdaptedRankers(
        basis,
        get_anchor_weight(hyperparameters),
        gamma,
        compute_offsets(sizes),
        vectors,
        coefficients,
    )


def compute_adapted_scores(
    context: AdaptationContext, hyperparameters: Hyperparameters, episodes: Episodes
) -> Floats:
    """Returns the scores of the episodes' test slots."""
    adapted, (slots, pages) = (
        adapt_rankers(context, hyperparameters, episodes),
        context.select_test_slots(episodes),
    )
    rows, ranker_indices = (
        context.histories.rows[slots],
        repeat_segments(episodes.page_episodes, pages),
    )
    return adapted.compute_scores(
        context.global_scores, context.project(adapted.basis), rows, ranker_indices
    )
