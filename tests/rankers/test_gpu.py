import numpy as np
import pytest
import torch

import ltr_cli

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU is available")


@pytest.mark.parametrize("model", ["mlp", "attention"])
def test_gpu_training_matches_cpu_training(model, tmp_path):
    features = np.random.default_rng(0).normal(size=(4000, 6))
    labels, queries = np.digitize(features[:, 0] - features[:, 1], [0, 1]), np.arange(4000) // 20
    scores = {}
    for device in ("cpu", "cuda"):
        keys = {"model": model, "device": device, "rounds": 3, "precision": "float32"}
        ltr_cli.fit(features, labels, queries, **keys).save(tmp_path / f"{device}.npz")
        scores[device] = ltr_cli.load(tmp_path / f"{device}.npz").predict(features, queries)
    assert np.corrcoef(scores["cpu"], scores["cuda"])[0, 1] > 0.999
