import gzip
import json

import polars as pl
import pytest

from ltr_cli.core.errors import UserError
from ltr_cli.data.corpora.collection import load_collection, read_queries
from ltr_cli.data.corpora.options import CollectionOptions, TextColumnOptions, TextFileOptions
from ltr_cli.data.corpora.texts import read_texts

DOCUMENTS = {
    "trec": "<DOC>\n<DOCNO> 7 </DOCNO>\n<DOCID>9</DOCID><HEADLINE><P>Café</P></HEADLINE>\n<TEXT>\n"
    'a &amp; "b\n</TEXT>\n</DOC>\n<doc><docno>x-2</docno>c < d</doc>\n',
    "smart": '.I 007\n.T\nCafé\n.A\nsmith\n.W\na &\n"b\n.I x-2\n.W\nc < d\n',
    "beir": json.dumps({"_id": 7, "title": "Café", "text": 'a & "b', "metadata": {}})
    + '\n{"id": "x-2", "contents": "c < d"}\n',
    "tsv": 'My corpus\t\n7\tCafé a & "b\nx-2\tc < d\n',
    "tsv with a header": 'My corpus\nText\tDoc ID\ttitle\na & "b\t7\tCafé\nc < d\tx-2\t\n',
    "xml": '<?xml version="1.0"?>\n<corpus>\n<document id="7"><title>Café</title><!-- x -->\n'
    '<text><![CDATA[a & "b]]></text></document>\n'
    "<document><id>x-2</id>c &lt; d</document></corpus>\n",
    "json array": json.dumps([{"id": 7, "text": 'Café a & "b'}, {"id": "x-2", "text": "c < d"}]),
    "json object": json.dumps({"7": 'Café a & "b', "x-2": "c < d"}, indent=1),
    "csv without a header": '7,"Café a & ""b"\nx-2,c < d\n',
    "tsv with a comment": '# Exported today\n7\tCafé a & "b\nx-2\tc < d\n',
    "json object on one line": json.dumps({"7": 'Café a & "b', "x-2": "c < d"}),
    "csv": 'id;text\n7;"Café a &\n""b"\nx-2;c < d\n',
}
LINE_VARIANTS = {
    "clean": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n").rstrip("\n"),
}


def read_words(path, **options):
    texts = read_texts([path], TextFileOptions(**options))
    return {
        name: " ".join(t.split()) for name, t in zip(texts.ids, texts.iterate_texts(), strict=True)
    }


def write_file(directory, text, name="texts [1]*"):
    (directory / name).write_bytes(text.encode())
    return directory / name


@pytest.mark.parametrize("variant", LINE_VARIANTS)
@pytest.mark.parametrize("file_format", DOCUMENTS)
def test_all_formats_give_equal_documents(tmp_path, file_format, variant):
    path = write_file(tmp_path, LINE_VARIANTS[variant](DOCUMENTS[file_format]))
    assert read_words(path) == {"7": 'Café a & "b', "x-2": "c < d"}


def test_reads_directory_of_compressed_latin1_files(tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(DOCUMENTS["trec"].encode("latin-1")))
    write_file(tmp_path, "not a document", "README.txt")
    assert read_words(tmp_path, encoding="latin-1")["7"].startswith("Café")
    with pytest.raises(UserError, match=r"dataset\.encoding"):
        read_words(tmp_path)


