"""Loads existing rankers, and scores them on the feature columns of another experiment."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

import numpy as np

from ltr_cli.core.arrays import Floats
from ltr_cli.core.errors import UserError, build_unknown_name_error
from ltr_cli.core.formatting import format_truncated
from ltr_cli.core.progress import log_info, log_warning
from ltr_cli.data.dataset import Columns, Documents
from ltr_cli.data.normalisation import Normaliser
from ltr_cli.io.streams import compute_checksum
from ltr_cli.rankers.models.controls import SingleFeature
from ltr_cli.rankers.models.external import parse_model_file
from ltr_cli.rankers.ranker import Ranker
from ltr_cli.rankers.task import Model
from ltr_cli.runs.directory import Run
from ltr_cli.runs.rankers import AnyRanker, load_ranker
from ltr_cli.specs.baseline_options import BASELINES_KEY, BaselineOptions


@contextmanager
def attribute_errors(name: str) -> Iterator[None]:
    """Prefixes an input error in the block with the baseline's key."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{BASELINES_KEY}.{name}: {error}") from error


@dataclass(frozen=True)
class Baseline:
    ranker: Ranker
    details: dict[str, Any] = field(default_factory=dict)
    checksums: dict[str, str] = field(default_factory=dict)
    run: Run | None = None
    is_bound: bool = True
    """False while `ranker.columns.names` are those of a model file or of `column`."""

    @property
    def input_names(self) -> list[str]:
        """The table columns that it needs; none if it knows its inputs only by number."""
        columns = self.ranker.columns
        return [] if columns.ids or self._is_unnamed else columns.input_names

    @property
    def _is_unnamed(self) -> bool:
        names = self.ranker.columns.names or []
        pattern = "(Column_|f){}"  # The libraries' defaults.
        return not self.is_bound and all(
            re.fullmatch(pattern.format(index), name) for index, name in enumerate(names)
        )

    def may_know_test(
        self, test_digest: str, checksums: Mapping[str, str], test_start: float | None = None
    ) -> bool:
        """Returns whether an earlier run's ranker may have been trained on this test data."""
        if self.run is None:
            return False
        if self.run.summary.get("test_digest") == test_digest:
            return bool(self.run.details.get("refit"))
        training_end = self.run.details.get("training_end")
        if test_start is not None and training_end is not None:
            return bool(training_end >= test_start)
        return not set(checksums.values()).isdisjoint(self.run.provenance["checksums"].values())

    def bind_columns(self, features: Columns, available: Columns) -> Ranker:
        """Returns the ranker, with its inputs named and numbered as in `available`.

        Inputs without names are matched in order to `features`, which are those of the learners.
        """
        if self.is_bound:
            return self.ranker
        names, ids = self.ranker.columns.names or [], available.ids
        indices = [find_feature(available, name) for name in names]
        if self._is_unnamed and None in indices:
            columns = _match_by_position(len(names), features)
        elif ids and None not in indices:
            columns = select_columns(available, [index or 0 for index in indices])
        elif ids and all(map(str.isdigit, names)):
            columns = Columns(list(map(int, names)), None)
        elif ids:
            raise UserError(
                f"the data has no feature named {names[indices.index(None)]!r}. Name its features "
                "in dataset.feature_names, or list the model's inputs by id in `features`"
            )
        else:
            names = [
                name if index is None else (available.names or [])[index]
                for name, index in zip(names, indices, strict=True)
            ]
            columns = _replace_names(available, names)
        return replace(self.ranker, columns=columns)


def _match_by_position(input_count: int, available: Columns) -> Columns:
    columns, last_id = available, max(available.ids or [0])
    if input_count != available.feature_count:
        if not available.ids or input_count not in (last_id, last_id + 1):
            raise UserError(
                f"the model has {input_count} inputs without names, but the data has "
                f"{available.feature_count} features. List its inputs in order in `features`"
            )
        # The libraries read svmlight id i as input i, so that input 0 is unused.
        columns = Columns(list(range(last_id + 1 - input_count, last_id + 1)), None)
    log_info(
        "A baseline's inputs have no names, and are read in order as the features "
        + format_truncated(columns.names or columns.ids or [], 10)
    )
    return columns


def _replace_names(columns: Columns, names: list[str]) -> Columns:
    used = {column for name, (column, _) in columns.indicators.items() if name in names}
    categories = {name: values for name, values in columns.categories.items() if name in used}
    return replace(columns, names=names, categories=categories)


def replace_features(columns: Columns, source: Columns) -> Columns:
    """Returns the roles and gains of `columns`, with the features of `source`."""
    return replace(columns, ids=source.ids, names=source.names, categories=source.categories)


def select_columns(columns: Columns, indices: list[int]) -> Columns:
    selected = replace(columns, ids=columns.ids and [columns.ids[index] for index in indices])
    if columns.names is None:
        return selected
    return _replace_names(selected, [columns.names[index] for index in indices])


