import bm25s
import numpy as np
import pytest
import Stemmer
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array

from ltr_cli.core.errors import UserError
from ltr_cli.data.corpora.texts import TextSet
from ltr_cli.weak_supervision.index import Index
from ltr_cli.weak_supervision.options import BM25Options, FeedbackOptions
from ltr_cli.weak_supervision.ranker import TextRanker
from ltr_cli.weak_supervision.retriever import Retriever
from ltr_cli.weak_supervision.sparse import WeightedSampler, compute_top_products


def build_index(*texts):
    ids = [str(row) for row in range(len(texts))]
    return Index.build(TextSet(ids, [""] * len(texts), list(texts)), BM25Options())


@given(st.integers(0, 10**6), st.integers(1, 400))
def test_top_products_match_stable_sort_of_dense_product(seed, depth):
    rng = np.random.default_rng(seed)
    left, right = (rng.poisson(0.5, shape).astype(np.float32) for shape in [(6, 5), (5, 300)])
    actual = compute_top_products(csr_array(left), csr_array(right), depth)
    for row, sums in enumerate(left @ right):
        best = [column for column in np.argsort(-sums, kind="stable")[:depth] if sums[column]]
        entries = slice(*actual.indptr[row : row + 2])
        assert actual.indices[entries].tolist() == best
        assert actual.data[entries].tolist() == sums[best].tolist()


def test_bm25_matches_formula():
    index = build_index("The wings of the wing", "flow over wings and plates", "", "plate")
    scores = index.search_documents(index.count_terms(["WINGED unknown"]), 10).toarray()[0]
    idf = np.log(1 + 2.5 / 2.5)
    expected = [idf * tf / (tf + 1.2 * (0.25 + 0.75 * size / 1.5)) for tf, size in [(2, 2), (1, 3)]]
    np.testing.assert_allclose(scores, [*expected, 0, 0], rtol=1e-6)


def test_bm25_matches_bm25s(collection, index):
    def tokenise_texts(texts):
        stemmer = Stemmer.Stemmer("english")
        return bm25s.tokenize(list(texts), stopwords="en_plus", stemmer=stemmer, return_ids=False)

    reference = bm25s.BM25(k1=1.2, b=0.75)
    reference.index(tokenise_texts(collection.documents.iterate_texts()))
    expected = [
        reference.get_scores(query) for query in tokenise_texts(collection.queries.iterate_texts())
    ]
    actual = index.search_documents(index.count_terms(collection.queries.iterate_texts()), 1000)
    np.testing.assert_allclose(actual.toarray(), expected, rtol=1e-5)


def test_rm3_interpolates_query_and_feedback_terms():
    index = build_index("wing wing wing flap", "flap", "rudder")
    query, options = index.count_terms(["wing"]), FeedbackOptions(idf=False, query_weight=0.6)
    expanded = index.expand_queries(query, index.search_documents(query, 10), options)
    weights = dict(zip(index.terms, expanded.toarray()[0], strict=True))
    assert weights == pytest.approx({"wing": 0.6 + 0.4 * 0.75, "flap": 0.4 * 0.25, "rudder": 0})


def test_query_without_known_terms_retrieves_nothing(index):
    assert index.search_documents(index.count_terms(["", "the"]), 5, FeedbackOptions()).nnz == 0


def test_weighted_sampler_matches_weights():
    sampler = WeightedSampler(csr_array(np.array([[5.0, 5], [1, 3]])))
    entries = sampler.sample_entries(np.ones(10_000, int), np.random.default_rng(0))
    assert np.bincount(entries) / 10_000 == pytest.approx([0, 0, 0.25, 0.75], abs=0.02)


def test_out_of_bounds_index_raises_user_error(tmp_path):
    index = build_index("wing", "flap")
    index.postings.indices[0] = 99
    index.save(tmp_path / "index.npz")
    with pytest.raises(UserError, match="damaged"):
        Retriever.from_arrays(TextRanker(10).to_arrays(), tmp_path / "index.npz")
