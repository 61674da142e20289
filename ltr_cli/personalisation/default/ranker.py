"""The stored default ranker. It solves a user's weights from their latest pages on request."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ltr_cli.clicks.models import index_curve
from ltr_cli.core.arrays import Floats, Ints, repeat_segments
from ltr_cli.core.errors import UserError, validate_format_version
from ltr_cli.core.npz import Arrays, Storable, get_field_arrays, select_by_prefix
from ltr_cli.data.dataset import Documents, Split, Texts
from ltr_cli.personalisation.context import project_features
from ltr_cli.personalisation.default.item_evidence import ItemEvidence
from ltr_cli.personalisation.default.learner import DefaultLearner
from ltr_cli.personalisation.default.model import DefaultModel, RowData
from ltr_cli.personalisation.default.population import PopulationModel
from ltr_cli.personalisation.default.residuals import ClickResiduals, find_sorted_indices
from ltr_cli.personalisation.default.user_pages import UserPages
from ltr_cli.personalisation.items import join_pair_ids
from ltr_cli.rankers.ranker import Ranker

FORMAT = 1


@dataclass(frozen=True)
class ItemTables:
    """Ids are sorted. The other arrays have one more entry, of zeros, for an unknown id."""

    doc_ids: Texts
    pair_ids: Texts
    doc_sums: Floats
    """(residual or examination, documents)."""
    pair_sums: Floats
    factors: Floats


@dataclass(frozen=True)
class DefaultRanker(Storable):
    base: Ranker
    population: PopulationModel
    model: DefaultModel
    items: ItemTables
    pages: UserPages
    examination: Floats
    """By rank, from 1."""
    max_pages: int
    _added_pages: dict[str, UserPages] = field(default_factory=dict)

    @classmethod
    def from_learner(
        cls, learner: DefaultLearner, base: Ranker, max_pages: int, pages: Ints
    ) -> Self:
        """Stores the evidence of `pages`, which must be in ascending order."""
        histories, items, residuals = (
            learner.histories,
            learner.histories.items,
            learner.residuals.take(pages),
        )
        doc_sums, pair_sums = (
            np.array(
                [
                    np.bincount(keys[residuals.rows], values, keys.max() + 2)
                    for values in (residuals.values, residuals.examination)
                ],
                np.float32,
            )
            for keys in items.row_keys
        )
        evidence = ItemEvidence(histories, learner.residuals, pages, np.zeros(0))
        factors = np.pad(evidence.compute_factors(np.inf), ((0, 1), (0, 0)))
        tables = ItemTables(items.doc_ids, items.pair_ids, doc_sums, pair_sums, factors)
        slot_data = residuals.offsets, residuals.rows, residuals.examination, residuals.values
        row_data = learner.row_data.taste_design, items.doc_ids[items.row_docs]
        user_offsets = np.searchsorted(pages, histories.user_offsets)
        user_pages = UserPages(histories.user_ids, user_offsets, *slot_data, *row_data)
        user_pages = UserPages.merge([user_pages], max_pages)
        return cls(
            base,
            learner.population,
            learner.model,
            tables,
            user_pages,
            histories.rank_propensities,
            max_pages,
        )

    def has_user(self, user: str) -> bool:
        return user in self._added_pages or len(self.pages.select_user(user).rows) > 0

    def _get_history(self, user: str) -> UserPages:
        stored = self.pages.select_user(user)
        added = self._added_pages.get(user)
        return stored if added is None else UserPages.merge([stored, added], self.max_pages)

    def _project(self, split: Split) -> tuple[Floats, Floats]:
        """Returns the population click rates and the taste design of the rows of `split`."""
        normalised = self.base.normaliser.transform(split.documents.features)
        click_rates = self.population.predict(normalised)
        return click_rates, project_features(normalised, self.model.taste_basis)

    def score_split(self, split: Split, user: str | None) -> Floats:
        """A user with no history gets exactly the global scores."""
        global_scores = self.base.score(split.documents)
        if user is None or not len((history := self._get_history(user)).rows):
            return global_scores
        row_count = len(global_scores)
        doc_ids = _fill_missing_ids(split.doc_ids, row_count)
        pair_ids = join_pair_ids(repeat_segments(split.query_ids, split.offsets), doc_ids)
        item_sums = np.array(
            [
                self.items.doc_sums[:, find_sorted_indices(self.items.doc_ids, doc_ids)],
                self.items.pair_sums[:, find_sorted_indices(self.items.pair_ids, pair_ids)],
            ]
        )
        # Candidates come first, then the rows of the history. A row without an id matches no other.
        all_ids = np.concatenate([doc_ids, history.doc_ids])
        distinct_ids, docs = np.unique(all_ids, return_inverse=True)
        factors = self.items.factors[find_sorted_indices(self.items.doc_ids, distinct_ids)]
        if split.doc_ids is None:
            docs[:row_count], factors = len(factors), np.pad(factors, ((0, 1), (0, 0)))
        click_rates, design = self._project(split)
        row_data = RowData(
            global_scores, click_rates, np.vstack([design, history.taste_design]), docs
        )
        residuals = ClickResiduals(
            history.offsets, history.rows + row_count, history.examination, history.residuals
        )
        history_pages = history.user_offsets[:1], history.user_offsets[1:]
        candidates = np.arange(row_count), np.zeros(row_count, np.int64)
        signals = self.model.compute_signals(
            row_data, residuals, history_pages, *candidates, item_sums, factors
        )
        return np.asarray(np.einsum("s,si->i", self.model.coefficients, signals))

    def _build_page(self, features: ArrayLike, docs: ArrayLike | None, query: object) -> Split:
        documents = self.base.build_split(features).documents
        row_count = len(documents.features)
        if docs is not None and np.shape(docs) != (row_count,):
            raise UserError(
                f"`docs` must hold one id for each of the {row_count} rows; "
                f"got the shape {np.shape(docs)}"
            )
        page = Documents(documents.features, np.array([0, row_count]))
        doc_ids = None if docs is None else np.asarray(docs).astype(np.str_)
        query_ids = np.array(["" if query is None else str(query)])
        return Split(page, np.zeros(row_count), query_ids, np.arange(row_count), doc_ids)

    def predict(
        self,
        features: ArrayLike,
        user: str | int | None = None,
        docs: ArrayLike | None = None,
        query: str | int | None = None,
    ) -> Floats:
        """Returns one score per row of raw features. `docs` and `query` are the log's ids."""
        page = self._build_page(features, docs, query)
        if not len(page.labels):
            return np.zeros(0)
        return self.score_split(page, None if user is None else str(user))

    def add_clicks(
        self, user: str | int, features: ArrayLike, clicks: ArrayLike, docs: ArrayLike | None = None
    ) -> None:
        """Appends one page, whose rows are in the order shown, to the history of `user`."""
        page, click_values = self._build_page(features, docs, None), np.asarray(clicks)
        row_count = len(page.labels)
        if (
            not row_count
            or click_values.shape != (row_count,)
            or not np.isin(click_values, (0, 1)).all()
        ):
            raise UserError(f"`clicks` must hold 0 or 1 for each of the page's {row_count} rows")
        click_rates, design = self._project(page)
        rows = np.arange(row_count)
        examination = index_curve(self.examination, rows + 1)
        residuals = ClickResiduals.from_clicks(
            page.offsets, rows, examination, click_values > 0, click_rates
        )
        user_id, doc_ids = str(user), _fill_missing_ids(page.doc_ids, row_count)
        slot_data = rows, residuals.examination, residuals.values
        parts = [
            UserPages(np.array([user_id]), np.arange(2), page.offsets, *slot_data, design, doc_ids)
        ]
        if user_id in self._added_pages:
            parts.insert(0, self._added_pages[user_id])
        self._added_pages[user_id] = UserPages.merge(parts, self.max_pages)

    def to_arrays(self) -> Arrays:
        pages = self.pages
        if self._added_pages:
            pages = UserPages.merge([pages, *self._added_pages.values()], self.max_pages)
        return (
            {f"global/{name}": values for name, values in self.base.to_arrays().items()}
            | {f"population/{name}": values for name, values in self.population.to_arrays().items()}
            | get_field_arrays("model", self.model)
            | get_field_arrays("items", self.items)
            | get_field_arrays("pages", pages)
            | {
                "format": np.array(FORMAT),
                "examination": self.examination,
                "max_pages": np.array(self.max_pages),
            }
        )

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        validate_format_version(arrays["format"].item(), FORMAT, "the ranker")
        return cls(
            Ranker.from_arrays(select_by_prefix("global", arrays)),
            PopulationModel.from_arrays(select_by_prefix("population", arrays)),
            DefaultModel(**select_by_prefix("model", arrays)),
            ItemTables(**select_by_prefix("items", arrays)),
            UserPages(**select_by_prefix("pages", arrays)),
            arrays["examination"],
            int(arrays["max_pages"]),
        )


def _fill_missing_ids(doc_ids: Texts | None, row_count: int) -> Texts:
    return np.full(row_count, "") if doc_ids is None else doc_ids.astype(np.str_)
