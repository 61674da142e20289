from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from ltr_cli.core.errors import UserError
from tests.click_logs.log_fixtures import (
    count_rows,
    get_counts,
    load_log,
    load_train,
    write_json_lines,
)


def write_files(**contents):
    for name, content in contents.items():
        Path(f"{name}.csv").write_text(content)
    return [f"{name}.csv" for name in contents]


@pytest.mark.parametrize("name", ["click", "Position"])
def test_outcome_is_never_a_feature(name, small_log):
    with pytest.raises(UserError, match="cannot be a feature"):
        load_log(features=["price", name])
    with pytest.raises(UserError, match="cannot be a feature"):
        load_log(dataset={"train": "log.csv", "columns": {"features": ["price", name]}})


@pytest.mark.parametrize(
    ("table", "features", "message"),
    [
        ("doc,stars\na,1\n", None, "choose the features"),
        ("doc,stars\na,1\n", ["stars", "stras"], "unknown column 'stras'"),
        ("doc,stars\na,1\nb,2\nb,3\n", "stars", "rows 2 and 3 .* same key"),
        ("query,doc,stars\nshoes,a,1\nshoes,a,2\n", "stars", "same key|twice|different"),
        ("doc,stars\nz,1\n", "stars", "no row of the log matches"),
        ("name,stars\na,1\n", "stars", "no id to join by"),
        ("query,stars\n7,1\nshoes,2\n", "stars", "leading zeros"),
    ],
)
def test_unusable_feature_table_raises_user_error(small_log, table, features, message):
    with pytest.raises(UserError, match=message):
        load_log(dataset={"train": write_files(f=table), "columns": {"features": features}})


def test_svmlight_joins_by_id_and_counts_misses(small_log, caplog):
    Path("f.txt").write_text(
        "3 qid:shoes 1:5 #docid = z\n0 qid:shoes 1:6 #docid = a\n1 qid:007 1:7 #docid = a\n"
    )
    train = load_train(dataset={"train": "f.txt"})
    assert get_counts(train) == count_rows(small_log.filter(doc="a"))
    assert list(train.split.doc_ids[~train.log.shown]) == ["z"]
    sessions = dict(zip(train.split.query_ids, train.log.query_sessions, strict=True))
    assert sessions == {"shoes": 3, "007": 1}
    assert (train.split.labels < 0).all()
    assert "4 of the log's 8 rows, with 0 clicks, match no features" in caplog.text


def test_join_uses_row_numbers_only_on_request():
    Path("f.txt").write_text("3 qid:q 1:5\n0 qid:q 1:6\n")
    log = {"query": ["q", "q"], "doc": [1, 0], "position": [1, 2], "click": [1, 0]}
    with pytest.raises(UserError, match=r"no document ids.*clicks.columns.row"):
        load_log(log, {"train": "f.txt"})
    for train in (
        load_train(log, {"train": "f.txt"}, columns={"row": "doc"}),
        load_train(log | {"row": log["doc"]}, {"train": "f.txt"}),
    ):
        assert train.split.documents.features[train.log.rows[train.log.clicks > 0]] == 6


def test_tables_with_different_keys_are_combined(small_log, caplog):
    paths = write_files(
        documents="sku,stars\nc,3\nb,2\na,1\n",
        queries="query,length\nshoes,5\n007,3\n",
        pairs="query,doc,bm25\nshoes,a,7\nshoes,b,8\n007,a,9\n",
    )
    dataset = {"train": paths, "columns": {"features": ["bm25", "length", "stars"]}}
    imported = load_log(dataset=dataset, features="price")
    assert imported.columns.names == ["price", "stars", "length", "bm25"]
    expected = [[10, 1, 3, 9], [np.nan, 3, 3, np.nan], [10, 1, 5, 7], [20, 2, 5, 8]]
    assert_array_equal(imported.splits["train"].split.documents.features, expected)
    assert "1 of the log's rows match no row of pairs.csv" in caplog.text
    assert set(imported.checksums) == {"log.csv", *paths}


def test_user_features_stay_with_their_sessions(small_log):
    rows = small_log.filter(query="shoes").with_columns(user=pl.Series(list("uuvvww")))
    paths = write_files(users="user,age\nu,20\nv,30\n", visits="user,doc,visits\nv,b,4\n")
    train = load_train(rows, {"train": paths, "columns": {"features": ["age", "visits"]}})
    missing = np.nan
    expected = [[20, missing]] * 2 + [[30, missing], [30, 4]] + [[missing, missing]] * 2
    assert_array_equal(train.split.documents.features, expected)


