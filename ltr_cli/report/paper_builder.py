"""Arranges runs into the table of `ltr paper`, and tests each column."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from string import ascii_lowercase

from ltr_cli.core.errors import UserError, build_unknown_name_error
from ltr_cli.core.formatting import format_truncated
from ltr_cli.core.progress import log_warning
from ltr_cli.evaluation.significance import holm
from ltr_cli.report.baselines import describe_incomparability
from ltr_cli.report.comparison import log_run_warnings, select_metrics
from ltr_cli.report.entries import Settings, group_by, list_keys, load_entries
from ltr_cli.report.estimates import (
    Estimate,
    PairedTest,
    compute_estimates,
    compute_seed_deviation,
    get_paired_test,
)
from ltr_cli.report.labels import SIGNIFICANCE_LEVEL, get_metric_sign
from ltr_cli.report.paper_table import (
    DATASET_KEY,
    SYNTHETIC_SUFFIX,
    Method,
    PaperCell,
    PaperColumn,
    PaperTable,
)
from ltr_cli.report.rows import Row, pool_entries
from ltr_cli.report.variants import SELECTION_NOTE, select_best_variants
from ltr_cli.sweeps.grid import format_value

_DATASET_KEY_PREFIXES = ("dataset.", "clicks.log", "clicks.valid", "clicks.test", "clicks.columns")
_ROLE_ORDER = ("floor", None, "skyline")


def _get_dataset_name(row: Row) -> str:
    names = row.dataset_names
    if len(row.folds) > 1:
        names = [re.sub(r"-fold\d+(of\d+)?", "", name) for name in names]
    return " + ".join(dict.fromkeys(names))


def _list_varying_keys(groups: list[list[Settings]]) -> list[str]:
    """Returns the keys that have several values within at least one of `groups`."""
    return list_keys(
        [key for key in list_keys(group) if len({repr(item.get(key)) for item in group}) > 1]
        for group in groups
    )


def _simplify_settings(rows: list[Row]) -> list[Row]:
    """Keeps the run settings that vary within a dataset, and ranker settings within a column."""
    datasets = group_by(rows, _get_dataset_name)
    run_keys = _list_varying_keys([[row.run_settings for row in group] for group in datasets])
    variants = group_by(rows, lambda row: (row.ranker, row.block_key, _get_dataset_name(row)))
    ranker_keys = {
        group[0][0].ranker: _list_varying_keys([[r.ranker_settings for r in v] for v in group])
        for group in group_by(variants, lambda variant_rows: variant_rows[0].ranker)
    }
    return [
        replace(
            row,
            run_settings={DATASET_KEY: _get_dataset_name(row)}
            | {key: value for key, value in row.run_settings.items() if key in run_keys},
            ranker_settings={
                key: value
                for key, value in row.ranker_settings.items()
                if key in ranker_keys[row.ranker]
            },
        )
        for row in rows
    ]


def _get_method(row: Row) -> Method:
    return Method(row.ranker, tuple(row.ranker_settings.items()), row.is_oracle, row.role)


def _get_name_index(name: str, display_names: dict[str, str]) -> int:
    """A name that has no display name sorts last."""
    names = [*display_names, name := name.removesuffix(SYNTHETIC_SUFFIX)]
    return names.index(name)


def _order_methods(rows: list[Row], display_names: dict[str, str]) -> list[Method]:
    """Returns the floor, the learners as `display_names` or the specs list them, the skyline."""
    methods = dict.fromkeys(map(_get_method, rows))
    groups = group_by(methods, lambda method: method.ranker)
    return sorted(
        (method for group in groups for method in group),
        key=lambda method: (
            _ROLE_ORDER.index(method.role),
            _get_name_index(method.ranker, display_names),
        ),
    )


def _order_blocks(rows: list[Row], display_names: dict[str, str]) -> list[list[Row]]:
    """Returns the rows of each column, with the columns of one dataset adjacent."""
    datasets = sorted(
        group_by(rows, _get_dataset_name),
        key=lambda group: _get_name_index(_get_dataset_name(group[0]), display_names),
    )
    return [block for group in datasets for block in group_by(group, lambda row: row.block_key)]


def _assign_baseline_letters(methods: list[Method], names: Sequence[str]) -> dict[Method, str]:
    if not names:
        floors = [method for method in methods if method.role == "floor"]
        baselines = (floors or methods[:1]) if len(methods) > 1 else []
    else:
        choices = {name for method in methods for name in (method.ranker, method.label)}
        for name in names:
            if name not in choices:
                raise build_unknown_name_error("--baseline", name, choices)
        baselines = [method for method in methods if {method.ranker, method.label} & set(names)]
    if len(baselines) > len(ascii_lowercase):
        raise UserError(f"{len(baselines)} baselines exceed the limit of {len(ascii_lowercase)}")
    return dict(zip(baselines, ascii_lowercase, strict=False))


def _build_cells(
    rows: list[Row], metric: str, baseline_letters: dict[Method, str], paired_test: PairedTest
) -> dict[Row, PaperCell]:
    """Applies Holm's correction over every test in the column."""
    cells = {
        row: PaperCell(estimate, compute_seed_deviation(row, metric))
        for row, estimate in compute_estimates(rows, {}, metric, paired_test).items()
    }
    p_values: dict[tuple[Row, Row], float] = {}
    for baseline in rows:
        if _get_method(baseline) in baseline_letters:
            # A pair of baselines is tested once.
            others = [
                row for row in rows if row is not baseline and (baseline, row) not in p_values
            ]
            baselines = dict.fromkeys(others, baseline)
            estimates = compute_estimates([baseline, *others], baselines, metric, paired_test)
            for row in others:
                if (p_value := estimates[row].p_value) is not None:
                    p_values[row, baseline] = p_value
    for pair, p_value in zip(p_values, holm(list(p_values.values())), strict=True):
        if p_value < SIGNIFICANCE_LEVEL:
            sign = get_metric_sign(metric)
            worse, better = sorted(pair, key=lambda row: sign * cells[row].estimate.mean)
            cells[better].better_than += baseline_letters.get(_get_method(worse), "")
            cells[worse].worse_than += baseline_letters.get(_get_method(better), "")
    return cells


