"""Runs exports in a real Solr, which the fixture starts on 127.0.0.1."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from urllib.request import Request, urlopen

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ltr_cli
from ltr_cli.export.additive_trees import AdditiveTrees
from ltr_cli.export.engine_export import export_solr
from ltr_cli.export.solr import score_solr_model

DOCS = Path(__file__).parents[2] / "docs"


def send_json(url, content, method="POST"):
    body = content if isinstance(content, str) else json.dumps(content)
    request = Request(url, body.encode(), {"Content-Type": "application/json"}, method=method)
    with urlopen(request, timeout=60) as response:
        return json.load(response)


def search(core_url, **parameters):
    return send_json(f"{core_url}/select", {"params": parameters})["response"]["docs"]


def parse_feature_log(hits, names):
    logs = [dict(pair.rsplit("=", 1) for pair in hit["[features]"].split(",")) for hit in hits]
    return np.array([[log[name] for name in names] for log in logs], np.float32)


def test_how_to_reranks_every_query_as_the_exported_model(solr_url, tmp_path):
    shutil.copytree(DOCS / "examples/solr", tmp_path, dirs_exist_ok=True)
    page = (DOCS / "solr.md").read_text(encoding="utf-8").partition("## 1.")[2]
    script = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL))
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"SOLR": f"{solr_url}/shop", "PATH": search_path}
    result = subprocess.run(
        ["bash", "-e", "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert '"score"' in result.stdout

    ranker = ltr_cli.load(tmp_path / "runs/shop", "default")
    model = json.loads((tmp_path / "shop-model/model.json").read_bytes())
    lines = (tmp_path / "ubi_queries.jsonl").read_text().splitlines()
    queries, rows_by_query = sorted({json.loads(line)["user_query"] for line in lines}), []
    for query in queries:
        hits = search(
            f"{solr_url}/shop",
            q=query,
            df="title",
            rows=30,
            rq=f"{{!ltr model=ltr reRankDocs=30 efi.text='{query}'}}",
            fl=f"score,[features store=shop efi.text='{query}']",
        )
        rows_by_query.append(rows := parse_feature_log(hits, ranker.columns.names))
        expected = score_solr_model(model, rows)
        assert_array_equal(np.float32([hit["score"] for hit in hits]), expected)
        assert (np.diff(expected) <= 0).all()
    rows = np.vstack(rows_by_query)
    scores = ranker.predict(rows)
    assert len(queries) == 80
    assert np.isnan(rows).any()
    assert_allclose(score_solr_model(model, rows), scores, atol=0.02 * scores.std())
    # The simulated visitors prefer highly rated products, and the ranker must have learned it.
    ratings = rows[:, ranker.columns.names.index("rating")]
    assert scores[ratings >= 4].mean() > scores[ratings <= 2].mean() + 0.5 * scores.std()


@pytest.fixture(scope="module")
def indexed_rows(solr_url, frame):
    rows = frame[:300].drop("qid", "label").to_dicts()
    rows[0]["brand"], rows[1]["brand"], rows[2]["trend"] = None, "unseen", None
    documents = [
        {"id": f"d{index}"} | {name: value for name, value in row.items() if value is not None}
        for index, row in enumerate(rows)
    ]
    send_json(f"{solr_url}/catalogue/update?commit=true", documents)
    return rows


def rerank_with_template(solr_url, ranker, name, efi=""):
    """Uploads both files unedited. Returns the export and Solr's score of each indexed row."""
    export, core_url = (
        export_solr(AdditiveTrees.from_ranker(ranker), name, name),
        f"{solr_url}/catalogue",
    )
    send_json(f"{core_url}/schema/feature-store", export.files["features.json"], "PUT")
    send_json(f"{core_url}/schema/model-store", export.files["model.json"], "PUT")
    rq = f"{{!ltr model={name} reRankDocs=300 {efi}}}"
    hits = search(core_url, q="*:*", rows=300, fl="id,score", rq=rq)
    scores = {hit["id"]: hit["score"] for hit in hits}
    assert list(scores.values()) == sorted(scores.values(), reverse=True)
    return export, np.float32([scores[f"d{index}"] for index in range(300)])


@pytest.mark.parametrize("name", ["linear", "trees", "default"])
def test_solr_accepts_template_and_reproduces_scores(name, solr_url, indexed_rows, run):
    ranker = run.load_ranker(name)
    export, scores = rerank_with_template(solr_url, ranker, name)
    assert_array_equal(scores, export.score(ranker.build_split(indexed_rows).documents.features))
    expected = ranker.predict(indexed_rows)
    assert expected.min() < 0
    assert_allclose(scores, expected, atol=2e-5 if name == "trees" else 0.02 * expected.std())


def test_solr_reads_production_rank_from_the_request(solr_url, indexed_rows, run):
    ranker = run.load_ranker("default")
    features = ranker.build_split(indexed_rows).documents.features.copy()
    features[:, ranker.columns.names.index("price")] = np.arange(1, 301)
    names = ["production_rank" if name == "price" else name for name in ranker.columns.names]
    reranker = replace(ranker, columns=replace(ranker.columns, names=names))
    ranks = " ".join(f"id:d{index}^={index + 1}" for index in range(300))
    export, scores = rerank_with_template(
        solr_url, reranker, "rr", f"efi.production_ranks='{ranks}'"
    )
    assert_array_equal(scores, export.score(features))
