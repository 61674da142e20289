"""Named random streams: adding a stage leaves every other stage's draws unchanged."""

from hashlib import sha256

import numpy as np


def create_rng(seed: int, name: str) -> np.random.Generator:
    return np.random.default_rng([seed, *sha256(name.encode()).digest()])
