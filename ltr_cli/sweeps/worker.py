"""Runs cells sequentially in a worker process, and reuses stages between adjacent cells."""

import logging
import os
import sys
import traceback
from dataclasses import dataclass, field
from pathlib import Path
from threading import Lock
from typing import Any

from threadpoolctl import threadpool_limits

from ltr_cli.core.errors import UserError
from ltr_cli.core.progress import LOGGER, Message, record_messages
from ltr_cli.experiments.kinds import validate_spec
from ltr_cli.experiments.runner import run_spec
from ltr_cli.runs.results import RunContext
from ltr_cli.runs.writing import get_package_versions
from ltr_cli.specs.raw_spec import RawSpec
from ltr_cli.sweeps.checksums import CellInputs
from ltr_cli.sweeps.directory import is_run, is_sweep
from ltr_cli.sweeps.source_digests import PACKAGE_NAME, compute_package_digest

_THREAD_VARIABLE_PREFIXES = ("OMP_NUM", "MKL_NUM", "OPENBLAS_NUM", "VECLIB_MAXIMUM", "POLARS_MAX")


@dataclass(frozen=True)
class Job:
    spec: dict[str, Any]
    output_directory: Path
    inputs: CellInputs
    versions: dict[str, str]
    working_directory: Path
    thread_count: int
    invocation_id: str
    """Unique to each `ltr sweep`, because a cluster's workers outlive changes to the data."""

    @property
    def cell_name(self) -> str:
        return self.output_directory.name


@dataclass(frozen=True)
class JobResult:
    error: str | None = None
    """The first line is the reason."""
    messages: list[Message] = field(default_factory=list)


def build_thread_environment(thread_count: int) -> dict[str, str]:
    return {f"{prefix}_THREADS": str(thread_count) for prefix in _THREAD_VARIABLE_PREFIXES}


@dataclass
class _WorkerState:
    cache_scope: object = None
    stage_cache: dict[tuple[str, str], Any] = field(default_factory=dict)
    code_digests: dict[str, str] = field(
        default_factory=lambda: {PACKAGE_NAME: compute_package_digest()}
    )
    """Each module's digest at its first use in this process, which never imports it again."""

    def _validate_environment(self, job: Job) -> None:
        if not is_sweep(sweep_directory := job.output_directory.parent):
            raise UserError(f"the worker cannot see {sweep_directory}. Put --out on a shared disk")
        stale_names = [
            name
            for name, digest in job.inputs["code"].items()
            if self.code_digests.setdefault(name, digest) != digest
        ]
        versions = get_package_versions()
        stale_names += [name for name in job.versions if versions[name] != job.versions[name]]
        if stale_names:
            raise UserError(
                f"the worker has another version of {', '.join(stale_names)}. Start the sweep and "
                "its workers again, from one environment"
            )

    def run_cell(self, job: Job) -> None:
        self._validate_environment(job)
        os.chdir(job.working_directory)
        os.environ.update(build_thread_environment(job.thread_count))
        if "torch" in sys.modules:
            sys.modules["torch"].set_num_threads(job.thread_count)
        if self.cache_scope != (cache_scope := (job.invocation_id, job.spec.get("dataset"))):
            self.cache_scope, self.stage_cache = cache_scope, {}
        context = RunContext(self.stage_cache, provenance={"inputs": job.inputs})
        try:
            with threadpool_limits(job.thread_count):
                run_spec(validate_spec(RawSpec(job.spec)), job.output_directory, context)
        finally:  # Only the last cell's stages stay in memory.
            self.stage_cache = {key: self.stage_cache[key] for key in context.used_keys}


_WORKER_STATE = _WorkerState()
_JOB_LOCK = Lock()  # torch's random state and the working directory are process-wide.
_NULL_HANDLER = logging.NullHandler()


def reset_code_digests() -> None:
    """Makes a worker that the sweep itself started accept the sweep's digests."""
    _WORKER_STATE.code_digests.clear()


def run_job(job: Job) -> JobResult:
    error_text = None
    LOGGER.addHandler(_NULL_HANDLER)  # The sweep prints the messages; the worker must not.
    with _JOB_LOCK, record_messages() as messages:
        try:
            _WORKER_STATE.run_cell(job)
        except (UserError, OSError) as error:
            error_text = str(error)
        except (Exception, SystemExit) as error:
            error_text = f"{type(error).__name__}: {error}\n\n{traceback.format_exc()}"
    # If a worker dies just after finishing a cell, the retry fails although the run is complete.
    return JobResult(None if is_run(job.output_directory) else error_text, messages)
