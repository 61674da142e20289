"""Losses: functions from `(scores, batch)` to one gradient and Hessian value per row.

Each formula is the loss of one query; a batch's loss is the sum over its queries.
"""

from ltr_cli.rankers.losses import listwise, pairwise, pointwise, smoothed
from ltr_cli.rankers.losses.batch import Batch, Gradient, Loss

__all__ = ["LOSSES", "Batch", "Gradient", "Loss"]

_NDCG_KEYS = ("gain", "cutoff")

LOSSES = {
    "regression": Loss(
        pointwise.compute_regression_gradient, convex=True, pointwise=True, shift_invariant=False
    ),
    "centred_regression": Loss(
        pointwise.compute_centred_regression_gradient, convex=True, pointwise=True
    ),
    "hinge": Loss(pairwise.compute_hinge_gradient, convex=True),
    "ranknet": Loss(pairwise.compute_ranknet_gradient, convex=True),
    "lambdarank": Loss(pairwise.compute_lambdarank_gradient, _NDCG_KEYS),
    "lambdamart": Loss(pairwise.compute_lambdamart_gradient, _NDCG_KEYS),
    "lambdaloss": Loss(pairwise.compute_lambdaloss_gradient, _NDCG_KEYS),
    "propdcg": Loss(pairwise.compute_propdcg_gradient, ("gain",)),
    "softmax": Loss(listwise.compute_softmax_loss_gradient, convex=True),
    "listnet": Loss(listwise.compute_listnet_gradient, convex=True, affine=False),
    "listmle": Loss(listwise.compute_listmle_gradient, affine=False),
    "plrank": Loss(listwise.compute_plrank_gradient, _NDCG_KEYS),
    "approx_ndcg": Loss(smoothed.compute_approx_ndcg_gradient, ("gain", "temperature")),
    "neural_ndcg": Loss(smoothed.compute_neural_ndcg_gradient, (*_NDCG_KEYS, "temperature")),
}
