"""Every file format and in-memory table gives the same cells, roles and ids."""

import bz2
import gzip
import lzma
import sys
import uuid
from compression import zstd

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ltr_cli.core.errors import UserError
from ltr_cli.io.formats import detect_format
from ltr_cli.io.ids import normalise_id_series, validate_id_join, validate_ids
from ltr_cli.io.nested import expand_nested_columns
from ltr_cli.io.roles import has_header, resolve_roles
from ltr_cli.io.tables import open_table

WRITERS = {
    "t.csv": pl.DataFrame.write_csv,
    "t.tsv": lambda frame, path: frame.write_csv(path, separator="\t", line_terminator="\r\n"),
    "de.csv": lambda frame, path: frame.write_csv(path, separator=";", decimal_comma=True),
    "q.csv": lambda frame, path: frame.write_csv(path, quote_style="always", include_bom=True),
    "t.jsonl": pl.DataFrame.write_ndjson,
    "lines.json": pl.DataFrame.write_ndjson,
    "t.json": pl.DataFrame.write_json,
    "t.parquet": pl.DataFrame.write_parquet,
    "part-0": pl.DataFrame.write_parquet,
    "t.feather": lambda frame, path: frame.write_ipc(path, compression="zstd"),
    "t.arrows": pl.DataFrame.write_ipc_stream,
}
CONVERTERS = [
    pl.DataFrame.lazy,
    pl.DataFrame.to_pandas,
    pl.DataFrame.to_arrow,
    pl.DataFrame.to_dicts,
    lambda frame: frame.to_dict(as_series=False),
    lambda frame: frame.to_pandas().set_index("Query ID"),
    lambda frame: frame.to_pandas().convert_dtypes(),
]
COMPRESSORS = {".gz": gzip, ".bz2": bz2, ".xz": lzma, ".zst": zstd}


def generate_frame(seed):
    rng = np.random.default_rng(seed)
    frame = pl.DataFrame(
        {
            "Query ID": rng.choice(["007", "red, shoes", 'a "b"', "é", "#1"], 30),
            "doc_id": rng.integers(10**17, 10**18, 30),
            "GRADE": rng.integers(0, 5, 30),
            "price": pl.Series(rng.normal(size=30).round(2)).scatter(3, None),
        }
    )
    return frame.select(rng.permutation(frame.columns).tolist())


def parse_rows(source):
    table = open_table(source)
    columns = resolve_roles(table, dict.fromkeys(["query", "doc", "label"]), "columns")
    ids = map(table.parse_id, [columns["query"], columns["doc"]])
    numbers = (table.parse_number(name).fill_nan(None) for name in [columns["label"], "price"])
    return table.collect(table.rows.select(*ids, *numbers)).rows()


def get_expected_rows(frame):
    return frame.select("Query ID", pl.col("doc_id").cast(pl.String), "GRADE", "price").rows()


@pytest.mark.parametrize(("seed", "name"), list(enumerate(WRITERS)))
def test_file_format_and_compression_do_not_change_rows(tmp_path, seed, name):
    frame, path = generate_frame(seed), tmp_path / name
    WRITERS[name](frame, path)
    assert parse_rows(path) == get_expected_rows(frame)
    for suffix, compressor in COMPRESSORS.items():
        compressed_path = tmp_path / f"[a]*{name}{suffix}"
        compressed_path.write_bytes(compressor.compress(path.read_bytes()))
        assert parse_rows(compressed_path) == get_expected_rows(frame)


@pytest.mark.parametrize(("seed", "convert"), list(enumerate(CONVERTERS)))
def test_in_memory_table_matches_file(seed, convert):
    frame = generate_frame(seed)
    assert parse_rows(convert(frame)) == get_expected_rows(frame)


def test_mixed_python_objects_are_parsed_like_csv_cells():
    table = open_table(pd.DataFrame({"qid": [1, "1", 1.0], "x": [pd.NA, np.float32(0.5), 2]}))
    rows = table.collect(table.rows.select(table.parse_id("qid"), table.parse_number("x")))
    assert rows.fill_nan(None).rows() == [("1", None), ("1", 0.5), ("1", 2)]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (np.zeros((2, 2)), "got ndarray"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "two columns called 'a'"),
        ({"a": [1], "b": [1, 2]}, "one length"),
    ],
)
def test_invalid_in_memory_table_raises_user_error(source, message):
    with pytest.raises(UserError, match=message):
        open_table(source)


def test_extension_and_binary_columns_become_plain_types(tmp_path):
    identifier = uuid.UUID(int=2**127 + 5)
    tagged = pa.field("stock", pa.int64(), metadata={"ARROW:extension:name": "vendor:integer"})
    schema = pa.schema([tagged, ("qid", pa.uuid()), ("doc", pa.binary())])
    columns = {"stock": [3], "qid": [identifier.bytes], "doc": [b"d1"]}
    pq.write_table(pa.table(columns, schema), tmp_path / "t.parquet")
    table = open_table(tmp_path / "t.parquet")
    assert table.collect(table.rows.select(*columns)).rows() == [(3, str(identifier), "d1")]
    assert table.schema["stock"] == pl.Int64


