import json
import sys
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from ltr_cli.core.errors import UserError
from ltr_cli.experiments.kinds import read_spec
from ltr_cli.experiments.text import pipeline
from ltr_cli.rankers import isolation
from ltr_cli.runs.directory import Run
from ltr_cli.runs.results import RunContext
from ltr_cli.weak_supervision.options import TextLearnerOptions
from ltr_cli.weak_supervision.ranker import TRAINING_MODULE, TextRanker

CONFIGS = Path(__file__).parents[2] / "configs"
TINY = {"rounds": 1, "steps": 10, "batch_queries": 16, "dimensions": 8}


def run_learners(spec, **learners):
    return pipeline.run_experiment(read_spec(spec | {"learners": learners}), RunContext())


def test_default_learner_outperforms_teacher_and_learns_idf(spec):
    rankers = run_learners(spec, default={"rounds": 2, "steps": 50, "dimensions": 32}).rankers
    scores = {name: result.test.means["map"] for name, result in rankers.items()}
    assert list(scores) == ["bm25", "rm3", "student", "default"]
    assert min(scores["student"], scores["default"]) > 1.05 * scores["bm25"]
    assert rankers["student"].details["idf_correlation"] > 0.2


@pytest.mark.parametrize(
    ("objective", "kind"),
    list(product(["score", "rank", "rankprob"], ["dense", "sparse", "embed"])),
)
def test_each_objective_and_input_reduces_validation_loss(spec, objective, kind):
    keys = {"objective": objective, "input": kind, "rounds": 3, "learning_rate": 0.005, "steps": 40}
    sizes = {"batch_queries": 64, "hidden": 64} | ({} if kind == "dense" else {"dimensions": 8})
    rankers = run_learners(spec, cell=keys | sizes).rankers
    assert max(rankers["cell"].curve[1:]) > rankers["cell"].curve[0]
    if kind == "dense":  # Its inputs are BM25's statistics.
        assert rankers["cell"].test.means["map"] > 0.85 * rankers["bm25"].test.means["map"]


def test_fill_adds_documents_only_below_depth(spec):
    learners = {"filled": TINY, "strict": TINY | {"fill": False}}
    validated_spec = read_spec(spec | {"learners": learners, "depth": 50})
    text_pipeline = pipeline.TextPipeline(validated_spec, RunContext())
    matched = text_pipeline.index.search_documents(text_pipeline.queries.counts, 50).toarray() > 0
    filled, strict = (
        text_pipeline.run_learner(name, learner)[name].ranking.toarray() != 0
        for name, learner in validated_spec.learners.items()
    )
    assert (strict == matched).all() and matched.sum(axis=1).min() < 50
    assert (filled >= matched).all() and (filled.sum(axis=1) == 50).all()


def test_fixed_vectors_are_not_updated(tmp_path, spec, index):
    vectors = np.random.default_rng(0).normal(size=(50, 3))
    lines = (f"{index.terms[row]} {' '.join(map(str, v))}\n" for row, v in enumerate(vectors))
    (tmp_path / "glove.txt").write_text("".join(lines))
    keys = {"pretrained": tmp_path / "glove.txt", "embeddings": "fixed", "term_weights": "idf"}
    state = (
        run_learners(spec, fixed={"rounds": 1, "steps": 10} | keys)
        .rankers["fixed"]
        .model.student.state
    )
    actual = state["input.vectors"]
    np.testing.assert_allclose(actual[:50] / actual[0, 0], vectors / vectors[0, 0], rtol=1e-4)
    np.testing.assert_allclose(np.exp(state["input.weights"][:, 0]), index.idf, rtol=1e-4)


@pytest.mark.parametrize(
    ("supervision", "objective"),
    [("judged", "rank"), ("fine_tuned", "softmax"), ("controlled", "rankprob")],
)
def test_cross_validated_ranking_ignores_query_judgments(tmp_path, spec, supervision, objective):
    learner = TINY | {"supervision": supervision, "objective": objective, "steps": 40}

    def compute_ranking():
        validated_spec = read_spec(spec | {"learners": {"x": learner}, "folds": 2})
        text_pipeline = pipeline.TextPipeline(validated_spec, RunContext())
        outputs = text_pipeline.run_learner("x", validated_spec.learners["x"])
        return outputs["x"].ranking.toarray()[np.argsort(text_pipeline.judged_queries.ids)]

    before = compute_ranking()
    others = [line for line in (tmp_path / "qrels").read_text().splitlines() if line[:3] != "q0 "]
    moved = [f"q0 0 d{doc} 1" for doc in range(100)]
    (tmp_path / "qrels").write_text("\n".join(moved + others))
    changed = (compute_ranking() != before).any(axis=1)
    assert not changed[0] and changed.any()


def test_predict_reproduces_run_without_corpus(ltr, tmp_path, spec):
    learners = {"default": TINY, "paper": TINY | {"objective": "rankprob", "mix": 0.5}}
    content = spec | {"learners": learners, "trec_files": True, "depth": 50}
    Path("spec.yaml").write_text(json.dumps(content))
    ltr("run", "spec.yaml", "--out", "run")
    ltr("run", "run/spec.yaml", "--out", "again")
    assert Path("run/metrics.json").read_bytes() == Path("again/metrics.json").read_bytes()
    assert [chart.style for chart in Run(Path("run")).charts] == ["scatter", "scatter"]
    (tmp_path / "corpus").unlink()
    for number, (name, means) in enumerate(Run(Path("run")).metrics.items()):
        actual = ltr("predict", "run", "queries", "--ranker", name).out
        assert actual == Path(f"run/trec/{number}-{name}.run").read_text()
        Path("actual").write_text(actual)
        scored = ltr("eval", "--qrels", "qrels", "--run", "actual", "-m", "map", "--json").out
        assert json.loads(scored)["map"] == pytest.approx(means["map"], abs=0.01)
    Path("new").write_text("1\tunheard\n")
    result = ltr("predict", "run", "new")
    assert not result.out and "share no word" in result.err


