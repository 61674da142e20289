"""The same traffic gives the same counts and sessions in every shape, format and order."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from ltr_cli.click_logs import log_table
from ltr_cli.core.errors import UserError
from tests.click_logs.log_fixtures import (
    assert_same_traffic,
    generate_traffic,
    list_sessions,
    load_log,
    load_train,
    shuffle_rows,
    write_json_lines,
)

PAGE = ["session", "user", "time", "query"]
ISO_TIME = pl.from_epoch("time").dt.strftime("%Y-%m-%dT%H:%M:%SZ")


def group_pages(rows, *extra_keys):
    pages = rows.sort("position").group_by(*PAGE, *extra_keys).agg("doc", "position", "click")
    return shuffle_rows(pages.sort("session", *extra_keys))


def write_table(rows, name="log.csv", **options):
    writers = {".csv": rows.write_csv, ".jsonl": rows.write_ndjson, ".pq": rows.write_parquet}
    writers[Path(name).suffix](name)
    return {"log": name} | options


def write_events(rows, keys, impression_keys=PAGE):
    clicks = rows.filter(click=1).with_columns(pl.col("time") + 9).select(keys)
    pl.concat([clicks, clicks.head(3)]).write_csv("events.csv")
    impressions = rows.select(*impression_keys, "doc", "position")
    return write_table(impressions, "log.pq", events="events.csv")


def write_click_rows(rows, dropped=()):
    clicks = rows.filter(click=1).with_columns(pl.col("time") + 9)
    return write_table(
        shuffle_rows(
            pl.concat([rows.with_columns(click=0), clicks], how="vertical_relaxed").drop(dropped)
        )
    )


def write_event_stream(rows):
    clicks = rows.filter(click=1).select("session", "doc", event_type=pl.lit("click"))
    shown = rows.drop("click").with_columns(event_type=pl.lit("impression"))
    return write_table(shuffle_rows(pl.concat([shown, clicks], how="diagonal")))


def write_clicked_ids(rows):
    pages = rows.group_by(PAGE).agg(
        results=pl.col("doc").sort_by("position"), clicks=pl.col("doc").filter(pl.col("click") == 1)
    )
    return write_table(pages, "log.jsonl")


def write_clicked_positions(rows, name):
    clicked = pl.col("position").filter(pl.col("click") == 1).alias(name)
    return write_table(rows.group_by(PAGE).agg(pl.col("doc").sort_by("position"), clicked), "l.pq")


def write_lists_as_text(rows):
    pages = group_pages(rows).drop("position").to_dicts()
    text = [page | {"doc": str(page["doc"]), "click": json.dumps(page["click"])} for page in pages]
    return write_table(pl.DataFrame(text))


def write_objects(rows):
    results = pl.struct(id="doc", clicked=pl.col("click") == 1).sort_by("position")
    return write_table(rows.group_by(PAGE).agg(results=results).drop("session"), "log.jsonl")


def write_ubi(rows, page_size=10):
    rows = rows.with_columns(page=(pl.col("position") - 1) // page_size)
    rows = rows.with_columns(pl.col("time") + 30 * pl.col("page"))
    queries = group_pages(rows).select(
        query_id="session",
        client_id="user",
        user_query="query",
        query=pl.lit("the request body"),
        timestamp=ISO_TIME,
        query_response_hit_ids="doc",
    )
    attributes = pl.struct(
        object=pl.struct(object_id="doc"), position=pl.struct(ordinal="position")
    )
    events = pl.concat(
        selected.select(
            action_name=pl.lit(action),
            query_id="session",
            session_id="user",
            timestamp=ISO_TIME,
            event_attributes=attributes,
        )
        for action, selected in (("click", rows.filter(click=1)), ("hover", rows.head(9)))
    )
    events.write_ndjson("events.jsonl")
    return write_table(queries, "queries.jsonl", events="events.jsonl")


def build_metarank_events(rows):
    rankings = [
        {"event": "ranking", "id": page["session"], "timestamp": page["time"] * 1000}
        | {"user": page["user"], "session": "visit", "items": [{"id": d} for d in page["doc"]]}
        | {"fields": [{"name": "size", "value": 2}, {"name": "query", "value": page["query"]}]}
        for page in group_pages(rows).to_dicts()
    ]
    return rankings + [
        {"event": "interaction", "id": "e", "timestamp": str(row["time"] * 1000 + 5)}
        | {"ranking": row["session"], "type": "click", "item": row["doc"]}
        for row in rows.filter(click=1).to_dicts()
    ]


def write_daily_files(rows, log="days"):
    for index, day in enumerate(rows.iter_slices(100)):
        Path(f"days/day={index}").mkdir(parents=True)
        write_table(day, f"days/day={index}/part{('.csv', '.pq', '.jsonl')[index % 3]}")
    Path("days/_SUCCESS").touch()
    Path("days/day=0/part.jsonl").touch()
    return {"log": log}


def paginate(rows, restarts=True, first_page=1):
    page = (pl.col("position") - 1) // 2
    position = pl.col("position") - 2 * page * restarts
    return rows.with_columns(pl.col("time") + 30 * page, page=page + first_page, position=position)


def write_mixed_origins(rows):
    is_app = pl.col("user") < "u3"
    rows.filter(is_app).with_columns(pl.col("position") - 1).write_csv("app.csv")
    rows.filter(~is_app).write_csv("web.csv")
    return {"log": ["web.csv", "app.csv"]}


def write_reused_ids(rows):
    number = pl.col("session").str.slice(1).cast(int)
    for (day,), part in rows.with_columns(day=number // 30, session=number % 30).group_by("day"):
        part.drop("time", "user").write_csv(f"day{day}.csv")
    return {"log": "day*.csv"}


SHAPES = {
    "flat": write_table,
    "data frame": lambda rows: {"log": rows},
    "records": lambda rows: {"log": rows.to_dicts()},
    "reversed columns": lambda rows: write_table(rows.select(rows.columns[::-1]), "log.jsonl"),
    "from zero": lambda rows: write_table(rows.with_columns(pl.col("position") - 1), "l[o]g.pq"),
    "padded ids": lambda rows: write_table(
        rows.with_columns(
            pl.col("session", "query", "doc") + pl.Series(np.resize(["", " ", "\u200b"], len(rows)))
        )
    ),
    "user and time": lambda rows: write_table(rows.drop("session")),
    "visits": lambda rows: write_table(rows.with_columns(session="user").drop("user")),
    "a time for each row": lambda rows: write_table(
        rows.with_columns(pl.col("time") + pl.col("position")).drop("session")
    ),
    "query_id of a page": lambda rows: write_table(
        rows.rename({"session": "query_id"}).drop("user", "time")
    ),
    "page as an id": lambda rows: write_table(
        rows.with_columns(page=pl.col("session").str.slice(1)).drop("session", "user", "time")
    ),
    "exported twice": lambda rows: write_table(pl.concat([rows, rows]).drop("time")),
    "some rows twice": lambda rows: write_table(pl.concat([rows, rows.head(20)])),
    "click rows": write_click_rows,
    "click rows without times": lambda rows: write_click_rows(rows, "time"),
    "click rows by user": lambda rows: write_click_rows(rows, "session"),
    "event stream": write_event_stream,
    "events": lambda rows: write_events(rows, ["session", "doc"]),
    "events by position": lambda rows: write_events(rows, ["session", "position"]),
    "events by user": lambda rows: write_events(rows, ["user", "time", "doc"], PAGE[1:]),
    "events by impression": lambda rows: write_events(
        rows.with_row_index("impression_id"), ["impression_id"], [*PAGE, "impression_id"]
    ),
    "lists": lambda rows: write_table(group_pages(rows), "log.jsonl"),
    "lists without ids": lambda rows: write_table(
        group_pages(rows).select("query", "doc", "click"), "log.pq"
    ),
    "lists in visits": lambda rows: write_table(
        group_pages(rows).with_columns(session="user").drop("time"), "log.pq"
    ),
    "lists as text": write_lists_as_text,
    "clicked ids": write_clicked_ids,
    "clicked positions": lambda rows: write_clicked_positions(rows, "clicks"),
    "clicked positions from zero": lambda rows: write_clicked_positions(
        rows.with_columns(pl.col("position") - 1), "clicked_positions"
    ),
    "objects": write_objects,
    "ubi": write_ubi,
    "ubi with pages": lambda rows: write_ubi(rows, page_size=2),
    "metarank": lambda rows: {"log": write_json_lines("m.jsonl", build_metarank_events(rows))},
    "directory": write_daily_files,
    "glob": lambda rows: write_daily_files(rows, "days/*/part.*"),
    "mixed origins": write_mixed_origins,
    "reused ids": write_reused_ids,
    "restarting pages": lambda rows: write_table(paginate(rows)),
    "continuing pages": lambda rows: write_table(paginate(rows, False, first_page=0)),
    "pages by time": lambda rows: write_table(paginate(rows).drop("page")),
    "date and time of day": lambda rows: write_table(
        rows.with_columns(
            date=pl.from_epoch("time").dt.date(), time=pl.from_epoch("time").dt.strftime("%T")
        ).drop("session")
    ),
    "offsets": lambda rows: write_table(
        paginate(rows, first_page=0).with_columns(offset=2 * pl.col("page")).drop("page")
    ),
    "paginated lists": lambda rows: write_table(
        group_pages(paginate(rows), "page").drop("position"), "log.jsonl"
    ),
}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("shape", SHAPES)
def test_shape_gives_same_counts_and_sessions(shape, seed, monkeypatch):
    rows = generate_traffic(np.random.default_rng(seed))
    if seed:
        monkeypatch.setattr(log_table, "BATCH_VALUE_COUNT", 2000)
        rows = shuffle_rows(rows, seed)
    assert_same_traffic(load_train(**SHAPES[shape](rows)), rows)


@pytest.mark.parametrize("split", ["query", "time"])
@pytest.mark.parametrize("price", [pl.col("doc").hash() % 9, pl.col("time").hash() % 9])
def test_splits_ignore_row_order_and_session_ids(traffic, split, price):
    rows = traffic.with_columns(price=price)
    renamed = shuffle_rows(rows.with_columns(pl.col("session").hash()))
    first, second = (
        load_log(log, hold_out=True, split=split, features="price").splits
        for log in (rows, renamed)
    )
    assert list(first) == ["train", "valid", "test"]
    for name, expected in first.items():
        assert_array_equal(second[name].split.documents.features, expected.split.documents.features)
        for array in ("rows", "ranks", "impressions", "clicks", "query_sessions"):
            assert_array_equal(getattr(second[name].log, array), getattr(expected.log, array))
        assert_array_equal(second[name].pages.cells, expected.pages.cells)
        assert_array_equal(second[name].pages.clicks, expected.pages.clicks)


def test_metarank_features_are_those_known_at_each_ranking(traffic):
    rows = traffic.filter(pl.col("session").is_in(["s0", "s1"])).with_columns(query=pl.lit("q"))
    updates = [
        {"event": "item", "item": f"d{doc}", "timestamp": (rows["time"].min() + delay) * 1000}
        | {"fields": [{"name": "price", "value": price}, {"name": "tags", "value": ["a"]}]}
        for doc in range(8)
        for delay, price in ((-5, 1), (5, 2), (9999, 3))
    ]
    log = write_json_lines("m.jsonl", build_metarank_events(rows) + updates)
    split = load_train(log, features=["price", "size"]).split
    expected = np.repeat([[1, 2], [2, 2]], rows.group_by("session").len().sort("session")["len"], 0)
    assert_array_equal(split.documents.features, expected)


def test_empty_pages_are_counted(caplog):
    pages = [("a", ["x", "y"], [1, 0]), ("a", [], []), ("", ["x"], [0]), ("b", None, None)]
    log = pl.DataFrame(pages, ["query", "doc", "click"], orient="row")
    assert list_sessions(load_train(log)) == [[("a", "x", 1, 1), ("a", "y", 2, 0)]]
    assert "3 pages with no results or no query" in caplog.text


def test_misaligned_lists_raise_user_error(traffic):
    pages = group_pages(traffic).with_row_index()
    clicks = pl.when(pl.col("index") == 4).then(pl.col("click").list.head(2)).otherwise("click")
    with pytest.raises(UserError, match=r"row 5, column 'click'.*one value for each result"):
        load_log(pages.with_columns(click=clicks))


def test_pages_in_unknown_order_are_refused(traffic):
    with pytest.raises(UserError, match=r"clicks.columns.page;"):
        load_log(paginate(traffic).drop("page", "time"))


def test_click_flag_of_a_page_is_not_that_of_its_results(traffic):
    with pytest.raises(UserError, match="no click column"):
        load_log(group_pages(traffic).with_columns(pl.col("click").list.max()))


def test_single_clicked_id_is_joined_and_misses_are_counted(caplog):
    log = {"query": ["q"] * 3, "doc": [["a", "b"]] * 3, "clicked_doc": ["b", None, "z"]}
    assert_array_equal(load_train(log).log.clicks, [0, 1])
    assert "1 clicks are on results that the page did not show" in caplog.text


def test_query_id_that_recurs_stays_the_query(traffic):
    rows = traffic.with_columns(query_id=pl.col("query").str.slice(2)).drop("session", "user")
    assert list(load_train(rows).split.query_ids) == list("01234")


def test_page_column_of_documents_is_not_pagination(traffic):
    rows = traffic.with_columns(page=pl.col("doc").str.slice(1))
    assert_same_traffic(load_train(rows), traffic)