def test_numeric_lists_and_structs_are_expanded():
    rows = [
        {"x": [1, 0.5], "s": {"a": 1, "b": [2]}, "tags": [4]},
        {"x": [3, 4.0], "s": {"a": 5, "b": [6]}, "tags": [4, 5]},
    ]
    table = expand_nested_columns(open_table(rows))
    assert list(table.schema) == ["x_0", "x_1", "s.a", "s.b_0", "tags"]
    assert table.collect(table.rows).row(0)[1:] == (1, 0.5, 1, 2, [4])


def test_short_feature_vector_is_refused():
    with pytest.raises(UserError, match=r"row 21: .* has 1 values"):
        expand_nested_columns(open_table({"x": [[1, 2]] * 20 + [[1]]}))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("1 qid:1 1:0.5\n", "text"),
        ("body, mind and soul\n", "text"),
        ("{curly} braces\n", "text"),
        ('{"_id": "1", "text": "a"}', "jsonl"),
        ('{"q1": {"a": 1}}\n', "json"),
        ('{\n "q1": {\n  "a": 1\n }\n}\n', "json"),
        ("<DOC>\n<DOCNO>1</DOCNO>", "xml"),
        (".I 1\n.W\n", "smart"),
    ],
)
def test_format_is_detected_from_content(tmp_path, content, expected):
    (tmp_path / "file").write_text(content)
    assert detect_format(tmp_path / "file") == expected
    assert not has_header(tmp_path / "file", ["text_id", "text"]) or expected == "jsonl"


def test_misnamed_compressed_file_names_the_suffix(tmp_path):
    (tmp_path / "t.csv").write_bytes(bz2.compress(b"a,b\n"))
    with pytest.raises(UserError, match=r"Add \.bz2"):
        open_table(tmp_path / "t.csv")


def test_roles_refuse_only_candidates_whose_values_differ():
    columns = {"query": ["a", "b"], "qid": [1, 2], "label": [0, 1], "relevance": [0.0, 1.0]}
    requested = {"query": None, "label": None, "doc": None}
    assert resolve_roles(open_table(columns), requested, "k") == {"query": "qid", "label": "label"}
    table = open_table(columns | {"relevance": [0, 2]})
    with pytest.raises(UserError, match=r"ambiguous.*k\.label"):
        resolve_roles(table, requested, "k")
    assert resolve_roles(table, {"label": "Relevance"}, "k") == {"label": "relevance"}
    assert resolve_roles(table, {"label": None}, "k", exclude=["label"]) == {"label": "relevance"}


def test_ids_are_normalised():
    ids = pl.Series([" a\u00a0b\u200b", "e\u0301", "12.0", "1.10", "007", "A", " "])
    assert normalise_id_series(ids).to_list() == ["a b", "é", "12", "1.10", "007", "A", None]


def test_rounded_and_unpadded_ids_are_refused():
    validate_ids(pl.Series(["12e45", "c++", "1+1"]), "t.csv")
    for rounded in ["1.23471E+12", "1,2E+12", "1e+16"]:
        with pytest.raises(UserError, match="scientific notation"):
            validate_ids(pl.Series(["1", rounded]), "t.csv")
    validate_id_join(pl.Series(["07", "7"]), pl.Series(["7", "8"]), "left", "right")
    with pytest.raises(UserError, match="'07' in left matches '7' in right"):
        validate_id_join(pl.Series(["07", "10"]), pl.Series(["7", "10"]), "left", "right")


def test_lists_written_as_text_are_expanded(tmp_path):
    vectors = {"a": [[1.5, 2], [3, None]], "b": [np.array([0.5, 4]), np.array([1e-9, 2])]}
    pd.DataFrame(vectors | {"title": ["[1]", "x"]}).to_csv(tmp_path / "t.csv")
    table = expand_nested_columns(open_table(tmp_path / "t.csv"))
    assert list(table.schema) == ["a_0", "a_1", "b_0", "b_1", "title"]
    numbers = table.collect(table.rows.select(map(table.parse_number, list(table.schema)[:4])))
    assert numbers.fill_nan(None).rows() == [(1.5, 2, 0.5, 4), (3, None, 1e-9, 2)]


@pytest.mark.parametrize("ids", [np.float32([1, 2e7]), np.float64([np.nan, 9.5e15])])
def test_float_ids_beyond_exact_range_are_refused(ids):
    with pytest.raises(UserError, match="may have merged"):
        open_table({"qid": ids}).parse_id("qid")


@pytest.mark.skipif(sys.platform != "linux", reason="other file systems require Unicode names")
@pytest.mark.parametrize("name", ["t.csv", "t.jsonl", "t.parquet", "t.feather"])
def test_file_name_need_not_be_utf8(tmp_path, name):
    frame = generate_frame(0)
    WRITERS[name](frame, tmp_path / name)
    assert parse_rows((tmp_path / name).rename(tmp_path / f"\udce9{name}")) == get_expected_rows(
        frame
    )
