from copy import deepcopy

import numpy as np
import pytest
import torch

from ltr_cli.weak_supervision.batches import BatchSampler
from ltr_cli.weak_supervision.embedding_bag import RowAdagrad, multiply_sparse, select_used_rows
from ltr_cli.weak_supervision.labels import build_weak_labels
from ltr_cli.weak_supervision.networks import build_network
from ltr_cli.weak_supervision.options import TextLearnerOptions


def create_network(index, **keys):
    torch.manual_seed(0)
    return build_network(index, TextLearnerOptions(dimensions=8, hidden=[8, 4], **keys)).eval()


@pytest.fixture
def sampler(collection, index):
    queries = index.count_terms(collection.documents.titles)
    splits = build_weak_labels(
        queries, index.search_documents(queries, 10), TextLearnerOptions(), 0
    )
    return BatchSampler(splits.train, 16, np.random.default_rng(0))


def test_sparse_step_matches_dense_autograd(index):
    counts = index.counts[:3]
    table = torch.nn.Parameter(torch.randn(len(index.terms), 4, dtype=torch.float32))
    dense = deepcopy(table)
    compact_counts, (rows,) = select_used_rows(counts, table)
    multiply_sparse(compact_counts, rows).sin().sum().backward()
    (torch.tensor(counts.toarray()) @ dense).sin().sum().backward()
    torch.testing.assert_close(table.grad.to_dense(), dense.grad, atol=1e-4, rtol=1e-4)
    assert len(table.grad.coalesce().values()) == len(set(counts.indices))
    RowAdagrad([table], 0.1).step()
    step = 0.1 * dense.grad / (dense.grad.square().mean(1, keepdim=True).sqrt() + 1e-10)
    torch.testing.assert_close(table, dense - step, atol=1e-4, rtol=1e-4)


def test_embed_input_matches_softmax_over_tokens(index):
    embed = create_network(index).input
    torch.nn.init.normal_(embed.weights)
    tokens = [0, 3, 3, 7]
    expected = embed.weights[tokens, 0].softmax(0) @ embed.vectors[tokens]
    actual = embed.embed_texts(
        index.count_terms([" ".join(index.terms[token] for token in tokens)])
    )
    torch.testing.assert_close(actual[0], expected)


def test_dense_input_holds_rarest_term_statistics(index):
    terms = np.sort(index.counts[[4]].indices)[::-1]
    texts = [" ".join(index.terms[term] for term in terms[:size]) for size in (7, 2)]
    dense = create_network(index, objective="score", input="dense").input
    query, docs = dense(index.count_terms(texts), np.array([[4], [4]]))
    counts = index.counts[[4]].toarray()[0, terms[:5]]
    np.testing.assert_allclose(docs[:, 0, 1:].expm1(), [counts, [*counts[:2], 0, 0, 0]], atol=1e-5)
    frequencies = (query[0, 2:] * np.log1p(600)).expm1()
    np.testing.assert_allclose(frequencies, index.doc_frequencies[terms[:5]], rtol=1e-4)


@torch.no_grad()
def test_pair_losses_match_formulas(index):
    query, docs = torch.randn(2, 1, 8), torch.randn(2, 2, 8)
    targets = torch.tensor([[1.0, 3.0], [2.0, 2.0]])
    rank = create_network(index, objective="rank")
    first, second = rank.head(query, docs)[0].tanh()
    torch.testing.assert_close(rank.compute_pair_loss(query, docs, targets), 1 + first - second)
    prob = create_network(index, objective="rankprob")
    probabilities, preferences = prob.head(query, docs, docs.flip(1)).sigmoid(), targets / 4
    entropy = -(
        preferences * probabilities.log() + (1 - preferences) * (1 - probabilities).log()
    ).mean()
    torch.testing.assert_close(prob.compute_pair_loss(query, docs, targets), entropy)


@torch.no_grad()
def test_rankprob_score_matches_mean_over_all_opponents(index):
    network, query, docs = (
        create_network(index, objective="rankprob"),
        torch.randn(1, 8),
        torch.randn(5, 8),
    )
    expected = [
        np.mean(
            [network.head(query, docs[i], docs[j]).sigmoid().item() for j in range(5) if j != i]
        )
        for i in range(5)
    ]
    np.testing.assert_allclose(network.score_documents(query, docs), expected, rtol=1e-5)


def test_controlled_losses_update_separate_heads(index, sampler):
    network = create_network(index, objective="rankprob", supervision="controlled").train()

    def get_updated_modules(loss):
        network.zero_grad()
        loss.backward()
        return {name.split(".")[0] for name, p in network.named_parameters() if p.grad is not None}

    assert get_updated_modules(network.compute_loss(sampler)) == {"input", "head"}
    assert get_updated_modules(network.compute_confidence_loss(sampler.sample_pair_batch())) == {
        "input",
        "confidence",
    }


def test_batch_targets_match_teacher_scores(index, sampler):
    pairs, batch = sampler.sample_pair_batch(), sampler.sample_softmax_batch()
    scores = np.take_along_axis(index.search_documents(pairs.queries, 10).toarray(), pairs.docs, 1)
    assert (pairs.docs[:, 0] != pairs.docs[:, 1]).all()
    np.testing.assert_allclose(
        pairs.targets / pairs.targets.sum(), scores / scores.sum(), rtol=1e-5
    )
    scores = index.search_documents(batch.queries, 10).toarray()
    probabilities = (np.exp(scores / scores.max(1, keepdims=True) / 0.2) * (scores > 0))[
        :, batch.docs
    ]
    np.testing.assert_allclose(
        batch.targets, probabilities / probabilities.sum(1, keepdims=True), rtol=1e-4
    )
