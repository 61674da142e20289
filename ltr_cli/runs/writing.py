"""Writes a run directory. It is never left half-written, and never replaces another."""

import errno
import platform
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from ltr_cli.core.errors import UserError
from ltr_cli.core.files import TEMPORARY_PREFIX, create_temporary_directory, write_json
from ltr_cli.evaluation.evaluate import WEIGHTED_PREFIX
from ltr_cli.runs.directory import (
    FORMAT_VERSION,
    RUNS_DIRECTORY,
    SPEC_FILE,
    SUMMARY_FILE,
    Run,
    get_ranker_file_stem,
    slugify,
)
from ltr_cli.runs.results import ExperimentResult, RunContext
from ltr_cli.specs.base import Spec
from ltr_cli.specs.yaml_io import dump_yaml

_RECORDED_PACKAGES = ("ltr-cli", "numpy", "numba", "scipy", "lightgbm", "torch", "polars", "bm25s")


@cache
def get_package_versions() -> dict[str, str]:
    versions = {name: version(name) for name in _RECORDED_PACKAGES}
    return {"python": platform.python_version()} | versions


def _is_empty_directory(path: Path) -> bool:
    """Ignores temporary directories, which a killed run can leave behind."""
    return path.is_dir() and all(
        entry.name.startswith(TEMPORARY_PREFIX) for entry in path.iterdir()
    )


def _get_temporary_parent(output_directory: Path | None) -> Path:
    """Returns a directory on the file system of the output, which may itself be a mount point."""
    if output_directory is None:
        return RUNS_DIRECTORY
    return output_directory if output_directory.is_dir() else output_directory.resolve().parent


def validate_output_directory(output_directory: Path | None) -> None:
    """Fails before training if `output_directory` is in use or is not writable."""
    if output_directory and output_directory.exists() and not _is_empty_directory(output_directory):
        raise UserError(
            f"{output_directory} already exists, and is never overwritten. Choose another --out"
        )
    with create_temporary_directory(_get_temporary_parent(output_directory)):
        pass


def _build_summary(
    spec: Spec, kind: str, result: ExperimentResult, metrics: list[str]
) -> dict[str, Any]:
    evaluation = next(iter(result.rankers.values())).test
    return {
        "format": FORMAT_VERSION,
        "kind": kind,
        "dataset": result.dataset,
        "synthetic": result.synthetic,
        "test_digest": result.test_digest,
        "convention": spec.evaluation.convention.model_dump(mode="json"),
        "queries": {"scored": evaluation.scored, "skipped": evaluation.skipped},
        "floor": result.floor,
        "skyline": result.skyline,
        "notes": result.notes,
        "rankers": {
            name: {metric: ranker.test.means[metric] for metric in metrics}
            for name, ranker in result.rankers.items()
        },
    }


def _build_details(result: ExperimentResult, metrics: list[str]) -> dict[str, Any]:
    return result.details | {
        "rankers": {name: ranker.details for name, ranker in result.rankers.items()},
        "other_metrics": {
            name: {key: mean for key, mean in ranker.test.means.items() if key not in metrics}
            for name, ranker in result.rankers.items()
        },
        "tables": [table.to_dict() for table in result.tables],
        "charts": [chart.to_dict() for chart in result.charts],
    }


def _write_files(
    directory: Path, spec: Spec, kind: str, result: ExperimentResult, context: RunContext
) -> None:
    rankers = result.rankers
    means = next(iter(rankers.values())).test.means
    metrics = [metric for metric in spec.evaluation.metrics if metric in means] or list(means)
    metrics += [metric for metric in means if metric == WEIGHTED_PREFIX + metrics[0]]
    metrics += result.extra_metrics
    (directory / SPEC_FILE).write_text(dump_yaml(spec.to_stored_dict()), encoding="utf-8")
    for name, ranker in rankers.items():
        if ranker.model:
            (directory / "models").mkdir(exist_ok=True)
            stem = get_ranker_file_stem(list(rankers), name)
            ranker.model.write(directory / "models" / f"{stem}.npz")
    for relative_path, write_file in result.files.items():
        (directory / relative_path).parent.mkdir(exist_ok=True)
        write_file(directory / relative_path)
    values = [[ranker.test.per_query[metric] for metric in metrics] for ranker in rankers.values()]
    np.savez(directory / "per_query.npz", queries=result.query_ids, values=np.array(values))
    provenance = {
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": get_package_versions(),
        "checksums": result.checksums,
    }
    json_files = {
        "validation.json": {name: ranker.validation for name, ranker in rankers.items()},
        "curves.json": {name: ranker.curve for name, ranker in rankers.items()},
        "details.json": _build_details(result, metrics),
        "messages.json": [
            {"level": level, "text": text} for level, text in dict.fromkeys(context.messages)
        ],
        "timings.json": {stage: round(seconds, 4) for stage, seconds in context.timings.items()},
        "provenance.json": provenance | context.provenance,
        SUMMARY_FILE: _build_summary(spec, kind, result, metrics),
    }
    for file_name, content in json_files.items():
        write_json(directory / file_name, content)


def _generate_default_paths(name: str) -> Iterator[Path]:
    stem = f"{slugify(name)}-{datetime.now():%Y%m%d-%H%M%S}"
    yield RUNS_DIRECTORY / stem
    for number in count(2):
        yield RUNS_DIRECTORY / f"{stem}-{number}"


def _publish_directory(temporary_directory: Path, path: Path) -> bool:
    """Moves the run to `path`. Returns False if `path` is in use."""
    try:
        if not path.exists():
            temporary_directory.rename(path.resolve())
            return True
        if not _is_empty_directory(path):
            return False
        # An existing directory may be a mount point or a working directory, and Windows cannot
        # rename onto it. So the files move in one by one, after an exclusive claim.
        (path / SPEC_FILE).touch(exist_ok=False)
    except OSError as error:
        if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
            return False
        raise
    # The summary moves last, since it marks the run as finished.
    for entry in sorted(temporary_directory.iterdir(), key=lambda item: item.name == SUMMARY_FILE):
        entry.replace(path / entry.name)
    return True


def write_run(
    spec: Spec,
    kind: str,
    result: ExperimentResult,
    context: RunContext,
    output_directory: Path | None,
) -> Run:
    with create_temporary_directory(_get_temporary_parent(output_directory)) as temporary_directory:
        _write_files(temporary_directory, spec, kind, result, context)
        for path in [output_directory] if output_directory else _generate_default_paths(spec.name):
            if _publish_directory(temporary_directory, path):
                return Run(path)
    raise UserError(
        f"output directory {output_directory} was created by another process; results were not "
        "saved"
    )
