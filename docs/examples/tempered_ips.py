"""An estimator with one parameter. `tempered_ips.yaml` tunes it and compares it."""

import numpy as np


def estimate_tempered_ips(evidence, power):
    """Weights each click by 1 / examination^power: 0 is naive, and 1 is IPS."""
    log = evidence.log
    weighted_clicks = log.by_row(log.clicks / evidence.examination.clip(1e-3) ** power)
    impressions = log.by_row(log.impressions)
    return np.where(impressions > 0, weighted_clicks / impressions.clip(1), np.nan)
