"""`python -m benchmarks [--full] [NAME ...]` prints Markdown tables."""

import argparse
import time
from importlib import import_module
from pathlib import Path

from benchmarks.measure import WORK_DIRECTORY, Row

NAMES = sorted(path.stem.removeprefix("time_") for path in Path(__file__).parent.glob("time_*.py"))

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", default=NAMES, help=f"any of {', '.join(NAMES)}")
parser.add_argument("--full", action="store_true", help="use the large benchmarks' full sizes")
arguments = parser.parse_args()

WORK_DIRECTORY.mkdir(parents=True, exist_ok=True)
start = time.perf_counter()
for name in arguments.names:
    print(f"\n## {name}", flush=True)
    header = None
    for row in import_module(f"benchmarks.time_{name}").run_benchmark(arguments.full):
        cells = row.format_cells() if isinstance(row, Row) else row
        if header != list(cells):
            header = list(cells)
            print(f"\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
        print(f"| {' | '.join(cells.values())} |", flush=True)
print(f"\nIn all: {(time.perf_counter() - start) / 60:.0f} minutes")
