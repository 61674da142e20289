"""The OpenSearch LTR plugin's XGBoost model and feature set: writing them, and its scoring rules.

The plugin's versions disagree on a feature whose query does not match: up to 3.1 it is 0, then NaN
that always goes right, and from 3.8 NaN that follows `missing`. So no split ever reads one. A
feature that was missing in training is split through two derived copies, in which an absent value
is the lowest or the highest float. Any other feature has a query that matches every document.
"""

import json
import re
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from ltr_cli.core.arrays import Floats, Ints
from ltr_cli.core.errors import UserError
from ltr_cli.data.dataset import FLOAT32_MAX
from ltr_cli.export.additive_trees import AdditiveTrees, Node, Split, format_float32, iterate_splits
from ltr_cli.export.features import PRODUCTION_RANKS_PARAMETER, EngineFeature, describe_features

MAX_FEATURE_COUNT = 10_000
MIN_SCORE = 1.0
"""Scores are shifted to at least this, because OpenSearch mishandles negative ones."""
MAX_PRESENT_VALUE = 3.4e38
"""The high copy clips present values to this, to keep them below an absent one."""
_PRESENT, _LOW, _HIGH = "__present", "__missing_low", "__missing_high"


@dataclass(frozen=True)
class FeatureSet:
    features: list[EngineFeature]
    names: list[str]
    """Each column's name in the set."""
    nullable_columns: list[int]
    """The columns that have derived copies."""

    @classmethod
    def from_model(cls, model: AdditiveTrees) -> FeatureSet:
        features = describe_features(model.ranker)
        is_nullable = model.ranker.get_profile().missing_fractions > 0
        is_nullable |= [feature.category is not None for feature in features]
        # For a ranker without a profile: these trees treat a missing value as other than 0.
        for column, threshold, missing_left, *_ in iterate_splits(*model.exact_trees):
            is_nullable[column] |= missing_left != (threshold >= 0)
        used_columns = {split.column for split in iterate_splits(*model.trees)}
        nullable_columns = sorted(column for column in used_columns if is_nullable[column])
        if len(features) + 3 * len(nullable_columns) > MAX_FEATURE_COUNT:
            raise UserError(
                f"an OpenSearch feature set is limited to {MAX_FEATURE_COUNT:,} features"
            )
        names = [feature.name for feature in features]
        for column in nullable_columns:  # An expression can refer only to an identifier.
            if not re.fullmatch(r"[A-Za-z_]\w*", names[column], re.ASCII):
                names[column] = re.sub(r"\W", "_", f"f{column + 1}_{names[column]}", flags=re.ASCII)
        return cls(features, names, nullable_columns)

    def build_definition(self) -> dict[str, Any]:
        """Returns the body of `POST _ltr/_featureset/NAME`: the columns, then any helpers."""
        definitions, helpers = [], []
        for column, (name, feature) in enumerate(zip(self.names, self.features, strict=True)):
            if any("{{" in text for text in (feature.field, *feature.categories)):
                raise UserError(
                    f"OpenSearch would read `{{{{` in the feature {feature.name!r} as a template "
                    "tag. Rename the column or category"
                )
            is_nullable = column in self.nullable_columns
            definitions.append({"name": name} | _build_query(feature, is_nullable))
            if is_nullable:
                presence = {"constant_score": {"filter": _build_presence_filter(feature)}}
                helpers.append({"name": name + _PRESENT} | _wrap_template(presence))
                expressions = {
                    _LOW: f"{name} : -{FLOAT32_MAX!r}",
                    _HIGH: f"min({name}, {MAX_PRESENT_VALUE!r}) : {FLOAT32_MAX!r}",
                }
                helpers += [
                    {"name": name + suffix}
                    | _wrap_template(f"{name}{_PRESENT} > 0 ? {branches}", "derived_expression")
                    for suffix, branches in expressions.items()
                ]
        return {"featureset": {"features": definitions + helpers}}


def _wrap_template(template: object, language: str = "mustache") -> dict[str, Any]:
    return {"params": [], "template_language": language, "template": template}


def _build_presence_filter(feature: EngineFeature) -> dict[str, Any]:
    if feature.category is None:
        return {"exists": {"field": feature.field}}
    return {"terms": {feature.field: feature.categories}}


