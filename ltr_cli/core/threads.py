"""One thread pool for compiled kernels. Numba's own OpenMP layer would kill forked children."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from itertools import pairwise

import numpy as np
from threadpoolctl import ThreadpoolController

from ltr_cli.core.arrays import Ints

MIN_ROWS_PER_THREAD = 8192


def get_thread_count() -> int:
    """Returns OMP_NUM_THREADS, which torch and LightGBM also obey, or all cores."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    if limit.isdigit() and int(limit) > 0:
        return int(limit)
    return os.process_cpu_count() or 1


@cache
def _get_executor(thread_count: int, process_id: int) -> ThreadPoolExecutor:
    """Keyed by process, because a forked child inherits the pool but not its threads."""
    return ThreadPoolExecutor(thread_count)


def map_parallel[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> list[Result]:
    """Returns `function(item)` for each item, in order. `function` must not use the pool."""
    items = list(items)
    if len(items) < 2 or get_thread_count() == 1:
        return [function(item) for item in items]
    return list(_get_executor(get_thread_count(), os.getpid()).map(function, items))


def map_segments_parallel(function: Callable[[int, int], object], offsets: Ints) -> None:
    """Calls `function(start, stop)` on ranges of segments with about equal row counts."""
    part_count = int(min(get_thread_count(), offsets[-1] // MIN_ROWS_PER_THREAD))
    if part_count < 2:
        function(0, len(offsets) - 1)
        return
    boundaries = np.searchsorted(offsets, np.arange(1, part_count) * (offsets[-1] // part_count))
    map_parallel(
        lambda part: function(*part), pairwise([0, *boundaries.tolist(), len(offsets) - 1])
    )


@cache
def _get_threadpool_controller() -> ThreadpoolController:
    return ThreadpoolController()


def limit_blas_threads() -> AbstractContextManager[object]:
    """Keeps NumPy's matrix products on the calling thread, where their rounding is repeatable."""
    limit: AbstractContextManager[object] = _get_threadpool_controller().limit(
        limits=1, user_api="blas"
    )
    return limit
