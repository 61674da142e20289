"""The text pipeline: index, embed, label weakly, fit, rank, evaluate."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import polars as pl
from scipy.sparse import vstack

from ltr_cli.core.arrays import Floats, Ints
from ltr_cli.core.errors import UserError
from ltr_cli.core.progress import log_info, log_warning
from ltr_cli.core.rng import create_rng
from ltr_cli.data.corpora.collection import load_collection
from ltr_cli.data.corpora.texts import expand_directories
from ltr_cli.data.options import SYNTHETIC
from ltr_cli.data.splitting import split_ids
from ltr_cli.evaluation.matching import validate_query_ids
from ltr_cli.experiments.text import results
from ltr_cli.experiments.text.baselines import build_baseline_runs, report_judged_baselines
from ltr_cli.experiments.text.results import RankerOutput
from ltr_cli.experiments.text.spec import BM25, ENCODER, HYBRID, RM3, TextSpec, get_student_name
from ltr_cli.io.streams import compute_checksum
from ltr_cli.rankers.isolation import call_with_torch
from ltr_cli.runs.rankers import INDEX_FILE
from ltr_cli.runs.results import ExperimentResult, RunContext
from ltr_cli.runs.trec_files import build_trec_writers
from ltr_cli.weak_supervision import labels
from ltr_cli.weak_supervision.encoder import Encoder
from ltr_cli.weak_supervision.index import Index
from ltr_cli.weak_supervision.options import TextLearnerOptions, compute_student_reliability
from ltr_cli.weak_supervision.queries import TrainingQueries, build_training_queries, hash_term_sets
from ltr_cli.weak_supervision.ranker import (
    TRAINING_MODULE,
    QueryBatch,
    Student,
    TextRanker,
    build_run,
)
from ltr_cli.weak_supervision.term_vectors import compute_lsa_vectors, read_term_vectors

FUSION_ENCODER_WEIGHT = 2.0
"""Equal to BM25 and the student together, since the student learns from BM25."""
JUDGED_VALID_FRACTION = 0.2
_MAX_VALIDATED_QUERY_COUNT = 10_000


@dataclass
class TextPipeline:
    """One run's stages. Each lists the options that it depends on, so that a sweep can share it."""

    spec: TextSpec
    context: RunContext

    def __post_init__(self) -> None:
        spec, compute_cached = self.spec, self.context.compute_cached
        self.data = compute_cached("load", spec.dataset, lambda: load_collection(spec.dataset))
        self.digest = compute_cached("digest", spec.dataset, self.data.compute_corpus_digest)
        self.index_inputs = spec.dataset, spec.bm25
        self.index = compute_cached("index", self.index_inputs, self._build_index)
        self.label_inputs = self.index_inputs, spec.weak_labels, spec.rm3, spec.seed
        self.judged_queries = self.data.select_judged_queries().sort_by_content()
        self.queries = QueryBatch(self.index.count_terms(self.judged_queries.iterate_texts()))
        if spec.encoder:
            self._add_embeddings(Encoder.resolve(spec.encoder))
        elif not self.queries.counts.nnz:
            raise UserError("no judged query shares a word with the corpus. Check dataset.queries")

    def _build_index(self) -> Index:
        index = Index.load_cached(self.data.documents, self.spec.bm25, self.digest)
        log_info(
            f"Indexed {len(index.terms):,} terms, with bm25.language = {index.options.language}"
        )
        queries = self.data.queries
        if len(queries) <= _MAX_VALIDATED_QUERY_COUNT:
            # Ids that all exist can still be shifted, which only a ranking reveals.
            ranking = index.search_documents(index.count_terms(queries.iterate_texts()), 10)
            run = results.pad_run(build_run(ranking, queries.ids, index), queries.ids)
            validate_query_ids(run, self.data.qrels)
        return index

    def _add_embeddings(self, encoder: Encoder) -> None:
        devices = {learner.device for learner in self.spec.learners.values()}
        device = devices.pop() if len(devices) == 1 else "auto"
        self.context.provenance["encoder"] = asdict(encoder)
        with self.context.time_stage("embed"):
            documents, queries = self.data.documents, self.judged_queries
            doc_vectors = encoder.load_embeddings(documents.iterate_texts(), "document", device)
            query_vectors = encoder.load_embeddings(queries.iterate_texts(), "query", device)
        self.index = replace(self.index, encoder=encoder, embeddings=doc_vectors)
        self.queries = replace(self.queries, embeddings=query_vectors)

    @cached_property
    def training_queries(self) -> TrainingQueries:
        spec, rng = self.spec, create_rng(self.spec.seed, "training queries")
        arguments = self.index, self.data.documents, self.queries.counts, spec.weak_labels
        compute = partial(build_training_queries, *arguments, spec.dataset, rng)
        return self.context.compute_cached("queries", self.label_inputs, compute)

    def build_weak_labels(self, learner: TextLearnerOptions) -> labels.LabelSplits:
        spec, queries = self.spec, self.training_queries
        arguments = self.index, queries, spec.weak_labels, spec.rm3, learner, self.digest
        inputs = self.label_inputs, learner.objective == "softmax" and learner.positives
        compute = partial(labels.compute_teacher_ranking, *arguments)
        ranking = self.context.compute_cached("label", inputs, compute)
        return labels.build_weak_labels(queries.counts, ranking, learner, spec.seed)

    def build_judged_labels(self, learner: TextLearnerOptions, rows: Ints) -> labels.LabelSplits:
        relevant = self.data.qrels.filter(pl.col("grade") > 0)
        query_ids, counts = self.judged_queries.ids, self.queries.counts
        grades = labels.build_query_doc_matrix(relevant, "grade", query_ids, self.index.doc_ids)
        candidates = self.index.search_documents(counts, self.spec.depth)
        judged = labels.build_judged_labels(counts, grades, candidates, learner).select_rows(rows)
        if len(judged) < 2:
            raise UserError(
                f"`supervision: {learner.supervision}` needs judgments, but a fold leaves only "
                f"{len(judged)} queries with a relevant document. Judge more, or use `weak`"
            )
        return labels.split_labels(judged, JUDGED_VALID_FRACTION, self.spec.dataset.seed)

    def load_term_vectors(self, learner: TextLearnerOptions) -> Floats | None:
        source, term_count = learner.pretrained, min(learner.vocabulary, len(self.index.terms))
        if source is None:
            return None
        inputs = self.index_inputs, source, term_count, learner.dimensions, self.spec.seed
        if isinstance(source, Path):
            compute = partial(read_term_vectors, source, self.index, term_count)
        else:
            rng = create_rng(self.spec.seed, "corpus vectors")
            compute = partial(compute_lsa_vectors, self.index, term_count, learner.dimensions, rng)
        return self.context.compute_cached("pretrain", inputs, compute)

    def fit_student(self, learner: TextLearnerOptions, rows: Ints | None = None) -> Student:
        """`rows` are the only judged queries whose judgments may be used."""
        judged_labels = None if rows is None else self.build_judged_labels(learner, rows)
        trains_on_weak_labels = learner.supervision in ("weak", "controlled")
        weak_labels = self.build_weak_labels(learner) if trains_on_weak_labels else None
        initial_state: Student | Floats | None = self.load_term_vectors(learner)
        if isinstance(initial_state, np.ndarray):
            learner = learner.model_copy(update={"dimensions": initial_state.shape[1]})
        if learner.supervision == "fine_tuned":
            initial_state = self.fit_student(learner.model_copy(update={"supervision": "weak"}))
        options = learner.model_copy(update={"mix": 0.0})  # `mix` does not affect training.
        arguments = self.index, options, weak_labels, judged_labels, initial_state, self.spec.seed
        compute = partial(call_with_torch, TRAINING_MODULE, "fit_student", *arguments)
        stage = f"fit {learner.objective} + {learner.input}, {learner.supervision}"
        judged_inputs = None if rows is None else (self.spec.depth, rows.tolist())
        inputs = self.label_inputs, options, judged_inputs
        student: Student = self.context.compute_cached(stage, inputs, compute)
        return student

    def build_baselines(self) -> dict[str, TextRanker]:
        depth = self.spec.depth
        rankers = {BM25: TextRanker(depth), RM3: TextRanker(depth, self.spec.rm3)}
        if self.spec.encoder:
            rankers[ENCODER] = TextRanker(depth, method="encoder")
            rankers[HYBRID] = TextRanker(depth, method="fusion")
        return rankers

    def build_rankers(
        self, name: str, learner: TextLearnerOptions, student: Student
    ) -> dict[str, TextRanker]:
        """Returns the learner's ranker, preceded by its student alone if they differ."""
        spec, doc_count = self.spec, len(self.index.doc_ids)
        student_ranker = TextRanker(spec.depth, student=student)
        if learner.mix == 0:
            return {name: student_ranker}
        ranker = replace(student_ranker, mix=learner.compute_mix(doc_count))
        if spec.encoder and learner.mix is None and learner.objective == "softmax":
            ranker = replace(
                student_ranker,
                method="fusion",
                feedback=spec.rm3,
                encoder_weight=FUSION_ENCODER_WEIGHT,
                student_weight=round(compute_student_reliability(doc_count), 4),
            )
        return {get_student_name(name): student_ranker, name: ranker}

    def apply_rankers(
        self, rankers: dict[str, TextRanker], rows: Ints | None = None
    ) -> dict[str, RankerOutput]:
        queries = self.queries if rows is None else self.queries.select_rows(rows)
        outputs = {}
        for name, ranker in rankers.items():
            with self.context.time_stage(f"rank {name}"):
                outputs[name] = RankerOutput(ranker, ranker.rank_documents(self.index, queries))
        return outputs

    def run_learner(self, name: str, learner: TextLearnerOptions) -> dict[str, RankerOutput]:
        """With judgments, each query is ranked by a model that was not trained on its terms."""
        if learner.supervision == "weak":
            return self.apply_rankers(self.build_rankers(name, learner, self.fit_student(learner)))
        hashes = hash_term_sets(self.queries.counts)
        fold_count = max(2, min(self.spec.folds, len(np.unique(hashes))))
        test_rows, fold_outputs = [], []
        for number in range(1, fold_count + 1):
            rows = split_ids(hashes, {}, self.spec.dataset.seed, (number, fold_count))
            rankers = self.build_rankers(name, learner, self.fit_student(learner, rows["train"]))
            fold_outputs.append(self.apply_rankers(rankers, rows["test"]))
            test_rows.append(rows["test"])
        order = np.argsort(np.concatenate(test_rows))
        student = self.fit_student(learner, np.arange(len(hashes)))
        return {
            key: RankerOutput(
                ranker, vstack([fold[key].ranking for fold in fold_outputs], format="csr")[order]
            )
            for key, ranker in self.build_rankers(name, learner, student).items()
        }

    def build_runs(self, outputs: dict[str, RankerOutput]) -> dict[str, pl.DataFrame]:
        """Returns each ranker's run, with its queries in the order of their file."""
        rows_by_id = {query_id: row for row, query_id in enumerate(self.judged_queries.ids)}
        query_ids = self.data.select_judged_queries().ids
        rows = np.array([rows_by_id[query_id] for query_id in query_ids])
        return {
            name: build_run(output.ranking[rows], query_ids, self.index)
            for name, output in outputs.items()
        }


