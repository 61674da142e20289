"""Layouts of runs and qrels, and ids that do not join."""

import bz2
import json
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest

from ltr_cli.core.errors import UserError
from ltr_cli.data.trec import read_qrels, read_run
from ltr_cli.evaluation.convention import Convention
from ltr_cli.evaluation.runs import evaluate_run

TREC_EVAL = Convention(name="trec_eval")


@pytest.fixture
def write_file(tmp_path):
    def write(content, name="file"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


def compute_mrr(run, qrels, convention=TREC_EVAL, **options):
    return evaluate_run(run, qrels, ["mrr"], convention, **options)[1].means["mrr"]


def format_lines(rows, template, header=""):
    return header + "".join(template.format(**row) + "\n" for row in rows.iter_rows(named=True))


def nest_rows(rows, value):
    return {query: dict(group["doc", value].rows()) for (query,), group in rows.group_by("query")}


@pytest.mark.parametrize("seed", range(3))
def test_layout_row_order_and_id_names_do_not_change_metrics(write_file, tmp_path, seed):
    rng = np.random.default_rng(seed)
    rows = pl.DataFrame(
        {
            "query": np.repeat(np.arange(6), 5),
            "doc": rng.permutation(30) + 100,
            "score": rng.normal(size=30).round(6),
            "grade": rng.integers(0, 3, 30),
        }
    ).with_columns(rank=pl.col("score").rank("ordinal", descending=True).over("query"))
    metrics = ["ndcg@3", "map"]
    expected = evaluate_run(rows, rows.to_pandas(), metrics, TREC_EVAL)[1].means
    prefix = ["", "é-", "#"][seed]
    rows = rows[rng.permutation(30)].with_columns(
        query=pl.format(prefix + "q{}", "query"), doc=pl.format(prefix + "{}", "doc")
    )
    rows.select(rng.permutation(rows.columns).tolist()).write_parquet(tmp_path / "rows.parquet")
    runs = [
        format_lines(rows, "{query} Q0 {doc} {rank} {score} tag"),
        format_lines(rows, "{query} Q0 {doc} {rank} {score}"),
        format_lines(rows, "{query}\t{doc}\t{rank}"),
        format_lines(rows, "{query}\t{doc}\t{score}"),
        format_lines(rows, "{query}\t{doc}\t{rank}\t{score}"),
        format_lines(rows, "{query},{doc},{score},{rank}"),
        format_lines(rows, "{rank} {doc} {query}", "rank docno qid\n"),
        format_lines(
            rows, '{query},a b,7,{doc},{score},27" x', "qid,query,docid,docno,score,text\n"
        ),
        format_lines(rows, "{query};{score};{doc}", "My run\nQuery;Score;Doc\n").replace(".", ","),
        json.dumps(nest_rows(rows, "score"), indent=seed or None),
    ]
    judgments = [
        format_lines(rows, "{query} 0 {doc} {grade}"),
        format_lines(rows, "{query},{doc},{grade}", "query,doc,stars\n"),
        json.dumps(nest_rows(rows, "grade")),
        rows.select(**{"query-id": "query", "corpus-id": "doc"}, score="grade").write_ndjson(),
    ]
    for index, content in enumerate(runs):
        qrels_content = bz2.compress(judgments[index % len(judgments)].encode())
        run, qrels = write_file(content), write_file(qrels_content, "qrels.bz2")
        assert evaluate_run(run, qrels, metrics, TREC_EVAL)[1].means == pytest.approx(expected)
    for run in (tmp_path / "rows.parquet", rows.to_arrow(), nest_rows(rows, "score")):
        actual = evaluate_run(run, tmp_path / "rows.parquet", metrics, TREC_EVAL)[1].means
        assert actual == pytest.approx(expected)


@pytest.mark.parametrize(
    "content",
    [
        "     1     28\t0\t0.000000\n     2     12\t0\t0.000000\n",
        "1 28  0 0\n2 12  0 0\n",
        "1 28\n2 12\n",
        "Relevant documents\n1 28\n2 12\n",
        "qid,docno\n1,28\n2,12\n",
        '{"1": ["28"], "2": [12]}',
        "1\t0\t28\t1\n2 0 12 1\n",
        "1 0 28\t1\n2 0 12\t1\n",
        "1 0 28 1\n#1 0 30 1\n#checked in round 2\n2 0 12 1\n",
        "query,docid,rating\n1,28,1\n1,30,\n# checked\n2,12.0,1\n3,,\n",
        "1 1 28 0\n1 2 28 1\n2 1 12 1\n",
    ],
)
def test_qrels_layouts_give_same_judgments(write_file, content):
    assert read_qrels(write_file(content)).rows() == [("1", "28", 1), ("2", "12", 1)]


def test_tab_separated_ids_keep_spaces_and_hashes(write_file):
    run = read_run(write_file("#10 envelope\tQ0\tRoute 66\t1\t0.9\tx\nq2\tQ0\tElm 5\t1\t0.5\tx\n"))
    assert run.rows() == [("#10 envelope", "Route 66", 0.9), ("q2", "Elm 5", 0.5)]


def test_pipe_is_read(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    with ThreadPoolExecutor(1) as executor:
        executor.submit(path.write_text, "1 0 a 1\n")
        assert read_qrels(path).rows() == [("1", "a", 1)]


@pytest.mark.parametrize(
    ("read", "content", "message"),
    [
        (read_run, "q Q0 a 1 0.9 x\nq Q0 Route 66 2 0.5 x\n", "line 2: .* tabs if ids"),
        (read_run, "q Q0 a 0.9 1 x\nq Q0 b 0.5 2 x\n", "swapped"),
        (read_run, "q a 2\nq b 1\n", "ranks or scores"),
        (read_run, "q a 10\nq b 20\n", "ranks or scores"),
        (read_run, "1 0 12 1\n1 0 13 0\n", "layout of qrels"),
        (read_run, "qid,docno,distance\n1,a,0.5\n", "must name the columns"),
        (read_run, "qid,doc_id,document_id,score\n1,a,b,0.5\n", "doc column is ambiguous"),
        (read_run, "qid,docno,score\n1,a,\n", "line 2, column 'score'"),
        (read_run, '{"q": {"a": 1, "a": 2}}', "occurs twice"),
        (read_run, '{"q": {"a": "high"}}', "not a number"),
        (read_qrels, "item_name,query,grade\na,q,1\n", "must name the columns"),
        (read_qrels, "q,1.2E+12,1\n", "scientific notation"),
        (read_qrels, "1 0 a 0\n", "no grade above 0"),
    ],
)
def test_ambiguous_layout_is_refused(write_file, read, content, message):
    with pytest.raises(UserError, match=message):
        read(write_file(content))


@pytest.mark.parametrize(
    ("scores", "has_warning"), [((1, 2, 3), True), ((0, 0, 0), True), ((2, 2, 1), False)]
)
def test_scores_that_contradict_ranks_warn(write_file, caplog, scores, has_warning):
    path = write_file("".join(f"q Q0 d{i} {i + 1} {scores[i]} x\n" for i in (1, 0, 2)))
    assert dict(read_run(path)["doc", "score"].rows()) == {f"d{i}": scores[i] for i in range(3)}
    assert ("--order rank" in caplog.text) == has_warning
    assert compute_mrr(read_run(path, "rank"), {"q": {"d0": 1}}) == 1


def test_beir_convention_removes_self_matches(caplog):
    run, qrels = {"q": {"q": 2, "d": 1}}, {"q": {"d": 1}}
    assert compute_mrr(run, qrels, Convention(name="beir")) == 1
    assert "`beir`" not in caplog.text
    assert compute_mrr(run, qrels) == 0.5
    assert "`beir`" in caplog.text


def test_leading_zeros_need_an_explicit_rule():
    run, qrels = {"q": {"7": 2, "10": 1}}, {"q": {"007": 1, "10": 1}}
    with pytest.raises(UserError, match="--leading-zeros"):
        compute_mrr(run, qrels)
    assert compute_mrr(run, qrels, leading_zeros="ignore") == 1
    assert compute_mrr(run, qrels, leading_zeros="keep") == 0.5


@pytest.mark.parametrize("separator", ["#", "%p", "_"])
def test_passages_need_a_separator_and_rank_by_best_score(separator):
    run = {
        "q": {f"a{separator}0": 3, f"a{separator}1": 2.5, f"b{separator}0": 0, f"b{separator}7": 2}
    }
    with pytest.raises(UserError, match=f"--passage-separator '{separator}'"):
        compute_mrr(run, {"q": {"b": 1}})
    assert compute_mrr(run, {"q": {"b": 1}}, passage_separator=separator) == 0.5


@pytest.mark.parametrize("template", ["D{}", "d{}.txt", "corpus/{}"])
def test_document_ids_of_another_scheme_are_refused(template):
    run = {"q": {template.format(index): index for index in range(30)}}
    with pytest.raises(UserError, match="use the same ones"):
        compute_mrr(run, {"q": {f"d{index}": 1 for index in range(30)}})
