"""Refits the stored rankers on the labels of every split."""

from dataclasses import replace
from functools import cache, partial
from operator import attrgetter
from typing import Any

import numpy as np

from ltr_cli.core.arrays import compute_offsets
from ltr_cli.data.dataset import Dataset, Documents, Split
from ltr_cli.data.normalisation import Normaliser
from ltr_cli.experiments.feature_results import describe_refit
from ltr_cli.experiments.ranking.spec import RankingSpec
from ltr_cli.learners.options import LearnerOptions
from ltr_cli.learners.training import train_learner
from ltr_cli.rankers.training_data import TrainingData, build_label_training_data
from ltr_cli.runs.results import ExperimentResult


def _concatenate_splits(splits: list[Split]) -> Split:
    def concatenate_field(name: str) -> Any:
        parts = list(map(attrgetter(name), splits))
        return None if any(part is None for part in parts) else np.concatenate(parts)

    offsets = compute_offsets(np.concatenate([np.diff(split.offsets) for split in splits]))
    names = "labels", "query_ids", "input_rows", "doc_ids", "query_weights"
    documents = Documents(concatenate_field("documents.features"), offsets)
    return replace(splits[0], documents=documents, **{n: concatenate_field(n) for n in names})


def refit_rankers(spec: RankingSpec, data: Dataset, result: ExperimentResult) -> ExperimentResult:
    """Replaces each learner's model by a fit on all splits, with what validation chose."""
    pooled, rankers = _concatenate_splits([data.train, data.valid, data.test]), dict(result.rankers)
    arguments = pooled, data.valid, Normaliser.fit(pooled.documents.features), spec.evaluation
    build_cached_data = cache(partial(build_label_training_data, *arguments))

    def build_data(options: LearnerOptions) -> TrainingData:
        return build_cached_data(options.objective == "value")

    for name, options in spec.learners.items():
        selection = rankers[name].selection
        refitted = train_learner(options, build_data, data.columns, spec.seed, selection)
        rankers[name] = replace(rankers[name], model=refitted.ranker)
    notes, details = [*result.notes, describe_refit("dataset")], result.details | {"refit": True}
    return replace(result, rankers=rankers, notes=notes, details=details)
