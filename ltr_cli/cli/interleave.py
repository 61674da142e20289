"""`ltr interleave`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from ltr_cli.cli.console import print_result
from ltr_cli.core.errors import UserError

DEFAULT_SESSION_COUNT = 10**6
MAX_SESSION_COUNT = 10**7


def _format_row(result: dict[str, Any]) -> list[Any]:
    is_interleaving = result["design"] == "interleaving"
    sessions_needed = result["sessions_needed"]
    return [
        "interleaving" if is_interleaving else "A/B test",
        "preference" if is_interleaving else "clicks per session",
        f"{result['preference' if is_interleaving else 'difference']:+.4f}",
        f"{result['lower_bound']:+.4f} to {result['upper_bound']:+.4f}",
        f"{result['p_value']:.2g}" if result["p_value"] >= 1e-9 else "<1e-9",
        result["conclusion"],
        f"{sessions_needed:,}" if sessions_needed else None,
    ]


def _describe_result(result: dict[str, Any]) -> list[str]:
    if result["design"] == "interleaving":
        return [f"{result['wins']:,} wins, {result['losses']:,} losses, {result['ties']:,} ties."]
    notes = []
    if change := result["relative_change"]:
        notes.append(
            f"Clicks change by {change['estimate']:+.1%} ({change['lower_bound']:+.1%} to "
            f"{change['upper_bound']:+.1%})."
        )
    if ratio := result.get("sample_ratio"):
        notes.append(
            f"Sample ratio {'mismatch' if ratio['mismatch'] else 'as planned'}: "
            f"{ratio['candidate']:,} against {ratio['baseline']:,} {ratio['unit']} "
            f"(p = {ratio['p_value']:.2g})."
        )
    return notes


def _print_comparison(summary: dict[str, Any]) -> None:
    from ltr_cli.evaluation.evaluate import is_higher_better
    from ltr_cli.report.terminal import render_table
    from ltr_cli.runs.results import ReportTable

    truth = summary.get("truth")
    results = [summary["interleaving"], summary["ab_test"]] if truth else [summary]
    title = (
        f"{summary['candidate']} against {summary['baseline']}, {results[0]['sessions']:,} sessions"
    )
    notes = [note for result in results for note in _describe_result(result)]
    notes.append(
        "Sessions needed: for 80% power at the 5% level, if the estimate is the true effect."
    )
    if truth:
        dataset = summary["dataset"] + (" (synthetic)" if summary["synthetic"] else "")
        notes.append(
            f"Simulated {summary['click_model']} users on the test queries of {dataset}. True "
            f"{truth['metric']}: {truth['candidate']:.4f} against {truth['baseline']:.4f}."
        )
        is_better = (truth["candidate"] > truth["baseline"]) == is_higher_better(truth["metric"])
        notes += [
            f"The {_format_row(result)[0]} favours the ranker that is worse by {truth['metric']}."
            for result in results
            if result["conclusion"] == ("worse" if is_better else "better")
            and truth["candidate"] != truth["baseline"]
        ]
    header = ["design", "measure", "estimate", "95% interval", "p", "conclusion", "sessions needed"]
    print_result(
        render_table(ReportTable(title, header, list(map(_format_row, results)), 2), notes)
    )


def _reject_options(options: dict[str, object], source_kind: str) -> None:
    for option, value in options.items():
        if value:
            raise UserError(f"{option} does not apply to {source_kind}")


def interleave_rankers(
    source: Annotated[
        Path,
        typer.Argument(
            metavar="LOG_SPEC_OR_RUN",
            help="A log with a team or variant column; or a spec or run, to simulate users.",
        ),
    ],
    overrides: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE]...", help="Spec keys, such as clicks.model=dbn."),
    ] = None,
    baseline: Annotated[str | None, typer.Option(help="A ranker, team or variant.")] = None,
    candidate: Annotated[str | None, typer.Option(help="The one to compare with it.")] = None,
    columns: Annotated[
        list[str] | None,
        typer.Option("--column", "-c", metavar="ROLE=NAME", help="Such as variant=bucket."),
    ] = None,
    share: Annotated[
        float | None,
        typer.Option(help="A/B log: the candidate's planned share of the traffic. By default 0.5."),
    ] = None,
    sessions: Annotated[
        float | None, typer.Option(help="Simulation: sessions for each design. By default 1e6.")
    ] = None,
    plugins: Annotated[
        list[str] | None, typer.Option("--plugin", help="A plug-in that a stored ranker needs.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Compare two rankers by team-draft interleaving or an A/B test, from a log or simulated."""
    if share is not None and not 0 < share < 1:
        raise UserError(f"--share must be between 0 and 1; got {share}")
    if sessions is not None and not 100 <= sessions <= MAX_SESSION_COUNT:
        raise UserError(f"--sessions must be from 100 to {MAX_SESSION_COUNT:,}; got {sessions}")
    if source.is_dir() or source.suffix.lower() in (".yaml", ".yml"):
        from ltr_cli.experiments.online.interleaving import compare_rankers

        _reject_options({"--column": columns, "--share": share}, "a simulation")
        session_count = int(sessions or DEFAULT_SESSION_COUNT)
        summary = compare_rankers(
            source, overrides or [], baseline, candidate, session_count, plugins or []
        )
    else:
        from ltr_cli.online_learning.comparison_log import ComparisonRequest, analyse_comparison_log
        from ltr_cli.specs.overrides import parse_column_names

        _reject_options(
            {"KEY=VALUE": overrides, "--sessions": sessions, "--plugin": plugins}, "a log"
        )
        names = parse_column_names(columns or [])
        request = ComparisonRequest(names, baseline, candidate, share)
        summary = analyse_comparison_log(source, request)
    if as_json:
        print_result(json.dumps(summary, indent=2))
    else:
        _print_comparison(summary)
