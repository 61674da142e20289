"""Simulated users over a feature dataset.

A user's grade for a document is its label plus their taste, a linear function of its features,
rounded to the dataset's scale. Nothing here knows of feature groups.
"""

from dataclasses import dataclass

import numpy as np

from ltr_cli.clicks.bias import compute_click_probabilities
from ltr_cli.clicks.models import ShownResults
from ltr_cli.clicks.simulation.sessions import propagate_sessions
from ltr_cli.core.arrays import (
    Bools,
    Floats,
    Ints,
    center_segments,
    compute_local_indices,
    compute_offsets,
    compute_segment_ids,
    divide_or_default,
    repeat_segments,
    select_rows,
    select_segments,
)
from ltr_cli.core.errors import UserError
from ltr_cli.data.dataset import Dataset, Split, Texts
from ltr_cli.evaluation.ordering import sort_with_random_ties
from ltr_cli.personalisation.histories import Histories, compute_user_scores
from ltr_cli.personalisation.items import Items, get_row_ids
from ltr_cli.personalisation.options import PageOptions, PopulationOptions
from ltr_cli.rankers.ranker import Ranker

_BLOCK_PAGES = 100_000


@dataclass(frozen=True)
class Population:
    histories: Histories
    grades: Floats | None
    """Each slot's grade according to its user, where that is known. No learner sees it."""
    raw_features: Floats
    """`histories.features` before normalisation."""


def _select_top_documents(
    split: Split, name: str, ranker: Ranker, depth: int, rng: np.random.Generator
) -> tuple[Floats, Floats, Ints, Texts, Texts]:
    """Returns the top judged documents: raw features, labels, page sizes and row ids."""
    judged_rows = np.flatnonzero(split.labels >= 0)
    _, offsets = select_rows(split.offsets, split.labels >= 0)
    if not len(judged_rows):
        raise UserError("the validation or test split has no judged document to show to users")
    order = sort_with_random_ties(ranker.score(split.documents)[judged_rows], offsets, rng)
    rows = judged_rows[order[compute_local_indices(offsets) < depth]]
    features = split.documents.features[rows]
    query_ids, doc_ids = get_row_ids(split, name)
    sizes = np.minimum(np.diff(offsets), depth)
    return features, split.labels[rows], sizes, query_ids[rows], doc_ids[rows]


def sample_tastes(features: Floats, options: PopulationOptions, rng: np.random.Generator) -> Floats:
    """One weight vector per user, for features that are centred on each page.

    A shared taste for a feature is the sum of independent draws for all features, each weighted by
    its correlation with that one. Every user's taste varies by 1 among the documents of a page.
    """
    covariance = features.T.astype(np.float64) @ features / len(features)
    tastes = rng.standard_normal((options.count, len(covariance)))
    if options.tastes == "shared":
        deviations = np.sqrt(np.diag(covariance))
        tastes = tastes @ divide_or_default(covariance, np.outer(deviations, deviations))
    return divide_or_default(
        tastes, np.sqrt(np.einsum("uf,uf->u", tastes @ covariance, tastes))[:, None]
    )


def _sample_queries(
    query_starts: Ints, query_stops: Ints, options: PopulationOptions, rng: np.random.Generator
) -> tuple[Ints, Ints]:
    """User u's queries in order of time, from low[u]:high[u], and the offsets of users."""
    lengths = options.fewest_queries * (1 + rng.pareto(options.tail, options.count))
    offsets = compute_offsets(np.minimum(lengths, options.most_queries).astype(np.int64))
    queries = rng.integers(
        repeat_segments(query_starts, offsets), repeat_segments(query_stops, offsets)
    )
    local_indices, source_pages = compute_local_indices(offsets), np.arange(offsets[-1])
    is_repeat = (local_indices > 0) & (rng.random(len(local_indices)) < options.repeat)
    source_pages[is_repeat] -= rng.integers(1, local_indices[is_repeat] + 1)
    while (source_pages[source_pages] != source_pages).any():
        source_pages = source_pages[source_pages]
    return queries[source_pages], offsets


