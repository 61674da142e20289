import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import ltr_cli
from ltr_cli.core.errors import UserError
from ltr_cli.weak_supervision import encoder as encoder_module
from ltr_cli.weak_supervision.encoder import Encoder

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
DOCUMENTS = {
    "medicine": "physicians treat illness in hospitals",
    "cars": "automobiles need petrol and new tyres",
    "cooking": "chefs prepare tasty meals in kitchens",
    "music": "orchestras perform symphonies on stage",
    "empty": "",
}
QUERIES = {"q-medicine": "doctor", "q-cars": "car fuel", "q-cooking": "tasty dinner recipe"}


@pytest.fixture(scope="session")
def encoder():
    if not (os.environ.get("CI") or os.environ.get("LTR_TEST_DATA")):
        pytest.skip(f"downloads {MODEL}; set CI or LTR_TEST_DATA to run it")
    return Encoder.resolve(MODEL)


def write_spec(encoder_name):
    for name, texts in [("corpus", DOCUMENTS), ("queries", QUERIES)]:
        Path(name).write_text("".join(f"{key}\t{text}\n" for key, text in texts.items()))
    Path("qrels").write_text("".join(f"{query} 0 {query[2:]} 1\n" for query in QUERIES))
    spec = {
        "dataset": {name: name for name in ("corpus", "queries", "qrels")},
        "encoder": encoder_name,
        "weak_labels": {"count": 300},
        "learners": {"default": {"rounds": 1, "steps": 10, "dimensions": 8}},
        "trec_files": True,
    }
    Path("spec.yaml").write_text(json.dumps(spec))


def test_encoder_rankers_match_synonyms_and_predict_from_the_run(ltr, encoder, monkeypatch):
    write_spec(MODEL)
    ltr("run", "spec.yaml", "--out", "run")
    run = ltr_cli.Run(Path("run"))
    assert {name: means["map"] for name, means in run.metrics.items()} == pytest.approx(
        dict.fromkeys(["bm25", "rm3", "student"], 1 / 3)
        | dict.fromkeys(["encoder", "hybrid", "default"], 1)
    )
    provenance = json.loads(Path("run/provenance.json").read_bytes())["encoder"]
    assert (provenance["name"], len(provenance["revision"])) == (MODEL, 40)
    with monkeypatch.context() as patch:  # Cached embeddings need no model.
        patch.setitem(sys.modules, "ltr_cli.weak_supervision.encoder_backend", None)
        ltr("run", "run/spec.yaml", "--out", "again")
    assert ltr_cli.Run(Path("again")).metrics == run.metrics
    Path("corpus").unlink()
    for path in Path("run/trec").glob("*.run"):
        actual = ltr("predict", "run", "queries", "--ranker", path.stem.partition("-")[2]).out
        assert actual == path.read_text()
    ltr_cli.load("run", "default").save("ranker.npz")
    ranking = ltr_cli.load("ranker.npz").predict({"a": "violin concert", "b": " "})
    assert (ranking["doc"][0], set(ranking["query"])) == ("music", {"a"})
    assert ltr_cli.load("ranker.npz").predict([]).is_empty()


def test_embeddings_match_sentence_transformers(encoder, monkeypatch):
    from sentence_transformers import SentenceTransformer

    monkeypatch.setattr(encoder_module, "_TEXTS_PER_BLOCK", 2)
    texts = [*QUERIES.values(), *list(DOCUMENTS.values())[:2]]
    model = SentenceTransformer(str(encoder.directory), device="cpu", use_kernels=False)
    np.testing.assert_allclose(
        encoder.embed_texts(texts, "document"), model.encode(texts), atol=1e-5
    )


def test_local_model_can_move_but_not_change(ltr, encoder):
    shutil.copytree(encoder.directory, "models/minilm")
    write_spec("models/minilm")
    ltr("run", "spec.yaml", "learners={}", "--out", "run")
    expected = ltr("predict", "run", "queries", "--ranker", "hybrid").out
    Path("models/minilm").rename("minilm")
    assert ltr("predict", "run", "queries", "--ranker", "hybrid").out == expected
    Path("minilm/vocab.txt").write_text("changed")
    assert "has changed" in ltr("predict", "run", "queries", "--ranker", "hybrid", status=2).err
    assert ltr("predict", "run", "queries", "--ranker", "bm25").out


def test_model_code_is_not_run(tmp_path, encoder):
    directory = shutil.copytree(encoder.directory, tmp_path / "model")
    (directory / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    modules = json.loads((directory / "modules.json").read_bytes())
    modules[0]["type"] = "custom.Module"
    (directory / "modules.json").write_text(json.dumps(modules))
    with pytest.raises(UserError, match="without custom code"):
        Encoder.resolve(directory).embed_texts(["a"], "query")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "files", [["pytorch_model.bin"], ["model.safetensors", "2_Dense/pytorch_model.bin"]], ids=str
)
def test_pickled_weights_raise_user_error(tmp_path, files):
    for name in files:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    with pytest.raises(UserError, match="pickled weights are never loaded"):
        Encoder.resolve(tmp_path)


def test_missing_directory_or_extra_raises_user_error(monkeypatch):
    with pytest.raises(UserError, match="is not a directory"):
        Encoder.resolve("./models/missing")
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(UserError, match=r"ltr-cli\[encoders\]"):
        Encoder.resolve(MODEL)


def test_run_without_encoder_imports_no_hub_client(ltr, monkeypatch):
    for name in ("huggingface_hub", "sentence_transformers"):
        monkeypatch.setitem(sys.modules, name, None)
    write_spec(None)
    ltr("run", "spec.yaml", "--out", "run")
    assert list(ltr_cli.Run(Path("run")).metrics) == ["bm25", "rm3", "student", "default"]
