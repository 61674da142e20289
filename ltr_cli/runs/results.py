"""The inputs and results of a pipeline. Run directories and reports depend only on these."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from time import perf_counter
from typing import Any, Literal, cast

import numpy as np
from numpy.typing import NDArray

from ltr_cli.core.npz import Storable
from ltr_cli.core.progress import Message, append_recorded_messages, log_stage, record_messages
from ltr_cli.data.dataset import Texts
from ltr_cli.evaluation.evaluate import Evaluation

type FileWriters = dict[str, Callable[[Path], None]]


@dataclass(frozen=True)
class RankerResult:
    """The results of one ranker."""

    test: Evaluation
    """The spec's metrics, and those of the precision-recall curve where there are labels."""
    validation: dict[str, float] = field(default_factory=dict)
    """The validation score by which the ranker was selected. Higher is better."""
    curve: list[float] = field(default_factory=list)
    """The validation score after each round."""
    model: Storable | None = None
    details: dict[str, Any] = field(default_factory=dict)
    selection: dict[str, Any] = field(default_factory=dict)
    """What validation chose, for a refit. It is not stored."""


@dataclass(frozen=True)
class Series:
    label: str
    x: list[float] | list[str]
    y: list[float | None]
    low: list[float | None] | None = None
    high: list[float | None] | None = None

    def to_dict(self) -> dict[str, Any]:
        return {"label": self.label, "x": self.x, "y": self.y, "low": self.low, "high": self.high}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Series:
        return cls(stored["label"], stored["x"], stored["y"], stored["low"], stored["high"])


@dataclass(frozen=True)
class Chart:
    name: str
    """The stem of the plot's file name."""
    title: str
    x_label: str
    y_label: str
    series: list[Series]
    style: Literal["line", "scatter", "bar"] = "line"

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "title": self.title,
            "x_label": self.x_label,
            "y_label": self.y_label,
            "series": [series.to_dict() for series in self.series],
            "style": self.style,
        }

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Chart:
        series = list(map(Series.from_dict, stored["series"]))
        name, title, style = stored["name"], stored["title"], stored["style"]
        return cls(name, title, stored["x_label"], stored["y_label"], series, style)


@dataclass(frozen=True)
class ReportTable:
    title: str
    header: list[str]
    rows: list[list[str | float | int | None]]
    labels: int = 1
    """The number of leading columns that contain names rather than numbers."""

    def to_dict(self) -> dict[str, Any]:
        return {
            "title": self.title,
            "header": self.header,
            "rows": self.rows,
            "labels": self.labels,
        }

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> ReportTable:
        return cls(stored["title"], stored["header"], stored["rows"], stored["labels"])


@dataclass(frozen=True)
class ExperimentResult:
    dataset: str
    synthetic: bool
    query_ids: Texts
    """The id of each per-query value: a test query, or a user."""
    test_digest: str
    """Equal for two runs only if their test data is equal."""
    rankers: dict[str, RankerResult]
    floor: str | None = None
    skyline: str | None = None
    checksums: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    """Printed below the result table."""
    tables: list[ReportTable] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)
    extra_metrics: list[str] = field(default_factory=list)
    """Metrics that are stored as columns after those of the spec."""
    files: FileWriters = field(default_factory=dict)
    """Writers of additional files, by relative path in the run directory."""


def compute_digest(*arrays: NDArray[Any]) -> str:
    hasher = sha256()
    for array in arrays:
        hasher.update(np.ascontiguousarray(array).view(np.uint8).data)
    return hasher.hexdigest()[:16]


@dataclass
class RunContext:
    """Times a run's stages, and lets the runs of a sweep share those whose inputs are equal."""

    stage_cache: dict[tuple[str, str], tuple[Any, list[Message]]] = field(default_factory=dict)
    """Results and their messages, by (stage, the digest of its inputs)."""
    timings: dict[str, float] = field(default_factory=dict)
    """Seconds by stage. A stage that another run computed has none."""
    used_keys: set[tuple[str, str]] = field(default_factory=set)
    """The keys of `stage_cache` that this run requested."""
    provenance: dict[str, Any] = field(default_factory=dict)
    """Additional entries for provenance.json."""
    messages: list[Message] = field(default_factory=list)
    """What the run logged, including the messages of reused stages."""

    @contextmanager
    def time_stage(self, name: str) -> Iterator[None]:
        start = perf_counter()
        with log_stage(name):
            yield
        self.timings[name] = self.timings.get(name, 0) + perf_counter() - start

    def compute_cached[Value](
        self, stage: str, inputs: object, compute: Callable[[], Value]
    ) -> Value:
        """Returns `compute()`, cached by `inputs`, which must contain all that it depends on."""
        key = stage, sha256(repr(inputs).encode()).hexdigest()
        if key not in self.stage_cache:
            with self.time_stage(stage), record_messages() as messages:
                self.stage_cache[key] = compute(), messages
        else:
            append_recorded_messages(self.stage_cache[key][1])
            if key not in self.used_keys:
                self.provenance.setdefault("reused", []).append(stage)
        self.used_keys.add(key)
        return cast(Value, self.stage_cache[key][0])