def _validate_column(rows: list[Row]) -> None:
    for row in rows:
        if row.comparability_key != rows[0].comparability_key:
            raise UserError(
                f"{describe_incomparability(rows[0], row)}, so they cannot share a column. "
                "Finish the sweep, or leave one out"
            )


def _warn_of_unused_names(display_names: dict[str, str], rows: list[Row]) -> None:
    used_names = set()
    for row in rows:
        used_names.update([row.ranker, *row.first_run.metrics[row.ranker], *row.settings])
        used_names.update(
            format_value(value).removesuffix(SYNTHETIC_SUFFIX) for value in row.settings.values()
        )
    if unused_names := [name for name in display_names if name not in used_names]:
        log_warning(
            "these display names match no ranker, dataset, metric or varying key: "
            f"{format_truncated(unused_names, 5)}"
        )


def _set_bounds_to_seed_deviations(table: PaperTable) -> None:
    """Makes the figures show the same spread as the table."""
    for column in table.columns:
        for cell in column.cells.values():
            estimate, deviation = cell.estimate, cell.seed_deviation or 0
            estimate.lower_bound = estimate.mean - deviation
            estimate.upper_bound = estimate.mean + deviation


def build_paper_table(
    paths: Sequence[Path],
    metrics: Sequence[str] = (),
    baselines: Sequence[str] = (),
    test_name: str = "t",
    select_variants: bool = False,
    name_overrides: dict[str, str] | None = None,
) -> PaperTable:
    paired_test = get_paired_test(test_name)
    entries, notes = load_entries(paths)
    display_names = {name: text for entry in entries for name, text in entry.display_names.items()}
    display_names |= name_overrides or {}
    # Specs with different names share a column, so that methods can run in separate sweeps.
    rows = pool_entries(entries, ignored_keys=["name"])
    if select_variants:
        rows = select_best_variants(rows)
        notes.append(SELECTION_NOTE)
    run_keys = list_keys(row.run_settings for row in rows)
    rows = _simplify_settings(rows)
    if hidden_keys := [
        key
        for key in run_keys
        if not key.startswith(_DATASET_KEY_PREFIXES) and all(key not in r.settings for r in rows)
    ]:
        notes.append(f"The datasets also differ in {format_truncated(hidden_keys, 5)}.")
    log_run_warnings(rows)
    _warn_of_unused_names(display_names, rows)
    methods, blocks = _order_methods(rows, display_names), _order_blocks(rows, display_names)
    baseline_letters = _assign_baseline_letters(methods, baselines)
    estimates: dict[str, dict[Row, Estimate]] = {
        metric: {} for metric in select_metrics(rows, metrics)[0]
    }
    columns = []
    for block in blocks:
        _validate_column(block)
        block.sort(key=lambda row: methods.index(_get_method(row)))
        settings = dict(block[0].run_settings)
        dataset = settings.pop(DATASET_KEY)
        for metric, metric_estimates in estimates.items():
            cells = _build_cells(block, metric, baseline_letters, paired_test)
            metric_estimates |= {row: cell.estimate for row, cell in cells.items()}
            cells_by_method = {_get_method(row): cell for row, cell in cells.items()}
            columns.append(PaperColumn(dataset, settings, metric, cells_by_method))
    table = PaperTable(
        methods, columns, baseline_letters, test_name, estimates, display_names, notes
    )
    if table.has_seed_deviations:
        _set_bounds_to_seed_deviations(table)
    return table
