"""Timing shared by all benchmarks.

Each benchmark module has `run_benchmark(full)`, which yields a Row or cells by heading.
"""

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from ltr_cli.core.files import get_cache_directory

LTR = str(Path(sys.executable).with_name("ltr"))
WORK_DIRECTORY = get_cache_directory() / "benchmarks"
"""Generated inputs, kept between invocations."""


@dataclass
class Row:
    work: str
    seconds: float
    peer: str = ""
    peer_seconds: float | None = None
    note: str = ""

    def format_cells(self):
        compared = self.peer_seconds is not None
        return {
            "Work": self.work,
            "ltr (s)": f"{self.seconds:.3g}",
            "Peer": self.peer,
            "Peer (s)": f"{self.peer_seconds:.3g}" if compared else "",
            "Ratio": f"{self.peer_seconds / self.seconds:.1f}x" if compared else "",
            "Notes": self.note,
        }


def measure_best_time(work, repeats=3):
    """The shortest wall time of `repeats` calls."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


# A child starts with its parent's peak memory, so a small process launches it.
_LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print(f"\\n{time.perf_counter() - start} {usage.ru_maxrss}", file=sys.stderr)
sys.exit(status != 0)
"""


@dataclass
class Process:
    seconds: float
    gigabytes: float
    output: str


def run_process(*command, directory=None, **environment):
    """Wall time, peak resident memory (mapped files included) and output of a command."""
    launcher = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)]
    completed = subprocess.run(
        launcher, capture_output=True, text=True, cwd=directory, env=os.environ | environment
    )
    if completed.returncode:
        raise RuntimeError(f"{command} failed:\n{completed.stderr}")
    seconds, peak = map(float, completed.stderr.splitlines()[-1].split())
    return Process(
        seconds, peak * (1 if sys.platform == "darwin" else 1024) / 1e9, completed.stdout
    )


def get_public_data_directory():
    """Returns the directory of public datasets, or None."""
    directory = os.environ.get("LTR_TEST_DATA")
    return Path(directory).resolve() if directory else None
