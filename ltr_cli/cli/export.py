"""`ltr export`."""

import os
from enum import StrEnum
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ltr_cli.cli.console import print_result
from ltr_cli.cli.parameters import Force
from ltr_cli.cli.predict import RankerName, RunPath
from ltr_cli.core.errors import UserError
from ltr_cli.core.outputs import OutputGuard
from ltr_cli.core.progress import log_info

if TYPE_CHECKING:
    from ltr_cli.export.engine_export import EngineExport
    from ltr_cli.rankers.ranker import Ranker
    from ltr_cli.runs.directory import Run

DEFAULT_MODEL_NAME = "ltr"


class ExportFormat(StrEnum):
    onnx = "onnx"
    solr = "solr"
    opensearch = "opensearch"


def load_feature_ranker(run: Run, name: str | None, plugins: list[str], action: str) -> Ranker:
    """Loads a ranker of feature vectors. `action` completes the refusal of any other kind."""
    from ltr_cli.rankers.ranker import Ranker

    ranker = run.load_ranker(name, plugins)
    if not isinstance(ranker, Ranker):
        raise UserError(
            f"a {run.summary['kind']} ranker is more than a function of one document's features, "
            f"so it cannot be {action}. Serve it with `ltr predict`"
        )
    return ranker


def export_ranker(
    run: RunPath,
    output_path: Annotated[
        Path,
        Option("--out", help="The .onnx file, or the directory for model.json and features.json."),
    ],
    ranker: RankerName = None,
    format: Annotated[ExportFormat, Option(help="What will serve it.")] = ExportFormat.onnx,
    name: Annotated[
        str | None, Option(help="Solr and OpenSearch: the model's name. By default `ltr`.")
    ] = None,
    store: Annotated[
        str | None, Option(help="Solr: the feature store's name. By default the model's.")
    ] = None,
    max_steps: Annotated[
        int | None,
        Option(
            min=1, help="Solr and OpenSearch: about how many leaves may replace a linear model."
        ),
    ] = None,
    data: Annotated[
        Path | None,
        Option(help="Solr and OpenSearch: rows on which to measure the loss from those leaves."),
    ] = None,
    force: Force = False,
) -> None:
    """Write a stored ranker for ONNX, Solr or OpenSearch, and check the scores of the result."""
    from ltr_cli.runs.directory import Run

    inapplicable: dict[str, object] = {} if format == ExportFormat.solr else {"--store": store}
    if format == ExportFormat.onnx:
        inapplicable |= {"--name": name, "--max-steps": max_steps, "--data": data}
    if options := [option for option, value in inapplicable.items() if value is not None]:
        raise UserError(f"{options[0]} does not apply to --format {format}. Remove it")
    stored_run, guard = Run(run), OutputGuard("export", [data], force)
    loaded_ranker = load_feature_ranker(stored_run, ranker, [], "exported")
    if format == ExportFormat.onnx:
        _write_onnx(loaded_ranker, output_path, guard)
        return

    from ltr_cli.export import engine_export
    from ltr_cli.export.additive_trees import DEFAULT_MAX_STEPS, AdditiveTrees
    from ltr_cli.export.probes import PROBE_COUNT

    if output_path.exists() and not output_path.is_dir():
        raise UserError(f"{output_path} is a file. With --format {format}, --out is a directory")
    guard.validate(
        output_path / engine_export.MODEL_FILE, output_path / engine_export.FEATURES_FILE
    )
    model = AdditiveTrees.from_ranker(loaded_ranker, max_steps or DEFAULT_MAX_STEPS)
    name = name or DEFAULT_MODEL_NAME
    if format == ExportFormat.solr:
        engine, result = "Solr", engine_export.export_solr(model, name, store or name)
    else:
        engine, result = "OpenSearch", engine_export.export_opensearch(model, name)
    difference = result.verify()
    loss_lines = _describe_approximation(result, stored_run, data)
    guard.write_files({output_path / file: text.encode() for file, text in result.files.items()})
    megabytes = len(result.files[engine_export.MODEL_FILE].encode()) / 1e6
    lines = [
        f"Wrote the model {name!r} to {output_path / engine_export.MODEL_FILE} "
        f"({megabytes:.2f} MB), and a template of its {loaded_ranker.feature_count} features to "
        f"{output_path / engine_export.FEATURES_FILE}.",
        f"Scored by {engine}'s rules on {PROBE_COUNT:,} probe rows, with missing values and split "
        f"ties, the file is correct to {difference:.1e}.",
    ]
    if result.shift:
        lines.append(f"Its scores are ltr's plus {result.shift:.6g}, which keeps them positive.")
    print_result("\n".join(lines + loss_lines))


def _write_onnx(ranker: Ranker, path: Path, guard: OutputGuard) -> None:
    if path.suffix.lower() != ".onnx":
        raise UserError(
            f"{path}: the file's name must end in .onnx. For a search engine, add --format solr or "
            "--format opensearch"
        )
    guard.validate(path)
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        raise UserError("export needs onnx and onnxruntime. Install the extra `export`")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Or onnxruntime reports to Microsoft.
    from ltr_cli.export.onnx_export import export_onnx
    from ltr_cli.export.probes import PROBE_COUNT

    content, difference = export_onnx(ranker)
    guard.write_files({path: content})
    print_result(
        f"Wrote {path}: `features` (rows, {ranker.feature_count}) in, `scores` (rows) out. On "
        f"{PROBE_COUNT:,} probe rows, onnxruntime's scores differ from ours by at most "
        f"{difference:.1e}."
    )


def _describe_approximation(result: EngineExport, run: Run, data_path: Path | None) -> list[str]:
    """Measures the loss on `data_path`, on the run's test labels, or else on synthetic lists."""
    from ltr_cli.data.load import read_split
    from ltr_cli.evaluation.convention import Convention
    from ltr_cli.experiments.run_data import load_run_splits
    from ltr_cli.export.engine_export import measure_approximation_loss

    ranker, functions = result.model.ranker, result.model.step_functions
    if functions:
        step_count = sum(len(function.values) for function in functions)
        lines = [f"The linear part is approximated by trees, with {step_count:,} steps in all."]
    else:
        lines = ["The trees are exact, so nothing is lost to approximation."]
    split, source = None, "synthetic lists that follow the training features"
    if data_path:
        split = ranker.validate_split(read_split(data_path, ranker.columns)[0])
        source = str(data_path)
    elif not functions:
        return lines
    elif run.summary["kind"] == "ranking":
        try:
            split, source = load_run_splits(run, ranker)[0], "the run's test split"
        except UserError as error:
            log_info(f"Measuring the loss on synthetic lists: {error}")
    documents = split.documents if split else ranker.generate_documents(200, 20)
    convention = Convention.model_validate(run.summary["convention"] | {"ties": "average"})
    loss = measure_approximation_loss(
        result, documents, split.labels if split else None, convention
    )
    lines.append(
        f"On {source}, the top ten keep their order in {loss.unchanged_query_count:,} of "
        f"{loss.query_count:,} queries, and no score moves by more than {loss.max_score_error:.1e}."
    )
    if loss.ndcg:
        before, after = loss.ndcg
        lines.append(
            f"NDCG@10 is {before:.4f} in ltr and {after:.4f} as exported: "
            f"a loss of {round(before - after, 4) + 0:.4f}."
        )
    return lines
