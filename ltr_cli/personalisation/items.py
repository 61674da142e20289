"""The identity of each row: its document, and its pair of query and document."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ltr_cli.core.arrays import Ints, repeat_segments
from ltr_cli.data.dataset import Split, Texts


def join_pair_ids(query_ids: Texts, doc_ids: Texts) -> Texts:
    return np.strings.add(np.strings.add(query_ids, "\t"), doc_ids)


def get_row_ids(split: Split, name: str) -> tuple[Texts, Texts]:
    """Returns each row's query id and document id. Without ids, a document is `name#row`."""
    doc_ids = split.doc_ids
    if doc_ids is None:
        doc_ids = np.strings.add(f"{name}#", split.input_rows.astype(np.str_))
    return repeat_segments(split.query_ids, split.offsets), doc_ids.astype(np.str_)


@dataclass(frozen=True)
class Items:
    doc_ids: Texts
    """Sorted and distinct, as `pair_ids` is."""
    row_docs: Ints
    pair_ids: Texts
    row_pairs: Ints

    @classmethod
    def from_row_ids(cls, query_ids: Texts, doc_ids: Texts) -> Self:
        pair_ids = join_pair_ids(query_ids, doc_ids)
        return cls(
            *np.unique(doc_ids, return_inverse=True), *np.unique(pair_ids, return_inverse=True)
        )

    @property
    def row_keys(self) -> tuple[Ints, Ints]:
        return self.row_docs, self.row_pairs
