"""The click experiment that a user would write: scikit-learn, NumPy and LightGBM.

Arguments: the training file, the test file, and the number of sessions. Prints NDCG@10.
"""

import sys

import lightgbm
import numpy as np
from sklearn.datasets import load_svmlight_files
from sklearn.metrics import ndcg_score
from sklearn.preprocessing import MaxAbsScaler
from sklearn.svm import LinearSVC


def split_queries(query_ids):
    return np.split(np.arange(len(query_ids)), np.flatnonzero(np.diff(query_ids)) + 1)


def main(train_path, test_path, sessions):
    rng = np.random.default_rng(0)
    x, y, queries, test_x, test_y, test_queries = load_svmlight_files(
        [train_path, test_path], query_id=True, dtype=np.float32
    )
    train, scale = split_queries(queries), MaxAbsScaler().fit(x).scale_

    sample = [train[q] for q in rng.choice(len(train), len(train) // 100, replace=False)]
    preferred_rows, other_rows = np.hstack(
        [rows[np.array(np.nonzero(y[rows, None] > y[rows]))] for rows in sample]
    )
    signs = rng.choice([-1, 1], len(preferred_rows))
    pairs = (x[preferred_rows] - x[other_rows]).toarray() / scale * signs[:, None]
    logged = x @ (LinearSVC(C=0.01, fit_intercept=False).fit(pairs, signs).coef_[0] / scale)

    pages = [rows[np.argsort(-logged[rows])[:10]] for rows in train]
    session_pages = [pages[q] for q in rng.integers(len(train), size=int(sessions))]
    sizes, shown = np.array([len(page) for page in session_pages]), np.concatenate(session_pages)
    starts = np.cumsum(sizes) - sizes
    positions = np.arange(len(shown)) - np.repeat(starts, sizes)
    clicks = rng.random(len(shown)) < (0.1 + 0.9 * (2 ** y[shown] - 1) / 15) / (positions + 1)
    clicked = np.logical_or.reduceat(clicks, starts)
    row_mask = np.repeat(clicked, sizes)

    data = lightgbm.Dataset(
        x[shown[row_mask]], clicks[row_mask], group=sizes[clicked], position=positions[row_mask]
    )
    scores = lightgbm.train({"objective": "lambdarank", "verbosity": -1}, data, 100).predict(test_x)
    values = [
        ndcg_score([2 ** test_y[rows] - 1], [scores[rows]], k=10) if len(rows) > 1 else 1
        for rows in split_queries(test_queries)
        if test_y[rows].any()
    ]
    print(np.mean(values))


if __name__ == "__main__":
    main(*sys.argv[1:])
