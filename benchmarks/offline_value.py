"""Ranking for revenue in synthetic shops: heavy-tailed prices, and a bias that differs by device.

`python -m benchmarks.offline_value` prints a Markdown table. A tenth of the sessions are shuffled.
The baseline is a LightGBM regression on value over the true exposure, which ltr is not told.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import lightgbm
import numpy as np
import polars as pl

import ltr_cli

DEPTH, EXPONENTS = 10, {"desktop": 0.5, "mobile": 1.3}
FEATURES = ["text", "rating", "price"]


class Shop:
    """Cheap items attract clicks, and production ranks by attraction, which it partly observes."""

    def __init__(self, seed, query_count=400, session_count=40_000):
        rng, shape = np.random.default_rng(seed), (query_count, DEPTH)
        text, rating, hidden, log_price, noise = rng.normal(size=(5, *shape))
        logits = -1.5 + 0.7 * text + 0.3 * rating + 0.5 * hidden - 0.4 * log_price
        attraction, price = 1 / (1 + np.exp(-logits)), 20 * np.exp(1.1 * log_price)
        conversion = 0.3 / (1 + np.exp(0.3 * log_price - 0.5 * rating))
        self.features = np.stack([text, rating, price], axis=-1).reshape(-1, len(FEATURES))
        self.values, self.production_scores = attraction * conversion * price, logits + noise
        queries = rng.integers(query_count, size=session_count)
        is_shuffled, devices = rng.random(session_count) < 0.1, rng.integers(2, size=session_count)
        docs = np.argsort(-self.production_scores)[queries]
        docs[is_shuffled] = rng.permuted(docs[is_shuffled], axis=1)
        rows, ranks = (queries[:, None] * DEPTH + docs).ravel(), np.arange(1, DEPTH + 1)
        examination = (ranks ** -np.array(list(EXPONENTS.values()))[devices, None]).ravel()
        clicks = rng.random(len(rows)) < examination * attraction.ravel()[rows]
        purchases = clicks & (rng.random(len(rows)) < conversion.ravel()[rows])
        revenue = purchases * price.ravel()[rows]
        self.exposure, self.revenue = (np.bincount(rows, v) for v in (examination, revenue))
        self.log = pl.DataFrame(
            {
                "session": np.repeat(np.arange(session_count), DEPTH),
                "query": rows // DEPTH,
                "doc": rows,
                "position": np.tile(ranks, session_count),
                "click": clicks,
                "revenue": revenue,
                "randomised": np.repeat(is_shuffled, DEPTH),
                "device": pl.Series(list(EXPONENTS)).gather(np.repeat(devices, DEPTH)),
            }
        ).hstack(pl.DataFrame(self.features[rows], FEATURES))

    def build_spec(self, directory):
        self.log.write_parquet(directory / "shop.parquet")
        keys = {"features": FEATURES, "columns": {"value": "revenue"}, "segments": ["device"]}
        return {"clicks": {"log": directory / "shop.parquet"} | keys}

    def compute_true_change(self, scores, queries, devices=tuple(EXPONENTS)):
        curve = sum(np.arange(1, DEPTH + 1) ** -EXPONENTS[device] for device in devices)
        new, old = (
            (np.take_along_axis(self.values, np.argsort(-s), 1) @ curve)[queries].sum()
            for s in (scores.reshape(-1, DEPTH), self.production_scores)
        )
        return new / old - 1

    def predict_baseline(self, test_queries):
        """Stops early on a fifth of the training queries, as ltr does."""
        queries, targets = np.arange(len(self.features)) // DEPTH, self.revenue / self.exposure
        train, valid = (
            lightgbm.Dataset(self.features[rows], targets[rows], weight=self.exposure[rows])
            for is_valid in (False, True)
            for rows in [~np.isin(queries, test_queries) & ((queries % 5 == 0) == is_valid)]
        )
        parameters = {"learning_rate": 0.05, "num_leaves": 15, "verbosity": -1}
        stopping = lightgbm.early_stopping(30, verbose=False)
        booster = lightgbm.train(parameters, train, 500, [valid], callbacks=[stopping])
        return booster.predict(self.features)


def evaluate_shop(seed):
    shop = Shop(seed)
    with TemporaryDirectory() as name:
        run = ltr_cli.run(shop.build_spec(Path(name)), out=Path(name, "run"))
        entries, queries = run.read_json("offline_evaluation")["rankers"], run.query_ids.astype(int)
        scores = {n: run.load_ranker(n).predict(shop.features) for n in ("naive", "default")}
    row = {"LightGBM": shop.compute_true_change(shop.predict_baseline(queries), queries)}
    row["best possible"] = shop.compute_true_change(shop.values, queries)
    covered, segments_covered, loser_count = [], [], 0
    for name, ranker_scores in scores.items():
        row[name] = truth = shop.compute_true_change(ranker_scores, queries)
        value = entries[name]["value"]
        covered.append(value["lower_bound"] <= truth <= value["upper_bound"])
        loser_count += truth < 0 and value["conclusion"] == "better"
        for device, segment in entries[name]["segments"]["device"].items():
            truth, value = (
                shop.compute_true_change(ranker_scores, queries, [device]),
                segment["value"],
            )
            segments_covered.append(value["lower_bound"] <= truth <= value["upper_bound"])
    row["default called better"] = entries["default"]["value"]["conclusion"] == "better"
    row |= {"covered": np.mean(covered), "covered in segments": np.mean(segments_covered)}
    return row | {"losers called better": loser_count / len(scores)}


if __name__ == "__main__":
    first_seed = int(sys.argv[1]) if len(sys.argv) > 1 else 0
    rows = [evaluate_shop(first_seed + index) for index in range(20)]
    print("| Mean over 20 synthetic shops | |\n|---|--:|")
    for key in rows[0]:
        print(f"| {key} | {np.mean([row[key] for row in rows]):.1%} |")