def _build_query(feature: EngineFeature, is_nullable: bool) -> dict[str, Any]:
    if feature.is_production_rank:
        clauses = "{{#toJson}}" + PRODUCTION_RANKS_PARAMETER + "{{/toJson}}"
        template = '{"bool": {"should": ' + clauses + " } }"
        return _wrap_template(template) | {"params": [PRODUCTION_RANKS_PARAMETER]}
    matches = _build_presence_filter(feature) if is_nullable else {"match_all": {}}
    if feature.category is not None:
        indicator = {"constant_score": {"filter": {"term": {feature.field: feature.category}}}}
        return _wrap_template({"bool": {"filter": matches, "should": indicator}})
    factor = {"field": feature.field, "missing": 0}
    function = {"query": matches, "field_value_factor": factor, "boost_mode": "replace"}
    return _wrap_template({"function_score": function})


def compute_score_shift(model: AdditiveTrees) -> float:
    """Returns the constant that the export adds to ltr's scores."""
    return MIN_SCORE - model.compute_score_bounds()[0] - model.intercept


def build_opensearch_model(
    model: AdditiveTrees, feature_set: FeatureSet, name: str
) -> dict[str, Any]:
    """Returns the body of `POST _ltr/_featureset/NAME/_createmodel`."""
    nullable_columns = set(feature_set.nullable_columns)

    def convert_node(node: Node, node_ids: count[int], depth: int) -> dict[str, Any]:
        node_id = next(node_ids)
        if not isinstance(node, Split):
            return {"nodeid": node_id, "leaf": float(format_float32(node))}
        children = [convert_node(child, node_ids, depth + 1) for child in (node.left, node.right)]
        feature_name = feature_set.names[node.column]
        if node.column in nullable_columns:
            feature_name += _LOW if node.missing_left else _HIGH
        # XGBoost tests `value < condition`, and JSON has no infinity.
        condition = np.nextafter(
            min(node.threshold, np.float32(FLOAT32_MAX)), np.float32(FLOAT32_MAX)
        )
        return {
            "nodeid": node_id,
            "depth": depth,
            "split": feature_name,
            "split_condition": float(format_float32(condition)),
            "yes": children[0]["nodeid"],
            "no": children[1]["nodeid"],
            "missing": children[not node.missing_left]["nodeid"],
            "children": children,
        }

    # The constant comes last, so that it does not cost precision in the float32 sum.
    trees = [*model.trees, model.intercept + compute_score_shift(model)]
    dump = [convert_node(tree, count(), 0) for tree in trees]
    definition = json.dumps(dump, separators=(",", ":"), ensure_ascii=False, allow_nan=False)
    return {
        "model": {"name": name, "model": {"type": "model/xgboost+json", "definition": definition}}
    }


def score_opensearch_model(
    content: dict[str, Any], feature_set: FeatureSet, features: Floats
) -> Floats:
    """Scores raw (rows, features) with a parsed model.json, in float32, as the plugin does."""
    values_by_name = dict(zip(feature_set.names, features.T.copy(), strict=True))
    for column in feature_set.nullable_columns:
        name, values = feature_set.names[column], features[:, column]
        values_by_name[name + _LOW] = np.where(np.isnan(values), -FLOAT32_MAX, values)
        values_by_name[name + _HIGH] = np.where(
            np.isnan(values), FLOAT32_MAX, np.minimum(values, MAX_PRESENT_VALUE)
        )
    scores = np.zeros(len(features), np.float32)
    for tree in json.loads(content["model"]["model"]["definition"]):
        stack: list[tuple[dict[str, Any], Ints]] = [(tree, np.arange(len(features)))]
        while stack:
            node, rows = stack.pop()
            if "leaf" in node:
                scores[rows] += np.float32(node["leaf"])
            elif len(rows):
                values = values_by_name[node["split"]][rows]
                goes_left = values < np.float32(node["split_condition"])
                if node["missing"] == node["yes"]:
                    goes_left |= np.isnan(values)
                left, right = node["children"]
                stack += (left, rows[goes_left]), (right, rows[~goes_left])
    return scores
