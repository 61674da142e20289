"""Worker processes, on this machine or on a dask cluster, and the scheduling of jobs on them."""

import os
import signal
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, CancelledError, Future, wait
from math import ceil
from threading import Thread
from typing import Any, Protocol, cast

from ltr_cli.core.errors import UserError
from ltr_cli.core.progress import log_info
from ltr_cli.sweeps.worker import (
    Job,
    JobResult,
    build_thread_environment,
    reset_code_digests,
    run_job,
)

CONNECT_TIMEOUT_SECONDS = 10
_POLL_INTERVAL_SECONDS = 0.2
_WORKER_DIED_MESSAGE = (
    "its worker died, perhaps for lack of memory. Try fewer --jobs, or larger workers"
)


class WorkerPool(Protocol):
    def list_workers(self) -> list[str]: ...

    def submit_job(self, worker: str, job: Job) -> Future[JobResult]: ...

    def get_result(self, future: Future[JobResult]) -> JobResult: ...

    def close(self) -> None: ...


def _initialise_worker(parent_pid: int) -> None:
    """Makes this worker exit when the sweep does, even after SIGKILL."""

    def exit_with_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(_POLL_INTERVAL_SECONDS)
        os._exit(1)

    reset_code_digests()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    Thread(target=exit_with_parent, daemon=True).start()


class LocalPool:
    """One loky executor per process, so that a crash fails only the cell that caused it."""

    def __init__(self, process_count: int, thread_count: int) -> None:
        self.thread_count = thread_count
        self.executors = {str(number): self._start_executor() for number in range(process_count)}

    def _start_executor(self) -> Any:
        from loky import ProcessPoolExecutor

        environment = build_thread_environment(self.thread_count)
        return ProcessPoolExecutor(
            1, initializer=_initialise_worker, initargs=(os.getpid(),), env=environment
        )

    def list_workers(self) -> list[str]:
        return list(self.executors)

    def submit_job(self, worker: str, job: Job) -> Future[JobResult]:
        try:
            future: Future[JobResult] = self.executors[worker].submit(run_job, job)
        except BrokenExecutor:
            self.executors[worker] = self._start_executor()
            future = self.executors[worker].submit(run_job, job)
        return future

    def get_result(self, future: Future[JobResult]) -> JobResult:
        try:
            return future.result()
        except BrokenExecutor:
            return JobResult(_WORKER_DIED_MESSAGE)

    def close(self) -> None:
        for executor in self.executors.values():
            executor.shutdown(kill_workers=True)


class ClusterPool:
    """Workers may join and leave. Dask reschedules the cell of a dead worker."""

    def __init__(self, address: str) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise UserError("--scheduler needs dask. Install the extra `cluster`") from None
        self.address = address
        try:
            self.client = cast(Any, Client)(
                address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False
            )
        except (OSError, ValueError) as error:
            raise UserError(
                f"no dask scheduler responds at {address} ({error}). Start `dask scheduler`, and "
                "give the address that it prints, such as tcp://host:8786"
            ) from None
        if not self.list_workers():
            log_info(f"Waiting for a worker to join {address}")

    def _build_disconnect_error(self) -> UserError:
        return UserError(f"lost the scheduler at {self.address}. Run the sweep again to resume it")

    def list_workers(self) -> list[str]:
        if self.client.status != "running":
            raise self._build_disconnect_error()
        try:
            return sorted(self.client.nthreads())
        except OSError, RuntimeError:
            raise self._build_disconnect_error() from None

    def submit_job(self, worker: str, job: Job) -> Future[JobResult]:
        executor = self.client.get_executor(workers=[worker], allow_other_workers=True, pure=False)
        future: Future[JobResult] = executor.submit(run_job, job)
        return future

    def get_result(self, future: Future[JobResult]) -> JobResult:
        from distributed import KilledWorker

        try:
            return future.result()
        except KilledWorker:
            return JobResult(_WORKER_DIED_MESSAGE)
        except CancelledError:
            raise self._build_disconnect_error() from None
        except Exception as error:
            return JobResult(f"the worker cannot run ltr ({error}). Install the same version there")

    def close(self) -> None:
        self.client.close()


def run_jobs(pool: WorkerPool, jobs: list[Job]) -> Iterator[tuple[Job, JobResult]]:
    """Yields results as they complete. Each worker runs adjacent jobs, with work stealing."""
    unassigned_jobs = deque(jobs)
    queues: dict[str | None, deque[Job]] = {None: unassigned_jobs}
    running_jobs: dict[Future[JobResult], tuple[str, Job]] = {}
    while running_jobs or any(queues.values()):
        busy_workers = {worker for worker, _ in running_jobs.values()}
        idle_workers = [worker for worker in pool.list_workers() if worker not in busy_workers]
        for index, worker in enumerate(idle_workers):
            if not queues.get(worker):
                longest_queue = max(queues.values(), key=len)
                part_count = len(idle_workers) - index if longest_queue is unassigned_jobs else 2
                stolen_count = ceil(len(longest_queue) / part_count)
                queues[worker] = deque(reversed([longest_queue.pop() for _ in range(stolen_count)]))
            if queues[worker]:
                job = queues[worker].popleft()
                running_jobs[pool.submit_job(worker, job)] = worker, job
        if not running_jobs:
            time.sleep(_POLL_INTERVAL_SECONDS)
        for future in wait(running_jobs, _POLL_INTERVAL_SECONDS, FIRST_COMPLETED).done:
            _, job = running_jobs.pop(future)
            yield job, pool.get_result(future)
