"""Reads a run directory."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ltr_cli.core.arrays import Floats
from ltr_cli.core.errors import UserError, build_unknown_name_error, validate_format_version
from ltr_cli.core.files import read_json
from ltr_cli.core.npz import load_arrays
from ltr_cli.core.progress import Message
from ltr_cli.data.dataset import Texts
from ltr_cli.runs.rankers import AnyRanker, load_ranker
from ltr_cli.runs.results import Chart, ReportTable
from ltr_cli.specs.yaml_io import parse_yaml

if TYPE_CHECKING:
    import polars as pl

FORMAT_VERSION = 1
RUNS_DIRECTORY = Path("runs")
SPEC_FILE = "spec.yaml"
SUMMARY_FILE = "metrics.json"
"""Its presence marks a finished run."""
_MAX_SLUG_LENGTH = 60
_LOG_BASELINE_NAMES = ("naive", "reranker")
"""Rankers that every run on a real log has."""


def slugify(name: str) -> str:
    """Returns a file name that is safe on any file system."""
    return re.sub(r"[^\w.-]+", "_", name).strip("._-")[:_MAX_SLUG_LENGTH] or "run"


def get_ranker_file_stem(names: list[str], name: str) -> str:
    """The index distinguishes names that have the same slug."""
    return f"{names.index(name)}-{slugify(name)}"


def _validate_keys(content: Any, required_keys: set[str], path: Path) -> dict[str, Any]:
    if not isinstance(content, dict) or not content.keys() >= required_keys:
        raise UserError(f"{path} was not written by ltr")
    return content


@dataclass(frozen=True, init=False)
class Run:
    """A finished run. Each file is read on first use."""

    path: Path

    def __init__(self, path: str | Path) -> None:
        object.__setattr__(self, "path", Path(path))

    def has_json(self, stem: str) -> bool:
        return (self.path / f"{stem}.json").is_file()

    def read_json(self, stem: str) -> Any:
        path = self.path / f"{stem}.json"
        try:
            return read_json(path)
        except FileNotFoundError, NotADirectoryError:
            if not self.path.exists():
                raise UserError(f"the run directory {self.path} does not exist") from None
            hint = ". It is a sweep; name one of its cells" if self.has_json("sweep") else ""
            raise UserError(
                f"{self.path} is not a finished run: it has no {path.name}{hint}"
            ) from None
        except ValueError as error:
            raise UserError(f"{path} is damaged: {error}") from error

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The content of metrics.json."""
        required_keys = {"format", "kind", "rankers"}
        summary = _validate_keys(self.read_json("metrics"), required_keys, self.path / SUMMARY_FILE)
        validate_format_version(summary["format"], FORMAT_VERSION, self.path)
        return summary

    @property
    def metrics(self) -> dict[str, dict[str, float]]:
        """Test means, by ranker and then metric."""
        return dict(self.summary["rankers"])

    @cached_property
    def spec(self) -> dict[str, Any]:
        path = self.path / SPEC_FILE
        text = path.read_bytes()
        # libyaml rejects the surrogate escapes of a file name that is not UTF-8.
        content, _ = parse_yaml(text, str(path), use_libyaml=rb"\uD" not in text)
        return _validate_keys(content, {"name"}, path)

    @cached_property
    def provenance(self) -> dict[str, Any]:
        required_keys = {"created", "versions", "checksums"}
        path = self.path / "provenance.json"
        return _validate_keys(self.read_json("provenance"), required_keys, path)

    @cached_property
    def _per_query_arrays(self) -> tuple[Texts, Floats]:
        with load_arrays(self.path / "per_query.npz", "a run's values") as stored:
            return stored["queries"], stored["values"]

    @property
    def query_ids(self) -> Texts:
        return self._per_query_arrays[0]

    def per_query(self, ranker: str, metric: str) -> Floats:
        """Returns one value for each of `query_ids`; NaN where the query is skipped."""
        self._validate_ranker_name(ranker)
        metrics = list(self.metrics[ranker])
        if metric not in metrics:
            raise build_unknown_name_error("metric", metric, metrics)
        values = self._per_query_arrays[1]
        return np.asarray(values[list(self.metrics).index(ranker), metrics.index(metric)])

    def to_frame(self, per_query: bool = False) -> pl.DataFrame:
        """Returns one row per ranker, or per ranker and query, with a column for each metric."""
        import polars as pl

        if not per_query:
            return pl.DataFrame([{"ranker": name} | means for name, means in self.metrics.items()])
        return pl.concat(
            pl.DataFrame(
                {"ranker": name, "query": self.query_ids}
                | {metric: self.per_query(name, metric) for metric in means},
                nan_to_null=True,
            )
            for name, means in self.metrics.items()
        )

    @cached_property
    def details(self) -> dict[str, Any]:
        required_keys = {"rankers", "tables", "charts"}
        return _validate_keys(self.read_json("details"), required_keys, self.path / "details.json")

    @cached_property
    def oracle_rankers(self) -> frozenset[str]:
        """The rankers that were given a simulator's truth: its position bias, or its labels."""
        # On a real log, `propensity: known` refers to a logged column.
        if (self.spec.get("clicks") or {}).get("log"):
            return frozenset()
        return frozenset(
            name
            for name, details in self.details["rankers"].items()
            if details.get("propensity") == "known" or name == self.summary["skyline"]
        )

    @property
    def messages(self) -> list[Message]:
        """What the run inferred and warned of. Empty for a run stored without messages.json."""
        stored = self.read_json("messages") if self.has_json("messages") else []
        return [Message(message["level"], message["text"]) for message in stored]

    @property
    def tables(self) -> list[ReportTable]:
        return list(map(ReportTable.from_dict, self.details["tables"]))

    @property
    def charts(self) -> list[Chart]:
        return list(map(Chart.from_dict, self.details["charts"]))

    def _validate_ranker_name(self, ranker: str) -> None:
        if ranker not in self.metrics:
            raise build_unknown_name_error("ranker", ranker, self.metrics)

    def _build_model_path(self, ranker: str) -> Path:
        return self.path / "models" / f"{get_ranker_file_stem(list(self.metrics), ranker)}.npz"

    def list_stored_rankers(self) -> list[str]:
        return [name for name in self.metrics if self._build_model_path(name).exists()]

    def get_default_ranker_name(self) -> str:
        """Returns `default`, or the name of the run's only learner that has a stored model."""
        controls = self.summary["floor"], self.summary["skyline"], *self.spec.get("baselines", ())
        learners = [name for name in self.list_stored_rankers() if name not in controls]
        if "default" in learners:
            return "default"
        if self.summary["kind"] == "logged":
            learners = [name for name in learners if name not in _LOG_BASELINE_NAMES] or learners
        if len(learners) != 1:
            raise UserError(f"choose a ranker with --ranker: {', '.join(self.metrics)}")
        return learners[0]

    def get_model_path(self, ranker: str | None = None) -> Path:
        ranker = self.get_default_ranker_name() if ranker is None else ranker
        self._validate_ranker_name(ranker)
        path = self._build_model_path(ranker)
        if not path.exists():
            raise UserError(f"{self.path} holds no model for {ranker!r}; choose another ranker")
        return path

    def load_ranker(self, name: str | None = None, plugins: Collection[str] = ()) -> AnyRanker:
        return load_ranker(self.get_model_path(name), plugins)
