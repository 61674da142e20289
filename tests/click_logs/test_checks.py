"""Inputs that would give wrong counts: each is resolved, reported or refused."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from ltr_cli.core.errors import UserError
from tests.click_logs.log_fixtures import (
    START_TIME,
    assert_same_traffic,
    count_rows,
    get_counts,
    list_sessions,
    load_log,
    load_train,
    shuffle_rows,
)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("b,1,0", "b,1,2", "line 4, column 'click': '2' is not 0 or 1"),
        ("b,1,0", "b,1,", "line 4, column 'click': an empty cell"),
        ("b,1,0", "b,-1,0", "line 4, column 'position'"),
        ("b,1,0", "b,1.5,0", "line 4, column 'position'"),
        ("b,1,0", "b,2000000000,0", "line 4, column 'position'.*limit of 1,000"),
        ("b,1,0", ",1,0", "line 4, column 'doc'"),
        ("b,1,0", "1.23E+12,1,0", "scientific notation"),
        ("s2", "1.23E+12", "scientific notation"),
        ("b,1,0,20", "b,1,0,cheap", "line 4, column 'price': 'cheap' is not a number"),
        ("position", "slot", "no position column"),
        (",0,", ",1,", "no impression without a click"),
    ],
)
def test_invalid_cell_raises_user_error(old, new, message, small_log):
    Path("log.csv").write_text(Path("log.csv").read_text().replace(old, new))
    with pytest.raises(UserError, match=message):
        load_log(features=["price"])


def add_row(rows, **values):
    return rows.vstack(pl.DataFrame([rows.row(0, named=True) | {"click": 0} | values]))


def test_two_documents_at_one_position_need_a_key(traffic):
    rows = add_row(traffic, doc="ad", position=2)
    with pytest.raises(UserError, match=r"session 's0'.*position 2.*clicks.repeated_positions"):
        load_log(rows)
    assert_same_traffic(
        load_train(rows, repeated_positions="drop"), traffic.filter(pl.col("session") != "s0")
    )
    assert get_counts(load_train(rows, repeated_positions="separate")) == count_rows(rows)


def test_query_repeated_within_visit_is_a_further_view(small_log):
    rows = small_log.with_columns(session=pl.lit("visit"))
    train = load_train(rows)
    assert get_counts(train) == count_rows(rows)
    assert_array_equal(train.log.ranks[train.pages.cells], [1, 2] * 4)
    assert list_sessions(load_train(shuffle_rows(rows))) == list_sessions(train)


def test_click_rows_are_merged_where_the_query_is_the_page(traffic):
    rows = traffic.with_columns(query="session")
    doubled = pl.concat([rows.with_columns(pl.col("click") * 0), rows.filter(click=1)])
    assert_same_traffic(load_train(doubled.drop("session", "user", "time")), rows)


def test_log_without_page_ids_keeps_every_row(traffic):
    rows = pl.concat([traffic, traffic]).drop("session", "user", "time")
    train = load_train(rows)
    assert get_counts(train) == count_rows(rows)
    assert (train.log.query_sessions.sum(), train.has_sessions) == (120, False)


def test_aggregated_log_gives_same_counts(traffic):
    counts = traffic.group_by("query", "doc", "position").agg(
        impressions=pl.len(), clicks=pl.sum("click")
    )
    assert get_counts(load_train(counts)) == count_rows(traffic)


def test_sessions_are_counted_across_gaps(small_log):
    rows = small_log[[0, 1, 3, 4, 5]].with_columns(position=pl.Series([1, 3, 3, 2, 4]))
    assert_array_equal(load_train(rows).log.query_sessions, [3])


@pytest.mark.parametrize("dropped", [[], ["session", "user", "time"]])
def test_stray_zero_position_needs_a_key(traffic, dropped):
    rows = add_row(traffic, doc="ad", position=0).drop(dropped)
    with pytest.raises(UserError, match=r"clicks.first_position"):
        load_log(rows)
    assert get_counts(load_train(rows, first_position=1)) == count_rows(traffic)


@pytest.mark.parametrize("zero_based", [pl.col("user") < "u3", pl.col("session") != "s2"])
def test_origins_mixed_within_a_file_need_a_key(traffic, zero_based):
    traffic = traffic.filter(pl.col("position") <= 4)
    rows = traffic.with_columns(pl.col("position") - zero_based.cast(int))
    with pytest.raises(UserError, match="top position is ambiguous"):
        load_log(rows)
    assert_same_traffic(load_train(rows, first_position="mixed"), traffic)


def test_zero_based_log_may_lack_some_top_rows(traffic):
    rows = traffic[1:]
    assert_same_traffic(load_train(rows.with_columns(pl.col("position") - 1)), rows)


@pytest.mark.parametrize("dropped", [[], ["session", "user", "time"]])
def test_log_of_nearly_only_clicks_is_refused(traffic, dropped):
    rows = pl.concat([traffic.filter(click=1), traffic.filter(click=0).head(4)]).drop(dropped)
    with pytest.raises(UserError, match="almost no impression without a click"):
        load_log(rows)
    with pytest.raises(UserError, match="almost no impression without a click"):
        load_log([traffic.with_columns(pl.col("query") + "x").drop(dropped), rows])


def test_pages_that_end_at_their_last_click_are_refused(traffic):
    last_click = pl.col("position").filter(pl.col("click") == 1).max().over("session")
    load_log(traffic.filter(pl.col("position") <= 4).with_columns(click=pl.col("position") == 4))
    with pytest.raises(UserError, match="ends with a click"):
        load_log(traffic.filter(pl.col("position") <= last_click))


def test_feature_in_two_units_is_refused(traffic):
    price = pl.col("doc").str.slice(1).cast(int) + 5
    is_later = pl.col("time") > pl.median("time")
    load_log(traffic.with_columns(price=price * (1 + is_later)), features="price")
    with pytest.raises(UserError, match="'price' changes by a factor of 100 "):
        load_log(traffic.with_columns(price=price * (1 + 99 * is_later)), features="price")


def test_bots_are_reported_and_excluded(traffic, caplog):
    bot = traffic.head(100).with_columns(
        pl.col("session") + "b", user=pl.lit("crawler"), click=pl.lit(1, pl.Int64)
    )
    rows = traffic.vstack(bot)
    assert_same_traffic(load_train(rows), traffic)
    assert "'crawler'" in caplog.text
    assert_same_traffic(load_train(rows, exclude_bots=False), rows)
    expected = traffic.filter(pl.col("user") != "u1")
    assert_same_traffic(load_train(rows, exclude_users="u1"), expected)


@pytest.mark.parametrize(
    "options",
    [
        {"exclude_users": "u"},
        {"time_format": "%F"},
        {"click_events": "click"},
        {"event_columns": {"doc": "doc"}},
        {"columns": {"doc": "doc", "row": "price"}},
        {"columns": {"page": "absent"}},
        {"segments": "absent"},
        {"split": "time", "seed": 1},
        {"valid": "v.csv", "valid_fraction": 0.5},
        {"test": "t.csv", "test_fraction": 0.5},
        {"test_days": 2, "split": "query"},
    ],
)
def test_key_without_effect_is_refused(small_log, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        load_log(**options)


def generate_irregular_log(rng):
    """Returns rows with random ids, so that positions repeat in every possible way."""
    size = rng.integers(2, 40)
    columns = {
        name: rng.integers(count, size=size)
        for name, count in (("query", 2), ("doc", 4), ("position", 3), ("price", 2))
    }
    optional = {"session": 9, "search_id": 9, "user": 3, "time": 4, "page": 2}
    for name, count in optional.items():
        if rng.random() < 0.5:
            columns[name] = rng.integers(count, size=size)
    if "time" in columns:
        columns["time"] += rng.choice([0, START_TIME])
    return pl.DataFrame(columns | {"click": rng.random(size) < 0.3})


def import_or_refuse(rows, **options):
    try:
        train = load_train(rows, features="price", first_position=0, **options)
    except UserError:
        return None
    sessions = list_sessions(train) if train.has_sessions else None
    features = train.split.documents.features.tolist()
    return get_counts(train), train.log.query_sessions.tolist(), features, sessions


@pytest.mark.parametrize("mode", [None, "merge", "separate", "drop"])
def test_irregular_log_gives_one_result_in_any_row_order(mode):
    rng, imported_count = np.random.default_rng(0), 0
    for seed in range(8):
        rows = generate_irregular_log(rng)
        expected = import_or_refuse(rows, repeated_positions=mode)
        assert import_or_refuse(shuffle_rows(rows, seed), repeated_positions=mode) == expected
        if expected and expected[3]:
            imported_count += 1
            assert all(len({slot[2] for slot in page}) == len(page) for page in expected[3])
    assert imported_count


def add_timestamp_feature(rows):
    return rows.with_columns(listed=pl.col("doc").str.slice(1).cast(pl.Int64) + START_TIME)


def test_log_feature_that_float32_merges_is_refused(traffic):
    with pytest.raises(UserError, match=r"float32 merges .* 'listed'.* such as 1790000000 from"):
        load_log(add_timestamp_feature(traffic), features=["listed"])
    # A timestamp that is constant within each page orders no results.
    load_log(traffic.with_columns(sent=pl.col("time") // 3600 + START_TIME), features=["sent"])


def test_joined_feature_that_float32_merges_is_refused(traffic):
    add_timestamp_feature(traffic.select("doc").unique()).write_csv("items.csv")
    with pytest.raises(UserError, match=r"items\.csv: float32 merges"):
        load_log(traffic, dataset={"train": "items.csv", "columns": {"features": ["listed"]}})


def test_training_sessions_under_new_ids_are_leakage(traffic):
    train = traffic.drop("time", "user")
    copies = train.filter(pl.col("session") >= "s2").with_columns(session="x" + pl.col("session"))
    with pytest.raises(UserError, match="leakage between train and test: 48 sessions"):
        load_log(train, test=shuffle_rows(copies), hold_out=True)
    load_log(train, test=copies.with_columns(pl.col("click").reverse()), hold_out=True)


def test_bot_without_user_id_is_reported(traffic, caplog):
    people = traffic.drop("user")
    load_log(people)
    assert "bot" not in caplog.text
    bot = people.head(100).with_columns(session="b" + pl.col("session"), click=pl.lit(1, pl.Int64))
    load_log(pl.concat([people, bot]))
    assert "every result is clicked" in caplog.text


@pytest.mark.parametrize("letters", ["ft", "NY"])
def test_click_letters_are_booleans(letters, traffic):
    rows = traffic.with_columns(pl.col("click").replace_strict(dict(enumerate(letters))))
    assert_same_traffic(load_train(rows), traffic)


@pytest.mark.parametrize("name", ["search_query", "keyword"])
def test_query_text_outranks_page_view_id(name, traffic):
    assert_same_traffic(
        load_train(traffic.rename({"session": "search_id", "query": name})), traffic
    )


def test_feature_that_is_set_only_on_clicks_is_reported(traffic, caplog):
    rows = traffic.with_columns(size=pl.col("position") % 2, dwell=pl.col("click") * 30)
    load_log(rows, features=["size", "dwell"])
    assert "leakage: dwell is set only on clicked results" in caplog.text


def test_randomised_flag_on_fixed_ranking_is_reported(traffic, caplog):
    rows = traffic.with_columns(randomised=1)
    load_log(rows)
    assert "always have the same position" not in caplog.text
    load_log(rows.with_columns(doc="position"))
    assert "always have the same position" in caplog.text


def test_counts_exported_twice_are_reported(traffic, caplog):
    counts = traffic.group_by("query", "doc", "position").agg(pl.sum("click"), impressions=pl.len())
    load_log(counts)
    assert "exact copy" not in caplog.text
    load_log(pl.concat([counts, counts]))
    assert "exact copy" in caplog.text
