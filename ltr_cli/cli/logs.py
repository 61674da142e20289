"""`ltr clicks check` and `ltr propensity`."""

import json
from pathlib import Path
from typing import Annotated, Any, cast, get_args

import typer

from ltr_cli.cli.console import print_result
from ltr_cli.cli.parameters import Force
from ltr_cli.core.errors import UserError, build_unknown_name_error
from ltr_cli.core.progress import log_info

Source = Annotated[
    Path,
    typer.Argument(
        metavar="LOG_OR_SPEC",
        help="A click log (a file, directory or quoted glob), or a YAML spec that names one.",
    ),
]
ColumnNames = Annotated[
    list[str] | None,
    typer.Option("--column", "-c", metavar="ROLE=NAME", help="Such as query=srch_id."),
]
EventFiles = Annotated[
    list[Path] | None,
    typer.Option("--events", metavar="FILE", help="Click events to join to the log. Repeatable."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Settings = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Spec keys, such as clicks.top_k=10."),
]

MAX_PRINTED_RANKS = 50


def _print_rank_table(title: str, columns: dict[str, list[Any]]) -> None:
    from ltr_cli.report.terminal import render_table
    from ltr_cli.runs.results import ReportTable

    rows = [[rank, *cells] for rank, cells in enumerate(zip(*columns.values(), strict=True), 1)]
    if len(rows) > MAX_PRINTED_RANKS:
        title += f" (the first {MAX_PRINTED_RANKS} of {len(rows)}; --json gives all)"
    print_result(render_table(ReportTable(title, ["rank", *columns], rows[:MAX_PRINTED_RANKS])))


def check_log(
    source: Source,
    settings: Settings = None,
    column: ColumnNames = None,
    events: EventFiles = None,
    as_json: AsJson = False,
) -> None:
    """Describe a real log, and say whether it can identify position bias."""
    from ltr_cli.experiments.log_diagnostics import describe_log, read_log_spec

    summary = describe_log(read_log_spec(source, settings or [], column or [], events or []))
    if as_json:
        print_result(json.dumps(summary, indent=2))
        return
    _print_rank_table("By rank", {k.replace("_", " "): v for k, v in summary["by_rank"].items()})
    print_result("")
    summary["sessions_per_query"] = ", ".join(
        f"{name} {value:,.0f}" for name, value in summary["sessions_per_query"].items()
    )
    for key in list(summary)[: list(summary).index("by_rank")]:
        value = summary[key] if isinstance(summary[key], str) else f"{summary[key]:,}"
        print_result(f"{key.replace('_', ' '):<28}{value}")
    method = f" ({summary['method']})" if summary["method"] else ""
    print_result(
        f"\nPosition bias is identifiable: {summary['identifiable']}{method}. {summary['reason']}"
    )


def estimate_propensity(
    source: Source,
    settings: Settings = None,
    column: ColumnNames = None,
    events: EventFiles = None,
    method: Annotated[
        str,
        typer.Option(
            help="randomisation, all_pairs, pivot, chain or regression. By default the one "
            "with the weakest assumptions that the log supports."
        ),
    ] = "estimated",
    smoothing: Annotated[
        str, typer.Option(help="monotone, power_law, shrunk (towards a power law) or none.")
    ] = "shrunk",
    resamples: Annotated[int, typer.Option(min=0, max=100_000, help="For the intervals.")] = 200,
    whole_log: Annotated[
        bool, typer.Option("--whole-log", help="With a spec: use its held-out clicks too.")
    ] = False,
    output_path: Annotated[
        Path | None, typer.Option("--out", help="A .json file for a spec's `propensity`.")
    ] = None,
    plot: Annotated[Path | None, typer.Option(help="A .png, .svg or .pdf file.")] = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Estimate how often each rank is examined, with bootstrap intervals."""
    from ltr_cli.click_logs.load import import_log
    from ltr_cli.core.files import write_json
    from ltr_cli.core.outputs import OutputGuard
    from ltr_cli.debiasing.propensity import PROPENSITY_METHODS
    from ltr_cli.debiasing.smoothing import Smoothing
    from ltr_cli.experiments import log_diagnostics

    if method not in (methods := ("estimated", *PROPENSITY_METHODS)):
        raise build_unknown_name_error("method", method, methods)
    if smoothing not in get_args(Smoothing):
        raise build_unknown_name_error("smoothing", smoothing, get_args(Smoothing))
    for path, suffixes in ((output_path, (".json",)), (plot, (".png", ".svg", ".pdf"))):
        if path and path.suffix not in suffixes:
            raise UserError(f"{path}: the file's name must end in {' or '.join(suffixes)}")
    spec = log_diagnostics.read_log_spec(source, settings or [], column or [], events or [])
    guard = OutputGuard("propensity", [source, spec.clicks, spec.dataset], force)
    guard.validate(output_path, plot)
    hold_out = log_diagnostics.has_held_out_clicks(source) and not whole_log
    if hold_out:
        log_info(
            "Using the spec's training clicks, so that its run can take the curve without a leak"
        )
    imported = import_log(spec.clicks, spec.dataset, hold_out)
    curve = log_diagnostics.estimate_curve(
        imported, method, cast(Smoothing, smoothing), resamples, spec.seed
    )
    if as_json:
        print_result(json.dumps(curve, indent=2))
    else:
        title = f"Examination relative to rank 1, by {curve['method']}, smoothing {smoothing}"
        names = {"examination": "examination", "95% low": "low", "95% high": "high"}
        columns = {heading: curve[key] for heading, key in names.items()}
        _print_rank_table(title, columns | {"unsmoothed": curve["unsmoothed"]})
        if curve["diagnosis"]:
            print_result(curve["diagnosis"])
        if None in curve["unsmoothed"]:
            print_result(
                "A rank with no unsmoothed value is not estimable; only smoothing fills it in."
            )
    if output_path:
        with guard.write(output_path) as temporary_path:
            write_json(temporary_path, curve)
        log_info(f"wrote {output_path}; use it as `propensity: {output_path}`")
    if plot:
        from ltr_cli.report.plots import save_chart

        with guard.write(plot) as temporary_path:
            save_chart(log_diagnostics.build_curve_chart(curve), temporary_path)
        log_info(f"wrote {plot}")