def test_nist_topics_allow_unclosed_fields_and_padded_numbers(tmp_path):
    topic = "<top>\n<num> Number: 051\n<title> Topic: Airbus\n<desc> Description:\nAid.\n</top>"
    path = write_file(tmp_path, topic)
    assert read_words(path) == {"51": "Airbus"}
    assert read_words(path, topic_fields=["title", "desc"]) == {"51": "Airbus Aid."}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("<DOC><DOCNO>1</DOCNO>a</DOC>\n<DOC><DOCNO>2</DOCNO>", "line 2: <DOC> is never closed"),
        ("<DOC><DOCNO>1</DOCNO>\n<DOC><DOCNO>2</DOCNO></DOC>", "line 1: .* do not pair up"),
        ("<DOC>a</DOC>", "line 1: the id is missing"),
        ("1\ta\n1\tb\n", "line 2: the id '1' already"),
        ("1\ta\nb c\n", "line 2: expected an id"),
        ('{"_id": 1, "text": "a"}\n{"_id": 2, "te', "line 2 is not a JSON object"),
        ('{"_id": 1, "words": "a"}', "has no `text`"),
        ('{"_id": 1, "text": ' + "[" * 100_000, "not a JSON object"),
        ("1 a b\n", "none of TREC"),
        ("\n", "holds no document"),
    ],
    ids=lambda value: value[:25],
)
def test_malformed_file_raises_user_error(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read_words(write_file(tmp_path, text))


@pytest.mark.parametrize(
    ("qrels", "message"),
    [
        ("01 0 a 1", "'01' in .* matches '1' in the collection"),
        ("1 0 a 1\n3 0 a 1", "1 of its 2 queries, such as '3', are not in the file"),
        ("1 0 A 1", "names the document 'A'"),
        ("1 0 y 1", "are not in the corpus"),
    ],
)
def test_mismatched_judgment_ids_raise_user_error(tmp_path, qrels, message):
    files = {"corpus": "a\tx\nb\ty\n", "queries": "1\tx\n2\ty\n", "qrels": qrels}
    paths = {key: write_file(tmp_path, text, key) for key, text in files.items()}
    with pytest.raises(UserError, match=message):
        load_collection(CollectionOptions(**paths))


def test_cranfield_queries_are_renumbered_and_grades_reversed(public_data):
    directory = public_data / "cranfield"
    files = {"corpus": "cran.all.1400", "queries": "cran.qry", "qrels": "cranqrel"}
    data = load_collection(CollectionOptions(**{key: directory / f for key, f in files.items()}))
    assert (len(data.documents), data.queries.ids[-1]) == (1400, "225")
    assert data.queries.bodies[data.queries.ids.index("3")].startswith("what problems of heat")
    assert data.qrels.filter(query="1", doc="184")["grade"].item() == 3  # 2 in the file
    assert read_queries(directory / "cran.qry", TextFileOptions(), ["365"]).ids[-1] == "365"


def write_records(directory, records):
    return write_file(directory, "".join(f"{json.dumps(record)}\n" for record in records))


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"title": "t", "segment": "a b c", "url": "x/y", "start": 3}, "t a b c"),
        ({"title": "t", "description": "a b c", "brand": "x"}, "t a b c"),
        ({"title": "t", "正文": "河流小船"}, "t 河流小船"),
        ({"title": "t", "fields": {"summary": "a b c"}}, "t a b c"),
        ({"title": "t", "abstract": "c", "body": "a b"}, "t a b c"),
        ({"text": "a b", "contents": "a b"}, "a b"),
        ({"text": ["a b.", "c"]}, "a b. c"),
        ({"text": "a b", "metadata": {"authors": "w x y z"}}, "a b"),
        ({"title": "t", "year": 2020}, "t"),
    ],
    ids=str,
)
def test_text_columns_are_inferred(tmp_path, fields, expected):
    assert read_words(write_records(tmp_path, [{"id": "d"} | fields])) == {"d": expected}


@pytest.mark.parametrize(
    "fields", [{"text": "a", "review": "b c d"}, {"summary": "a x y", "review": "b c d"}], ids=str
)
def test_ambiguous_text_columns_need_the_columns_key(tmp_path, fields, caplog):
    path = write_records(tmp_path, [{"id": "d"} | fields])
    with pytest.raises(UserError, match=r"could be in .*review.* dataset\.columns\.text"):
        read_words(path)
    with caplog.at_level("INFO", "ltr"):
        texts = read_texts([path], TextFileOptions(), columns=TextColumnOptions(text=["review"]))
    assert texts.bodies == ["b c d"]
    assert f"id = id, text = review; not read: {next(iter(fields))}" in caplog.text


