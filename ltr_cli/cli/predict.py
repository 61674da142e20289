"""`ltr predict`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

RunPath = Annotated[Path, typer.Argument(metavar="RUN", help="A run directory.")]
RankerName = Annotated[
    str | None, typer.Option(help="The ranker's name. By default `default`, or the only learner.")
]


class OutputFormat(StrEnum):
    scores = "scores"
    csv = "csv"
    trec = "trec"


def predict_scores(
    run: RunPath,
    file: Annotated[Path, typer.Argument(help="The rows to score, or a text ranker's queries.")],
    ranker: RankerName = None,
    output_format: Annotated[
        OutputFormat | None,
        typer.Option("--format", help="Scores; CSV of query, doc, score and rank; or a TREC run."),
    ] = None,
    plugin: Annotated[
        list[str] | None, typer.Option(help="Allow the ranker's plug-in scorer, as module:name.")
    ] = None,
    user: Annotated[
        str | None, typer.Option(help="The user id. An unknown user gets the global ranking.")
    ] = None,
) -> None:
    """Score a file with a stored ranker: one score per row, in input order."""
    from ltr_cli.runs.directory import Run
    from ltr_cli.runs.prediction import PredictRequest, predict_file

    stored_run = Run(run)
    model_path = stored_run.get_model_path(ranker)
    predict_file(PredictRequest(stored_run, model_path, file, plugin or [], user, output_format))
