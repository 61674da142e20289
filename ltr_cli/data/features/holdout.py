"""Holds out training queries for the splits that have no data of their own."""

from collections.abc import Mapping

import numpy as np

from ltr_cli.core.errors import UserError
from ltr_cli.core.progress import log_info, log_warning
from ltr_cli.data.dataset import Split
from ltr_cli.data.features.copies import group_copies
from ltr_cli.data.features.query_index import QueryIndex
from ltr_cli.data.splitting import split_ids

_PURPOSES = {"test": "testing", "valid": "validation"}


def build_splits(
    indices: Mapping[str, QueryIndex],
    fractions: Mapping[str, float],
    seed: int,
    fold: tuple[int, int] | None = None,
) -> dict[str, Split]:
    """Returns `indices` and the splits held out of `indices["train"]`, as in `split_ids`.

    Training and validation rows are sorted by content. Test queries are sorted by id, and keep
    their documents in input order, which the convention `ties: input` needs.
    """
    indices = dict(indices)
    train = indices["train"]
    if "test" in indices and "valid" in fractions and len(train.query_ids) == 1:
        log_warning("the only training query is also used for validation")
        indices["valid"] = train
    elif fractions:
        representatives = group_copies(train)
        if copy_count := np.count_nonzero(representatives != np.arange(len(representatives))):
            log_info(
                f"{train.source}: {copy_count:,} queries are copies of others under another id. "
                "Each stays in the split of its original"
            )
        try:
            selection = split_ids(train.query_ids[representatives], fractions, seed, fold)
        except UserError as error:
            raise UserError(f"{train.source} has {error}") from error
        for name, queries in selection.items():
            indices[name] = train.select_queries(queries)
            if name in _PURPOSES:
                count = f"{len(queries):,} of {len(train.query_ids):,}"
                log_info(f"Held out {count} queries for {_PURPOSES[name]}")
    return {
        name: (
            index.sort_by_query_id() if name == "test" else index.sort_by_content()
        ).build_split()
        for name, index in indices.items()
    }
