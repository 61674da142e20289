"""Trains and applies torch scorers on ragged batches."""

from collections.abc import Iterator

import numpy as np
import torch

from ltr_cli.core.arrays import Floats, Ints, select_segments, split_segment_blocks
from ltr_cli.core.plugins import resolve_component
from ltr_cli.rankers.models.network import Network
from ltr_cli.rankers.models.scorers import SCORERS
from ltr_cli.rankers.options import TrainingOptions
from ltr_cli.rankers.plugins import bind_params
from ltr_cli.rankers.task import TrainingResult, TrainingTask
from ltr_cli.rankers.training_loop import seed_torch, select_device, train_network

DEFAULT_BATCH_QUERIES = 64
_MIN_STEPS_PER_EPOCH = 16
_ROWS_PER_SCORING_BLOCK = 4096


def _should_use_bfloat16(options: TrainingOptions, device: torch.device) -> bool:
    if options.precision != "auto":
        return options.precision == "bfloat16"
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def _build_scorer(options: TrainingOptions, feature_count: int) -> torch.nn.Module:
    scorer_type = resolve_component("model", options.model, SCORERS)
    return bind_params(scorer_type, options.params, 2)(feature_count, options)


def _compute_scores(scorer: torch.nn.Module, features: Floats, offsets: Ints) -> Floats:
    device = next(scorer.parameters()).device
    with torch.no_grad():
        parts = [
            scorer(torch.tensor(features[rows], device=device), np.diff(block).tolist()).flatten()
            for rows, block in split_segment_blocks(offsets, _ROWS_PER_SCORING_BLOCK)
        ]
    return torch.cat(parts).double().cpu().numpy()


def score_network(network: Network, features: Floats, offsets: Ints) -> Floats:
    """Scores on the CPU, so that the result does not depend on the training device."""
    with torch.random.fork_rng(devices=[], device_type="cuda"):
        scorer = _build_scorer(network.options, features.shape[1])
    scorer.load_state_dict({name: torch.tensor(values) for name, values in network.state.items()})
    return _compute_scores(scorer.eval(), features, offsets)


def fit_network(task: TrainingTask) -> TrainingResult:
    """`task.train.source` and `task.valid.source` must already be normalised."""
    options, objective, offsets = task.options, task.objective, task.train.offsets
    device = select_device(options.device)
    features = torch.from_numpy(np.require(task.train.source, requirements="W")).to(device)
    use_bfloat16 = _should_use_bfloat16(options, device)
    query_count, batch_queries = len(offsets) - 1, options.batch_queries
    if batch_queries == "auto":
        batch_queries = int(np.clip(query_count // _MIN_STEPS_PER_EPOCH, 1, DEFAULT_BATCH_QUERIES))
    batch_queries = min(batch_queries, query_count)
    scale = query_count / (objective.initial_curvature.sum() * batch_queries)

    def iterate_batches() -> Iterator[Ints]:
        order = task.rng.permutation(query_count)
        for start in range(0, query_count, batch_queries):
            yield order[start : start + batch_queries]
        objective.end_round()

    def backpropagate_batch(batch: Ints) -> None:
        rows, batch_offsets = select_segments(offsets, batch)
        inputs = features.index_select(0, torch.from_numpy(rows).to(device))
        with torch.autocast(device.type, torch.bfloat16, enabled=use_bfloat16):
            scores = scorer(inputs, np.diff(batch_offsets).tolist()).flatten()
        gradient = objective.compute_gradients(scores.detach().double().cpu().numpy(), batch).first
        scores.backward(torch.from_numpy(scale * gradient).to(scores))

    def compute_valid_scores() -> Floats:
        return _compute_scores(scorer, task.valid.source, task.valid.offsets)

    with seed_torch(task.rng):
        scorer = _build_scorer(options, features.shape[1]).to(device)
        optimiser = torch.optim.Adam(scorer.parameters(), options.learning_rate, fused=True)
        curve = train_network(
            scorer,
            [optimiser],
            iterate_batches,
            backpropagate_batch,
            lambda: task.validation_metric(compute_valid_scores()),
            options.rounds,
            options.patience,
        )
    state = {name: values.cpu().numpy() for name, values in scorer.state_dict().items()}
    return TrainingResult(
        Network(options, state), compute_valid_scores(), curve, objective.get_examination()
    )
