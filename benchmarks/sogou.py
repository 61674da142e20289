"""Converts the Sogou click sample (THUIR, Wang et al. 2015) to one row per impression."""

import polars as pl


def read_sogou_log(path):
    """Each line has a query, ten documents and ten clicks, then fields that are not used."""
    pages = pl.DataFrame(
        [line.split("\t")[:3] for line in path.read_text().splitlines()],
        schema=["query", "doc", "click"],
        orient="row",
    )
    return (
        pages.with_columns(
            pl.col("doc", "click").str.strip_chars().str.split(" "),
            session=pl.format(f"{path.stem}-{{}}", pl.int_range(pl.len())),
        )
        .explode("doc", "click")
        .with_columns(
            pl.col("click").cast(pl.Int8), position=pl.int_range(1, pl.len() + 1).over("session")
        )
    )
