"""A stored ranker for many users: the global one, and a few numbers for each user."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ltr_cli.core.arrays import Floats
from ltr_cli.core.errors import validate_format_version
from ltr_cli.core.npz import Arrays, Storable, select_by_prefix
from ltr_cli.data.dataset import Documents, Split, Texts
from ltr_cli.personalisation.adaptation import AdaptedRankers
from ltr_cli.personalisation.context import project_features
from ltr_cli.rankers.ranker import Ranker
from ltr_cli.rankers.task import FeatureView

FORMAT = 1


@dataclass(frozen=True)
class PersonalRanker(Storable):
    base: Ranker
    user_ids: Texts
    adapted: AdaptedRankers

    def score(self, documents: Documents, user: str | None) -> Floats:
        """An unknown user gets exactly the global scores."""
        scores, user_indices = self.base.score(documents), np.flatnonzero(self.user_ids == user)
        if not len(user_indices):
            return scores
        start = 0
        for block in FeatureView.from_documents(documents, self.base.normaliser).iterate_blocks():
            reduced_features = project_features(block.normalised, self.adapted.basis)
            rows, block_scores = (
                np.arange(len(reduced_features)),
                scores[start : start + len(reduced_features)],
            )
            block_scores[:] = self.adapted.compute_scores(
                block_scores, reduced_features, rows, np.full(len(rows), user_indices[0])
            )
            start += len(rows)
        return scores

    def has_user(self, user: str) -> bool:
        return user in self.user_ids

    def score_split(self, split: Split, user: str | None) -> Floats:
        return self.score(split.documents, user)

    def predict(self, features: ArrayLike, user: str | int | None = None) -> Floats:
        """Returns one score per row of raw features, as `Ranker.predict` does, for `user`."""
        documents = self.base.build_split(features).documents
        return self.score(documents, None if user is None else str(user))

    def to_arrays(self) -> Arrays:
        arrays = {f"global/{name}": values for name, values in self.base.to_arrays().items()}
        arrays |= {
            field.name: getattr(self.adapted, field.name) for field in fields(AdaptedRankers)
        }
        return arrays | {"format": np.array(FORMAT), "user_ids": self.user_ids}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        validate_format_version(arrays["format"].item(), FORMAT, "the ranker")
        values: list[Any] = [arrays[field.name][()] for field in fields(AdaptedRankers)]
        base = Ranker.from_arrays(select_by_prefix("global", arrays))
        return cls(base, arrays["user_ids"], AdaptedRankers(*values))
