"""Importing synthetic Parquet logs, against the bare polars query that gives the same counts."""

import sys

import numpy as np
import polars as pl

from benchmarks.measure import WORK_DIRECTORY, Row, run_process

ROWS_PER_QUERY, CANDIDATE_COUNT, PAGE_LENGTH = 2500, 20, 10

# `warm_up` loads libraries and compiled kernels, so that neither side is charged for them.
_SCRIPT = """
import sys, time, polars as pl
{imports}
def count_clicks(log, events=None):
    {statement}
warm_up, paths = sys.argv[1].splitlines(), sys.argv[2].splitlines()
count_clicks(*warm_up)
start, cpu_start = time.perf_counter(), time.process_time()
click_count = count_clicks(*paths)
print(time.perf_counter() - start, time.process_time() - cpu_start, click_count)
"""
IMPORT = _SCRIPT.format(
    imports="from ltr_cli.click_logs.load import import_log\n"
    "from ltr_cli.click_logs.options import SplitLogOptions",
    statement="splits = import_log(SplitLogOptions(log=log, events=events or [])).splits; "
    "return sum(split.log.clicks.sum() for split in splits.values())",
)
BARE_QUERY = _SCRIPT.format(
    imports="",
    statement="rows = pl.scan_parquet(log); "
    "rows = rows.join(pl.scan_parquet(events).unique().with_columns(click=1), "
    "on=['search_id', 'doc'], how='left') if events else rows; "
    "return rows.group_by('query', 'doc', 'position').agg(pl.len(), pl.sum('click'))"
    ".collect(engine='streaming')['click'].sum()",
)


def generate_impressions(row_count, has_text_ids):
    """Pages in random order of query. Each is one of three rotations of the query's candidates."""
    rng, page_count = np.random.default_rng(0), row_count // PAGE_LENGTH
    pages = pl.LazyFrame(
        {
            "page": np.arange(page_count),
            "query": rng.integers(row_count // ROWS_PER_QUERY, size=page_count),
            "shift": rng.integers(3, size=page_count),
        }
    )
    page, query, position = pl.col("page"), pl.col("query"), pl.col("position")
    doc = query * CANDIDATE_COUNT + (position + pl.col("shift")) % CANDIDATE_COUNT
    positions = pl.LazyFrame({"position": np.arange(1, PAGE_LENGTH + 1)})
    return pages.join(positions, how="cross", maintain_order="left").select(
        search_id=pl.format("search-{}", page.hash()) if has_text_ids else page,
        query=pl.format("query {}", query) if has_text_ids else query,
        doc=pl.format("product-{}", doc) if has_text_ids else doc,
        position=position,
        click=((page * PAGE_LENGTH + position).hash() % (3 * position) == 0).cast(pl.Int8),
    )


def write_log(row_count, has_text_ids, has_events):
    """Returns the path of the log, and with `has_events` that of its clicks, one a line."""
    rows = generate_impressions(row_count, has_text_ids)
    tables = {"log": rows}
    if has_events:
        clicks = rows.filter(click=1).select("search_id", "doc")
        tables = {"impressions": rows.drop("click"), "events": clicks}
    paths = []
    for name, table in tables.items():
        path = (
            WORK_DIRECTORY / f"{name}-{row_count}-{'text' if has_text_ids else 'integer'}.parquet"
        )
        if not path.exists():
            table.sink_parquet(path.with_suffix(".part"), mkdir=True)
            path.with_suffix(".part").rename(path)
        paths.append(str(path))
    return "\n".join(paths)


def measure_script(script, arguments):
    """Returns the seconds, CPU seconds, click count and gigabytes of the faster of two runs."""
    processes = [run_process(sys.executable, "-c", script, *arguments) for _ in range(2)]
    return min((*map(float, process.output.split()), process.gigabytes) for process in processes)


def run_benchmark(full):
    row_count = 50_000_000 if full else 5_000_000
    for has_events in (True, False):
        for has_text_ids in (False, True):
            arguments = [
                write_log(count, has_text_ids, has_events) for count in (50_000, row_count)
            ]
            seconds, cpu_seconds, clicks, gigabytes = measure_script(IMPORT, arguments)
            bare_seconds, bare_cpu, bare_clicks, bare_gigabytes = measure_script(
                BARE_QUERY, arguments
            )
            assert clicks == bare_clicks
            yield Row(
                f"Import {row_count:,} synthetic impressions{' and their events' * has_events}, "
                f"{'text' if has_text_ids else 'integer'} ids",
                seconds,
                f"bare polars {'join and ' * has_events}group-by",
                bare_seconds,
                f"{gigabytes:.2f} GB against {bare_gigabytes:.2f} GB; "
                f"{cpu_seconds:.3g} s of CPU against {bare_cpu:.3g} s",
            )
