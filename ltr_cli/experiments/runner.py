"""Runs one validated spec."""

from pathlib import Path
from time import perf_counter

from ltr_cli.core.errors import UserError
from ltr_cli.core.progress import record_messages
from ltr_cli.experiments.kinds import get_experiment_kind
from ltr_cli.runs.directory import Run
from ltr_cli.runs.results import RunContext
from ltr_cli.runs.writing import validate_output_directory, write_run
from ltr_cli.specs.base import Spec


def run_spec(
    spec: Spec, output_directory: Path | None = None, context: RunContext | None = None
) -> Run:
    if spec.sweep:
        raise UserError("this spec has a `sweep`. Use `ltr sweep`, or set sweep=null for one run")
    validate_output_directory(output_directory)
    kind, context, start_time = get_experiment_kind(spec), context or RunContext(), perf_counter()
    with record_messages() as messages:
        result = kind.run_experiment(spec, context)
    context.messages += messages
    context.timings["total"] = perf_counter() - start_time
    return write_run(spec, kind.name, result, context, output_directory)
