"""The registry of estimators, which turn a click log into a training objective."""

from collections.abc import Callable
from dataclasses import dataclass

from ltr_cli.clicks.log import ClickLog
from ltr_cli.core.arrays import Floats
from ltr_cli.debiasing import corrections
from ltr_cli.debiasing.evidence import Evidence
from ltr_cli.debiasing.joint import DualLearning, RegressionEM, TwoTower
from ltr_cli.debiasing.pairwise_debiasing import PairwiseDebiasing
from ltr_cli.rankers.objective import Objective

type Correction = Callable[[Evidence], Floats]


@dataclass(frozen=True)
class Estimator:
    correct: Correction = corrections.estimate_intervention_aware
    """Computes the targets of the training loss and of the validation metric."""
    objective: Callable[[ClickLog, float], Objective] | None = None
    """Replaces the loss in training."""
    ignores_bias: bool = False


ESTIMATORS = {
    "naive": Estimator(corrections.estimate_ips, ignores_bias=True),
    "ips": Estimator(corrections.estimate_ips),
    "snips": Estimator(corrections.estimate_snips),
    "policy_aware": Estimator(corrections.estimate_policy_aware),
    "affine": Estimator(corrections.estimate_affine),
    "intervention_aware": Estimator(corrections.estimate_intervention_aware),
    "cascade_ips": Estimator(corrections.estimate_cascade_ips),
    "direct": Estimator(corrections.estimate_direct),
    "doubly_robust": Estimator(corrections.estimate_doubly_robust),
    "dla": Estimator(objective=DualLearning),
    "regression_em": Estimator(objective=RegressionEM),
    "two_tower": Estimator(objective=TwoTower),
    "pairwise_debiasing": Estimator(objective=PairwiseDebiasing),
}
