"""Separates the columns that only baselines read from the features of an imported log."""

from collections.abc import Collection
from dataclasses import replace

from ltr_cli.click_logs.load import ImportedLog
from ltr_cli.core.errors import UserError
from ltr_cli.core.formatting import format_truncated
from ltr_cli.core.progress import log_info
from ltr_cli.data.dataset import Columns, Documents, Split
from ltr_cli.rankers.ranker import PRODUCTION_RANK, Ranker
from ltr_cli.runs.baselines import find_feature, select_columns


def hide_columns(imported: ImportedLog, names: Collection[str]) -> ImportedLog:
    """Returns `imported` without the features that are computed from the columns `names`."""
    available = imported.columns
    indicator_names = [name for name, (c, _) in available.indicators.items() if c in names]
    hidden = {find_feature(available, name) for name in [*names, *indicator_names]}
    indices = [index for index in range(available.feature_count) if index not in hidden]
    if len(indices) == available.feature_count:
        return imported
    if not indices:
        raise UserError("only baselines read the chosen columns. Add a feature for the learners")
    log_info(f"Read only for baselines, and not features: {format_truncated(list(names), 10)}")

    def select_features(split: Split) -> Split:
        features = split.documents.features.take(indices, axis=1)
        return replace(split, documents=Documents(features, split.offsets))

    return replace(
        imported,
        splits={
            name: replace(clicks, split=select_features(clicks.split))
            for name, clicks in imported.splits.items()
        },
        columns=select_columns(available, indices),
        labelled=imported.labelled and select_features(imported.labelled),
    )


def is_reranker(ranker: Ranker) -> bool:
    return ranker.feature_names[-1] == PRODUCTION_RANK


def get_input_columns(ranker: Ranker) -> Columns:
    """Returns the features of `ranker` without `production_rank`, which the caller derives."""
    if is_reranker(ranker):
        return select_columns(ranker.columns, list(range(ranker.feature_count - 1)))
    return ranker.columns
