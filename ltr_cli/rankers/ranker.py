"""Defines `Ranker`: a weighted sum of models, with the normalisation of their features."""

import json
from collections.abc import Collection
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ltr_cli.core.arrays import Floats
from ltr_cli.core.errors import UserError, validate_format_version
from ltr_cli.core.formatting import format_truncated
from ltr_cli.core.npz import Arrays, Storable, get_field_arrays, select_by_prefix
from ltr_cli.core.plugins import is_plugin
from ltr_cli.core.progress import log_warning
from ltr_cli.data.dataset import Columns, Documents, Split
from ltr_cli.data.features.arrays import build_prediction_split
from ltr_cli.data.normalisation import Normaliser
from ltr_cli.rankers.models import STORED_KINDS
from ltr_cli.rankers.models.fusion import Fusion
from ltr_cli.rankers.models.network import Network
from ltr_cli.rankers.models.tiers import Tiers
from ltr_cli.rankers.profile import FeatureProfile
from ltr_cli.rankers.task import FeatureView, Model

FORMAT = 1
PRODUCTION_RANK = "production_rank"
"""The last feature of a `reranker`: the rank in production, from 1."""

type Members = list[tuple[float, Model]]


def compute_ensemble_scores(members: Members, inputs: FeatureView) -> Floats:
    return np.asarray(sum(weight * model.score(inputs) for weight, model in members))


@dataclass(frozen=True)
class Ranker(Storable):
    members: Members
    normaliser: Normaliser
    columns: Columns
    profile: FeatureProfile | None = None
    """The distribution of the training features. Scores do not depend on it."""

    @property
    def feature_count(self) -> int:
        return len(self.normaliser.scale)

    @cached_property
    def feature_names(self) -> list[str]:
        """The name of each column, or `feature_ID` where the data has only svmlight ids."""
        ids = self.columns.ids or range(1, self.feature_count + 1)
        return self.columns.names or [f"feature_{feature_id}" for feature_id in ids]

    @cached_property
    def feature_groups(self) -> dict[str, list[int]]:
        """The columns of each input feature: one, or the indicators of a categorical feature."""
        groups: dict[str, list[int]] = {}
        indicators = self.columns.indicators
        for column, name in enumerate(self.feature_names):
            groups.setdefault(indicators[name][0] if name in indicators else name, []).append(
                column
            )
        return groups

    @cached_property
    def needs_queries(self) -> bool:
        """Whether a document's score may depend on the other documents of its query."""
        return any(
            isinstance(model, Fusion)
            or (isinstance(model, Network) and model.options.model != "mlp")
            for _, model in self.members
        )

    def remove_tiers(self) -> Ranker:
        """Returns the ranker that orders the documents within one tier."""
        return replace(self, members=[m for m in self.members if not isinstance(m[1], Tiers)])

    def get_profile(self) -> FeatureProfile:
        return self.profile or FeatureProfile.from_normaliser(self.normaliser)

    def generate_documents(self, query_count: int, list_length: int) -> Documents:
        """Returns synthetic lists that follow the profile of the training features."""
        categorical_groups = [self.feature_groups[name] for name in self.columns.categories]
        return self.get_profile().generate_documents(query_count, list_length, categorical_groups)

    def score(self, documents: Documents) -> Floats:
        """Returns one score per row of `documents`, (rows,)."""
        if not len(documents.features):
            return np.empty(0)
        blocks = FeatureView.from_documents(documents, self.normaliser).iterate_blocks()
        return np.concatenate([compute_ensemble_scores(self.members, block) for block in blocks])

    def build_split(self, features: Any, queries: ArrayLike | None = None) -> Split:
        """Validates a caller's rows, and orders their columns as the ranker expects."""
        if queries is None and self.needs_queries:
            raise UserError("this ranker scores whole lists; pass each row's query id as `queries`")
        return self.validate_split(build_prediction_split(features, queries, self.columns))

    def validate_split(self, split: Split) -> Split:
        """Returns `split`. Rejects a `production_rank` below 1, which would be read as 1."""
        is_reranker = self.feature_names[-1] == PRODUCTION_RANK
        if is_reranker and self.get_profile().quantiles[0, -1] >= 1:
            ranks = split.documents.features[:, -1]
            if (ranks < 1).any():
                raise UserError(
                    f"`{PRODUCTION_RANK}`, the last feature, must count from 1; got "
                    f"{np.nanmin(ranks):g}. Give every row its rank in production"
                )
        if isinstance(tiers := self.members[-1][1], Tiers):
            for column, values in tiers.find_unknown_values(split.documents.features).items():
                log_warning(
                    f"the tier {self.feature_names[column]!r} has values that training lacked: "
                    f"{format_truncated(values)}. Each ranks as the nearest known value does"
                )
        return split

    def predict(self, features: Any, queries: ArrayLike | None = None) -> Floats:
        """Returns one score per row of raw `features`, in input order.

        `features` is a (rows, features) array, or a data frame or list of dicts, whose columns are
        matched by name. `queries` holds each row's query id.
        """
        split = self.build_split(features, queries)
        scores = np.empty(len(split.labels))
        scores[split.input_rows] = self.score(split.documents)
        return scores

    def to_arrays(self) -> Arrays:
        manifest = {
            "format": FORMAT,
            "members": [[weight, model.kind] for weight, model in self.members],
            "columns": asdict(self.columns),
        }
        arrays = {"manifest": np.array(json.dumps(manifest))}
        arrays |= get_field_arrays("normaliser", self.normaliser)
        if self.profile:
            arrays |= get_field_arrays("profile", self.profile)
        for index, (_, model) in enumerate(self.members):
            arrays |= {f"{index}/{name}": values for name, values in model.to_arrays().items()}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Arrays, plugins: Collection[str] = ()) -> Ranker:
        manifest = json.loads(str(arrays["manifest"]))
        validate_format_version(manifest["format"], FORMAT, "the ranker")
        members = [
            (weight, STORED_KINDS[kind].from_arrays(select_by_prefix(index, arrays)))
            for index, (weight, kind) in enumerate(manifest["members"])
        ]
        for _, model in members:
            scorer = model.options.model if isinstance(model, Network) else ""
            if is_plugin(scorer) and scorer not in plugins:
                raise UserError(
                    f"the ranker needs the plug-in {scorer}, which is imported only if named: "
                    f"pass --plugin {scorer}, or plugins=[{scorer!r}] in Python"
                )
        normaliser = Normaliser(**select_by_prefix("normaliser", arrays))
        profile_arrays = select_by_prefix("profile", arrays)
        profile = FeatureProfile(**profile_arrays) if profile_arrays else None
        return cls(members, normaliser, Columns(**manifest["columns"]), profile)
