"""Trains and applies students. It imports torch, so call it through `call_with_torch`."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch

from ltr_cli.core.arrays import Floats, compute_offsets
from ltr_cli.core.rng import create_rng
from ltr_cli.rankers.training_loop import seed_torch, select_device, train_network
from ltr_cli.weak_supervision.batches import BatchSampler
from ltr_cli.weak_supervision.embedding_bag import RowAdagrad
from ltr_cli.weak_supervision.index import Index
from ltr_cli.weak_supervision.inputs import EmbedInput
from ltr_cli.weak_supervision.labels import LabelSplits
from ltr_cli.weak_supervision.networks import (
    ControlledNetwork,
    CosineNetwork,
    StudentNetwork,
    build_network,
)
from ltr_cli.weak_supervision.options import TextLearnerOptions
from ltr_cli.weak_supervision.ranker import Student
from ltr_cli.weak_supervision.sparse import Sparse, build_csr

_WEAK_STEPS_PER_JUDGED_STEP = 10
_VALIDATION_BATCH_COUNT = 12

type LossFunction = Callable[[], torch.Tensor]


def _restore_network(student: Student, index: Index) -> StudentNetwork:
    with torch.random.fork_rng(devices=[]):
        network = build_network(index, student.options)
    network.load_state_dict({key: torch.from_numpy(array) for key, array in student.state.items()})
    return network.to(select_device(student.options.device)).eval()


def build_optimisers(
    network: StudentNetwork, rate_factor: float = 1.0
) -> list[torch.optim.Optimizer]:
    """Returns Adagrad for the term tables and Adam for the layers, where the network has them."""
    options = network.options
    tables = [table for table in network.input.parameters() if table.requires_grad]
    layers = [value for name, value in network.named_parameters() if not name.startswith("input.")]
    optimisers: list[torch.optim.Optimizer] = []
    if tables:
        optimisers.append(RowAdagrad(tables, rate_factor * options.term_learning_rate))
    if layers:
        optimisers.append(torch.optim.Adam(layers, rate_factor * options.learning_rate, fused=True))
    return optimisers


def fit_student(
    index: Index,
    options: TextLearnerOptions,
    weak_labels: LabelSplits | None,
    judged_labels: LabelSplits | None,
    initial_state: Student | Floats | None,
    seed: int,
) -> Student:
    """Trains on `weak_labels` if given, and `judged_labels` then train only the confidence network.

    `initial_state` is a student to fine-tune, or pretrained term vectors.
    """
    labels, rng = weak_labels or judged_labels, create_rng(seed, "text training")
    assert labels is not None
    step_count = options.steps
    if not weak_labels:
        step_count = max(1, step_count // _WEAK_STEPS_PER_JUDGED_STEP)
    sampler = BatchSampler(labels.train, options.batch_queries, rng)
    judged_sampler = judged_labels and BatchSampler(judged_labels.train, options.batch_queries, rng)
    valid_sampler = BatchSampler(labels.valid, options.batch_queries, rng)

    def iterate_losses() -> Iterator[LossFunction]:
        for _ in range(step_count if optimisers else 0):
            if (
                judged_sampler
                and isinstance(network, ControlledNetwork)
                and rng.random() < 1 / _WEAK_STEPS_PER_JUDGED_STEP
            ):
                yield partial(network.compute_confidence_loss, judged_sampler.sample_pair_batch())
            yield partial(network.compute_loss, sampler)

    def compute_validation_score() -> float:
        valid_sampler.rng = create_rng(seed, "text validation")  # The same batches every round.
        losses = [network.compute_loss(valid_sampler) for _ in range(_VALIDATION_BATCH_COUNT)]
        return -float(np.mean([loss.item() for loss in losses]))

    device = select_device(options.device)
    with seed_torch(rng):
        rate_factor = 1.0
        if isinstance(initial_state, Student):
            network, rate_factor = _restore_network(initial_state, index), options.fine_tuning_rate
        else:
            network = build_network(index, options)
            if initial_state is not None and isinstance(network.input, EmbedInput):
                network.input.initialise_vectors(initial_state)
        optimisers = build_optimisers(network.to(device), rate_factor)
        curve = train_network(
            network,
            optimisers,
            iterate_losses,
            lambda compute_loss: torch.autograd.backward(compute_loss()),
            compute_validation_score,
            options.rounds,
            options.patience,
        )
    state = {name: tensor.cpu().numpy() for name, tensor in network.state_dict().items()}
    return Student(network.options, state, curve)


@torch.no_grad()
def score_with_student(
    student: Student, index: Index, queries: Sparse, candidates: Sparse, depth: int
) -> Sparse:
    network = _restore_network(student, index)
    doc_lists = np.split(candidates.indices, candidates.indptr[1:-1])
    rows = np.flatnonzero(np.diff(candidates.indptr))
    scored_lists = network.score_candidates(queries[rows], [doc_lists[row] for row in rows], depth)
    docs, scores = zip(*scored_lists, strict=True)
    sizes = np.zeros(len(doc_lists), np.int64)
    sizes[rows] = list(map(len, docs))
    values = torch.cat(scores).cpu().numpy()
    return build_csr(values, np.concatenate(docs), compute_offsets(sizes), candidates.shape[1])


@torch.no_grad()
def embed_with_student(student: Student, index: Index, queries: Sparse) -> tuple[Floats, Floats]:
    """Returns a softmax student's unit vectors of `queries` and of the corpus."""
    network = _restore_network(student, index)
    assert isinstance(network, CosineNetwork)
    return network.embed_texts(queries).cpu().numpy(), network.embed_corpus().cpu().numpy()
