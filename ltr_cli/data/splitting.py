"""Random splits by id. The result depends on the set of ids, never on their order."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from ltr_cli.core.arrays import Ints
from ltr_cli.core.errors import UserError
from ltr_cli.core.rng import create_rng


def split_ids(
    ids: ArrayLike,
    fractions: Mapping[str, float],
    seed: int,
    fold: tuple[int, int] | None = None,
    unit: str = "queries",
) -> dict[str, Ints]:
    """Returns the ascending indices into `ids` of each split. Equal ids share a split.

    Each entry of `fractions` takes that share of the distinct ids that remain, and `train` gets
    the rest; no split is empty. `fold=(number, count)` first takes part `number` (from 1) of
    `count` equal parts as `test`. `unit` names the ids in errors.
    """
    distinct_ids, id_indices = np.unique(np.asarray(ids), return_inverse=True)
    id_count = len(distinct_ids)
    remaining = create_rng(seed, "splits").permutation(id_count)
    selected = {}
    if fold:
        number, fold_count = fold
        start, stop = (id_count * boundary // fold_count for boundary in (number - 1, number))
        selected["test"] = remaining[start:stop]
        remaining = np.delete(remaining, slice(start, stop))
    for index, (name, fraction) in enumerate(fractions.items()):
        max_size = len(remaining) - (len(fractions) - index)
        size = max(1, min(round(fraction * len(remaining)), max_size))
        selected[name], remaining = remaining[:size], remaining[size:]
    selected["train"] = remaining
    if not all(map(len, selected.values())):
        raise UserError(
            f"too few {unit} ({id_count}) for the splits {', '.join(selected)}. Add {unit}, or "
            "give each split its own data"
        )
    return {name: np.flatnonzero(np.isin(id_indices, part)) for name, part in selected.items()}
