"""`--choose`: selects each learner's best variant on validation data."""

from dataclasses import replace

from ltr_cli.core.errors import UserError
from ltr_cli.core.plugins import is_plugin
from ltr_cli.core.search import Trial, search_hyperparameters
from ltr_cli.learners.options import CLICK_KEYS
from ltr_cli.report.entries import RunEntry, group_by, list_keys
from ltr_cli.report.rows import Row, strip_learner_prefix
from ltr_cli.sweeps.grid import format_value, get_section_name

SELECTION_NOTE = "Each learner's variant was chosen on validation data, fold by fold."
_METRIC_KEYS = CLICK_KEYS | {"objective", "supervision", "positives", "scale", "temperature"}
"""The learner keys that can change the meaning of its validation score."""


def select_best_variants(rows: list[Row]) -> list[Row]:
    groups = group_by(rows, lambda row: (row.ranker, row.block_key))
    if all(len(variants) == 1 for variants in groups):
        raise UserError(
            "no learner has variants to choose among. Sweep one's key, as learners.svm.c=0.1,1"
        )
    return [variants[0] if len(variants) == 1 else _select_variant(variants) for variants in groups]


def _read_validation_scores(entry: RunEntry, ranker: str) -> dict[str, float]:
    return dict(entry.run.read_json("validation")[ranker])


def _validate_comparable(variants: list[Row]) -> None:
    ranker = variants[0].ranker
    metric_definitions = set()
    for entry in (entry for row in variants for entry in row.entries):
        ranker_settings = entry.get_ranker_settings(ranker)
        estimator = ranker_settings.get(f"learners.{ranker}.estimator", "")
        # A plug-in estimator also corrects the validation clicks, with its `params`.
        metric_keys = _METRIC_KEYS | {"params"} if is_plugin(estimator) else _METRIC_KEYS
        settings = tuple(
            (key, value)
            for key, value in ranker_settings.items()
            if get_section_name(strip_learner_prefix(key)) in metric_keys
        )
        metric_definitions.add((tuple(_read_validation_scores(entry, ranker)), settings))
    if len(metric_definitions) > 1 or not all(names for names, _ in metric_definitions):
        raise UserError(
            f"the variants of {ranker!r} have no common validation measure, as when they correct "
            "clicks differently. List the values under its `tune`, or leave out --choose"
        )
    samples = {
        (row.comparability_key, *sorted((entry.seed, entry.fold) for entry in row.entries))
        for row in variants
    }
    if len(samples) > 1:
        raise UserError(
            f"the variants of {ranker!r} ran on different data, seeds or folds. Finish the sweep"
        )


def _select_fold_variant(variants: list[Row], fold_index: int) -> Row:
    def build_trial(row: Row) -> Trial[Row]:
        score = sum(
            next(iter(_read_validation_scores(entry, row.ranker).values()))
            for entry in row.folds[fold_index]
        )
        return Trial(row.ranker_settings, score, row)

    best_trial, _ = search_hyperparameters(variants, build_trial)
    return best_trial.result


def _select_variant(variants: list[Row]) -> Row:
    """Selects for each fold, since one fold's validation queries are another's test queries."""
    _validate_comparable(variants)
    best_rows = [_select_fold_variant(variants, index) for index in range(len(variants[0].folds))]
    settings = best_rows[0].ranker_settings
    if len(set(best_rows)) > 1:
        settings = {
            key: "/".join(format_value(row.ranker_settings.get(key)) for row in best_rows)
            for key in list_keys(row.ranker_settings for row in best_rows)
        }
    entries = [entry for index, row in enumerate(best_rows) for entry in row.folds[index]]
    return replace(best_rows[0], ranker_settings=settings, entries=entries)
