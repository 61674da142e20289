"""Assigns each row the row that it is tested against."""

from collections.abc import Sequence
from enum import Enum, auto

from ltr_cli.core.errors import UserError, build_unknown_name_error
from ltr_cli.core.formatting import format_truncated
from ltr_cli.report.entries import Settings, group_by, list_keys
from ltr_cli.report.rows import Row
from ltr_cli.specs.yaml_io import parse_scalar
from ltr_cli.sweeps.grid import format_point, format_value


class _MatchLevel(Enum):
    """Which of its other settings a baseline shares with a row, from the strictest."""

    ALL = auto()
    RUN = auto()
    NONE = auto()


def describe_incomparability(first: Row, second: Row) -> str:
    paths = f"{first.first_run.path} and {second.first_run.path}"
    if first.test_digests != second.test_digests:
        return f"{paths} have different test data ({first.dataset}; {second.dataset})"
    conventions = f"{first.convention.describe()}; {second.convention.describe()}"
    return f"{paths} have different conventions ({conventions})"


def assign_default_baselines(rows: list[Row]) -> dict[Row, Row]:
    """Uses the floor of each block, or its first row. Blocks of one row are treated as one."""
    blocks = group_by(rows, lambda row: row.block_key)
    baselines: dict[Row, Row] = {}
    for block in [rows] if len(blocks) == len(rows) else blocks:
        for comparable_rows in group_by(block, lambda row: row.comparability_key):
            floors = [row for row in comparable_rows if row.role == "floor"]
            baselines |= dict.fromkeys(comparable_rows, (floors or comparable_rows)[0])
    return baselines


def _parse_selectors(rows: list[Row], selectors: Sequence[str]) -> tuple[str | None, Settings]:
    """Returns the ranker and the formatted settings that the `--baseline` options name."""
    names = {name for row in rows for name in (row.ranker, row.label)}
    ranker, settings = None, {}
    for selector in dict.fromkeys(selectors):
        key, separator, text = selector.partition("=")
        if selector in names:
            if ranker is not None:
                raise UserError(
                    f"--baseline names two rankers, {ranker} and {selector}, but each row has one "
                    "baseline. Keep one, or use `ltr paper`, which tests against several"
                )
            ranker = selector
            continue
        if not (key and separator):
            raise build_unknown_name_error("--baseline", selector, names)
        if key in settings:
            raise UserError(f"--baseline gives {key} two values. Keep one")
        if key not in (varying_keys := list_keys(row.settings for row in rows)):
            raise UserError(
                f"--baseline: {key} does not vary in these runs. Keys that do: "
                f"{', '.join(sorted(varying_keys)) or 'none'}"
            )
        values = {format_value(row.settings[key]) for row in rows if key in row.settings}
        settings[key] = text if text in values else format_value(parse_scalar(text))
        if settings[key] not in values:
            raise build_unknown_name_error(key, text, values)
    return ranker, settings


def assign_selected_baselines(rows: list[Row], selectors: Sequence[str]) -> dict[Row, Row]:
    """For each row, finds the one with the selected ranker and values that is otherwise equal."""
    ranker, settings = _parse_selectors(rows, selectors)

    def is_candidate(row: Row) -> bool:
        return ranker in (None, row.ranker, row.label) and all(
            key in row.settings and format_value(row.settings[key]) == text
            for key, text in settings.items()
        )

    def get_match_key(row: Row, level: _MatchLevel) -> tuple[object, ...]:
        compared = {_MatchLevel.ALL: row.settings, _MatchLevel.RUN: row.run_settings}.get(level, {})
        other_settings = (item for item in compared.items() if item[0] not in settings)
        return level, ranker or row.ranker, *other_settings

    # At level NONE, other keys may change together with the selected ones.
    levels = [level for level in _MatchLevel if settings or level is not _MatchLevel.NONE]
    candidates: dict[tuple[object, ...], list[Row]] = {}
    for candidate in filter(is_candidate, rows):
        for level in levels:
            candidates.setdefault(get_match_key(candidate, level), []).append(candidate)
    if not candidates:
        raise UserError(f"no row has all of {', '.join(selectors)}. Change --baseline")
    baselines = {}
    for row in rows:
        match_keys = (get_match_key(row, level) for level in levels)
        matches = next((candidates[key] for key in match_keys if key in candidates), [])
        if len(matches) > 1:
            choices = format_truncated([format_point(match.settings) for match in matches], 5, "; ")
            raise UserError(f"--baseline fits several rows ({choices}). Add --baseline KEY=VALUE")
        if matches:
            if matches[0].comparability_key != row.comparability_key:
                cause = describe_incomparability(row, matches[0])
                raise UserError(f"{cause}, so no test can pair them")
            baselines[row] = matches[0]
    return baselines
