"""Exports a ranker to a search engine, verifies the file, and measures the approximation."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from ltr_cli.core.arrays import Floats, compute_local_indices, sum_segments
from ltr_cli.core.errors import UserError
from ltr_cli.core.formatting import format_truncated
from ltr_cli.core.progress import log_info, log_warning
from ltr_cli.data.dataset import FLOAT32_MAX, Documents
from ltr_cli.evaluation.convention import Convention
from ltr_cli.evaluation.evaluate import evaluate
from ltr_cli.evaluation.ordering import sort_by_score
from ltr_cli.export import opensearch, solr
from ltr_cli.export.additive_trees import AdditiveTrees, iterate_splits
from ltr_cli.export.probes import generate_probe_rows

MODEL_FILE, FEATURES_FILE = "model.json", "features.json"
TOLERANCE = 1e-5
"""Relative to the range of possible scores. The engines sum in float32, and ltr in float64."""
TOP_RANK_COUNT = 10
_ZOOKEEPER_LIMIT = 1 << 20
_MIN_PROBE_MAGNITUDE = 1e-30


@dataclass(frozen=True)
class EngineExport:
    model: AdditiveTrees
    files: dict[str, str]
    """The text of each file, by name."""
    score: Callable[[Floats], Floats]
    """Scores raw rows from the text of model.json, by the engine's rules."""
    shift: float = 0.0
    """The constant that the engine's scores add to ltr's."""

    def verify(self) -> float:
        """Returns the largest score difference on the probe rows; raises if it is not rounding."""
        rows = generate_probe_rows(self.model.ranker).clip(-FLOAT32_MAX, FLOAT32_MAX)
        # LightGBM's thresholds at +-1e-35 only separate 0 from the rest.
        rows[np.abs(rows) < _MIN_PROBE_MAGNITUDE] = 0
        differences = np.abs(self.score(rows) - (self.model.score(rows) + self.shift))
        low, high = self.model.compute_score_bounds()
        magnitude = abs(low) + abs(high) + abs(self.model.intercept + self.shift)
        if not (differences <= TOLERANCE * magnitude).all():
            raise UserError(
                f"by the engine's rules, the exported scores are wrong by up to "
                f"{differences.max():.3g}, so nothing was written. Serve this ranker with "
                "`ltr predict`, and report the bug"
            )
        return float(differences.max())


def _dump_json(content: object, indent: int | None = None) -> str:
    separators = None if indent else (",", ":")
    return json.dumps(content, indent=indent, separators=separators, ensure_ascii=False) + "\n"


def export_solr(model: AdditiveTrees, name: str, store: str) -> EngineExport:
    files = {
        MODEL_FILE: _dump_json(solr.build_solr_model(model, name, store)),
        FEATURES_FILE: _dump_json(solr.build_solr_features(model, store), indent=2),
    }
    if len(files[MODEL_FILE]) > _ZOOKEEPER_LIMIT:
        log_info(
            "The model exceeds ZooKeeper's default limit of 1 MB. On SolrCloud, load it through "
            "a DefaultWrapperModel, or lower --max-steps"
        )
    return EngineExport(model, files, partial(solr.score_solr_model, json.loads(files[MODEL_FILE])))


def export_opensearch(model: AdditiveTrees, name: str) -> EngineExport:
    feature_set = opensearch.FeatureSet.from_model(model)
    files = {
        MODEL_FILE: _dump_json(opensearch.build_opensearch_model(model, feature_set, name)),
        FEATURES_FILE: _dump_json(feature_set.build_definition(), indent=2),
    }
    minima = model.ranker.get_profile().quantiles[0]
    columns = sorted({split.column for split in iterate_splits(*model.trees)})
    if signed_names := [feature_set.names[column] for column in columns if minima[column] < 0]:
        log_warning(
            f"{format_truncated(signed_names)} can be negative, and OpenSearch rejects a query "
            f"with a negative score. In {FEATURES_FILE}, define each as a derived_expression of "
            "non-negative features"
        )
    complete_columns = sorted(set(columns) - set(feature_set.nullable_columns))
    if complete_names := [feature_set.names[column] for column in complete_columns]:
        log_info(
            f"Never missing in training, so read as 0 where a document lacks the field: "
            f"{format_truncated(complete_names)}"
        )
    score = partial(opensearch.score_opensearch_model, json.loads(files[MODEL_FILE]), feature_set)
    return EngineExport(model, files, score, opensearch.compute_score_shift(model))


@dataclass(frozen=True)
class ApproximationLoss:
    query_count: int
    unchanged_query_count: int
    """The queries whose top ten documents are the same, in the same order."""
    max_score_error: float
    ndcg: tuple[float, float] | None
    """NDCG@10 of the ranker and of the export, if there are labels."""


def measure_approximation_loss(
    export: EngineExport, documents: Documents, labels: Floats | None, convention: Convention
) -> ApproximationLoss:
    """Compares the ranker with the written model, as the engine scores it."""
    offsets = documents.offsets
    expected = export.model.ranker.score(documents)
    actual = export.score(documents.features).astype(np.float64) - export.shift
    # Comparing ltr's scores, not rows, lets documents that tie in ltr take either order.
    is_moved = (
        expected[sort_by_score(expected, offsets)] != expected[sort_by_score(actual, offsets)]
    )
    is_moved &= compute_local_indices(offsets) < TOP_RANK_COUNT
    ndcg = None
    if labels is not None and (labels > 0).any():
        metric = f"ndcg@{TOP_RANK_COUNT}"
        before, after = (
            evaluate(scores, labels, offsets, [metric], convention).means[metric]
            for scores in (expected, actual)
        )
        ndcg = before, after
    unchanged_count = int(np.count_nonzero(sum_segments(is_moved, offsets) == 0))
    max_error = float(np.abs(actual - expected).max())
    return ApproximationLoss(documents.query_count, unchanged_count, max_error, ndcg)
