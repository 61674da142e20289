"""The table of `ltr paper`: a row for each method, and a column for each dataset or setting."""

from dataclasses import dataclass, field

from ltr_cli.report.entries import Settings
from ltr_cli.report.estimates import (
    Estimate,
)
from ltr_cli.report.labels import mark_oracle
from ltr_cli.report.rows import Row, format_ranker_label
from ltr_cli.sweeps.grid import format_value

DATASET_KEY = "dataset"
"""A pseudo-setting: the dataset's name, which replaces the keys that follow from it."""
SYNTHETIC_SUFFIX = " (synthetic)"


@dataclass(frozen=True)
class Method:
    """A row of the table."""

    ranker: str
    settings: tuple[tuple[str, object], ...]
    is_oracle: bool
    role: str | None

    @property
    def label(self) -> str:
        return format_ranker_label(self.ranker, dict(self.settings))


@dataclass
class PaperCell:
    estimate: Estimate
    seed_deviation: float | None
    better_than: str = ""
    """The letters of the baselines that it significantly outperforms."""
    worse_than: str = ""


@dataclass(frozen=True)
class PaperColumn:
    dataset: str
    settings: Settings
    metric: str
    cells: dict[Method, PaperCell]


@dataclass(frozen=True)
class PaperTable:
    methods: list[Method]
    columns: list[PaperColumn]
    baseline_letters: dict[Method, str]
    test_name: str
    estimates: dict[str, dict[Row, Estimate]]
    """By metric. If `has_seed_deviations`, the bounds are the mean ± that deviation."""
    display_names: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def has_seed_deviations(self) -> bool:
        cells = (cell for column in self.columns for cell in column.cells.values())
        return all(cell.seed_deviation is not None for cell in cells)

    def get_display_name(self, name: str) -> str:
        return self.display_names.get(name, name)

    def format_method(self, method: Method) -> str:
        label = format_ranker_label(self.get_display_name(method.ranker), dict(method.settings))
        return mark_oracle(label, method.is_oracle)

    def format_dataset(self, dataset: str) -> str:
        """No display name can hide that data is synthetic."""
        text = self.get_display_name(dataset.removesuffix(SYNTHETIC_SUFFIX))
        is_unmarked = "synthetic" in dataset and "synthetic" not in text.lower()
        return text + SYNTHETIC_SUFFIX if is_unmarked else text

    def format_settings(self, settings: Settings) -> str:
        return ", ".join(
            self.format_dataset(value)
            if key == DATASET_KEY
            else f"{self.get_display_name(key)} = {self.get_display_name(format_value(value))}"
            for key, value in settings.items()
        )
