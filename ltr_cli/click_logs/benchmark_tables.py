"""Presents the files of Baidu-ULTR and of the ULTRA toolbox as tables of impressions."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from ltr_cli.click_logs.benchmark_specs import BAIDU_COLUMNS, BAIDU_EMBEDDING, BAIDU_EMBEDDING_NAMES
from ltr_cli.click_logs.shapes import replace_rows
from ltr_cli.core.errors import UserError
from ltr_cli.data.benchmarks.layouts import ULTRA_FEATURE_SUFFIX
from ltr_cli.data.features.ultra import read_ultra_results
from ltr_cli.io.tables import Table, open_table


def open_ultra_log(path: Path) -> Table:
    """Returns the impressions of `X.init_list`, whose lines are sessions, and of `X.labels`."""
    results = read_ultra_results(path.with_suffix(ULTRA_FEATURE_SUFFIX))[0]
    if len(graded := results.filter(~pl.col("label").is_in([0.0, 1.0]))):
        raise UserError(
            f"{path}, line {graded['list'][0]} has the label {graded['label'][0]:g}, which is not "
            "a click (0 or 1). To train on grades, name the directory in dataset.path alone"
        )
    table = open_table(results.select("query", "doc", "position", click="label", session="list"))
    return replace(table, path=path)


def adapt_baidu_table(table: Table, feature_names: list[str]) -> Table:
    """Makes `query_no`, which restarts in each part, unique; and expands the embedding if used."""
    if not table.schema.keys() >= set(BAIDU_COLUMNS.values()):
        return table
    prefix = pl.lit(f"{Path(table.path).stem}:")
    columns = {"query_no": prefix + pl.col("query_no").cast(pl.String)}
    if BAIDU_EMBEDDING in table.schema:
        vectors = pl.col(BAIDU_EMBEDDING).cast(pl.List(pl.Float32))
        indices = {name: index for index, name in enumerate(BAIDU_EMBEDDING_NAMES)}
        columns |= {n: vectors.list.get(indices[n]) for n in feature_names if n in indices}
    return replace_rows(table, table.rows.with_columns(**columns))
