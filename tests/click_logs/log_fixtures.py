"""Synthetic logs, and the counts to expect from them."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl

from ltr_cli.click_logs.load import import_log
from ltr_cli.click_logs.options import JoinedDatasetOptions, SplitLogOptions

START_TIME = 1_790_000_000
SMALL_LOG = """\
session,query,doc,position,click,price
s1,shoes,a,1,1,10
s1,shoes,b,2,0,20
s2,shoes,b,1,0,20
s2,shoes,a,2,1,10
s3,shoes,a,1,0,10
s3,shoes,b,2,0,20
s4,007,c,1,0,
s4,007,a,2,1,10
"""


def generate_traffic(rng, page_count=60):
    """Returns pages of 4 or 6 results, an hour apart, for 5 queries and 7 users."""
    rows = []
    for page in range(page_count):
        ids = f"s{page}", f"u{rng.integers(7)}", START_TIME + 3600 * page, f"q {rng.integers(5)}"
        for index, doc in enumerate(rng.permutation(8)[: rng.choice([4, 6])]):
            rows.append((*ids, f"d{doc}", index + 1, int(rng.random() < 0.6 / (index + 1))))
    names = ["session", "user", "time", "query", "doc", "position", "click"]
    return pl.DataFrame(rows, names, orient="row")


def load_log(log="log.csv", dataset=None, hold_out=False, **options):
    joined = JoinedDatasetOptions(**dataset) if dataset else None
    return import_log(SplitLogOptions(log=log, **options), joined, hold_out)


def load_train(*arguments, **options):
    return load_log(*arguments, **options).splits["train"]


def list_cell_keys(log_split):
    log, split = log_split.log, log_split.split
    return list(zip(split.query_ids[log.queries], split.doc_ids[log.rows], log.ranks, strict=True))


def get_counts(log_split):
    """Returns {(query, doc, rank): (impressions, clicks)}."""
    log, keys = log_split.log, list_cell_keys(log_split)
    return dict(zip(keys, zip(log.impressions, log.clicks, strict=True), strict=True))


def count_rows(rows):
    """Returns what `get_counts` should give for a flat log."""
    keys = ["query", "doc", "position"]
    shown, clicked = (Counter(r.select(keys).rows()) for r in (rows, rows.filter(click=1)))
    return {key: (count, clicked[key]) for key, count in shown.items()}


def list_sessions(log_split):
    """Returns each session as a list of (query, doc, rank, click)."""
    keys, pages = list_cell_keys(log_split), log_split.pages
    slots = [(*keys[cell], click) for cell, click in zip(pages.cells, pages.clicks, strict=True)]
    return [
        slots[start:stop] for start, stop in zip(pages.offsets, pages.offsets[1:], strict=False)
    ]


def assert_same_traffic(log_split, rows):
    """Compares the counts, the sessions and their number with the flat log `rows`."""
    assert get_counts(log_split) == count_rows(rows)
    pages = rows.sort("position").partition_by("session", "query")
    expected = [page.select("query", "doc", "position", "click").rows() for page in pages]
    assert sorted(list_sessions(log_split)) == sorted(expected)
    assert np.sum(log_split.log.query_sessions) == len(pages)


def shuffle_rows(rows, seed=0):
    return rows.sample(fraction=1, shuffle=True, seed=seed)


def write_json_lines(name, records):
    Path(name).write_text("".join(json.dumps(record) + "\n" for record in records))
    return name
