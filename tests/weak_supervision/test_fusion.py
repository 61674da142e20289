import numpy as np
import pytest
from scipy.stats import zscore

from ltr_cli.weak_supervision import fusion
from ltr_cli.weak_supervision.fusion import EmbeddingSpace, rank_by_fusion, standardise_scores
from ltr_cli.weak_supervision.options import FeedbackOptions


def test_standardisation_uses_top_scores_and_floors_the_rest():
    actual = standardise_scores(np.array([[5.0, -9, 1, 3], [2, 2, 2, 2]]), 3)
    np.testing.assert_allclose(actual, [zscore([5, 1, 3])[[0, 1, 1, 2]], np.zeros(4)])


@pytest.mark.parametrize("has_feedback", [False, True])
def test_fusion_matches_dense_formula(collection, index, monkeypatch, has_feedback):
    monkeypatch.setattr(fusion, "_SCORES_PER_BLOCK", 1000)
    rng = np.random.default_rng(0)
    queries = index.count_terms(collection.queries.bodies[:5])
    space = EmbeddingSpace(rng.normal(size=(5, 8)), rng.normal(size=(600, 8)), 2.0)

    def compute_expected(term_weights, vectors):
        lexical_scores = term_weights @ index.postings.toarray()
        return zscore(lexical_scores, 1) + 2 * zscore(vectors @ space.documents.T, 1)

    counts, feedback = queries.toarray(), None
    expected = compute_expected(counts, space.queries)
    if has_feedback:
        feedback = FeedbackOptions(documents=2, terms=1000, idf=False, query_weight=0.7)
        top_docs, weights = np.argsort(-expected)[:, :2], np.array([2, 1]) / 3
        documents = index.counts.toarray()
        expansion = weights @ (documents / documents.sum(1, keepdims=True))[top_docs]
        expected = compute_expected(
            0.7 * counts / counts.sum(1, keepdims=True) + 0.3 * expansion,
            space.queries + weights @ space.documents[top_docs],
        )
    actual = rank_by_fusion(index, queries, [space], 20, feedback)
    assert (actual.indices.reshape(5, 20) == np.argsort(-expected)[:, :20]).all()
    np.testing.assert_allclose(actual.data.reshape(5, 20), -np.sort(-expected)[:, :20], atol=1e-4)
