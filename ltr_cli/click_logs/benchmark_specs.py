"""The benchmarks with real clicks: Baidu-ULTR, and directories in the ULTRA toolbox's format.

A spec that names one is expanded to ordinary `clicks` and `dataset` keys, which the run stores.
"""

from pathlib import Path
from typing import Any

from ltr_cli.core.errors import InvalidKeyError, UserError
from ltr_cli.core.options import wrap_in_list
from ltr_cli.data.benchmarks.catalogue import (
    BAIDU_ULTR,
    BENCHMARKS,
    describe_missing_benchmark,
    get_benchmark_directory,
)
from ltr_cli.data.benchmarks.layouts import (
    BAIDU_PART_FILE,
    ULTRA_FEATURE_SUFFIX,
    ULTRA_LIST_SUFFIX,
    find_split_files,
)

BAIDU_FEATURES = (
    *("bm25", "bm25_title", "bm25_abstract", "tf_idf", "tf", "idf"),
    *("ql_jelinek_mercer_short", "ql_jelinek_mercer_long", "ql_dirichlet"),
    *("document_length", "title_length", "abstract_length"),
)
BAIDU_OUTCOMES = ("displayed_time", "slipoff_count_after_click")
BAIDU_EMBEDDING = "query_document_embedding"
BAIDU_EMBEDDING_NAMES = [f"{BAIDU_EMBEDDING}_{index}" for index in range(768)]
BAIDU_TEST_PART = 0
BAIDU_COLUMNS = {"query": "query_md5", "doc": "url_md5", "page_view": "query_no"}
_SPLIT_KEYS = ("test", "test_fraction", "test_from", "test_days")

type Section = dict[str, Any]


def get_click_benchmark_name(dataset: object) -> str | None:
    """Returns the benchmark with real clicks that an unvalidated `dataset` section names."""
    name = str(dataset.get("name")).lower() if isinstance(dataset, dict) else ""
    return name if name in BENCHMARKS and BENCHMARKS[name].has_clicks else None


def expand_benchmark_spec(content: Section) -> Section:
    """Adds the files, roles and features of the benchmark in `content`. Its own keys prevail."""
    clicks, dataset = content.get("clicks") or {}, content.get("dataset") or {}
    if not (isinstance(clicks, dict) and isinstance(dataset, dict)):
        return content
    clicks, dataset = dict(clicks), dict(dataset)
    name, log = get_click_benchmark_name(dataset), clicks.get("log")
    log_path = Path(log) if isinstance(log, str | Path) else None
    if log_path and not log_path.exists() and get_click_benchmark_name({"name": log}):
        name = dataset["name"] = str(clicks.pop("log")).lower()
    elif log_path and not name and (log_path / "train" / f"train{ULTRA_LIST_SUFFIX}").is_file():
        dataset["path"] = clicks.pop("log")
    elif log_path and not name and any(log_path.glob("**/part-*_split-*.feather")):
        name, dataset["path"] = dataset.setdefault("name", BAIDU_ULTR), clicks.pop("log")
    elif not name:
        return content
    directory = Path(str(dataset.pop("path", None) or get_benchmark_directory(name or "")))
    if name == BAIDU_ULTR:
        _add_baidu_keys(clicks, dataset, directory)
    else:
        _add_ultra_keys(clicks, dataset, directory)
    return content | {"clicks": clicks, "dataset": dataset}


def _find_files(directory: Path, name: str | None, default_paths: Section) -> Section:
    """Without the directory, the spec stays valid, and `validate_benchmark_added` fails the run."""
    if not directory.is_dir():
        return {split: [directory / path] for split, path in default_paths.items()}
    return find_split_files(directory, BENCHMARKS.get(name or ""))[0]


def _add_baidu_keys(clicks: Section, dataset: Section, directory: Path) -> None:
    if not (clicks.get("log") and dataset.get("test")):
        default_paths = {"train": "part-1_split-0.feather", "test": "validation.feather"}
        paths = _find_files(directory, BAIDU_ULTR, default_paths)
        dataset.setdefault("test", paths["test"])
        test_parts = [path for path in paths["train"] if _get_part_number(path) == BAIDU_TEST_PART]
        train_parts = [path for path in paths["train"] if path not in test_parts]
        if test_parts and train_parts and not any(map(clicks.get, ("log", *_SPLIT_KEYS))):
            clicks["test"] = test_parts
        clicks.setdefault("log", train_parts or test_parts)
    features = wrap_in_list(clicks.get("features") or BAIDU_FEATURES)
    if outcomes := [name for name in features if name in BAIDU_OUTCOMES]:
        message = f"{outcomes[0]!r} is recorded after the click, so it cannot be a feature"
        raise InvalidKeyError(f"{message}. Remove it", "clicks.features")
    clicks["features"] = [
        column
        for name in features
        for column in (BAIDU_EMBEDDING_NAMES if name == BAIDU_EMBEDDING else [name])
    ]
    clicks.setdefault("first_position", 1)
    clicks.setdefault("repeated_positions", "drop")
    dataset.setdefault(
        "allow_overlap", True
    )  # Annotated queries were sampled from the same traffic.
    for section, roles in ((clicks, BAIDU_COLUMNS), (dataset, {"query": "query_md5"})):
        if isinstance(columns := section.get("columns") or {}, dict):
            section["columns"] = roles | columns


def _get_part_number(path: Path) -> int | None:
    match = BAIDU_PART_FILE.fullmatch(path.name.lower())
    return int(match["part"]) if match else None


def _add_ultra_keys(clicks: Section, dataset: Section, directory: Path) -> None:
    """`valid/` is not read, because its labels may be grades, which a learner must not see."""
    if not (dataset.get("train") and dataset.get("test")):
        default_paths = {split: split + ULTRA_FEATURE_SUFFIX for split in ("train", "test")}
        paths = _find_files(directory, get_click_benchmark_name(dataset), default_paths)
        for split in default_paths:
            dataset.setdefault(split, paths[split])
        dataset.setdefault("name", directory.resolve().name)
    feature_paths = (Path(str(path)) for path in wrap_in_list(dataset["train"]))
    clicks.setdefault("log", [path.with_suffix(ULTRA_LIST_SUFFIX) for path in feature_paths])
    dataset.setdefault("query_ids", "per_file")  # Clicks and grades come from different sources.


def validate_benchmark_added(name: str | None, log: list[Path]) -> None:
    """Says where to get the benchmark `name` if the `log` is in its directory, which is absent."""
    if name := get_click_benchmark_name({"name": name}):
        directory = get_benchmark_directory(name)
        if isinstance(log[0], Path) and log[0].parent == directory and not directory.exists():
            raise UserError(describe_missing_benchmark(name))
