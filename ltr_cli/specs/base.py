"""The keys that the specs of all experiment kinds share."""

from collections.abc import Collection, Iterable
from typing import Any, Self

from pydantic import Field, PrivateAttr, model_validator

from ltr_cli.core.errors import InvalidKeyError
from ltr_cli.core.options import Options
from ltr_cli.evaluation.options import EvaluationOptions, apply_linear_gain
from ltr_cli.specs.sweep_options import SweepOptions

LEARNERS_KEY = "learners"
DISPLAY_NAMES_KEY = "display_names"


class Spec(Options):
    name: str = Field("run", min_length=1, max_length=200)
    """The run's title, and the prefix of its directory's name. By default the spec file's name."""
    seed: int = Field(0, ge=0, lt=2**63)
    """Seeds every random draw, except for the split of the dataset."""
    evaluation: EvaluationOptions = Field(default_factory=lambda: EvaluationOptions())
    """The metrics, and their conventions."""
    trec_files: bool = False
    """Also writes each ranker's test ranking as a TREC run, with the qrels."""
    sweep: SweepOptions | None = None
    """Makes this a sweep: one run for every combination of the values listed here."""
    display_names: dict[str, str] = Field(default_factory=dict)
    """What `ltr paper` calls each ranker, dataset, metric, key or value, in the table's order."""

    _dropped_learners: tuple[str, ...] = PrivateAttr(())

    @model_validator(mode="before")
    @classmethod
    def _apply_dataset_gains(cls, raw_value: Any) -> Any:
        """The labels are then gains already."""
        dataset = raw_value.get("dataset") if isinstance(raw_value, dict) else None
        has_gains = isinstance(dataset, dict) and dataset.get("gains")
        return apply_linear_gain(raw_value) if has_gains else raw_value

    def get_learner_names(self) -> list[str]:
        return list(getattr(self, LEARNERS_KEY))

    def drop_learners(self, names: Collection[str]) -> Self:
        """Returns a copy without `names`, which were added as defaults during validation."""
        learners = getattr(self, LEARNERS_KEY)
        remaining = {name: options for name, options in learners.items() if name not in names}
        spec = self.model_copy(update={LEARNERS_KEY: remaining})
        spec._dropped_learners = tuple(name for name in learners if name in names)
        return spec

    def to_resolved_dict(self) -> dict[str, Any]:
        """Returns every key with its value, as a spec that gives the same run."""
        unset_keys = {key for key in ("sweep", DISPLAY_NAMES_KEY) if not getattr(self, key)}
        return self.model_dump(mode="json", exclude=unset_keys)

    def to_stored_dict(self) -> dict[str, Any]:
        """As `to_resolved_dict`, with `null` for each default learner that was dropped."""
        content = self.to_resolved_dict()
        if self._dropped_learners:
            content[LEARNERS_KEY] |= dict.fromkeys(self._dropped_learners)
        return content


def validate_learner_names(names: Iterable[str], reserved: Iterable[str]) -> None:
    reserved_names = {"", *reserved}
    for name in names:
        if name in reserved_names:
            raise InvalidKeyError(
                f"the learner name {name!r} is reserved by the run. Rename the learner",
                f"{LEARNERS_KEY}.{name}",
            )
