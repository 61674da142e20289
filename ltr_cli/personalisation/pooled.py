"""One RankSVM for all users, from their pooled clicks (the target) and the labels (the source)."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ltr_cli.core.arrays import Floats, Ints, compute_segment_ids, select_segments
from ltr_cli.core.rng import create_rng
from ltr_cli.personalisation.adaptation import build_problems
from ltr_cli.personalisation.context import AdaptationContext, project_features
from ltr_cli.personalisation.options import Hyperparameters
from ltr_cli.personalisation.solver import PairwiseProblems, solve_hinge

SOURCE_QUERIES = 2000
PAIRS_PER_QUERY = 50
MAX_TARGET_PAIRS = 200_000
_SAMPLE_SIZE = 5000
_CLRANK_ROUNDS = 3
_TOLERANCE = 1e-3


def _rescale_costs(problem: PairwiseProblems, total: float) -> PairwiseProblems:
    return replace(problem, costs=problem.costs * (total / (problem.costs.sum() or 1)))


def _solve_as_one_problem(problem: PairwiseProblems) -> Floats:
    merged = replace(problem, offsets=np.array([0, len(problem.preferred)]))
    return np.asarray(solve_hinge(merged, _TOLERANCE).weights[0])


@dataclass
class PooledClickData:
    """The clicks on some pages, beside a sample of the labelled pairs."""

    context: AdaptationContext
    pages: Ints

    @cached_property
    def basis(self) -> Floats:
        return self.context.build_basis(Hyperparameters(method="tar_ranksvm"))

    @cached_property
    def source(self) -> PairwiseProblems:
        """One problem for each labelled query."""
        source = self.context.source
        rng = create_rng(source.seed, "source pairs")
        queries = np.sort(rng.permutation(len(source.offsets) - 1)[:SOURCE_QUERIES])
        starts, stops = (
            np.repeat(source.offsets[queries + end], PAIRS_PER_QUERY) for end in (0, 1)
        )
        pair_rows = rng.integers(starts, stops, (2, len(starts)))
        label_differences = source.labels[pair_rows[0]] - source.labels[pair_rows[1]]
        pair_rows = np.where(label_differences > 0, pair_rows, pair_rows[::-1])[
            :, label_differences != 0
        ]
        rows, (preferred, other) = np.unique(pair_rows, return_inverse=True)
        offsets = np.append(0, np.unique(np.cumsum(np.bincount(starts[label_differences != 0]))))
        features, pair_count = project_features(source.features[rows], self.basis), len(preferred)
        pair_data = (
            np.ascontiguousarray(preferred),
            np.ascontiguousarray(other),
            np.ones(pair_count),
        )
        return PairwiseProblems(features, np.unique(offsets), *pair_data, np.zeros(pair_count))

    def build_target_problem(
        self, hyperparameters: Hyperparameters, basis: Floats
    ) -> PairwiseProblems:
        context = self.context
        pairs, _ = select_segments(
            context.get_preferences(hyperparameters.preferences).offsets, self.pages
        )
        if len(pairs) > MAX_TARGET_PAIRS:
            pairs = create_rng(context.source.seed, "target pairs").choice(
                pairs, MAX_TARGET_PAIRS, False
            )
        return build_problems(
            context, hyperparameters, context.project(basis), pairs, np.array([0, len(pairs)])
        )

    def build_tasks(
        self, hyperparameters: Hyperparameters, source_weights: Floats | float
    ) -> tuple[PairwiseProblems, PairwiseProblems]:
        """Returns the source and target problems, whose costs sum to c. Neither has an anchor."""
        source = replace(self.source, costs=self.source.costs * source_weights)
        target = self.build_target_problem(hyperparameters._replace(rho=0.0), self.basis)
        return (
            _rescale_costs(source, hyperparameters.c * hyperparameters.source),
            _rescale_costs(target, hyperparameters.c * (1 - hyperparameters.source)),
        )

    def solve_jointly(self, hyperparameters: Hyperparameters, source_weights: Floats) -> Floats:
        source, target = self.build_tasks(hyperparameters, source_weights)
        shift = len(source.features)
        combined = PairwiseProblems(
            np.vstack([source.features, target.features]),
            source.offsets,
            np.append(source.preferred, target.preferred + shift),
            np.append(source.other, target.other + shift),
            np.append(source.costs, target.costs),
            np.append(source.base_margins, target.base_margins),
        )
        return self.basis @ _solve_as_one_problem(combined)

    @cached_property
    def query_rankers(self) -> Floats:
        return solve_hinge(self.source, _TOLERANCE).weights

    @cached_property
    def target_probabilities(self) -> Floats:
        """For each source document, a classifier's probability that it comes from the target."""
        from sklearn.linear_model import LogisticRegression

        histories = self.context.histories
        shown_rows = histories.rows[select_segments(histories.offsets, self.pages)[0]]
        source = self.source.features
        target = self.context.project(self.basis)[
            shown_rows[:: 1 + len(shown_rows) // _SAMPLE_SIZE]
        ]
        sample = source[:: 1 + len(source) // _SAMPLE_SIZE]
        domains = np.repeat([0, 1], [len(sample), len(target)])
        classifier = LogisticRegression(class_weight="balanced", max_iter=1000)
        classifier.fit(np.vstack([sample, target]).astype(np.float64), domains)
        return np.asarray(classifier.predict_proba(source)[:, 1])


def fit_pooled_adaptation(data: PooledClickData, hyperparameters: Hyperparameters) -> Floats:
    """Adaptation, as if all clicks came from one user."""
    basis = data.context.build_basis(hyperparameters)
    correction = _solve_as_one_problem(
        _rescale_costs(data.build_target_problem(hyperparameters, basis), hyperparameters.c)
    )
    return np.asarray(data.context.global_weights[:-1] + basis @ correction)


def fit_transrank(data: PooledClickData, hyperparameters: Hyperparameters) -> Floats:
    """Keeps the labelled queries whose own rankers order the clicks best (after Chen 2008)."""
    target = data.build_target_problem(hyperparameters._replace(rho=0.0), data.basis)
    sample = slice(None, None, 1 + len(target.preferred) // _SAMPLE_SIZE)
    differences = target.features[target.preferred[sample]] - target.features[target.other[sample]]
    margins = differences @ data.query_rankers.T + target.base_margins[sample, None]
    accuracy = target.costs[sample] @ (margins > 0)
    is_kept = accuracy >= np.quantile(accuracy, 1 - hyperparameters.keep)
    return data.solve_jointly(
        hyperparameters, is_kept[compute_segment_ids(data.source.offsets)].astype(np.float64)
    )


def fit_iw_ranksvm(data: PooledClickData, hyperparameters: Hyperparameters) -> Floats:
    """Weighs a labelled pair by how much its documents resemble shown ones (after Gao 2010)."""
    weights = (
        data.target_probabilities[data.source.preferred]
        * data.target_probabilities[data.source.other]
    )
    return data.solve_jointly(hyperparameters, weights)


def fit_clrank(data: PooledClickData, hyperparameters: Hyperparameters) -> Floats:
    """Source and target weights W under a squared trace norm (after Chen 2010).

    It alternates between both SVMs, in features x D^(1/2), and D = (W W')^(1/2) over its trace.
    """
    tasks, feature_count = data.build_tasks(hyperparameters, 1.0), len(data.basis)
    root = np.eye(feature_count)
    for _ in range(_CLRANK_ROUNDS):
        projected_tasks = [
            replace(task, features=project_features(task.features, root)) for task in tasks
        ]
        weights = root @ np.column_stack([_solve_as_one_problem(task) for task in projected_tasks])
        directions, singular_values, _ = np.linalg.svd(weights, full_matrices=False)
        root = directions * np.sqrt(singular_values / (singular_values.sum() or 1))
    return np.asarray(data.basis @ weights[:, 1])


POOLED_METHODS: dict[str, Callable[[PooledClickData, Hyperparameters], Floats]] = {
    "pooled": fit_pooled_adaptation,
    "transrank": fit_transrank,
    "iw_ranksvm": fit_iw_ranksvm,
    "clrank": fit_clrank,
}


def fit_pooled_weights(data: PooledClickData, hyperparameters: Hyperparameters) -> Floats:
    """Returns one weight per feature, then the intercept."""
    if not hyperparameters.c:
        return data.context.global_weights
    return np.append(POOLED_METHODS[hyperparameters.method](data, hyperparameters), 0.0)
