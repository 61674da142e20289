"""`ltr clicks fit-models`: from a log's spec to a comparison of click models."""

from typing import Any

import numpy as np
import polars as pl

from ltr_cli.click_logs.load import import_log
from ltr_cli.clicks.fitting.pages import count_pages
from ltr_cli.clicks.fitting.selection import compare_click_models
from ltr_cli.clicks.model_file import build_stored_model
from ltr_cli.clicks.models.stored import StoredClickModel
from ltr_cli.core.arrays import Ints, compute_segment_ids
from ltr_cli.core.progress import log_warning
from ltr_cli.data.dataset import Split
from ltr_cli.debiasing.curves import serialize_curve
from ltr_cli.debiasing.diagnosis import diagnose_identifiability
from ltr_cli.experiments.logged.spec import LoggedSpec


def index_documents(splits: list[Split]) -> list[Ints]:
    """Numbers each split's (query, document) pairs. Later splits never renumber earlier ones."""
    keys = pl.concat(
        pl.DataFrame(
            {
                "query": pl.Series(split.query_ids).gather(compute_segment_ids(split.offsets)),
                "doc": split.input_rows if split.doc_ids is None else split.doc_ids,
            }
        ).with_columns(pl.col("doc").cast(pl.String), split=index)
        for index, split in enumerate(splits)
    )
    first_split = pl.col("split").min().over("query", "doc").alias("first_split")
    indices = keys.with_columns(first_split).select(
        pl.struct("first_split", "query", "doc").rank("dense").cast(pl.Int64) - 1
    )
    boundaries = np.cumsum([len(split.labels) for split in splits[:-1]], dtype=np.int64)
    return np.split(indices.to_series().to_numpy(), boundaries)


def fit_click_models(
    spec: LoggedSpec, model_names: list[str], hold_out: bool
) -> tuple[dict[str, Any], StoredClickModel]:
    """Returns the comparison as JSON content, and the selected model.

    With `hold_out`, only the spec's training clicks are fitted. `clicks.test` is the test log.
    """
    splits = import_log(spec.clicks, spec.dataset, hold_out).splits
    parts = [splits["train"], splits["test"]] if spec.clicks.test else [splits["train"]]
    row_documents = index_documents([part.split for part in parts])
    pages, *test_pages = map(count_pages, (part.log for part in parts), row_documents, strict=True)
    comparison = compare_click_models(pages, next(iter(test_pages), None), model_names, spec.seed)

    diagnosis = diagnose_identifiability(splits["train"].pooled, has_features=False)
    if diagnosis.identifiable == "no":
        log_warning(
            "This log cannot separate position from relevance, so the fitted examination includes "
            f"the decline of relevance with rank, and overstates the bias. {diagnosis.reason}"
        )
    is_identifiable = diagnosis.identifiable != "no"
    model = build_stored_model(comparison.best_model, comparison.best_fit, pages, is_identifiable)
    summary = {
        "best_model": comparison.best_model,
        "models": {
            name: {
                "log_likelihood": likelihood.log_likelihood,
                "perplexity": likelihood.perplexity,
                "perplexity_by_rank": serialize_curve(likelihood.perplexity_by_rank),
            }
            for name, likelihood in comparison.likelihoods.items()
        },
        "evaluated_on": "test" if test_pages else "validation",
        "impressions": int(comparison.evaluation_pages.slot_weights.sum()),
    }
    return summary | model.model_dump(exclude={"format", "click_model"}), model
