"""`ltr clicks fit-models`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from ltr_cli.cli.console import print_result
from ltr_cli.cli.logs import AsJson, ColumnNames, EventFiles, Settings, Source
from ltr_cli.cli.parameters import Force
from ltr_cli.core.errors import UserError, build_unknown_name_error
from ltr_cli.core.formatting import format_truncated
from ltr_cli.core.progress import log_info


def _print_comparison(summary: dict[str, Any]) -> None:
    from ltr_cli.report.terminal import render_table
    from ltr_cli.runs.results import ReportTable

    title = f"Click models on {summary['impressions']:,} {summary['evaluated_on']} impressions"
    rows = [
        [name, figures["log_likelihood"], figures["perplexity"]]
        for name, figures in summary["models"].items()
    ]
    print_result(render_table(ReportTable(title, ["model", "log-likelihood", "perplexity"], rows)))
    print_result(
        f"Best model: {summary['best_model']}, the simplest that no other clearly beats on "
        "validation sessions."
    )
    for key in ("examination", "offset"):
        if any(summary[key]):
            values = [f"{value:.3f}" for value in summary[key]]
            print_result(f"Mean {key} by rank: {format_truncated(values, 10)}")


def fit_models(
    source: Source,
    overrides: Settings = None,
    columns: ColumnNames = None,
    events: EventFiles = None,
    test_paths: Annotated[
        list[Path] | None,
        typer.Option("--test", metavar="LOG", help="A log to score the models on. Repeatable."),
    ] = None,
    model_names: Annotated[
        list[str] | None,
        typer.Option("--model", help="Select among these click models only. Repeatable."),
    ] = None,
    output_path: Annotated[
        Path | None,
        typer.Option("--out", help="A .json file for a spec's `clicks.model` or `propensity`."),
    ] = None,
    as_json: AsJson = False,
    force: Force = False,
) -> None:
    """Fit click models to a log, and compare their held-out log-likelihood and perplexity."""
    from ltr_cli.clicks.models import CLICK_MODELS
    from ltr_cli.core.files import write_json
    from ltr_cli.core.outputs import OutputGuard
    from ltr_cli.experiments.click_model_fitting import fit_click_models
    from ltr_cli.experiments.log_diagnostics import is_spec_path, read_log_spec

    if unknown_names := set(model_names or []) - CLICK_MODELS.keys():
        raise build_unknown_name_error("click model", min(unknown_names), CLICK_MODELS)
    if output_path and output_path.suffix != ".json":
        raise UserError(f"{output_path}: the file's name must end in .json")
    overrides = list(overrides or [])
    if test_paths:
        overrides.append(
            f"clicks.test={json.dumps(list(map(str, test_paths)), ensure_ascii=False)}"
        )
    spec = read_log_spec(source, overrides, columns or [], events or [])
    guard = OutputGuard("clicks fit-models", [source, spec.clicks, spec.dataset], force)
    guard.validate(output_path)
    if hold_out := is_spec_path(source):
        log_info("Fitting the spec's training clicks, so that its run can use the result")
    summary, model = fit_click_models(spec, model_names or [], hold_out)
    if as_json:
        print_result(json.dumps(summary, indent=2))
    else:
        _print_comparison(summary)
    if output_path:
        with guard.write(output_path) as temporary_path:
            write_json(temporary_path, model.model_dump())
        log_info(f"wrote {output_path}; use it as `clicks.model` or as a learner's `propensity`")
