"""Times one epoch of each loss and scorer, beside Rax and allRank on lists padded to 240."""

import json
import os
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.inputs import generate_mslr_like
from benchmarks.measure import WORK_DIRECTORY, Row, run_process
from benchmarks.stages import build_dataset_section, compute_ndcg, create_pipeline
from ltr_cli.core.arrays import compute_local_indices, compute_segment_ids
from ltr_cli.learners.fitting import fit_single_model
from ltr_cli.learners.options import LearnerOptions
from ltr_cli.rankers.losses import LOSSES
from ltr_cli.rankers.task import FeatureView
from ltr_cli.rankers.training_data import build_label_training_data

PADDED_LENGTH, EPOCHS = 240, 5
PEER_PYTHON = os.environ.get("PEER_PYTHON", ".venv-peers/bin/python")


def _pad_lists(split, normaliser, length):
    """Truncates longer lists, which favours the peers."""
    positions, query_indices = (
        compute_local_indices(split.offsets),
        compute_segment_ids(split.offsets),
    )
    is_kept, shape = positions < length, (split.documents.query_count, length)
    features, labels = np.zeros((*shape, len(normaliser.scale)), "f4"), np.full(shape, -1, "f4")
    features[query_indices[is_kept], positions[is_kept]] = normaliser.transform(
        split.documents.features
    )[is_kept]
    labels[query_indices[is_kept], positions[is_kept]] = split.labels[is_kept]
    return features, labels


def _time_epochs(training_data, job):
    """Returns the median time of an epoch, and the last epoch's model."""
    timestamps = []

    def record_timestamp(_):
        timestamps.append(time.perf_counter())
        return len(timestamps)

    keys = {key: job[key] for key in ("model", "loss", "hidden")}
    options = LearnerOptions(**keys, rounds=job.get("epochs", 3), precision="float32", device="cpu")
    result = fit_single_model(
        options, replace(training_data, validation_metric=record_timestamp), 0
    )
    return float(np.median(np.diff(timestamps))), result.members[0][1]


def run_benchmark(full):
    pipeline = create_pipeline(dataset=build_dataset_section(generate_mslr_like(0.1)))
    data, normaliser = pipeline.data, pipeline.normaliser
    test = data.test.take(np.arange(300))
    training_data = build_label_training_data(
        data.train, data.valid.take(np.arange(2)), normaliser, pipeline.spec.evaluation
    )
    small_mlp = {"model": "mlp", "hidden": [128, 64]}
    jobs = [small_mlp | {"loss": "lambdarank", "epochs": EPOCHS}]
    jobs.append({"model": "mlp", "hidden": [512, 256, 128], "loss": "lambdarank"})
    jobs.append({"model": "attention", "hidden": [64, 64], "loss": "listnet"})
    jobs += [small_mlp | {"loss": loss} for loss in LOSSES if loss != "lambdarank"]
    with tempfile.TemporaryDirectory(dir=WORK_DIRECTORY) as directory:
        features, labels = _pad_lists(data.train, normaliser, PADDED_LENGTH)
        test_features, test_labels = _pad_lists(test, normaliser, np.diff(test.offsets).max())
        paths = Path(directory, "padded.npz"), Path(directory, "scores.npz")
        np.savez(
            paths[0],
            features=features,
            labels=labels,
            test_features=test_features,
            test_labels=test_labels,
        )
        script = Path(__file__).parent / "peers" / "networks.py"
        peer_times = json.loads(run_process(PEER_PYTHON, script, *paths, json.dumps(jobs)).output)
        peer_ndcg = {
            name: compute_ndcg(s[test_labels >= 0], test) for name, s in np.load(paths[1]).items()
        }
    for job, times in zip(jobs, peer_times, strict=True):
        seconds, model = _time_epochs(training_data, job)
        fastest = min(times, key=times.get, default="")
        notes = [f"{name} {value:.3g} s" for name, value in times.items() if name != fastest]
        if "epochs" in job:
            ltr_ndcg = compute_ndcg(
                model.score(FeatureView.from_documents(test.documents, normaliser)), test
            )
            values = ", ".join(
                f"{name} {value:.3f}" for name, value in ({"ltr": ltr_ndcg} | peer_ndcg).items()
            )
            notes.append(f"NDCG@10 after {EPOCHS} epochs: {values}")
        description = f"Epoch of {job['loss']}, {job['model']} {'-'.join(map(str, job['hidden']))}"
        yield Row(description, seconds, fastest, times.get(fastest), "; ".join(notes))
