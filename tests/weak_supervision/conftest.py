import pytest

from ltr_cli.data.corpora.collection import load_collection
from ltr_cli.data.corpora.options import CollectionOptions
from ltr_cli.data.trec import write_qrels
from ltr_cli.weak_supervision.index import Index
from ltr_cli.weak_supervision.options import BM25Options


@pytest.fixture(scope="session")
def collection():
    return load_collection(CollectionOptions(name="synthetic", documents=600, words=30))


@pytest.fixture(scope="session")
def index(collection):
    return Index.build(collection.documents, BM25Options())


@pytest.fixture
def spec(tmp_path, collection):
    """The synthetic collection, as a user's files."""
    for name, texts in [("corpus", collection.documents), ("queries", collection.queries)]:
        lines = map("{}\t{}\n".format, texts.ids, texts.iterate_texts(), strict=True)
        (tmp_path / name).write_text("".join(lines))
    write_qrels(collection.qrels, tmp_path / "qrels")
    dataset = {name: str(tmp_path / name) for name in ("corpus", "queries", "qrels")}
    return {"dataset": dataset, "weak_labels": {"count": 2000}}
