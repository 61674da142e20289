"""`ltr sweep`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from ltr_cli.cli.console import print_error, print_result
from ltr_cli.cli.results import print_comparison
from ltr_cli.core.errors import UserError
from ltr_cli.core.progress import log_info

if TYPE_CHECKING:
    from ltr_cli.specs.raw_spec import RawSpec
    from ltr_cli.sweeps.directory import Sweep

_MAX_LISTED_FAILURES = 10


def run_grid(
    spec_path: Annotated[Path, Argument(metavar="SPEC", help="A YAML spec.")],
    axes: Annotated[
        list[str] | None,
        Argument(metavar="[KEY=A,B]...", help="Values to combine, such as clicks.eta=0,1,2."),
    ] = None,
    seed_count: Annotated[
        int | None,
        Option("--seeds", min=1, max=10_000, help="Run this many seeds of each setting."),
    ] = None,
    fold_count: Annotated[
        int | None, Option("--folds", min=1, max=10_000, help="Run dataset.fold from 1 to this.")
    ] = None,
    output_directory: Annotated[
        Path | None, Option("--out", help="The sweep directory. By default one under runs/.")
    ] = None,
    process_count: Annotated[
        int | None,
        Option("--jobs", "-j", min=1, help="Concurrent cells. By default cores / threads."),
    ] = None,
    thread_count: Annotated[int, Option("--threads", min=1, help="Threads for each cell.")] = 1,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on the workers of this dask scheduler.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only validate and list the cells.")] = False,
) -> None:
    """Run every combination of settings, seeds and folds. Run it again to resume."""
    from ltr_cli.specs.overrides import parse_axes
    from ltr_cli.specs.raw_spec import RawSpec
    from ltr_cli.sweeps.grid import Grid

    if scheduler and process_count:
        raise UserError("the cluster's workers decide how many cells run at once. Remove --jobs")
    grid = Grid.from_spec(RawSpec.read(spec_path), parse_axes(axes or []), seed_count, fold_count)
    if dry_run:
        print_result("\n".join(cell.name for cell in grid.build_cells()))
        return
    from ltr_cli.sweeps.runner import run_sweep

    _print_sweep_summary(run_sweep(grid, output_directory, process_count, thread_count, scheduler))


def run_spec_sweep(
    raw_spec: RawSpec, overrides: dict[str, Any], output_directory: Path | None, dry_run: bool
) -> None:
    """`ltr run` on a spec that has a `sweep`. An overridden key is no longer swept."""
    from ltr_cli.experiments.kinds import validate_spec
    from ltr_cli.specs.yaml_io import dump_yaml
    from ltr_cli.sweeps.grid import Grid

    grid = Grid.from_spec(raw_spec, {key: [value] for key, value in overrides.items()})
    if dry_run:
        log_info(f"A sweep of {len(grid.build_cells()):,} cells; `ltr sweep --dry-run` lists them")
        content = validate_spec(grid.base_spec).to_stored_dict() | {"sweep": grid.axes}
        print_result(dump_yaml(content).rstrip())
        return
    from ltr_cli.sweeps.runner import run_sweep

    _print_sweep_summary(run_sweep(grid, output_directory))


def _print_sweep_summary(sweep: Sweep) -> None:
    """Prints the table and the failures. Any failure sets the exit status to 1."""
    from ltr_cli.report.comparison import compare_runs

    runs = sweep.list_runs()
    if runs:
        try:
            print_comparison(compare_runs([sweep.path]))
        except UserError as error:  # The cells are valid even if they cannot share a table.
            print_result(f"No table: {error}")
    print_result(f"Saved to {sweep.path}")
    if failed_cells := [name for name in sweep.cells if name not in runs]:
        summary = (
            f"{len(failed_cells):,} of {len(sweep.cells):,} cells failed. Each has an .error.txt "
            "file in that directory, and runs again with the same command."
        )
        reasons = [
            f"  {name} {sweep.get_cell_state(name)}" for name in failed_cells[:_MAX_LISTED_FAILURES]
        ]
        print_error(UserError("\n".join([summary, *reasons])))
        raise Exit(1)
