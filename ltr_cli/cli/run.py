"""`ltr run`, `ltr schema` and `ltr init`."""

import json
import shutil
from pathlib import Path
from typing import Annotated

import typer

from ltr_cli.cli.console import print_result
from ltr_cli.cli.sweep import run_spec_sweep
from ltr_cli.core.progress import log_info, record_messages

SpecPath = Annotated[Path, typer.Argument(metavar="SPEC", help="A YAML spec.")]
Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Overrides of its keys, such as clicks.eta=2."),
]


def run_experiment(
    spec_path: SpecPath,
    overrides: Overrides = None,
    output_directory: Annotated[
        Path | None, typer.Option("--out", help="The run directory. By default under runs/.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only validate the spec, and show it resolved.")
    ] = False,
) -> None:
    """Run an experiment and write its run directory."""
    from ltr_cli.experiments.kinds import validate_spec
    from ltr_cli.specs.overrides import parse_overrides
    from ltr_cli.specs.raw_spec import RawSpec
    from ltr_cli.specs.yaml_io import dump_yaml

    with record_messages() as messages:
        raw_spec, values = RawSpec.read(spec_path), parse_overrides(overrides or [])
        spec = validate_spec(raw_spec.with_values(values))
    if spec.sweep:
        run_spec_sweep(raw_spec, values, output_directory, dry_run)
        return
    if dry_run:
        print_result(dump_yaml(spec.to_stored_dict()).rstrip())
        return
    from ltr_cli.experiments.runner import run_spec
    from ltr_cli.report.run_table import render_run
    from ltr_cli.runs.results import RunContext

    run = run_spec(spec, output_directory, RunContext(messages=messages))
    print_result(render_run(run))
    print_result(f"Saved to {run.path}")


def print_schema() -> None:
    """Print the JSON Schema of a spec, for editors."""
    from ltr_cli.experiments.kinds import build_json_schema

    print_result(json.dumps(build_json_schema(), indent=2))


def copy_examples() -> None:
    """Copy the example specs into configs/. Existing files are kept."""
    package_directory = Path(__file__).parents[1]
    example_directory = package_directory / "configs"
    if not example_directory.is_dir():  # A checkout, rather than an installed wheel.
        example_directory = package_directory.parent / "configs"
    for example_path in sorted(example_directory.rglob("*.yaml")):
        output_path = "configs" / example_path.relative_to(example_directory)
        if output_path.exists(follow_symlinks=False):
            log_info(f"kept {output_path}")
        else:
            output_path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(example_path, output_path)
            print_result(str(output_path))
