"""`ltr data add`, `list` and `check`."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.table import Table

from ltr_cli.cli.console import print_result
from ltr_cli.core.errors import UserError, build_unknown_name_error
from ltr_cli.core.formatting import format_truncated
from ltr_cli.data.benchmarks.catalogue import BENCHMARKS, get_benchmark_directory

if TYPE_CHECKING:
    from ltr_cli.data.options import DatasetOptions

app = typer.Typer(help="Add, list and check datasets.", no_args_is_help=True)

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
MAX_LISTED = 8
_SETTABLE_KEYS = (
    "query_ids",
    "duplicates",
    "negative_labels",
    "columns.features",
    "columns.categorical",
)


@app.command("add")
def add_dataset(
    name: Annotated[str, typer.Argument(help="A benchmark from `ltr data list`.")],
    source: Annotated[
        Path, typer.Argument(help="The publisher's zip or tar file, or a directory.")
    ],
) -> None:
    """Add a benchmark from its publisher's download, so that specs can name it."""
    from ltr_cli.data.benchmarks.archives import add_benchmark

    directory = add_benchmark(name.lower(), source)
    print_result(f"Added {directory}. In a spec: dataset: {{name: {name.lower()}}}")


def _get_benchmark_state(name: str) -> str:
    from ltr_cli.data.benchmarks.layouts import find_split_files

    if not (directory := get_benchmark_directory(name)).exists():
        return "absent"
    try:
        find_split_files(directory, BENCHMARKS[name])
    except UserError:
        return "incomplete"
    return "present"


@app.command("list")
def list_benchmarks(as_json: AsJson = False) -> None:
    """Show which benchmarks are present, and where to get the rest and on what terms."""
    entries = [
        {
            "name": name,
            "state": _get_benchmark_state(name),
            "folder": str(get_benchmark_directory(name)),
        }
        | {"title": benchmark.title, "source": benchmark.source, "terms": benchmark.terms}
        for name, benchmark in BENCHMARKS.items()
    ]
    if as_json:
        return print_result(json.dumps(entries, indent=2))
    for source, terms in dict.fromkeys((entry["source"], entry["terms"]) for entry in entries):
        print_result(f"{source}\nTerms: {terms}")
        for entry in entries:
            if entry["source"] == source:
                print_result(f"  {entry['name']:<15}{entry['state']:<12}{entry['title']}")
        print_result("")
    print_result("Add one with: ltr data add NAME ARCHIVE_OR_DIRECTORY")


def _format_counts(counts: dict[str, int]) -> str:
    return format_truncated([f"{name}: {count:,}" for name, count in counts.items()], MAX_LISTED)


_STATISTICS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "rows": ("Rows", "{:,}".format),
    "queries": ("Queries", "{:,}".format),
    "features": ("Features", "{:,}".format),
    "grades": ("Rows by grade", _format_counts),
    "unjudged_rows": ("Unjudged rows", "{:,}".format),
    "list_lengths": ("List lengths", "{min:,} to {max:,}, median {median:g}".format_map),
    "queries_without_relevant": ("Queries with nothing relevant", "{:,}".format),
    "missing_values": ("Missing values by feature", _format_counts),
    "constant_features": ("Constant features", partial(format_truncated, limit=MAX_LISTED)),
}


@app.command("check")
def check_dataset(
    sources: Annotated[
        list[Path], typer.Argument(help="One file per split, a directory, or a benchmark's name.")
    ],
    fold: Annotated[int, typer.Option(min=1, help="Which fold of a directory or benchmark.")] = 1,
    query: Annotated[str | None, typer.Option(help="A table's column of query ids.")] = None,
    label: Annotated[str | None, typer.Option(help="A table's column of grades.")] = None,
    doc: Annotated[str | None, typer.Option(help="A table's column of document ids.")] = None,
    ignore: Annotated[list[str] | None, typer.Option(help="A feature to exclude.")] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="A dataset key, such as duplicates=keep."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show sizes, grades, list lengths, missing and constant features, and shared queries."""
    from ltr_cli.data.features.indexing import index_dataset_files
    from ltr_cli.data.features.label_leakage import report_label_leakage
    from ltr_cli.data.features.summary import summarise_splits
    from ltr_cli.data.load import locate_files

    first, *others = sources
    is_benchmark = not others and not first.exists() and str(first).lower() in BENCHMARKS
    columns = {"query": query, "label": label, "doc": doc, "ignore": ignore or []}
    source_keys = {"name": str(first)} if is_benchmark else {"path": first}
    options = _build_options(source_keys | {"fold": fold, "columns": columns}, overrides or [])
    paths, name = {str(path): [path] for path in sources}, ""
    if not others and (is_benchmark or first.is_dir() or fold > 1):
        paths, name, _ = locate_files(options)
    elif fold > 1 or len(paths) < len(sources):
        raise UserError("--fold needs one directory or benchmark, and no file may be listed twice")
    indices = index_dataset_files(paths, options, name)
    first_index = next(iter(indices.values()))
    if first_index.columns.ids is None:
        report_label_leakage(first_index.build_split(), first_index.columns)
    summary = summarise_splits(indices, options.query_ids)
    if as_json:
        return print_result(json.dumps(summary, indent=2, ensure_ascii=False))

    table = Table("", *summary["splits"], box=None)
    for key, (title, format_value) in _STATISTICS.items():
        table.add_row(title, *(format_value(split[key]) for split in summary["splits"].values()))
    print_result(table)
    for overlap in summary["overlap"]:
        names, ids = " and ".join(overlap["splits"]), overlap["query_ids"]
        print_result(f"Leakage: {names} share these queries: {format_truncated(ids, MAX_LISTED)}")
    if len(paths) > 1 and not summary["overlap"]:
        print_result("No query is in two splits.")


def _build_options(keys: dict[str, Any], overrides: list[str]) -> DatasetOptions:
    from pydantic import ValidationError

    from ltr_cli.data.options import DatasetOptions

    for override in overrides:
        key, _, value = override.removeprefix("dataset.").partition("=")
        if key not in _SETTABLE_KEYS:
            raise build_unknown_name_error("--set key", key, _SETTABLE_KEYS)
        if sum(other.removeprefix("dataset.").startswith(f"{key}=") for other in overrides) > 1:
            raise UserError(f"--set gives {key} two values. Keep one")
        if key.startswith("columns."):
            keys["columns"][key.removeprefix("columns.")] = value.strip("[]").split(",")
        else:
            keys[key] = value
    try:
        return DatasetOptions(**keys)
    except ValidationError as error:
        details = error.errors()[0]
        raise UserError(f"--set {'.'.join(map(str, details['loc']))}: {details['msg']}") from error