def test_typed_and_latin1_tables_give_equal_documents(tmp_path):
    frame = pl.DataFrame({"docno": [7.0, 8.0], "text": ["café", "b"]})
    frame.write_parquet(tmp_path / "a.parquet")
    frame.write_ipc(tmp_path / "a.feather")
    (tmp_path / "a.csv").write_bytes(frame.write_csv().encode("latin-1"))
    for name in ("a.parquet", "a.feather", "a.csv"):
        assert read_words(tmp_path / name, encoding="latin-1") == {"7": "café", "8": "b"}


@pytest.mark.parametrize(
    "text",
    [
        '<topics>\n<topic number="1">\n<query>a &amp; b</query>\n<question>c</question></topic>\n'
        '<!--\n<topic number="2"><query>x</query></topic> -->\n</topics>',
        "<webtrack><topic type='x' number='1'><query>a <b>&amp;</b> b</query>"
        '<description>c</description><subtopic number="9">x</subtopic></topic></webtrack>',
        "<topics><topic><number>1</number><title><![CDATA[a & b]]></title><desc>c</desc></topic>",
        "<top>\n<num> 1 </num>\n<EN-title> a & b </EN-title>\n<EN-desc>c</EN-desc>\n</top>",
        "<parameters>\n<query><number>1</number><text>a & b</text><desc>c</desc></query>",
        '{"query_id": "1", "title": "a & b", "description": "c", "narrative": "x y z"}',
        '{"topics": [{"qid": 1, "query": "a & b", "description": "c"}]}',
    ],
    ids=lambda text: text[:20],
)
def test_topic_formats_give_equal_queries(tmp_path, text):
    path = write_file(tmp_path, text)
    for fields, expected in [(["title"], "a & b"), (["title", "desc"], "a & b c")]:
        queries = read_queries(path, TextFileOptions(topic_fields=fields), ["1"])
        assert (queries.ids, queries.bodies[0].split()) == (["1"], expected.split())


@pytest.mark.parametrize("text", ["1\ta\n", "<top><num>1<title>a</top>", "id,text\n1,a\n"])
def test_missing_topic_field_raises_user_error(tmp_path, text):
    options = TextFileOptions(topic_fields=["title", "narr"])
    with pytest.raises(UserError, match=r"dataset\.topic_fields"):
        read_queries(write_file(tmp_path, text), options, ["1"])


@pytest.mark.parametrize(
    "text",
    [
        "body, mind and soul\nego, id, text\n",
        "Query\nbody, mind and soul\nego, id, text\n",
        "body, mind and soul\t12\nego, id, text\t3\n",
        "1:body, mind and soul\n20001:1:ego, id, text\n",
        "1\tbody, mind and soul\n2\tego, id, text\n",
        'search_term,count\n"body, mind and soul",12\n"ego, id, text",3\n',
        "AnonID\tQuery\tRank\n1\tbody, mind and soul\t\n1\tego, id, text\t2\n",
        '<queries>\n<query id="1">body, mind and soul</query>\n<query>ego, id, text</query>\n',
    ],
    ids=lambda text: text[:20],
)
def test_query_log_formats_give_equal_queries(tmp_path, text):
    log = read_texts([write_file(tmp_path, text)], TextFileOptions(), "training queries")
    assert [body.strip() for body in log.bodies] == ["body, mind and soul", "ego, id, text"]


def test_unknown_xml_is_not_read_as_one_query_per_line(tmp_path):
    path = write_file(tmp_path, "<log>\n<entry>a</entry>\n</log>\n")
    with pytest.raises(UserError, match="is XML without"):
        read_texts([path], TextFileOptions(), "training queries")


def test_log_line_that_resembles_a_header_is_a_query(tmp_path):
    path = write_file(tmp_path, "query, language\nsql, joins\ntent\n")
    log = read_texts([path], TextFileOptions(), "training queries")
    assert [body.strip() for body in log.bodies] == ["query, language", "sql, joins", "tent"]
