"""The population's click rate once examined, as a function of a document's normalised features."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ltr_cli.core.arrays import Floats, Ints
from ltr_cli.core.npz import Arrays
from ltr_cli.core.threads import get_thread_count
from ltr_cli.data.splitting import split_ids
from ltr_cli.personalisation.default.item_evidence import estimate_item_shrinkage
from ltr_cli.personalisation.default.residuals import ClickResiduals
from ltr_cli.personalisation.default.tastes import compute_page_covariance, compute_page_gradients
from ltr_cli.personalisation.histories import Histories
from ltr_cli.rankers.models.trees import Trees
from ltr_cli.rankers.solver import compute_linear_scores

_RIDGE_PAGES_PER_FEATURE = 100.0
"""The weight of the prior that the population agrees with the global ranker."""
_MAX_ROUNDS, _PATIENCE = 300, 20
_TREE_PARAMETERS = {
    "learning_rate": 0.1,
    "num_leaves": 15,
    "feature_fraction": 0.7,
    "lambda_l2": 10,
    "max_bin": 63,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}


def train_booster(train: Any, valid: Any, **parameters: Any) -> Any:
    """Trains LightGBM on the dataset `train`, and stops early on `valid`."""
    import lightgbm

    parameters = _TREE_PARAMETERS | parameters | {"num_threads": get_thread_count()}
    stopping = lightgbm.early_stopping(_PATIENCE, verbose=False)
    return lightgbm.train(parameters, train, _MAX_ROUNDS, [valid], callbacks=[stopping])


def _fit_ridge(features: Floats, residuals: ClickResiduals, global_weights: Floats) -> Floats:
    """Ridge regression within pages, around the best multiple of `global_weights`."""
    covariance = compute_page_covariance(features, residuals)
    gradient = compute_page_gradients(features, residuals).mean(axis=0, dtype=np.float64)
    slope = global_weights @ gradient / (global_weights @ covariance @ global_weights or 1)
    prior = max(float(slope), 0) * global_weights
    penalty = _RIDGE_PAGES_PER_FEATURE * (np.trace(covariance) or 1) / (len(residuals.offsets) - 1)
    regularised = covariance + penalty * np.eye(len(covariance))
    return np.append(prior + np.linalg.solve(regularised, gradient - covariance @ prior), 0)


def _fit_trees(histories: Histories, residuals: ClickResiduals) -> Trees | None:
    """Fits each row's mean residual. Stopping on held-out documents prevents memorising them."""
    import lightgbm

    rows, indices = np.unique(residuals.rows, return_inverse=True)
    docs = histories.items.row_docs[rows]
    if len(np.unique(docs)) < 2:
        return None
    examination = np.bincount(indices, residuals.examination)
    targets = np.bincount(indices, residuals.values) / examination
    shrinkage = estimate_item_shrinkage(residuals, histories.items.row_docs)
    weights = examination / (1 + np.bincount(docs, examination)[docs] / shrinkage)
    splits = split_ids(docs, {"valid": 0.2}, 0)
    train, valid = (
        lightgbm.Dataset(histories.features[rows[part]], targets[part], weight=weights[part])
        for part in (splits["train"], splits["valid"])
    )
    booster = train_booster(train, valid, objective="regression", extra_trees=True)
    return Trees(booster.model_to_string())


@dataclass(frozen=True)
class PopulationModel:
    weights: Floats
    """One per feature, then the intercept."""
    trees: Trees | None

    @classmethod
    def fit(cls, histories: Histories, pages: Ints, global_weights: Floats) -> Self:
        features = histories.features
        centred_clicks = ClickResiduals.from_histories(histories, np.zeros(len(features)), pages)
        weights = _fit_ridge(features, centred_clicks, global_weights[:-1])
        click_rates = compute_linear_scores(features, weights)
        return cls(
            weights,
            _fit_trees(histories, ClickResiduals.from_histories(histories, click_rates, pages)),
        )

    def predict(self, features: Floats) -> Floats:
        click_rates = compute_linear_scores(features, self.weights)
        return click_rates + self.trees.forest.score(features) if self.trees else click_rates

    def to_arrays(self) -> Arrays:
        return {"weights": self.weights} | (self.trees.to_arrays() if self.trees else {})

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(arrays["weights"], Trees.from_arrays(arrays) if len(arrays) > 1 else None)
