"""Times ten rounds of every loss and every estimator, with each model family."""

from functools import partial

from benchmarks.inputs import generate_mslr_like
from benchmarks.measure import measure_best_time
from benchmarks.stages import build_dataset_section, create_pipeline
from ltr_cli.debiasing.estimators import ESTIMATORS
from ltr_cli.learners.options import LearnerOptions
from ltr_cli.learners.training import train_learner
from ltr_cli.rankers.losses import LOSSES
from ltr_cli.rankers.training_data import build_label_training_data

MODELS, ROUNDS = ("linear", "trees", "mlp"), 10


def _build_label_data(pipeline, options):
    data = pipeline.data
    return build_label_training_data(
        data.train, data.valid, pipeline.normaliser, pipeline.spec.evaluation
    )


def _build_click_data(pipeline, options):
    return pipeline.create_data_builder().build_training_data(options)


def run_benchmark(full):
    small, large = (
        create_pipeline(
            dataset=build_dataset_section(generate_mslr_like(fraction)),
            clicks={"model": "dcm", "sessions": count},
        )
        for fraction, count in ((0.001, 1000), (0.02, 10**6) if full else (0.005, 10**5))
    )

    def time_fit(build_data, **keys):
        """The fit on the small dataset loads the compiled kernels."""
        options = LearnerOptions(**keys)
        fits = [
            partial(train_learner, options, partial(build_data, pipeline), pipeline.data.columns, 0)
            for pipeline in (small, large)
        ]
        return f"{[measure_best_time(fit, 1) for fit in fits][-1]:.2f}"

    for key, names, build_data in (
        ("loss", LOSSES, _build_label_data),
        ("estimator", ESTIMATORS, _build_click_data),
    ):
        for name in names:
            keys = {key: name, "rounds": ROUNDS}
            yield {key.title(): name} | {
                model: time_fit(build_data, model=model, **keys) for model in MODELS
            }
    for model in ("attention", "fusion", "borda", "rrf"):
        keys = {"rounds": ROUNDS} if model in ("attention", "fusion") else {}
        yield {"Other model": model, "seconds": time_fit(_build_label_data, model=model, **keys)}
