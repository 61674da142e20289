"""TREC files and runs, against trec_eval's own test outputs and pytrec_eval."""

import gzip
import re

import polars as pl
import pytest
import pytrec_eval
from hypothesis import given
from hypothesis import strategies as st

from ltr_cli.core.errors import UserError
from ltr_cli.data.trec import read_qrels, read_run, write_qrels, write_run
from ltr_cli.evaluation.names import expand_metric_names, parse_metric
from ltr_cli.evaluation.options import Convention
from ltr_cli.evaluation.runs import evaluate_run

TREC_EVAL = Convention(name="trec_eval")
QRELS = "007 0 a 2\n007 0 é 0\nq-2 0 b 1\n"
RUN = "007 Q0 a 1 2.5 tag\nq-2 Q0 b 1 -1e-3 tag\n"


def build_frame(queries, value):
    rows = [(query, *entry) for query, docs in queries.items() for entry in docs.items()]
    schema = {"query": pl.String, "doc": pl.String, value: pl.Float64}
    return pl.DataFrame(rows, schema, orient="row")


def evaluate_mappings(run, qrels, metrics=("map",), convention=TREC_EVAL):
    return evaluate_run(build_frame(run, "score"), build_frame(qrels, "grade"), metrics, convention)


@pytest.fixture
def write_file(tmp_path):
    def save(content, name="my [é]*.txt"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


def is_supported_metric(name):
    try:
        return bool(parse_metric(name))
    except UserError:
        return False


@pytest.mark.parametrize(
    ("output", "qrels", "run", "threshold"),
    [
        ("out.test.aq", "qrels.test", "results.test", 1),
        ("out.test.aqc", "qrels.test", "results.trunc", 1),
        ("out.test.aql", "qrels.rel_level", "results.test", 2),
    ],
)
def test_metrics_match_trec_eval_outputs(public_data, output, qrels, run, threshold):
    directory = public_data / "trec_eval-test"
    lines = [line.split() for line in (directory / output).read_text().splitlines()]
    lines = [line for line in lines if is_supported_metric(line[0])]
    names = expand_metric_names(name for name, _, _ in lines)
    convention = Convention(name="trec_eval", threshold=threshold)
    queries, result = evaluate_run(
        read_run(directory / run), read_qrels(directory / qrels), names, convention
    )
    assert len(names) == 64
    for name, query, expected in lines:
        actual = (
            result.means[name] if query == "all" else result.per_query[name][queries.index(query)]
        )
        assert actual == pytest.approx(float(expected), abs=5.001e-5), (name, query)


DOCS = st.sampled_from([f"d{number}" for number in range(5, 20)] + ["D1", "é"])


@given(
    st.lists(
        st.tuples(
            st.dictionaries(DOCS, st.integers(-3, 3).map(float), min_size=1),
            st.dictionaries(DOCS, st.integers(0, 4), min_size=1),
        ),
        min_size=1,
        max_size=5,
    ),
    st.integers(1, 3),
)
def test_metrics_match_pytrec_eval(queries, threshold):
    run, qrels = ({f"q{n}": query[side] for n, query in enumerate(queries)} for side in (0, 1))
    measures = "map ndcg bpref Rprec recip_rank set_P set_recall set_F num_rel num_rel_ret"
    measures += " P.1,5,20 recall.3 ndcg_cut.1,5 map_cut.3 success.1,5"
    expected = pytrec_eval.RelevanceEvaluator(qrels, set(measures.split()), threshold).evaluate(run)
    convention = Convention(name="trec_eval", threshold=threshold)
    ids, actual = evaluate_mappings(run, qrels, list(expected["q0"]), convention)
    for name, values in actual.per_query.items():
        assert values == pytest.approx([expected[query][name] for query in ids]), name


def test_missing_query_scores_zero_with_warning(caplog):
    ids, result = evaluate_mappings({"1": {"a": 1}, "3": {"a": 1}}, {"2": {"b": 1}, "1": {"a": 1}})
    assert (ids, result.per_query["map"].tolist()) == (["2", "1"], [0, 1])
    assert "1 of 2 judged queries are missing from the run and score 0: '2'" in caplog.text


def test_run_without_judged_documents_warns(caplog):
    assert evaluate_mappings({"1": {"a": 1}}, {"1": {"doc-a": 1}})[1].means == {"map": 0}
    assert "no document of the run is judged" in caplog.text


@pytest.mark.parametrize(
    ("ranked", "judged", "message"),
    [
        (["q1", "q2"], ["1", "2"], "do not match"),
        (["09", "10"], ["9", "10"], "'09' in the run matches '9'"),
        (range(3), range(1, 4), "differently"),
        (range(1, 40, 2), range(1, 21), "differently"),
        (range(102, 132), range(101, 131), "differently"),
        (range(1, 50, 2), range(1, 226), "differently"),
        ([], ["1"], "do not match"),
    ],
)
def test_mismatched_query_ids_are_refused(ranked, judged, message):
    run, qrels = (
        {str(query): {f"d{index}": 1} for index, query in enumerate(side)}
        for side in (ranked, judged)
    )
    with pytest.raises(UserError, match=message):
        evaluate_mappings(run, qrels)


@pytest.mark.parametrize(
    ("ranked", "judged"), [(range(1, 99, 2), range(1, 101)), (range(1, 101), range(1, 99, 3))]
)
def test_partial_query_overlap_is_accepted(ranked, judged):
    run, qrels = ({str(query): {f"d{query}": 1} for query in side} for side in (ranked, judged))
    assert evaluate_mappings(run, qrels)[1].per_query["map"].sum() == len(set(ranked) & set(judged))


def test_cranfield_grades_are_reversed_and_ids_checked(public_data):
    qrels = read_qrels(public_data / "cranfield/cranqrel")
    assert dict(qrels["grade"].value_counts().rows()) == {4: 128, 3: 387, 2: 734, 1: 363, -1: 225}
    run = qrels.rename({"grade": "score"})
    assert evaluate_run(run, qrels, ["ndcg"], TREC_EVAL)[1].means["ndcg"] == pytest.approx(1)
    ids = re.findall(r"^\.I 0*(\d+)", (public_data / "cranfield/cran.qry").read_text(), re.M)
    run = run.with_columns(pl.col("query").replace({str(n): id for n, id in enumerate(ids, 1)}))
    for part in (run, run[:300]):
        with pytest.raises(UserError, match="Cranfield"):
            evaluate_run(part, qrels, ["map"], TREC_EVAL)


@pytest.mark.parametrize(
    "content",
    [
        QRELS,
        "\ufeff" + QRELS.replace("\n", "\r\n"),
        QRELS.replace(" ", " \t  ").replace("\n", "  \n\n  ").rstrip(),
        "# judged in 2024\n" + QRELS.replace("0\n", "0\n# part 2\n"),
        "Judgments of round 2\n\n" + QRELS + "007 0 a 2\n",
        QRELS.replace(" 0 ", " "),
        "query-id\tcorpus-id\tscore\r\n007\ta\t2\r\n007\té\t0\r\nq-2\tb\t1\r\n",
        'query;doc;grade\n"007";"a";2\n007;é;0\n;;\nq-2;b;1.0\n',
        QRELS.replace(" ", ", "),
        QRELS.replace("\n", "\r"),
        'Doc ID\tLabel\tQuery ID\tNote\n"a"\t"2"\t007\tsure of 2\né\t0\t007\t\nb\t1\tq-2\t5\n',
    ],
)
def test_qrels_variants_give_same_rows(write_file, content):
    assert read_qrels(write_file(content)).rows() == [
        ("007", "a", 2),
        ("007", "é", 0),
        ("q-2", "b", 1),
    ]


def test_lines_are_counted_across_blocks(write_file, monkeypatch):
    monkeypatch.setattr("ltr_cli.io.streams.BLOCK_BYTES", 20)
    content = "".join(f" 1 0 d{number} 1\n\n" for number in range(20))
    assert len(read_qrels(write_file(content))) == 20
    with pytest.raises(UserError, match="line 41:"):
        read_qrels(write_file(content + "1 0 a b"))


def test_compressed_run_with_extra_fields_loads(write_file):
    path = write_file(gzip.compress(RUN.replace("tag", "my own tag", 1).encode()), "run.gz")
    assert read_run(path).rows() == [("007", "a", 2.5), ("q-2", "b", -0.001)]


@pytest.mark.parametrize(
    ("read", "content", "message"),
    [
        (read_run, RUN + "\n007 Q0 c 2 nan tag\n", "line 4: the score 'nan'"),
        (read_run, "q Q0 c 2 nan tag\n" + RUN, "line 1: the score 'nan'"),
        (read_run, "q Q0 c 2 2,5 tag\n", "line 1: the score '2,5'"),
        (read_run, RUN + "007 Q0 a 2 1 tag\n", "lines 1 and 3: document 'a' is ranked twice"),
        (read_run, RUN + "007 Q0 c 2 0.1", "line 3"),
        (read_run, QRELS, "line 1: expected lines of `query Q0"),
        (read_run, "", "any record"),
        (read_run, "qid,docno,score\n", "no records"),
        (read_qrels, RUN, "line 1: expected lines of `query 0"),
        (read_qrels, "q1 0 a high\n" + QRELS, "line 1"),
        (read_qrels, QRELS + "007 0 12\n", "line 4"),
        (read_qrels, QRELS + "007 0 my 12 1\n", "line 4"),
        (read_qrels, QRELS + "007 0 c inf\n", "line 4"),
        (read_qrels, QRELS + "007 0 a 1\n", "lines 1 and 4: document 'a' has two different"),
        (read_qrels, QRELS.encode("utf-16"), "UTF-8"),
        (read_qrels, QRELS.encode("latin-1"), "UTF-8"),
    ],
)
def test_invalid_files_raise_user_error(write_file, read, content, message):
    with pytest.raises(UserError, match=message):
        read(write_file(content))


SCORE = st.sampled_from([0.0, -0.0, 1.0, 1 + 1e-12, 1 - 2**-24, -2.5, 1e-50]) | st.floats(
    allow_nan=False
)


@given(st.lists(SCORE, min_size=1, max_size=10))
def test_written_run_preserves_order_in_pytrec_eval(tmp_path_factory, scores):
    path = tmp_path_factory.getbasetemp() / "tied.run"
    docs = {f"d{number}": value for number, value in enumerate(scores)}
    expected_order = sorted(docs, key=docs.get, reverse=True)
    write_run(build_frame(dict.fromkeys(expected_order, docs), "score"), path)
    with path.open() as file:
        run = pytrec_eval.parse_run(file)
    # Each query has one relevant document, whose reciprocal rank gives its rank.
    qrels = {doc: {doc: 1} for doc in expected_order}
    expected = pytrec_eval.RelevanceEvaluator(qrels, {"recip_rank"}).evaluate(run)
    ranks = [1 / expected[doc]["recip_rank"] for doc in expected_order]
    assert ranks == pytest.approx(range(1, len(expected_order) + 1))


def test_writers_produce_trec_lines(tmp_path, capsys):
    rows = build_frame({"2": {"a": 0.5, "b": 2}, "1": {"c": -1}}, "score")
    write_run(rows, None, tag="my run")
    lines = ["2 Q0 b 1 2.0 my_run", "2 Q0 a 2 0.5 my_run", "1 Q0 c 1 -1.0 my_run"]
    assert capsys.readouterr().out.splitlines() == lines
    write_qrels(rows.rename({"score": "grade"}), tmp_path / "qrels")
    assert (tmp_path / "qrels").read_text() == "2 0 a 0.5\n2 0 b 2\n1 0 c -1\n"
    with pytest.raises(UserError, match="space"):
        write_run(build_frame({"red shoes": {"a": 1}}, "score"), None)
