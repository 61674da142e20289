import json
from pathlib import Path

import pytest

RUN_ARGUMENTS = ["eval", "--qrels", "qrels", "--run", "run"]
SCORES_ARGUMENTS = ["eval", "--data", "data.txt", "--scores", "scores.txt"]


@pytest.fixture(autouse=True)
def _write_files(ltr):
    Path("qrels").write_text("1 0 a 1\n1 0 b 0\n1 0 c 3\n[b] 0 a 1\n")
    Path("run").write_text("1 Q0 c 1 1 x\n1 Q0 a 2 3 x\n1 Q0 b 3 2 x\n")
    Path("data.txt").write_text("1 qid:7 1:1\n0 qid:8 1:1\n0 qid:7 1:1\n0 qid:8 1:1\n3 qid:7 1:1\n")
    Path("scores.txt").write_text("3\n9\n2\n8\n1\n")


def test_run_uses_trec_eval_convention(ltr):
    result = ltr(*RUN_ARGUMENTS, "-m", "map", "-m", "ndcg@10", "--json")
    assert json.loads(result.out) == pytest.approx({"map": 5 / 12, "ndcg@10": 0.689 / 2}, abs=5e-4)
    assert "convention trec_eval" in result.err
    assert "1 of 2 judged queries are missing" in result.err


def test_per_query_output_has_trec_eval_layout(ltr):
    lines = ltr(*RUN_ARGUMENTS, "-q", "-m", "recip_rank,num_rel", "-l", "2").out.splitlines()
    assert [line.split("\t")[1:] for line in lines] == [
        *(["1", "0.3333"], ["1", "1"], ["[b]", "0.0000"], ["[b]", "0"]),
        *(["all", "0.1667"], ["all", "1"]),
    ]


@pytest.mark.parametrize(
    "content",
    [
        "3\n9\n2\n8\n1\n",
        "prediction\n3\n9\n2\n8\n1\n",
        ",score\n0,3\n1,9\n2,2\n3,8\n4,1\n",
        "7\t0\t3\n8\t0\t9\n7\t0\t2\n8\t0\t8\n7\t0\t1\n",
        "8\t1\t8\n7\t2\t1\n7\t0\t3\n7\t1\t2\n8\t0\t9\n",
    ],
)
def test_scores_align_with_data_rows(ltr, content):
    Path("scores.txt").write_text(content)
    result = ltr(*SCORES_ARGUMENTS, "-m", "ndcg", "-q", "--json")
    expected = {"7": {"ndcg": pytest.approx(0.590, abs=5e-4)}, "8": {"ndcg": None}}
    assert json.loads(result.out) == expected
    assert "1 scored, 1 without a relevant document skipped" in result.err


def test_options_override_convention(ltr):
    result = ltr(
        *SCORES_ARGUMENTS, "-m", "ndcg", "--json", "--gain", "linear", "--set", "empty=zero"
    )
    assert json.loads(result.out)["ndcg"] == pytest.approx(0.689 / 2, abs=5e-4)
    assert "default (gain=linear, empty=zero)" in result.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (RUN_ARGUMENTS[:3], "give either"),
        ([*RUN_ARGUMENTS, "--scores", "scores.txt"], "give either"),
        ([*RUN_ARGUMENTS, "-m", "mpa"], "Did you mean 'map'"),
        ([*RUN_ARGUMENTS, "--convention", "trec"], "Did you mean 'trec_eval'"),
        ([*RUN_ARGUMENTS, "--gain", "exp"], "'exponential' or 'linear'"),
        ([*RUN_ARGUMENTS, "--set", "tie=input"], "Did you mean 'ties'"),
        ([*RUN_ARGUMENTS, "--gain", "linear", "--set", "gain=exponential"], "given twice"),
        ([*SCORES_ARGUMENTS, "--order", "rank"], "only to --run"),
        ([*RUN_ARGUMENTS, "--passage-separator", "#"], "no document id"),
        ([*RUN_ARGUMENTS[:4], "absent"], "absent is not a file"),
    ],
)
def test_invalid_arguments_exit_with_message(ltr, arguments, message):
    assert message in ltr(*arguments, status=2).err


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        ("7 0 1\n9 0 1\n7 1 1\n8 1 1\n7 2 1\n", "ids do not match"),
        ("qid,score\n" + "7,1\n" * 5, "line 3: query '7'"),
        ("1\n2\n", "2 scores for the 5 rows"),
        ("1\n2\nnan\n4\n5\n", "scores.txt, line 3"),
    ],
)
def test_invalid_scores_exit_with_message(ltr, scores, message):
    Path("scores.txt").write_text(scores)
    assert message in ltr(*SCORES_ARGUMENTS, status=2).err


def test_official_measures_match_trec_eval_output(ltr, public_data):
    directory = public_data / "trec_eval-test"
    files = ["--qrels", directory / "qrels.test", "--run", directory / "results.test"]
    _, *expected = (directory / "out.test").read_text().splitlines()
    assert ltr("eval", *files, "-m", "official").out.splitlines() == expected
