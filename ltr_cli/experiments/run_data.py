"""Reloads the feature rows of a finished run from the files that its spec names."""

from ltr_cli.core.errors import UserError
from ltr_cli.core.formatting import format_truncated
from ltr_cli.core.progress import log_info
from ltr_cli.data.dataset import Split
from ltr_cli.data.load import load_dataset
from ltr_cli.experiments.kinds import read_spec
from ltr_cli.experiments.logged.pipeline import LoggedPipeline
from ltr_cli.experiments.logged.spec import LoggedSpec
from ltr_cli.experiments.ranking.spec import RankingSpec
from ltr_cli.rankers.ranker import Ranker
from ltr_cli.runs.directory import Run
from ltr_cli.runs.results import RunContext


def load_run_splits(run: Run, ranker: Ranker) -> list[Split]:
    """Returns the run's splits, the test split first, if they have the columns of `ranker`."""
    spec = read_spec({key: value for key, value in run.spec.items() if key != "learners"})
    try:
        if isinstance(spec, RankingSpec):
            dataset = load_dataset(spec.dataset)
            columns, splits = dataset.columns, [dataset.test, dataset.valid, dataset.train]
        else:
            assert isinstance(spec, LoggedSpec)
            imported = LoggedPipeline(spec, RunContext()).imported
            columns, splits = imported.columns, [imported.labelled] if imported.labelled else []
            splits += [part.split for part in reversed(imported.splits.values())]
    except (UserError, OSError) as error:
        raise UserError(
            f"cannot reload the data of {run.path} ({error}). Name a file of rows with --data"
        ) from error
    if (columns.ids, columns.names) != (ranker.columns.ids, ranker.columns.names):
        raise UserError(
            f"the data of {run.path} does not have the ranker's features, "
            f"{format_truncated(ranker.feature_names, 10)}. Name a file of rows with --data"
        )
    if run.details.get("refit"):
        log_info("The stored ranker was refitted, so the run's test data is in its training data")
    return splits
