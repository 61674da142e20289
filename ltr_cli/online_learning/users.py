"""A click model as lookup tables, for kernels that simulate one session at a time."""

from typing import NamedTuple

import numpy as np

from ltr_cli.clicks.bias import compute_click_probabilities
from ltr_cli.clicks.models import ShownResults
from ltr_cli.clicks.options import ClickModelOptions
from ltr_cli.core.arrays import Bools, Floats, Ints
from ltr_cli.core.kernels import compile_kernel


class Users(NamedTuple):
    """Row r at 0-based rank k has the entry row_entries[r] + k. Only `sample_clicks` reads it."""

    row_entries: Ints
    click_probabilities: Floats
    """Shaped (entries, states)."""
    after_click: Floats
    after_skip: Floats


def build_users(labels: Floats, top_grade: float, depth: int, options: ClickModelOptions) -> Users:
    grades, row_grades = np.unique(labels.astype(np.float64), return_inverse=True)
    ranks = np.tile(np.arange(1, depth + 1), len(grades))
    results = ShownResults(ranks, np.repeat(grades, depth), top_grade)
    probabilities, browsing = compute_click_probabilities(results, options)
    return Users(
        row_grades * depth, probabilities, browsing.after_click.copy(), browsing.after_skip.copy()
    )


@compile_kernel
def sample_clicks(users: Users, rows: Ints, clicks: Bools, rng: np.random.Generator) -> int:
    """Fills `clicks` for one session on the list `rows`. Returns the last clicked index, or -1."""
    last_click, last_state = -1, users.click_probabilities.shape[1] - 1
    clicks[:] = False
    for index in range(len(rows)):
        entry = users.row_entries[rows[index]] + index
        if rng.random() < users.click_probabilities[entry, min(last_click + 1, last_state)]:
            clicks[index], last_click = True, index
        continuation = users.after_click[entry] if clicks[index] else users.after_skip[entry]
        if continuation < 1 and rng.random() >= continuation:
            break
    return last_click
