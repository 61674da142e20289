import numpy as np
import pytest

from ltr_cli.core.errors import UserError
from ltr_cli.data.corpora.options import TextFileOptions
from ltr_cli.data.corpora.texts import TextSet
from ltr_cli.weak_supervision.index import Index
from ltr_cli.weak_supervision.labels import build_weak_labels, compute_teacher_ranking
from ltr_cli.weak_supervision.options import (
    BM25Options,
    FeedbackOptions,
    TextLearnerOptions,
    WeakLabelOptions,
)
from ltr_cli.weak_supervision.queries import build_training_queries
from ltr_cli.weak_supervision.term_vectors import read_term_vectors

RANK = TextLearnerOptions(objective="rank")


def create_queries(collection, index, evaluation=(), **options):
    arguments = index.count_terms(evaluation), WeakLabelOptions(**options), TextFileOptions()
    return build_training_queries(index, collection.documents, *arguments, np.random.default_rng(0))


def label_queries(index, queries, /, **options):
    return compute_teacher_ranking(
        index, queries, WeakLabelOptions(**options), FeedbackOptions(), RANK, ""
    )


def get_term_sets(counts):
    return [frozenset(row) for row in np.split(counts.indices, counts.indptr[1:-1])]


@pytest.mark.parametrize("source", ["terms", "titles", "log"])
def test_training_queries_exclude_evaluation_queries(tmp_path, collection, index, source):
    if source == "log":
        source = tmp_path / "log.txt"
        source.write_text("\n".join(collection.documents.titles * 2))
    before = get_term_sets(create_queries(collection, index, queries=source, count=1000).counts)
    query_texts = [" ".join(index.terms[term].upper() for term in terms) for terms in before[:20]]
    after = create_queries(collection, index, query_texts, queries=source, count=1000)
    assert len(set(before)) == len(before)
    assert set(get_term_sets(after.counts)) == set(before[20:])
    assert after.excluded_count == 20


def test_train_and_valid_queries_are_disjoint(collection, index):
    queries = create_queries(collection, index, count=400)
    splits = build_weak_labels(queries.counts, label_queries(index, queries), RANK, 0)
    train, valid = (
        set(get_term_sets(splits.train.queries)),
        set(get_term_sets(splits.valid.queries)),
    )
    assert valid and not train & valid


def test_subsampled_ranks_include_top_and_last_rank(collection, index):
    queries = create_queries(collection, index, count=20)
    full, kept = (
        index.search_documents(queries.counts, 30),
        label_queries(index, queries, depth=30, kept=8),
    )
    row = np.argmax(np.diff(full.indptr))
    ranks = np.flatnonzero(np.isin(full[[row]].indices, kept[[row]].indices))
    assert (len(ranks), *ranks[:2], ranks[-1]) == (8, 0, 1, 29)


def test_teacher_run_scores_are_shifted_to_positive(tmp_path, collection, index):
    log, run = tmp_path / "log.tsv", tmp_path / "teacher.run"
    log.write_text(f"a\t{index.terms[0]}\nb\t{index.terms[1]}\n")
    run.write_text("b Q0 d5 1 -7 x\nb Q0 d2 2 -4 x\n")
    queries = create_queries(collection, index, queries=log, teacher=run)
    ranking = label_queries(index, queries, queries=log, teacher=run)[
        np.argsort(queries.source_rows)
    ]
    ranking = ranking[np.argsort(queries.log.ids)]
    assert (ranking.indptr.tolist(), ranking.indices.tolist()) == ([0, 0, 2], [2, 5])
    assert ranking.data == pytest.approx([3, 0], abs=1e-5) and ranking.data.min() > 0


@pytest.mark.parametrize("header", ["", "4 2\n"])
def test_word_vectors_are_averaged_by_stem(tmp_path, header):
    index = Index.build(TextSet(["1"], [""], ["wing flap"]), BM25Options())
    path = tmp_path / "vectors.txt"
    path.write_text(f"{header}Wings 1 2\nwing 3 4 \nwing span 9 9\nother 5 6\n")
    assert read_term_vectors(path, index, 2).tolist() == [[0, 0], [2, 3]]
    path.write_text("other 1 2\nwing 3\n")
    with pytest.raises(UserError, match="line 2: expected a word and 2"):
        read_term_vectors(path, index, 2)