def run_experiment(spec: TextSpec, context: RunContext) -> ExperimentResult:
    if unused_keys := spec.list_unused_keys():
        log_warning(f"no learner of this run reads {', '.join(unused_keys)}")
    vector_sources = (learner.pretrained for learner in spec.learners.values())
    sources = [spec.weak_labels.queries, spec.weak_labels.teacher, *vector_sources]
    files = expand_directories([source for source in sources if isinstance(source, Path)])
    checksums = {str(file): compute_checksum(file) for file in files}
    pipeline = TextPipeline(spec, context)
    data, index = pipeline.data, pipeline.index
    baseline_runs = build_baseline_runs(spec.baselines, data.select_judged_queries(), index)
    outputs = pipeline.apply_rankers(pipeline.build_baselines())
    for name, learner in spec.learners.items():
        outputs |= pipeline.run_learner(name, learner)
    runs = pipeline.build_runs(outputs) | baseline_runs
    with context.time_stage("evaluate"):
        query_ids, rankers = results.evaluate_rankers(outputs, runs, data.qrels, index, spec)
    uses_weak_labels = any(learner.uses_weak_labels for learner in spec.learners.values())
    training_queries = pipeline.training_queries if uses_weak_labels else None
    trec_writers = build_trec_writers(runs, data.qrels) if spec.trec_files else {}
    return ExperimentResult(
        dataset=data.name,
        synthetic=spec.dataset.name == SYNTHETIC,
        query_ids=np.array(query_ids),
        test_digest=results.compute_judgments_digest(data.qrels),
        rankers=rankers,
        floor=BM25,
        checksums=data.checksums | checksums,
        notes=results.build_notes(spec, index, pipeline.queries.counts, training_queries)
        + report_judged_baselines(spec.baselines),
        charts=results.build_weight_charts(outputs, index),
        files={INDEX_FILE: index.save, **trec_writers},
    )
