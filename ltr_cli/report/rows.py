"""Pools the seeds and folds of each ranker under each setting."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ltr_cli.core.arrays import Floats
from ltr_cli.evaluation.convention import Convention
from ltr_cli.report.entries import (
    MISSING,
    RunEntry,
    Settings,
    find_distinguishing_keys,
    group_by,
    list_keys,
)
from ltr_cli.report.labels import format_dataset_name, mark_oracle
from ltr_cli.runs.directory import Run
from ltr_cli.sweeps.grid import format_point

RUN_KEY = "run"
"""A pseudo-setting: the directory, where no key of the spec distinguishes two rows."""


def strip_learner_prefix(key: str) -> str:
    """Returns `c` for `learners.svm.c` or `skyline.c`."""
    return key.split(".", 2 if key.startswith("learners.") else 1)[-1]


def format_ranker_label(ranker: str, settings: Settings) -> str:
    point = {strip_learner_prefix(key): value for key, value in settings.items()}
    return f"{ranker} ({format_point(point)})" if settings else ranker


@dataclass(frozen=True, eq=False)
class Row:
    """One ranker under one setting. Rows with equal `run_settings` form a block."""

    ranker: str
    run_settings: Settings
    """The settings that distinguish its block from the others."""
    ranker_settings: Settings
    """The settings that distinguish it from the same ranker's other rows."""
    entries: list[RunEntry]
    """One for each seed and fold."""

    @property
    def settings(self) -> Settings:
        return self.run_settings | self.ranker_settings

    @property
    def block_key(self) -> tuple[object, ...]:
        return tuple(self.run_settings.items())

    @property
    def first_run(self) -> Run:
        return self.entries[0].run

    @property
    def label(self) -> str:
        return format_ranker_label(self.ranker, self.ranker_settings)

    @cached_property
    def is_oracle(self) -> bool:
        """Read from the first seed of each fold, since seeds do not differ in this."""
        return any(self.ranker in fold[0].run.oracle_rankers for fold in self.folds)

    @property
    def marked_label(self) -> str:
        return mark_oracle(self.label, self.is_oracle)

    @property
    def role(self) -> str | None:
        """`floor`, `skyline`, or None for a learner."""
        summary = self.first_run.summary
        return next((role for role in ("floor", "skyline") if summary[role] == self.ranker), None)

    @cached_property
    def seeds(self) -> list[int]:
        return sorted({entry.seed for entry in self.entries})

    @cached_property
    def folds(self) -> list[list[RunEntry]]:
        entries = sorted(self.entries, key=lambda entry: (entry.fold, entry.seed))
        return group_by(entries, lambda entry: entry.fold)

    @cached_property
    def test_digests(self) -> tuple[str, ...]:
        return tuple(fold[0].test_digest for fold in self.folds)

    @cached_property
    def convention(self) -> Convention:
        return Convention.model_validate(self.first_run.summary["convention"])

    @cached_property
    def comparability_key(self) -> tuple[object, ...]:
        """Two rows can be compared only if this is equal."""
        return self.test_digests, *(value for key, value in self.convention if key != "name")

    @property
    def dataset_names(self) -> list[str]:
        return list(dict.fromkeys(format_dataset_name(fold[0].run) for fold in self.folds))

    @property
    def dataset(self) -> str:
        return " + ".join(self.dataset_names)

    def count_fold_queries(self, metric: str) -> list[int]:
        return [len(fold[0].load_values(self.ranker, metric)) for fold in self.folds]

    def load_values(self, metric: str) -> Floats:
        """Returns (seeds, queries of all folds). NaN marks a skipped query or a missing run."""
        blocks = []
        for fold, query_count in zip(self.folds, self.count_fold_queries(metric), strict=True):
            block = np.full((len(self.seeds), query_count), np.nan)
            for entry in fold:
                block[self.seeds.index(entry.seed)] = entry.load_values(self.ranker, metric)
            blocks.append(block)
        return np.hstack(blocks)


def _can_pool(entries: list[RunEntry], ranker: str) -> bool:
    """Whether each fold has one set of files and test data, and repeats of a seed agree."""
    folds = group_by(entries, lambda entry: entry.fold)
    if len({fold[0].test_digest for fold in folds}) < len(folds):
        return False  # Pooling would count each query twice.
    for fold in folds:
        inputs = {
            (entry.test_digest, frozenset(entry.run.provenance["checksums"].values()))
            for entry in fold
        }
        results = {(entry.seed, *entry.run.metrics[ranker].values()) for entry in fold}
        if len(inputs) > 1 or len(results) > len({entry.seed for entry in fold}):
            return False
    return True


def _select_keys(settings: Settings, keys: Sequence[str]) -> Settings:
    return {key: settings[key] for key in keys if key in settings}


def _iterate_partitions(
    entries: list[RunEntry], ranker: str, ranker_keys: list[str], swept_keys: list[str]
) -> Iterator[list[Settings]]:
    """Yields each entry's ranker settings, from the coarsest partition to one run per row."""
    labels = [_select_keys(entry.get_ranker_settings(ranker), ranker_keys) for entry in entries]
    yield labels
    # A ranker may derive from a learner with another name, as a student does.
    if not any(entry.get_ranker_settings(ranker) for entry in entries):
        keys = find_distinguishing_keys([entry.learner_settings for entry in entries], swept_keys)
        labels = [_select_keys(entry.learner_settings, keys) for entry in entries]
        yield labels
    for paths in ([entry.source for entry in entries], [entry.run.path for entry in entries]):
        yield [label | {RUN_KEY: str(path)} for label, path in zip(labels, paths, strict=True)]


def _select_entries(entries: list[RunEntry], ranker: str) -> list[RunEntry]:
    return [entry for entry in entries if ranker in entry.run.metrics]


def pool_entries(entries: list[RunEntry], ignored_keys: Collection[str] = ()) -> list[Row]:
    """A duplicated run counts once. Runs that differ only in `ignored_keys` share a block."""
    swept_keys = list_keys(entry.point for entry in entries)
    run_settings = [
        {key: value for key, value in entry.run_settings.items() if key not in ignored_keys}
        for entry in entries
    ]
    run_keys = find_distinguishing_keys(run_settings, swept_keys)

    def get_block_key(entry: RunEntry) -> tuple[object, ...]:
        return tuple(entry.run_settings.get(key, MISSING) for key in run_keys)

    ranker_keys = {}
    for ranker in list_keys(entry.run.metrics for entry in entries):
        ranker_entries = _select_entries(entries, ranker)
        ranker_keys[ranker] = find_distinguishing_keys(
            [entry.get_ranker_settings(ranker) for entry in ranker_entries],
            swept_keys,
            list(map(get_block_key, ranker_entries)),
        )
    rows = []
    for block in group_by(entries, get_block_key):
        block_settings = _select_keys(block[0].run_settings, run_keys)
        for ranker in list_keys(entry.run.metrics for entry in block):
            ranker_entries = _select_entries(block, ranker)
            for labels in _iterate_partitions(
                ranker_entries, ranker, ranker_keys[ranker], swept_keys
            ):
                pairs = zip(labels, ranker_entries, strict=True)
                groups = group_by(pairs, lambda pair: tuple(pair[0].items()))
                if all(_can_pool([entry for _, entry in group], ranker) for group in groups):
                    break
            for group in groups:
                distinct_entries = {(entry.seed, entry.fold): entry for _, entry in group}
                rows.append(Row(ranker, block_settings, group[0][0], [*distinct_entries.values()]))
    return rows
