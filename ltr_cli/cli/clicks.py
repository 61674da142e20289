"""`ltr clicks`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from ltr_cli.cli import click_models, log_analysis, logs
from ltr_cli.cli.parameters import Force
from ltr_cli.cli.run import Overrides, SpecPath
from ltr_cli.core.errors import UserError
from ltr_cli.core.progress import log_info, log_warning

app = typer.Typer(help="Simulate, inspect and model click logs.", no_args_is_help=True)
app.command("check")(logs.check_log)
app.command("fit-models")(click_models.fit_models)
app.command("plan-exploration")(log_analysis.plan_exploration)
app.command("export-judgments")(log_analysis.export_judgments)


class SplitName(StrEnum):
    train = "train"
    valid = "valid"
    test = "test"


@app.command("simulate")
def simulate_sessions(
    spec_path: SpecPath,
    output_path: Annotated[Path, typer.Option("--out", help="A .csv, .tsv or .parquet file.")],
    overrides: Overrides = None,
    split: Annotated[SplitName, typer.Option(help="The split to simulate.")] = SplitName.train,
    force: Force = False,
) -> None:
    """Write the sessions that a run of this spec learns from, one row per impression."""
    from ltr_cli.clicks.simulation.tables import validate_table_suffix, write_sessions
    from ltr_cli.core.outputs import OutputGuard
    from ltr_cli.experiments.kinds import read_spec
    from ltr_cli.experiments.ranking.pipeline import RankingPipeline
    from ltr_cli.experiments.ranking.spec import RankingSpec
    from ltr_cli.runs.results import RunContext

    spec = read_spec(spec_path, overrides or [])
    if type(spec) is not RankingSpec:
        raise UserError(f"{spec_path} does not simulate one click log on a feature dataset")
    if spec.sweep:
        log_warning("`sweep` has no effect here; set its keys as KEY=VALUE")
    validate_table_suffix(output_path)
    pipeline = RankingPipeline(spec, RunContext())
    inputs = [spec_path, spec.dataset, spec.clicks, *map(Path, pipeline.data.checksums)]
    guard = OutputGuard("clicks simulate", inputs, force)
    guard.validate(output_path)
    if split == SplitName.test:
        pipeline.sort_test_rows()
    log, _ = pipeline.simulate_clicks(split.value)
    with guard.write(output_path) as temporary_path:
        write_sessions(log, getattr(pipeline.data, split.value), temporary_path)
    session_count, row_count = log.query_sessions.sum(), log.impressions.sum()
    log_info(f"wrote {session_count:,} sessions, {row_count:,} rows, to {output_path}")
