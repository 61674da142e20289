"""Analyses a whole log without a run: judgments, and plans for exploration."""

from typing import Any

import numpy as np
import polars as pl

from ltr_cli.click_logs.load import import_log
from ltr_cli.click_logs.splits import LogSplit
from ltr_cli.core.arrays import repeat_segments
from ltr_cli.core.errors import UserError, build_unknown_name_error
from ltr_cli.core.progress import log_info
from ltr_cli.debiasing.bias_selection import BiasEvidence
from ltr_cli.debiasing.exploration import concatenate_logs
from ltr_cli.debiasing.exploration_plan import plan_exploration
from ltr_cli.debiasing.judgments import compute_grades, estimate_judgments
from ltr_cli.experiments.logged.biases import MIN_SAMPLE_COUNT
from ltr_cli.experiments.logged.pipeline import LoggedPipeline
from ltr_cli.experiments.logged.spec import NAIVE, LoggedSpec
from ltr_cli.runs.results import RunContext

DEFAULT_TEST_FRACTION = 0.2


def _import_whole_log(spec: LoggedSpec) -> LogSplit:
    """Imports `clicks.log` with one row for each query and document, and no features."""
    if spec.offline.propensity != "estimated":
        log_info("`offline.propensity` applies only to runs; the bias is estimated from the log")
    options = spec.clicks.model_copy(update={"features": [], "average_features": False})
    split = import_log(options, None, hold_out=False).splits["train"]
    if split.pooled is split.log:
        return split
    # An engine's feature log is read without any key, and its features may vary by session.
    options = options.model_copy(update={"average_features": True})
    return import_log(options, None, hold_out=False).splits["train"]


def build_judgment_table(spec: LoggedSpec, min_impressions: int) -> pl.DataFrame:
    split = _import_whole_log(spec)
    log = split.log
    if not log.clicks.any():
        raise UserError("the log has no click, so it gives no judgments")
    biases = BiasEvidence([log], None, log.depth).build_range(MIN_SAMPLE_COUNT)
    log_info(biases.description)
    judgments = estimate_judgments(log, biases)
    table = pl.DataFrame(
        {
            "query": repeat_segments(split.split.query_ids, log.offsets),
            "docid": split.split.doc_ids,
            "rating": compute_grades(judgments.relevance),
            "rating_lower": compute_grades(judgments.lower),
            "rating_upper": compute_grades(judgments.upper),
            "estimate": judgments.relevance.round(4),
            "estimate_lower": judgments.lower.round(4),
            "estimate_upper": judgments.upper.round(4),
            "impressions": log.by_row(log.impressions).astype(np.int64),
            "clicks": log.by_row(log.clicks).astype(np.int64),
        }
    )
    kept = table.filter(pl.col("impressions") >= min_impressions).sort("query", "docid")
    if kept.is_empty():
        raise UserError(f"no document has {min_impressions:,} impressions. Lower --min-impressions")
    if len(kept) < len(table):
        log_info(f"Left out {len(table) - len(kept):,} documents below --min-impressions")
    return kept


def build_exploration_plan(
    spec: LoggedSpec, ranker: str | None, share: float, margin: float
) -> dict[str, Any]:
    """Plans for the learner `ranker` if the spec has features, or else for a typical ranker."""
    scores, test_fraction = None, DEFAULT_TEST_FRACTION
    if spec.clicks.features or (spec.dataset and spec.dataset.has_features):
        names = [name for name in spec.learners if name != NAIVE] or [NAIVE]
        ranker = ranker or ("default" if "default" in names else names[0])
        if ranker not in spec.learners:
            raise build_unknown_name_error("learner", ranker, spec.learners)
        options = spec.clicks.model_copy(update={"average_features": bool(spec.clicks.features)})
        pipeline = LoggedPipeline(spec.model_copy(update={"clicks": options}), RunContext())
        model, splits = pipeline.fit_learner(ranker).ranker, pipeline.splits
        log = concatenate_logs([split.log for split in splits.values()])
        scores = np.concatenate([model.score(split.split.documents) for split in splits.values()])
        if "test" in splits:
            test_fraction = splits["test"].log.query_sessions.sum() / log.query_sessions.sum()
    elif ranker:
        raise UserError("--ranker needs a spec with features, from which to train that learner")
    else:
        log = _import_whole_log(spec).log
    if log.depth < 2 or not log.clicks.any() or np.count_nonzero(log.query_sessions) < 2:
        raise UserError("a plan needs a log with clicks, two queries and two ranks")
    plan = plan_exploration(log, scores, share, margin)
    clicks_per_session = float(log.clicks.sum() / log.query_sessions.sum())
    designs = []
    for (kind, depth), sessions, min_sessions, *losses in plan.forecasts:
        lost_clicks = [
            round((sessions or 0) * share * loss * clicks_per_session) for loss in losses
        ]
        designs.append(
            {
                "exploration": kind,
                "top_k": depth,
                "share": share,
                "sessions": sessions,
                "min_sessions": min_sessions,
                "lost_clicks": None if sessions is None else lost_clicks,
                "lost_click_fraction": [share * loss for loss in losses],
            }
        )
    sampling_margin = plan.sampling_margin / float(np.sqrt(test_fraction))
    return {
        "ranker": ranker,
        "logged_sessions": int(log.query_sessions.sum()),
        "bias_margin": margin,
        "sampling_margin": sampling_margin,
        "detectable_change": float(np.hypot(margin, sampling_margin)),
        "recommended": designs[0] if designs[0]["sessions"] is not None else None,
        "designs": designs,
    }