def _normalise_name(name: str) -> str:
    """LightGBM replaces the spaces in a name with underscores."""
    return re.sub(r"\s", "_", name.strip()).casefold()


def find_feature(columns: Columns, name: str) -> int | None:
    """Returns the index of the feature `name`, which may be an svmlight id."""
    names = columns.names or []
    if name in names:
        return names.index(name)
    if name.isdecimal() and int(name) in (columns.ids or []):
        return (columns.ids or []).index(int(name))
    keys = list(map(_normalise_name, names))
    return keys.index(key) if keys.count(key := _normalise_name(name)) == 1 else None


def gather_features(features: Floats, available: Columns, expected: Columns) -> Floats:
    """Rearranges `features`, which has the `available` columns, to the `expected` ones."""
    uses_ids = expected.ids and (available.ids or not expected.names)
    keys = list(map(str, expected.ids or [])) if uses_ids else expected.names or []
    gathered = np.zeros((len(features), len(keys)), np.float32)
    indicators = expected.indicators
    for index, key in enumerate(keys):
        source = find_feature(available, key)
        if source is not None:
            gathered[:, index] = features[:, source]
        elif key in indicators and indicators[key][0] in available.categories:
            continue  # A category that this data lacks.
        elif not (uses_ids and available.ids and key == "0"):
            choices = available.names or map(str, available.ids or [])
            raise build_unknown_name_error("feature", key, choices)
    for column, categories in expected.categories.items():
        sources = [find_feature(available, f"{column}={category}") for category in categories]
        is_known = features[:, [source for source in sources if source is not None]].sum(1) == 1
        targets = [i for i, key in enumerate(keys) if indicators.get(key, ("",))[0] == column]
        gathered[np.ix_(~is_known, targets)] = np.nan
    return gathered


def gather_documents(documents: Documents, available: Columns, expected: Columns) -> Documents:
    if (available.ids, available.names) == (expected.ids, expected.names):
        return documents
    return Documents(gather_features(documents.features, available, expected), documents.offsets)


def _wrap_model(model: Model, names: list[str]) -> Ranker:
    normaliser = Normaliser(*np.zeros((5, len(names)), np.float32))  # The model reads raw values.
    return Ranker([(1.0, model)], normaliser, Columns(None, names))


def _require_feature_ranker(ranker: AnyRanker, path: Path) -> Ranker:
    if not isinstance(ranker, Ranker):
        raise UserError(
            f"{path} is a text or per-user ranker, which cannot score this data. "
            "Of a personalisation run, set `ranker: global`"
        )
    return ranker


def get_model_path(options: BaselineOptions) -> Path:
    path = Run(options.run).get_model_path(options.ranker) if options.run else options.model
    if path is None:
        raise UserError("`column` does not apply to text. Use `run` or `model`")
    if not path.is_file():
        raise UserError(f"{path} is not a file. Name a model file, or a run directory in `run`")
    return path


def load_baseline(options: BaselineOptions) -> Baseline:
    details = {"baseline": options.model_dump(mode="json", exclude_none=True)}
    if options.column is not None:
        return Baseline(_wrap_model(SingleFeature(0), [options.column]), details, is_bound=False)
    path = get_model_path(options)
    checksums = {str(path): compute_checksum(path)}
    if is_zipfile(path):
        if options.features:
            raise UserError(f"{path} knows its features. Remove `features`")
        ranker = _require_feature_ranker(load_ranker(path, options.plugins), path)
        return Baseline(ranker, details, checksums, Run(options.run) if options.run else None)
    try:
        model, names = parse_model_file(path.read_bytes())
    except UserError as error:
        raise UserError(f"{path}: {error}") from error
    if options.features and len(options.features) != len(names):
        raise UserError(f"`features` has {len(options.features)} names for {len(names)} inputs")
    return Baseline(
        _wrap_model(model, options.features or names), details, checksums, is_bound=False
    )


def report_test_overlap(
    baselines: Mapping[str, Baseline],
    test_digest: str,
    checksums: Mapping[str, str],
    test_start: float | None = None,
) -> list[str]:
    """Warns of each baseline that may have been trained on the test data. Returns the warnings."""
    messages = [
        f"{name} may have been trained on part of the test data, which would flatter it. Test it "
        "on data that is newer than its run."
        for name, baseline in baselines.items()
        if baseline.may_know_test(test_digest, checksums, test_start)
    ]
    for message in messages:
        log_warning(message)
    return messages


def merge_checksums(checksums: dict[str, str], baselines: Mapping[str, Baseline]) -> dict[str, str]:
    return checksums | {
        path: checksum for b in baselines.values() for path, checksum in b.checksums.items()
    }


def load_baselines(options_by_name: Mapping[str, BaselineOptions]) -> dict[str, Baseline]:
    baselines = {}
    for name, options in options_by_name.items():
        with attribute_errors(name):
            baselines[name] = load_baseline(options)
    return baselines
