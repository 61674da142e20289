"""One of each kind of plug-in. `my_methods.yaml` names them."""

import numpy as np
import torch

from ltr_cli.clicks.models import Behaviour, attraction
from ltr_cli.rankers.losses import Gradient


def huber(scores, batch):
    """A loss: each document's first and second derivative."""
    return Gradient(np.clip(scores - batch.targets, -1, 1), np.ones(len(scores)))


def pairwise_exponential(scores, targets, mask, sharpness=1.0):
    """A torch loss on padded (lists, documents) tensors, with a parameter."""
    is_pair = mask[:, :, None] & mask[:, None, :]
    margins = scores[:, :, None] - scores[:, None, :]
    return (is_pair * targets[:, :, None] * torch.exp(-sharpness * margins)).sum()


def smoothed_rate(evidence):
    """An estimator: a corrected click rate for each row, and NaN where there is none."""
    clicks, exposure = evidence.log.by_row(evidence.log.clicks), evidence.exposure
    prior = clicks.sum() / exposure.sum()
    return np.where(exposure > 0, (clicks + 5 * prior) / (exposure + 5), np.nan)


def above_the_fold(results, options):
    """A click model: three results are always seen, and the others one time in five."""
    return Behaviour(attraction(results, options), np.where(results.ranks <= 3, 1.0, 0.2))


class Gated(torch.nn.Module):
    """A scorer: the rows of whole queries in, with each query's size, and one score a row out."""

    def __init__(self, feature_count, options):
        super().__init__()
        width = options.hidden[0]
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(feature_count, 2 * width), torch.nn.GLU(), torch.nn.Linear(width, 1)
        )

    def forward(self, rows, sizes):
        return self.layers(rows)
