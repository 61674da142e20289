"""The tables of `ltr list` and `ltr show`."""

from collections import Counter
from collections.abc import Iterator
from math import isnan
from pathlib import Path
from typing import Any

from ltr_cli.core.errors import UserError
from ltr_cli.core.progress import log_warning
from ltr_cli.report.labels import format_dataset_name
from ltr_cli.runs.directory import Run
from ltr_cli.runs.results import ReportTable
from ltr_cli.sweeps.directory import Sweep, find_results
from ltr_cli.sweeps.grid import format_value

_LISTING_HEADER = ["folder", "name", "kind", "dataset", "created", "content"]
"""Also the keys of `ltr list --json`."""


def _build_listing_row(result: Run | Sweep) -> list[Any]:
    if isinstance(result, Run):
        name, kind = result.spec["name"], result.summary["kind"]
        dataset, created = format_dataset_name(result), result.provenance["created"]
        content = ", ".join(result.metrics)
    else:
        runs, grid = list(result.list_runs().values()), result.manifest["grid"]
        name, kind, created = result.manifest["name"], "sweep", result.manifest["created"]
        dataset = ", ".join(dict.fromkeys(map(format_dataset_name, runs[:1] + runs[-1:])))
        content = f"{len(runs):,} of {len(result.cells):,} cells: {', '.join(grid) or 'no grid'}"
    return [str(result.path), name, kind, dataset, created, content]


def build_listing_table(directory: Path) -> ReportTable:
    """Oldest first. A damaged run gives a warning instead of a row."""
    rows = []
    for result in find_results(directory):
        try:
            rows.append(_build_listing_row(result))
        except (UserError, OSError) as error:
            log_warning(str(error))
    rows.sort(key=lambda row: row[_LISTING_HEADER.index("created")])
    return ReportTable(f"{len(rows):,} in {directory}", _LISTING_HEADER, rows, len(_LISTING_HEADER))


def build_cell_table(sweep: Sweep) -> ReportTable:
    states = {name: sweep.get_cell_state(name) for name in sweep.cells}
    counts = Counter(state.partition(":")[0] for state in states.values())
    summary = ", ".join(f"{count:,} {state}" for state, count in counts.items())
    rows: list[list[Any]] = [[name, state] for name, state in states.items()]
    return ReportTable(f"{sweep.manifest['name']}: {summary}", ["cell", "state"], rows, labels=2)


def _list_metric_values(run: Run, ranker: str, metric: str) -> list[float | None]:
    if metric not in run.metrics[ranker]:
        return [None] * len(run.query_ids)
    return [None if isnan(value) else value for value in run.per_query(ranker, metric).tolist()]


def iterate_per_query_rows(result: Run | Sweep) -> Iterator[list[Any]]:
    """Yields a header, then a row for each run, ranker and query. Holds one run in memory."""
    if isinstance(result, Run):
        keys, runs, points = [], {"": result}, {}
    else:
        keys, runs, points = list(result.manifest["grid"]), result.list_runs(), result.cells
    metrics = dict.fromkeys(
        metric for run in runs.values() for means in run.metrics.values() for metric in means
    )
    yield [*keys, "ranker", "query", *metrics]
    for cell_name in list(runs):
        run = runs.pop(cell_name)
        point = [format_value(points[cell_name][key]) for key in keys]
        for ranker in run.metrics:
            columns = [_list_metric_values(run, ranker, metric) for metric in metrics]
            for values in zip(run.query_ids.tolist(), *columns, strict=True):
                yield [*point, ranker, *values]