def _sample_clicks(
    grades: Floats, offsets: Ints, top_grade: float, options: PageOptions, rng: np.random.Generator
) -> tuple[Bools, Floats]:
    """One session on each page, and the mean examination of each rank."""
    clicks, (examination_sums, impressions) = [], np.zeros((2, options.top_k))
    for start in range(0, len(offsets) - 1, _BLOCK_PAGES):
        bounds = offsets[start : start + _BLOCK_PAGES + 1]
        block_grades, pages = grades[bounds[0] : bounds[-1]].astype(np.float64), bounds - bounds[0]
        local_indices, session_counts = (
            compute_local_indices(pages),
            np.ones(len(pages) - 1, np.int64),
        )
        click_probabilities, browsing = compute_click_probabilities(
            ShownResults(local_indices + 1, block_grades, top_grade), options
        )
        transitions = propagate_sessions(
            pages,
            np.arange(len(block_grades)),
            session_counts,
            click_probabilities,
            browsing,
            rng.binomial,
        )
        clicks.append(transitions.click.any(axis=1))
        examination_sums += np.bincount(
            local_indices,
            (transitions.arrive * browsing.examination).sum(axis=1),
            len(examination_sums),
        )
        impressions += np.bincount(local_indices, minlength=len(impressions))
    return np.concatenate(clicks), divide_or_default(examination_sums, impressions)


def count_tuning_users(user_count: int, options: PopulationOptions) -> int:
    return int(np.clip(round(options.tuning_share * user_count), 2, user_count - 2))


def simulate_users(
    data: Dataset,
    ranker: Ranker,
    options: PopulationOptions,
    click_options: PageOptions,
    rng: np.random.Generator,
    click_rng: np.random.Generator,
) -> Population:
    """Tuning users issue the validation queries, and test users the test queries."""
    parts = [
        _select_top_documents(split, name, ranker, click_options.top_k, rng)
        for name, split in (("valid", data.valid), ("test", data.test))
    ]
    raw_features, labels, sizes, query_ids, doc_ids = map(np.concatenate, zip(*parts, strict=True))
    features = ranker.normaliser.transform(raw_features)
    query_offsets, valid_query_count = compute_offsets(sizes), len(parts[0][2])
    is_tuning = np.arange(options.count) >= options.count - count_tuning_users(
        options.count, options
    )
    bounds = (
        np.where(is_tuning, 0, valid_query_count),
        np.where(is_tuning, valid_query_count, len(sizes)),
    )
    queries, user_offsets = _sample_queries(*bounds, options, rng)
    rows, offsets = select_segments(query_offsets, queries)

    grades, top_grade = labels[rows], float(max(data.train.labels.max(), labels.max()))
    if options.tastes != "global":
        centred_features = center_segments(features, query_offsets)
        tastes = sample_tastes(centred_features, options, rng)
        taste_scores = compute_user_scores(
            centred_features,
            rows,
            tastes,
            repeat_segments(compute_segment_ids(user_offsets), offsets),
        )
        # Labels on any scale are moved by whole steps, of the smallest gap between two grades.
        grade_step = np.diff(np.unique(np.append(data.train.labels, labels).clip(0))).min()
        grade_steps = np.rint(
            taste_scores
            * (options.strength * center_segments(labels, query_offsets).std() / grade_step)
        )
        grades = (grades + grade_step * grade_steps).clip(0, top_grade).astype(np.float32)

    clicks, examination = _sample_clicks(grades, offsets, top_grade, click_options, click_rng)
    user_ids = np.array([f"u{user + 1}" for user in range(options.count)])
    # Every user issues one query per time step, and all histories end at the same time.
    times = np.arange(len(queries), dtype=np.float64) - repeat_segments(
        user_offsets[1:], user_offsets
    )
    page_data = queries, times, offsets, rows, compute_local_indices(offsets) + 1, clicks
    items = Items.from_row_ids(query_ids, doc_ids)
    histories = Histories(
        user_ids, is_tuning, user_offsets, *page_data, features, examination, items
    )
    return Population(histories, grades, raw_features)
