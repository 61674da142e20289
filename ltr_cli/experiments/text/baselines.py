"""Ranks the judged queries with the stored rankers of earlier text runs."""

from collections.abc import Mapping

import polars as pl

from ltr_cli.core.errors import UserError
from ltr_cli.core.progress import log_warning
from ltr_cli.data.corpora.texts import TextSet
from ltr_cli.experiments.text.spec import get_student_name
from ltr_cli.runs.baselines import attribute_errors, get_model_path
from ltr_cli.runs.directory import Run
from ltr_cli.runs.rankers import load_ranker
from ltr_cli.specs.baseline_options import BaselineOptions
from ltr_cli.weak_supervision.index import Index
from ltr_cli.weak_supervision.retriever import Retriever


def build_baseline_runs(
    baselines: Mapping[str, BaselineOptions], queries: TextSet, index: Index
) -> dict[str, pl.DataFrame]:
    """Each baseline searches its own index, which must hold the documents of `index`."""
    runs = {}
    for name, options in baselines.items():
        with attribute_errors(name):
            retriever = load_ranker(path := get_model_path(options))
            if not isinstance(retriever, Retriever):
                raise UserError(f"{path} scores feature vectors, not text. Name a text run")
            if set(retriever.index.doc_ids) != set(index.doc_ids):
                raise UserError(f"{path} indexes other documents than dataset.corpus has")
        runs[name] = retriever.predict(dict(zip(queries.ids, queries.iterate_texts(), strict=True)))
    return runs


def report_judged_baselines(baselines: Mapping[str, BaselineOptions]) -> list[str]:
    """Warns of each baseline whose stored model was trained on judgments. Returns the warnings."""
    messages = []
    for name, options in baselines.items():
        if options.run:
            run = Run(options.run)
            ranker = options.ranker or run.get_default_ranker_name()
            if any(
                ranker in (learner, get_student_name(learner))
                and keys.get("supervision", "weak") != "weak"
                for learner, keys in run.spec["learners"].items()
                if keys
            ):
                messages.append(
                    f"{name} was trained on judgments, so it is valid only on other queries."
                )
                log_warning(messages[-1])
    return messages