def test_isolated_torch_gives_equal_results_without_running_in_this_process(spec, monkeypatch):
    expected = run_learners(spec, default=TINY).rankers["default"].test.means
    monkeypatch.setattr(isolation, "USE_WORKER_PROCESS", True)
    monkeypatch.setitem(sys.modules, TRAINING_MODULE, None)  # Importing it here now raises.
    assert run_learners(spec, default=TINY).rankers["default"].test.means == pytest.approx(expected)


def test_results_ignore_row_order(tmp_path, spec):
    def compute_values():
        result = run_learners(spec | {"folds": 2}, x=TINY | {"supervision": "fine_tuned"})
        return {name: ranker.test.means for name, ranker in result.rankers.items()}

    expected = compute_values()
    for name in ("corpus", "queries", "qrels"):
        lines = (tmp_path / name).read_text().splitlines()
        (tmp_path / name).write_text("\n".join(np.random.default_rng(0).permutation(lines)))
    for name, means in compute_values().items():
        assert means == pytest.approx(expected[name], abs=1e-12)


def test_ranker_trained_on_gpu_loads_on_cpu(spec):
    text_pipeline = pipeline.TextPipeline(read_spec(spec), RunContext())
    student = text_pipeline.fit_student(TextLearnerOptions(**TINY))
    gpu_student = replace(student, options=student.options.model_copy(update={"device": "cuda"}))
    loaded = TextRanker.from_arrays(TextRanker(10, student=gpu_student).to_arrays())
    arguments = text_pipeline.index, text_pipeline.queries
    expected = TextRanker(10, student=student).rank_documents(*arguments).toarray()
    assert loaded.rank_documents(*arguments).toarray() == pytest.approx(expected, abs=1e-4)


def test_shared_keys_that_no_learner_reads_are_reported(spec, caplog):
    run_learners(spec | {"folds": 3})
    assert "no learner of this run reads weak_labels.count, folds" in caplog.text


def test_beir_convention_removes_self_matches(tmp_path, spec, caplog):
    files = {"corpus": "q1\twing\nd1\twing flap\n", "queries": "q1\twing\n", "qrels": "q1 0 d1 1\n"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert run_learners(spec).rankers["bm25"].test.means["map"] == 0.5
    assert "`beir`" in caplog.text
    spec["evaluation"] = {"convention": "beir"}
    assert run_learners(spec).rankers["bm25"].test.means["map"] == 1


def test_shifted_query_ids_raise_user_error(tmp_path, spec, collection):
    texts = [*collection.queries.iterate_texts(), "spare"]
    (tmp_path / "queries").write_text("".join(f"{n}\t{text}\n" for n, text in enumerate(texts)))
    lines = (f"{int(query[1:]) + 1} 0 {doc} 1\n" for query, doc, _ in collection.qrels.rows())
    (tmp_path / "qrels").write_text("".join(lines))
    with pytest.raises(UserError, match="number their queries differently"):
        run_learners(spec)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("learners.x.input=dense", "needs the objective"),
        ("learners.x.supervision=controlled", "needs `objective: rankprob`"),
        ("learners.bm25.mix=0", "name 'bm25' is reserved"),
        ("learners.x={objective: rank, embeddings: fixed}", "set `pretrained`"),
        ("weak_labels.teacher=rm4", "read as a TREC run"),
        ("weak_labels={queries: titles, min_terms: 1}", "applies only to `queries: terms`"),
        ("dataset.encoding=latin-1", "applies only to files"),
    ],
)
def test_invalid_spec_raises_user_error(override, message):
    with pytest.raises(UserError, match=message):
        read_spec(CONFIGS / "weak_bm25.yaml", [override])


@pytest.mark.parametrize(
    ("learner", "key"),
    [
        ("{hidden: 8}", "hidden"),
        ("{objective: rank, scale: 2}", "scale"),
        ("{objective: rank, input: dense, vocabulary: 9}", "vocabulary"),
        ("{fine_tuning_rate: 1}", "fine_tuning_rate"),
    ],
)
def test_key_that_a_learner_does_not_read_is_listed(learner, key):
    spec = read_spec(CONFIGS / "weak_bm25.yaml", [f"learners.x={learner}"])
    assert spec.list_unused_keys() == [f"learners.x.{key}"]


@pytest.mark.parametrize("path", sorted(CONFIGS.glob("weak_*.yaml")), ids=lambda path: path.stem)
def test_resolved_example_spec_round_trips(path):
    assert read_spec(read_spec(path).to_resolved_dict()) == read_spec(path)


@pytest.mark.parametrize(
    ("name", "metric", "published"), [("nfcorpus", "ndcg@10", 0.3218), ("vaswani", "map", 0.2965)]
)
def test_bm25_matches_published_figures(
    public_data, tmp_path, monkeypatch, name, metric, published
):
    (tmp_path / "data").symlink_to(public_data)
    monkeypatch.chdir(tmp_path)
    result = pipeline.run_experiment(
        read_spec(CONFIGS / f"weak_{name}.yaml", ["learners={}"]), RunContext()
    )
    assert result.rankers["bm25"].test.means[metric] == pytest.approx(published, abs=0.01)
