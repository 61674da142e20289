"""`ltr gate`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from ltr_cli.cli.console import print_result

EXIT_STATUSES = {"better": 0, "worse": 1, "inconclusive": 3}


def gate_ranker(
    run_path: Annotated[Path, typer.Argument(metavar="RUN", help="A run on a click log.")],
    ranker: Annotated[
        str | None, typer.Option(help="By default `default`, or the only learner.")
    ] = None,
    against: Annotated[
        str | None, typer.Option(help="Another ranker of the run. By default production.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Exit with 0 if a ranker is better on its objective, 1 if worse, and 3 if inconclusive."""
    from ltr_cli.report.gate import get_gate_decision
    from ltr_cli.runs.directory import Run

    decision = get_gate_decision(Run(run_path), ranker, against)
    template = (
        "{conclusion}: {ranker} changes {objective} by {relative_change:+.1%} against {against} "
        "(95% range {lower_bound:+.1%} to {upper_bound:+.1%})"
    )
    print_result(json.dumps(decision, indent=2) if as_json else template.format(**decision))
    raise typer.Exit(EXIT_STATUSES[decision["conclusion"]])
