"""Times CLAX. It runs in a separate environment, so it imports nothing of ltr.

Arguments: an .npz of pages with ten results each, and model names. Prints JSON.
"""

import contextlib
import io
import json
import sys
import time
from unittest.mock import MagicMock

import numpy as np

BATCH_SIZE, LEARNING_RATE, MAX_EPOCHS, VALIDATION_FRACTION = 512, 0.003, 500, 0.1


def build_batches(documents, clicks):
    """Batches are built in advance, so that no time goes to data loading."""
    positions = np.broadcast_to(np.arange(1, 11, dtype=np.int32), documents.shape)
    columns = {
        "query_doc_ids": documents.astype(np.int32),
        "positions": positions,
        "clicks": clicks.astype(np.float32),
        "mask": np.ones(documents.shape, bool),
    }
    return [
        {name: values[start : start + BATCH_SIZE].copy() for name, values in columns.items()}
        for start in range(0, len(documents), BATCH_SIZE)
    ]


def main(path, *names):
    # CLAX imports torch only for its data loaders.
    for module in ("torch", "torch.utils", "torch.utils.data"):
        sys.modules[module] = MagicMock()
    import clax
    import optax
    from flax import nnx

    data = dict(np.load(path))
    pairs = {"query_doc_pairs": int(data["document_count"])}
    constructors = {
        "pbm": (clax.PositionBasedModel, pairs | {"positions": 10}),
        "ubm": (clax.UserBrowsingModel, pairs | {"positions": 10}),
        "dcm": (clax.DependentClickModel, pairs | {"positions": 10}),
        "dbn": (clax.DynamicBayesianNetwork, pairs),
    }
    order = np.random.default_rng(0).permutation(len(data["train_clicks"]))
    valid, train = (
        build_batches(data["train_documents"][rows], data["train_clicks"][rows])
        for rows in np.split(order, [int(VALIDATION_FRACTION * len(order))])
    )
    test = build_batches(data["test_documents"], data["test_clicks"])
    results = {}
    for name in names:
        constructor, arguments = constructors[name]
        trainer = clax.Trainer(optimizer=optax.adamw(LEARNING_RATE), epochs=1)
        with contextlib.redirect_stdout(io.StringIO()):
            # One untimed epoch compiles the steps.
            trainer.train(constructor(**arguments, rngs=nnx.Rngs(0)), train, valid)
            trainer.epochs, model = MAX_EPOCHS, constructor(**arguments, rngs=nnx.Rngs(0))
            start = time.process_time()
            epoch_count = len(trainer.train(model, train, valid))
            seconds = time.process_time() - start
        log_rates = np.concatenate([model.predict_conditional_clicks(batch) for batch in test])
        rates = np.exp(log_rates.astype(np.float64))
        probabilities = np.where(data["test_clicks"], rates, 1 - rates).clip(1e-6)
        results[name] = [seconds, float(np.log(probabilities).mean()), epoch_count]
    print(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
