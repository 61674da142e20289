"""Runs the cells of a grid that are missing or out of date."""

import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from uuid import uuid4

from filelock import FileLock, Timeout

from ltr_cli.core.errors import UserError
from ltr_cli.core.files import TEMPORARY_PREFIX
from ltr_cli.core.progress import log_info, log_status, log_warning
from ltr_cli.core.threads import get_thread_count
from ltr_cli.runs.directory import RUNS_DIRECTORY, Run, slugify
from ltr_cli.runs.writing import get_package_versions
from ltr_cli.specs.base import DISPLAY_NAMES_KEY
from ltr_cli.sweeps.checksums import InputChecksums
from ltr_cli.sweeps.directory import Sweep, is_run, is_sweep
from ltr_cli.sweeps.grid import Cell, Grid
from ltr_cli.sweeps.pools import ClusterPool, LocalPool, WorkerPool, run_jobs
from ltr_cli.sweeps.worker import Job

ARCHIVE_DIRECTORY = ".superseded"


def _is_resumable(directory: Path) -> bool:
    """Whether ltr wrote the manifest in `directory`. A damaged one needs a cell as evidence."""
    try:
        return "grid" in Sweep(directory).manifest
    except UserError:
        return is_sweep(directory) and any(map(is_run, directory.glob("*seed=*")))


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    """Excludes other sweeps from `directory`. The lock is released even if the process dies."""
    is_unused = not directory.exists() or (directory.is_dir() and not any(directory.glob("[!.]*")))
    if not (is_unused or _is_resumable(directory)):
        raise UserError(f"{directory} exists and is not a sweep. Choose another --out")
    directory.mkdir(parents=True, exist_ok=True)
    lock = FileLock(directory / ".lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        log_info(f"Waiting for another sweep to finish in {directory}")
        lock.acquire()
    try:
        yield
    finally:
        for temporary_directory in directory.glob(f"{TEMPORARY_PREFIX}*"):
            shutil.rmtree(temporary_directory, ignore_errors=True)
        lock.release()


def _is_up_to_date(job: Job, checksums: InputChecksums) -> bool:
    run = Run(job.output_directory)
    try:
        provenance = run.provenance
        # Files that the run read, but that its spec does not name.
        indirect_paths = provenance["checksums"].keys() - job.inputs["files"].keys()
        return bool(
            (provenance["versions"], provenance["inputs"]) == (job.versions, job.inputs)
            and all(
                checksums.compute_file_checksum(Path(path)) == provenance["checksums"][path]
                for path in indirect_paths
            )
            and run.spec == job.spec
            and run.metrics
            and len(run.query_ids)
        )
    except UserError, OSError, KeyError, TypeError:
        return False


def _archive_runs(sweep: Sweep, jobs: list[Job], reason: str) -> None:
    """Moves the existing runs of `jobs` to the archive directory. Results are never deleted."""
    paths = [job.output_directory for job in jobs if job.output_directory.exists()]
    if not paths:
        return
    archive = sweep.path / ARCHIVE_DIRECTORY / f"{datetime.now():%Y%m%d-%H%M%S}-{uuid4().hex[:4]}"
    archive.mkdir(parents=True)
    for path in paths:
        path.rename(archive / path.name)
    log_info(f"Moved {len(paths):,} cells to {archive}: {reason}")


def _execute_jobs(sweep: Sweep, pool: WorkerPool, jobs: list[Job]) -> None:
    """Logs each distinct warning once, and the other messages of the first cell."""
    logged_warnings: set[str] = set()
    log_status(f"0 of {len(jobs):,} cells")
    for count, (job, result) in enumerate(run_jobs(pool, jobs), 1):
        for level, text in dict.fromkeys(result.messages):
            if level == "warning" and text not in logged_warnings:
                logged_warnings.add(text)
                log_warning(f"{job.cell_name}: {text}")
            elif level == "info" and count == 1:
                log_info(text)
        if result.error is not None:
            sweep.get_error_path(job.cell_name).write_text(result.error + "\n", "utf-8", "replace")
        log_info(f"[{count:,}/{len(jobs):,}] {job.cell_name} {sweep.get_cell_state(job.cell_name)}")
        log_status(f"{count:,} of {len(jobs):,} cells")


def _load_checksums(sweep: Sweep) -> InputChecksums:
    with suppress(UserError, KeyError):
        return InputChecksums(sweep.manifest["checksums"])
    return InputChecksums()


def _build_jobs(
    sweep: Sweep, cells: dict[str, Cell], checksums: InputChecksums, thread_count: int
) -> list[Job]:
    jobs, invocation_id = [], uuid4().hex
    for name, cell in cells.items():
        spec = cell.spec.to_stored_dict()
        spec.pop(DISPLAY_NAMES_KEY, None)  # In the manifest, so that a change reruns no cell.
        jobs.append(
            Job(
                spec=spec,
                output_directory=sweep.path.resolve() / name,
                inputs=checksums.compute_cell_inputs(cell.spec),
                versions=get_package_versions(),
                working_directory=Path.cwd(),
                thread_count=thread_count,
                invocation_id=invocation_id,
            )
        )
    return jobs


def _validate_inputs_unchanged(
    sweep: Sweep, cells: dict[str, Cell], jobs: list[Job], checksums: InputChecksums
) -> None:
    """Archives each of `jobs` whose inputs changed while it ran, and raises `UserError`."""
    checksums = InputChecksums(checksums.file_checksums)
    stale_jobs = []
    for job in jobs:
        inputs = checksums.compute_cell_inputs(cells[job.cell_name].spec)
        is_finished = job.output_directory.exists()
        if is_finished and not _is_up_to_date(replace(job, inputs=inputs), checksums):
            stale_jobs.append(job)
    if stale_jobs:
        _archive_runs(sweep, stale_jobs, "they may have read either version of a file")
        raise UserError("a data file, plug-in or cell changed during the sweep. Run it again")


def run_sweep(
    grid: Grid,
    output_directory: Path | None = None,
    process_count: int | None = None,
    thread_count: int = 1,
    scheduler: str | None = None,
) -> Sweep:
    """A failing cell stops no other; `Sweep.get_cell_state` reports it."""
    cells = {cell.name: cell for cell in grid.build_cells()}
    name = str(grid.base_spec.content.get("name", "run"))
    sweep = Sweep(output_directory or RUNS_DIRECTORY / f"{slugify(name)}-sweep-{grid.identity}")
    with _lock_directory(sweep.path):
        checksums = _load_checksums(sweep)
        jobs = _build_jobs(sweep, cells, checksums, thread_count)
        jobs = [job for job in jobs if not _is_up_to_date(job, checksums)]
        _archive_runs(sweep, jobs, "their spec, data or software has changed")
        for job in jobs:
            sweep.get_error_path(job.cell_name).unlink(missing_ok=True)
        sweep.write_manifest(
            {
                "name": name,
                "created": datetime.now(UTC).isoformat(timespec="seconds"),
                "grid": grid.axes,
                "cells": {cell_name: cell.point for cell_name, cell in cells.items()},
                "checksums": checksums.file_checksums,
                DISPLAY_NAMES_KEY: next(iter(cells.values())).spec.display_names,
            }
        )
        done_count = len(cells) - len(jobs)
        log_info(f"{len(cells):,} cells: {done_count:,} already done, {len(jobs):,} to run")
        if jobs:
            process_count = process_count or max(1, get_thread_count() // thread_count)
            pool: WorkerPool = (
                ClusterPool(scheduler)
                if scheduler
                else LocalPool(min(len(jobs), process_count), thread_count)
            )
            with closing(pool):
                _execute_jobs(sweep, pool, jobs)
            _validate_inputs_unchanged(sweep, cells, jobs, checksums)
    return Sweep(sweep.path)
