"""Solr's `MultipleAdditiveTreesModel` and feature store: writing them, and Solr's scoring rules."""

import re
from typing import Any

import numpy as np

from ltr_cli.core.arrays import Floats, Ints
from ltr_cli.export.additive_trees import AdditiveTrees, Node, Split, format_float32, iterate_splits
from ltr_cli.export.features import PRODUCTION_RANKS_PARAMETER, EngineFeature, describe_features
from ltr_cli.rankers.models.forest import ZERO_THRESHOLD

SPLIT_SLACK = np.float32(1e-6)
"""Solr adds this to every threshold, in float32."""
_MAX_STEP_THRESHOLD_ERROR = 1e-6
_MIN_SCALED_THRESHOLD = 64.0
"""From this magnitude, adding `SPLIT_SLACK` leaves a float32 unchanged."""
_PACKAGE = "org.apache.solr.ltr"


def build_solr_features(model: AdditiveTrees, store: str) -> list[dict[str, Any]]:
    """Returns the body of `PUT /schema/feature-store`. An absent value is NaN."""
    definitions = []
    for feature in describe_features(model.ranker):
        query = _build_query(feature)
        definitions.append(
            {
                "name": feature.name,
                "store": store,
                "class": f"{_PACKAGE}.feature.{'SolrFeature' if query else 'FieldValueFeature'}",
                "params": ({"q": query} if query else {"field": feature.field})
                | {"defaultValue": "NaN"},
            }
        )
    return definitions


def _escape_term(text: str) -> str:
    return re.sub(r"(\W)", r"\\\1", text)


def _build_query(feature: EngineFeature) -> str | None:
    """Returns the query whose score is the feature, unless the feature is a field's value."""
    if feature.is_production_rank:
        return f"{{!lucene q.op=OR}}${{{PRODUCTION_RANKS_PARAMETER}}}"
    if feature.category is None:
        return None
    field, category = _escape_term(feature.field), _escape_term(feature.category)
    categories = " ".join(f'"{_escape_term(value)}"' for value in feature.categories)
    return f'{{!lucene q.op=OR}}({field}:({categories}))^=0 ({field}:"{category}")^=1'


def _subtract_slack(threshold: np.float32) -> np.float32:
    """Returns the number to write, so that Solr's threshold is `threshold` or just below it."""
    written = threshold - SPLIT_SLACK
    if written + SPLIT_SLACK > threshold:
        return np.float32(np.nextafter(written, np.float32(-np.inf)))
    return written


def _compute_feature_scales(model: AdditiveTrees) -> Floats:
    """Returns 1 for each feature, or a power of two if the slack would move its thresholds."""
    min_magnitudes = np.full(model.ranker.feature_count, _MIN_SCALED_THRESHOLD)
    needs_scaling = np.zeros(model.ranker.feature_count, bool)
    for trees, tolerance in ((model.exact_trees, 0), (model.step_trees, _MAX_STEP_THRESHOLD_ERROR)):
        for column, threshold, *_ in iterate_splits(*trees):
            magnitude = abs(float(threshold))
            if 2 * ZERO_THRESHOLD < magnitude < _MIN_SCALED_THRESHOLD:
                error = threshold - (_subtract_slack(threshold) + SPLIT_SLACK)
                needs_scaling[column] |= error > tolerance * magnitude
                min_magnitudes[column] = min(min_magnitudes[column], magnitude)
    scales = np.exp2(np.ceil(np.log2(_MIN_SCALED_THRESHOLD / min_magnitudes)))
    return np.where(needs_scaling, scales, 1).astype(np.float32)


def build_solr_model(model: AdditiveTrees, name: str, store: str) -> dict[str, Any]:
    """Returns the body of `PUT /schema/model-store`."""
    names, scales = model.ranker.feature_names, _compute_feature_scales(model)

    def convert_node(node: Node) -> dict[str, Any]:
        if not isinstance(node, Split):
            return {"value": format_float32(node)}
        with np.errstate(over="ignore"):
            threshold = _subtract_slack(node.threshold * scales[node.column])
        return {
            "feature": names[node.column],
            "threshold": format_float32(threshold),
            "missing": "left" if node.missing_left else "right",
            "left": convert_node(node.left),
            "right": convert_node(node.right),
        }

    features: list[dict[str, Any]] = [{"name": feature_name} for feature_name in names]
    for feature, scale in zip(features, scales, strict=True):
        if scale != 1:
            parameters = {"avg": "0", "std": format_float32(1 / scale)}
            feature["norm"] = {"class": f"{_PACKAGE}.norm.StandardNormalizer", "params": parameters}
    trees = [*model.trees, model.intercept]
    return {
        "class": f"{_PACKAGE}.model.MultipleAdditiveTreesModel",
        "name": name,
        "store": store,
        "features": features,
        "params": {
            "isNullSameAsZero": False,
            "trees": [{"weight": "1", "root": convert_node(tree)} for tree in trees],
        },
    }


def score_solr_model(content: dict[str, Any], features: Floats) -> Floats:
    """Scores raw (rows, features) with a parsed model.json, in float32, as Solr does."""
    values_by_name = {}
    for feature, values in zip(content["features"], features.T.copy(), strict=True):
        parameters = feature.get("norm", {}).get("params", {"avg": 0, "std": 1})
        with np.errstate(over="ignore"):
            values = (values - np.float32(parameters["avg"])) / np.float32(parameters["std"])
        values_by_name[feature["name"]] = values
    scores = np.zeros(len(features), np.float32)
    for tree in content["params"]["trees"]:
        stack: list[tuple[dict[str, Any], Ints]] = [(tree["root"], np.arange(len(features)))]
        while stack:
            node, rows = stack.pop()
            if "feature" not in node:
                scores[rows] += np.float32(tree["weight"]) * np.float32(node["value"])
            elif len(rows):
                values = values_by_name[node["feature"]][rows]
                goes_left = values <= np.float32(node["threshold"]) + SPLIT_SLACK
                if node["missing"] == "left":
                    goes_left |= np.isnan(values)
                stack += (node["left"], rows[goes_left]), (node["right"], rows[~goes_left])
    return scores
