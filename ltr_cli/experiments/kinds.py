"""The kinds of experiment. A kind's pipeline is imported only when it runs."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import reduce
from operator import or_
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from pydantic import TypeAdapter

from ltr_cli.experiments.logged.spec import LoggedSpec, is_log_spec
from ltr_cli.experiments.online.spec import OnlineSpec, is_online_spec
from ltr_cli.experiments.personal.spec import PersonalSpec
from ltr_cli.experiments.ranking.spec import RankingSpec
from ltr_cli.experiments.text.spec import TextSpec, is_text_spec
from ltr_cli.runs.results import ExperimentResult, RunContext
from ltr_cli.specs.base import Spec
from ltr_cli.specs.raw_spec import RawSpec


@dataclass(frozen=True)
class ExperimentKind:
    name: str
    """Stored as `kind` in metrics.json."""
    spec_type: type[Spec]
    matches_spec: Callable[[dict[str, Any]], bool]
    """Whether the content of an unvalidated spec is of this kind."""
    package: str
    """The package under `experiments` whose `pipeline` module has `run_experiment`."""

    def run_experiment(self, spec: Spec, context: RunContext) -> ExperimentResult:
        run = resolve_name(f"ltr_cli.experiments.{self.package}.pipeline:run_experiment")
        result: ExperimentResult = run(spec, context)
        return result


KINDS = [
    ExperimentKind("text", TextSpec, is_text_spec, "text"),
    ExperimentKind("personal", PersonalSpec, lambda content: "users" in content, "personal"),
    ExperimentKind("logged", LoggedSpec, is_log_spec, "logged"),
    ExperimentKind("online", OnlineSpec, is_online_spec, "online"),
    ExperimentKind("ranking", RankingSpec, lambda _: True, "ranking"),
]
"""In order of precedence: a spec has the first kind that matches it."""


def get_experiment_kind(spec: Spec) -> ExperimentKind:
    return next(kind for kind in KINDS if type(spec) is kind.spec_type)


def validate_spec(raw_spec: RawSpec) -> Spec:
    kind = next(kind for kind in KINDS if kind.matches_spec(raw_spec.content))
    return raw_spec.validate(kind.spec_type)


def read_spec(spec: str | Path | Mapping[str, Any], overrides: Iterable[str] = ()) -> Spec:
    raw_spec = RawSpec(dict(spec)) if isinstance(spec, Mapping) else RawSpec.read(Path(spec))
    return validate_spec(raw_spec.with_overrides(overrides))


def build_json_schema() -> dict[str, Any]:
    return TypeAdapter(reduce(or_, (kind.spec_type for kind in KINDS))).json_schema()
