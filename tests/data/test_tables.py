import bz2
import gzip
import io

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from ltr_cli.core.errors import UserError
from ltr_cli.data.load import load_dataset, read_split
from ltr_cli.data.options import ColumnOptions, DatasetOptions

CLEAN = "qid,doc_id,label,bm25,price\n007,a,2,0.5,1234.5\n7,b,0,,3\n007,c,1,-2.25,8\n"
FRAME = pl.read_csv(CLEAN.encode(), schema_overrides={"qid": pl.String})


def build_parquet():
    FRAME.write_parquet(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("[é] *.csv", CLEAN),
        ("f.CSV", "\ufeff" + CLEAN.replace("\n", "\r\n").rstrip()),
        ("f.csv", CLEAN.replace("\n", "\r")),
        ("f.tsv", CLEAN.replace(",", "\t")),
        ("f.csv", CLEAN.replace(",", " | ")),
        ("f.csv", "sep=;\n" + CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234")),
        ("f.csv", "Judgments,,,,\nMade on,Monday\n\n" + CLEAN),
        ("f.csv", CLEAN.replace("\n", "\n\n,,,,\n  \n")),
        ("f.csv", "".join(f"{n or ''},{row},\n" for n, row in enumerate(CLEAN.splitlines()))),
        ("f.csv", CLEAN.replace("qid,doc_id,label", "Query ID,DocID,RELEVANCE")),
        ("f.csv", CLEAN.replace(",,", ",#N/A,").replace("1234.5", '"1,234.5"')),
        ("f.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)),
        ("f.csv.bz2", bz2.compress(CLEAN.encode())),
        ("[f].jsonl", FRAME.write_ndjson()),
        ("f.jsonl", "\ufeff" + FRAME.write_ndjson().replace('"7"', "7").replace("\n", "\r\n")),
        ("[f].parquet", build_parquet()),
    ],
    ids=lambda value: ascii(value)[:14],
)
def test_table_variants_parse_equally(write_file, name, content):
    split, columns = read_split(write_file(name, content))
    assert columns.names == ["bm25", "price"]
    assert split.query_ids.tolist() == ["007", "7"]
    assert split.doc_ids.tolist() == ["a", "c", "b"]
    assert split.labels.tolist() == [2, 1, 0]
    assert split.input_rows.tolist() == [0, 2, 1]
    assert_array_equal(split.documents.features, [[0.5, 1234.5], [-2.25, 8], [np.nan, 3]])
    assert split.documents.features.dtype == np.float32
    assert split.documents.features.flags.carray


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Title\n" + CLEAN + "\n8,d,0,O.5,1\n", "line 7, column 'bm25': 'O.5' cannot be read"),
        (CLEAN + "8,d,good,1,1\n", "line 5, column 'label'"),
        (CLEAN + ",d,1,1,1\n", "line 5, column 'qid': an empty cell"),
        (CLEAN + "8,d,1,1,1,1\n" + CLEAN.partition("\n")[2], "line 5: this row has more cells"),
        (CLEAN + "End of report\n", "line 5, .* neither label nor features"),
        (CLEAN + "8,d,1", "cut off"),
        ("qid;label;f\n1;1;1,234\n", "'1,234' cannot be read"),
        ("qid,label,f\n1,1,$5\n1,0,€5\n", "unit changes"),
        (CLEAN.replace("qid", "topic"), "dataset.columns.query"),
        (CLEAN.replace("price", "bm25"), "two columns called 'bm25'"),
        ("1,2,3\n4,5,6\n", "no header"),
        ("", "no header"),
        ("qid,label,f\n", "no data rows"),
        (CLEAN.encode("utf-16"), "Save it as UTF-8"),
    ],
    ids=lambda value: ascii(value)[-14:],
)
def test_invalid_table_error_names_cause(write_file, content, message):
    with pytest.raises(UserError, match=message):
        read_split(write_file("f.csv", content))


@pytest.mark.parametrize(
    "line", ['{"qid": 1, "bm25": NaN}', '{"qid": 1, "bm', "[" * 100_000], ids=len
)
def test_invalid_json_error_names_line(write_file, line):
    with pytest.raises(UserError, match="line 4 is not a JSON object"):
        read_split(write_file("f.jsonl", FRAME.write_ndjson() + line))


def test_outcomes_and_text_are_not_features_unless_named(write_file):
    path = write_file("f.csv", "Topic,stars,click,position,title,new,f\nq,3,1,1,Hello,TRUE,1e999\n")
    options = ColumnOptions(query="topic", label="stars")
    split, columns = read_split(path, options=options)
    assert columns.names == ["new", "f"]
    assert split.documents.features.tolist() == [[1, np.finfo(np.float32).max]]
    named = options.model_copy(update={"features": ["position"]})
    assert read_split(path, options=named)[1].names == ["position"]
    with pytest.raises(UserError, match="is the label"):
        read_split(path, options=options.model_copy(update={"features": ["stars"]}))
    with pytest.raises(UserError, match="Did you mean 'title'"):
        read_split(path, options=options.model_copy(update={"ignore": ["titel"]}))


def test_later_tables_are_matched_by_name(write_file):
    train = write_file("train.csv", "t,g,x,y\na,1,1,2\nb,0,1,2\n")
    test = write_file("test.csv", "y,z,x,g,t\n20,0,10,1,c\n")
    dataset = load_dataset(
        DatasetOptions(train=train, test=test, columns={"query": "t", "label": "g"})
    )
    assert dataset.test.documents.features.tolist() == [[10, 20]]
    new, _ = read_split(write_file("new.csv", "Y,X,T\n4,3,d\n"), dataset.columns)
    assert (new.documents.features.tolist(), new.labels.tolist()) == ([[3, 4]], [-1])
    with pytest.raises(UserError, match="unknown column 'y'"):
        read_split(write_file("new.csv", "t,x\nd,3\n"), dataset.columns)


def test_numbered_columns_match_svmlight_ids(write_file):
    text, table = write_file("f.txt", "1 qid:1 2:5\n"), write_file("f.csv", "qid,f1,f2\n1,0,5\n")
    for trained_on, new in ((text, table), (table, text)):
        assert read_split(new, read_split(trained_on)[1])[0].documents.features.tolist() == [[0, 5]]


def test_expedia_outcomes_are_not_features(public_data):
    options = DatasetOptions(path=public_data / "expedia-icdm2013", columns={"label": "click_bool"})
    dataset = load_dataset(options)
    assert (
        sum(split.documents.query_count for split in (dataset.train, dataset.valid, dataset.test))
        == 412
    )
    assert "price_usd" in dataset.columns.names
    assert not {"position", "booking_bool", "gross_bookings_usd"} & set(dataset.columns.names)
