"""A sweep directory: one run directory per cell, and a manifest that lists the cells."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ltr_cli.core.errors import UserError, validate_format_version
from ltr_cli.core.files import read_json, write_atomically, write_json
from ltr_cli.runs.directory import SUMMARY_FILE, Run
from ltr_cli.sweeps.grid import format_value

if TYPE_CHECKING:
    import polars as pl

FORMAT_VERSION = 1
MANIFEST_FILE = "sweep.json"


def is_run(path: Path) -> bool:
    return (path / SUMMARY_FILE).is_file()


def is_sweep(path: Path) -> bool:
    return (path / MANIFEST_FILE).is_file()


@dataclass(frozen=True, init=False)
class Sweep:
    """A sweep directory, finished or not."""

    path: Path

    def __init__(self, path: str | Path) -> None:
        object.__setattr__(self, "path", Path(path))

    def write_manifest(self, manifest: dict[str, Any]) -> None:
        with write_atomically(self.path / MANIFEST_FILE) as temporary_path:
            write_json(temporary_path, {"format": FORMAT_VERSION} | manifest)

    @cached_property
    def manifest(self) -> dict[str, Any]:
        """`name`, `created`, `grid`, `cells` (swept values by directory name) and `checksums`."""
        if not is_sweep(self.path):
            raise UserError(f"{self.path} is not a sweep: it has no {MANIFEST_FILE}")
        try:
            manifest = dict(read_json(self.path / MANIFEST_FILE))
            manifest["cells"] = dict(manifest["cells"])
            validate_format_version(manifest["format"], FORMAT_VERSION, self.path)
        except UserError:
            raise
        except ValueError, KeyError, TypeError:
            raise UserError(
                f"{self.path / MANIFEST_FILE} is damaged. Run the sweep again to restore it"
            ) from None
        return manifest

    @property
    def cells(self) -> dict[str, dict[str, Any]]:
        return dict(self.manifest["cells"])

    def list_runs(self) -> dict[str, Run]:
        """Returns the finished cells by name."""
        return {name: Run(self.path / name) for name in self.cells if is_run(self.path / name)}

    def to_frame(self, per_query: bool = False) -> pl.DataFrame:
        """As `Run.to_frame` for every finished cell, with a column for each swept key."""
        import polars as pl

        frames = [run.to_frame(per_query) for run in self.list_runs().values()]
        if not frames:
            raise UserError(f"no cell of {self.path} is finished")
        points = [point for name, point in self.cells.items() if is_run(self.path / name)]
        cell_indices = pl.Series(range(len(frames))).repeat_by(pl.Series(map(len, frames)))
        cell_indices = cell_indices.explode()
        key_columns = [
            _build_key_column(key, [point[key] for point in points]).gather(cell_indices)
            for key in self.manifest["grid"]
        ]
        return pl.concat(frames, how="diagonal").select(*key_columns, pl.all())

    def get_error_path(self, cell_name: str) -> Path:
        return self.path / f"{cell_name}.error.txt"

    def get_cell_state(self, cell_name: str) -> str:
        """Returns `done`, `waiting`, or `failed: ` followed by the reason."""
        if is_run(self.path / cell_name):
            return "done"
        if not self.get_error_path(cell_name).is_file():
            return "waiting"
        return "failed: " + self.get_error_path(cell_name).read_text("utf-8").partition("\n")[0]


def _build_key_column(key: str, values: list[Any]) -> pl.Series:
    """Numbers and booleans keep their type; any other mixture of values becomes text."""
    import polars as pl

    value_types = {type(value) for value in values if value is not None}
    if value_types <= {int, float} or value_types == {bool}:
        return pl.Series(key, values, pl.Float64 if float in value_types else None)
    return pl.Series(key, list(map(format_value, values)))


def find_results(path: Path) -> list[Run | Sweep]:
    """Returns the run or sweep at `path`, or else all below it, except in hidden directories."""
    if is_run(path):
        return [Run(path)]
    if is_sweep(path):
        return [Sweep(path)]
    return [
        result
        for child in sorted(path.iterdir())
        if child.is_dir() and not child.name.startswith(".")
        if not child.is_symlink() or is_run(child) or is_sweep(child)
        for result in find_results(child)
    ]
