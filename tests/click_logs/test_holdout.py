from datetime import datetime
from pathlib import Path

import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ltr_cli.click_logs.options import LogOptions
from ltr_cli.click_logs.sessions import read_user_sessions
from ltr_cli.core.errors import UserError
from tests.click_logs.log_fixtures import (
    assert_same_traffic,
    get_counts,
    load_log,
    load_train,
    shuffle_rows,
)

TIMES = pl.Series([datetime(2024, month, 13 - month, 9, 30) for month in (3, 3, 1, 1, 2, 2, 1, 1)])


@pytest.mark.parametrize("pattern", [None, "%s", "%Y/%m/%d %H:%M", "%F %T+02:00"])
def test_latest_clicks_are_held_out(pattern, small_log):
    rows = small_log.with_columns(time=TIMES.dt.strftime(pattern) if pattern else TIMES)
    splits = load_log(rows, hold_out=True, split="time").splits
    assert get_counts(splits["test"]) == {("shoes", "a", 1): (1, 1), ("shoes", "b", 2): (1, 0)}
    assert get_counts(splits["valid"]) == {("shoes", "a", 1): (1, 0), ("shoes", "b", 2): (1, 0)}
    assert [split.log.query_sessions.sum() for split in splits.values()] == [2, 1, 1]


@pytest.mark.parametrize("pattern", ["%d/%m/%Y", "%d%m%Y"])
def test_ambiguous_date_matters_only_to_time_split(small_log, pattern):
    rows = small_log.with_columns(time=TIMES.dt.strftime(pattern))
    assert_same_traffic(load_train(rows), small_log)
    with pytest.raises(UserError, match=r"column 'time'.*ambiguous.*time_format"):
        load_log(rows, hold_out=True, split="time")
    splits = load_log(rows, hold_out=True, split="time", time_format=pattern).splits
    assert_same_traffic(splits["test"], small_log.filter(session="s1"))


def test_dates_mixed_with_other_numbers_are_refused(traffic):
    rows = traffic.with_columns(time=pl.when(user="u1").then(46000).otherwise("time"))
    with pytest.raises(UserError, match="one unit"):
        load_log(rows, hold_out=True, split="time")


@pytest.mark.parametrize("options", [{"test_from": "2026-09-23"}, {"test_days": 2}])
def test_date_selects_test_sessions(traffic, options):
    rows = traffic.with_columns(pl.from_epoch("time"))
    assert rows["time"].max().day == 24
    splits = load_log(rows, hold_out=True, **options).splits
    assert_same_traffic(splits["test"], rows.filter(pl.col("time") >= datetime(2026, 9, 23)))
    with pytest.raises(UserError, match="leaves a split empty"):
        load_log(rows, hold_out=True, test_days=9)


def test_daily_files_are_dated_by_name(traffic):
    days = traffic.drop("time").partition_by("user", maintain_order=True)
    for index, day in enumerate(days):
        day.write_csv(f"2026-11-0{index + 1}.csv")
    assert_same_traffic(load_log("2026-*.csv", hold_out=True, test_days=1).splits["test"], days[-1])


def test_held_out_queries_are_disjoint(small_log):
    rows = pl.concat(small_log.with_columns(query=pl.col("query") + str(n)) for n in range(25))
    queries = [set(s.split.query_ids) for s in load_log(rows, hold_out=True).splits.values()]
    assert list(map(len, queries)) == [32, 8, 10]
    assert len(set.union(*queries)) == 50
    assert list(load_log(rows, hold_out=True, test_fraction=0).splits) == ["train", "valid"]


LEAKS = {
    "copy": lambda rows: (rows.drop("time"), shuffle_rows(rows.drop("time"))),
    "one session": lambda rows: (rows.drop("time")[:150], rows.drop("time")[144:]),
    "one session with times": lambda rows: (rows[:150], rows[144:]),
    "split by row": lambda rows: (rows.drop("time")[::2], rows.drop("time")[1::2]),
    "renamed copy": lambda rows: (
        rows.drop("time"),
        rows.drop("time").with_columns(pl.col("session").hash().cast(str)),
    ),
    "renamed part": lambda rows: (rows, rows[150:].with_columns(pl.col("session") + "x")),
    "copy without ids": lambda rows: (rows.drop("session", "user", "time"),) * 2,
}


@pytest.mark.parametrize("leak", LEAKS)
def test_test_session_that_also_trains_is_refused(traffic, leak):
    train, test = LEAKS[leak](traffic)
    with pytest.raises(UserError, match="leakage between train and test"):
        load_log(train, test=test)
    assert "test" in load_log(train, test=test, allow_overlap=True).splits


def test_files_that_each_number_their_sessions_are_not_leakage(traffic):
    number = pl.col("session").str.slice(1).cast(int)
    rows = traffic.drop("time", "user").with_columns(session=number % 30, day=number // 30)
    train, test = rows.partition_by("day")
    assert_same_traffic(load_log(train, test=test).splits["test"], test)


def test_held_out_file_must_keep_some_rows(small_log):
    deep_rows = small_log.with_columns(pl.col("position") + 5)
    with pytest.raises(UserError, match="valid part of the log has no impression left"):
        load_log(valid=deep_rows, top_k=2)


@pytest.mark.parametrize("query", ["shoes", "shoes2"])
def test_labelled_query_in_training_or_validation_is_leakage(small_log, query):
    Path("judged.csv").write_text(f"query,label,price\n{query},1,10\n{query},0,20\n")
    valid = small_log.with_columns(query=pl.col("query") + "2")
    with pytest.raises(UserError, match="leakage"):
        load_log(features="price", valid=valid, dataset={"test": "judged.csv"}, hold_out=True)


def test_logged_propensities_are_averaged_per_cell(small_log):
    rows = small_log.with_columns(p=pl.Series([1.0, 0.5, 1, 0.4, 0.8, 0.3, 1, 0.2]))
    bias = load_train(rows, columns={"propensity": "p"}).logged_bias
    assert_allclose(bias.by_cell, [0.2, 1, 0.9, 0.4, 1, 0.4])
    assert_allclose(bias.examination, [0.95, 0.35])


def test_segments_partition_counts_and_values(traffic):
    device = pl.when(pl.col("user") < "u3").then(pl.lit("mobile"))
    rows = traffic.with_columns(device=device, revenue=pl.col("click") * 2.5)
    train = load_train(rows, segments="device", columns={"value": "revenue"})
    assert train.segment_values == {"device": ["(missing)", "mobile"]}
    mobile = train.select_segment("device", "mobile")
    assert_same_traffic(mobile, rows.filter(device="mobile"))
    assert_allclose(mobile.values, 2.5 * mobile.log.clicks)
    assert_allclose(mobile.squared_values, 2.5**2 * mobile.log.clicks)


def test_user_sessions_have_their_user_and_time(small_log):
    rows = small_log.drop("session").with_columns(
        user=pl.Series(list("uuuuvvuu")), time=pl.Series([5, 5, 3, 3, 5, 5, 9, 9])
    )
    sessions = read_user_sessions(LogOptions(log=rows, features=["price"]))
    assert list(sessions.users) == list("uuuv")
    assert_array_equal(sessions.times, [9, 3, 5, 5])
    assert "".join(sessions.split.doc_ids[sessions.rows]) == "cabaabab"