def test_document_without_features_is_left_out(small_log):
    dataset = {
        "train": write_files(f="doc,size\n a,1\nb\u200b,2\n"),
        "columns": {"features": "size"},
    }
    imported = load_log(dataset=dataset)
    assert get_counts(imported.splits["train"]) == count_rows(
        small_log.filter(pl.col("doc") != "c")
    )
    assert imported.statistics.unmatched == 1


def test_categories_are_shared_by_all_files(small_log):
    rows = small_log.with_columns(brand=pl.col("doc").replace({"a": "x", "b": "y", "c": "z"}))
    imported = load_log([rows[:6], rows[6:]], features=["brand"])
    assert imported.columns.categories == {"brand": ["x", "y", "z"]}
    assert_array_equal(imported.splits["train"].split.documents.features, np.eye(3)[[0, 2, 0, 1]])


def test_list_column_is_a_feature_vector(small_log):
    imported = load_log(small_log.with_columns(v=pl.concat_list("price", 2)), features="v")
    assert imported.columns.names == ["v_0", "v_1"]
    assert_array_equal(imported.splits["train"].split.documents.features[-1], [20, 2])


def test_solr_features_in_the_log_need_no_key(small_log):
    logged = pl.format("price={},brand=x=1", pl.col("price").cast(str).fill_null("NaN"))
    imported = load_log(small_log.with_columns(logged.alias("[features]")).drop("price"))
    assert imported.columns.names == ["brand=x", "price"]
    expected = [[1, 10], [1, np.nan], [1, 10], [1, 20]]
    assert_array_equal(imported.splits["train"].split.documents.features, expected)


def build_opensearch_hit(row):
    entry = {"name": "price"} | ({"value": row["price"]} if row["price"] else {})
    return {"_id": row["doc"], "_source": {"rank": 9}, "fields": {"_ltrlog": [{"log": [entry]}]}}


@pytest.mark.parametrize("layout", ["solr rows", "hits by page", "responses", "responses as log"])
def test_engine_feature_log_is_joined_without_keys(small_log, layout):
    log, rows = small_log.drop("price").rename({"session": "query_id"}), small_log.to_dicts()
    responses = [
        {"query_id": page["session"][0], "query": page["query"][0]}
        | {"hits": {"hits": list(map(build_opensearch_hit, page.to_dicts()))}}
        for page in small_log.partition_by("session")
    ]
    records = {
        "solr rows": [
            {"user_query": r["query"], "id": r["doc"], "[features]": f"price={r['price'] or 0}"}
            for r in rows
        ],
        "hits by page": [{"query_id": r["session"]} | build_opensearch_hit(r) for r in rows],
    }.get(layout, responses)
    path = write_json_lines("features.jsonl", records)
    if layout == "responses as log":
        train = load_train(path, events=log.filter(click=1).select("query_id", "doc"))
    else:
        train = load_train(log, {"train": path})
    assert get_counts(train) == count_rows(small_log)
    assert_array_equal(train.split.documents.features[:, 0], [10, 0, 10, 20])


def test_changing_features_stay_with_their_session(small_log, caplog):
    rows = small_log.with_columns(time=pl.col("session").str.slice(1).cast(int))
    rows[3, "price"] = 40
    train = load_train(rows, features=["price"])
    assert_array_equal(train.split.documents.features[2:, 0], [10, 20, 40, 20, 10, 20])
    assert_array_equal(train.log.query_sessions, [1, 1, 1, 1])
    assert_array_equal(train.pooled.query_sessions, [1, 3])
    assert_array_equal(train.pooled.impressions, [1, 1, 2, 1, 1, 2])
    train = load_train(rows, features=["price"], average_features=True)
    assert_array_equal(train.split.documents.features[2:, 0], [20, 20])
    caplog.clear()
    train = load_train(rows.drop("session", "time"), features=["price"])
    assert_array_equal(train.split.documents.features[2:, 0], [20, 20])
    assert "are averaged" in caplog.text


def test_one_long_id_does_not_widen_the_others(small_log):
    ids = load_train(small_log.with_columns(pl.col("doc").replace("c", "c" * 900))).split.doc_ids
    assert "c" * 900 in ids
    assert ids.nbytes < 900
