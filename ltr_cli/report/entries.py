"""Finds runs, and determines which of their settings distinguish them."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from ltr_cli.core.arrays import Floats
from ltr_cli.core.errors import UserError
from ltr_cli.core.progress import log_info
from ltr_cli.runs.directory import Run
from ltr_cli.specs.base import DISPLAY_NAMES_KEY
from ltr_cli.specs.sweep_options import flatten_keys
from ltr_cli.sweeps.directory import Sweep, find_results, is_sweep
from ltr_cli.sweeps.grid import FOLD_KEY, SEED_KEY, format_value, get_section_name

type Settings = dict[str, Any]
"""Values by dotted key. A list is stored as text."""

MISSING = object()
"""The value of a key that a run's spec does not have."""
_IGNORED_KEYS = (SEED_KEY, FOLD_KEY, "trec_files")
_LEARNER_SECTIONS = ("learners", "skyline")


def group_by[Item](items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    """Returns the groups in order of first appearance."""
    groups: dict[Hashable, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def list_keys(mappings: Iterable[Iterable[str]]) -> list[str]:
    """Returns the union of the keys, in order of first appearance."""
    return list(dict.fromkeys(key for mapping in mappings for key in mapping))


@dataclass(frozen=True)
class RunEntry:
    """A run, with its position in a sweep."""

    run: Run
    source: Path
    """The directory of its sweep, or its own."""
    point: dict[str, Any]
    """Its swept values."""
    display_names: dict[str, str]
    _value_cache: dict[str, dict[str, Floats]] = field(default_factory=dict)

    @cached_property
    def _settings(self) -> Settings:
        """The swept keys first, including those that a resolved spec expands, such as `method`."""
        swept = {key: value for key, value in self.point.items() if not isinstance(value, dict)}
        return {
            key: format_value(value) if isinstance(value, list | dict) else value
            for key, value in (swept | flatten_keys(self.run.spec)).items()
            if get_section_name(key) != DISPLAY_NAMES_KEY
        }

    @property
    def seed(self) -> int:
        return int(self._settings.get(SEED_KEY, 0))

    @property
    def fold(self) -> int:
        return int(self._settings.get(FOLD_KEY, 1))

    @property
    def test_digest(self) -> str:
        return str(self.run.summary["test_digest"])

    @cached_property
    def learner_settings(self) -> Settings:
        return {
            key: value
            for key, value in self._settings.items()
            if get_section_name(key) in _LEARNER_SECTIONS
        }

    @cached_property
    def run_settings(self) -> Settings:
        """The settings that apply to all of its rankers."""
        excluded_keys = {*_IGNORED_KEYS, *self.learner_settings}
        return {key: value for key, value in self._settings.items() if key not in excluded_keys}

    def get_ranker_settings(self, ranker: str) -> Settings:
        prefix = "skyline." if ranker == self.run.summary["skyline"] else f"learners.{ranker}."
        return {
            key: value for key, value in self.learner_settings.items() if key.startswith(prefix)
        }

    def load_values(self, ranker: str, metric: str) -> Floats:
        """Caches one metric at a time, whereas a `Run` would keep all of them in memory."""
        if metric not in self._value_cache:
            self._value_cache.clear()
            run = Run(self.run.path)
            values = {name: run.per_query(name, metric).copy() for name in run.metrics}
            self._value_cache[metric] = values
        return self._value_cache[metric][ranker]


def load_entries(paths: Sequence[Path]) -> tuple[list[RunEntry], list[str]]:
    """Returns each finished run once, and a note on each unfinished sweep."""
    entries: dict[Path, RunEntry] = {}
    notes = []
    for path in paths:
        # A shell pattern also matches a sweep's manifest, and the files of a report.
        if len(paths) > 1 and (path.is_file() or (path / "table.tex").is_file()):
            if not is_sweep(path.parent):
                log_info(f"Skipped {path}, which is not a run or a sweep")
            continue
        results = find_results(path)
        if not results:
            raise UserError(f"{path} holds no finished run or sweep. `ltr list` shows all runs")
        for result in results:
            if isinstance(result, Run):
                entry = RunEntry(result, result.path, {}, _get_display_names(result))
                entries.setdefault(result.path.resolve(), entry)
                continue
            runs, cells, names = result.list_runs(), result.cells, _get_display_names(result)
            for cell_name, run in runs.items():
                entries[run.path.resolve()] = RunEntry(run, result.path, cells[cell_name], names)
            if len(runs) < len(cells):
                notes.append(
                    f"Only {len(runs):,} of the {len(cells):,} cells of {result.path} are "
                    "finished; `ltr show` lists the others."
                )
    if not entries:
        raise UserError(" ".join(notes) or "name the directories of runs or sweeps, not files")
    return list(entries.values()), notes


def _get_display_names(result: Run | Sweep) -> dict[str, str]:
    content = result.spec if isinstance(result, Run) else result.manifest
    return dict(content.get(DISPLAY_NAMES_KEY, {}))


def find_distinguishing_keys(
    settings: Sequence[Settings], swept_keys: Iterable[str], groups: Sequence[Hashable] = ()
) -> list[str]:
    """Returns the swept keys that vary, and each other varying key that they do not determine.

    A key that only some of `settings` have is kept only if it distinguishes two of one group.
    """
    pairs = zip(groups or [None] * len(settings), settings, strict=True)
    distinct_pairs = list({(group, *item.items()): (group, item) for group, item in pairs}.values())
    distinct_settings = [item for _, item in distinct_pairs]

    def count_combinations(keys: list[str], by_group: bool = False) -> int:
        return len(
            {
                (group if by_group else None, *(item.get(key, MISSING) for key in keys))
                for group, item in distinct_pairs
            }
        )

    varying_keys = [key for key in list_keys(distinct_settings) if count_combinations([key]) > 1]
    selected_keys = [key for key in swept_keys if key in varying_keys]
    swept_count = count_combinations(selected_keys)
    selected_keys += [
        key
        for key in varying_keys
        if all(key in item for item in distinct_settings)
        and count_combinations([*selected_keys, key]) > swept_count
    ]
    for key in varying_keys:
        if count_combinations([*selected_keys, key], True) > count_combinations(
            selected_keys, True
        ):
            selected_keys.append(key)
    return selected_keys
