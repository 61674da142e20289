"""Runs and qrels with one record per query, and other rare layouts."""

import pytest

from ltr_cli.data.trec import read_qrels, read_run


@pytest.mark.parametrize(
    "content",
    [
        '{"1": [["a", 2], ["b", 1.5]], "2": []}',
        '{"1": [{"doc_id": "a", "score": 2}, {"doc_id": "b", "score": 1.5}], "2": []}',
        '{"qid": 1, "hits": [{"docid": "a", "score": 2}, {"docid": "b", "score": 1.5}]}\n'
        '{"qid": 2, "hits": []}\n',
    ],
)
def test_nested_results_are_flattened(content, tmp_path):
    (tmp_path / "run.json").write_text(content)
    assert read_run(tmp_path / "run.json").rows() == [("1", "a", 2.0), ("1", "b", 1.5)]


def test_constant_third_column_of_qrels_is_not_the_document(tmp_path):
    (tmp_path / "qrels").write_text("1 28 0 2\n1 35 0 0\n")
    assert read_qrels(tmp_path / "qrels").rows() == [("1", "28", 2.0), ("1", "35", 0.0)]


def test_ids_that_differ_in_case_are_reported(ltr, tmp_path):
    (tmp_path / "qrels").write_text("1 0 Ab 1\n2 0 c 1\n")
    (tmp_path / "run").write_text("1 Q0 ab 1 2 x\n2 Q0 c 1 2 x\n")
    assert "'ab' in the run and 'Ab'" in ltr("eval", "--qrels", "qrels", "--run", "run").err
