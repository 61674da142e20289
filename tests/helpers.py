"""Functions that tests of several packages share."""

import numpy as np


def read_npz(path):
    with np.load(path) as arrays:
        return dict(arrays)
