"""The ranges that a learner's random search covers."""

from collections.abc import Collection

from pydantic import Field

from ltr_cli.core.options import Names, Options
from ltr_cli.core.search import MAX_GRID_SIZE, Choice, Distribution, LogUniform, Uniform
from ltr_cli.rankers.losses import LOSSES
from ltr_cli.rankers.models import MODELS

type SearchSpace = dict[str, Distribution]

_LINEAR_SPACE: SearchSpace = {"c": LogUniform(1e-4, 100)}
_NETWORK_SPACE: SearchSpace = {"learning_rate": LogUniform(1e-4, 1e-2), "dropout": Uniform(0, 0.5)}

MODEL_SPACES: dict[str, SearchSpace] = {
    "linear": _LINEAR_SPACE,
    "fusion": _LINEAR_SPACE,
    "mlp": _NETWORK_SPACE | {"hidden": Choice(([32, 32], [128, 64], [256, 128], [512, 256, 128]))},
    "attention": _NETWORK_SPACE | {"hidden": Choice(([64], [64, 64], [128, 128], [64] * 4))},
    "trees": {
        "learning_rate": LogUniform(0.01, 0.2),
        "leaves": LogUniform(4, 255, is_integer=True),
        "min_leaf": LogUniform(5, 200, is_integer=True),
        "l2": LogUniform(0.1, 1000),
        "feature_fraction": Uniform(0.3, 1),
    },
}
LOSS_SPACE: SearchSpace = {"temperature": LogUniform(0.01, 10)}


class SearchOptions(Options):
    """Random search on validation data."""

    trials: int = Field(ge=1, le=MAX_GRID_SIZE)
    """The number of candidates. The first has the default values."""
    keys: Names | None = None
    """The keys to sample. By default, each key that has a range and that the learner omits."""


def get_search_space(model: str, loss: str | None) -> SearchSpace:
    """Returns the distribution of each searchable key. A plug-in scorer has the MLP's."""
    space = MODEL_SPACES.get(model, {}) if model in MODELS else MODEL_SPACES["mlp"]
    loss_keys: Collection[str] = LOSSES[loss].keys if loss in LOSSES else ()
    return space | {key: value for key, value in LOSS_SPACE.items() if key in loss_keys}
