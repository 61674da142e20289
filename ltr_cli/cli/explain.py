"""`ltr explain`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ltr_cli.cli.console import print_result
from ltr_cli.cli.export import load_feature_ranker
from ltr_cli.cli.predict import RankerName, RunPath
from ltr_cli.core.errors import UserError
from ltr_cli.core.formatting import format_truncated

if TYPE_CHECKING:
    from ltr_cli.data.dataset import Split


def explain_ranker(
    run: RunPath,
    ranker: RankerName = None,
    query: Annotated[
        str | None, Option(help="Explain why one document of this query is above another.")
    ] = None,
    doc: Annotated[
        list[str] | None,
        Option(help="With --query: one or both documents. By default the best-scored."),
    ] = None,
    data: Annotated[
        Path | None, Option(help="The rows to explain, in any format that `ltr predict` reads.")
    ] = None,
    plugin: Annotated[
        list[str] | None, Option(help="Allow the ranker's own scorer, as module:name.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print the tables as JSON.")] = False,
) -> None:
    """Show each feature's importance and effect, or why one document ranks above another."""
    from ltr_cli.data.load import read_split
    from ltr_cli.experiments.run_data import load_run_splits
    from ltr_cli.report.terminal import render_table
    from ltr_cli.runs.directory import Run
    from ltr_cli.runs.explanation import build_comparison_table, build_explanation_tables

    if doc and query is None:
        raise UserError("--doc needs --query, the query to which the documents belong")
    if doc and (len(doc) > 2 or len(set(doc)) < len(doc)):
        raise UserError(f"--doc takes one document or two different ones; got {', '.join(doc)}")
    stored_run = Run(run)
    loaded_ranker = load_feature_ranker(stored_run, ranker, plugin or [], "explained")
    split = (
        loaded_ranker.validate_split(read_split(data, loaded_ranker.columns)[0]) if data else None
    )
    if query is None:
        tables = build_explanation_tables(loaded_ranker, split, max_features=None)
        source = data or "synthetic lists that follow the training data (--data FILE uses yours)"
        note = "Low and high: the 5th and 95th percentiles or, if those are equal, the extremes."
        note += f"\nMeasured on {source}."
    else:
        splits = [split] if split else load_run_splits(stored_run, loaded_ranker)
        tables = [build_comparison_table(loaded_ranker, _find_query(splits, query), doc or [])]
        note = "The contributions sum to the difference between the two scores."
    if as_json:
        content = [
            {key: asdict(table)[key] for key in ("title", "header", "rows")} for table in tables
        ]
        print_result(json.dumps({"tables": content}, ensure_ascii=False))
        return
    for table in tables:
        print_result(render_table(table))
    print_result(note)


def _find_query(splits: list[Split], query_id: str) -> Split:
    for split in splits:
        if len(matches := (split.query_ids == query_id).nonzero()[0]):
            return split.take(matches[:1])
    examples = format_truncated(dict.fromkeys(splits[0].query_ids.tolist()), 5)
    raise UserError(f"the data has no query {query_id!r}. Its queries include {examples}")
