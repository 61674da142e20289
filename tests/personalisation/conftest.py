import pytest

from ltr_cli.data.load import load_dataset
from ltr_cli.experiments.kinds import read_spec
from ltr_cli.experiments.personal.pipeline import PersonalPipeline
from ltr_cli.runs.results import RunContext

SMALL_SPEC = {
    "dataset": {"name": "synthetic", "queries": 120, "features": 20, "documents": 15},
    "users": {"count": 200, "strength": 2, "most_queries": 20},
    "global_ranker": {"c": 0.1},
}


@pytest.fixture(scope="session")
def small_spec():
    return SMALL_SPEC


@pytest.fixture(scope="session")
def build_pipeline():
    context = RunContext()
    return lambda *overrides: PersonalPipeline(read_spec(SMALL_SPEC, overrides), context)


@pytest.fixture(scope="session")
def pipeline(build_pipeline):
    return build_pipeline()


@pytest.fixture(scope="session")
def data(pipeline):
    return load_dataset(pipeline.spec.dataset)
