"""Writes four weeks of a synthetic shop's logs, and the LightGBM model that ranked its pages."""

from datetime import date, timedelta
from pathlib import Path

import lightgbm
import numpy as np
import polars as pl

QUERY_COUNT, PAGE_LENGTH, DAILY_SESSION_COUNT = 300, 8, 1500
FEATURES = ["text_score", "rating", "price", "in_stock"]

rng, row_count = np.random.default_rng(0), QUERY_COUNT * PAGE_LENGTH
text_score, rating, log_price = rng.normal(size=(3, row_count))
price, in_stock = (20 * np.exp(log_price)).round(2), rng.random(row_count) < 0.9
features = np.column_stack([text_score, rating, price, in_stock])
attraction = 1 / (1 + np.exp(1 - 0.7 * text_score - 0.3 * rating + 0.4 * log_price))
conversion = in_stock * 0.4 / (1 + np.exp(-0.5 * rating))

# Production was trained for clicks, which cheap items attract.
dataset = lightgbm.Dataset(features, attraction, feature_name=FEATURES)
production = lightgbm.train({"verbosity": -1}, dataset, 20)
production.save_model("production.txt")
rankings = np.argsort(-production.predict(features).reshape(-1, PAGE_LENGTH))

Path("logs").mkdir(exist_ok=True)
for day in (date(2026, 11, 2) + timedelta(index) for index in range(28)):
    queries = rng.integers(QUERY_COUNT, size=DAILY_SESSION_COUNT)
    is_shuffled, is_mobile = rng.random((2, DAILY_SESSION_COUNT)) < [[0.1], [0.5]]
    pages = rankings[queries]
    pages[is_shuffled] = rng.permuted(pages[is_shuffled], axis=1)
    items = (PAGE_LENGTH * queries[:, None] + pages).ravel()
    sessions, indices = np.divmod(np.arange(len(items)), PAGE_LENGTH)
    examination = (indices + 1.0) ** np.where(is_mobile[sessions], -1.2, -0.6)
    clicks = rng.random(len(items)) < examination * attraction[items]
    log = {
        "date": day,
        "session": [f"{day}-{session}" for session in sessions],
        "device": np.where(is_mobile[sessions], "mobile", "desktop"),
        "randomised": is_shuffled[sessions],
        "query": queries[sessions],
        "doc": items,
        "position": indices + 1,
        "click": clicks,
        "revenue": clicks * (rng.random(len(items)) < conversion[items]) * price[items],
    }
    frame = pl.DataFrame(log).hstack(pl.DataFrame(features[items], FEATURES))
    frame.write_parquet(f"logs/{day}.parquet")
