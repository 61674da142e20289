"""Times boosted trees of the same number and size: on labels beside LightGBM, and on clicks."""

import time
from dataclasses import replace
from functools import partial
from itertools import count
from unittest.mock import patch

import lightgbm
import numpy as np

from benchmarks.inputs import generate_mslr_like
from benchmarks.measure import Row, get_public_data_directory, measure_best_time
from benchmarks.peers.boosters import LEARNING_RATE, LEAVES, PEERS, TREES, Sessions
from benchmarks.stages import build_dataset_section, compute_ndcg, create_pipeline
from ltr_cli.core.threads import get_thread_count
from ltr_cli.learners.fitting import fit_single_model
from ltr_cli.learners.members import build_tree_options
from ltr_cli.learners.options import LearnerOptions
from ltr_cli.learners.training import train_learner
from ltr_cli.rankers.task import FeatureView
from ltr_cli.rankers.training_data import build_label_training_data

PEER_TREE_OPTIONS = {
    "model": "trees",
    "rounds": TREES,
    "leaves": LEAVES,
    "learning_rate": LEARNING_RATE,
}


def _time_call(function):
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def _fit_every_tree(training_data, options):
    round_numbers = count()
    return fit_single_model(
        options, replace(training_data, validation_metric=lambda _: next(round_numbers)), 0
    ).members[0][1]


def _benchmark_labels():
    pipeline = create_pipeline(dataset=build_dataset_section(generate_mslr_like(0.1)))
    train, test, options = (
        pipeline.data.train,
        pipeline.data.test,
        LearnerOptions(**PEER_TREE_OPTIONS),
    )
    arguments = (
        train,
        pipeline.data.valid.take(np.arange(2)),
        pipeline.normaliser,
        pipeline.spec.evaluation,
    )
    objective = build_label_training_data(*arguments).build_objective(options, None)
    objective.compute_gradients(np.zeros(len(train.labels)))
    model, seconds = _time_call(
        lambda: _fit_every_tree(build_label_training_data(*arguments), options)
    )
    scores = model.score(FeatureView.from_documents(train.documents, pipeline.normaliser))
    _, gradients = _time_call(lambda: [objective.compute_gradients(scores) for _ in range(TREES)])
    parameters = {"objective": "lambdarank", "num_leaves": LEAVES, "learning_rate": LEARNING_RATE}
    parameters |= {"num_threads": get_thread_count(), "verbosity": -1}
    data = lightgbm.Dataset(train.documents.features, train.labels, group=np.diff(train.offsets))
    peer, peer_seconds = _time_call(lambda: lightgbm.train(parameters, data, TREES))
    ltr_ndcg = compute_ndcg(
        model.score(FeatureView.from_documents(test.documents, pipeline.normaliser)), test
    )
    peer_ndcg = compute_ndcg(peer.predict(test.documents.features), test)
    note = (
        f"NDCG@10 {ltr_ndcg:.4f} and {peer_ndcg:.4f}; "
        f"binning and growing trees take {1 - gradients / seconds:.0%} of our time"
    )
    description = f"LambdaMART, {TREES} trees, {len(train.labels):,} synthetic MSLR-like rows"
    return Row(description, seconds, "LightGBM lambdarank", peer_seconds, note)


def _fit_default_learner(pipeline):
    """Includes validation. The trees are fixed to the peers' number and size."""
    build_options = partial(build_tree_options, rounds=TREES, patience=TREES, leaves=LEAVES)
    with patch("ltr_cli.learners.click_blend.build_tree_options", build_options):
        options = LearnerOptions(propensity="estimated")
        result = train_learner(
            options, pipeline.create_data_builder().build_training_data, pipeline.data.columns, 0
        )
    assert len(result.curve) == TREES


def _fit_lambdamart(pipeline):
    options = LearnerOptions(**PEER_TREE_OPTIONS, propensity="estimated")
    _fit_every_tree(pipeline.create_data_builder().build_training_data(options), options)


def _benchmark_clicks(sessions):
    data_directory = get_public_data_directory()
    dataset = (
        {"path": data_directory / "mq2008"}
        if data_directory
        else {"name": "synthetic", "queries": 470}
    )
    pipeline = create_pipeline(dataset=dataset, clicks={"sessions": sessions})
    peer_sessions = Sessions.from_log(pipeline.simulate_clicks("train")[0])
    features = pipeline.data.train.documents.features[peer_sessions.rows]
    repeats = 3 if sessions < 10**6 else 1
    times = {
        name: measure_best_time(partial(fit, features, peer_sessions), repeats)
        for name, fit in PEERS.items()
    }
    fastest, slowest = sorted(times, key=times.get)
    for name, fit in (("Default learner", _fit_default_learner), ("LambdaMART", _fit_lambdamart)):
        description = (
            f"{name}, {sessions:,} sessions on {pipeline.data.name}, propensities estimated"
        )
        note = f"{slowest} {times[slowest]:.3g} s"
        yield Row(
            description, measure_best_time(partial(fit, pipeline)), fastest, times[fastest], note
        )


def run_benchmark(full):
    yield _benchmark_labels()
    yield from _benchmark_clicks(10**5)
    if full:
        yield from _benchmark_clicks(10**6)
