"""The model families. Each can be trained on any objective."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ltr_cli.core.errors import UserError
from ltr_cli.core.threads import limit_blas_threads
from ltr_cli.rankers.models import fusion
from ltr_cli.rankers.models.controls import RandomScorer, SingleFeature
from ltr_cli.rankers.models.external import LightGBMModel, XGBoostModel
from ltr_cli.rankers.models.linear import Linear
from ltr_cli.rankers.models.network import Network
from ltr_cli.rankers.models.tiers import Tiers
from ltr_cli.rankers.models.trees import Trees
from ltr_cli.rankers.task import Model, TrainingResult, TrainingTask


@dataclass(frozen=True)
class ModelFamily:
    fit: Callable[[TrainingTask], TrainingResult]
    keys: tuple[str, ...] = ()
    """The learner keys that the model reads."""
    defaults: dict[str, Any] = field(default_factory=dict)
    """The defaults that differ from those of `TrainingOptions`."""


_LINEAR_KEYS = ("loss", "rounds", "patience", "c")
_ITERATIVE_KEYS = ("loss", "rounds", "patience", "learning_rate")
_NETWORK_KEYS = (*_ITERATIVE_KEYS, "hidden", "dropout", "batch_queries", "device", "precision")
_TREE_KEYS = (
    *_ITERATIVE_KEYS,
    "leaves",
    "min_leaf",
    "l2",
    "feature_fraction",
    "random_splits",
    "bins",
)
_NETWORK_DEFAULTS = {"loss": "softmax", "rounds": 100, "patience": 10}

MODELS = {
    "linear": ModelFamily(Linear.fit, _LINEAR_KEYS),
    "mlp": ModelFamily(Network.fit, _NETWORK_KEYS, _NETWORK_DEFAULTS),
    "attention": ModelFamily(
        Network.fit, (*_NETWORK_KEYS, "heads"), _NETWORK_DEFAULTS | {"hidden": [64, 64]}
    ),
    "trees": ModelFamily(
        Trees.fit,
        _TREE_KEYS,
        {"loss": "lambdamart", "rounds": 1000, "patience": 50, "learning_rate": 0.05},
    ),
    "borda": ModelFamily(fusion.fit_borda),
    "rrf": ModelFamily(fusion.fit_reciprocal_rank_fusion),
    "fusion": ModelFamily(fusion.Fusion.fit, _LINEAR_KEYS, {"c": 1.0}),
}

_MODEL_TYPES: list[type[Model]] = [
    Linear,
    Network,
    Trees,
    Tiers,
    fusion.Fusion,
    SingleFeature,
    RandomScorer,
    LightGBMModel,
    XGBoostModel,
]
STORED_KINDS = {model.kind: model for model in _MODEL_TYPES}


def get_model_family(model: str) -> ModelFamily:
    """Returns the family of `model`. A plug-in scorer is trained as an MLP is."""
    return MODELS.get(model, MODELS["mlp"])


def fit_model(task: TrainingTask) -> TrainingResult:
    family = get_model_family(task.options.model)
    with limit_blas_threads():
        if family.keys and not task.objective.initial_curvature.any():
            raise UserError(
                "there is nothing to learn from: no training query has two documents that differ "
                "in their labels or clicks"
            )
        return family.fit(task)
