"""Finds the training, validation and test files in a directory, by their names."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePath

from ltr_cli.core.errors import UserError
from ltr_cli.data.benchmarks.catalogue import BAIDU_ULTR, BENCHMARKS, Benchmark
from ltr_cli.io.streams import strip_compression_suffix

SPLITS = ("train", "valid", "test")
MAX_DIRECTORY_DEPTH = 5
LETOR_PART_COUNT = 5
ULTRA_FEATURE_SUFFIX, ULTRA_LIST_SUFFIX, ULTRA_SETTINGS = ".feature", ".init_list", "settings.json"
BAIDU_PART_FILE = re.compile(r"part-(?P<part>\d+)_split-\d+\.feather")
BAIDU_LABEL_FILE = "validation.feather"

_SUFFIX_PATTERN = (
    r"(\.(txt|dat|svm|svmlight|libsvm|letor|csv|tsv|jsonl"
    r"|ndjson|json|parquet|feather|arrow|feature))?(\.(gz|bz2|xz|zst))?"
)
_SPLIT_FILE = re.compile(
    rf"(.*[._-])?(?P<split>train(ing)?|vali?(d|dation)?|dev|eval|test(ing)?)(set|[._-](df|data))?{_SUFFIX_PATTERN}"
)
_PART_FILE = re.compile(rf"[a-z](?P<part>[1-{LETOR_PART_COUNT}]){_SUFFIX_PATTERN}")
_FOLD_DIRECTORY = re.compile(r"fold[_ -]?(\d+)")


def classify_file(path: PurePath, benchmark: Benchmark | None) -> str | None:
    """Returns the role of `path` in a dataset (`train`, `Fold2/test`, `S3`), or None."""
    full_path, name = path.as_posix().lower(), path.name.lower()
    if name.startswith(".") or (
        benchmark
        and (
            re.search(benchmark.exclude_pattern, full_path)
            or not re.search(benchmark.include_pattern, full_path)
        )
    ):
        return None
    if benchmark == BENCHMARKS[BAIDU_ULTR]:
        return name if name == BAIDU_LABEL_FILE or BAIDU_PART_FILE.fullmatch(name) else None
    if match := _PART_FILE.fullmatch(name):
        return f"S{match['part']}"
    if match := _SPLIT_FILE.fullmatch(name):
        split = {"tr": "train", "te": "test"}.get(match["split"][:2], "valid")
        fold = _FOLD_DIRECTORY.fullmatch(path.parent.name.lower())
        return f"Fold{int(fold[1])}/{split}" if fold else split
    return None


def list_files(directory: Path) -> Iterable[Path]:
    """Yields paths relative to `directory`, skipping hidden directories."""
    for parent, subdirectories, names in directory.walk(follow_symlinks=True):
        relative_parent = parent.relative_to(directory)
        can_descend = len(relative_parent.parts) < MAX_DIRECTORY_DEPTH
        subdirectories[:] = sorted(
            name for name in subdirectories if can_descend and not name.startswith(".")
        )
        yield from (relative_parent / name for name in sorted(names))


def list_group_files[AnyPath: PurePath](path: AnyPath) -> list[AnyPath]:
    """Returns where LightGBM (`train.txt.query`) and XGBoost (`.group`) store query sizes."""
    return list_sidecar_files(path, (".query", ".group"))


def list_ultra_files[AnyPath: PurePath](path: AnyPath) -> list[AnyPath]:
    """Returns the lists, the labels and the possible settings of ULTRA's feature file `path`."""
    if path.suffix != ULTRA_FEATURE_SUFFIX:
        return []
    directories = path.parents[: 1 + _has_split_directory(path)]
    settings_paths = [directory / ULTRA_SETTINGS for directory in directories]
    return [path.with_suffix(ULTRA_LIST_SUFFIX), path.with_suffix(".labels"), *settings_paths]


def list_companion_files[AnyPath: PurePath](path: AnyPath) -> list[AnyPath]:
    """Returns the files that are read with `path`, if they exist."""
    return list_group_files(path) + list_ultra_files(path) + list_sidecar_files(path, [".weight"])


def find_weight_file(path: Path) -> Path | None:
    return next(filter(Path.is_file, list_sidecar_files(path, [".weight"])), None)


def _has_split_directory(path: PurePath) -> bool:
    """Returns whether `path` is like ULTRA's `train/train.txt`."""
    return path.parent.name == path.name.partition(".")[0]


