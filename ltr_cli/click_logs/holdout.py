"""Selects the validation and test clicks of a log, by query or by time."""

import numpy as np
import polars as pl

from ltr_cli.click_logs.encoding import sum_groups
from ltr_cli.click_logs.impressions import Impressions
from ltr_cli.click_logs.log_table import SPLIT_NAMES, TEST, TRAIN, VALID
from ltr_cli.click_logs.options import DEFAULT_FRACTION, SplitLogOptions
from ltr_cli.core.arrays import Ints
from ltr_cli.core.errors import UserError
from ltr_cli.core.progress import log_info
from ltr_cli.data.splitting import split_ids
from ltr_cli.io.times import compute_test_start, format_time


def get_holdout_fractions(options: SplitLogOptions, has_labels: bool) -> dict[int, float]:
    """Returns the share of the remaining clicks that each split without files takes, in order."""
    fractions = {}
    has_test_date = options.test_from or options.test_days
    if options.test_fraction:
        fractions[TEST] = options.test_fraction
    elif options.test_fraction is None and not (options.test or has_labels or has_test_date):
        fractions[TEST] = DEFAULT_FRACTION
    if not options.valid:
        fractions[VALID] = options.valid_fraction
    return fractions


def split_by_query(records: pl.DataFrame, fractions: dict[int, float], seed: int) -> pl.Series:
    """Returns each record's split, with random queries of the training period held out."""
    splits = records["period"].to_numpy(writable=True)
    training_records = np.flatnonzero(splits == TRAIN)
    queries = records["query"].to_numpy()[training_records]
    if (query_count := len(np.unique(queries))) <= len(fractions):
        keys = " and ".join(f"clicks.{SPLIT_NAMES[split]}" for split in fractions)
        raise UserError(
            f"the log has too few queries ({query_count}) to hold some out. Set clicks.split to "
            f"time, or name files in {keys}"
        )
    named_fractions = {SPLIT_NAMES[split]: fraction for split, fraction in fractions.items()}
    for name, indices in split_ids(queries, named_fractions, seed).items():
        splits[training_records[indices]] = SPLIT_NAMES.index(name)
    return pl.Series("split", splits)


def split_by_time(
    impressions: Impressions, options: SplitLogOptions, fractions: dict[int, float]
) -> tuple[Ints, list[int]]:
    """Returns each row's split, and the splits that were held out. Pages are never divided."""
    rows = impressions.rows
    if impressions.has_sessions:
        times, splits = impressions.compute_page_times(), impressions.pages["split"].copy()
        weights = sum_groups(rows["page"], None, impressions.page_count)
    else:
        times, splits = rows["time"], impressions.pages["split"][rows["page"]]
        weights = rows.get("impressions", np.broadcast_to(1, times.shape))
    is_divided = (splits == TRAIN) & (weights > 0)
    counts = pl.DataFrame({"time": times[is_divided], "weight": weights[is_divided]})
    counts = counts.group_by("time").sum().sort("time")
    starts = {}
    if options.test_from or options.test_days:
        test_keys = options.test_from, options.test_days
        starts[TEST] = compute_test_start(counts["time"].to_numpy(), *test_keys, "clicks")
        counts = counts.filter(pl.col("time") < starts[TEST])
    if len(counts) <= len(fractions):
        raise UserError(
            f"the log has only {len(counts)} distinct times to train on, too few to hold out the "
            "latest. Set clicks.split to query"
        )
    later_shares = counts["weight"].cum_sum(reverse=True).to_numpy() / counts["weight"].sum()
    stop, held_out_share = len(counts), 0.0
    for index, (split, fraction) in enumerate(fractions.items()):
        held_out_share += fraction * (1 - held_out_share)
        closest = np.abs(later_shares - held_out_share).argmin()
        stop = int(np.clip(closest, len(fractions) - index, stop - 1))
        starts[split] = counts["time"][stop]
    for split, start in sorted(starts.items()):
        splits[is_divided & (times >= start)] = split
        log_info(f"The {SPLIT_NAMES[split]} clicks start at {format_time(start)}")
    return splits[rows["page"]] if impressions.has_sessions else splits, list(starts)
