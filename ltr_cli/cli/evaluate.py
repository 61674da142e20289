"""`ltr eval`: metrics of a TREC run, of a file of scores, or of a run's stored rankers."""

import json
from collections.abc import Iterable, Mapping
from math import isnan
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from rich.segment import Segment, Segments
from typer import Argument, Option

from ltr_cli.cli.console import print_result
from ltr_cli.core.errors import UserError
from ltr_cli.core.progress import log_info

if TYPE_CHECKING:
    from ltr_cli.evaluation.convention import Convention
    from ltr_cli.evaluation.evaluate import Evaluation

DEFAULT_METRICS = ["ndcg@10", "map", "mrr", "precision@10"]


def evaluate(
    run_directory: Annotated[
        Path | None,
        Argument(metavar="[RUN]", help="A run directory, to score on --data or --log."),
    ] = None,
    qrels: Annotated[Path | None, Option(help="Judgments: TREC, BEIR, JSON or a table.")] = None,
    run: Annotated[Path | None, Option(help="A TREC run to score against --qrels.")] = None,
    data: Annotated[
        list[Path] | None, Option(metavar="<path>", help="A labelled data file. Repeatable.")
    ] = None,
    scores: Annotated[Path | None, Option(help="One score for each row of --data.")] = None,
    log: Annotated[
        list[Path] | None,
        Option(
            metavar="<path>", help="RUN: a newer log; --data then has its features. Repeatable."
        ),
    ] = None,
    events: Annotated[
        list[Path] | None, Option(metavar="<path>", help="RUN: the events of --log. Repeatable.")
    ] = None,
    rankers: Annotated[
        list[str] | None,
        Option("--ranker", metavar="NAME", help="RUN: by default all its rankers. Repeatable."),
    ] = None,
    plugins: Annotated[
        list[str] | None,
        Option("--plugin", metavar="NAME", help="RUN: allow a plug-in scorer, as module:name."),
    ] = None,
    metrics: Annotated[
        list[str] | None,
        Option(
            "--metric",
            "-m",
            metavar="NAME",
            help="Such as ndcg@10, map, mrr, err@10, precision@5, recall@100, f1, bpref, rprec, "
            "success@1, arp or iprec, or a name from trec_eval. Repeatable.",
        ),
    ] = None,
    convention_name: Annotated[
        str | None,
        Option(
            "--convention",
            help="default, trec_eval, beir, lightgbm or letor. Unless given: trec_eval for a TREC "
            "run, default for --scores.",
        ),
    ] = None,
    gain: Annotated[str | None, Option(help="exponential or linear.")] = None,
    ties: Annotated[str | None, Option(help="Equal scores: average, doc_id or input.")] = None,
    empty: Annotated[
        str | None, Option(help="Queries with no relevant document: skip, zero or one.")
    ] = None,
    threshold: Annotated[
        float | None, Option("--threshold", "-l", help="The lowest relevant grade.")
    ] = None,
    assignments: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Any other key of the convention. Repeatable."),
    ] = None,
    order: Annotated[
        Literal["score", "rank"] | None,
        Option(help="The column that orders --run. Default: score."),
    ] = None,
    leading_zeros: Annotated[
        Literal["ignore", "keep"] | None, Option(help="Whether the ids 007 and 7 match (ignore).")
    ] = None,
    passage_separator: Annotated[
        str | None,
        Option(help="Rank each document by its best passage. For ids like doc#2, give '#'."),
    ] = None,
    per_query: Annotated[
        bool, Option("--per-query", "-q", help="Give the values of every query.")
    ] = False,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Score a TREC run, a file of scores, or a run's stored rankers on newer labels or clicks."""
    from ltr_cli.evaluation.names import expand_metric_names

    metric_names = expand_metric_names(metrics or DEFAULT_METRICS)
    options = {
        "name": convention_name,
        "gain": gain,
        "ties": ties,
        "empty": empty,
        "threshold": threshold,
    }
    if run and run.is_dir() and not (run_directory or qrels):
        run_directory, run = run, None
    if run_directory:
        if qrels or run or scores or order or leading_zeros or passage_separator:
            raise UserError(
                "RUN is scored on --data or --log, and takes no option of TREC runs or --scores"
            )
        if log:
            if metrics or assignments or per_query or set(options.values()) != {None}:
                raise UserError(
                    "--log gives the offline test, which has no metric, convention or --per-query"
                )
            _print_offline_test(
                run_directory,
                rankers or [],
                plugins or [],
                (log, events or [], data or []),
                as_json,
            )
            return
        if not data or events:
            raise UserError("with RUN, give --data FILE for labels, or --log FILE for clicks")
        from ltr_cli.experiments.stored_evaluation import evaluate_on_labels, load_stored_rankers
        from ltr_cli.runs.directory import Run

        stored_run = Run(run_directory)
        models = load_stored_rankers(stored_run, rankers or [], plugins or [])
        if not rankers and stored_run.summary["kind"] == "logged":
            models.pop("reranker", None)  # Labelled data has no production_rank.
        defaults = {} if convention_name else stored_run.summary["convention"]
        metric_names = expand_metric_names(metrics or stored_run.spec["evaluation"]["metrics"])
        convention = _build_convention(defaults, options, assignments or [])
        results = evaluate_on_labels(stored_run, models, data, metric_names, convention)
        _print_evaluations(results, convention, per_query, as_json)
        return
    if log or events or rankers or plugins:
        raise UserError("--log, --events, --ranker and --plugin need a run directory: ltr eval RUN")
    convention = _build_convention(
        {"name": "trec_eval" if run else "default"}, options, assignments or []
    )
    if qrels and run and not (data or scores):
        from ltr_cli.data.trec import read_qrels, read_run
        from ltr_cli.evaluation.runs import evaluate_run

        query_ids, evaluation = evaluate_run(
            read_run(run, order or "score"),
            read_qrels(qrels),
            metric_names,
            convention,
            leading_zeros=leading_zeros,
            passage_separator=passage_separator,
        )
    elif data and scores and not (qrels or run):
        from ltr_cli.evaluation.score_files import evaluate_score_file

        if order or leading_zeros or passage_separator or convention.self_matches == "removed":
            raise UserError(
                "--order, --leading-zeros, --passage-separator and the convention beir apply only "
                "to --run"
            )
        query_ids, evaluation = evaluate_score_file(data, scores, metric_names, convention)
    else:
        raise UserError(
            "give either --qrels FILE and --run FILE, or --data FILE and --scores FILE, or a run "
            "directory with --data or --log"
        )
    _print_evaluations({"": (query_ids, evaluation)}, convention, per_query, as_json)


