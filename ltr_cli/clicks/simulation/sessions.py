"""Simulates browsing on result lists: as counts per list, or as single sessions."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ltr_cli.clicks.bias import BrowsingProbabilities
from ltr_cli.clicks.log import ResultLists
from ltr_cli.core.arrays import Floats, Ints, compute_offsets
from ltr_cli.core.kernels import compile_kernel
from ltr_cli.core.threads import map_parallel

MAX_BLOCK_SLOTS = 1 << 22
PARTITION_COUNT = 8


class TransitionCounts(NamedTuple):
    """The number of sessions that make each transition. Each is shaped (slots, states)."""

    arrive: NDArray[Any]
    click: NDArray[Any]
    click_and_leave: NDArray[Any]
    skip_and_leave: NDArray[Any]


def propagate_sessions(
    offsets: Ints,
    cells: Ints,
    session_counts: Ints | Floats,
    click_probabilities: Floats,
    browsing: BrowsingProbabilities,
    sample_binomial: Callable[[Any, Any], Any],
) -> TransitionCounts:
    """Splits each list's sessions at each rank. `sample_binomial(n, p)` may return its mean."""
    state_count, sizes = click_probabilities.shape[1], np.diff(offsets)
    counts = TransitionCounts(*np.zeros((4, len(cells), state_count), session_counts.dtype))
    lists = np.arange(len(sizes))
    active = np.zeros((len(sizes), state_count), session_counts.dtype)
    active[:, 0] = session_counts
    for index in range(sizes.max(initial=0)):
        has_slot = sizes[lists] > index
        lists, active = lists[has_slot], active[has_slot]
        slots = offsets[lists] + index
        slot_cells = cells[slots]
        counts.arrive[slots] = active
        counts.click[slots] = clicked = sample_binomial(active, click_probabilities[slot_cells])
        active = active - clicked
        for group, continuation, exit_counts in (
            (clicked, browsing.after_click[slot_cells], counts.click_and_leave),
            (active, browsing.after_skip[slot_cells], counts.skip_and_leave),
        ):
            if (continuation < 1).any():
                exits = sample_binomial(group, 1 - continuation[:, None].clip(0, 1))
                exit_counts[slots] = exits
                group -= exits
        active[:, min(index + 1, state_count - 1)] += clicked.sum(axis=1)
    return counts


@compile_kernel
def _fill_sessions(
    remaining: Ints,
    list_offsets: Ints,
    list_cells: Ints,
    lists: Ints,
    offsets: Ints,
    seed: np.uint64,
    cells: Ints,
    clicks: Ints,
) -> None:
    """Samples each session's transitions from the `remaining` counts, without replacement."""
    state_count = np.uint64(remaining.shape[1])
    for session in range(len(lists)):
        # Unsigned indices avoid numba's checks for negative ones.
        first_slot, state, is_active = np.uint64(list_offsets[lists[session]]), np.uint64(0), True
        for index in range(np.uint64(offsets[session + 1] - offsets[session])):
            source, target = first_slot + index, np.uint64(offsets[session]) + index
            cells[target] = list_cells[source]
            if not is_active:
                continue
            seed = seed * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            arrivals = remaining[source, state, 0]
            sample = np.int64(np.int64(seed >> np.uint64(11)) * 2.0**-53 * arrivals)
            is_clicked = sample < remaining[source, state, 1]
            remaining[source, state, 0] -= 1
            remaining[source, state, 1] -= is_clicked
            clicks[target] = is_clicked
            if remaining.shape[2] > 2:
                exits_after_click = sample < remaining[source, state, 2]
                exits_after_skip = sample >= arrivals - remaining[source, state, 3]
                remaining[source, state, 2] -= exits_after_click
                remaining[source, state, 3] -= exits_after_skip
                is_active = not (exits_after_click | exits_after_skip)
            if state_count > 1 and is_clicked:
                state = min(index + np.uint64(1), state_count - np.uint64(1))


def sample_sessions(
    lists: ResultLists, session_counts: Ints, transitions: TransitionCounts, seed: int
) -> Iterator[ResultLists]:
    """Yields blocks of single sessions, list by list, that sum to exactly `transitions`."""
    has_exits = transitions.click_and_leave.any() or transitions.skip_and_leave.any()
    remaining = np.stack(transitions if has_exits else transitions[:2], axis=-1)
    sizes, list_cells = np.diff(lists.offsets), lists.cells.astype(np.int32)
    session_offsets = compute_offsets(session_counts)
    slot_offsets = compute_offsets(session_counts * sizes)
    rng, start = np.random.default_rng(seed), 0
    while start < session_offsets[-1]:
        first_list = int(np.searchsorted(session_offsets, start, "right")) - 1
        emitted_slots = (start - session_offsets[first_list]) * sizes[first_list]
        slot_limit = slot_offsets[first_list] + emitted_slots + MAX_BLOCK_SLOTS
        last_list = min(int(np.searchsorted(slot_offsets, slot_limit, "right")), len(sizes)) - 1
        last_count = 1 + (slot_limit - slot_offsets[last_list]) // sizes[last_list]
        stop = min(session_offsets[last_list + 1], session_offsets[last_list] + last_count)
        bounds = session_offsets[first_list : last_list + 2].clip(start, stop) - start
        yield _sample_block(remaining, lists.offsets, list_cells, first_list, bounds, rng)
        start = int(stop)


def _sample_block(
    remaining: Ints,
    list_offsets: Ints,
    list_cells: Ints,
    first_list: int,
    bounds: Ints,
    rng: np.random.Generator,
) -> ResultLists:
    """List `first_list + i` gets the block's sessions bounds[i]:bounds[i + 1]."""
    session_counts, block_lists = np.diff(bounds), first_list + np.arange(len(bounds) - 1)
    session_lists = np.repeat(block_lists, session_counts)
    sizes = list_offsets[block_lists + 1] - list_offsets[block_lists]
    offsets = compute_offsets(np.repeat(sizes, session_counts))
    block = ResultLists(offsets, np.empty(offsets[-1], np.int32), np.zeros(offsets[-1], np.int8))
    # A fixed number of partitions of whole lists makes the result independent of the thread count.
    boundaries = bounds[np.linspace(0, len(block_lists), PARTITION_COUNT + 1).astype(int)]
    seeds = rng.integers(2**64, size=PARTITION_COUNT, dtype=np.uint64)

    def fill_partition(partition: int) -> None:
        start, stop = boundaries[partition : partition + 2]
        _fill_sessions(
            remaining,
            list_offsets,
            list_cells,
            session_lists[start:stop],
            offsets[start : stop + 1],
            seeds[partition],
            block.cells,
            block.clicks,
        )

    map_parallel(fill_partition, range(PARTITION_COUNT))
    return block
