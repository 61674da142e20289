"""Loads a stored ranker of any kind."""

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ltr_cli.core.npz import load_arrays
from ltr_cli.rankers.ranker import Ranker

if TYPE_CHECKING:
    from ltr_cli.personalisation.default.ranker import DefaultRanker
    from ltr_cli.personalisation.ranker import PersonalRanker
    from ltr_cli.weak_supervision.retriever import Retriever

type AnyRanker = Ranker | PersonalRanker | DefaultRanker | Retriever

INDEX_FILE = "index.npz"
"""The index that the text rankers of a run directory share."""


def load_ranker(path: Path, plugins: Collection[str] = ()) -> AnyRanker:
    """Imports only the package of the stored kind, and only the plug-ins in `plugins`."""
    with load_arrays(path, "a ranker") as arrays:
        if "pages/user_ids" in arrays:
            from ltr_cli.personalisation.default.ranker import DefaultRanker

            return DefaultRanker.from_arrays(arrays)
        if "user_ids" in arrays:
            from ltr_cli.personalisation.ranker import PersonalRanker

            return PersonalRanker.from_arrays(arrays)
        if arrays["manifest"].dtype == np.uint8:  # Only text rankers store theirs as bytes.
            from ltr_cli.weak_supervision.retriever import Retriever

            return Retriever.from_arrays(arrays, path.absolute().parent.parent / INDEX_FILE)
        return Ranker.from_arrays(arrays, plugins)
