"""Click models, and the names that a plug-in click model imports."""

from ltr_cli.clicks.models.base import Behaviour, ClickModel
from ltr_cli.clicks.models.cascade import CascadeModel
from ltr_cli.clicks.models.dbn import DynamicBayesianNetwork, SimplifiedDynamicBayesianNetwork
from ltr_cli.clicks.models.dcm import DependentClickModel
from ltr_cli.clicks.models.parameters import ShownResults, attraction, index_curve
from ltr_cli.clicks.models.pbm import PositionBasedModel
from ltr_cli.clicks.models.trust import TrustBiasModel
from ltr_cli.clicks.models.ubm import UBM_TABLE, UserBrowsingModel

__all__ = ["CLICK_MODELS", "UBM_TABLE", "Behaviour", "ShownResults", "attraction", "index_curve"]

CLICK_MODELS: dict[str, ClickModel] = {
    "cascade": CascadeModel(),
    "pbm": PositionBasedModel(),
    "dcm": DependentClickModel(),
    "sdbn": SimplifiedDynamicBayesianNetwork(),
    "dbn": DynamicBayesianNetwork(),
    "trust": TrustBiasModel(),
    "ubm": UserBrowsingModel(),
}
"""Each model precedes those that generalise it; model selection prefers the earlier one."""