def _print_offline_test(
    run_directory: Path,
    names: list[str],
    plugins: list[str],
    paths: tuple[list[Path], list[Path], list[Path]],
    as_json: bool,
) -> None:
    """`paths` holds those of the log, of its events and of its features."""
    from ltr_cli.experiments.logged import results
    from ltr_cli.experiments.stored_evaluation import evaluate_on_log, load_stored_rankers
    from ltr_cli.report.terminal import render_table
    from ltr_cli.runs.directory import Run

    run = Run(run_directory)
    evaluation = evaluate_on_log(run, load_stored_rankers(run, names, plugins), *paths)
    for note in [*results.describe_conflicts(evaluation), *results.build_notes(evaluation)]:
        log_info(note)
    if as_json:
        rankers = {name: evaluation.describe_ranker(name) for name in evaluation.overall.placements}
        print_result(json.dumps({"rankers": rankers}, indent=2, ensure_ascii=False))
        return
    for table in results.build_tables(evaluation):
        print_result(render_table(table))


def _print_evaluations(
    results: Mapping[str, tuple[Iterable[str], Evaluation]],
    convention: Convention,
    per_query: bool,
    as_json: bool,
) -> None:
    """`results` holds query ids and values by ranker. A file's only ranker has the name ""."""
    content: dict[str, Any] = {}
    lines = []
    for ranker, (query_ids, evaluation) in results.items():
        rows: dict[str, dict[str, float | None]] = {query: {} for query in query_ids if per_query}
        for name, values in evaluation.per_query.items():
            for row, value in zip(rows.values(), values.tolist(), strict=False):
                row[name] = None if isnan(value) else value
        content[ranker] = rows if per_query else evaluation.means
        if not as_json:
            lines += [f"{'runid':<22}\tall\t{ranker}\n"] if ranker else []
            lines += [_format_lines(query, row) for query, row in rows.items()]
            lines.append(_format_lines("all", evaluation.means))
    counts = f"{evaluation.scored} scored"
    if evaluation.skipped:
        counts += f", {evaluation.skipped} without a relevant document skipped"
    log_info(f"convention {convention.describe()}; queries: {counts}")
    if as_json:
        print_result(json.dumps(content.get("", content), ensure_ascii=False))
    else:  # As segments, because Rich would convert the tabs of plain text to spaces.
        print_result(Segments(map(Segment, lines)))


def _format_lines(query: str, values: Mapping[str, float | None]) -> str:
    """Uses trec_eval's layout, so that scripts can parse either tool's output."""
    return "".join(
        f"{name:<22}\t{query}\t{value:.{0 if name.startswith('num_') else 4}f}\n"
        for name, value in values.items()
        if value is not None
    )


def _build_convention(
    defaults: Mapping[str, Any], options: Mapping[str, str | float | None], assignments: list[str]
) -> Convention:
    from pydantic import ValidationError

    from ltr_cli.evaluation.convention import Convention

    values = {key: value for key, value in options.items() if value is not None}
    for assignment in assignments:
        key, _, value = assignment.partition("=")
        if key in values:
            raise UserError(f"the convention's key {key!r} is given twice. Give it once")
        values[key] = value
    try:
        return Convention.model_validate(dict(defaults) | values)
    except ValidationError as error:
        detail = error.errors()[0]
        if not detail["loc"]:
            raise detail["ctx"]["error"] from None
        message = f"{detail['loc'][0]} cannot be {detail['input']!r}. {detail['msg']}"
        raise UserError(message) from None