def list_sidecar_files[AnyPath: PurePath](path: AnyPath, suffixes: Sequence[str]) -> list[AnyPath]:
    names = (path.name, strip_compression_suffix(path).name, strip_compression_suffix(path).stem)
    return [path.with_name(name + suffix) for name in names for suffix in suffixes]


def classify_files[AnyPath: PurePath](
    paths: Iterable[AnyPath], benchmark: Benchmark | None, source: Path
) -> dict[str, AnyPath]:
    """Returns the file of each role, for the dataset at the smallest depth in `source`."""
    files_by_root: defaultdict[AnyPath, list[tuple[str, AnyPath]]] = defaultdict(list)
    for path in paths:
        if role := classify_file(path, benchmark):
            files_by_root[path.parents[role.count("/") or _has_split_directory(path)]].append(
                (role, path)
            )
    depth = min((len(root.parts) for root in files_by_root), default=0)
    shallowest_roots = [root for root in files_by_root if len(root.parts) == depth]
    if len(shallowest_roots) > 1:
        raise UserError(
            f"{source} contains several datasets ({', '.join(map(str, shallowest_roots))}). Name "
            "the directory of one"
        )
    paths_by_role: dict[str, AnyPath] = {}
    for role, path in files_by_root[shallowest_roots[0]] if shallowest_roots else []:
        if paths_by_role.setdefault(role, path) != path:
            raise UserError(
                f"in {source}, both {paths_by_role[role]} and {path} could be the {role} file. "
                "Name the benchmark with `name`, or the files with `train`, `valid` and `test`"
            )
    return paths_by_role


def select_split_files[AnyPath: PurePath](
    paths_by_role: Mapping[str, AnyPath], benchmark: Benchmark | None, source: Path, fold: int = 1
) -> tuple[dict[str, list[AnyPath]], bool]:
    """Returns each split's files, and whether the layout has folds (parts or directories)."""
    if benchmark == BENCHMARKS[BAIDU_ULTR]:
        return _select_baidu_files(paths_by_role, source), False
    parts = [f"S{(fold - 1 + step) % LETOR_PART_COUNT + 1}" for step in range(LETOR_PART_COUNT)]
    has_folds = any("/" in role for role in paths_by_role)
    if fold <= LETOR_PART_COUNT and all(part in paths_by_role for part in parts):
        *train, valid, test = (paths_by_role[part] for part in parts)
        return {"train": train, "valid": [valid], "test": [test]}, True
    if (
        not has_folds
        and "train" not in paths_by_role
        and any(part in paths_by_role for part in parts)
    ):
        if fold > LETOR_PART_COUNT:
            raise UserError(
                f"{source} has folds 1 to {LETOR_PART_COUNT}, not {fold}. Change `fold`"
            )
        missing_parts = ", ".join(sorted(set(parts) - set(paths_by_role)))
        raise UserError(
            f"{source} is incomplete: it lacks {missing_parts}. Use the complete download"
        )
    prefix = f"Fold{fold}/" if has_folds else ""
    required_splits = (
        SPLITS if has_folds or (benchmark and benchmark.has_validation) else ("train", "test")
    )
    if missing_roles := [
        prefix + split for split in required_splits if prefix + split not in paths_by_role
    ]:
        title_suffix = f" of {benchmark.title}" if benchmark else ""
        raise UserError(
            f"{source} has no file for {', '.join(missing_roles)}{title_suffix}. Expected "
            "train.txt, vali.txt and test.txt, or directories Fold1, Fold2, ... of those, or "
            "S1.txt to S5.txt"
        )
    return {
        split: [paths_by_role[prefix + split]]
        for split in SPLITS
        if prefix + split in paths_by_role
    }, has_folds


def _select_baidu_files[AnyPath: PurePath](
    paths_by_role: Mapping[str, AnyPath], source: Path
) -> dict[str, list[AnyPath]]:
    parts = sorted(path for role, path in paths_by_role.items() if role != BAIDU_LABEL_FILE)
    if not parts or BAIDU_LABEL_FILE not in paths_by_role:
        raise UserError(
            f"{source} is incomplete. Baidu-ULTR needs {BAIDU_LABEL_FILE} and at least one file "
            "like part-1_split-0.feather"
        )
    return {"train": parts, "test": [paths_by_role[BAIDU_LABEL_FILE]]}


def find_split_files(
    directory: Path, benchmark: Benchmark | None, fold: int = 1
) -> tuple[dict[str, list[Path]], bool]:
    paths_by_role = classify_files(list_files(directory), benchmark, directory)
    return select_split_files(
        {role: directory / path for role, path in paths_by_role.items()}, benchmark, directory, fold
    )
