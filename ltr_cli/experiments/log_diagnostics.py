"""Analyses a log without training on it: `ltr clicks check` and `ltr propensity`."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ltr_cli.click_logs.load import ImportedLog, import_log
from ltr_cli.click_logs.options import LogOptions
from ltr_cli.click_logs.statistics import ImportStatistics
from ltr_cli.core.arrays import Floats
from ltr_cli.core.errors import UserError
from ltr_cli.core.rng import create_rng
from ltr_cli.data.normalisation import Normaliser
from ltr_cli.debiasing.bootstrap import compute_curve_interval, resample_curves
from ltr_cli.debiasing.curves import FORMAT, serialize_curve
from ltr_cli.debiasing.diagnosis import diagnose_identifiability
from ltr_cli.debiasing.propensity import estimate_propensities, select_estimation_log
from ltr_cli.debiasing.smoothing import Smoothing
from ltr_cli.experiments.kinds import validate_spec
from ltr_cli.experiments.logged.spec import LoggedSpec, is_log_spec
from ltr_cli.experiments.personal.spec import PersonalSpec
from ltr_cli.runs.results import Chart, Series
from ltr_cli.specs.overrides import parse_column_names
from ltr_cli.specs.raw_spec import RawSpec


def is_spec_path(source: Path) -> bool:
    return source.suffix.lower() in (".yaml", ".yml")


def has_held_out_clicks(source: Path) -> bool:
    """Returns whether `source` is a spec whose run splits the log by `clicks.split`."""
    return is_spec_path(source) and "users" not in RawSpec.read(source).content


def read_log_spec(
    source: Path, overrides: Sequence[str], columns: Sequence[str], events: Sequence[Path] = ()
) -> LoggedSpec:
    """Reads a spec, or builds one for the log `source`. `columns` has entries like `doc=sku`."""
    if is_spec_path(source):
        raw_spec = RawSpec.read(source)
    else:
        raw_spec = RawSpec({"clicks": {"log": str(source)}}, str(source))
    raw_spec = raw_spec.with_overrides(overrides)
    for role, name in parse_column_names(columns).items():
        raw_spec = raw_spec.with_value(f"clicks.columns.{role}", name)
    if events:
        raw_spec = raw_spec.with_value("clicks.events", list(map(str, events)))
    if not is_log_spec(raw_spec.content):
        raise UserError(
            f"{source} names no log in clicks.log. To inspect simulated clicks, write them "
            "with `ltr clicks simulate`"
        )
    spec = validate_spec(raw_spec)
    if isinstance(spec, LoggedSpec):
        return spec
    if not isinstance(spec, PersonalSpec):
        raise UserError(f"{source} is not a spec for a click log")
    # A personalisation spec: keep the sections that describe the log.
    clicks = spec.clicks.model_dump(include=set(LogOptions.model_fields), exclude_unset=True)
    dataset = None if clicks.get("features") else raw_spec.content.get("dataset")
    content = {"seed": spec.seed, "clicks": clicks, "dataset": dataset}
    return RawSpec(content, raw_spec.source).validate(LoggedSpec)


def _list_optional_counts(statistics: ImportStatistics) -> list[str]:
    """Returns the names of the counts that apply only to some logs, if they apply to this one."""
    names = [name for name in ("merged_rows", "excluded_user_rows") if getattr(statistics, name)]
    event_names = ["events", "events_without_page", "events_without_document", "repeated_clicks"]
    return names + event_names if statistics.events else names


def describe_log(spec: LoggedSpec) -> dict[str, Any]:
    imported = import_log(spec.clicks, spec.dataset, hold_out=False)
    log, statistics = imported.splits["train"].pooled, imported.statistics
    sessions = log.query_sessions[log.query_sessions > 0]
    impressions, clicks = log.sum_by_rank(log.impressions), log.sum_by_rank(log.clicks)
    return {
        "rows": statistics.rows,
        "queries": len(sessions),
        "sessions": int(sessions.sum()),
        "sessions_per_query": {
            "min": int(sessions.min()),
            "median": float(np.median(sessions)),
            "max": int(sessions.max()),
        },
        "impressions": int(impressions.sum()),
        "clicks": int(clicks.sum()),
        "shuffled_impressions": int(log.impressions[log.randomised].sum()),
        "documents": int(log.shown.sum()),
        "documents_at_several_ranks": int(
            (np.bincount(log.rows[log.mark_distinct_placements()]) > 1).sum()
        ),
        "documents_never_shown": int((~log.shown).sum()),
        "features": imported.columns.feature_count,
        "unmatched_rows": statistics.unmatched,
        "unmatched_clicks": statistics.unmatched_clicks,
        **{name: getattr(statistics, name) for name in _list_optional_counts(statistics)},
        "by_rank": {
            "impressions": impressions.astype(np.int64).tolist(),
            "clicks": clicks.astype(np.int64).tolist(),
            "click_rate": serialize_curve(log.compute_click_rates()),
        },
        **diagnose_identifiability(log, imported.columns.feature_count > 0)._asdict(),
    }


def estimate_curve(
    imported: ImportedLog, method: str, smoothing: Smoothing, resamples: int, seed: int
) -> dict[str, Any]:
    """Returns the content of a propensity file."""
    train, has_features = imported.splits["train"], imported.columns.feature_count > 0
    log = select_estimation_log(train.log, train.pooled, method, has_features)

    @cache
    def compute_features() -> Floats:
        raw_features = train.split.documents.features
        return Normaliser.fit(raw_features).transform(raw_features, np.flatnonzero(log.shown))

    features = compute_features if has_features else None
    diagnosis = diagnose_identifiability(train.pooled, has_features)
    if method == "estimated" and diagnosis.method is None:
        raise UserError(f"this log cannot identify position bias. {diagnosis.reason}")
    estimate = estimate_propensities(log, features, method, smoothing)
    rng = create_rng(seed, "propensity resamples")
    low = high = np.full(log.depth, np.nan)
    if resamples and np.count_nonzero(log.query_sessions) > 1:
        low, high = compute_curve_interval(
            resample_curves(log, features, estimate, smoothing, resamples, rng)
        )
    return {
        "format": FORMAT,
        "method": estimate.method,
        "smoothing": smoothing,
        "examination": serialize_curve(estimate.curve),
        "low": serialize_curve(low),
        "high": serialize_curve(high),
        "unsmoothed": serialize_curve(estimate.unsmoothed),
        "resamples": resamples,
        "sessions": int(log.query_sessions.sum()),
        "diagnosis": diagnosis.reason if diagnosis.method == estimate.method else None,
    }


def build_curve_chart(curve: dict[str, Any]) -> Chart:
    ranks = [float(rank + 1) for rank in range(len(curve["examination"]))]
    label = f"{curve['smoothing']}, with 95% interval"
    series = [Series(label, ranks, curve["examination"], curve["low"], curve["high"])]
    if curve["smoothing"] != "none":
        series.append(Series("unsmoothed", ranks, curve["unsmoothed"]))
    title = f"Position bias, by {curve['method']}"
    return Chart("propensities", title, "rank", "examination, relative to rank 1", series)
