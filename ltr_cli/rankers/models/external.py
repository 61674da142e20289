"""Models that LightGBM or XGBoost trained, read from their files as data."""

import json
import re
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from ltr_cli.core.arrays import Floats
from ltr_cli.core.errors import UserError
from ltr_cli.core.npz import Arrays
from ltr_cli.core.threads import get_thread_count
from ltr_cli.data.dataset import FLOAT32_MAX
from ltr_cli.io.ubjson import decode_ubjson
from ltr_cli.rankers.models.forest import format_tree
from ltr_cli.rankers.models.trees import Trees
from ltr_cli.rankers.task import FeatureView

if TYPE_CHECKING:
    import lightgbm

_XGBOOST_LINKS = {
    "identity": r"rank:.*|binary:logitraw|reg:(linear|.*error)",
    "logit": r"(binary|reg):logistic",
    "log": r"count:poisson|reg:(gamma|tweedie)",
}
"""A pattern of the objectives that have each link function."""
_SCORE_COLUMN_HINT = "Write its scores to a column, and use `column`"


@dataclass(frozen=True)
class LightGBMModel:
    """LightGBM scores it, so every kind of split and objective gives the library's own scores."""

    kind: ClassVar[str] = "lightgbm"
    text: str

    @cached_property
    def booster(self) -> lightgbm.Booster:
        import lightgbm

        try:
            return lightgbm.Booster(model_str=self.text)
        except lightgbm.basic.LightGBMError as error:
            raise ValueError(str(error)) from error

    @classmethod
    def parse(cls, text: str) -> Self:
        def round_thresholds(match: re.Match[str]) -> str:
            """Features are float32, so a decimal on a threshold must round together with it."""
            values = np.array(match[1].split(), float).clip(-FLOAT32_MAX, FLOAT32_MAX)
            return f"threshold={' '.join(map(repr, values.astype(np.float32).tolist()))}"

        text = "\n".join(text.splitlines()) + "\n"
        if "\nend of trees" not in text:
            raise ValueError("it has no line `end of trees`")
        text = re.sub(r"(?m)^tree_sizes=.*\n", "", text)  # Optional byte counts.
        model = cls(re.sub(r"(?m)^threshold=(.*)$", round_thresholds, text))
        if model.booster.num_model_per_iteration() > 1:
            raise UserError(f"it is a multi-class model, not a ranker. {_SCORE_COLUMN_HINT}")
        if model.booster.pandas_categorical:
            raise UserError(f"it reads the codes of pandas categories. {_SCORE_COLUMN_HINT}")
        return model

    def score(self, inputs: FeatureView) -> Floats:
        features = inputs.get_raw_features()
        return np.asarray(self.booster.predict(features, num_threads=get_thread_count()))

    def to_arrays(self) -> Arrays:
        return {"text": np.frombuffer(self.text.encode(), np.uint8)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(arrays["text"].tobytes().decode())


@dataclass(frozen=True)
class XGBoostModel:
    """Converted to ltr's trees, so that it needs no XGBoost."""

    kind: ClassVar[str] = "xgboost"
    trees: Trees
    link: str

    @classmethod
    def parse(cls, learner: dict[str, Any]) -> Self:
        """`learner` is that key of the model file."""
        parameters, booster = learner["learner_model_param"], learner["gradient_booster"]
        objective = learner["objective"]["name"]
        links = [link for link, names in _XGBOOST_LINKS.items() if re.fullmatch(names, objective)]
        if not links or booster["name"] == "gblinear" or int(parameters.get("num_target", 1)) > 1:
            raise UserError(
                f"it is a {booster['name']} model for {objective}, but ltr reads only trees with "
                f"one numeric output. {_SCORE_COLUMN_HINT}"
            )
        model = booster.get("gbtree", booster)["model"]
        trees = model["trees"]
        weights = booster.get("weight_drop") or model.get("weight_drop") or [1.0] * len(trees)
        intercept = float(parameters["base_score"].strip("[]"))
        if links[0] != "identity":
            intercept = np.log(intercept / (1 - intercept) if links[0] == "logit" else intercept)
        texts = [_convert_tree(*pair) for pair in zip(trees, weights, strict=True)]
        return cls(Trees("".join([*texts, format_tree([], [], [], [], [intercept])])), links[0])

    def score(self, inputs: FeatureView) -> Floats:
        margins = self.trees.score(inputs)
        if self.link == "identity":
            return margins
        return np.asarray(np.exp(margins if self.link == "log" else -np.logaddexp(0, -margins)))

    def to_arrays(self) -> Arrays:
        return self.trees.to_arrays() | {"link": np.array(self.link)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(Trees.from_arrays(arrays), str(arrays["link"]))


def _convert_tree(tree: dict[str, Any], weight: float) -> str:
    if any(tree.get("split_type", [])):
        raise UserError(f"it has categorical splits. {_SCORE_COLUMN_HINT}")
    left, right = tree["left_children"], tree["right_children"]
    nodes = [0]  # Breadth first, which skips pruned nodes.
    for node in nodes:
        nodes += [left[node], right[node]] if left[node] >= 0 else []
        if len(nodes) > len(left):
            raise ValueError("a tree's nodes do not form a tree")
    splits, leaves = ([n for n in nodes if (left[n] < 0) == is_leaf] for is_leaf in (False, True))
    indices = {node: index for index, node in enumerate(splits)}
    indices |= {node: ~index for index, node in enumerate(leaves)}
    values = np.array(tree["split_conditions"], np.float32)  # A leaf's entry is its value.
    return format_tree(
        [tree["split_indices"][node] for node in splits],
        np.nextafter(values[splits], np.float32(-np.inf)).tolist(),  # XGBoost tests `<`.
        [tree["default_left"][node] for node in splits],
        [(indices[left[node]], indices[right[node]]) for node in splits],
        (weight * values[leaves].astype(np.float64)).tolist(),
    )


def parse_model_file(content: bytes) -> tuple[LightGBMModel | XGBoostModel, list[str]]:
    """Returns the model and its feature names, which are `Column_0`, ... if it has none."""
    content = content.removeprefix(b"\xef\xbb\xbf").lstrip()
    try:
        if re.match(rb"tree\r?\n", content):
            model = LightGBMModel.parse(content.decode())
            return model, model.booster.feature_name()
        if re.match(rb'\{(\s*"|[iUIlL])', content):
            decode = json.loads if content[1:2] not in b"iUIlL" else decode_ubjson
            if learner := decode(content).get("learner"):
                feature_count = int(learner["learner_model_param"]["num_feature"])
                default_names = [f"Column_{index}" for index in range(feature_count)]
                return XGBoostModel.parse(learner), learner.get("feature_names") or default_names
    except UserError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise UserError(f"the model file is damaged ({error}). Save it again") from error
    raise UserError(
        "it is not a model file of LightGBM (text) or XGBoost (JSON or UBJSON). Pickles and dumps "
        "are not read; write the file with the booster's `save_model`"
    )
