"""The canonical order of training rows, which depends on neither the input order nor the ids."""

import numpy as np

from ltr_cli.core.arrays import Floats, Ints, compute_segment_ids, repeat_segments, select_segments
from ltr_cli.core.kernels import compile_kernel
from ltr_cli.data.dataset import Texts
from ltr_cli.data.features.hashing import Hashes, hash_labels, mix_hashes, sum_hashes


def compute_content_order(
    hashes: Hashes, labels: Floats, offsets: Ints, query_ids: Texts, doc_ids: Texts | None
) -> tuple[Ints, Ints]:
    """Returns a pseudo-random order of the queries, and of the rows grouped by those queries.

    Ids only break ties between equal content. Queries are ordered by their labels first, so that
    adding or removing a feature rarely changes which queries a seeded sample selects.
    """
    label_hashes = hash_labels(labels)
    keys = mix_hashes((hashes >> 32) + label_hashes)
    query_hashes = np.add.reduceat(keys, offsets[:-1])
    label_sums = np.add.reduceat(label_hashes, offsets[:-1])
    queries = np.lexsort((query_ids, sum_hashes(hashes, offsets), query_hashes, label_sums))

    # The query's hash is a salt, so that a row's rank says nothing about its label.
    keys = mix_hashes(keys + repeat_segments(query_hashes, offsets))
    rows, sorted_offsets = select_segments(offsets, queries)
    rank_bits = len(queries).bit_length()
    ranks = compute_segment_ids(sorted_offsets).astype(np.uint64)
    keys = ranks << np.uint64(64 - rank_bits) | keys[rows] >> np.uint64(rank_bits)
    if (keys[1:] < keys[:-1]).any():
        order = np.argsort(keys)
        rows, keys = rows[order], keys[order]
    equals_next = keys[1:] == keys[:-1]
    tied = np.flatnonzero(np.append(equals_next, False) | np.append(False, equals_next))
    tied_rows = rows[tied]
    names = tied_rows if doc_ids is None else doc_ids[tied_rows]
    rows[tied] = tied_rows[np.lexsort((tied_rows, names, hashes[tied_rows], keys[tied]))]
    return queries, rows


@compile_kernel
def permute_rows(matrix: Floats, order: Ints) -> None:
    """Computes `matrix[:] = matrix[order]` without a second matrix, one cycle at a time."""
    is_done = np.zeros(len(order), np.bool_)
    for start in range(len(order)):
        if is_done[start]:
            continue
        first_row, target = matrix[start].copy(), start
        while not is_done[target]:
            is_done[target] = True
            source_row = first_row if order[target] == start else matrix[order[target]]
            target_row = matrix[target]
            for column in range(len(target_row)):
                target_row[column] = source_row[column]
            target = order[target]
