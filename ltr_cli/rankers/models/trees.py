"""Gradient-boosted trees, which LightGBM fits to an objective's gradients on raw features."""

from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np

from ltr_cli.core.arrays import Floats
from ltr_cli.core.errors import UserError
from ltr_cli.core.npz import Arrays
from ltr_cli.core.progress import log_warning
from ltr_cli.rankers.models.binning import get_binned_data, restore_column_order
from ltr_cli.rankers.models.forest import Forest
from ltr_cli.rankers.stopping import EarlyStopping
from ltr_cli.rankers.task import FeatureView, TrainingResult, TrainingTask

DEFAULT_MIN_LEAF = 20


@dataclass(frozen=True)
class Trees:
    kind: ClassVar[str] = "trees"
    text: str
    """LightGBM's model file."""
    forest: Forest = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "forest", Forest.parse(self.text))

    def score(self, inputs: FeatureView) -> Floats:
        return self.forest.score(inputs.get_raw_features())

    def to_arrays(self) -> Arrays:
        return {"text": np.frombuffer(self.text.encode(), np.uint8)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(arrays["text"].tobytes().decode())

    @classmethod
    def fit(cls, task: TrainingTask) -> TrainingResult:
        import lightgbm

        options, objective = task.options, task.objective
        binned = get_binned_data(task.train, options.bins)
        train = binned.dataset
        if not any(map(train.feature_num_bin, range(train.num_feature()))):
            raise UserError(
                "there is nothing to learn from: no feature differs between the training documents"
            )
        min_leaf = options.min_leaf
        if min_leaf == "auto":
            min_leaf = int(np.clip(task.train.offsets[-1] // 20, 1, DEFAULT_MIN_LEAF))
        parameters = (train.params or {}) | {
            "objective": "none",
            "metric": "none",
            "learning_rate": options.learning_rate,
            "num_leaves": options.leaves,
            "min_data_in_leaf": min_leaf,
            "lambda_l2": options.l2,
            "feature_fraction": options.feature_fraction,
            "extra_trees": options.random_splits,
            "seed": int(task.rng.integers(2**31)),
            "deterministic": True,
            "force_col_wise": True,
        }
        if (signs := task.train.monotone_signs) is not None:
            parameters["monotone_constraints"] = signs[binned.column_order].tolist()
        booster = lightgbm.Booster(parameters, train)
        booster.add_valid(get_binned_data(task.valid, options.bins, binned).dataset, "valid")
        scale = 1 / objective.initial_curvature.mean()
        stopping = EarlyStopping(options.patience)
        best_scores: Floats = np.empty(0)
        # Differs from the best round, since a round without a split adds no tree.
        best_tree_count = 0

        def compute_gradients(scores: Floats, _: object) -> tuple[Floats, Floats]:
            first, second = objective.compute_gradients(scores)
            return (scale * first).astype(np.float32), (scale * second).astype(np.float32)

        def record_validation(scores: Floats, _: object) -> list[tuple[str, float, bool]]:
            nonlocal best_scores, best_tree_count
            if stopping.record_score(task.validation_metric(scores)):
                best_scores, best_tree_count = scores.copy(), booster.current_iteration()
            return []

        for _ in range(options.rounds):
            booster.update(fobj=compute_gradients)
            objective.end_round()
            booster.eval_valid(record_validation)
            if stopping.should_stop:
                break
        text = booster.model_to_string(num_iteration=best_tree_count)
        model = cls(restore_column_order(text, binned.column_order))
        if options.min_leaf != "auto" and model.forest.is_leaf.all():
            log_warning(
                f"no tree has a split with `min_leaf: {min_leaf}`, so the trees score every "
                "document equally. Lower `min_leaf`, or use more data"
            )
        return TrainingResult(model, best_scores, stopping.curve, objective.get_examination())
