"""Times Rax and allRank. It runs in the peers' environment, so it imports nothing of ltr.

Arguments: an .npz of lists padded to one length, an .npz to write test scores to, and JSON jobs.
"""

import json
import sys
import time
from functools import partial, wraps
from itertools import pairwise
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np

BATCH_SIZE, CUTOFF, SECONDS_PER_JOB = 64, 30, 2.0


def build_allrank_trainer(job, features):
    # Only allRank's file readers use these, and their pinned versions no longer install.
    for name in ("torchvision", "torchvision.transforms", "gcsfs", "pkg_resources"):
        sys.modules[name] = MagicMock()
    import torch
    from allrank.config import TransformerConfig
    from allrank.models import losses
    from allrank.models.model import make_model

    loss = {
        "lambdarank": partial(losses.lambdaLoss, weighing_scheme="lambdaRank_scheme", k=CUTOFF),
        "lambdaloss": partial(losses.lambdaLoss, weighing_scheme="ndcgLoss2PP_scheme", k=CUTOFF),
        "ranknet": partial(losses.lambdaLoss, weighing_scheme="rankNet_scheme"),
        "listnet": losses.listNet,
        "listmle": losses.listMLE,
        "approx_ndcg": losses.approxNDCGLoss,
        "neural_ndcg": partial(losses.neuralNDCG, k=CUTOFF),
        "regression": partial(losses.pointwise_rmse, no_of_levels=1),
    }.get(job["loss"])
    if loss is None:
        return None
    sizes, attention = list(job["hidden"]), None
    if job["model"] == "attention":
        attention = TransformerConfig(len(sizes), sizes[0], 2, None, 0.0)
        sizes = sizes[:1]
    layers = {"sizes": sizes, "input_norm": False, "activation": "ReLU", "dropout": 0.0}
    model = make_model(layers, attention, {"d_output": 1, "output_activation": None}, features)
    adam = torch.optim.Adam(model.parameters(), 1e-3)

    def compute_scores(rows, labels):
        return model(torch.from_numpy(rows), torch.from_numpy(labels < 0), None)

    def run_step(rows, labels):
        adam.zero_grad()
        loss(compute_scores(rows, labels), torch.from_numpy(labels)).backward()
        adam.step()

    return run_step, lambda rows, labels: compute_scores(rows, labels).detach().numpy()


def build_rax_trainer(job, features):
    import jax
    import optax
    import rax

    # Rax names its approximate metrics with jax.util.wraps, which JAX has removed.
    jax.util = SimpleNamespace(wraps=lambda function, **_: wraps(function))

    def build_weighted_loss(weights):
        weights = partial(weights, topn=CUTOFF, normalize=True)
        return partial(rax.pairwise_logistic_loss, lambdaweight_fn=weights)

    loss = {
        "lambdarank": build_weighted_loss(rax.dcg_lambdaweight),
        "lambdaloss": build_weighted_loss(rax.dcg2_lambdaweight),
        "ranknet": rax.pairwise_logistic_loss,
        "hinge": rax.pairwise_hinge_loss,
        "softmax": rax.softmax_loss,
        "listmle": rax.listmle_loss,
        "approx_ndcg": rax.approx_t12n(rax.ndcg_metric),
        "regression": rax.pointwise_mse_loss,
    }.get(job["loss"])
    if loss is None or job["model"] != "mlp":
        return None
    rng, adam = np.random.default_rng(0), optax.adam(1e-3)
    layers = [
        (
            rng.normal(0, (3 * input_width) ** -0.5, (input_width, output_width)).astype("f4"),
            np.zeros(output_width, "f4"),
        )
        for input_width, output_width in pairwise([features, *job["hidden"], 1])
    ]
    state = [layers, adam.init(layers)]

    def compute_scores(layers, rows):
        for weights, bias in layers[:-1]:
            rows = jax.nn.relu(rows @ weights + bias)
        return (rows @ layers[-1][0])[..., 0]

    @jax.jit
    def update_parameters(layers, moments, rows, labels):
        gradients = jax.grad(
            lambda parameters: loss(compute_scores(parameters, rows), labels, where=labels >= 0)
        )(layers)
        steps, moments = adam.update(gradients, moments)
        return optax.apply_updates(layers, steps), moments

    def run_step(rows, labels):
        state[:] = jax.block_until_ready(update_parameters(*state, rows, labels))

    return run_step, lambda rows, _: np.asarray(compute_scores(state[0], rows))


def main(data_path, scores_path, jobs):
    data, rng, seconds, scores = dict(np.load(data_path)), np.random.default_rng(0), [], {}
    features, labels = data["features"], data["labels"]
    for job in json.loads(jobs):
        seconds.append({})
        for name, build in (("Rax", build_rax_trainer), ("allRank", build_allrank_trainer)):
            if not (trainer := build(job, features.shape[2])):
                continue
            run_step, compute_scores = trainer
            times, steps = [], job.get("epochs", 0) * len(labels) // BATCH_SIZE
            while len(times) < max(steps, 3) or (not steps and sum(times[1:]) < SECONDS_PER_JOB):
                batch, start = (
                    rng.choice(len(labels), BATCH_SIZE, replace=False),
                    time.perf_counter(),
                )
                run_step(features[batch], labels[batch])
                times.append(time.perf_counter() - start)
            # The first step compiles, and is not timed.
            seconds[-1][name] = float(np.median(times[1:])) * len(labels) / BATCH_SIZE
            if steps:
                scores[name] = compute_scores(data["test_features"], data["test_labels"])
    np.savez(scores_path, **scores)
    print(json.dumps(seconds))


if __name__ == "__main__":
    main(*sys.argv[1:])
