"""The initial ranker: the simulated production ranker, whose results are displayed."""

import numpy as np

from ltr_cli.core.errors import UserError, build_unknown_name_error
from ltr_cli.core.rng import create_rng
from ltr_cli.data.dataset import Columns, Dataset, Split
from ltr_cli.data.normalisation import Normaliser
from ltr_cli.experiments.ranking.spec import InitialOptions
from ltr_cli.rankers.models.controls import RandomScorer, SingleFeature
from ltr_cli.rankers.models.linear import Linear
from ltr_cli.rankers.objective import LossObjective
from ltr_cli.rankers.options import TrainingOptions
from ltr_cli.rankers.ranker import Ranker
from ltr_cli.rankers.solver import solve_linear
from ltr_cli.rankers.task import Model
from ltr_cli.rankers.training_data import select_judged_rows


def sample_queries(train: Split, fraction: float, rng: np.random.Generator) -> Split:
    """Returns `fraction` of the queries, sampled among those with two different grades."""
    labels, starts = np.where(train.labels >= 0, train.labels, np.nan), train.offsets[:-1]
    eligible_queries = np.flatnonzero(
        np.fmax.reduceat(labels, starts) > np.fmin.reduceat(labels, starts)
    )
    if not len(eligible_queries):
        raise UserError("no training query has two different grades, so nothing can be learned")
    sample_size = int(np.clip(round(fraction * len(starts)), 1, len(eligible_queries)))
    return train.take(np.sort(rng.choice(eligible_queries, sample_size, replace=False)))


def _find_column_index(feature: int | str | None, columns: Columns) -> int:
    for identifiers in (columns.ids or [], columns.names or []):
        if str(feature) in (names := [str(identifier) for identifier in identifiers]):
            return names.index(str(feature))
    raise build_unknown_name_error(
        "initial_ranker.feature", feature, columns.names or map(str, columns.ids or [])
    )


def train_initial_rankers(
    dataset: Dataset, normaliser: Normaliser, options: InitialOptions, seed: int
) -> list[Ranker]:
    def fit_model(rng: np.random.Generator) -> Model:
        if options.method == "random":
            return RandomScorer(int(rng.integers(2**63)))
        if options.method == "feature":
            return SingleFeature(_find_column_index(options.feature, dataset.columns))
        inputs, targets = select_judged_rows(
            sample_queries(dataset.train, options.fraction, rng), normaliser
        )
        objective = LossObjective(targets, TrainingOptions(loss="hinge"), rng)
        return Linear(solve_linear(inputs.normalised, objective, options.c))

    models = [
        fit_model(create_rng(seed, f"initial ranker {index}")) for index in range(options.count)
    ]
    return [Ranker([(1.0, model)], normaliser, dataset.columns) for model in models]
