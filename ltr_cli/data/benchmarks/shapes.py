"""Checks that data has the shape of the benchmark whose name its results will carry."""

from pathlib import Path

from ltr_cli.core.errors import UserError
from ltr_cli.core.progress import log_warning
from ltr_cli.data.benchmarks.catalogue import BAIDU_ULTR, BENCHMARKS
from ltr_cli.data.benchmarks.layouts import list_ultra_files
from ltr_cli.data.features.svmlight import read_svmlight_head
from ltr_cli.io.formats import is_table_file

MAX_EXCERPT_ROWS = 500
"""A file of at most this many rows may be an excerpt that lacks the highest feature ids."""
MIN_FEATURE_FRACTION = 0.98


def validate_benchmark_shape(
    name: str, source: object, feature_count: int, row_count: int, query_count: int | None = None
) -> None:
    """Refuses a `feature_count`, or another benchmark's `query_count`, that contradicts `name`."""
    benchmark = BENCHMARKS[name]
    if benchmark.feature_count is None:
        return
    hint = "Use that benchmark's own download, or read these files with dataset.path and no name"
    for other in BENCHMARKS.values():
        is_sibling = other.feature_count == benchmark.feature_count == feature_count
        if is_sibling and query_count and other.query_count == query_count != benchmark.query_count:
            raise UserError(
                f"{source} is not {benchmark.title}: it has the {query_count:,} queries of "
                f"{other.title}. {hint}"
            )
    if MIN_FEATURE_FRACTION <= feature_count / benchmark.feature_count <= 1:
        return
    mismatch = f"has {feature_count} features, but {benchmark.title} has {benchmark.feature_count}"
    matches = [other.title for other in BENCHMARKS.values() if other.feature_count == feature_count]
    if matches or feature_count > benchmark.feature_count or row_count > MAX_EXCERPT_ROWS:
        resemblance = f" It has the shape of {matches[0]}." if matches else ""
        raise UserError(f"{source} {mismatch}.{resemblance} {hint}")
    log_warning(f"{source} {mismatch}. Its results are not comparable with published ones")


def validate_benchmark_file(name: str, path: Path, source: object) -> None:
    """Checks the first block of an svmlight file. Tables are checked when they are loaded."""
    if BENCHMARKS[name].has_clicks:
        if name != BAIDU_ULTR and sum(map(Path.is_file, list_ultra_files(path)[:2])) < 2:
            raise UserError(
                f"{source} is not in ULTRA's format. Expected train/train.feature, train.init_list "
                "and train.labels, and the same under test/"
            )
    elif not is_table_file(path):
        feature_ids, features = read_svmlight_head(path)
        validate_benchmark_shape(name, source, max(feature_ids, default=0), len(features))
